// Which matmul cases exist for integers, for wide operands, and for wide activations with narrow weights.

#include "cases/matmul/instruction.h"
#include "cases/matmul/maker.h"
#include "cases/matmul/setups.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/space.h"

namespace fpconform {
namespace {

void list_weight_families(const Format* activations, Tier of_most_used, Tier of_least_used,
                          std::vector<ListedFamily>& listed) {
  const auto add = [&](const Format& weights, std::string_view scheme, Tier tier = Tier::standard) {
    listed.push_back({{activations, &weights, activations}, scheme, tier});
  };
  add(*activations, "unscaled", of_most_used);
  listed.push_back({{activations, activations, &kF32}, "unscaled", Tier::standard});
  add(kE4m3, "row");
  for (const char* scheme : {"tensor", "128x128", "mx32"}) add(kE4m3, scheme, of_least_used);
  for (const Format* weights : {&kE5m2, &kE4m3Fnuz}) add(*weights, "row", Tier::full);
  add(kE2m1, "mx32", of_most_used);
  add(kE2m1, "nvfp4");
  add(kI8, "row");
  add(kU8, "1x128-zero", of_least_used);
  add(kI4, "1x128");
  for (const char* scheme : {"row", "1x32", "1x32-offset"}) add(kI4, scheme, of_least_used);
  add(kU4, "1x128-zero", of_most_used);
  for (const char* scheme : {"1x32-zero", "1x64-zero", "1x256-zero", "1x512-zero"})
    add(kU4, scheme, activations == &kF16 ? Tier::standard : Tier::full);
  add(kU4, "1x64-offset", of_least_used);
}

struct ServedCases : MatmulFamily {
  void add_all(const Family& family) {
    add_scale_cases();
    add_element_cases();
    add_shape_cases(family);
    add_instruction_cases(*this);
  }

 private:
  // Kernels for one token are others than those for many.
  void add_for_both_paths(const Aim& aim, Fill* fill, int64_t n, int64_t k) {
    for (const int64_t m : {1, 24}) add(aim, fill, {m, n, k});
  }

  // Several groups, and in the longest of them several steps of K.
  int64_t depth() const { return std::max<int64_t>(256, 3 * setup.scaling->longest_group()); }

  void add_scale_cases() {
    using enum Tier;
    const int64_t n = std::max<int64_t>(setup.scaling->b.rows + 16, 40);
    add_for_both_paths({"mixed", smoke, "the scale or the zero point of another row or group"}, mixed_scales,
                       n, depth());
    if (setup.scaling->zeros != Zeros::none)
      add({"zero-points", smoke, "a zero point that is off by one, wraps, or loses its sign"},
          any_zero_points, {32, 64, depth()});
    if (setup.scaling->format == nullptr) return;
    // An infinity times an element and times its zero point may or may not be NaN.
    if (setup.scaling->zeros == Zeros::none) add_special_scales();
    if (setup.scaling->format->bits() > 8 || setup.scaling->two_level)
      add({"full-precision-scales", standard, "a scale cut to fewer bits"}, full_precision_scales,
          {64, n, depth()}, 2);
    if (setup.scaling->format->bits() > 8) return;
    if (setup.scaling->scales_a) return add_scale_byte_cases();
    for (const int64_t m : {1, 16})
      add_scale_sweep({"every-scale-b", standard, "a misread scale byte of B, in any packed position"},
                      every_scale_on_b, setup.scaling->b, m, setup.scaling->format->code_count());
  }

