#include "engine/run/time_budget.h"

#include <fmt/format.h>

#include <utility>

#include "engine/run/shards.h"
#include "framework/error.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

// A case starts only if it would still fit when it took this many times as long as expected.
constexpr double kMarginOfTime = 2;
// The clock and the scheduler make shorter times mean nothing.
constexpr double kLeastSeconds = 1e-5;
// A case whose id shows no shape is built to learn its size, once it would be the best at this size.
constexpr int64_t kUsualLeastSteps = 256;
// The smoke tier holds the cases that find most for their size, and the full tier mostly repeats the others.
constexpr std::array kWorthOfTier{2.0, 1.0, 0.5};
// Nearly every case is the first of its generator in its family, so that says least.
constexpr std::array kWorthOfTrait{1.0, 1.0, 1.0, 1.0, 0.1};

// Returns the id up to its slash of this number.
std::string_view first_parts_of(std::string_view id, int count) {
  size_t end = 0;
  for (int part = 0; part < count && end != std::string_view::npos; ++part) end = id.find('/', end + 1);
  return id.substr(0, end);
}

Workload workload_with(const Case& test, int64_t steps_of_part) {
  const double launches = static_cast<double>(test.parts) * test.launches;
  return {launches, launches * static_cast<double>(steps_of_part)};
}

}  // namespace

