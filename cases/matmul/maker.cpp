#include "cases/matmul/maker.h"

#include <fmt/format.h>

#include <numeric>

#include "cases/hazards/crossing.h"

namespace fpconform {
namespace {

Shape shape_of(const Dimensions& size) {
  return size.batch == 0 ? Shape{size.m, size.n, size.k} : Shape{size.batch, size.m, size.n, size.k};
}

// Returns a depth of whole groups, with at least a word of four scales.
int64_t depth_of_packed_scales(int64_t group) {
  return group == kWhole ? 128 : std::max(round_up(128, group), 4 * group);
}

// These fill any shape. The others need the rows or the K positions that they are listed with.
bool fills_any_shape(Fill* fill) {
  return contains(std::array{every_term,          neutral_scales,   scales_on_a,       scales_on_b,
                             mixed_scales,        high_bit_scales,  distant_scales,    full_precision_scales,
                             with_alpha,          with_c,           with_bias,         with_scale_out,
                             with_whole_epilogue, one_hot_k,        bare_saturating,   bare_nonfinite,
                             sparse_long_sum,     same_sign_sum,    large_raw_sums,    large_before_alpha,
                             padded_strides,      random_data,      wide_range_data,   full_range,
                             any_zero_points,     extreme_integers, long_significands, distant_activations},
                  fill);
}

}  // namespace

Dimensions fitted_size(const Signature& signature, Dimensions size, const MatmulSetup& setup,
                       const Fit& fit) {
  const ShapeLimits limits = fit.shapes.under(setup.scaling->name);
  const int64_t k_multiple = std::lcm(limits.multiple(signature, AxisKind::k, *setup.a),
                                      limits.multiple(signature, AxisKind::k, *setup.b));
  return {round_up(size.m, limits.multiple(signature, AxisKind::m, *setup.a)),
          round_up(size.n, limits.multiple(signature, AxisKind::n, *setup.out)), round_up(size.k, k_multiple),
          size.batch};
}

Footprint footprint_of(const Dimensions& size, const MatmulSetup& setup) {
  const int64_t items = std::max<int64_t>(size.batch, 1);
  // The usual scales add at most a byte to 16 elements.
  return {items * ((size.m * setup.a->bytes()) + (size.n * setup.b->bytes())) * size.k * 17 / 16,
          items * size.m * size.n * setup.out->bytes()};
}

std::string family_of(const MatmulSetup& setup) {
  return fmt::format("{}-{}-{}/{}", setup.a->name, setup.b->name, setup.out->name, setup.scaling->name);
}

int scale_count_of(const Scaling& scaling) {
  return scaling.format == nullptr ? 0 : 1 + (scaling.scales_a ? 1 : 0) + (scaling.two_level ? 1 : 0);
}

Case MatmulMaker::at(const Dimensions& wanted) const {
  const Dimensions size = fitted_size(*signature, wanted, setup, fit);
  // A sum that is too long for the portable bits takes all that there are, and needs fewer parts.
  const bool takes_all_bits = fill == every_term && !every_term_is_dense(*setup.scaling, size.k, bits);
  const int used_bits = takes_all_bits ? fit.accumulator_bits : bits;
  const auto build = [setup = setup, size, fill = fill, used_bits](Random& random, int part) {
    MatmulDraft draft(setup, size);
    fill(draft, {random, used_bits, part});
    return draft.finish(random);
  };
  Case test{.aim = aim,
            .build = build,
            .parts = fill == every_term ? every_term_parts(*setup.scaling, size, used_bits) : parts,
            .launches = aim.launches,
            .shape = shape_of(size)};
  test.id = fmt::format("matmul/{}/{}/{}{}", family_of(setup), aim.name, shape_text(test.shape),
                        names_bits || takes_all_bits ? fmt::format("/acc{}", used_bits) : "");
  if (const Footprint bytes = footprint_of(size, setup); bytes.inputs + bytes.outputs > kLargeBytes)
    test.large = bytes;
  if (!fills_any_shape(fill)) return test;
  test.space = &matmul_space();
  test.resize = *this;
  return test;
}

std::optional<Case> MatmulMaker::operator()(const Shape& shape) const {
  if (!matmul_space().holds(shape)) return std::nullopt;
  return at({shape.end()[-3], shape.end()[-2], shape.back(), shape.size() > 3 ? shape[0] : 0});
}

MatmulMaker MatmulFamily::maker_of(const Aim& aim, Fill* fill, int64_t parts, Width width) const {
  int bits = width == Width::ignored ? kPortableBits : accumulator_bits;
  if (width == Width::portable) bits = std::min(bits, kPortableBits);
  const bool names_bits = width == Width::whole || bits != kPortableBits;
  return {&signature, setup, aim.at_least(least_tier), fill, bits, names_bits, static_cast<int>(parts), fit};
}

void MatmulFamily::add_scale_sweep(const Aim& aim, Fill* fill, const Block& block, int64_t m, int64_t n) {
  constexpr int64_t kMostPositions = 8;
  if (block.rows != 1) return;
  const int64_t depth = depth_of_packed_scales(block.columns);
  const int64_t groups = block.columns == kWhole ? 1 : depth / block.columns;
  add(aim, fill, {m, n, depth}, std::min(groups, kMostPositions), Width::ignored);
}

void MatmulFamily::add_hazards(const Family& family, Detail detail, Fill* at_shapes) const {
  hazards::add_size_cases(family, detail, maker_of(shapes_aim(), at_shapes), matmul_shapes(detail),
                          ladders_of(matmul_space()), cases);
  hazards::Subject subject{
      .signature = &signature,
      .steps = hazards::Steps::sums,
      .left = setup.a,
      .out = setup.out,
      .scale_count = scale_count_of(*setup.scaling) + (setup.needs_scale_out() ? 1 : 0),
      .shapes = hazard_shapes(matmul_space()),
      .longest = {2, 4, kPastF16},
      .own_generators = hazards::generators_named(
          family, {"full-precision-scales", "high-bit-scales", "zero-points", "extremes"}, cases)};
  constexpr std::array<std::pair<std::string_view, Fill*>, 5> kOptions{{{"", mixed_scales},
                                                                        {"bias", with_bias},
                                                                        {"alpha", with_alpha},
                                                                        {"c", with_c},
                                                                        {"scale-out", with_scale_out}}};
  for (const auto& [name, fill] : std::span(kOptions).first(setup.out->is_integer() ? 1 : kOptions.size()))
    subject.options.push_back(
        {name, maker_of(shapes_aim(), fill), fill == with_alpha || fill == with_scale_out});
  hazards::add_cases(family, detail, std::move(subject), cases);
}

void MatmulFamily::add_special_scales() {
  add({.name = "special-scales",
       .tier = Tier::standard,
       .hunts = "a scale that is zero, negative, subnormal or huge, and results at the ends of their range",
       .launches = 1},
      special_scales, {8, 8, 32}, 3 * std::ssize(special_scale_codes(*setup.scaling->format)),
      Width::ignored);
}

void MatmulFamily::add_scale_byte_cases() {
  using enum Tier;
  const Scaling& scaling = *setup.scaling;
  const Format& format = *scaling.format;
  if (&format == &kE8m0) {
    add({"high-bit-scales", smoke, "a scale byte that is sign-extended", true}, high_bit_scales,
        {16, 16, depth_of_packed_scales(scaling.longest_group())});
    if (scaling.has_equal_groups()) {
      add({"opposed-scales", standard, "a misread scale byte, 0x00 above all"}, opposed_scales,
          {16, 16, 16 * scaling.a.columns}, 16, Width::ignored);
    }
    if (!setup.has_wide_output()) return;
  }
  add_scale_sweep({"every-scale-a", smoke, "a misread scale byte of A, in any packed position"},
                  every_scale_on_a, scaling.a, format.code_count(), 16);
  add_scale_sweep({"every-scale-b", standard, "a misread scale byte of B, in any packed position"},
                  every_scale_on_b, scaling.b, 16, format.code_count());
}

}  // namespace fpconform
