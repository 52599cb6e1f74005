#include "cases/family.h"
#include "cases/hazards/crossing.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/space.h"
#include "cases/values.h"
#include "framework/lists.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

struct StoredScales {
  Block block;
  const Format* scale;
  bool has_tensor_scale;
  bool has_zeros;
};

StoredScales parse_stored_scales(std::string_view scheme, const Format& element) {
  SchemeWords words(scheme, "BLOCK[-FORMAT][-twolevel][-zero]");
  const NamedScales scales = words.take_scales();
  const bool has_zeros = words.take("zero");
  words.finish();
  if (has_zeros)
    require_format(element.is_whole(), "the element", element, "a plain integer to have zero points");
  if (scales.is_two_level) require_signed_float("the element under two levels of scales", element);
  // Checkpoints keep the scales of 4-bit integers in f16.
  const Format* const usual = element.is_integer() && element.bits() == 4 ? &kF16 : &kF32;
  return {scales.block, scales.format == nullptr ? usual : scales.format, scales.is_two_level, has_zeros};
}

enum class Data : uint8_t { every_code, random, extreme_scales };

struct DecodingGenerator {
  Aim aim;
  Data data;
  std::array<int64_t, 2> shape;
  Padding padding;
};

constexpr std::array<DecodingGenerator, 4> kDecodingGenerators{{
    {{"every-code", Tier::smoke, "an element code or a scale byte that is misread", true},
     Data::every_code,
     {256, 256}},
    {{"ragged", Tier::standard, "a partial block or tile"}, Data::random, {1, 1}},
    {{"ragged", Tier::smoke, "the scale of another block"}, Data::random, {131, 161}},
    {{"padded-strides", Tier::standard, "a strided view taken for dense, or padding that is read"},
     Data::random,
     {20, 160},
     {.row = 16}},
}};

constexpr DecodingGenerator kDecodingShapes{shapes_aim(), Data::random};

constexpr DecodingGenerator kExtremeScales{
    {.name = "extreme-scales",
     .tier = Tier::standard,
     .hunts = "a special scale, or a product that is rounded wrongly at a tie or at an end of its range",
     .follows_position = true,
     .launches = 1},
    Data::extreme_scales,
    {1, 256}};

// Returns the special scales, and those that take an element of 1 to each corner of the output's format.
std::vector<Code> extreme_scales(const Format& scale, const Format& out) {
  std::vector<Code> codes = special_scale_codes(scale);
  const int64_t one = nearest_code(1, out);
  const int64_t least_normal = int64_t{1} << out.fraction_bits;
  for (const int64_t below : {int64_t{0}, least_normal - 1, one - 1, one, one + 1,
                              int64_t{out.max_code()} - 1, int64_t{out.max_code()}}) {
    const double low = magnitude_value(out, below);
    const double step = magnitude_value(out, below + 1) - low;
    for (const double rest : {0.5, 0.5 + 0x1p-10, 1.0})
      add_new(codes, {nearest_code(low + (rest * step), scale)});
  }
  // A scale that is as wide as the output comes close to a power of two only beside another element.
  for (const double element : {3, 5, 7}) {
    for (const int steps : {-1, 0})
      add_new(codes, {nearest_code(neighbour(1 / element, scale, steps), scale)});
  }
  return codes;
}

Problem build(const Format& element, const Format& out, const StoredScales& scheme,
              const DecodingGenerator& generator, const Shape& shape, Random& random, int part) {
  const Block block = resolved(scheme.block, shape);
  const bool every_code = generator.data != Data::random;
  Problem problem{.op = "dequantize", .attributes = {{"block", block.text()}}};

  // Each row holds every element code, and each column of 8-bit scales every scale code.
  Tensor& x = problem.add_input("x", element, shape);
  for (int64_t i = 0; i < x.size(); ++i) {
    x.set_code(
        i, every_code ? static_cast<Code>(i % element.code_count()) : random_finite_code(element, random));
  }
  Tensor& scale = problem.add_input("scale", *scheme.scale, block.grid(shape));
  const int64_t groups = scale.spec().columns();
  for (int64_t i = 0; i < scale.size(); ++i) {
    if (every_code && scheme.scale->bits() <= 8) {
      scale.set_code(i, static_cast<Code>(((i / groups) + (37 * (i % groups))) % scheme.scale->code_count()));
    } else {
      store(scale, i, random_magnitude(random, -6, 0) / small_step(element));
    }
  }
  if (generator.data == Data::extreme_scales) {
    const Code code = extreme_scales(*scheme.scale, out)[part];
    for (int64_t i = 0; i < scale.size(); ++i) scale.set_code(i, code);
  }
  if (scheme.has_tensor_scale)
    store(problem.add_input("tensor_scale", kF32, {1}), 0, random_magnitude(random, -6, -2));
  if (scheme.has_zeros) {
    Tensor& zeros = problem.add_input("zero", element, scale.spec().shape);
    for (int64_t i = 0; i < zeros.size(); ++i) zeros.set_code(i, random_finite_code(element, random));
  }
  problem.add_out({&out, Rounding::nearest_even, out.has_nan() ? Overflow::nonfinite : Overflow::saturate},
                  shape);
  if (generator.padding.row != 0) problem.pad_all(generator.padding);
  return problem;
}