std::chrono::seconds parse_duration(std::string_view what, std::string_view text) {
  constexpr std::string_view kUnits = "smhd";
  constexpr std::array<int64_t, 4> kSeconds{1, 60, 3600, 86400};
  std::string digits = normalized(text);
  const size_t unit = digits.empty() ? std::string_view::npos : kUnits.find(digits.back());
  if (unit != std::string_view::npos) digits.pop_back();
  try {
    return std::chrono::seconds(parse_integer("", digits, 1, 100'000) *
                                (unit == std::string_view::npos ? 1 : kSeconds[unit]));
  } catch (const UsageError&) {
    throw UsageError(fmt::format("{} is '{}': use a whole number up to 100000 with s, m, h or d, such as 30m",
                                 what, text));
  }
}

// The fit is that of least squares on relative errors, since times span many orders of magnitude.
void SpeedModel::add(const Workload& workload, double seconds) {
  seconds = std::max(seconds, kLeastSeconds);
  const double launches = workload.launches / seconds;
  const double steps = workload.steps / seconds;
  ++count_;
  launches_ += launches;
  steps_ += steps;
  launches_squared_ += launches * launches;
  steps_squared_ += steps * steps;
  launches_by_steps_ += launches * steps;
  if (workload.steps >= most_steps_) {
    most_steps_ = workload.steps;
    seconds_of_largest_ = seconds;
  }
  const double determinant = (launches_squared_ * steps_squared_) - (launches_by_steps_ * launches_by_steps_);
  const double per_launch = (launches_ * steps_squared_) - (steps_ * launches_by_steps_);
  const double per_step = (steps_ * launches_squared_) - (launches_ * launches_by_steps_);
  if (determinant > 1e-3 * launches_squared_ * steps_squared_) {
    // A cost that is lost in the noise may come out negative. It is then taken as tiny beside the other.
    per_launch_ = std::max(per_launch, per_step);
    per_step_ = std::max(per_step, per_launch * 1e-9);
  }
  // The two now have their proportion, which cases of about one size cannot change. This fits their level.
  const double factor =
      ((per_launch_ * launches_) + (per_step_ * steps_)) /
      ((per_launch_ * per_launch_ * launches_squared_) + (2 * per_launch_ * per_step_ * launches_by_steps_) +
       (per_step_ * per_step_ * steps_squared_));
  per_launch_ *= factor;
  per_step_ *= factor;
}

double SpeedModel::likely_seconds(const Workload& workload) const {
  return (per_launch_ * workload.launches) + (per_step_ * workload.steps);
}

double SpeedModel::most_seconds(const Workload& workload) const {
  if (is_empty()) return 0;
  const double beyond = workload.steps > most_steps_ ? seconds_of_largest_ * workload.steps / most_steps_ : 0;
  return std::max(kMarginOfTime * likely_seconds(workload), beyond);
}

CaseQueue::CaseQueue(std::span<const Case> cases, uint64_t seed) : cases_(cases), seed_(seed) {
  std::map<std::pair<size_t, std::string>, size_t> places;
  for (const Case& test : cases) {
    const std::string_view operation = first_parts_of(test.id, 1);
    const std::string_view stem = test.file.empty() ? test.stem() : test.id;
    const std::array<std::string, kTraits> names{
        std::string(operation), std::string(first_parts_of(test.id, 2)),
        std::string(stem.substr(0, stem.rfind('/'))), fmt::format("{} {}", operation, test.aim.name),
        std::string(stem)};
    const int64_t steps = steps_shown_by_id(test);
    Entry& entry = entries_.emplace_back(
        Entry{{}, &speeds_[operation], workload_with(test, steps > 0 ? steps : kUsualLeastSteps), steps > 0});
    for (size_t trait = 0; trait < kTraits; ++trait)
      entry.traits[trait] = places.try_emplace({trait, names[trait]}, places.size()).first->second;
  }
  times_run_.resize(places.size());
}

// A trait is worth much until a case with it has run, and then quickly less.
double CaseQueue::worth_of(size_t index) const {
  const Entry& entry = entries_[index];
  double breadth = 0;
  for (size_t trait = 0; trait < kTraits; ++trait) {
    const auto turn = static_cast<double>(times_run_[entry.traits[trait]] + 1);
    breadth += kWorthOfTrait[trait] / (turn * turn);
  }
  return breadth * kWorthOfTier[static_cast<size_t>(cases_[index].aim.tier)] /
         speed_of(entry).likely_seconds(entry.workload);
}

void CaseQueue::measure(size_t index) {
  Entry& entry = entries_[index];
  if (std::exchange(entry.is_sized, true)) return;
  const Problem problem = cases_[index].problem(seed_, 0);
  const int64_t terms =
      find_operation(problem.op).uses_accumulator ? problem.inputs.front().spec().columns() : 1;
  entry.workload = workload_with(cases_[index], problem.find_output("out")->size() * terms);
}

void CaseQueue::rank_all() {
  ranking_ = {};
  for (size_t index = 0; index < entries_.size(); ++index) {
    if (!entries_[index].is_taken) ranking_.emplace(worth_of(index), -static_cast<int64_t>(index));
  }
  timed_when_ranked_ = timed_;
}

// Breadth only ever falls, so a case whose fresh worth beats the others' old ones is the best. Speeds may
// move either way, so all cases are ranked anew whenever half as many again have been timed.
std::optional<size_t> CaseQueue::best_within(double seconds_left) {
  if (seconds_left <= 0) return std::nullopt;
  if (2 * timed_ > 3 * timed_when_ranked_) rank_all();
  while (!ranking_.empty() || timed_ > timed_when_ranked_) {
    // A case that was passed over may fit after all, by what has been learned since.
    if (ranking_.empty()) {
      rank_all();
      continue;
    }
    const int64_t negated = ranking_.top().second;
    const auto index = static_cast<size_t>(-negated);
    ranking_.pop();
    Entry& entry = entries_[index];
    if (entry.is_taken || speed_of(entry).most_seconds(entry.workload) > seconds_left) continue;
    const bool was_sized = entry.is_sized;
    measure(index);
    if (const double worth = worth_of(index);
        !was_sized || (!ranking_.empty() && worth < ranking_.top().first)) {
      ranking_.emplace(worth, negated);
      continue;
    }
    entry.is_taken = true;
    return index;
  }
  return std::nullopt;
}

std::optional<size_t> CaseQueue::take(double seconds_left) {
  std::optional<size_t> best = best_within(seconds_left);
  // Without this, a run that is resumed under the same budget could stay where it is for ever.
  if (!std::exchange(has_been_asked_, true) && !best) {
    rank_all();
    best = best_within(kInfinity);
  }
  return best;
}

void CaseQueue::learn(size_t index, const Result& result) {
  Entry& entry = entries_[index];
  entry.is_taken = true;
  // A case that was declined adds no breadth, and says nothing of the pace.
  if (result.status == Status::unsupported || result.status == Status::skipped) return;
  for (const size_t trait : entry.traits) ++times_run_[trait];
  // A crash may come at once, whatever the case's size is.
  if (result.status == Status::crash) return;
  measure(index);
  entry.speed->add(entry.workload, result.seconds);
  overall_speed_.add(entry.workload, result.seconds);
  ++timed_;
}

}  // namespace fpconform
