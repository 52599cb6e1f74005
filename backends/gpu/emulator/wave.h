#pragma once

// Runs a work-group on the processor, one lane after another.
//
// A matrix instruction needs the operands of every lane. So a group that uses one runs twice: the first pass
// gathers each instruction's operands, and the second hands each lane its sums. That is faithful for kernels
// whose operands do not depend on earlier results, and that do not read their own output.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace fpconform::gpu::emulator {

struct Cell {
  int row;
  int column;
};

// Where an instruction finds each byte, and leaves each sum.
struct MatrixLayout {
  using Rule = std::function<Cell(int lane, int index)>;

  // `a` gives a byte's row and K position, `b` its column and K position, and `sum` a result's row and
  // column.
  MatrixLayout(int lane_count, int column_count, int k_count, const Rule& a, const Rule& b, const Rule& sum);

  static constexpr int kRows = 16;
  int lanes;
  int columns;
  int depth;
  // By lane and then by index: offsets into A as [row][k], B as [k][column] and the result as [row][column].
  std::vector<uint16_t> of_a;
  std::vector<uint16_t> of_b;
  std::vector<uint16_t> of_sums;
};

// A stand-in for a unit's rounding: about as narrow as the real one, and not bit-exact.
struct Arithmetic {
  int terms;       // so many products are added up exactly
  int block_bits;  // so many bits of their sum are kept
  int sum_bits;    // so many bits of the running sum are kept; 0 for an f32 addition
  int fused = 1;   // so many sums of products join the running sum at once
};

struct Decoder {
  std::string_view format;
  std::array<float, 256> values;

  float operator[](size_t code) const { return values[code]; }
};

// What one lane supplies of an operand.
struct Fragment {
  std::span<const std::byte> bytes;  // a code in each
  const Decoder* decoder;
  // Bytes for consecutive blocks, from the block `scale_cell.column` of the row `scale_cell.row`.
  uint64_t scales = 0;
  int scale_count = 0;
  Cell scale_cell{};
  const Decoder* scale_decoder = nullptr;
};

// A row of A or a column of B, with a scale for each element if the instruction takes scales.
struct Line {
  std::string_view format;
  std::vector<double> elements;
  std::string_view scale_format;
  std::vector<double> scales;
};

// Replaces the arithmetic of every matrix instruction, so that a test can supply a unit's very bits.
using InnerProduct = std::function<float(const Line& a, const Line& b, float c)>;
void use_inner_product(InnerProduct unit);

// AMD's register MODE. Each lane starts with 0.
uint32_t& mode_register();
int current_lane();
int current_group();

// `sums` holds this lane's part of C, and then of the result. `scale_block` is 0 without scales.
void matrix_instruction(const MatrixLayout& layout, const Arithmetic& arithmetic, int scale_block,
                        const Fragment& a, const Fragment& b, std::span<float> sums);

void run_group(int group, int lanes, const std::function<void()>& kernel);

}  // namespace fpconform::gpu::emulator
