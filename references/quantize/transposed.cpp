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

// The same element by its place in x as the kernel got it.
Element turned_back(const Element& element, const Tensor& x) {
  Shape position = position_of(element);
  std::swap(position.end()[-1], position.end()[-2]);
  int64_t index = 0;
  for (size_t axis = 0; axis < position.size(); ++axis)
    index = (index * x.spec().shape[axis]) + position[axis];
  return element_of(x, index);
}

}  // namespace

Verdict judge_transpose_quantize(const Problem& problem, const Outputs& outputs,
                                 const Declaration& declaration) {
  Verdict verdict = judge_quantize(with_x_turned(problem), outputs, declaration);
  for (Mismatch& mismatch : verdict.mismatches) {
    for (Element& input : mismatch.inputs) {
      if (input.name.starts_with("x[")) input = turned_back(input, problem.input("x"));
    }
  }
  return verdict;
}

void compute_transpose_quantize(const Problem& problem, Outputs& outputs) {
  compute_quantize(with_x_turned(problem), outputs);
}

}  // namespace fpconform
