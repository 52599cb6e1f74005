#include "references/check/run_check.h"

#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// The bits of an output's state. One that is not settled has none.
constexpr int32_t kSettled = 1;
constexpr int32_t kPinned = 2;
constexpr int32_t kNonzero = 4;
constexpr int32_t kAcceptsZero = 8;
constexpr int32_t kFarOff = 16;
constexpr int32_t kOneCodeOff = 32;
constexpr int32_t kNotANumber = 64;
constexpr int32_t kUnwritten = 128;
constexpr int32_t kWrong = kFarOff | kOneCodeOff | kNotANumber | kUnwritten;

constexpr std::array<std::pair<int32_t, Symptoms>, 4> kSymptoms{{
    {kFarOff, {Symptom::wrong_value}},
    {kOneCodeOff, {Symptom::wrong_value, Symptom::one_code_off}},
    {kNotANumber, {Symptom::wrong_value, Symptom::unexpected_nan}},
    {kUnwritten, {Symptom::unwritten}},
}};

// Conditions as whole numbers, which a compiler joins without branches.
using Flag = int64_t;
Flag flag(bool condition) { return condition ? -1 : 0; }

// What rounding makes of one output's brackets, mirrored so that its exact value is not negative.
struct RoundedEnds {
  double size;
  double error_bound;
  double outer_low;
  double inner_low;
  double inner_high;
  double outer_high;
  double got;
};

class Classifier {
 public:
  Classifier(const Encoding& encoding, ZeroSign zero_sign, const Strength& so_far, bool may_overflow)
      : spacing_(*encoding.format),
        largest_(max_value(*encoding.format)),
        ceiling_(encoding.overflow == Overflow::saturate || !encoding.format->has_nan() ? largest_
                                                                                        : kInfinity),
        least_normal_(power_of_two(encoding.format->min_exponent())),
        half_least_(magnitude_value(*encoding.format, 1) / 2),
        caught_above_(lowered(so_far.caught_above)),
        caught_below_(lowered(so_far.caught_below)),
        may_overflow_(flag(may_overflow)),
        is_narrow_(flag(encoding.format->bits() < kF16.bits())),
        has_signed_zero_(flag(zero_sign == ZeroSign::of_exact && encoding.format->has_negative_zero())) {}

  RoundedEnds ends_of(const Brackets& all, int64_t i, double got) const {
    const double sign = std::copysign(1.0, all.exact[i]);
    const auto ordered = [&](double low, double high) {
      return sign < 0 ? std::pair(-high, -low) : std::pair(low, high);
    };
    const auto [outer_low, outer_high] = ordered(all.outer_low[i], all.outer_high[i]);
    const auto [inner_low, inner_high] = ordered(all.inner_low[i], all.inner_high[i]);
    return {std::fabs(all.exact[i]), all.error_bound[i],  rounded(outer_low), rounded(inner_low),
            rounded(inner_high),     rounded(outer_high), got * sign};
  }

  // Returns the output's part in the strength, or 0 if the brackets leave that open.
  Flag strength_state(const RoundedEnds& ends) const {
    const Flag in_range =
        flag(ends.outer_low >= -largest_) & flag(ends.outer_high <= largest_) & flag(ends.size >= 0);
    const Flag pinned = flag(ends.outer_low == ends.outer_high) & ~may_overflow_;
    const Flag has_zero = flag(ends.inner_low <= 0) & flag(ends.inner_high >= 0);
    const Flag lacks_zero = flag(ends.outer_low > 0);
    const Flag rounds_to_zero = pinned | flag(ends.size + ends.error_bound <= half_least_);
    const Flag wrongly_zero = has_zero & ~pinned & flag(ends.size - ends.error_bound > half_least_);
    const Flag is_known = in_range & (pinned | may_overflow_ | flag(ends.inner_low < ends.inner_high)) &
                          ((lacks_zero & ~may_catch_less(ends)) | (has_zero & rounds_to_zero) | wrongly_zero);
    return is_known & (kSettled | (pinned & kPinned) | ((lacks_zero | wrongly_zero) & kNonzero) |
                       (wrongly_zero & kAcceptsZero));
  }

  Flag is_right(const RoundedEnds& ends) const {
    const Flag has_other_sign = has_signed_zero_ & flag(std::copysign(1.0, ends.got) < 0);
    return flag(ends.got >= ends.inner_low) & flag(ends.got <= ends.inner_high) & ~has_other_sign;
  }

