#include "references/replay/replayed_output.h"

#include <cmath>

#include "references/check/builders.h"
#include "references/numerics/rounding.h"
#include "references/numerics/runs.h"
#include "references/replay/step_errors.h"

namespace fpconform {
namespace {

// The first replays only weigh the outputs. The groups' limits come from the others, which know as little
// about those weights as the kernel does.
constexpr int kWeighingReplays = 4;
// More replays never move a limit this far.
constexpr double kGrossShare = 4;
// A flipped code can put a few outputs far off before a replay has flipped it.
constexpr double kGrossShareOfOutputs = 0.02;

}  // namespace

ReplayedOutput::ReplayedOutput(const Tensor& got, std::vector<double> exact, ReplayedTraits traits)
    : got_(got), traits_(std::move(traits)), deviations_(std::move(exact), got.spec().columns()) {}

// Returns the least error that a kernel must have made before it rounded to `got`, with its sign. The
// output's own rounding can therefore raise no alarm.
double ReplayedOutput::excess(double got, double exact) const {
  const double error = got - exact;
  const Spacing spacing(got_.format());
  const double rounding =
      (std::fabs(exact) < std::fabs(got) ? spacing.inward(got) : spacing.outward(got)) / 2;
  return std::copysign(std::max(std::fabs(error) - rounding, 0.0), error);
}

void ReplayedOutput::add_replay(std::span<const double> values) {
  if (groups_) {
    // The groups see the kernel's outputs with their own rounding, so a replay's get one too. It is on a
    // shifted grid, since the real one might round all replays alike, and the kernel the other way.
    constexpr int kUnusedReplays = 1000;
    rounded_.assign(values.begin(), values.end());
    if (!traits_.is_discrete && got_.format().is_signed_float())
      StepErrors(usual_choices(), kUnusedReplays + replays())
          .round(rounded_, StepKind::scaled_operand, got_.format(), 0);
    groups_->add(rounded_);
  }
  deviations_.add(values);
  if (deviations_.replays() != kWeighingReplays) return;
  // An output weighs by its legal errors, its own rounding among them.
  std::vector<double> weights = deviations_.deviations();
  const std::span exact = deviations_.exact();
  for (size_t i = 0; i < weights.size(); ++i) {
    const double rounding = got_.format().is_integer() ? 0.25 : Spacing(got_.format()).outward(exact[i]) / 4;
    const double usual = std::sqrt((weights[i] * weights[i]) + (rounding * rounding));
    // An output that no error reaches has one right value, and would only dilute its groups.
    weights[i] = usual < kInfinity && (weights[i] > 0 || traits_.is_discrete) ? 1 / usual : 0;
  }
  groups_.emplace(got_.spec().shape, deviations_.exact(), std::move(weights));
}

void ReplayedOutput::add_alternative(std::span<const double> values) {
  const int64_t columns = got_.spec().columns();
  alternatives_.resize(values.size());
  rows_.resize(values.size() / static_cast<size_t>(columns));
  for (int64_t first = 0; first < got_.size(); first += columns)
    add_alternative_row(values.subspan(static_cast<size_t>(first), static_cast<size_t>(columns)), first);
}

void ReplayedOutput::add_alternative_row(std::span<const double> values, int64_t first) {
  const std::span exact = deviations_.exact().subspan(static_cast<size_t>(first), values.size());
  const std::span reach = deviations_.reach().subspan(static_cast<size_t>(first), values.size());
  const auto size_of = [](std::span<const double> row) {
    const auto square = [&](int64_t j) { return std::isfinite(row[j]) ? row[j] * row[j] : 0; };
    return std::sqrt(sum_in_lanes(std::ssize(row), square) / static_cast<double>(row.size()));
  };
  // The other choice has not been replayed. Its errors are taken to be like those of the rest of its row.
  const double usual = size_of(reach);
  const double usual_value = std::max(size_of(exact), 0x1p-200);
  const double growth = std::max(1.0, size_of(values) / usual_value);
  double signature = 0;
  bool matches = true;
  for (int64_t j = 0; j < std::ssize(values); ++j) {
    const double difference = values[j] - exact[j];
    if (!(std::fabs(difference) > reach[j] / 1024) || !std::isfinite(difference)) continue;
    signature += std::fabs(difference) * std::sqrt(static_cast<double>(j + 2));
    const double margin =
        traits_.is_discrete
            ? 0
            : std::max(reach[j], 2 * usual * std::max(growth, std::fabs(values[j]) / usual_value));
    const bool is_near = std::fabs(excess(got_.value(first + j), values[j])) <= margin;
    matches = matches && is_near;
    // The numbers between two right indices are not right.
    if (traits_.is_discrete && !is_near) continue;
    Interval& hull = alternatives_[first + j];
    hull = {std::min(hull.low, difference - margin), std::max(hull.high, difference + margin)};
  }
  if (signature == 0) return;
  OpenRow& row = rows_[first / std::ssize(values)];
  const bool is_another = row.signature != 0 && std::fabs(signature - row.signature) > 0x1p-20 * signature;
  row = {signature, row.counts || matches || is_another};
}

ReplayedOutput::Interval ReplayedOutput::allowed_errors(int64_t index, double reach) const {
  const Interval own = traits_.is_discrete
                           ? Interval{deviations_.least_error(index), deviations_.most_error(index)}
                           : Interval{-reach, reach};
  if (!has_alternative(index)) return own;
  return {std::min(own.low, alternatives_[index].low), std::max(own.high, alternatives_[index].high)};
}

Expectation ReplayedOutput::expect(int64_t index, double reach) const {
  const Format& format = got_.format();
  const Encoding encoding{&format};
  const double exact = deviations_.exact()[index];
  if (!traits_.unwritten.empty() && traits_.unwritten[index])
    return {Acceptance::anything(format), kNan, 0, Unjudged::as_padding};
  if (!std::isfinite(exact)) {
    if (deviations_.has_strayed(index) || !format.has_nan()) return Expectation::anything(format, exact);
    Acceptance set = accept_rounded(exact, encoding, usual_choices());
    if (traits_.is_discrete) return {set, exact};
    if (std::isnan(exact)) set = set | Acceptance::any_nonfinite(format);
    if (std::isnan(exact) && traits_.nan_may_be_zero)
      set = (set | Acceptance::only(0)).with_either_zero(format);
    return {set, exact, 0, std::isnan(exact) ? Unjudged::always : Unjudged::never};
  }
  if (traits_.is_discrete && has_alternative(index)) {
    const double chosen = got_.value(index);
    return {accept_between(chosen, chosen, encoding), chosen};
  }
  const auto [low, high] = allowed_errors(index, reach);
  const Expectation expected{accept_between(exact + low, exact + high, encoding).with_either_zero(format),
                             exact, std::max(-low, high)};
  return deviations_.has_strayed(index) ? expected.or_nonfinite(Acceptance::any_nonfinite(format)) : expected;
}

OutputReference ReplayedOutput::reference() {
  const std::span reach = deviations_.reach();
  PointwiseRules rules{.expect = [this, reach](int64_t index) { return expect(index, reach[index]); }};
  if (!got_.format().is_integer()) {
    rules.bracket = [this, reach](int64_t index, int64_t count, Brackets& brackets) {
      for (int64_t i = 0; i < count; ++i) {
        const double exact = deviations_.exact()[index + i];
        const auto [low, high] = allowed_errors(index + i, reach[index + i]);
        const bool is_plain = low == -high && std::isfinite(exact) && !deviations_.has_strayed(index + i);
        brackets.set(i, is_plain ? exact : kNan, 0, high, high);
      }
      return true;
    };
  }
  return pointwise(got_.spec(), {&got_.format()}, std::move(rules));
}

ReplayedStanding ReplayedOutput::standing() {
  const std::span exact = deviations_.exact();
  const std::span reach = deviations_.reach();
  std::vector<double> errors(exact.size());
  ReplayedStanding standing;
  int64_t far_off = 0;
  Run<float> values;
  for (int64_t i = 0; i < got_.size(); ++i) {
    if (i % kRun == 0) decode_run(got_, i, std::min(kRun, got_.size() - i), values.data());
    if (!std::isfinite(exact[i]) || has_alternative(i)) continue;
    const double got =
        got_.format().bytes() == 4 && got_.format().is_integer() ? got_.value(i) : values[i % kRun];
    const double error = std::isfinite(got) ? excess(got, exact[i]) : 0;
    errors[i] = std::isfinite(got) ? got - exact[i] : 0;
    if (error == 0) continue;
    const auto [low, high] = allowed_errors(i, reach[i]);
    const double share = std::fabs(error / (error < 0 ? low : high));
    standing.share = std::max(standing.share, share);
    far_off += share > kGrossShare ? 1 : 0;
  }
  if (groups_) standing.group = groups_->measure(errors);
  standing.share = std::max(standing.share, standing.group.share);
  standing.is_gross =
      static_cast<double>(far_off) > kGrossShareOfOutputs * static_cast<double>(got_.size()) ||
      (far_off == 0 && standing.group.share > kGrossShare);
  return standing;
}

double ReplayedOutput::caught_by_slope(double sign) const {
  constexpr int64_t kSample = 509;
  constexpr double kMargin = 1.3;
  const double limit = groups_ && !traits_.is_discrete ? kMargin * groups_->limit_of_slope() : kInfinity;
  if (!groups_ || !(limit < 1)) return kInfinity;
  const std::span exact = deviations_.exact();
  const int64_t count = std::min(kSample, got_.size());
  const auto slope_at = [&, &groups = *groups_](double error) {
    double products = 0;
    double energy = 0;
    for (int64_t taken = 0; taken < count; ++taken) {
      const int64_t i = taken * got_.size() / count;
      const double value = exact[i] * groups.weight(i);
      const double got = round_to(exact[i] * (1 + (sign * error)), got_.format());
      if (!std::isfinite(value + got)) continue;
      energy += value * value;
      if (!has_alternative(i)) products += (got - exact[i]) * groups.weight(i) * value;
    }
    return sign * products / energy;
  };
  // The rounding of the outputs can hide a part of a small error.
  constexpr int kMostSteps = 100;
  double error = limit;
  for (int step = 0; step < kMostSteps && error < 1; ++step) {
    if (slope_at(error) > limit) return error;
    error *= 1.25;
  }
  return kInfinity;
}

}  // namespace fpconform
