#pragma once

// How far the replays of one tensor lie from its exact values, and so how far a right kernel can.

#include <cstdint>
#include <span>
#include <vector>

namespace fpconform {

// Replays come in rounds of this many. A verdict takes one round, and more only before it fails.
inline constexpr int kReplaysOfRound = 16;

// The last two pairs of replays in a round push every value that is about to be rounded to a code, or
// compared, as far as its errors reach. So whatever can flip does so in each round, however seldom it would.
constexpr bool pushes_choices(int replay) { return replay % kReplaysOfRound >= kReplaysOfRound - 4; }

// Few replays can understate a deviation. This raises it toward that of its neighbours, by no more than so
// many replays can be off.
double lifted(double deviation, double of_neighbours, int replays);

class Deviations {
 public:
  // The tensor's rows have this length.
  Deviations(std::vector<double> exact, int64_t row_length);

  void add(std::span<const double> replayed);
  int replays() const { return replays_; }

  std::span<const double> exact() const { return exact_; }
  // The least and the greatest error of any replay, which include 0.
  double least_error(int64_t index) const { return least_[index] * kOutward; }
  double most_error(int64_t index) const { return most_[index] * kOutward; }
  // Returns true if the exact value and a replay are not both finite, and differ.
  bool has_strayed(int64_t index) const { return strays_[index] != 0; }

  // Returns each element's deviation, lifted toward those of its row.
  std::vector<double> deviations() const;
  // Returns how far each element of a right kernel may be off. It holds until the next call of `add`.
  std::span<const double> reach();

  // This is for the input of a choice. It adds a plain replay, and pushes one that pushes choices.
  void add_or_push(std::span<double> replayed, int replay);

 private:
  // This covers the rounding of the errors to f32.
  static constexpr double kOutward = 1 + 0x1p-23;

  std::vector<double> exact_;
  int64_t pool_length_;
  std::vector<double> squares_;
  std::vector<float> least_;
  std::vector<float> most_;
  std::vector<float> strays_;
  std::vector<double> reach_;
  int replays_ = 0;
};

}  // namespace fpconform
