#include <fmt/format.h>

#include <memory>
#include <numeric>

#include "cases/shapes/pointwise.h"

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

struct PointwiseGenerator {
  std::string stem;
  Aim aim;
  ShapeLimits limits;
  std::function<Problem(const Shape& shape, Random& random)> fill;
};

std::optional<Case> pointwise_case(const std::shared_ptr<const PointwiseGenerator>& generator, Shape shape) {
  // A short vector is all tail, and needs many parts to meet each kind of value there.
  constexpr int64_t kWantedElements = 128;
  if (!pointwise_space().holds(shape)) return std::nullopt;
  const ShapeLimits& limits = generator->limits;
  shape.back() = round_up(shape.back(), std::lcm(limits.k, limits.alignment));
  if (shape.size() > 1) shape.front() = round_up(shape.front(), limits.m);
  return Case{.id = generator->stem + "/" + shape_text(shape),
              .aim = generator->aim,
              .build = [=](Random& random, int) { return generator->fill(shape, random); },
              .parts = static_cast<int>(
                  std::min<int64_t>(ceil_div(kWantedElements, TensorSpec{.shape = shape}.size()), 16)),
              .launches = generator->aim.launches,
              .space = &pointwise_space(),
              .shape = shape,
              .resize = [=](const Shape& other) { return pointwise_case(generator, other); }};
}

}  // namespace

Problem drawn_from(const Problem& source, const Shape& shape, Random& random) {
  Problem problem{source.op, source.attributes, {}, source.outputs};
  problem.outputs.front().shape = shape;
  for (const Tensor& input : source.inputs)
    problem.add_input(input.spec().name, input.format(), shape).set_padding(input.spec().padding);
  for (int64_t i = 0; i < problem.inputs[0].size(); ++i) {
    const int64_t from = random.below(source.inputs[0].size());
    for (size_t which = 0; which < source.inputs.size(); ++which)
      problem.inputs[which].set_code(i, source.inputs[which].code(from));
  }
  return problem;
}

Resize pointwise_generator(std::string stem, const Aim& aim, const Fit& fit,
                           std::function<Problem(const Shape& shape, Random& random)> fill) {
  const auto generator = std::make_shared<const PointwiseGenerator>(
      PointwiseGenerator{std::move(stem), aim, fit.shapes, std::move(fill)});
  return [=](const Shape& shape) { return pointwise_case(generator, shape); };
}

void make_resizable(Case& test, const Fit& fit) {
  test.space = &pointwise_space();
  test.resize =
      pointwise_generator(test.id, test.aim, fit, [build = test.build](const Shape& shape, Random& random) {
        return drawn_from(build(random, 0), shape, random);
      });
}

void fit_pointwise_cases(const Fit& fit, CaseList& cases, size_t first) {
  const int64_t rows = fit.shapes.m;
  const int64_t columns = std::lcm(fit.shapes.k, fit.shapes.alignment);
  if (rows * columns == 1) return;
  for (size_t i = first; i < cases.size(); ++i) {
    if (!cases[i].shape.empty()) continue;
    cases[i].id += fmt::format("/by{}x{}", rows, columns);
    cases[i].build = [=, build = std::move(cases[i].build)](Random& random, int part) {
      return repeated_up_to(build(random, part), rows, columns);
    };
  }
}

}  // namespace fpconform
