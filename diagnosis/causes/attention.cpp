// The known mistakes of attention. The fits in measure/attention.cpp find those in masks and heads.

#include "framework/keys/attention.h"
#include <fmt/format.h>

#include "diagnosis/causes/edits.h"

namespace fpconform::causes {

bool is_attention(const Problem& problem) { return problem.op == "attention"; }

// A mask that hides the last keys stands for a loop that never reaches them.
Match key_tail_dropped(const Failure& failure) {
  // A query that sees no key may give NaN, so that would fit any rows of NaN.
  if (failure.verdict.shows(Symptom::unexpected_nan)) return std::nullopt;
  const int64_t queries = failure.problem.input("q").spec().rows();
  const int64_t keys = failure.problem.input("k").spec().rows();
  for (const int64_t end : early_ends(keys)) {
    if (!failure.budget.spend(kWorkOfEditedElement * static_cast<double>(queries * keys))) break;
    Problem other = failure.problem;
    if (other.find_input("mask") == nullptr) other.add_input("mask", kF32, {1, queries, keys});
    with_values([&](const Tensor& old, int64_t i) { return i % keys < end ? old.value(i) : -kInfinity; })(
        other.input("mask"));
    if (failure.is_right_for(other))
      return fmt::format("the last {} of {} keys are dropped", keys - end, keys);
  }
  return std::nullopt;
}

Match narrow_probabilities(const Failure& failure) {
  Declaration other = failure.declaration;
  // Which format it is shows only over all failures together, so the advice names that.
  for (const Format* format : {&kBf16, &kE4m3}) {
    other.attention->probabilities = format;
    if (failure.declaration.attention->probabilities->fraction_bits > format->fraction_bits &&
        (format->bits() > 8 || failure.problem.input("q").format().bits() <= 8) &&
        failure.is_right_under(other))
      return "the errors are those of probabilities in a narrower format than is declared";
  }
  return std::nullopt;
}

Match probabilities_underflow(const Failure& failure) {
  Declaration other = failure.declaration;
  other.attention->probability_scale = 1;
  if (other.attention->probabilities->bits() > 8 || !failure.is_right_under(other)) return std::nullopt;
  return "the errors are those of probabilities that are cast without being scaled up";
}

}  // namespace fpconform::causes
