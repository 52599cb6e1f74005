// Cases for RMSNorm and for SiLU-and-mul with a quantizer behind them.

#include "references/quantize/fused.h"

#include <cmath>

#include "cases/hazards/crossing.h"
#include "cases/quantize/schemes.h"
#include "cases/shapes/classes.h"
#include "framework/error.h"

namespace fpconform {
namespace {

// The size of a row's values. With SiLU, that of its gates.
using RowSize = double(int64_t row, Random& random);

double ordinary_rows(int64_t /*row*/, Random& random) { return random_magnitude(random, -2, 1); }
// Their mean of squares is about epsilon.
double tiny_rows(int64_t /*row*/, Random& random) { return random_magnitude(random, -11, -8); }
// Their squares overflow f16, and as gates their exponentials overflow f32.
double large_rows(int64_t row, Random& random) {
  return random_magnitude(random, row % 2 == 0 ? 3 : 7, row % 2 == 0 ? 5 : 8);
}
double zero_rows(int64_t row, Random& random) { return row % 3 == 0 ? 0 : ordinary_rows(row, random); }

enum class FusedTwist : uint8_t { none, nan_in_rows, padded, repeated };

struct FusedMaker {
  const Signature* signature;
  std::string name;  // of the family
  const Format* source;
  const Format* element;
  Scheme scheme;
  bool has_residual;
  Fit fit;
  Aim aim;
  RowSize* size_of = nullptr;
  FusedTwist twist = FusedTwist::none;

  bool is_norm() const { return signature->find_tensor("weight") != nullptr; }

  // The first or the last value of each row stands out, so that its largest is not lost unseen.
  void fill_rows(Tensor& tensor, int64_t width, Random& random) const {
    const int64_t columns = tensor.spec().columns();
    for (int64_t row = 0; row < tensor.spec().rows(); ++row) {
      const double size = size_of(row, random);
      for (int64_t k = 0; k < columns; ++k) {
        const bool stands_out = k % width == ((tensor.spec().rows() - row) % 2 == 1 ? width - 1 : 0);
        const double value = stands_out ? 4 + random.uniform() : random.normal();
        store(tensor, (row * columns) + k, value * (k < width ? size : 0.5));
      }
    }
  }

  Problem build(const Shape& shape, Random& random, int part) const {
    Problem problem{.op = std::string(signature->name)};
    Tensor& x = problem.add_input("x", *source, {shape[0], shape[1] * (is_norm() ? 1 : 2)});
    fill_rows(x, shape[1], random);
    if (is_norm()) {
      Tensor& weight = problem.add_input("weight", *source, {shape[1]});
      for (int64_t k = 0; k < weight.size(); ++k)
        store(weight, k, random_magnitude(random, -1, -1) * (k % 7 == 3 ? -1.25 : 1.25));
      store(problem.add_input("epsilon", kF32, {1}), 0, part % 2 == 0 ? 1e-6 : 1e-5);
    }
    if (has_residual) fill_rows(problem.add_input("residual", *source, shape), shape[1], random);
    for (int64_t row = 1; twist == FusedTwist::nan_in_rows && row < shape[0]; row += 4)
      store(x, (row * x.spec().columns()) + random.below(x.spec().columns()), kNan);

    // Only given scales need the values.
    problem.add_output("out", *element, shape);
    const Tensor values = scheme.has_given_scales() ? fused_values(problem) : Tensor({"x", element, shape});
    problem.outputs.clear();
    add_quantizer(problem, scheme, *element, values, part);
    if (has_residual) problem.add_output("residual_out", *source, shape);
    if (twist == FusedTwist::padded) problem.pad_all({.row = 16});
    return problem;
  }

  Case at(const Shape& wanted) const {
    const Shape shape{fit.extent(*signature, AxisKind::m, wanted[0], *element),
                      fit.extent(*signature, AxisKind::k, wanted[1], *element)};
    const auto build_part = [*this, shape](Random& random, int part) { return build(shape, random, part); };
    const bool has_one_part = aim.covers_shapes || twist != FusedTwist::none;
    return shaped_case(name, aim, matrix_space(), shape, build_part, *this, has_one_part ? 1 : 2);
  }

