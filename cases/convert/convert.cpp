#include <fmt/format.h>

#include <numeric>

#include "cases/convert/stochastic.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/pointwise.h"
#include "cases/values.h"
#include "framework/error.h"
#include "framework/lists.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

using Codes = std::vector<Code>;

constexpr Code kF32Fraction = (Code{1} << kF32.fraction_bits) - 1;
constexpr Code kF32Infinity = kF32.max_code() + 1;

// The f32 patterns that a generator aims at one target format.
class Patterns {
 public:
  explicit Patterns(const Format& target) : target_(target) {}

  // With both signs where the target has both.
  void add(int64_t magnitude) {
    if (magnitude < 0 || magnitude > kF32.magnitude_mask()) return;
    codes_.push_back(static_cast<Code>(magnitude));
    if (target_.sign_bits != 0) codes_.push_back(static_cast<Code>(magnitude) | kF32.sign_mask());
  }
  void add_around(double value, int64_t reach = 1) {
    for (int64_t step = -reach; step <= reach; ++step) add(nearest_code(value, kF32) + step);
  }
  Codes take() { return std::move(codes_); }

 private:
  const Format& target_;
  Codes codes_;
};

Codes ties(const Format& target, Random& /*random*/) {
  Patterns patterns(target);
  for (int64_t code = 0; code < target.max_code(); ++code) patterns.add_around(midpoint_above(target, code));
  return patterns.take();
}

Codes exact_values(const Format& target, Random& /*random*/) {
  Patterns patterns(target);
  for (int64_t code = 0; code <= target.max_code(); ++code)
    patterns.add_around(magnitude_value(target, code));
  return patterns.take();
}

Codes sticky_bits(const Format& target, Random& /*random*/) {
  Patterns patterns(target);
  // An odd stride meets even and odd codes in every binade of a 16-bit target.
  const int64_t stride = target.bits() > 8 ? 61 : 1;
  for (int64_t code = 0; code <= target.max_code(); code += stride) {
    for (const double boundary : {magnitude_value(target, code), midpoint_above(target, code)}) {
      for (int bit = 0; bit < kF32.fraction_bits; ++bit) {
        patterns.add(nearest_code(boundary, kF32) + (int64_t{1} << bit));
        patterns.add(nearest_code(boundary, kF32) - (int64_t{1} << bit));
      }
    }
  }
  return patterns.take();
}

void add_binade(Patterns& patterns, Code field, Random& random) {
  for (const Code fraction :
       {Code{0}, Code{1}, kF32Fraction / 2, (kF32Fraction / 2) + 1, (kF32Fraction / 2) + 2, kF32Fraction,
        static_cast<Code>(random.next()) & kF32Fraction}) {
    patterns.add((field << kF32.fraction_bits) | fraction);
  }
}

Codes exponents(const Format& /*target*/, Random& random) {
  Patterns patterns(kF32);
  for (Code field = 0; field < 255; ++field) add_binade(patterns, field, random);
  // The leading bit of a subnormal is an exponent too.
  for (int bit = 0; bit < kF32.fraction_bits; ++bit) patterns.add_around(power_of_two(bit - 149));
  return patterns.take();
}

Codes overflow(const Format& target, Random& random) {
  Patterns patterns(target);
  const int top = target.max_exponent();
  for (int step = 0; step < 256; ++step) {
    patterns.add_around(power_of_two(top) * (1 + (step / 256.0)));
    patterns.add_around(power_of_two(top + 1) * (1 + (step / 256.0)));
  }
  for (const double edge : {max_value(target), midpoint_above(target, target.max_code())})
    patterns.add_around(edge, 8);
  for (auto field = static_cast<Code>(top + kF32.bias + 1); field < 255; ++field)
    add_binade(patterns, field, random);
  patterns.add(kF32Infinity);
  return patterns.take();
}

Codes underflow(const Format& target, Random& random) {
  Patterns patterns(target);
  const double smallest = magnitude_value(target, target.has_zero ? 1 : 0);
  for (int eighths = 0; eighths <= 32; ++eighths) patterns.add_around(smallest * eighths / 8, 4);
  const int64_t first_normal = int64_t{1} << target.fraction_bits;
  patterns.add_around(midpoint_above(target, first_normal - 1), 8);
  patterns.add_around(magnitude_value(target, first_normal), 8);
  for (int field = 0; field <= target.min_exponent() + kF32.bias; ++field) {
    add_binade(patterns, static_cast<Code>(field), random);
  }
  return patterns.take();
}

