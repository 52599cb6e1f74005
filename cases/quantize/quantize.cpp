#include <fmt/format.h>

#include <cmath>
#include <ranges>
#include <span>

#include "cases/case.h"
#include "cases/quantize/schemes.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/space.h"
#include "cases/values.h"

namespace fpconform {
namespace {

struct QuantizeSetup {
  const Format& source;
  const Format& element;
  const Scheme& scheme;
};

// Fills one block. Blocks are numbered on through the parts of a case.
using Recipe = void(const QuantizeSetup& setup, int64_t serial, Random& random, std::span<double> values);

// Values of every size below `largest`, which lies at a random place.
void fill_below(double largest, Random& random, std::span<double> values) {
  for (double& value : values) {
    const double share = random_magnitude(random, -8, -2);
    value = random.either_sign(largest * share);
  }
  const auto place = static_cast<size_t>(random.below(static_cast<int64_t>(values.size())));
  values[place] = random.either_sign(largest);
}

void ordinary(const QuantizeSetup& /*setup*/, int64_t /*serial*/, Random& random, std::span<double> values) {
  const double deviation = random_magnitude(random, -5, 3);
  for (double& value : values) value = deviation * random.normal();
}

constexpr int64_t kMaximumKinds = 8;
constexpr int64_t kBinades = 254;

// Both sides of each point at which a scale rule steps, in every binade.
void maxima(const QuantizeSetup& setup, int64_t serial, Random& random, std::span<double> values) {
  // A second level of scale spans few binades. An f32 scale must stay normal: tiny-blocks goes below that.
  const bool two_level = setup.scheme.tensor_scale != TensorScale::none;
  const int least =
      std::max(setup.source.min_exponent(), setup.scheme.scale == &kF32 ? -100 : kF32.min_exponent());
  const int binades = two_level ? 20 : setup.source.max_exponent() - least + 1;
  // A stride that shares no factor with the count spreads a short run of blocks over the whole range.
  const double power =
      power_of_two((two_level ? -10 : least) + static_cast<int>(serial / kMaximumKinds * 101 % binades));

  const double top = power * max_value(setup.element) / power_of_two(setup.element.max_exponent());
  const double tie = power * (2 - power_of_two(-setup.element.fraction_bits - 1));
  const std::array<std::pair<double, int>, kMaximumKinds> kinds{{{power, 0},
                                                                 {power, 1},
                                                                 {top, -1},
                                                                 {top, 0},
                                                                 {top, 1},
                                                                 {tie, -1},
                                                                 {tie, 0},
                                                                 {power * (2 - 0x1p-30), -1}}};
  const auto [boundary, steps] = kinds[static_cast<size_t>(serial % kMaximumKinds)];
  fill_below(neighbour(boundary, setup.source, steps), random, values);
}

void maximum_position(const QuantizeSetup& /*setup*/, int64_t serial, Random& random,
                      std::span<double> values) {
  const auto size = static_cast<int64_t>(values.size());
  for (double& value : values) value = random.normal();
  // Short blocks get every position in turn; long ones their two ends and then any.
  const int64_t position = size <= 128 || serial < 2 ? (serial + size - 1) % size : random.below(size);
  const double outlier = random_magnitude(random, 4, 6);
  values[static_cast<size_t>(position)] = random.either_sign(outlier);
}

// The largest magnitude is the last, the first or any element, and lies far enough above the rest to change
// the scale by any rule.
void maximum_at_edges(const QuantizeSetup& /*setup*/, int64_t serial, Random& random,
                      std::span<double> values) {
  const double size = power_of_two(random.between(-3, 3));
  for (double& value : values) value = size * ((2 * random.uniform()) - 1);
  const std::array<int64_t, 3> places{std::ssize(values) - 1, 0, random.below(std::ssize(values))};
  const double largest = size * random_magnitude(random, 1, 1);
  values[static_cast<size_t>(places[static_cast<size_t>(serial % 3)])] = random.either_sign(largest);
}

// The largest magnitude makes the scale a power of two, so the other elements stay ties when they are scaled.
void ties(const QuantizeSetup& setup, int64_t /*serial*/, Random& random, std::span<double> values) {
  const double scale = power_of_two(random.between(-4, 0));
  for (double& value : values) {
    const double tie = scale * midpoint_above(setup.element, random.below(setup.element.max_code()));
    const double near_tie = neighbour(tie, setup.source, random.between(-1, 1));
    value = random.either_sign(near_tie);
  }
  values[0] = scale * max_value(setup.element);
  if (setup.scheme.rule != ScaleRule::range && !setup.scheme.has_given_zero) return;
  // A range of all codes makes the scale a power of two.
  const double half = scale * static_cast<double>(setup.element.code_count()) / 2;
  for (double& value : values) value = std::clamp(value, scale - half, half - scale);
  values.front() = setup.scheme.has_given_zero ? scale - half : -half;
  values.back() = half - scale;
}

void zero_blocks(const QuantizeSetup& setup, int64_t serial, Random& random, std::span<double> values) {
  ordinary(setup, serial, random, values);
  // A small tensor makes a stand-in scale of 1 overflow when a second level normalizes it.
  for (double& value : values) value *= serial % 3 == 0 ? 0 : 0x1p-12;
  if (serial % 6 == 1) std::fill(values.begin() + 1, values.end(), 0);
}

// Around where the scale, its reciprocal or the input itself leaves the normal range.
void tiny_blocks(const QuantizeSetup& setup, int64_t serial, Random& random, std::span<double> values) {
  const int least = setup.source.min_exponent();
  if (serial % 4 == 3 && setup.scheme.tensor_scale == TensorScale::none) {
    ordinary(setup, serial, random, values);
    return;
  }
  const int lowest = serial % 4 == 0 ? least - setup.source.fraction_bits : least;
  fill_below(random_magnitude(random, lowest, least + setup.element.max_exponent() + 3), random, values);
}

void nonfinite_blocks(const QuantizeSetup& setup, int64_t serial, Random& random, std::span<double> values) {
  ordinary(setup, serial, random, values);
  // One scale for the whole tensor passes a NaN on to every block, so most parts have none.
  const int64_t blocks_per_part =
      setup.scheme.shape[0] * setup.scheme.shape[1] / static_cast<int64_t>(values.size());
  if (setup.scheme.tensor_scale == TensorScale::chosen && serial >= blocks_per_part) return;
  if (serial % 3 != 0) return;
  const auto place = static_cast<size_t>(random.below(static_cast<int64_t>(values.size())));
  values[place] = std::array{kNan, kInfinity, kNan, -kInfinity}[static_cast<size_t>(serial / 3 % 4)];
}

// Whether 0 lies within a block's range decides its zero point.
void one_sign_blocks(const QuantizeSetup& setup, int64_t serial, Random& random, std::span<double> values) {
  ordinary(setup, serial, random, values);
  const double start = serial % 4 < 2 ? 0 : std::fabs(values[0]);
  for (double& value : values) value = (start + std::fabs(value)) * (serial % 2 == 0 ? 1 : -1);
}

void all_zero(const QuantizeSetup& /*setup*/, int64_t /*serial*/, Random& /*random*/,
              std::span<double> /*values*/) {}

struct BlockGenerator {
  Aim aim;
  Recipe* recipe;
  int64_t blocks;  // wanted, over all parts
  bool tests_scale_choice = false;
  std::array<int64_t, 2> shape{};
  Padding padding;
};

constexpr std::array<BlockGenerator, 11> kGenerators{{
    {ordinary_aim(Tier::smoke, "a scale that is dropped or inverted"), ordinary, 4},
    {{"maxima", Tier::standard, "a scale rule that steps at the wrong place", true},
     maxima,
     kMaximumKinds* kBinades,
     true},
    {{"maximum-position", Tier::standard, "a reduction that misses a lane or a sign", true},
     maximum_position,
     128,
     true},
    {{"ties", Tier::smoke, "elements that are rounded twice, or ties broken the wrong way"}, ties, 8},
    {{"zero-blocks", Tier::smoke, "a zero scale, and then 0/0", true}, zero_blocks, 6, true},
    {{"tiny-blocks", Tier::standard, "a scale that underflows, or its reciprocal that overflows", true},
     tiny_blocks,
     256,
     true},
    {{"nonfinite-blocks", Tier::standard, "a NaN that is lost or spoils another block", true},
     nonfinite_blocks,
     1024},
    {{"ragged", Tier::standard, "a partial block or tile"}, ordinary, 1, false, {1, 1}},
    {{"ragged", Tier::standard, "a partial block or tile"}, ordinary, 1, false, {3, 96}},
    {{"ragged", Tier::smoke, "a partial block or tile"}, ordinary, 1, false, {131, 161}},
    {{"padded-strides", Tier::smoke, "a strided view taken for dense, or padding that is read"},
     ordinary,
     1,
     false,
     {20, 160},
     {.row = 16}},
}};

constexpr BlockGenerator kEveryShape{shapes_aim(), maximum_at_edges, 3};

constexpr BlockGenerator kOneSign{
    {"one-sign", Tier::standard, "a zero point that wraps, or a range that starts at 0", true},
    one_sign_blocks,
    8};
constexpr BlockGenerator kAllZero{
    {"all-zero", Tier::standard, "a tensor scale of 0, and then 0/0"}, all_zero, 1};
constexpr BlockGenerator kRepeated{repeated_aim("a maximum that differs between launches"), maximum_at_edges,
                                   1};

// Bounds on a case whose blocks are large, or one to a problem.
constexpr int64_t kMostElements = 1 << 17;
constexpr int64_t kMostParts = 24;

void fill_blocks(Tensor& x, const Block& block, const QuantizeSetup& setup, Recipe* recipe, int64_t serial,
                 Random& random) {
  const int64_t rows = x.spec().rows();
  const int64_t columns = x.spec().columns();
  std::vector<double> values;
  // The last block is where tails are lost, so there this recipe's turns begin.
  const int64_t step = recipe == maximum_at_edges ? -1 : 1;
  if (step < 0) serial += (ceil_div(rows, block.rows) * ceil_div(columns, block.columns)) - 1;
  for (int64_t top = 0; top < rows; top += block.rows) {
    for (int64_t left = 0; left < columns; left += block.columns) {
      const int64_t width = std::min(block.columns, columns - left);
      values.assign(static_cast<size_t>(std::min(block.rows, rows - top) * width), 0);
      recipe(setup, serial, random, values);
      serial += step;
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        store(x, ((top + (i / width)) * columns) + left + (i % width), values[static_cast<size_t>(i)]);
      }
    }
  }
}

// `shape` is that of out.
Problem build(const Signature& signature, const QuantizeSetup& setup, const BlockGenerator& generator,
              const Shape& shape, Random& random, int part) {
  const Scheme& scheme = setup.scheme;
  const Block block = resolved(scheme.block, shape);
  const Shape grid = block.grid(shape);
  Problem problem{.op = std::string(signature.name)};
  Tensor& x = problem.add_input("x", setup.source, shape);
  fill_blocks(x, block, setup, generator.recipe, part * grid[0] * grid[1], random);
  if (scheme.tensor_scale != TensorScale::none && generator.recipe == ties)
    store(x, 0, max_value(setup.element) * max_value(*scheme.scale));
  add_quantizer(problem, scheme, setup.element, x, part);
  if (signature.is_transposed("x")) x = transposed(x);
  if (generator.padding.row != 0) problem.pad_all(generator.padding);
  return problem;
}

struct QuantizeMaker {
  const Signature* signature;
  QuantizeSetup setup;
  const BlockGenerator* generator;
  Fit fit;