  std::optional<Case> operator()(const Shape& shape) const {
    return matrix_space().holds(shape) ? std::optional(at(shape)) : std::nullopt;
  }
};

FusedMaker parse_fused(const Signature& signature, const Family& family, const Fit& fit) {
  constexpr std::string_view kResidual = "-residual";
  const Format& source = *family.formats[0];
  require_format(is_wide_float(source), "IN", source, "a float of more than 8 bits with the range of f16");
  std::string_view name = family.scheme;
  const bool has_residual = signature.find_tensor("residual") != nullptr && name.ends_with(kResidual);
  if (has_residual) name.remove_suffix(kResidual.size());
  const Scheme scheme = parse_scheme(name, *family.formats[1]);
  if (scheme.rule == ScaleRule::range || scheme.has_given_zero)
    throw UsageError("a fused quantizer has no zero points");
  return {&signature, family.name, &source, family.formats[1], scheme, has_residual, fit};
}

void add_fused_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases) {
  using enum Tier;
  const FusedMaker common = parse_fused(signature, family, fit);
  const auto maker_of = [&](const Aim& aim, RowSize* size_of, FusedTwist twist = FusedTwist::none) {
    FusedMaker maker = common;
    maker.aim = aim.at_least(family.least_tier);
    maker.size_of = size_of;
    maker.twist = twist;
    return maker;
  };
  const auto add = [&](const FusedMaker& maker) { cases.push_back(maker.at({12, 384})); };
  add(maker_of(ordinary_aim(smoke, "a step that is left out, or taken in the wrong order"), ordinary_rows));
  add(maker_of({"tiny-rows", smoke, "an epsilon that is wrong or misplaced, or values that underflow"},
               tiny_rows));
  add(maker_of({"large-rows", standard, "squares or exponentials that overflow", true}, large_rows));
  add(maker_of({"zero-rows", standard, "a zero scale, and then 0/0", true}, zero_rows));
  // A scale that rows share would take the NaN to all of them, and leave little to judge.
  const Scheme& scheme = common.scheme;
  if ((scheme.block.rows == 1 || scheme.rule == ScaleRule::given) &&
      scheme.tensor_scale != TensorScale::chosen)
    add(maker_of({"nonfinite", standard, "a NaN that is lost or spoils another row", true}, ordinary_rows,
                 FusedTwist::nan_in_rows));
  add(maker_of({"padded-strides", standard, "a strided view taken for dense, or padding that is read"},
               ordinary_rows, FusedTwist::padded));
  add(maker_of(repeated_aim("a sum or a maximum that differs between launches"), ordinary_rows,
               FusedTwist::repeated));
  const bool is_most_used = family.is_most_used() && !common.has_residual;
  const Detail detail = is_most_used ? Detail::fine : Detail::coarse;
  hazards::add_size_cases(family, detail, maker_of(shapes_aim(), ordinary_rows), fused_shapes(detail),
                          ladders_of(matrix_space()), cases);
  hazards::Subject subject{
      .signature = &signature,
      .steps = common.is_norm() ? hazards::Steps::norm : hazards::Steps::gate,
      .left = common.source,
      .out = common.element,
      .options = {{"", maker_of(shapes_aim(), ordinary_rows)}},
      .shapes = hazard_shapes(matrix_space()),
      .longest = {2, kPastF16},
      .own_generators = hazards::generators_named(family, {"tiny-rows", "large-rows", "nonfinite"}, cases),
      .reach = scheme.reach(*common.element)};
  if (scheme.has_given_scales())
    subject.settle = [scheme](Problem& problem) { recalibrate(problem, scheme, fused_values(problem)); };
  hazards::add_cases(family, detail, std::move(subject), cases);
}

FamilyRule fused_rule(const Signature& signature, std::string_view most_used) {
  const std::array<std::pair<const Format*, std::string>, 11> targets{{{&kE4m3, "row"},
                                                                       {&kE4m3, "1x128"},
                                                                       {&kE4m3, "tensor-given"},
                                                                       {&kE4m3, "1x64"},
                                                                       {&kI8, "row"},
                                                                       {&kE4m3, "1x128-e8m0"},
                                                                       {&kE2m1, "nvfp4-given"},
                                                                       {&kE4m3, "mx32-rceil"},
                                                                       {&kE2m1, "mx32-even"},
                                                                       {&kE2m1, "mx32-rceil"},
                                                                       {&kE4m3Fnuz, "row"}}};
  std::vector<ListedFamily> listed;
  for (const Format* source : {&kBf16, &kF16}) {
    for (size_t i = 0; i < targets.size(); ++i) {
      const auto& [element, scheme] = targets[i];
      // The first few are served from f16 too.
      Tier tier = source == &kBf16 || i < 3 ? Tier::standard : Tier::full;
      if (source == &kBf16 && element == &kE4m3 && scheme == most_used) tier = Tier::smoke;
      listed.push_back({{source, element}, scheme, tier});
      if (signature.find_tensor("residual") != nullptr)
        listed.push_back({{source, element}, scheme + "-residual", tier});
    }
  }
  return {"IN-ELEMENT", listed, usual_quantizers, add_fused_family};
}

}  // namespace

void add_rmsnorm_quantize_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  add_families(signature, fused_rule(signature, "row"), fit, cases);
}

void add_silu_mul_quantize_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  add_families(signature, fused_rule(signature, "1x128"), fit, cases);
}

}  // namespace fpconform
