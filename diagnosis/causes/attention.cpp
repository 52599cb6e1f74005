// The known mistakes of attention. The fits in measure/attention.cpp find those in masks and heads.

#include "framework/keys/attention.h"
#include <fmt/format.h>

#include "diagnosis/causes/edits.h"
#include "references/attention/head.h"

namespace fpconform::causes {

namespace {

// Returns the problem with a mask that adds to each logit what rounding it, or its raw product, changes. It
// returns nothing if no logit changes.
std::optional<Problem> with_rounded_logits(const Problem& problem, const Format& format, bool is_raw) {
  const TensorSpec& q = problem.input("q").spec();
  const int64_t keys = problem.input("k").spec().rows();
  Tensor mask({"mask", &kF32, {q.matrices(), q.rows(), keys}});
  bool has_changed = false;
  for (int64_t number = 0, at = 0; number < q.matrices(); ++number) {
    const HeadInputs head(problem, number);
    for (int64_t i = 0; i < q.rows() * keys; ++i, ++at) {
      const double product = head.product(i / keys, i % keys);
      const double logit = product * head.logit_scale;
      const double rounded = is_raw ? round_to(product, format) * head.logit_scale : round_to(logit, format);
      const double change = std::isfinite(rounded) ? head.capped(rounded) - head.capped(logit) : 0;
      has_changed = has_changed || change != 0;
      mask.set_code(at, rounded_code(head.mask_at(i / keys, i % keys) + change, {&kF32}));
    }
  }
  if (!has_changed) return std::nullopt;
  Problem other = problem;
  other.remove_input("mask");
  other.inputs.push_back(std::move(mask));
  return other;
}

Match rounded_logits_in_plain_problem(const Failure& failure) {
  const auto products =
      static_cast<double>(failure.problem.input("q").size() * failure.problem.input("k").spec().rows());
  for (const Format* format : {&kBf16, &kF16}) {
    for (const bool is_raw : {true, false}) {
      if (!failure.budget.spend(2 * products)) return std::nullopt;
      const std::optional<Problem> other = with_rounded_logits(failure.problem, *format, is_raw);
      if (other && failure.is_right_for(*other))
        return fmt::format("{} rounded to {}", is_raw ? "the products q . k are" : "the scaled logits are",
                           format->name);
    }
  }
  return std::nullopt;
}

}  // namespace

Match narrow_logits(const Failure& failure) {
  return on_plain_problem(failure, rounded_logits_in_plain_problem);
}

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