  // Returns how the output is wrong, or 0 unless that and all of its symptoms are certain.
  Flag wrong_state(const RoundedEnds& ends) const {
    const double below = ends.outer_low - (ends.outer_low > 0 ? spacing_.inward(ends.outer_low)
                                                              : spacing_.outward(ends.outer_low));
    const double above = ends.outer_high + spacing_.outward(ends.outer_high);
    const Flag is_plain_zero = flag(ends.outer_low > 2 * least_normal_);
    const Flag is_inside = flag(ends.outer_high < largest_) & flag(ends.outer_low > -largest_);
    const Flag is_plain =
        (flag(ends.got != 0) | is_plain_zero) & (flag(std::fabs(ends.got) <= largest_) | is_inside);
    const Flag far_off = flag(ends.got < below) | flag(ends.got > above);
    const Flag one_off = (flag(ends.got == below) & flag(ends.inner_low == ends.outer_low)) |
                         (flag(ends.got == above) & flag(ends.inner_high == ends.outer_high));
    // A detour through f16 changes the code only near a tie.
    const Flag near_tie =
        flag(std::fabs(ends.got - ends.size) <=
             (spacing_.outward(ends.got) / 2) + (ends.size * 0x1p-10) + 0x1p-24 + ends.error_bound);
    const Flag is_special = (is_narrow_ & near_tie) | (has_signed_zero_ & flag(ends.outer_low <= 0));
    return is_plain & ~is_allowed_overflow(ends) &
           ((far_off & kFarOff) | (one_off & ~is_special & kOneCodeOff) |
            (flag(std::isnan(ends.got)) & kNotANumber));
  }

 private:
  // An output that only matches the least error so far changes nothing.
  static double lowered(double caught) { return (caught * (1 - 0x1p-30)) - 0x1p-51; }

  // Such an output is left unsettled, since it does not count as judged.
  Flag is_allowed_overflow(const RoundedEnds& ends) const {
    return may_overflow_ & ~flag(std::fabs(ends.got) <= largest_);
  }

  double rounded(double value) const {
    const double nearest = spacing_.nearest(value);
    const double capped = nearest > ceiling_ ? ceiling_ : nearest;
    return capped < -ceiling_ ? -ceiling_ : capped;
  }

  // Says whether the narrowest interval that fits would lower the caught error that StrengthMeter measures.
  Flag may_catch_less(const RoundedEnds& ends) const {
    const double most = ends.size + ends.error_bound;
    const double least = ends.size - ends.error_bound;
    const double above = ends.inner_high + (spacing_.outward(ends.inner_high) / 2) - most;
    const double below = least - (ends.inner_low - (spacing_.inward(ends.inner_low) / 2));
    return (flag(ends.inner_high < largest_) & flag(above < caught_above_ * most)) |
           flag(below < caught_below_ * most);
  }

  Spacing spacing_;
  double largest_;
  double ceiling_;
  double least_normal_;
  double half_least_;
  double caught_above_;
  double caught_below_;
  Flag may_overflow_;
  Flag is_narrow_;
  Flag has_signed_zero_;
};

int64_t count_with(const Run<int32_t>& states, int64_t count, int32_t bits) {
  return vectorized([&states, count, bits] {
    int32_t total = 0;
    for (int64_t i = 0; i < count; ++i) total += (states[i] & bits) != 0 ? 1 : 0;
    return total;
  });
}

bool has_valid_codes(const Tensor& tensor, int64_t first, int64_t count) {
  const Format& format = tensor.format();
  if (format.bits() % 8 == 0) return true;
  if (format.bytes() == 1) {
    std::byte used{};
    for (const std::byte code : tensor.bytes().subspan(first, count)) used |= code;
    return format.is_valid(std::to_integer<Code>(used));
  }
  Code used = 0;
  for (int64_t i = first; i < first + count; ++i) used |= tensor.code(i);
  return format.is_valid(used);
}

// These are the measures that OutputCheck::measure takes of one wrong output, for those of a whole run.
struct Measures {
  Run<double> error;
  Run<double> relative;
  Run<int32_t> bin;
  Run<int32_t> due;  // the highest right code, in a format of one byte

