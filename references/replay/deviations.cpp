#include "references/replay/deviations.h"

#include <cmath>

#include "framework/tensor.h"
#include "references/numerics/vectors.h"
#include "references/replay/step_errors.h"

namespace fpconform {
namespace {

constexpr int64_t kShortestPool = 32;
// A kernel may err this much more than any replay did.
constexpr double kBeyondLargest = 1.75;
// The reach is within this range of deviations. One rounding is at the low end, and a sum of many at the
// high.
constexpr double kLeastReach = 4.5;
constexpr double kMostReach = 8;

}  // namespace

double lifted(double deviation, double of_neighbours, int replays) {
  return std::max(deviation, std::min(deviation * (1 + (19.0 / replays)), of_neighbours));
}

Deviations::Deviations(std::vector<double> exact, int64_t row_length)
    : exact_(std::move(exact)),
      pool_length_(round_up(kShortestPool, std::max<int64_t>(row_length, 1))),
      squares_(exact_.size()),
      least_(exact_.size()),
      most_(exact_.size()),
      strays_(exact_.size()) {}

void Deviations::add(std::span<const double> replayed) {
  vectorized([exact = exact_.data(), values = replayed.data(), squares = squares_.data(),
              least = least_.data(), most = most_.data(), strays = strays_.data(),
              count = std::ssize(exact_)] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t i = 0; i < count; ++i) {
      const double difference = values[i] - exact[i];
      const double is_finite = one_if(std::fabs(difference) < 0x1p127);
      const double is_same =
          one_if(values[i] == exact[i]) + (one_if(std::isnan(values[i])) * one_if(std::isnan(exact[i])));
      const double error = is_finite != 0 ? difference : 0;
      squares[i] += error * error;
      least[i] = std::min(least[i], static_cast<float>(error));
      most[i] = std::max(most[i], static_cast<float>(error));
      strays[i] += static_cast<float>(one_if(is_finite + is_same == 0));
    }
  });
  ++replays_;
  reach_.clear();
}

std::vector<double> Deviations::deviations() const {
  std::vector<double> all(exact_.size());
  if (replays_ == 0) return all;
  for (int64_t first = 0; first < std::ssize(all); first += pool_length_) {
    vectorized([exact = &exact_[first], squares = &squares_[first], deviations = &all[first],
                count = std::min(pool_length_, std::ssize(all) - first), replays = replays_] {
      const auto size = [=](int64_t i) { return std::fabs(exact[i]) < 0x1p200 ? std::fabs(exact[i]) : 0; };
      const double variance = sum_in_lanes(count, [=](int64_t i) { return squares[i]; }) / replays;
      const double energy = sum_in_lanes(count, [=](int64_t i) { return size(i) * size(i); });
      // Errors are mostly as large as their neighbours', unless they are all in proportion to the values.
      const double relative = energy > 0 ? std::sqrt(variance / energy) : 0;
      const double out_of_proportion = sum_in_lanes(count, [=](int64_t i) {
        return one_if(squares[i] > 4 * replays * relative * relative * size(i) * size(i));
      });
      const double absolute = out_of_proportion > 0 ? std::sqrt(variance / static_cast<double>(count)) : 0;
      for (int64_t i = 0; i < count; ++i) {
        deviations[i] =
            lifted(std::sqrt(squares[i] / replays), std::max(absolute, relative * size(i)), replays);
      }
    });
  }
  return all;
}

std::span<const double> Deviations::reach() {
  if (!reach_.empty()) return reach_;
  reach_ = deviations();
  vectorized([reach = reach_.data(), least = least_.data(), most = most_.data(), count = std::ssize(reach_)] {
    const auto largest = [=](int64_t i) -> double { return std::max(-least[i], most[i]); };
    const double tail = max_in_lanes(count, 0.0, [=](int64_t i) { return largest(i) / reach[i]; });
    const double deviations = std::clamp(kBeyondLargest * tail, kLeastReach, kMostReach);
    for (int64_t i = 0; i < count; ++i)
      reach[i] = std::max(deviations * reach[i], kBeyondLargest * largest(i));
  });
  return reach_;
}

void Deviations::add_or_push(std::span<double> replayed, int replay) {
  if (!pushes_choices(replay)) return add(replayed);
  const std::span<const double> distances = reach();
  const uint64_t seed = scrambled(static_cast<uint64_t>(replay / 2));
  for (size_t i = 0; i < replayed.size(); ++i) {
    // Equal values go the same way, as they do in a kernel, and the pair's other replay takes the opposite.
    const bool goes_up = ((scrambled(std::bit_cast<uint64_t>(exact_[i]) ^ seed) + replay) & 1) != 0;
    // A code that has flipped upstream can put a value further off than any plain replay did.
    if (std::fabs(replayed[i] - exact_[i]) <= distances[i])
      replayed[i] = exact_[i] + (goes_up ? distances[i] : -distances[i]);
  }
}

}  // namespace fpconform
