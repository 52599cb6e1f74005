#include "references/matmul/fast/screen.h"

#include <stdexcept>

#include "references/matmul/definition.h"

namespace fpconform {
namespace {

// Signed magnitudes of codes, so both zeros are 0.
struct Steps {
  int64_t low;
  int64_t high;

  bool is_pinned() const { return low == high; }
  bool has_zero() const { return low <= 0 && high >= 0; }
  bool operator==(const Steps&) const = default;
};

// round_unbounded for nearest-even, in a few instructions.
class NearestEven {
 public:
  explicit NearestEven(const Encoding& encoding)
      : dropped_(52 - encoding.format->fraction_bits),
        below_half_((int64_t{1} << (dropped_ - 1)) - 1),
        rebias_(int64_t{1023 - encoding.format->bias} << encoding.format->fraction_bits),
        most_(encoding.overflow == Overflow::saturate ? int64_t{encoding.format->max_code()} : INT64_MAX),
        least_normal_(power_of_two(encoding.format->min_exponent())),
        rounding_addend_(least_normal_ * power_of_two(dropped_)) {}

  int64_t operator()(double value) const {
    const double size = std::fabs(value);
    const auto bits = std::bit_cast<int64_t>(size);
    // The addend's last place is that of the format's subnormals, so the addition rounds to them.
    const int64_t step =
        size < least_normal_
            ? std::bit_cast<int64_t>(size + rounding_addend_) - std::bit_cast<int64_t>(rounding_addend_)
            : std::min(((bits + below_half_ + ((bits >> dropped_) & 1)) >> dropped_) - rebias_, most_);
    const int64_t sign = std::bit_cast<int64_t>(value) >> 63;
    return (step ^ sign) - sign;
  }

 private:
  int dropped_;
  int64_t below_half_;
  int64_t rebias_;
  int64_t most_;
  double least_normal_;
  double rounding_addend_;
};

struct Enclosed {
  double value;
  double least_error;
  Steps inner;
  Steps outer;
};

class Screen {
 public:
  Screen(Tile& tile, const BulkOperand& a, const BulkOperand& b)
      : tile_(tile),
        item_(tile.item()),
        format_(*item_.encoding().format),
        a_(a),
        b_(b),
        sums_(tile, a, b),
        round_(item_.encoding()),
        relative_(item_.bound(), item_.depth()),
        all_in_range_(!item_.has_addends() && is_in_range(widest(a, tile.a()), widest(b, tile.b()), {})) {}

  std::vector<Place> run() {
    std::vector<Place> undecided;
    for (Place place{}; place.i < std::ssize(tile_.a()); ++place.i) {
      for (place.j = 0; place.j < std::ssize(tile_.b()); ++place.j) {
        const std::optional<Enclosed> enclosed = enclose(place);
        if (!enclosed || !settle(place, *enclosed)) undecided.push_back(place);
      }
    }
    if (tile_.a().front().front() == 0 && tile_.b().front().front() == 0) spot_check();
    return undecided;
  }

 private:
  static RowRange widest(const BulkOperand& operand, std::span<const RowClass> classes) {
    RowRange all;
    for (const RowClass& rows : classes) {
      const RowRange& own = operand.facts(rows).range;
      all = {all.finite && own.finite, std::max(all.peak, own.peak), std::min(all.lowest, own.lowest)};
    }
    return all;
  }

  bool is_in_range(const RowRange& a, const RowRange& b, const Addends& addends) {
    return a.finite && b.finite && item_.clearly_in_range(a, b, addends, relative_(item_.depth() + 2));
  }

  // One term with a bit that f32 cannot hold beside the whole weight shows that the bound is not 0.
  bool surely_loses_bits(SumOfTerms light, const RowFacts& a, const RowFacts& b,
                         const Addends& addends) const {
    const auto loses = [&] {
      const SumOfTerms sum = item_.with_epilogue(light, addends);
      return leading_bit(sum.weight) >= item_.bound().sum_limit(sum.lowest);
    };
    for (size_t i = 0; !loses(); ++i) {
      if (i == a.finest.size()) return false;
      light.lowest = std::min({light.lowest, a.finest[i].lowest + b_.lowest_bit_at(b, a.finest[i].k),
                               b.finest[i].lowest + a_.lowest_bit_at(a, b.finest[i].k)});
    }
    return true;
  }

  std::optional<Enclosed> enclose(Place place) {
    const RowFacts& a = a_.facts(tile_.a(place));
    const RowFacts& b = b_.facts(tile_.b(place));
    const Addends addends = item_.addends_at(tile_.a(place).front(), tile_.b(place).front());
    if (!all_in_range_ && !is_in_range(a.range, b.range, addends)) return std::nullopt;

    const BulkSums::Bounds products = sums_.at(place, a, b);
    const SumOfTerms heavy = item_.with_epilogue(products.heavy, addends);
    if (item_.may_overflow_when_narrowed(heavy.weight, relative_(heavy.nonzero))) return std::nullopt;
    double least = 0;
    double most = 0;
    double float64_error = 0;
    if (leading_bit(heavy.weight) >= item_.bound().chain_limit(heavy.lowest)) {
      const SumOfTerms light = item_.with_epilogue(products.light, addends);
      most = relative_(heavy.nonzero) * heavy.weight;
      float64_error = item_.float64_error_of(heavy.weight + most);
      if (surely_loses_bits(products.light, a, b, addends)) least = relative_(light.nonzero) * light.weight;
    }
    const double value = heavy.value;
    const Enclosed enclosed{value,
                            least - float64_error,
                            {round_(value - least + float64_error), round_(value + least - float64_error)},
                            {round_(value - most - float64_error), round_(value + most + float64_error)}};
    const bool overflows = std::max(-enclosed.outer.low, enclosed.outer.high) > format_.max_code();
    // Strength counts whether the value itself rounds to zero.
    if (enclosed.outer.has_zero() && round_(std::max(std::fabs(value) - float64_error, 0.0)) == 0 &&
        round_(std::fabs(value) + float64_error) != 0)
      return std::nullopt;
    return overflows || enclosed.inner.low > enclosed.inner.high ? std::nullopt : std::optional(enclosed);
  }

