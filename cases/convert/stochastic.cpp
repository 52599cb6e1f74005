#include "cases/convert/stochastic.h"

#include <fmt/format.h>

#include <numeric>

#include "cases/values.h"
#include "framework/error.h"

namespace fpconform {
namespace {

using Values = std::vector<double>;

// `fraction` of the way from one magnitude to the next.
double between(const Format& format, int64_t magnitude, double fraction) {
  const double below = magnitude_value(format, magnitude);
  return below + (fraction * (magnitude_value(format, magnitude + 1) - below));
}

int64_t first_normal(const Format& format) { return int64_t{1} << format.fraction_bits; }

// A quarter of them are the last of their binade, where a step up carries into the exponent.
int64_t normal_magnitude(const Format& format, Random& random) {
  const int64_t magnitude = first_normal(format) + random.below(format.max_code() - first_normal(format));
  const int64_t last = magnitude | (first_normal(format) - 1);
  return random.below(4) == 0 && last < format.max_code() ? last : magnitude;
}

template <class Draw>
Values drawn(int64_t count, Random& random, Draw draw) {
  Values values(static_cast<size_t>(count));
  for (double& value : values) value = random.either_sign(draw());
  return values;
}

Values representable(const Format& format, Random& /*random*/) {
  Values values;
  // Noise that is too wide moves a value only now and then.
  while (values.size() < 1 << 15) {
    for (int64_t magnitude = 1; magnitude <= format.max_code(); ++magnitude)
      values.insert(values.end(), {magnitude_value(format, magnitude), -magnitude_value(format, magnitude)});
    values.push_back(0);
  }
  return values;
}

Values anywhere(const Format& format, Random& random) {
  return drawn(1 << 14, random, [&] {
    const int64_t magnitude =
        random.coin() ? random.below(format.max_code()) : normal_magnitude(format, random);
    return between(format, magnitude, random.uniform());
  });
}

// Sixteenths, which any kernel with four random bits can get right.
Values on_sixteenths(const Format& format, Random& random, bool subnormal) {
  return drawn(subnormal ? 1 << 16 : 1 << 17, random, [&] {
    const int64_t magnitude =
        subnormal ? random.below(first_normal(format)) : normal_magnitude(format, random);
    return between(format, magnitude, random.between(1, 15) / 16.0);
  });
}
Values normal_sixteenths(const Format& format, Random& random) {
  return on_sixteenths(format, random, false);
}
Values subnormal_sixteenths(const Format& format, Random& random) {
  return on_sixteenths(format, random, true);
}

// Even a kernel whose noise is far too small draws at the last of these fractions.
Values few_values(const Format& format, Random& random) {
  return drawn(2048, random, [&] {
    return between(format, first_normal(format), std::array{0.5, 0.25, 0.96875, 0.998}[random.below(4)]);
  });
}

Values specials(const Format& format, Random& /*random*/) {
  Values values;
  for (int turn = 0; turn < 64; ++turn) {
    for (const double magnitude : {0.0, kInfinity, kNan, between(format, format.max_code(), 0.5),
                                   1.99 * max_value(format), max_value(format), 1.0})
      values.insert(values.end(), {magnitude, -magnitude});
  }
  return values;
}

struct StochasticGenerator {
  Aim aim;
  Values (*values)(const Format& target, Random& random);
  int64_t seeds = 1;
  int random_bits = 0;  // if the kernel is given them, and no seed
};

constexpr std::string_view kGiven = "random bits that are added in the wrong place";
constexpr std::array<StochasticGenerator, 9> kStochasticGenerators{{
    {{"representable", Tier::smoke, "representable values that move"}, representable},
    {{"neighbours", Tier::smoke, "a result that is neither neighbour, as after a lost carry"}, anywhere},
    {{"frequencies", Tier::smoke, "draws that do not follow the discarded fraction"}, normal_sixteenths},
    {{"subnormal-frequencies", Tier::standard, "noise that is not shifted for subnormals"},
     subnormal_sixteenths},
    {{"seeds", Tier::smoke, "a seed, or a part of it, that is ignored"}, few_values, 5},
    {{"specials", Tier::standard, "noise that is added to NaN, infinity or zero"}, specials},
    {{"given-8-bits", Tier::smoke, kGiven}, anywhere, 1, 8},
    {{"given-16-bits", Tier::standard, kGiven}, anywhere, 1, 16},
    {{"given-20-bits", Tier::standard, kGiven}, anywhere, 1, 20},
}};

Problem build(const StochasticGenerator& generator, const Format& source, const Encoding& target,
              int64_t multiple, Random& random) {
  const Values values = generator.values(*target.format, random);
  const Shape shape{generator.seeds, round_up(std::ssize(values), multiple)};
  Problem problem{.op = "convert"};
  Tensor& x = problem.add_input("x", source, shape);
  for (int64_t i = 0; i < x.size(); ++i)
    store(x, i, values[static_cast<size_t>(i % shape[1]) % values.size()]);
  problem.add_out(target, shape);
  problem.attributes["rounding"] = kStochastic;
  if (generator.random_bits != 0) {
    problem.attributes["random_bits"] = std::to_string(generator.random_bits);
    Tensor& bits = problem.add_input("random", kU32, shape);
    for (int64_t i = 0; i < bits.size(); ++i)
      bits.set_code(i, static_cast<Code>(random.below(int64_t{1} << generator.random_bits)));
    return problem;
  }
  // Each differs from the first in one byte. All fit a signed integer.
  Tensor& seeds = problem.add_input("seed", kU32, {generator.seeds, 1});
  const auto seed = static_cast<Code>(random.below(int64_t{1} << 31));
  for (int64_t row = 0; row < seeds.size(); ++row)
    seeds.set_code(row, row == 0 ? seed : seed ^ (Code{1} << (8 * (row - 1))));
  return problem;
}

}  // namespace

std::vector<std::string> stochastic_schemes(const Format& source, const Format& target) {
  if (!target.is_signed_float() || &target == &kF32) return {};
  if (&source == &kF32 && target.has_nan()) return {"stochastic-sat", "stochastic-nosat"};
  const bool has_noise_bits = &source == &kBf16 && target.bits() <= 8 && target.fraction_bits <= 4;
  return &source == &kF32 || has_noise_bits ? std::vector<std::string>{"stochastic-sat"}
                                            : std::vector<std::string>();
}

void list_stochastic_families(std::vector<ListedFamily>& listed) {
  for (const Format* target : kFloatFormats) {
    for (const Format* source : {&kF32, &kBf16}) {
      for (const std::string& scheme : stochastic_schemes(*source, *target))
        listed.push_back(
            {{source, target}, scheme, source == &kF32 && target == &kE4m3 ? Tier::smoke : Tier::standard});
    }
  }
}

void add_stochastic_family(const Family& family, const Fit& fit, CaseList& cases) {
  const Format& source = *family.formats[0];
  const Format& format = *family.formats[1];
  const std::string overflow = family.scheme.substr(kStochastic.size());
  if (overflow != "-sat" && overflow != "-nosat")
    throw UsageError(
        fmt::format("its scheme is '{}', but must be stochastic-sat or stochastic-nosat", family.scheme));
  require_signed_float("OUT", format);
  require_format(source.is_signed_float() && source.fraction_bits >= format.fraction_bits + 3 &&
                     source.least_exponent() <= format.least_exponent() - 3 &&
                     source.max_exponent() >= format.max_exponent(),
                 "IN", source,
                 "a float with the range of OUT and 3 more fraction bits, to round stochastically");
  // Stochastic rounding overflows as nearest-even does.
  const Encoding target = parse_encoding("rne" + overflow, format);
  const int64_t multiple = std::lcm(fit.shapes.k, fit.shapes.alignment);
  for (const StochasticGenerator& generator : kStochasticGenerators) {
    cases.push_back({fmt::format("{}/{}{}", family.name, generator.aim.name,
                                 multiple == 1 ? "" : fmt::format("/by1x{}", multiple)),
                     generator.aim.at_least(family.least_tier),
                     [=, &generator, &source](Random& random, int) {
                       return build(generator, source, target, multiple, random);
                     }});
  }
}

}  // namespace fpconform
