// Explanations for attention.

#include <fmt/format.h>

#include <utility>

#include "diagnosis/causes/edits.h"
#include "framework/keys/attention.h"
#include "references/attention/attention.h"

namespace fpconform {
namespace {

// True if the outputs are right for the problem with a mask that also hides the keys that `hides` picks.
bool fits_hiding(const Failure& failure, Problem problem,
                 const std::function<bool(int64_t query, int64_t key)>& hides) {
  const int64_t queries = problem.input("q").spec().rows();
  const int64_t keys = problem.input("k").spec().rows();
  if (failure.fits_any_nan() ||
      !failure.budget().spend(3 * kWorkOfEditedElement * static_cast<double>(queries * keys)))
    return false;
  if (problem.find_input("mask") == nullptr) problem.add_input("mask", kF32, {1, queries, keys});
  with_values([&](const Tensor& old, int64_t i) {
    return hides(i / keys % queries, i % keys) ? -kInfinity : old.value(i);
  })(*std::ranges::find_if(problem.inputs, [](const Tensor& each) { return each.spec().name == "mask"; }));
  return failure.is_right_for(problem);
}

Explanation wrong_mask(const Failure& failure) {
  if (fits_edit(failure, {"mask"}, mapping([](double) { return 0.0; }))) return "the mask is not applied";
  const std::string& causal = failure.problem.attribute("causal");
  if (causal == "none") return std::nullopt;
  Problem other = failure.problem;
  for (const char* name : kNames<Causal>) {
    other.attributes["causal"] = name;
    if (name != causal && failure.is_right_for(other))
      return fmt::format("causal is taken as {}, not {}", name, causal);
  }
  other.attributes["causal"] = "none";
  const int64_t ahead =
      causal == "top-left" ? 0 : other.input("k").spec().rows() - other.input("q").spec().rows();
  for (const int64_t step : {-1, 1}) {
    if (fits_hiding(failure, other, [&](int64_t query, int64_t key) { return key > query + ahead + step; }))
      return fmt::format("each query sees one key too {}", step < 0 ? "few" : "many");
  }
  return std::nullopt;
}

Explanation wrong_kv_head(const Failure& failure) {
  const int64_t heads = failure.out().spec().matrices();
  const Edit in_turn = [&](Tensor& tensor) {
    Tensor repeated(
        {tensor.spec().name, &tensor.format(), {heads, tensor.spec().rows(), tensor.spec().columns()}});
    for (int64_t i = 0; i < repeated.size(); ++i) repeated.set_code(i, tensor.code(i % tensor.size()));
    tensor = std::move(repeated);
  };
  return fits_edit(failure, {"k", "v", "scale_k", "scale_v"}, in_turn)
             ? "query heads take the heads of K and V in turn, not in groups"
             : Explanation();
}

Explanation key_tail_dropped(const Failure& failure) {
  // A query that sees no key may give NaN, so that would fit any rows of NaN.
  if (failure.verdict.shows(Symptom::unexpected_nan)) return std::nullopt;
  const int64_t keys = failure.problem.input("k").spec().rows();
  for (int64_t tile = 8; tile <= 256; tile *= 2) {
    const int64_t kept = keys / tile * tile;
    if (kept != keys &&
        fits_hiding(failure, failure.problem, [&](int64_t, int64_t key) { return key >= kept; }))
      return fmt::format("the last {} of {} keys are dropped", keys - kept, keys);
  }
  return std::nullopt;
}

Explanation narrow_probabilities(const Failure& failure) {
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

Explanation probabilities_underflow(const Failure& failure) {
  Declaration other = failure.declaration;
  other.attention->probability_scale = 1;
  if (other.attention->probabilities->bits() > 8 || !failure.is_right_under(other)) return std::nullopt;
  return "the errors are those of probabilities that are cast without being scaled up";
}

}  // namespace

std::span<const Explainer> explainers_of_attention(const Problem& problem) {
  static constexpr std::array<Explainer, 6> kExplainers{{
      {"wrong-mask", wrong_mask},
      {"wrong-kv-head", wrong_kv_head},
      {"key-tail-dropped", key_tail_dropped},
      {"narrow-accumulator", never_promoted, Turn::last_resort},
      {"narrow-probabilities", narrow_probabilities, Turn::last_resort},
      {"probabilities-underflow", probabilities_underflow, Turn::last_resort},
  }};
  if (problem.op != "attention") return {};
  return kExplainers;
}

}  // namespace fpconform
