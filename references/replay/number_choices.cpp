#include "references/replay/number_choices.h"

#include <fmt/format.h>

#include <cmath>

#include "framework/error.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// No reach is this many times the largest error of a round. Most numbers are further than that from any
// boundary, and need no Deviations.
constexpr double kBeyondAnyReach = 32;

}  // namespace

double cast_plain(double value, const Format& format) {
  if (format.is_codebook())
    throw UsageError(fmt::format("nothing is rounded to the codebook {}", format.name));
  if (std::isnan(value)) return format.has_nan() ? value : 0;
  if (std::isinf(value) && format.has_infinity()) return value;
  return decode(format, nearest_code(std::clamp(value, min_value(format), max_value(format)), format));
}

double largest_error(const Replays& replays, double exact) {
  double largest = 0;
  for (const double each : replays) {
    if (std::isfinite(each - exact)) largest = std::max(largest, std::fabs(each - exact));
  }
  return largest;
}

template <class Rounder>
ReplayedNumber NumberChoices::threshold(const ReplayedNumber& a, Rounder rounder) {
  ReplayedNumber result = steps_.result_of(NumberTag::choice, a, {});
  Replays replays = steps_.replays_of(a);
  result.exact = rounder(a.exact);
  result.is_smooth = false;
  if (a.id == 0) result.id = 0;
  const double bound = kBeyondAnyReach * largest_error(replays, a.exact);
  if (rounder(a.exact - bound) == rounder(a.exact + bound)) {
    result.replays.fill(result.exact);
    return result;
  }
  if (a.is_smooth) {
    Deviations deviations({a.exact}, 1);
    int replay = steps_.first_replay();
    for (double& each : replays) deviations.add_or_push({&each, 1}, replay++);
  }
  std::ranges::transform(replays, result.replays.begin(), rounder);
  return result;
}

ReplayedNumber NumberChoices::cast(const ReplayedNumber& a, const Format& format) {
  ReplayedNumber result = threshold(a, [&](double value) { return cast_plain(value, format); });
  result.has_fraction = !format.is_whole();
  return result;
}

ReplayedNumber NumberChoices::to_whole(PlainFunction rounding, const ReplayedNumber& a) {
  ReplayedNumber result = threshold(a, [=](double value) { return rounding(value, 0); });
  result.has_fraction = false;
  return result;
}

double NumberChoices::reach_of(const ReplayedNumber& number, const Replays& replays) const {
  // A code that has flipped upstream can put a number further off than any plain replay did.
  const double largest = largest_error(replays, number.exact);
  if (!number.is_smooth || largest == 0) return largest;
  Deviations deviations({number.exact}, 1);
  int replay = steps_.first_replay();
  for (const double& each : replays) {
    if (!pushes_choices(replay++)) deviations.add({&each, 1});
  }
  return std::max(deviations.reach().front(), largest);
}

double NumberChoices::place_of(const ReplayedNumber& number, const Replays& replays) const {
  if (!turn_) return number.exact;
  // Only the low bits of an id are the same in every process.
  const uint64_t bits = scrambled((static_cast<uint64_t>(*turn_) << 32) + static_cast<uint32_t>(number.id));
  // The last replays of a round are those that push codes.
  if (!number.is_smooth) return replays[replays.size() - 1 - (bits % 4)];
  return number.exact + (reach_of(number, replays) * ((0x1p-52 * static_cast<double>(bits >> 11)) - 1));
}

std::partial_ordering NumberChoices::order_of(const ReplayedNumber& a, const ReplayedNumber& b,
                                              bool& is_open) {
  const Replays left = steps_.replays_of(a);
  const Replays right = steps_.replays_of(b);
  const double gap = std::fabs(a.exact - b.exact);
  const double errors = largest_error(left, a.exact) + largest_error(right, b.exact);
  if (a.id == b.id || errors == 0 || !(gap <= kBeyondAnyReach * errors)) return a.exact <=> b.exact;
  is_open = is_open || gap <= reach_of(a, left) + reach_of(b, right);
  return place_of(a, left) <=> place_of(b, right);
}

std::partial_ordering NumberChoices::compare(const ReplayedNumber& a, const ReplayedNumber& b) {
  has_looked_for_extreme_ = has_looked_for_extreme_ || (a.id == b.id && a.id != 0);
  if (steps_.has_underflowed() && a.exact == 0 && b.exact == 0 && a.is_smooth && b.is_smooth && a.id != b.id)
    has_lost_order_ = true;
  return order_of(a, b, is_open_);
}

ReplayedNumber NumberChoices::extreme(const ReplayedNumber& a, const ReplayedNumber& b, double sign) {
  const std::partial_ordering order = order_of(a, b, has_open_extreme_);
  const bool takes_b = sign > 0 ? std::is_lt(order) : std::is_gt(order);
  const ReplayedNumber& chosen = takes_b ? b : a;
  ReplayedNumber result = steps_.result_of(NumberTag::choice, a, b);
  const Replays left = steps_.replays_of(a);
  const Replays right = steps_.replays_of(b);
  for (size_t i = 0; i < left.size(); ++i)
    result.replays[i] = sign * left[i] < sign * right[i] ? right[i] : left[i];
  result.exact = chosen.exact;
  result.is_smooth = a.is_smooth || b.is_smooth;
  // With the chosen number's id, the result is equal to that one in every turn.
  if (chosen.id != 0 || (a.id == 0 && b.id == 0)) result.id = chosen.id;
  return result;
}

double NumberChoices::read(const ReplayedNumber& a) {
  const Replays replays = steps_.replays_of(a);
  if (a.is_smooth || largest_error(replays, a.exact) == 0) return a.exact;
  is_open_ = true;
  return place_of(a, replays);
}

}  // namespace fpconform
