#include <fmt/format.h>

#include <numeric>

#include "cases/shapes/shapes.h"

namespace fpconform {
namespace {

Problem repeated_up_to(Problem problem, int64_t rows_multiple, int64_t columns_multiple) {
  const TensorSpec old = problem.outputs.front();
  Shape shape = old.shape;
  shape.back() = round_up(shape.back(), columns_multiple);
  if (shape.size() > 1) shape.front() = round_up(shape.front(), rows_multiple);
  problem.outputs.front().shape = shape;
  for (Tensor& input : problem.inputs) {
    Tensor larger({input.spec().name, &input.format(), shape, input.spec().padding});
    for (int64_t i = 0; i < larger.size(); ++i) larger.set_code(i, input.code(i % input.size()));
    input = std::move(larger);
  }
  return problem;
}

}  // namespace

void fit_pointwise_cases(const Fit& fit, std::vector<Case>& cases, size_t first) {
  const int64_t rows = fit.shapes.m;
  const int64_t columns = std::lcm(fit.shapes.k, fit.shapes.alignment);
  if (rows * columns == 1) return;
  for (size_t i = first; i < cases.size(); ++i) {
    cases[i].id += fmt::format("/by{}x{}", rows, columns);
    cases[i].build = [=, build = std::move(cases[i].build)](Random& random, int part) {
      return repeated_up_to(build(random, part), rows, columns);
    };
  }
}

}  // namespace fpconform
