// Which matmul cases exist for integers, for 16-bit operands, and for 16-bit activations with narrow weights.

#include "cases/matmul/maker.h"
#include "cases/matmul/scalings.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/space.h"

namespace fpconform {
namespace {

struct ServedFamily {
  MatmulSetup setup;
  Tier tier = Tier::standard;
};

template <const Format& Activations>
void add_weight_families(Tier of_most_used, Tier of_least_used, std::vector<ServedFamily>& families) {
  using Groups = IntegerWeights<Activations>;
  const auto add = [&](const Format& weights, const Scaling& scaling, Tier tier = Tier::standard) {
    families.push_back({{&Activations, &weights, &Activations, &scaling}, tier});
  };
  add(Activations, kUnscaled, of_most_used);
  families.push_back({{&Activations, &Activations, &kF32, &kUnscaled}});
  add(kE4m3, kWeightsByRow);
  for (const Scaling* scaling : {&kWeightsByTensor, &kWeightsByTile, &kMxWeights})
    add(kE4m3, *scaling, of_least_used);
  for (const Format* weights : {&kE5m2, &kE4m3Fnuz}) add(*weights, kWeightsByRow, Tier::full);
  add(kE2m1, kMxWeights, of_most_used);
  add(kE2m1, kNvfp4Weights);
  add(kI8, Groups::kByRow);
  add(kU8, Groups::kZerosBy128, of_least_used);
  add(kI4, Groups::kBy128);
  for (const Scaling* scaling : {&Groups::kByRow, &Groups::kBy32, &Groups::kOffsetsBy32})
    add(kI4, *scaling, of_least_used);
  add(kU4, Groups::kZerosBy128, of_most_used);
  for (const Scaling& scaling : Groups::kZerosByOthers)
    add(kU4, scaling, &Activations == &kF16 ? Tier::standard : Tier::full);
  add(kU4, Groups::kOffsetsBy64, of_least_used);
}

std::vector<ServedFamily> served_families() {
  std::vector<ServedFamily> families{{{&kI8, &kI8, &kI32, &kUnscaled}, Tier::smoke},
                                     {{&kU8, &kI8, &kI32, &kUnscaled}},
                                     {{&kU8, &kI8, &kI32, &kOnlyZeros}},
                                     {{&kU8, &kU8, &kI32, &kOnlyZeros}},
                                     {{&kI4, &kI4, &kI32, &kUnscaled}, Tier::full},
                                     {{&kU8, &kI8, &kF32, &kTensorWithZero}},
                                     {{&kI8, &kI8, &kBf16, &kVectorsAndTiles}},
                                     {{&kI8, &kI4, &kBf16, &kRowAndVectors}}};
  for (const Format* out : {&kBf16, &kF16, &kF32}) {
    for (const Scaling* scaling : {&kTensor, &kRow, &kTensorWithZero, &kRowWithZero}) {
      Tier tier = out == &kBf16 || scaling == &kRow ? Tier::standard : Tier::full;
      if (out == &kBf16 && scaling == &kRow) tier = Tier::smoke;
      families.push_back({{&kI8, &kI8, out, scaling}, tier});
    }
  }
  add_weight_families<kBf16>(Tier::smoke, Tier::standard, families);
  add_weight_families<kF16>(Tier::standard, Tier::full, families);
  return families;
}

struct ServedCases : MatmulFamily {
  void add_all() {
    add_scale_cases();
    add_element_cases();
    add_shape_cases();
  }

 private:
  // Kernels for one token are others than those for many.
  void add_for_both_paths(const Aim& aim, Fill* fill, int64_t n, int64_t k) {
    for (const int64_t m : {1, 24}) add(aim, fill, {m, n, k});
  }

  // Several groups, and in the longest of them several steps of K.
  int64_t depth() const { return std::max<int64_t>(256, 3 * setup.scaling->b.columns); }

