// Which matmul cases exist: the setups, and for each the generators and their shapes.

#include <fmt/format.h>

#include "cases/case.h"
#include "cases/matmul/instruction.h"
#include "cases/matmul/maker.h"
#include "cases/matmul/setups.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/space.h"
#include "framework/accumulator.h"

namespace fpconform {
namespace {

// Returns whether a common setup is one that models are served in. Libraries have dozens of kernels for each.
bool is_served(const MatmulSetup& setup) {
  if (setup.a != setup.b || setup.out != &kBf16) return false;
  return contains(std::array{"tensor", "row", "1x128-128x128", "mx32", "nvfp4"}, setup.scaling->name);
}

// Adds the cases of one setup.
struct Builder : MatmulFamily {
  void add_all(const Family& family) {
    add_scale_cases();
    add_element_cases();
    add_power_cases();
    add_precision_cases();
    add_shape_cases();
    add_every_shape(family);
    add_instruction_cases(*this);
    if (setup.scaling->format == nullptr && setup.a == setup.b && setup.a == setup.out) add_bare_cases();
    if (is_most_used && setup.out == &kBf16) add_large_cases();
  }

 private:
  // The least shape that has several scales along each dimension that has them.
  Dimensions scale_shape() const {
    const Scaling& scaling = *setup.scaling;
    const auto rows_for = [](const Block& block) { return block.rows > 1 ? block.rows + 16 : 16; };
    return {rows_for(scaling.a), rows_for(scaling.b), std::max<int64_t>(128, 3 * scaling.longest_group())};
  }

  void add_scale_cases() {
    using enum Tier;
    const Scaling& scaling = *setup.scaling;
    const Dimensions size = scale_shape();
    add({"neutral", smoke, "operands read in the wrong order or format"}, neutral_scales, size);
    add({"alpha", standard, "alpha that is dropped or loses its sign"}, with_alpha, {16, 32, 128});
    add({"c", standard, "c that is dropped, scaled or transposed"}, with_c, {16, 32, 128});
    add({"bias", smoke, "a bias that is dropped, scaled or added by row"}, with_bias, {16, 32, 128});
    add({"scale-out", standard, "scale_out that is dropped or inverted"}, with_scale_out, {16, 32, 128});
    add({"epilogue", smoke, "alpha, c, bias and scale_out applied in the wrong order"}, with_whole_epilogue,
        {16, 32, 128, 2});
    if (scaling.format == nullptr) return;

    add({"a-only", standard, "A's scales dropped, or used for B"}, scales_on_a, size);
    add({"b-only", standard, "B's scales dropped, or used for A"}, scales_on_b, size);
    add({"mixed", smoke, "the scale of another row or block"}, mixed_scales, size);
    if (scaling.two_level || scaling.format->exponent_bits == kF32.exponent_bits) {
      add({"distant-scales", standard, "scales held in a format of too little range"}, distant_scales, size,
          2);
    }
    if (scaling.varies_along_k()) {
      add({"isolated-groups", standard, "one K group that meets another's scale"}, isolated_group, size,
          std::min<int64_t>(ceil_div(size.k, scaling.shortest_group()), 16));
    }
    if (scaling.format->bits() > 8 || scaling.two_level) {
      add({"full-precision-scales", standard, "a scale cut to fewer bits"}, full_precision_scales,
          {128, size.n, 128}, 4, Width::ignored);
    }
    add_special_scales();
    if (scaling.format->bits() <= 8) add_scale_byte_cases();
  }

  void add_element_cases() {
    using enum Tier;
    const int64_t codes_a = setup.a->code_count();
    const int64_t codes_b = setup.b->code_count();
    add({"every-code-a", standard, "a code of A misread at some K position"}, every_code_in_a,
        {codes_a, 128, 128}, 1, Width::ignored);
    add({"every-code-b", standard, "a code of B misread at some K position"}, every_code_in_b,
        {128, codes_b, 128}, 1, Width::ignored);
    add({"code-pairs", smoke, "any product of two codes that is wrong"}, code_pairs, {codes_a, codes_b, 128},
        1, Width::ignored);
    add({"one-hot-k", smoke, "A and B that disagree on the order of K"}, one_hot_k, {256, 16, 256}, 1,
        Width::ignored);
    if (setup.a->has_nan() || setup.b->has_nan() || setup.scaling->format != nullptr) {
      add({"nonfinite", smoke, "a NaN or an infinity that is lost or spreads"}, nonfinite_elements,
          {16, 16, 128});
    }
    add(ordinary_aim(smoke), random_data, {48, 48, 128}, 1, Width::ignored);
    add(ordinary_aim(full), random_data, {256, 256, 1024}, 1, Width::ignored);
    if (setup.has_wide_output()) {
      add({"wide-range", standard, "terms of very different sizes"}, wide_range_data, {32, 32, 128}, 1,
          Width::ignored);
    }
  }

