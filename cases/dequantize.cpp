#include <fmt/format.h>

#include "cases/case.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/space.h"
#include "cases/values.h"

namespace fpconform {
namespace {

struct StoredScales {
  std::string_view name;
  Block block;
  const Format* scale;
  bool has_tensor_scale = false;
  bool has_zeros = false;
};

constexpr std::array<StoredScales, 4> kStoredF32Scales{{
    {"tensor", {kWhole, kWhole}, &kF32},
    {"row", {1, kWhole}, &kF32},
    {"1x128", {1, 128}, &kF32},
    {"128x128", {128, 128}, &kF32},
}};
constexpr StoredScales kMx{"mx32", {1, 32}, &kE8m0};
constexpr StoredScales kNvfp4{"nvfp4", {1, 16}, &kUe4m3, true};

constexpr StoredScales kTensorAndZero{"tensor-zero", {kWhole, kWhole}, &kF32, false, true};
constexpr StoredScales kRowAndZero{"row-zero", {1, kWhole}, &kF32, false, true};
constexpr StoredScales kShortGroups{"1x32", {1, 32}, &kF16};
constexpr StoredScales kGroupsAndZeros{"1x128-zero", {1, 128}, &kF16, false, true};

enum class Data : uint8_t { every_code, random };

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

Problem build(const Format& element, const Format& out, const StoredScales& scheme,
              const DecodingGenerator& generator, const Shape& shape, Random& random) {
  const Block block = resolved(scheme.block, shape);
  const bool every_code = generator.data == Data::every_code;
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
      store(scale, i, random_magnitude(random, -6, 0));
    }
  }
  if (scheme.has_tensor_scale)
    store(problem.add_input("tensor_scale", kF32, {1}), 0, random_magnitude(random, -6, -2));
  if (scheme.has_zeros) {
    Tensor& zeros = problem.add_input("zero", element, scale.spec().shape);
    for (int64_t i = 0; i < zeros.size(); ++i) zeros.set_code(i, random_finite_code(element, random));
  }
  problem.add_out({&out}, shape);
  if (generator.padding.row != 0) problem.pad_all(generator.padding);
  return problem;
}

struct DecodingMaker {
  const Signature* signature;
  const Format* element;
  const Format* out;
  const StoredScales* scheme;
  const DecodingGenerator* generator;
  Fit fit;

  Case at(const Shape& wanted) const {
    const Shape shape{fit.extent(*signature, AxisKind::m, wanted[0], *element),
                      fit.extent(*signature, AxisKind::k, wanted[1], *element)};
    const auto build_part = [*this, shape](Random& random, int) {
      return build(*element, *out, *scheme, *generator, shape, random);
    };
    return shaped_case(fmt::format("dequantize/{}-{}/{}", element->name, out->name, scheme->name),
                       generator->aim, matrix_space(), shape, build_part, *this);
  }
  std::optional<Case> operator()(const Shape& shape) const {
    return matrix_space().holds(shape) ? std::optional(at(shape)) : std::nullopt;
  }
};

void add_setup(const Signature& signature, const Format& element, const StoredScales& scheme, const Fit& fit,
               CaseList& cases) {
  for (const Format* out : {&kF32, &kBf16, &kF16}) {
    for (const DecodingGenerator& generator : kDecodingGenerators)
      cases.push_back(DecodingMaker{&signature, &element, out, &scheme, &generator, fit}.at(
          {generator.shape[0], generator.shape[1]}));
    const bool is_most_used = out == &kBf16 && (&element == &kE4m3 || &element == &kE2m1);
    add_at_shapes(DecodingMaker{&signature, &element, out, &scheme, &kDecodingShapes, fit},
                  matrix_shapes(is_most_used ? Detail::fine : Detail::coarse), cases);
  }
}

}  // namespace

void add_dequantize_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  for (const Format* element : kFp8Formats) {
    for (const StoredScales& scheme : kStoredF32Scales) add_setup(signature, *element, scheme, fit, cases);
  }
  for (const Format* element : kMxElementFormats) add_setup(signature, *element, kMx, fit, cases);
  add_setup(signature, kE2m1, kNvfp4, fit, cases);
  for (const StoredScales& scheme : std::span(kStoredF32Scales).first(2))
    add_setup(signature, kI8, scheme, fit, cases);
  add_setup(signature, kI8, kRowAndZero, fit, cases);
  add_setup(signature, kU8, kTensorAndZero, fit, cases);
  add_setup(signature, kI4, kShortGroups, fit, cases);
  add_setup(signature, kU4, kGroupsAndZeros, fit, cases);
}

}  // namespace fpconform