  // An id shows the shape of x, and a generator fills that of out.
  Shape turned(const Shape& shape) const {
    return signature->is_transposed("x") ? Shape{shape[1], shape[0]} : shape;
  }

  Case with_out(const Shape& wanted) const {
    const std::vector<Axis>& axes = signature->tensor("out").axes;
    const Shape shape{fit.extent(*signature, axes[1].kind, wanted[0], setup.element),
                      fit.extent(*signature, axes[2].kind, wanted[1], setup.element)};
    const Shape grid = resolved(setup.scheme.block, wanted).grid(wanted);
    const int64_t parts = std::min({ceil_div(generator->blocks, grid[0] * grid[1]), kMostParts,
                                    ceil_div(kMostElements, wanted[0] * wanted[1])});
    Aim aim = generator->aim;
    if (&setup.source == &kF16)
      aim.tier = &setup.element == &kE4m3 || &setup.element == &kE2m1 || &setup.element == &kI8
                     ? Tier::standard
                     : Tier::full;
    const std::string family =
        fmt::format("{}/{}-{}/{}", signature->name, setup.source.name, setup.element.name, setup.scheme.name);
    const auto build_part = [*this, shape](Random& random, int part) {
      return build(*signature, setup, *generator, shape, random, part);
    };
    return shaped_case(family, aim, matrix_space(), turned(shape), build_part, *this,
                       static_cast<int>(parts));
  }