  void add_precision_cases() {
    using enum Tier;
    const Aim same_sign{"same-sign", smoke, "a narrow running sum that is never promoted"};
    add(same_sign, same_sign_sum, {16, 16, 4096}, 1, Width::ignored);
    add({same_sign.name, full, same_sign.hunts}, same_sign_sum, {16, 16, 65536}, 1, Width::ignored);
    if (setup.has_fp8_operands() && setup.scaling->format != nullptr) {
      add({"large-raw-sums", standard, "unscaled sums held in f16"}, large_raw_sums, {16, 16, 128});
    }
    if (setup.scaling->two_level)
      add({"large-before-alpha", standard, "sums that are held in f16 before alpha"}, large_before_alpha,
          {16, 16, 128});
  }

  // Operands of little range cannot spell a sum that fills a wide accumulator.
  void add_power_cases() const {
    using enum Tier;
    const Format& out = *setup.out;
    const int64_t depth = power_slots_depth(setup);
    MatmulFamily spelled{*this};
    spelled.accumulator_bits = std::min(accumulator_bits, power_slots_bits(setup));
    if (power_slots_bits(setup) < kLeastAccumulatorBits) return;
    spelled.add({"cancellation", smoke, "an accumulator with fewer bits than declared"}, cancellation,
                {16, 16, depth}, 1, Width::whole);
    if (&out == &kF32) {
      spelled.add({"small-after-large", standard, "an accumulator with fewer bits than declared"},
                  small_after_large, {16, 16, depth}, 1, Width::whole);
    }
    // A tie needs one bit below the output's last, and its neighbours another.
    if (spelled.accumulator_bits < out.fraction_bits + 2) return;
    const int64_t rows = tie_patterns(out) <= 64 ? 64 : 256;
    spelled.add({"output-ties", smoke, "an output that is truncated or rounded twice"}, output_ties,
                {rows, 16, depth}, ceil_div(tie_patterns(out), rows), Width::whole);
    if (setup.has_wide_output()) return;
    spelled.add({"output-range-sat", standard, "an output that overflows or underflows wrongly"},
                output_range_saturating, {64, 16, depth}, output_binades(out), Width::whole);
    if (!out.has_nan()) return;
    spelled.add({"output-range-nosat", standard, "an output that overflows or underflows wrongly"},
                output_range_nonfinite, {64, 16, depth}, output_binades(out), Width::whole);
  }

  // FP8 in and out with no other tensor, as an eager mm has it. No other case of this setup is so common.
  void add_bare_cases() {
    constexpr std::string_view kHunts = "a plain product that is missing or wrong";
    add({"bare-sat", Tier::smoke, kHunts}, bare_saturating, {32, 48, 128}).aim.tier = Tier::smoke;
    if (setup.out->has_nan())
      add({"bare-nosat", Tier::smoke, kHunts}, bare_nonfinite, {32, 48, 128}).aim.tier = Tier::smoke;
    MatmulMaker at_shapes = maker_of({"bare-sat", Tier::standard, kHunts}, bare_saturating);
    at_shapes.aim.tier = Tier::standard;
    add_at_shapes(at_shapes, epilogue_shapes(Detail::fine), cases);
  }

  void add_shape_cases() {
    using enum Tier;
    const auto ragged = [&](Tier tier, Dimensions size) {
      add({"ragged", tier, "a partial tile that is dropped or overrun"}, mixed_scales, size);
    };
    ragged(smoke, {33, 47, 161});
    for (const Dimensions size :
         {Dimensions{1, 1, 1}, {1, 16, 128}, {16, 1, 128}, {17, 31, 256}, {130, 134, 48}}) {
      ragged(standard, size);
    }
    for (const Dimensions size : {Dimensions{257, 255, 513}, {512, 384, 1024}}) ragged(full, size);

    const auto k_tail = [&](Tier tier, int64_t k) {
      add({"k-tail", tier, "the end of K dropped, repeated or read past"}, mixed_scales, {16, 16, k});
    };
    for (const int64_t k : {1, 15, 17, 31, 33, 48, 63, 65, 96, 127, 129, 160, 257, 1056}) k_tail(standard, k);
    for (const int64_t k : {2, 3, 16, 32, 64, 144, 192, 255, 288, 511, 513, 640, 1023, 1025, 2080})
      k_tail(full, k);
    add({"long-k", standard, "splits of K that overlap or take the wrong scales"}, sparse_long_sum,
        {8, 16, 12800});

    const Aim padded{"padded-strides", smoke, "a strided view taken for dense, or padding that is read"};
    add(padded, padded_strides, {24, 48, 160});
    add({padded.name, standard, padded.hunts}, padded_strides, {19, 21, 75, 2});
    add({"batched", smoke, "the data or scales of another batch item"}, mixed_scales, {16, 32, 256, 3});
    add(repeated_aim(), mixed_scales, {128, 128, 256});
  }