  void add_scale_cases() {
    using enum Tier;
    const int64_t n = setup.scaling->b.rows == 128 ? 144 : 40;
    add_for_both_paths({"mixed", smoke, "the scale or the zero point of another row or group"}, mixed_scales,
                       n, depth());
    if (setup.scaling->zeros != Zeros::none)
      add({"zero-points", smoke, "a zero point that is off by one, wraps, or loses its sign"},
          any_zero_points, {32, 64, depth()});
    if (setup.scaling->format == nullptr) return;
    if (setup.scaling->format->bits() > 8 || setup.scaling->two_level)
      add({"full-precision-scales", standard, "a scale cut to fewer bits"}, full_precision_scales,
          {64, n, depth()}, 2);
    if (setup.scaling->format->bits() > 8) return;
    for (const int64_t m : {1, 16})
      add({"every-scale-b", standard, "a misread scale byte of B, in any packed position"}, every_scale_on_b,
          {m, setup.scaling->format->code_count(), 128}, 128 / setup.scaling->b.columns);
  }

  void add_element_cases() {
    using enum Tier;
    add({"one-hot-k", smoke, "A and B that disagree on the order of K"}, one_hot_k, {256, 16, 256});
    if (setup.b->bits() <= 8)
      add({"every-code-b", standard, "a code of B misread at some K position"}, every_code_in_b,
          {128, setup.b->code_count(), 128});
    if (setup.b->is_integer())
      add_for_both_paths(
          {"full-range", smoke, "narrow lanes that saturate or wrap, or a sign that is misread"}, full_range,
          40, depth());
    if (setup.a->is_integer()) {
      for (const int64_t k : {4, 64, 4224})
        add({"extremes", standard, "sums that saturate at 16 bits, or pass through f32", true},
            extreme_integers, {k == 4 ? 4 : 18, k == 4 ? 4 : 18, k});
    } else {
      add({"long-significands", standard, "16-bit operands that lose bits"}, long_significands,
          {128, 24, 128});
      // An infinity times an element and times its zero point may or may not be NaN.
      if (setup.scaling->zeros == Zeros::none)
        add({"nonfinite", standard, "a NaN or an infinity that is lost or spreads"}, nonfinite_elements,
            {16, 16, 128});
    }
    if (setup.a == &kBf16)
      add({"wide-activations", standard, "activations that pass through f16", true}, distant_activations,
          {4, 32, 128});
    if (setup.out->is_integer()) return;
    add_for_both_paths(ordinary_aim(smoke), random_data, 48, depth());
    add_for_both_paths({"same-sign", standard, "a running sum that is held in 16 bits"}, same_sign_sum, 16,
                       2048);
    add({"bias", standard, "a bias that is dropped, scaled or added by row"}, with_bias, {16, 32, 128});
    add({"epilogue", standard, "alpha, c, bias and scale_out applied in the wrong order"},
        with_whole_epilogue, {16, 32, 128, 2});
  }

  void add_shape_cases() {
    using enum Tier;
    add({"padded-strides", standard, "a strided view taken for dense, or padding that is read"},
        padded_strides, {24, 48, 160});
    add({"batched", standard, "the data or scales of another batch item"}, mixed_scales, {16, 32, 256, 3});
    add(repeated_aim(), mixed_scales, {64, 128, 256});
    const Detail detail = least_tier == smoke && setup.b->bits() <= 8 && !setup.out->is_integer()
                              ? Detail::fine
                              : Detail::coarse;
    // A sum in i32 is exact however large its terms are.
    add_at_shapes(maker_of(shapes_aim(), setup.out->is_integer() ? full_range : every_term),
                  matmul_shapes(detail), cases);
    if (setup.out->is_integer()) return;
    add_at_shapes(
        maker_of({"bias", standard, "a code path that lacks it, or applies it once for each split of K"},
                 with_bias),
        epilogue_shapes(Detail::coarse), cases);
  }
};

}  // namespace

void add_serving_matmul_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  for (const ServedFamily& family : served_families()) {
    if (!cases.may_want("matmul/" + family_of(family.setup) + "/")) continue;
    // No unit for these operands is narrower than the portable bits.
    ServedCases{{signature, family.setup, family.tier, kPortableBits, fit, cases}}.add_all();
  }
}

}  // namespace fpconform
