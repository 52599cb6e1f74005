#include "references/dequantize.h"

#include <cmath>

#include "framework/keys/elementwise.h"
#include "references/numerics/output_check.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// The exact product, and the product as f32 arithmetic gives it in each order. With an element and a block
// scale of at most 8 bits each, or with one f32 scale, every product here is exact in float64.
Expectation expect_product(double x, double scale, double tensor_scale, const Encoding& encoding,
                           const Declaration& declaration) {
  const double exact = x * scale * tensor_scale;
  Expectation expected{accept_rounded(exact, encoding, declaration), exact};
  for (const double computed : {round_to(round_to(x * scale, kF32) * tensor_scale, kF32),
                                round_to(round_to(x * tensor_scale, kF32) * scale, kF32),
                                round_to(round_to(scale * tensor_scale, kF32) * x, kF32)}) {
    const bool excluded = !std::isfinite(computed) &&
                          declaration.elementwise->intermediate_range == IntermediateRange::unlimited;
    if (computed == exact || excluded) continue;
    const Acceptance codes = accept_rounded(computed, encoding, declaration);
    if (std::isfinite(computed) || !std::isfinite(exact)) {
      expected.set = expected.set | codes;
    } else {
      expected = expected.or_nonfinite(codes);
    }
  }
  return expected;
}

}  // namespace

Verdict judge_dequantize(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  const Tensor& x = problem.input("x");
  const Tensor& scale = problem.input("scale");
  const Tensor* const zero = problem.find_input("zero");
  const Tensor* const tensor_scale = problem.find_input("tensor_scale");
  const double second_level = tensor_scale == nullptr ? 1 : tensor_scale->value(0);
  const Block block = problem.block("block");
  const Encoding encoding = problem.out_encoding();
  const int64_t columns = x.spec().columns();

  OutputCheck check(output(outputs, "out"), encoding);
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t at = block.scale_index(x.spec(), i / columns, i % columns);
    Expectation expected = expect_product(x.value(i) - (zero == nullptr ? 0 : zero->value(at)),
                                          scale.value(at), second_level, encoding, declaration);
    // Integers have no sign of zero.
    if (x.format().is_integer()) expected.set = expected.set.with_either_zero(*encoding.format);
    check(i, expected, [&] {
      std::vector elements{element_of(x, i), element_of(scale, at)};
      if (zero != nullptr) elements.push_back(element_of(*zero, at));
      if (tensor_scale != nullptr) elements.push_back(element_of(*tensor_scale, 0));
      return elements;
    });
  }
  return check.finish();
}

}  // namespace fpconform