Codes nans(const Format& /*target*/, Random& random) {
  Patterns patterns(kF32);
  // A payload in the low bits alone vanishes when it is truncated, and one of all ones carries when rounded.
  for (int bit = 0; bit < kF32.fraction_bits; ++bit) {
    patterns.add(kF32Infinity | (Code{1} << bit));
    patterns.add(kF32Infinity | (kF32Fraction >> bit));
    patterns.add(kF32Infinity | ((kF32Fraction << bit) & kF32Fraction));
    patterns.add(kF32Infinity | 1 | (static_cast<Code>(random.next()) & kF32Fraction));
    // A NaN must not spread to its neighbours in a vector.
    patterns.add(nearest_code(1, kF32));
  }
  return patterns.take();
}

Codes random_bits(const Format& /*target*/, Random& random) {
  Codes codes(4096);
  for (Code& code : codes) code = static_cast<Code>(random.next());
  return codes;
}

struct CodeGenerator {
  Aim aim;
  Codes (*codes)(const Format& target, Random& random);
};

constexpr std::array<CodeGenerator, 8> kFromF32{{
    {{"ties", Tier::smoke, "rounding twice, and ties broken the wrong way"}, ties},
    {{"exact-values", Tier::standard, "representable values that move"}, exact_values},
    {{"sticky-bits", Tier::standard, "a low bit left out of the rounding decision"}, sticky_bits},
    {{"exponents", Tier::smoke, "shifts and exponent arithmetic that wrap"}, exponents},
    {{"overflow", Tier::smoke, "a wrong overflow threshold or rule"}, overflow},
    {{"underflow", Tier::smoke, "flushed subnormals, and the sign of zero"}, underflow},
    {{"nans", Tier::smoke, "NaN payloads that turn into numbers"}, nans},
    {{"random-bits", Tier::standard, "errors away from every boundary"}, random_bits},
}};

constexpr Aim kEveryCode =
    every_code_aim("every-code", Tier::smoke, "any code that is misread or misrounded");
constexpr Aim kExhaustive{.name = "exhaustive",
                          .tier = Tier::full,
                          .hunts = "any f32 input that is misrounded",
                          .inputs = InputKind::sweep};
constexpr Code kSweepChunk = 1 << 19;

Problem conversion(const Format& source, const Encoding& target, const Shape& shape) {
  Problem problem{.op = "convert"};
  problem.add_input("x", source, shape);
  problem.add_out(target, shape);
  return problem;
}

Problem conversion_of(const Codes& codes, const Format& source, const Encoding& target) {
  Problem problem = conversion(source, target, {static_cast<int64_t>(codes.size())});
  for (size_t i = 0; i < codes.size(); ++i) problem.inputs[0].set_code(static_cast<int64_t>(i), codes[i]);
  return problem;
}

Problem conversion_of_range(int64_t first, int64_t count, const Format& source, const Encoding& target) {
  Codes codes(static_cast<size_t>(count));
  std::iota(codes.begin(), codes.end(), static_cast<Code>(first));
  return conversion_of(codes, source, target);
}

Problem chunk_of_sweep(int part, const Encoding& target) {
  Problem problem{.op = "convert"};
  problem.inputs.push_back(
      Tensor::counting({"x", &kF32, {kSweepChunk}}, static_cast<Code>(part) * kSweepChunk));
  problem.add_out(target, {kSweepChunk});
  return problem;
}

// Normal values that both formats hold, so that a failure is about position and not about rounding.
Problem plain_conversion(const Format& source, const Encoding& target, const Shape& shape, Random& random) {
  const Format& to = *target.format;
  const int fraction_bits = std::min(source.fraction_bits, to.fraction_bits);
  const double step = std::min(small_step(source), small_step(to));
  Problem problem = conversion(source, target, shape);
  for (int64_t i = 0; i < problem.inputs[0].size(); ++i) {
    const double significand =
        1 + (random.between(0, (1 << fraction_bits) - 1) * power_of_two(-fraction_bits));
    const double magnitude = step * significand * power_of_two(random.between(0, 2));
    store(problem.inputs[0], i,
          source.sign_bits * to.sign_bits == 0 ? magnitude : random.either_sign(magnitude));
  }
  return problem;
}

// The encodings that differ for this pair: a widening conversion never rounds, and FP6 and FP4 always
// saturate.
std::vector<Encoding> encodings(const Format& source, const Format& target) {
  const auto smallest = [](const Format& format) { return magnitude_value(format, format.has_zero ? 1 : 0); };
  const bool rounds = target.fraction_bits < source.fraction_bits || smallest(target) > smallest(source) ||
                      max_value(target) < max_value(source);
  const bool overflows = max_value(target) < max_value(source);
  std::vector<Encoding> result;
  for (const Rounding rounding : kRoundings) {
    if (!rounds && rounding != Rounding::nearest_even) continue;
    if (overflows || !target.has_nan()) result.push_back({&target, rounding, Overflow::saturate});
    if (target.has_nan()) result.push_back({&target, rounding, Overflow::nonfinite});
  }
  return result;
}

