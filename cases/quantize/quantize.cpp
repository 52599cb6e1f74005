#include <cmath>
#include <span>

#include "cases/case.h"
#include "cases/hazards/crossing.h"
#include "cases/quantize/schemes.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/space.h"
#include "cases/values.h"

namespace fpconform {
namespace {

struct QuantizeSetup {
  const Format& source;
  const Format& element;
  Scheme scheme;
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
  // A second level of scale spans few binades. A scale that is no power of two must stay normal: tiny-blocks
  // goes below that.
  const bool two_level = setup.scheme.tensor_scale != TensorScale::none;
  int least = setup.source.min_exponent();
  int most = setup.source.max_exponent();
  if (const Format& scale = *setup.scheme.scale; &scale != &kE8m0) {
    least = std::max({least, -100, scale.min_exponent() + setup.element.max_exponent() + 1});
    most = std::min(most, scale.max_exponent() + setup.element.max_exponent() - 1);
  }
  const int binades = two_level ? 20 : std::max(most - least + 1, 1);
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
  fill_below(random_magnitude(random, lowest, least + std::max(setup.element.max_exponent(), 0) + 3), random,
             values);
}

void nonfinite_blocks(const QuantizeSetup& setup, int64_t serial, Random& random, std::span<double> values) {
  ordinary(setup, serial, random, values);
  // One scale for the whole tensor passes a NaN on to every block, so most parts have none.
  const int64_t blocks_per_part = TensorSpec{.shape = setup.scheme.usual_shape()}.size() / std::ssize(values);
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
  std::string family;
  Tier least_tier;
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
    const auto build_part = [*this, shape](Random& random, int part) {
      return build(*signature, setup, *generator, shape, random, part);
    };
    return shaped_case(family, generator->aim.at_least(least_tier), matrix_space(), turned(shape), build_part,
                       *this, static_cast<int>(parts));
  }

  // The parts follow from the fitted shape, as they do for whoever reruns its id.
  std::optional<Case> operator()(const Shape& shape) const {
    if (!matrix_space().holds(shape)) return std::nullopt;
    const Case test = with_out(turned(shape));
    return test.shape == shape ? test : with_out(turned(test.shape));
  }
};

// Serving engines have these groups too.
constexpr std::array kGroupSchemes{"1x128-e8m0", "1x64", "1x256", "1x512"};
constexpr std::array kF32Schemes{"tensor", "tensor-given", "row", "1x128", "128x128"};
constexpr std::array kMxSchemes{"mx32-floor", "mx32-ceil", "mx32-rceil", "mx32-even"};

void add_quantize_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases) {
  const Format& source = *family.formats[0];
  require_ordinary_range("IN", source);
  require_format(source.has_nan(), "IN", source, "a float that has a NaN");
  const QuantizeSetup setup{source, *family.formats[1], parse_scheme(family.scheme, *family.formats[1])};
  const Scheme& scheme = setup.scheme;
  const auto maker_of = [&](const BlockGenerator& generator) {
    return QuantizeMaker{&signature, family.name, family.least_tier, setup, &generator, fit};
  };
  const auto add = [&](const BlockGenerator& generator) {
    const auto [rows, columns] = generator.shape;
    cases.push_back(maker_of(generator).with_out(rows == 0 ? scheme.usual_shape() : Shape{rows, columns}));
  };
  for (const BlockGenerator& generator : kGenerators) {
    if (!generator.tests_scale_choice || scheme.rule != ScaleRule::given) add(generator);
  }
  if (scheme.rule == ScaleRule::range) add(kOneSign);
  if (scheme.tensor_scale == TensorScale::chosen) add(kAllZero);
  const bool is_less_common = !family.listed || contains(kGroupSchemes, family.scheme);
  if (is_less_common) add(kRepeated);
  const bool is_most_used = &source == &kBf16 && !is_less_common &&
                            (&setup.element == &kE4m3 || &setup.element == &kE2m1) &&
                            scheme.rule != ScaleRule::ceil && scheme.rule != ScaleRule::even &&
                            (&setup.element == &kE4m3 || !signature.is_transposed("x"));
  const Detail detail = is_most_used ? Detail::fine : Detail::coarse;
  hazards::add_size_cases(family, detail, maker_of(kEveryShape), matrix_shapes(detail),
                          ladders_of(matrix_space()), cases);
  hazards::Subject subject{
      .signature = &signature,
      .steps = hazards::Steps::quantizer,
      .left = &source,
      .out = &setup.element,
      .options = {{"", maker_of(kEveryShape)}},
      .shapes = hazard_shapes(matrix_space()),
      .own_generators = hazards::generators_named(family, {"ties", "zero-blocks", "tiny-blocks"}, cases),
      .reach = scheme.reach(setup.element)};
  // One scale that is chosen for the whole tensor takes a NaN to every output.
  if (scheme.tensor_scale != TensorScale::chosen && scheme.block.rows != kWhole)
    std::ranges::move(hazards::generators_named(family, {"nonfinite-blocks"}, cases),
                      std::back_inserter(subject.own_generators));
  if (scheme.has_given_scales()) {
    subject.settle = [scheme, is_turned = signature.is_transposed("x")](Problem& problem) {
      recalibrate(problem, scheme, is_turned ? transposed(problem.input("x")) : problem.input("x"));
    };
  }
  hazards::add_cases(family, detail, std::move(subject), cases);
}

