#pragma once

// Many inner products on one accumulator, in any order: on its unit's model, or else by its parameters.

#include <cstdint>
#include <span>
#include <vector>

#include "framework/accumulator.h"
#include "framework/declaration.h"
#include "references/sharp/orders.h"
#include "references/sharp/replay_errors.h"
#include "references/units/matrix_units.h"

namespace fpconform {

// Finite values that f32 holds, row by row.
struct Factors {
  const Format* format;
  int64_t rows;
  std::vector<float> values;
};

// Every row of one operand with every row of the other. Sums lie as in a matmul's output.
class Chains {
 public:
  Chains(const Accumulator& accumulator, Factors a, Factors b);

  // Goes on with each sum at these positions. A unit that does not align gets its terms times the dither.
  void add(std::span<const int64_t> positions, double dither, std::span<double> sums) const;

  // Where the losses of some additions are to be recorded.
  struct Recording {
    ReplayErrors& errors;
    int64_t done;                     // the terms that the replay has taken before these
    std::span<const double> factors;  // from each sum to its output
  };
  // Does the same, and records what each segment of the positions loses.
  void add(std::span<const int64_t> positions, double dither, std::span<double> sums,
           const Recording& recording) const;

  size_t size() const { return static_cast<size_t>(rows_ * columns_); }
  // The terms after which a kernel starts a new chain.
  int64_t length() const { return length_; }

  // Of one term, beside that of a scalar model.
  static double cost(const Accumulator& accumulator, const Format& a, const Format& b);

 private:
  void add_exactly(std::span<const int64_t> positions, std::span<double> sums) const;
  void add_in_lanes(std::span<const int64_t> positions, std::span<double> sums) const;
  void add_on_model(std::span<const int64_t> positions, std::span<double> sums) const;
  void add_aligned(std::span<const int64_t> positions, std::span<double> sums) const;
  void add_unaligned(std::span<const int64_t> positions, double dither, std::span<double> sums) const;
  void add_one_by_one(std::span<const int64_t> positions, double dither, double splitter,
                      std::span<double> sums) const;
  size_t place(int64_t row, int64_t column) const {
    return static_cast<size_t>(is_swapped_ ? (column * rows_) + row : (row * columns_) + column);
  }

  Accumulator accumulator_;
  const MatrixUnit* unit_;  // null without a model
  bool is_swapped_;         // so that the vectors run along the operand with more rows
  const Format* format_a_;
  const Format* format_b_;
  int64_t rows_;
  int64_t columns_;
  int64_t padded_columns_;
  int64_t depth_;
  int64_t length_;
  std::vector<float> a_;  // [row][k]
  std::vector<float> b_;  // [k][padded column]
  // 2^(stored exponent), or 0 for a zero. They are empty unless the unit aligns.
  std::vector<float> a_powers_;
  std::vector<float> b_powers_;
};

// To so many fraction bits, whatever its exponent.
double keep_bits(double value, int bits, Rounding rounding = Rounding::nearest_even);

// Adds to `errors` what joining the splits of each sum in the declared format loses, times `factor`. The sums
// begin at `starts`.
void add_errors_of_joining(const Chains& in_f32, const Order& order, const Declaration& declaration,
                           std::vector<double> starts, double factor, ReplayErrors& errors);

// Replayer::unseen for chains of this length.
double unseen_loss(const Accumulator& accumulator, int64_t length);

}  // namespace fpconform