  void add_every_shape(const Family& family) {
    using enum Tier;
    const Detail detail = is_most_used && is_served(setup) ? Detail::fine : Detail::coarse;
    add_hazards(family, detail, every_term);
    constexpr std::string_view kHunts = "a code path that lacks it, or applies it once for each split of K";
    add_at_shapes(maker_of({"bias", standard, kHunts}, with_bias), epilogue_shapes(detail), cases);
    if (detail == Detail::coarse) return;
    constexpr std::array<std::pair<std::string_view, Fill*>, 3> kEpilogues{
        {{"alpha", with_alpha}, {"c", with_c}, {"scale-out", with_scale_out}}};
    for (const auto& [name, fill] : kEpilogues)
      add_at_shapes(maker_of({name, standard, kHunts}, fill), epilogue_shapes(Detail::coarse), cases);
    add_at_shapes(maker_of({"padded-strides", standard, "a code path that takes a strided view for dense"},
                           padded_strides),
                  epilogue_shapes(Detail::coarse), cases);
  }

  void add_large(std::string_view name, std::string_view hunts, Dimensions size, int64_t parts = 1) {
    Case& test = add({name, Tier::full, hunts}, periodic_rows, size, parts);
    test.launches = 1;
    test.large = footprint_of(fitted_size(signature, size, setup, fit), setup);
  }

