#include "references/convert/stochastic.h"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <numbers>

#include "framework/keys/conversion.h"
#include "references/check/builders.h"
#include "references/numerics/portable_math.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// A right kernel fails one test with a probability of at most 2^-64.
constexpr double kSurprise = 64 * std::numbers::ln2;
constexpr int kFractionBins = 16;

// A finite input between its two neighbours.
struct Position {
  Position(double value, const Format& format)
      : lower(round_unbounded(value, format, Rounding::toward_zero)) {
    const double below = magnitude_value(format, lower.magnitude);
    fraction = (std::fabs(value) - below) / (magnitude_value(format, lower.magnitude + 1) - below);
  }

  Rounded upper() const { return {lower.negative, lower.magnitude + (fraction == 0 ? 0 : 1)}; }

  Rounded lower;
  double fraction;  // The input lies exactly this share of a step above the lower one.
};

// With n given bits r, the magnitude rises if r and the fraction's first n bits carry.
Rounded by_given_bits(const Position& position, RandomBits random, double nudge) {
  const double range = power_of_two(random.count);
  const auto drawn = static_cast<double>(random.bits & ((uint64_t{1} << random.count) - 1));
  return std::floor((position.fraction * range) + nudge) + drawn >= range ? position.upper() : position.lower;
}

RandomBits given_bits(const Problem& problem, int64_t index) {
  return {problem.input("random").code(index),
          static_cast<int>(parse_integer("random_bits", problem.attribute("random_bits"), 1, 32))};
}

// Some draws, and how often they may have gone up.
struct Tally {
  int64_t draws = 0;
  int64_t ups = 0;
  double least = 0;  // the sums of their probabilities
  double most = 0;
  bool has_wrong = false;  // the rest are then no fair sample

  void add(const Tally& other) {
    *this = {draws + other.draws, ups + other.ups, least + other.least, most + other.most,
             has_wrong || other.has_wrong};
  }
  double share(double count) const { return count / static_cast<double>(draws); }

  // Hoeffding: a share this far from the mean has a probability of at most exp(-surprise), on each side.
  double surprise() const {
    if (draws == 0 || has_wrong) return 0;
    const double seen = share(static_cast<double>(ups));
    const double due = std::clamp(seen, share(least), share(most));
    const auto part = [](double q, double p) { return q == 0 ? 0 : q * portable::log(q / p); };
    return static_cast<double>(draws) * (part(seen, due) + part(1 - seen, 1 - due));
  }
};

class StochasticRules {
 public:
  StochasticRules(const Problem& problem, const Output& out, const Declaration& declaration)
      : problem_(problem),
        x_(problem.input("x")),
        random_(problem.find_input("random")),
        out_(out),
        encoding_(problem.out_encoding()),
        format_(*encoding_.format),
        declaration_(declaration) {}

  Expectation expect(int64_t i) const { return {accepted(i), x_.value(i)}; }

  std::vector<Element> describe(int64_t i) const {
    std::vector elements{element_of(x_, i)};
    if (random_ != nullptr) elements.push_back(element_of(*random_, i));
    return elements;
  }

  // A kernel that draws its own bits must do so fairly, and from its seed.
  void examine_draws(Verdict& verdict) const {
    if (random_ != nullptr) return;
    check_seeds(verdict);
    check_frequencies(verdict);
  }

 private:
  Acceptance accepted(int64_t i) const {
    const double value = x_.value(i);
    if (random_ != nullptr) return accept_stochastic(value, given_bits(problem_, i), encoding_, declaration_);
    if (!std::isfinite(value)) return accept_rounded(value, encoding_, declaration_);
    const Position position(value, format_);
    return accept_finite(position.lower, encoding_) | accept_finite(position.upper(), encoding_);
  }

  // Nothing for an element that is no draw between two finite codes.
  std::optional<Position> position_of_draw(int64_t i) const {
    if (!std::isfinite(x_.value(i))) return std::nullopt;
    const Position position(x_.value(i), format_);
    return position.fraction != 0 && position.lower.magnitude < format_.max_code() ? std::optional(position)
                                                                                   : std::nullopt;
  }

  Tally draw_at(int64_t i, const Position& position) const {
    const double steps = power_of_two(declaration_.conversion->stochastic_bits);
    const bool up = out_.is_in(accept_finite(position.upper(), encoding_), i);
    return {1, up ? 1 : 0, std::floor(position.fraction * steps) / steps,
            std::ceil(position.fraction * steps) / steps,
            !up && !out_.is_in(accept_finite(position.lower, encoding_), i)};
  }