  void add_element_cases() {
    using enum Tier;
    add({"one-hot-k", smoke, "A and B that disagree on the order of K"}, one_hot_k, {256, 16, 256});
    if (setup.b->bits() <= 8)
      add({"every-code-b", standard, "a code of B misread at some K position"}, every_code_in_b,
          {128, setup.b->code_count(), 128});
    // Unless both are integers, no other generator has all of a narrow A's codes.
    if (setup.a->bits() <= 8 && !(setup.a->is_integer() && setup.b->is_integer()))
      add({"every-code-a", standard, "a code of A misread at some K position"}, every_code_in_a,
          {setup.a->code_count(), 128, 128});
    if (setup.b->is_integer())
      add_for_both_paths(
          {"full-range", smoke, "narrow lanes that saturate or wrap, or a sign that is misread"}, full_range,
          40, depth());
    if (setup.a->is_integer() && setup.b->is_integer()) {
      for (const int64_t k : {4, 64, 4224})
        add({"extremes", standard, "sums that saturate at 16 bits, or pass through f32", true},
            extreme_integers, {k == 4 ? 4 : 18, k == 4 ? 4 : 18, k});
    } else {
      if (std::max(setup.a->bits(), setup.b->bits()) > 8)
        add({"long-significands", standard, "16-bit operands that lose bits"}, long_significands,
            {128, 24, 128});
      // An infinity times an element and times its zero point may or may not be NaN.
      if (setup.scaling->zeros == Zeros::none)
        add({"nonfinite", standard, "a NaN or an infinity that is lost or spreads"}, nonfinite_elements,
            {16, 16, 128});
    }
    if (setup.a->exponent_bits == kF32.exponent_bits && !setup.needs_scale_out())
      add({"wide-activations", standard, "activations that pass through f16", true}, distant_activations,
          {4, 32, 128});
    if (setup.out->is_integer()) return;
    add_for_both_paths(ordinary_aim(smoke), random_data, 48, depth());
    add_for_both_paths({"same-sign", standard, "a running sum that is held in 16 bits"}, same_sign_sum, 16,
                       2048);
    add({"bias", smoke, "a bias that is dropped, scaled or added by row"}, with_bias, {16, 32, 128});
    add({"epilogue", standard, "alpha, c, bias and scale_out applied in the wrong order"},
        with_whole_epilogue, {16, 32, 128, 2});
  }

  void add_shape_cases(const Family& family) {
    using enum Tier;
    add({"padded-strides", standard, "a strided view taken for dense, or padding that is read"},
        padded_strides, {24, 48, 160});
    add({"batched", standard, "the data or scales of another batch item"}, mixed_scales, {16, 32, 256, 3});
    add(repeated_aim(), mixed_scales, {64, 128, 256});
    const Detail detail =
        is_most_used && setup.b->bits() <= 8 && !setup.out->is_integer() ? Detail::fine : Detail::coarse;
    // A sum in i32 is exact however large its terms are.
    add_hazards(family, detail, setup.out->is_integer() ? full_range : every_term);
    if (setup.out->is_integer()) return;
    add_at_shapes(
        maker_of({"bias", standard, "a code path that lacks it, or applies it once for each split of K"},
                 with_bias),
        epilogue_shapes(Detail::coarse), cases);
  }
};

}  // namespace

void list_served_families(std::vector<ListedFamily>& listed) {
  using enum Tier;
  listed.insert(listed.end(), {{{&kI8, &kI8, &kI32}, "unscaled", smoke},
                               {{&kU8, &kI8, &kI32}, "unscaled", standard},
                               {{&kU8, &kI8, &kI32}, "zero", standard},
                               {{&kU8, &kU8, &kI32}, "zero", standard},
                               {{&kI4, &kI4, &kI32}, "unscaled", full},
                               {{&kU8, &kI8, &kF32}, "tensor-zero", standard},
                               {{&kI8, &kI8, &kBf16}, "1x128-128x128", standard},
                               {{&kI8, &kI4, &kBf16}, "row-1x128", standard}});
  for (const Format* out : {&kBf16, &kF16, &kF32}) {
    for (const std::string_view scheme : {"tensor", "row", "tensor-zero", "row-zero"}) {
      Tier tier = out == &kBf16 || scheme == "row" ? standard : full;
      if (out == &kBf16 && scheme == "row") tier = smoke;
      listed.push_back({{&kI8, &kI8, out}, scheme, tier});
    }
  }
  list_weight_families(&kBf16, smoke, standard, listed);
  list_weight_families(&kF16, standard, full, listed);
}

void add_served_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases) {
  // No unit for these operands is narrower than the portable bits.
  ServedCases{{signature, parse_setup(family.formats, family.scheme), family.least_tier,
               family.is_most_used(), kPortableBits, fit, cases}}
      .add_all(family);
}

}  // namespace fpconform
