#include "references/check/limits.h"

#include <map>
#include <numeric>

#include "framework/interruption.h"
#include "framework/parallel.h"
#include "references/check/excess.h"

namespace fpconform {
namespace {

// Times the largest of the replays.
constexpr double kSingleFactor = 8;
constexpr double kSizeFactor = 3;
constexpr double kDriftFactor = 1.5;
// Standard deviations of the replays.
constexpr double kDeviations = 12;
// Times the unseen loss.
constexpr double kUnseenFactor = 4;
constexpr size_t kLeastGroup = 8;
// Stands for the error of a replay that overflowed.
constexpr double kHugeError = 1e6;

double sum_of_products(std::span<const double> left, std::span<const double> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

double root_mean_square(std::span<const double> values, size_t count) {
  return std::sqrt(sum_of_products(values, values) / static_cast<double>(std::max<size_t>(count, 1)));
}

}  // namespace

double f32_slack(int64_t terms) { return 0x1p-24 * (16 + (4 * std::sqrt(static_cast<double>(terms)))); }

void GroupTest::Spread::add(double value, int number) {
  if (number >= kWholeReplays) return;
  const double step = value - mean;
  mean += step / (number + 1);
  squares += step * (value - mean);
}

double GroupTest::Spread::deviation() const { return std::sqrt(squares / (kWholeReplays - 1)); }

double GroupTest::Pattern::of(std::span<const double> errors) const {
  return sum_of_products(weights, errors);
}

void GroupTest::Pattern::add(const ReplayErrors& errors, std::span<const double> excesses, int number) {
  const double value = of(errors.totals);
  // A kernel that splits the sum elsewhere may keep what the segments of one sign lose, and no more.
  double below = value;
  double above = value;
  // Neighbouring segments drift alike, so their differences hold the noise alone.
  double differences = 0;
  std::optional<double> last;
  for (const std::vector<double>& segment : errors.segments) {
    if (segment.empty()) continue;
    const double loss = of(segment);
    (loss > 0 ? below : above) -= loss;
    if (last) differences += (loss - *last) * (loss - *last);
    last = loss;
  }
  // Rounding can hide the errors of one sign more than those of the other.
  const double seen = of(excesses);
  least = std::min({least, below, seen});
  most = std::max({most, above, seen});
  if (!only_drifts) scatter = std::max(scatter, std::sqrt(differences / 2));
  spread.add(value, number);
}

double GroupTest::Pattern::share(std::span<const double> excesses) const {
  const double value = of(excesses);
  if (value == 0) return 0;
  const double noise =
      std::max({kDeviations * spread.deviation(), kSingleFactor * scatter, kUnseenFactor * unseen});
  return std::fabs(value) / ((kDriftFactor * (value < 0 ? -least : most)) + steady + noise);
}

GroupTest::GroupTest(std::unique_ptr<Replayer> replayer, const Encoding& encoding,
                     std::vector<std::optional<Rounded>> got)
    : replayer_(std::move(replayer)),
      encoding_(encoding),
      got_(std::move(got)),
      proportional_sets_(got_.size()),
      per_norm_(got_.size()),
      excesses_(got_.size()),
      largest_(got_.size()) {
  std::vector<double> exact(got_.size());
  std::map<float, size_t> numbers;
  for (size_t i = 0; i < got_.size(); ++i) {
    const Truth& truth = replayer_->truths[i];
    const std::optional<Rounded>& output = got_[i];
    if (!output || !takes_part(truth)) continue;
    members_.push_back(i);
    per_norm_[i] = 1 / truth.norm;
    excesses_[i] = excess_of(*output, truth, encoding);
    // Where the terms cancel, what is left of the sum is noise. It has no slope, and tells no proportional
    // sets apart.
    if (std::fabs(truth.exact) > truth.slack) exact[i] = truth.exact / truth.norm;
    proportional_sets_[i] =
        numbers.try_emplace(static_cast<float>(1 + truth.proportion_key), numbers.size()).first->second;
  }
  slope_ = pattern_of(exact);
  truncation_ = pattern_of(excesses_of(std::vector<double>(got_.size()), Rounding::toward_zero));
  if (members_.empty()) return;
  // A loss that no replay makes is rare, so it strikes a few proportional sets at most.
  const double share = std::ranges::max(sums_over_proportional_sets([](size_t) { return 1; })) / count();
  unseen_size_ = replayer_->unseen * std::sqrt(std::min(1.0, kUnseenFactor * share));
}

template <class Term>
std::vector<double> GroupTest::sums_over_proportional_sets(Term term) const {
  std::vector<double> sums(members_.size());
  for (const size_t i : members_) sums[proportional_sets_[i]] += term(i);
  return sums;
}

GroupTest::Pattern GroupTest::pattern_of(const std::vector<double>& errors) const {
  Pattern pattern{errors, replayer_->only_drifts};
  for (const size_t i : members_) pattern.weights[i] *= replayer_->truths[i].trust;
  const double squares = pattern.of(errors);
  if (squares == 0) return pattern;
  for (double& weight : pattern.weights) weight /= squares;
  for (const double weight :
       sums_over_proportional_sets([&](size_t i) { return std::fabs(pattern.weights[i]); })) {
    pattern.steady += weight * replayer_->last_place;
    pattern.unseen += weight * weight;
  }
  pattern.unseen = std::sqrt(pattern.unseen) * replayer_->unseen;
  return pattern;
}

std::vector<double> GroupTest::excesses_of(std::span<const double> errors, Rounding rounding) const {
  std::vector<double> excesses(errors.size());
  for (const size_t i : members_) {
    const Truth& truth = replayer_->truths[i];
    excesses[i] =
        excess_of(round_unbounded(truth.exact + (errors[i] * truth.norm), *encoding_.format, rounding), truth,
                  encoding_);
  }
  return excesses;
}

void GroupTest::to_shares(std::vector<double>& errors) const {
  for (size_t i = 0; i < errors.size(); ++i) {
    const double share = per_norm_[i] == 0 ? 0 : errors[i] * per_norm_[i];
    errors[i] = std::fabs(share) < kHugeError ? share : kHugeError;
  }
}

void GroupTest::add_replay(ReplayErrors errors) {
  to_shares(errors.totals);
  // Each of these is the square of the error that the segments would come to if none cancelled another.
  std::vector<double> squares(errors.totals.size());
  for (std::vector<double>& segment : errors.segments) {
    to_shares(segment);
    for (size_t i = 0; i < segment.size(); ++i) squares[i] += segment[i] * segment[i];
  }
  for (const size_t i : members_)
    largest_[i] = std::max({largest_[i], std::fabs(errors.totals[i]), std::sqrt(squares[i])});
  const double size = root_mean_square(errors.totals, members_.size());
  largest_size_ = std::max(largest_size_, size);
  sizes_.add(size, replays_);
  double of_all = 0;
  for (const double of_set : sums_over_proportional_sets([&](size_t i) { return squares[i] / count(); })) {
    largest_size_of_a_set_ = std::max(largest_size_of_a_set_, std::sqrt(of_set));
    of_all += of_set;
  }
  largest_size_ = std::max(largest_size_, std::sqrt(of_all));
  const std::vector<double> excesses = excesses_of(errors.totals, encoding_.rounding);
  slope_.add(errors, excesses, replays_);
  truncation_.add(errors, excesses, replays_);
  ++replays_;
}

void GroupTest::replay_up_to(int wanted, bool in_threads) {
  const int64_t threads = in_threads ? thread_count() : 1;
  while (replays_ < wanted) {
    InterruptionCheck::run();
    std::vector errors(static_cast<size_t>(std::min<int64_t>(wanted - replays_, 2 * threads)),
                       ReplayErrors(0, 1));
    in_parallel(std::ssize(errors), threads,
                [&](int64_t i, int64_t) { errors[i] = replayer_->replay(replays_ + static_cast<int>(i)); });
    for (ReplayErrors& each : errors) add_replay(std::move(each));
  }
}

Measurement GroupTest::measure(std::span<const double> excesses) const {
  Measurement result;
  for (const size_t i : members_) {
    const double share =
        std::fabs(excesses[i]) / ((kSingleFactor * largest_[i]) + (kUnseenFactor * replayer_->unseen));
    if (share > result.share) result = {share, i};
  }
  if (members_.size() < kLeastGroup) return result;
  // A group in which one proportional set has all the error is one output, and gets the factor of one.
  const double noise =
      std::max(kDeviations * sizes_.deviation(), (kSingleFactor - kSizeFactor) * largest_size_of_a_set_);
  const double size = root_mean_square(excesses, members_.size()) /
                      ((kSizeFactor * largest_size_) + noise + (kUnseenFactor * unseen_size_));
  result.share = std::max({result.share, size, slope_.share(excesses), truncation_.share(excesses)});
  return result;
}

std::vector<double> GroupTest::excesses_at(double factor) const {
  std::vector<double> errors(got_.size());
  for (const size_t i : members_)
    errors[i] = (factor - 1) * replayer_->truths[i].exact / replayer_->truths[i].norm;
  return excesses_of(errors, encoding_.rounding);
}

double GroupTest::excess_size() const { return root_mean_square(excesses_, members_.size()); }

double GroupTest::excess_size_at(double factor) const {
  return root_mean_square(excesses_at(factor), members_.size());
}

double GroupTest::fitted_factor() const {
  double slope = 0;
  for (const size_t i : members_) {
    const Truth& truth = replayer_->truths[i];
    const Rounded got = got_[i].value_or(Rounded{});
    const double value = magnitude_value(*encoding_.format, got.magnitude) * (got.negative ? -1 : 1);
    slope += slope_.weights[i] * (value - truth.exact) / truth.norm;
  }
  return 1 + slope;
}

}  // namespace fpconform
