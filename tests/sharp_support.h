#pragma once

// Seeded problems, and right kernels that add up in an order of their own, for the sharp tests' tests.

#include "cases/random.h"
#include "framework/accumulator.h"
#include "tests/support.h"

namespace fpconform {

enum class DataKind : uint8_t {
  normal,
  heavy_tailed,
  positive,
  sparse,
  constant,
  sorted,
  low_rank,
  cancelling,
  ramp,
  sine,
  symmetric,
  repeated
};
template <>
inline constexpr auto kNames<DataKind> =
    std::array{"normal",   "heavy-tailed", "positive", "sparse", "constant",  "sorted",
               "low-rank", "cancelling",   "ramp",     "sine",   "symmetric", "repeated"};

// Values of about 1, row by row. `is_left` tells the two operands apart where they must differ.
std::vector<double> draw_data(DataKind kind, int64_t rows, int64_t depth, bool is_left, Random& random);

// Adds an operand as a quantizer would leave it. A block of 0 columns means no scales.
void add_quantized(Problem& problem, const std::string& name, const Format& format,
                   const std::vector<double>& values, int64_t rows, Block block,
                   const Format& scale_format = kF32);

// How a kernel walks K: lists of positions, each of which it adds up by itself.
using Splits = std::vector<std::vector<int64_t>>;
Splits in_one_piece(int64_t depth);
Splits draw_splits(int64_t depth, Random& random);

// The values before the last rounding. `c` starts the first chain where the problem has no scales.
std::vector<double> multiply(const Problem& problem, const Accumulator& accumulator, const Splits& splits);

Outputs rounded_outputs(const Problem& problem, const std::vector<double>& values,
                        Rounding rounding = Rounding::nearest_even);

inline constexpr int64_t kHeight = 64;
inline constexpr int64_t kWidth = 96;

// Makes an E4M3 matmul with a scale for each row of both operands, and a bf16 output.
Problem row_scaled(DataKind kind, int64_t depth, int64_t rows = kHeight, int64_t columns = kWidth);

// Returns a matmul's values before their last rounding, as the declared unit adds them up.
std::vector<double> sums_of(Problem problem, const Declaration& declaration = {});

std::vector<double> all_times(std::vector<double> values, double factor);

// FPCONFORM_SHARP_TRIALS, or a count that suits CI.
int64_t sharp_trials(int64_t usual);

}  // namespace fpconform
