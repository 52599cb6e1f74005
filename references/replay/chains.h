#pragma once

// Runs many inner products on one accumulator, in any order: on the model of its unit if that aligns,
// and else on a cheaper likeness of it.
// The replays of matmul and attention are made of such chains, and so is MatmulModel's vector code.

#include <cstdint>
#include <span>
#include <vector>

#include "framework/accumulator.h"
#include "framework/declaration.h"
#include "references/replay/orders.h"
#include "references/replay/replay_errors.h"
#include "references/units/unit.h"

namespace fpconform {

// Holds an operand's values row by row. All are finite.
struct Factors {
  const Format* format;
  int64_t rows;
  std::vector<float> values;
};

// Pairs every row of one operand with every row of the other. The sums lie as in a matmul's output.
class Chains {
 public:
  Chains(const Accumulator& accumulator, Factors a, Factors b);

  // Adds the products at these K positions to each sum. A unit that does not align works on the terms times
  // Order::dither, which is divided out again.
  void add(std::span<const int64_t> positions, double dither, std::span<double> sums) const;

  // Says where the losses of some additions are to be recorded.
  struct Recording {
    ReplayErrors& errors;
    int64_t done;                     // the terms that the replay has taken before these
    std::span<const double> factors;  // a sum's loss times its factor is its output's loss
  };
  // Adds the products, and records what each segment of the positions loses.
  void add(std::span<const int64_t> positions, double dither, std::span<double> sums,
           const Recording& recording) const;

  size_t size() const { return static_cast<size_t>(rows_ * columns_); }
  // Returns the count of terms after which a kernel starts a new chain.
  int64_t length() const { return length_; }

  // Returns the time that one term takes, as a share of its time on a scalar model.
  static double cost(const Accumulator& accumulator, const Format& a, const Format& b);

 private:
  void add_exactly(std::span<const int64_t> positions, std::span<double> sums) const;
  void add_in_lanes(std::span<const int64_t> positions, std::span<double> sums) const;
  void add_on_model(std::span<const int64_t> positions, std::span<double> sums) const;
  void add_unaligned(std::span<const int64_t> positions, double dither, std::span<double> sums) const;
  void add_one_by_one(std::span<const int64_t> positions, double dither, double splitter,
                      std::span<double> sums) const;
  size_t place(int64_t row, int64_t column) const {
    return static_cast<size_t>(is_swapped_ ? (column * rows_) + row : (row * columns_) + column);
  }

  Accumulator accumulator_;
  bool is_swapped_;  // the operands change places if A has more rows, since vectors run along B
  const Format* format_a_;
  const Format* format_b_;
  int64_t rows_;
  int64_t columns_;
  int64_t padded_columns_;
  int64_t depth_;
  int64_t length_;
  int step_;              // the products of one step
  std::vector<float> a_;  // [row][k]
  std::vector<float> b_;  // [k][padded column]
  // These hold 2^(stored exponent), or 0 for a zero. They are empty unless the unit aligns.
  std::vector<float> a_powers_;
  std::vector<float> b_powers_;
};

// Rounds a value to so many fraction bits, whatever its exponent.
double keep_bits(double value, int bits, StepRounding rounding = StepRounding::nearest_even);

// Adds to `errors` what joining the splits of each sum in the declared format loses, times `factor`. The sums
// begin at `starts`.
void add_errors_of_joining(const Chains& in_f32, const Order& order, const Declaration& declaration,
                           std::vector<double> starts, double factor, ReplayErrors& errors);

// Returns Replayer::unseen for chains of this length.
double unseen_loss(const Accumulator& accumulator, int64_t length);

}  // namespace fpconform