  void add_large_cases() {
    // Projections of Llama 3 and DeepSeek-V3, from one token to a prefill.
    for (const Dimensions size : {Dimensions{1, 28672, 4096},
                                  {16, 8192, 28672},
                                  {333, 2112, 7168},
                                  {2048, 6144, 4096},
                                  {2048, 4096, 14336},
                                  {4096, 7168, 2048}})
      add_large("layer", "a tile or a block of K that goes wrong only at the size of a real layer", size);
    add_large("experts", "the data or scales of another item in a long batch", {128, 512, 2048, 40});
    constexpr std::string_view kOffsets = "an offset that is held in 32 bits";
    add_large("huge-a", kOffsets, {131328, 16, 16384});
    add_large("huge-b", kOffsets, {16, 131328, 16384});
    add_large("huge-out", kOffsets, {65792, 32768, 128});
    // Each of these has 7e12 products.
    if (!setup.has_fp8_operands() || setup.a != setup.b ||
        !contains(std::array{"tensor", "mx32"}, setup.scaling->name))
      return;
    constexpr std::string_view kBatch = "errors in a production-size batch";
    add_large("large-batch", kBatch, {2560, 2560, 16384, 64});
    add_large("large-batch-by-item", kBatch, {2560, 2560, 16384}, 64);
  }
};

// The 25 comparisons with which AMD's rocKE first checked the scaled WMMAs of gfx1250, numbered by its
// seven configurations. Its fifth and sixth repeat the two before through another compiler.
void add_rocke_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  const auto add = [&](int number, std::string_view scheme, Dimensions size, const std::string& name,
                       Fill* fill, int group = 0) {
    constexpr Aim kAim{"rocke", Tier::smoke, "a wrong lane layout or scale operand"};
    const MatmulSetup setup = parse_setup({&kE4m3, &kE4m3, &kBf16}, scheme);
    size = fitted_size(signature, size, setup, fit);
    cases.push_back({fmt::format("matmul/e4m3-e4m3-bf16/{}/rocke-{}-{}/{}x{}x{}", scheme, number, name,
                                 size.m, size.n, size.k),
                     kAim, [=](Random& random, int) {
                       MatmulDraft draft(setup, size);
                       fill(draft, {random, kPortableBits, group});
                       return draft.finish(random);
                     }});
  };
  constexpr Dimensions kOneTile{16, 16, 128};
  for (const auto& [number, width] : {std::pair{1, 32}, {2, 16}}) {
    const std::string scheme = fmt::format("mx{}", width);
    add(number, scheme, kOneTile, "neutral", rocke_neutral);
    add(number, scheme, kOneTile, "a-only", rocke_a_only);
    add(number, scheme, kOneTile, "b-only", rocke_b_only);
    add(number, scheme, kOneTile, "mixed", rocke_mixed);
    for (int group = 0; group < kOneTile.k / width; ++group)
      add(number, scheme, kOneTile, fmt::format("group-{}", group), rocke_group, group);
  }
  for (int number = 3; number <= 6; ++number)
    add(number, number % 2 == 1 ? "mx32" : "mx16", {32, 48, 256}, "mixed", rocke_mixed);
  add(7, "1x128", kOneTile, "mixed", rocke_software_scales);
}

bool is_fnuz(const Format* format) { return format->specials == Specials::nan_at_negative_zero; }

// The full tier lists every combination of the named formats that hardware has. The standard one has those
// that libraries offer, and the smoke tier the most common of them.
Tier tier_of(const Format* a, const Format* b, const Format* out, std::string_view scheme) {
  const bool same = a == b;
  const bool usual_operands = same && contains(std::array{&kE4m3, &kE4m3Fnuz, &kE2m1}, a);
  const auto scaled_by = [scheme](std::initializer_list<std::string_view> any) {
    return contains(any, scheme);
  };
  if (usual_operands && out == &kBf16 && !scaled_by({"128x128", "1x128-f16"})) return Tier::smoke;
  // Training mixes the two FP8 formats, and inference keeps activations in one.
  if (scheme == "tensor" && a == &kE4m3 && out == (b == &kE5m2 ? &kBf16 : &kE4m3)) return Tier::smoke;

  bool offered = false;
  if (out != &kF32 && out != &kBf16) {
    offered = (usual_operands && scaled_by({"tensor", "row", "mx32", "nvfp4"})) ||
              (a->fraction_bits == 2 && b->fraction_bits == 3 && scheme == "tensor");
  } else if (a->bits() < 8 || b->bits() < 8) {
    offered = usual_operands || (scheme == "mx32" && (same || out == &kF32));
  } else if (is_fnuz(a)) {
    offered = usual_operands ? scheme != "128x128" : scaled_by({"tensor", "row"});
  } else {
    offered = usual_operands || scaled_by({"tensor", "row", "1x128-128x128", "mx32", "mx16"});
  }
  return offered ? Tier::standard : Tier::full;
}

std::vector<std::string_view> listed_schemes(const Format* a, const Format* b) {
  std::vector<std::string_view> schemes;
  const bool mx = contains(kMxElementFormats, a) && contains(kMxElementFormats, b);
  if (contains(kFp8Formats, a) && contains(kFp8Formats, b) && is_fnuz(a) == is_fnuz(b))
    schemes = {"unscaled", "tensor", "row", "1x128", "1x128-128x128", "128x128"};
  if (mx && a->bits() == 8 && b->bits() == 8) schemes.emplace_back("1x128-f16");
  if (mx) schemes.insert(schemes.end(), {"mx32", "mx16"});
  if (a == &kE2m1 && b == &kE2m1) schemes.emplace_back("nvfp4");
  return schemes;
}

std::vector<ListedFamily> listed_matmuls() {
  std::vector<ListedFamily> listed;
  for (const Format* a : kFloatFormats) {
    for (const Format* b : kFloatFormats) {
      for (const std::string_view scheme : listed_schemes(a, b)) {
        for (const Format* out : {&kF32, &kBf16, &kF16, contains(kFp8Formats, a) ? a : &kE4m3})
          listed.push_back({{a, b, out}, scheme, tier_of(a, b, out, scheme)});
      }
    }
  }
  // DeepGEMM has this one on Blackwell.
  listed.push_back({{&kE4m3, &kE4m3, &kBf16}, "1x128-e8m0", Tier::standard});
  list_codebook_families(listed);
  list_served_families(listed);
  return listed;
}

void add_matmul_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases) {
  const auto is_narrow_float = [](const Format* format) {
    return format->is_signed_float() && format->bits() <= 8;
  };
  if (family.formats[1]->is_codebook()) return add_codebook_family(signature, family, fit, cases);
  if (!is_narrow_float(family.formats[0]) || !is_narrow_float(family.formats[1]))
    return add_served_family(signature, family, fit, cases);
  Builder{{signature, parse_setup(family.formats, family.scheme), family.least_tier, family.is_most_used(),
           fit.accumulator_bits, fit, cases}}
      .add_all(family);
}

}  // namespace

void add_matmul_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  static const FamilyRule rule{"A-B-OUT", listed_matmuls(), usual_scalings, add_matmul_family};
  add_families(signature, rule, fit, cases);
  add_rocke_cases(signature, fit, cases);
}

}  // namespace fpconform
