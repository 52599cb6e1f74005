// Explanations for matmuls with 4-bit weights.

#include <fmt/format.h>

#include <utility>

#include "engine/edits.h"

namespace fpconform {
namespace {

bool has_codebook(const Failure& failure) {
  return failure.problem.op == "matmul" && failure.problem.input("b").format().codebook != nullptr;
}

// Only outputs of one term can tell. Their values give the entry, and all must agree with that.
Explanation wrong_codebook_entry(const Failure& failure) {
  if (!has_codebook(failure)) return std::nullopt;
  const Tensor& a = failure.problem.input("a");
  const Tensor& b = failure.problem.input("b");
  const int64_t n = b.spec().rows();
  const int64_t depth = b.spec().columns();
  std::map<Code, std::vector<int64_t>> outputs_of;
  for (int64_t row = 0; row < a.spec().rows() && a.spec().matrices() == 1; ++row) {
    std::vector<int64_t> used;
    for (int64_t k = 0; k < depth; ++k) {
      if (a.value((row * depth) + k) != 0) used.push_back(k);
    }
    if (used.size() != 1) return std::nullopt;
    for (int64_t j = 0; j < n; ++j) outputs_of[b.code((j * depth) + used[0])].push_back((row * n) + j);
  }
  for (const auto& [code, outputs] : outputs_of) {
    if (std::ranges::count_if(outputs, [&](int64_t i) { return failure.is_wrong(i); }) !=
        failure.verdict.wrong)
      continue;
    std::vector<double> ratios;
    for (const int64_t i : outputs)
      ratios.push_back(failure.out().value(i) / failure.expected[static_cast<size_t>(i)].exact);
    const auto [least, most] = std::ranges::minmax(ratios);
    const double entry = decode(b.format(), code);
    // The weight and the output are rounded, each by at most 2^-8.
    if (most - least <= 0x1p-6 * std::fabs(most))
      return fmt::format("entry {} of the codebook is about {:.3g}, not {:.4g}", code,
                         entry * (least + most) / 2, entry);
  }
  return std::nullopt;
}

Explanation weights_rounded(const Failure& failure) {
  Declaration other = failure.declaration;
  if (!has_codebook(failure) || std::exchange(other.accumulator.weights, Weights::any) == Weights::any ||
      !failure.is_right_under(other))
    return std::nullopt;
  return "the weights are rounded in another way than accumulator.weights declares";
}

}  // namespace

std::span<const Explainer> explainers_of_weights() {
  static constexpr std::array<Explainer, 2> kExplainers{{
      {"wrong-codebook-entry", wrong_codebook_entry, true},
      {"weights-rounded", weights_rounded},
  }};
  return kExplainers;
}

}  // namespace fpconform