void list_quantizers(const Format* source, const Formats& elements,
                     const std::vector<std::string_view>& schemes, std::vector<ListedFamily>& listed) {
  for (const Format* element : elements) {
    const Tier from_f16 = contains(std::array{&kE4m3, &kE2m1, &kI8}, element) ? Tier::standard : Tier::full;
    for (const std::string_view scheme : schemes)
      listed.push_back({{source, element}, scheme, source == &kF16 ? from_f16 : Tier::smoke});
  }
}

void list_float_quantizers(const Format* source, const Formats& under_f32, const Formats& under_mx,
                           std::vector<ListedFamily>& listed) {
  list_quantizers(source, under_f32, {kF32Schemes.begin(), kF32Schemes.end()}, listed);
  list_quantizers(source, under_mx, {kMxSchemes.begin(), kMxSchemes.end()}, listed);
  list_quantizers(source, {&kE2m1}, {"nvfp4", "nvfp4-given"}, listed);
}

std::vector<ListedFamily> listed_quantizers() {
  std::vector<ListedFamily> listed;
  for (const Format* source : {&kF32, &kBf16, &kF16}) {
    list_float_quantizers(source, {kFp8Formats.begin(), kFp8Formats.end()},
                          {kMxElementFormats.begin(), kMxElementFormats.end()}, listed);
  }
  for (const Format* source : {&kF32, &kBf16, &kF16}) {
    list_quantizers(source, {&kE4m3}, {kGroupSchemes.begin(), kGroupSchemes.end()}, listed);
    list_quantizers(source, {&kI8}, {"tensor", "tensor-given", "row", "1x128"}, listed);
    for (const char* scheme : {"tensor-range", "row-range", "tensor-given-zero"})
      list_quantizers(source, {&kI8, &kU8}, {scheme}, listed);
    list_quantizers(source, {&kI4}, {"1x32"}, listed);
    list_quantizers(source, {&kU4}, {"1x128-range"}, listed);
  }
  return listed;
}

// Returns the recipes that training uses.
std::vector<ListedFamily> listed_transposing_quantizers() {
  std::vector<ListedFamily> listed;
  for (const Format* source : {&kF32, &kBf16})
    list_float_quantizers(source, {&kE4m3, &kE5m2}, {&kE4m3, &kE5m2, &kE2m1}, listed);
  return listed;
}

}  // namespace

void add_quantize_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  static const FamilyRule rule{"IN-ELEMENT", listed_quantizers(), usual_quantizers, add_quantize_family};
  add_families(signature, rule, fit, cases);
}

void add_transpose_quantize_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  static const FamilyRule rule{"IN-ELEMENT", listed_transposing_quantizers(), usual_quantizers,
                               add_quantize_family};
  add_families(signature, rule, fit, cases);
}

}  // namespace fpconform
