// Conversions with stochastic rounding.

#include <fmt/format.h>

#include <numeric>

#include "cases/case.h"
#include "cases/values.h"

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

void add_stochastic_cases(const Fit& fit, CaseList& cases) {
  const int64_t multiple = std::lcm(fit.shapes.k, fit.shapes.alignment);
  const auto add_pair = [&](const Format& source, const Encoding& target) {
    for (const StochasticGenerator& generator : kStochasticGenerators) {
      Aim aim = generator.aim;
      if (&source != &kF32 || target.format != &kE4m3) aim.tier = Tier::standard;
      cases.push_back({fmt::format("convert/{}-{}/stochastic-{}/{}{}", source.name, target.format->name,
                                   target.overflow == Overflow::saturate ? "sat" : "nosat", aim.name,
                                   multiple == 1 ? "" : fmt::format("/by1x{}", multiple)),
                       aim, [=, &generator, &source](Random& random, int) {
                         return build(generator, source, target, multiple, random);
                       }});
    }
  };
  for (const Format* target : kFloatFormats) {
    if (target == &kF32 || target->sign_bits == 0) continue;
    add_pair(kF32, {target, Rounding::nearest_even, Overflow::saturate});
    if (target->has_nan()) add_pair(kF32, {target, Rounding::nearest_even, Overflow::nonfinite});
    if (target->bits() <= 8) add_pair(kBf16, {target, Rounding::nearest_even, Overflow::saturate});
  }
}

}  // namespace fpconform
