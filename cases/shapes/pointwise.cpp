#include <fmt/format.h>

#include <array>
#include <memory>
#include <numeric>

#include "cases/hazards/crossing.h"
#include "cases/shapes/pointwise.h"

namespace fpconform {
namespace {

// Lengths on both sides of the usual vector widths, unroll counts and work-group sizes.
constexpr std::array<int64_t, 18> kOddLengths{1,  2,  3,  5,   7,   9,   15,  17,   31,
                                              33, 63, 65, 127, 129, 255, 257, 1025, 4099};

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
  FillPointwise fill;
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

Resize pointwise_generator(std::string stem, const Aim& aim, const Fit& fit, FillPointwise fill) {
  const auto generator = std::make_shared<const PointwiseGenerator>(
      PointwiseGenerator{std::move(stem), aim, fit.shapes, std::move(fill)});
  return [=](const Shape& shape) { return pointwise_case(generator, shape); };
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

void make_resizable(Case& test, const Fit& fit) {
  test.space = &pointwise_space();
  test.resize =
      pointwise_generator(test.id, test.aim, fit, [build = test.build](const Shape& shape, Random& random) {
        return drawn_from(build(random, 0), shape, random);
      });
}

void add_position_cases(const Signature& signature, const Family& family, const FillPointwise& fill,
                        Tier tier_of_strides, Detail detail, const Fit& fit, CaseList& cases) {
  const std::string prefix = family.name + "/";
  constexpr Aim kLengths{"odd-lengths", Tier::standard, "a vector tail that is dropped or overrun"};
  const auto at_odd_length = [fill](Random& random, int part) { return fill({kOddLengths[part]}, random); };
  cases.push_back({prefix + std::string(kLengths.name), kLengths, at_odd_length, kOddLengths.size()});

  const Aim strided{"padded-strides", tier_of_strides, "a strided view that is taken for dense"};
  cases.push_back({prefix + std::string(strided.name), strided, [fill](Random& random, int) {
                     Problem problem = fill({19, 70}, random);
                     problem.pad_all({.row = 10});
                     return problem;
                   }});
  make_resizable(cases.back(), fit);

  const Aim shapes = shapes_aim("an index that wraps, or a grid that is too small");
  const Resize generator = pointwise_generator(prefix + std::string(shapes.name), shapes, fit, fill);
  add_at_shapes(generator, pointwise_shapes(detail), cases);
  // There are hundreds of such families, and they differ only in what happens to one element.
  if (family.focus != Focus::formats && detail == Detail::coarse) return;
  hazards::add_size_cases(family, detail, generator, {}, ladders_of(pointwise_space()), cases);
  hazards::add_cases(family, detail,
                     {.signature = &signature,
                      .steps = hazards::Steps::pointwise,
                      .left = family.formats.front(),
                      .out = family.formats.back(),
                      .options = {{"", generator}},
                      .shapes = hazard_shapes(pointwise_space())},
                     cases);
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
