// The known mistakes with integer operands.

#include <fmt/format.h>

#include "diagnosis/causes/edits.h"
#include "operations/operation.h"
#include "references/integer_symptoms.h"
#include "references/matmul/item.h"

namespace fpconform::causes {
namespace {

// Returns true if a sample of the outputs has lost just what saturating each pair of products loses.
bool fits_saturation(const Failure& failure, bool is_a_unsigned) {
  const Problem& problem = failure.problem;
  const Tensor& out = failure.out;
  const Encoding encoding = problem.out_encoding();
  const int64_t n = out.spec().columns();
  const double gain = problem.scalar("alpha") * problem.scalar("scale_out");
  constexpr int64_t kMostTerms = 1 << 22;  // A sample of this many takes some hundredths of a second.
  const int64_t step = ceil_div(out.size() * problem.input("a").spec().columns(), kMostTerms);
  int64_t explained = 0;
  for (int64_t i = failure.options.likely_wrong % step; i < out.size(); i += step) {
    const StoredOperand a(problem, "a", i / n / out.spec().rows());
    const StoredOperand b(problem, "b", i / n / out.spec().rows());
    const std::array rows{a.row(i / n % out.spec().rows()), b.row(i % n)};
    const double lost = gain * lost_to_saturated_pairs(rows[is_a_unsigned ? 0 : 1],
                                                       rows[is_a_unsigned ? 1 : 0], 0, a.depth());
    const Expectation& due = failure.expected[i];
    const double size = std::fabs(lost) + std::fabs(due.exact);
    // Such kernels also take their sums through f32.
    const double bound = out.format().is_integer() && size < 0x1p24 ? 0 : due.bound + (0x1p-20 * size);
    const bool fits = lost == 0 && !out.format().is_integer()
                          ? !failure.is_wrong(i)
                          : accept_between(due.exact - lost - bound, due.exact - lost + bound, encoding)
                                .with_either_zero(out.format())
                                .contains(out.format(), out.code(i));
    if (!fits) return false;
    explained += failure.is_wrong(i) && lost != 0 ? 1 : 0;
  }
  return explained > 0;
}

}  // namespace

bool has_integers(const Problem& problem) {
  return problem.out_encoding().format->is_integer() ||
         std::ranges::any_of(find_operation(problem.op).signature.operands_of(problem),
                             [](const Tensor* each) { return each->format().is_integer(); });
}

Match int16_saturation(const Failure& failure) {
  const Signature& signature = failure.signature();
  const auto is_of_bytes = [](const Tensor* operand) {
    return operand->format().is_integer() && operand->format().bits() == 8;
  };
  if (!signature.sums_along_k() || signature.has_indices() ||
      !std::ranges::all_of(signature.operands_of(failure.problem), is_of_bytes) ||
      !(fits_saturation(failure, true) || fits_saturation(failure, false)))
    return std::nullopt;
  return "the sum of each two products saturates at 16 bits, as in VPMADDUBSW on a processor without VNNI";
}

Match sums_through_f32(const Failure& failure) {
  if (&failure.out.format() != &kI32) return std::nullopt;
  // Each addition in f32 loses up to 2^-24 of the sum, and the limit allows for a thousand of them.
  const auto is_large_and_near = [&](int64_t i) {
    const double exact = failure.expected[i].exact;
    return std::fabs(exact) >= 0x1p24 &&
           std::fabs(failure.out.value(i) - exact) <= 0x1p-14 * std::fabs(exact);
  };
  if (!failure.each_wrong(is_large_and_near)) return std::nullopt;
  return "only sums above 2^24 are wrong, and by little: they pass through f32";
}

Match wrong_zero_point(const Failure& failure) {
  const Names names = failure.signature().names_of(Purpose::zero_point);
  const auto plus = [](double step) { return mapping([=](double value) { return value + step; }); };
  if (Match text = first_fitting(
          failure, names,
          {{"{} is not applied", filled_with(0)},
           {"{} is taken as 1 more, as if it were in GPTQ's first format", plus(1)},
           {"{} is taken as 1 less", plus(-1)},
           {"{} is taken as 1 less, as if it were not in GPTQ's first format",
            mapping([](double value) { return value == 0 ? 15 : value - 1; })},
           {"{} has the wrong sign", mapping([](double value) { return -value; })},
           {"a 0 in {} is taken as 16", mapping([](double value) { return value == 0 ? 16 : value; })}}))
    return text;
  const Match text = slipped(failure, names, 0, "block");
  return text ? text : slipped(failure, names, 1, "row");
}

Match other_signedness(const Failure& failure) {
  const Edit edit = [](Tensor& tensor) {
    constexpr std::array kPairs{&kI8, &kU8, &kI4, &kU4};
    const auto* const found = std::ranges::find(kPairs, &tensor.format());
    if (found != kPairs.end()) tensor = relabelled(tensor, *kPairs[(found - kPairs.begin()) ^ 1]);
  };
  return first_fitting(failure, failure.signature().names_of(Purpose::operand),
                       {{"{} is read with signed and unsigned exchanged", edit}});
}

}  // namespace fpconform::causes
