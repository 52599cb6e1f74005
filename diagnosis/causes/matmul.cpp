// The known mistakes of matmuls, and of the accumulator that attention shares with them.

#include <fmt/format.h>

#include <utility>

#include "diagnosis/causes/edits.h"
#include "framework/accumulator.h"

namespace fpconform::causes {
namespace {

Match never_promoted(const Failure& failure) {
  Declaration other = failure.declaration;
  if (other.sums == SumCheck::bit_exact) other.sums = SumCheck::bounded;
  if (std::exchange(other.accumulator->promote_every, 0) == 0 || !failure.is_right_under(other))
    return std::nullopt;
  return "the errors are those of a running sum that is never promoted to f32";
}

}  // namespace

bool is_matmul(const Problem& problem) { return problem.op == "matmul"; }
bool is_matmul_or_attention(const Problem& problem) { return is_matmul(problem) || is_attention(problem); }

// Only outputs of one term can tell. Their values give the entry, and all must agree with that.
Match wrong_codebook_entry(const Failure& failure) {
  if (!failure.problem.input("b").format().is_codebook()) return std::nullopt;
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
    for (const int64_t i : outputs) ratios.push_back(failure.out.value(i) / failure.expected[i].exact);
    const auto [least, most] = std::ranges::minmax(ratios);
    const double entry = decode(b.format(), code);
    // The weight and the output are rounded, each by at most 2^-8.
    if (most - least <= 0x1p-6 * std::fabs(most))
      return fmt::format("entry {} of the codebook is about {:.3g}, not {:.4g}", code,
                         entry * (least + most) / 2, entry);
  }
  return std::nullopt;
}

Match weights_rounded(const Failure& failure) {
  Declaration other = failure.declaration;
  if (std::exchange(other.accumulator->weights, Weights::any) == Weights::any ||
      !failure.is_right_under(other))
    return std::nullopt;
  return "the weights are rounded in another way than accumulator.weights declares";
}

Match narrow_accumulator(const Failure& failure) {
  if (is_attention(failure.problem)) return never_promoted(failure);
  // The accumulators below are known by their bounds alone, which a failure of the sharp tests is within.
  if (failure.verdict.rests_on_sharp_tests() || failure.problem.input("a").format().is_integer())
    return std::nullopt;
  // A wrong entry of a codebook makes errors of that size too, and so may one wrong row of many.
  if (const Tensor& b = failure.problem.input("b"); b.format().is_codebook()) {
    for (int64_t i = 0; i < b.size(); ++i) {
      if (b.value(i) != std::round(b.value(i))) return std::nullopt;
    }
    if (4 * failure.verdict.wrong < failure.out.size()) return std::nullopt;
  }
  Declaration other = failure.declaration;
  if (std::exchange(other.sums, SumCheck::bounded) == SumCheck::bit_exact && failure.is_right_under(other))
    return "the sums are within the accumulator's bound, but are not its model's bits";
  if (Match text = never_promoted(failure)) return text;
  for (int bits = other.accumulator->exact_bits() - 1; bits >= kF16.fraction_bits; --bits) {
    *other.accumulator = parse_accumulator("hopper-fp8");
    other.accumulator->alignment_bits = other.accumulator->result_bits = bits;
    if (failure.is_right_under(other))
      return fmt::format("the errors are those of an accumulator of {} fraction bits or fewer", bits);
  }
  *other.accumulator = parse_accumulator("fp16");
  return failure.is_right_under(other) ? "the errors are those of sums that are held in f16" : Match();
}

}  // namespace fpconform::causes
