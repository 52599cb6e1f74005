// transpose-quantize is quantize, once x is turned.

#include "references/quantize/quantize.h"

namespace fpconform {
namespace {

Problem with_x_turned(Problem problem) {
  for (Tensor& input : problem.inputs) {
    if (input.spec().name == "x") input = transposed(input);
  }
  return problem;
}

}  // namespace

Reference transpose_quantize_reference(const Problem& problem, const Outputs& outputs,
                                       const Declaration& declaration) {
  return Reference::of([&] {
    // An example names its element by its place in x as the kernel got it.
    const auto describe = [&x = problem.input("x")](int64_t index) {
      const TensorSpec& spec = x.spec();
      const Shape turned = coordinates({spec.matrices(), spec.columns(), spec.rows()}, index);
      return std::vector{
          element_of(x, (((turned[0] * spec.rows()) + turned[2]) * spec.columns()) + turned[1])};
    };
    Way way;
    way.outputs = quantizer_outputs(way.keep(with_x_turned(problem)), {describe}, outputs, declaration);
    return way;
  });
}

void compute_transpose_quantize(const Problem& problem, Outputs& outputs) {
  compute_quantize(with_x_turned(problem), outputs);
}

}  // namespace fpconform