  void take(const Format& format, const Brackets& brackets, const Run<float>& got, const Run<int32_t>& states,
            int64_t count) {
    constexpr auto kNotFinite = static_cast<int32_t>(ErrorBins().size() - 1);
    const Spacing spacing(format);
    const double largest = max_value(format);
    const auto clamped = [largest](double value) { return std::min(std::max(value, -largest), largest); };
    vectorized([&, count, spacing, clamped] {
      for (int64_t i = 0; i < count; ++i) {
        const double exact = brackets.exact[i];
        const double off = std::fabs(got[i] - exact);
        const bool counts = (flag((states[i] & kWrong) != 0) & flag(off < kInfinity)) != 0;
        const double bound =
            std::max(brackets.inner_high[i] - exact, exact - brackets.inner_low[i]) + brackets.error_bound[i];
        const double ratio =
            std::fabs(got[i] - clamped(exact)) / (bound + (spacing.outward(clamped(exact)) / 2));
        const double share = off / std::fabs(exact);
        error[i] = counts ? off : 0;
        relative[i] = (flag(counts) & flag(share < kInfinity)) != 0 ? share : 0;
        const int32_t above = leading_bit(ratio * (1 - 0x1p-53)) + 1;
        bin[i] = off < kInfinity ? std::min(std::max(above, 0), kNotFinite - 1) : kNotFinite;
      }
    });
    if (format.bytes() != 1) return;
    const int least_exponent = format.min_exponent();
    const int fraction_bits = format.fraction_bits;
    const auto sign = static_cast<int32_t>(format.sign_mask());
    vectorized(
        [&, count, spacing, clamped, least_exponent, fraction_bits, sign, is_integer = format.is_integer()] {
          for (int64_t i = 0; i < count; ++i) {
            const double nearest = clamped(spacing.nearest(brackets.inner_high[i]));
            const double value = (states[i] & kWrong) != 0 ? nearest : 0;
            const int binades = std::max(leading_bit(value) - least_exponent, 0);
            const int32_t magnitude =
                static_cast<int32_t>(std::fabs(value) / spacing.outward(value)) + (binades << fraction_bits);
            const int32_t if_negative = is_integer ? (2 * sign) - magnitude : sign + magnitude;
            due[i] = value < 0 ? if_negative : magnitude;
          }
        });
  }
};

}  // namespace

bool RunCheck::can_settle(const OutputCheck& check) {
  const Format& format = *check.encoding_.format;
  return check.encoding_.rounding == Rounding::nearest_even && format.sign_bits != 0 &&
         (!format.is_integer() || format.bytes() == 1) && check.options_.ignored == nullptr;
}

// A sweep has long runs whose outputs all share one set. Halving finds where the set changes.
// NOLINTNEXTLINE(misc-no-recursion): it halves its range.
void RunCheck::check_columns(const Row& row, int64_t first, int64_t count) {
  constexpr int64_t kFewestToHalve = 16;
  const bool may_halve = count >= kFewestToHalve && check_.options_.ignored == nullptr;
  if (const std::optional<Extremes> ends =
          may_halve ? row.expected.extremes(row.i, first, count) : std::nullopt) {
    if (check_.passes_as_one(row.index + first, count, ends->front(), ends->back())) return;
    check_columns(row, first, count / 2);
    check_columns(row, first + (count / 2), count - (count / 2));
    return;
  }
  for (const int64_t end = first + count; first < end && !check_.is_settled();) {
    InterruptionCheck::run();
    const int64_t length = std::min(length_, end - first);
    length_ = std::min(2 * length_, kRun);
    check_run(row, first, length);
    first += length;
  }
}

void RunCheck::check_run(const Row& row, int64_t first, int64_t count) {
  const int64_t index = row.index + first;
  brackets_.may_overflow = false;
  if (!can_settle(check_) || !has_valid_codes(check_.output_.tensor, index, count) ||
      !row.expected.bracket(row.i, first, count, brackets_)) {
    for (int64_t at = 0; at < count; ++at) check_.add(index + at, row.expected.expect(row.i, first + at));
    return;
  }
  classify(index, 0, count);
  const auto for_each_unsettled = [&](auto visit) {
    for (int64_t left = count - count_with(states_, count, kSettled), at = 0; left > 0; --left, ++at) {
      while (states_[at] != 0) ++at;
      visit(at);
    }
  };
  for_each_unsettled([&](int64_t at) {
    if (row.expected.narrow(at, brackets_)) classify(index, at, at + 1);
  });
  if (count_with(states_, count, kWrong) > 0) reject_wrong(index, count);
  count_strength(count);
  for_each_unsettled([&](int64_t at) { check_.add(index + at, row.expected.expect(row.i, first + at)); });
}