  // The parts follow from the fitted shape, as they do for whoever reruns its id.
  std::optional<Case> operator()(const Shape& shape) const {
    if (!matrix_space().holds(shape)) return std::nullopt;
    const Case test = with_out(turned(shape));
    return test.shape == shape ? test : with_out(turned(test.shape));
  }
};

void add_setup(const Signature& signature, const QuantizeSetup& setup, const Fit& fit, CaseList& cases) {
  const Scheme& scheme = setup.scheme;
  if (!cases.may_want(
          fmt::format("{}/{}-{}/{}/", signature.name, setup.source.name, setup.element.name, scheme.name)))
    return;
  for (const BlockGenerator& generator : kGenerators) {
    if (generator.tests_scale_choice && scheme.rule == ScaleRule::given) continue;
    const auto [rows, columns] = generator.shape[0] != 0 ? generator.shape : scheme.shape;
    cases.push_back(QuantizeMaker{&signature, setup, &generator, fit}.with_out({rows, columns}));
  }
  const auto add = [&](const BlockGenerator& generator) {
    cases.push_back(
        QuantizeMaker{&signature, setup, &generator, fit}.with_out({scheme.shape[0], scheme.shape[1]}));
  };
  if (scheme.rule == ScaleRule::range) add(kOneSign);
  if (scheme.tensor_scale == TensorScale::chosen) add(kAllZero);
  const bool is_newer = contains(kGroupSchemes | std::views::transform(&Scheme::name), scheme.name);
  if (is_newer) add(kRepeated);
  const bool is_most_used = &setup.source == &kBf16 && !is_newer &&
                            (&setup.element == &kE4m3 || &setup.element == &kE2m1) &&
                            scheme.rule != ScaleRule::ceil && scheme.rule != ScaleRule::even &&
                            (&setup.element == &kE4m3 || !signature.is_transposed("x"));
  add_at_shapes(QuantizeMaker{&signature, setup, &kEveryShape, fit},
                matrix_shapes(is_most_used ? Detail::fine : Detail::coarse), cases);
}

}  // namespace