struct DecodingMaker {
  const Signature* signature;
  std::string family;
  const Format* element;
  const Format* out;
  StoredScales scheme;
  const DecodingGenerator* generator;
  Fit fit;

  Case at(const Shape& wanted) const {
    const Shape shape{fit.extent(*signature, AxisKind::m, wanted[0], *element),
                      fit.extent(*signature, AxisKind::k, wanted[1], *element)};
    const auto build_part = [*this, shape](Random& random, int part) {
      return build(*element, *out, scheme, *generator, shape, random, part);
    };
    const auto parts =
        generator->data == Data::extreme_scales ? extreme_scales(*scheme.scale, *out).size() : 1;
    return shaped_case(family, generator->aim, matrix_space(), shape, build_part, *this,
                       static_cast<int>(parts));
  }
  std::optional<Case> operator()(const Shape& shape) const {
    return matrix_space().holds(shape) ? std::optional(at(shape)) : std::nullopt;
  }
};

void add_dequantize_family(const Signature& signature, const Family& family, const Fit& fit,
                           CaseList& cases) {
  const Format* const element = family.formats[0];
  const Format* const out = family.formats[1];
  require_element("the element", *element);
  require_ordinary_range("OUT", *out);
  const StoredScales scheme = parse_stored_scales(family.scheme, *element);
  const auto maker_of = [&](const DecodingGenerator& generator) {
    return DecodingMaker{&signature, family.name, element, out, scheme, &generator, fit};
  };
  for (const DecodingGenerator& generator : kDecodingGenerators)
    cases.push_back(maker_of(generator).at({generator.shape[0], generator.shape[1]}));
  // Every code of a narrower scale is tried already.
  if (scheme.scale->bits() > 8)
    cases.push_back(maker_of(kExtremeScales).at({kExtremeScales.shape[0], kExtremeScales.shape[1]}));
  const bool is_most_used = family.listed && out == &kBf16 && (element == &kE4m3 || element == &kE2m1);
  const Detail detail = is_most_used ? Detail::fine : Detail::coarse;
  hazards::add_size_cases(family, detail, maker_of(kDecodingShapes), matrix_shapes(detail),
                          ladders_of(matrix_space()), cases);
  hazards::add_cases(family, detail,
                     {.signature = &signature,
                      .steps = hazards::Steps::scaling,
                      .left = element,
                      .out = out,
                      .scale_count = scheme.has_tensor_scale ? 2 : 1,
                      .options = {{"", maker_of(kDecodingShapes)}},
                      .shapes = hazard_shapes(matrix_space())},
                     cases);
}

std::vector<ListedFamily> listed_dequantizers() {
  std::vector<ListedFamily> listed;
  const auto add = [&](const Format& element, std::initializer_list<std::string_view> schemes) {
    for (const std::string_view scheme : schemes) {
      for (const Format* out : {&kF32, &kBf16, &kF16})
        listed.push_back({{&element, out}, scheme, Tier::smoke});
    }
  };
  for (const Format* element : kFp8Formats) add(*element, {"tensor", "row", "1x128", "128x128"});
  for (const Format* element : kMxElementFormats) add(*element, {"mx32"});
  add(kE2m1, {"nvfp4"});
  add(kI8, {"tensor", "row", "row-zero"});
  add(kU8, {"tensor-zero"});
  add(kI4, {"1x32"});
  add(kU4, {"1x128-zero"});
  return listed;
}

std::vector<std::string> usual_stored_scales(const Formats& formats) {
  const Format& element = *formats[0];
  if (element.is_whole()) return {element.sign_bits == 0 ? "row-zero" : "row"};
  if (element.is_integer() || element.bits() < 8) return {"mx32"};
  return {"tensor", "row", "1x128", "mx32"};
}

}  // namespace

void add_dequantize_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  static const FamilyRule rule{"ELEMENT-OUT", listed_dequantizers(), usual_stored_scales,
                               add_dequantize_family};
  add_families(signature, rule, fit, cases);
}

}  // namespace fpconform