  // Draws are grouped by sign, by the kind of step and by fraction, and then taken together.
  void check_frequencies(Verdict& verdict) const {
    std::map<std::array<int, 3>, Tally> groups;
    const int64_t per_binade = int64_t{1} << format_.fraction_bits;
    for (int64_t i = 0; i < x_.size(); ++i) {
      const std::optional<Position> position = position_of_draw(i);
      if (!position) continue;
      int kind = (position->lower.magnitude + 1) % per_binade == 0 ? 1 : 0;
      if (position->lower.magnitude < per_binade) kind = 2;
      groups[{position->lower.negative ? 1 : 0, kind, static_cast<int>(position->fraction * kFractionBins)}]
          .add(draw_at(i, *position));
    }
    std::map<std::string, Tally> tallies;
    for (const auto& [key, tally] : groups) {
      const std::string sign = key[0] == 0 ? "positive" : "negative";
      tallies["inputs"].add(tally);
      tallies[sign + " inputs"].add(tally);
      tallies[fmt::format("{} {}, from {}/16 of a step", sign,
                          std::array{"inputs", "inputs below a power of two", "subnormals"}[key[1]],
                          key[2])] = tally;
    }
    const auto worst =
        std::ranges::max_element(tallies, {}, [](const auto& each) { return each.second.surprise(); });
    if (worst == tallies.end() || worst->second.surprise() <= kSurprise + std::numbers::ln2) return;
    const Tally& tally = worst->second;
    verdict.add_finding(
        Symptom::biased,
        fmt::format("of {} {}, {:.1f}% went to the larger magnitude, where {:.1f}% are due", tally.draws,
                    worst->first, 100 * tally.share(static_cast<double>(tally.ups)),
                    50 * tally.share(tally.least + tally.most)));
  }

  // True if two rows of equal inputs went the same way throughout, and chance cannot account for it.
  bool repeats_draws(int64_t first, int64_t second) const {
    double surprise = 0;
    std::map<Code, Code> earlier;
    bool draws = false;  // a kernel that does not is biased, whatever its seed
    for (int64_t i = first, j = second; i < first + x_.spec().columns(); ++i, ++j) {
      if (x_.code(i) != x_.code(j) || out_.tensor.code(i) != out_.tensor.code(j)) return false;
      const std::optional<Position> position = position_of_draw(i);
      if (!position) continue;
      const Tally draw = draw_at(i, *position);
      const double likeliest = std::max(draw.most, 1 - draw.least);
      surprise -= portable::log((likeliest * likeliest) + ((1 - likeliest) * (1 - likeliest)));
      draws =
          draws || earlier.try_emplace(x_.code(i), out_.tensor.code(i)).first->second != out_.tensor.code(i);
    }
    return draws && surprise > kSurprise;
  }

  void check_seeds(Verdict& verdict) const {
    const Tensor* const seed = problem_.find_input("seed");
    const int64_t columns = x_.spec().columns();
    for (int64_t row = 1; seed != nullptr && row < seed->size(); ++row) {
      if (seed->code(row) == seed->code(0) || !repeats_draws(0, row * columns)) continue;
      verdict.add_finding(Symptom::seed_ignored, fmt::format("the seeds {} and {} give the same {} results",
                                                             seed->code(0), seed->code(row), columns));
      return;
    }
  }

  const Problem& problem_;
  const Tensor& x_;
  const Tensor* random_;
  const Output& out_;
  Encoding encoding_;
  const Format& format_;
  const Declaration& declaration_;
};

}  // namespace

Acceptance accept_stochastic(double value, RandomBits random, const Encoding& encoding,
                             const Declaration& declaration) {
  if (!std::isfinite(value)) return accept_rounded(value, encoding, declaration);
  const Position position(value, *encoding.format);
  const auto given = [&](double nudge) {
    return accept_finite(by_given_bits(position, random, nudge), encoding);
  };
  Acceptance set;
  if (allows(declaration.conversion->stochastic_fraction, StochasticFraction::cut)) set = given(0);
  // A tie may go either way. Any other fraction of an f32 is further from one than this.
  if (allows(declaration.conversion->stochastic_fraction, StochasticFraction::nearest))
    set = set | given(0.5) | given(0.5 - 0x1p-26);
  return set;
}

ExpectedFlags stochastic_flags(double value, const Encoding& encoding, Tininess tininess) {
  const auto by = [&](Rounding rounding) {
    return rounding_flags(value, {encoding.format, rounding, encoding.overflow}, tininess);
  };
  return by(Rounding::nearest_even).or_else(by(Rounding::up)).or_else(by(Rounding::down));
}

Code stochastic_code(double value, RandomBits random, const Encoding& encoding) {
  if (!std::isfinite(value)) return rounded_code(value, encoding);
  const Rounded chosen = by_given_bits({value, *encoding.format}, random, 0);
  return rounded_code(std::copysign(magnitude_value(*encoding.format, chosen.magnitude), value), encoding);
}

Code stochastic_code(const Problem& problem, int64_t index) {
  return stochastic_code(problem.input("x").value(index), given_bits(problem, index), problem.out_encoding());
}

Reference stochastic_reference(const Problem& problem, const Outputs& outputs,
                               const Declaration& declaration) {
  return Reference::of([&] {
    const StochasticRules rules(problem, output(outputs, "out"), declaration);
    return Way{.outputs = {pointwise(*problem.find_output("out"), problem.out_encoding(),
                                     {std::bind_front(&StochasticRules::expect, rules),
                                      std::bind_front(&StochasticRules::describe, rules)})},
               .examine_whole = std::bind_front(&StochasticRules::examine_draws, rules)};
  });
}

}  // namespace fpconform