void add_quantize_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  for (const Format* source : {&kF32, &kBf16, &kF16}) {
    for (const Format* element : kFp8Formats) {
      for (const Scheme& scheme : kF32Schemes) add_setup(signature, {*source, *element, scheme}, fit, cases);
    }
    for (const Format* element : kMxElementFormats) {
      for (const Scheme& scheme : kMxSchemes) add_setup(signature, {*source, *element, scheme}, fit, cases);
    }
    for (const Scheme& scheme : kNvfp4Schemes) add_setup(signature, {*source, kE2m1, scheme}, fit, cases);
  }
  for (const Format* source : {&kF32, &kBf16, &kF16}) {
    const auto add = [&](const Format& element, const Scheme& scheme) {
      add_setup(signature, {*source, element, scheme}, fit, cases);
    };
    for (const Scheme& scheme : kGroupSchemes) add(kE4m3, scheme);
    for (const Scheme& scheme : std::span(kF32Schemes).first(4)) add(kI8, scheme);
    for (const Scheme& scheme : kZeroPointSchemes) {
      for (const Format* element : {&kI8, &kU8}) add(*element, scheme);
    }
    add(kI4, kSymmetricGroups);
    add(kU4, kAsymmetricGroups);
  }
}

// The recipes that training uses.
void add_transpose_quantize_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  for (const Format* source : {&kF32, &kBf16}) {
    for (const Format* element : {&kE4m3, &kE5m2}) {
      for (const Scheme& scheme : kF32Schemes) add_setup(signature, {*source, *element, scheme}, fit, cases);
    }
    for (const Format* element : {&kE4m3, &kE5m2, &kE2m1}) {
      for (const Scheme& scheme : kMxSchemes) add_setup(signature, {*source, *element, scheme}, fit, cases);
    }
    for (const Scheme& scheme : kNvfp4Schemes) add_setup(signature, {*source, kE2m1, scheme}, fit, cases);
  }
}

}  // namespace fpconform