// The casts between FP8 or FP4 and a wide format, which every library has.
bool is_common(const Format& source, const Encoding& target) {
  const auto is_element = [](const Format* format) {
    return contains(kFp8Formats, format) || format == &kE2m1;
  };
  return target.rounding == Rounding::nearest_even &&
         (source.bits() >= 16 ? is_element(target.format)
                              : is_element(&source) && target.format->bits() >= 16);
}

// The values of each generator in turn, in vectors that are too short for vector code.
void add_tails(const std::string& prefix, const std::vector<decltype(Case::build)>& generators,
               CaseList& cases) {
  constexpr Aim kTails{"short-vectors", Tier::standard,
                       "scalar code that rounds or saturates otherwise than the vector code"};
  constexpr int kPartsOfEach = 8;
  const auto build = [generators](Random& random, int part) {
    return drawn_from(generators[part / kPartsOfEach](random, 0), {15}, random);
  };
  cases.push_back(
      {prefix + std::string(kTails.name), kTails, build, kPartsOfEach * static_cast<int>(generators.size())});
}

void add_rounded_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases) {
  const Format& source = *family.formats[0];
  const Encoding target = parse_encoding(family.scheme, *family.formats[1]);
  const size_t first = cases.size();
  const std::string prefix = family.name + "/";
  const bool usual = target.rounding == Rounding::nearest_even;
  const Tier least_tier = family.least_tier;
  const auto add = [&](const Aim& aim, int parts, decltype(Case::build) build) {
    cases.push_back({prefix + std::string(aim.name), aim.at_least(least_tier), std::move(build), parts});
  };

  if (source.bits() <= 16) {
    add(kEveryCode, 1, [&source, target](Random&, int) {
      return conversion_of_range(0, source.code_count(), source, target);
    });
  } else {
    for (const CodeGenerator& generator : kFromF32) {
      add(generator.aim, 1, [&generator, target](Random& random, int) {
        return conversion_of(generator.codes(*target.format, random), kF32, target);
      });
    }
  }
  std::vector<decltype(Case::build)> telling;
  for (Case& test : std::span(cases).subspan(first)) {
    make_resizable(test, fit);
    if (test.aim.tier == Tier::smoke) telling.push_back(test.build);
  }
  if (is_common(source, target) || !family.listed) add_tails(prefix, telling, cases);
  if (source.bits() > 16) {
    add(kExhaustive, static_cast<int>(kF32.code_count() / kSweepChunk),
        [target](Random&, int part) { return chunk_of_sweep(part, target); });
    cases.back().launches = 1;
  }
  // E8M0 converters often have no nearest mode.
  if (usual || !family.listed || (target.format == &kE8m0 && target.rounding != Rounding::down)) {
    const auto plain = [&source, target](const Shape& shape, Random& random) {
      return plain_conversion(source, target, shape, random);
    };
    add_position_cases(signature, family, plain, least_tier,
                       family.listed && is_common(source, target) ? Detail::fine : Detail::coarse, fit,
                       cases);
  }
  fit_pointwise_cases(fit, cases, first);
}

void add_convert_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases) {
  for (const auto& [role, format] : {std::pair{"IN", family.formats[0]}, {"OUT", family.formats[1]}})
    require_format(format->kind == FormatKind::floating, role, *format,
                   "a float: quantize and dequantize take integers");
  if (family.formats[0] == family.formats[1]) throw UsageError("IN and OUT are the same format");
  if (family.scheme.starts_with(kStochastic)) return add_stochastic_family(family, fit, cases);
  add_rounded_family(signature, family, fit, cases);
}

std::vector<ListedFamily> listed_conversions() {
  std::vector<ListedFamily> listed;
  for (const Format* source : kFloatFormats) {
    for (const Format* target : kFloatFormats) {
      if (source == target) continue;
      for (const Encoding& encoding : encodings(*source, *target)) {
        // Rounding up is how MX quantizers most often make a scale.
        const bool is_usual = encoding.rounding == Rounding::nearest_even ||
                              (target == &kE8m0 && encoding.rounding == Rounding::up);
        listed.push_back({{source, target}, encoding_id(encoding), is_usual ? Tier::smoke : Tier::standard});
      }
    }
  }
  list_stochastic_families(listed);
  return listed;
}

std::vector<std::string> usual_encodings(const Formats& formats) {
  std::vector<std::string> schemes = texts_of(encodings(*formats[0], *formats[1]), encoding_id);
  std::ranges::move(stochastic_schemes(*formats[0], *formats[1]), std::back_inserter(schemes));
  return schemes;
}

}  // namespace

void add_convert_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  static const FamilyRule rule{"IN-OUT", listed_conversions(), usual_encodings, add_convert_family};
  add_families(signature, rule, fit, cases);
}

}  // namespace fpconform
