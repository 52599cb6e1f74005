#include "references/dequantize.h"

#include <cmath>

#include "framework/keys/elementwise.h"
#include "references/check/builders.h"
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

OutputReference dequantized_elements(const Problem& problem, const Declaration& declaration) {
  const Tensor& x = problem.input("x");
  const Tensor& scale = problem.input("scale");
  const Tensor* const zero = problem.find_input("zero");
  const Tensor* const tensor_scale = problem.find_input("tensor_scale");
  const Encoding encoding = problem.out_encoding();
  const auto block_of = [&x, block = problem.block("block"), columns = x.spec().columns()](int64_t index) {
    return block.scale_index(x.spec(), index / columns, index % columns);
  };
  const auto expect = [=, &x, &scale, &declaration,
                       second_level = problem.scalar("tensor_scale")](int64_t index) {
    const int64_t block = block_of(index);
    Expectation expected = expect_product(x.value(index) - (zero == nullptr ? 0 : zero->value(block)),
                                          scale.value(block), second_level, encoding, declaration);
    // Integers have no sign of zero.
    if (x.format().is_integer()) expected.set = expected.set.with_either_zero(*encoding.format);
    return expected;
  };
  const auto describe = [=, &x, &scale](int64_t index) {
    std::vector elements{element_of(x, index), element_of(scale, block_of(index))};
    if (zero != nullptr) elements.push_back(element_of(*zero, block_of(index)));
    if (tensor_scale != nullptr) elements.push_back(element_of(*tensor_scale, 0));
    return elements;
  };
  return pointwise(*problem.find_output("out"), encoding, {expect, describe});
}

}  // namespace

Reference dequantize_reference(const Problem& problem, const Outputs& /*outputs*/,
                               const Declaration& declaration) {
  return Reference::of([&] { return Way{.outputs = {dequantized_elements(problem, declaration)}}; });
}

}  // namespace fpconform