  Expectation expectation(const Enclosed& enclosed, const Steps& steps) const {
    const auto rank = [&](int64_t step) { return rank_of(format_, step < 0, std::abs(step)); };
    return {Acceptance{rank(steps.low), rank(steps.high)}.with_either_zero(format_), enclosed.value,
            std::max(enclosed.least_error, 0.0)};
  }

  // The least error that the tile catches comes from a few outputs, whose very sets are needed.
  bool may_catch_least_error(const Enclosed& enclosed) {
    if (enclosed.inner.has_zero() ||
        enclosed.least_error >= caught_.caught_error() * std::fabs(enclosed.value))
      return false;
    const auto strength_of = [&](const Steps& steps) {
      StrengthMeter meter(item_.encoding());
      meter.add(expectation(enclosed, steps));
      return meter.strength();
    };
    const Strength best = strength_of(enclosed.inner);
    if (best.caught_above >= caught_.caught_above && best.caught_below >= caught_.caught_below) return false;
    caught_.add(strength_of(enclosed.outer));
    return true;
  }

  // Far from every set if it is no number.
  int64_t step_at(int64_t index) const {
    const Code code = tile_.out().tensor.code(index);
    if (!tile_.out().is_written(index) || !format_.is_valid(code) || format_.is_nan(code))
      return Acceptance::kFar;
    const int64_t sign = -int64_t{(code & format_.sign_mask()) != 0 ? 1 : 0};
    return (int64_t{code & format_.magnitude_mask()} ^ sign) - sign;
  }

  bool settle(Place place, const Enclosed& enclosed) {
    const auto& [value, least_error, inner, outer] = enclosed;
    const bool is_enough = tile_.is_uniform() && inner.is_pinned() == outer.is_pinned() &&
                           inner.has_zero() == outer.has_zero() && !may_catch_least_error(enclosed);
    const int64_t got = step_at(item_.output_index(tile_.a(place).front(), tile_.b(place).front()));
    if (is_enough && inner.low <= got && got <= inner.high) {
      tile_.right().count(inner.is_pinned(), inner.has_zero(), inner.has_zero() && round_(value) == 0,
                          std::ssize(tile_.a(place)) * std::ssize(tile_.b(place)));
      return true;
    }
    // Whether a wrong output is one code off is part of the verdict too.
    const bool is_far_off = got < outer.low - 1 || got > outer.high + 1;
    if (inner != outer && !(is_enough && is_far_off)) return false;
    tile_.settle(place, expectation(enclosed, inner));
    return true;
  }

  // A verdict must not rest on a product that a compiler or a processor got wrong.
  void spot_check() {
    const Place place{static_cast<int32_t>(tile_.a().size() - 1), static_cast<int32_t>(tile_.b().size() / 2)};
    const std::optional<Enclosed> enclosed = enclose(place);
    if (!enclosed) return;
    // For few long sums the definition would take most of the time. There a kernel that agrees is the check.
    constexpr int64_t kLongSum = 256;
    const int64_t got = step_at(item_.output_index(tile_.a(place).front(), tile_.b(place).front()));
    const bool is_dear =
        item_.depth() > std::max(kLongSum, std::ssize(tile_.a()) * std::ssize(tile_.b()) / 16);
    if (is_dear && enclosed->inner.is_pinned() && enclosed->inner.low <= got && got <= enclosed->inner.high)
      return;
    const Acceptance set =
        define_matmul_output({item_, {tile_.a(place).front()}, {tile_.b(place).front()}}, 0, 0).set;
    const Acceptance outer = expectation(*enclosed, enclosed->outer).set;
    if ((set | expectation(*enclosed, enclosed->inner).set) != set || (set | outer) != outer)
      throw std::logic_error("the float64 matmul reference disagrees with the multiprecision one");
  }

  Tile& tile_;
  const MatmulItem item_;  // copies, which the stores of the loop cannot change
  const Format format_;
  const BulkOperand& a_;
  const BulkOperand& b_;
  const BulkSums sums_;
  const NearestEven round_;
  RelativeErrors relative_;
  const bool all_in_range_;
  Strength caught_;  // by the outputs so far, for certain
};

}  // namespace

bool can_screen(const MatmulItem& item) {
  const Encoding& encoding = item.encoding();
  return item.stored_a().format().bytes() <= 2 && item.stored_b().format().bytes() <= 2 &&
         encoding.rounding == Rounding::nearest_even && encoding.format->sign_bits != 0 &&
         item.depth() <= 1 << 24 &&
         std::isfinite(item.alpha() + item.scale_out() + item.bound().relative(item.depth() + 2));
}

std::vector<Place> screen(Tile& tile, const BulkOperand& a, const BulkOperand& b) {
  return Screen(tile, a, b).run();
}

}  // namespace fpconform