void RunCheck::classify(int64_t index, int64_t begin, int64_t end) {
  const Output& output = check_.output_;
  // Below, an unwritten output passes for a NaN.
  if (brackets_.may_overflow && !output.unwritten.empty()) return states_.fill(0);
  decode_run(output.tensor, index + begin, end - begin, &got_[begin]);
  for (int64_t i = begin; !output.unwritten.empty() && i < end; ++i)
    got_[i] = output.unwritten[index + i] ? std::numeric_limits<float>::quiet_NaN() : got_[i];
  const Classifier classifier(check_.encoding_, zero_sign_, check_.meter_.strength(), brackets_.may_overflow);
  // Most runs are right, and the second loop is for those that are not.
  if (!check_.has_failed()) {
    vectorized([this, classifier, begin, end] {
      for (int64_t i = begin; i < end; ++i) {
        const RoundedEnds ends = classifier.ends_of(brackets_, i, got_[i]);
        states_[i] = static_cast<int32_t>(classifier.strength_state(ends) & classifier.is_right(ends));
      }
    });
    return;
  }
  vectorized([this, classifier, begin, end] {
    for (int64_t i = begin; i < end; ++i) {
      const RoundedEnds ends = classifier.ends_of(brackets_, i, got_[i]);
      const Flag strength = classifier.strength_state(ends);
      const Flag wrong = classifier.wrong_state(ends);
      states_[i] = static_cast<int32_t>((strength | wrong) & flag(strength != 0) &
                                        (classifier.is_right(ends) | flag(wrong != 0)));
    }
  });
  for (int64_t i = begin; !output.unwritten.empty() && i < end; ++i)
    states_[i] ^= output.unwritten[index + i] && states_[i] != 0 ? kNotANumber | kUnwritten : 0;
}

void RunCheck::count_strength(int64_t count) {
  const auto with = [&](int32_t bit) { return count_with(states_, count, bit); };
  check_.meter_.add(Strength{with(kSettled), with(kPinned), with(kNonzero), with(kAcceptsZero)});
}

void RunCheck::reject_wrong(int64_t index, int64_t count) {
  for (const auto& [bit, symptoms] : kSymptoms) {
    int64_t wrong = count_with(states_, count, bit);
    if (wrong == 0) continue;
    OutputCheck::Finding& finding = check_.finding_of(symptoms);
    // An example needs its very set.
    for (int64_t i = 0, left = wrong - Verdict::kExamplesPerFinding;
         finding.wants_example && wrong > left && i < count; ++i) {
      if ((states_[i] & bit) == 0) continue;
      states_[i] = 0;
      --wrong;
    }
    finding.count += wrong;
    check_.verdict_.wrong += wrong;
  }
  Measures measures;
  const Format& format = *check_.encoding_.format;
  measures.take(format, brackets_, got_, states_, count);
  const auto largest_of = [count](const Run<double>& values, double least) {
    return vectorized(
        [&values, count, least] { return max_in_lanes(count, least, [&](int64_t i) { return values[i]; }); });
  };
  Verdict& verdict = check_.verdict_;
  verdict.largest_error = largest_of(measures.error, verdict.largest_error);
  verdict.largest_relative_error = largest_of(measures.relative, verdict.largest_relative_error);
  WrongOutputs& tallies = check_.wrong_;
  const bool has_short_codes = format.bytes() == 1;
  for (int64_t first = 0; first < count; first += Marks::kWordBits) {
    const uint64_t marks = vectorized([this, first, length = std::min(Marks::kWordBits, count - first)] {
      uint64_t word = 0;
      for (int64_t i = 0; i < length; ++i)
        word |= uint64_t{(states_[first + i] & kWrong) != 0 ? 1U : 0U} << i;
      return word;
    });
    if (marks != 0) check_.marks().add_word(index + first, marks);
    for (uint64_t rest = marks; rest != 0; rest &= rest - 1) {
      const int64_t i = first + std::countr_zero(rest);
      ++tallies.errors[measures.bin[i]];
      if (has_short_codes) ++tallies.by_expected_code[measures.due[i]];
    }
  }
}

}  // namespace fpconform
