#pragma once

// Multiplies packed matrices of f32, short integers or bf16, for BulkSums and for integer matmuls. Short
// blocks of K are summed apart and then joined, so the error grows far less with the depth than a plain sum's
// does.

#include <boost/align/aligned_allocator.hpp>
#include <cstdint>
#include <vector>

namespace fpconform::panels {

// Rows and columns come in multiples of these.
inline constexpr int64_t kRows = 6;
inline constexpr int64_t kColumns = 64;
// B is packed into panels of so many columns.
inline constexpr int64_t kWidth = 16;

// With pairs of bf16, rows come in multiples of this, and blocks in multiples of kWidth steps.
inline constexpr int64_t kAmxRows = 32;

// A step along K is a word of 32 bits. It holds a float, two integers whose products over a block fit 31
// bits, or two bf16. The last needs can_use_amx().
enum class Word : uint8_t { f32, i16_pair, bf16_pair };

template <class Number>
using AlignedVector = std::vector<Number, boost::alignment::aligned_allocator<Number, 64>>;

enum class Role : uint8_t { a, b };

// Lays out the words of one operand as a Product takes them.
class Words {
 public:
  Words(Role role, int64_t rows, int64_t most_steps)
      : role_(role),
        words_(static_cast<size_t>(rows * most_steps)),
        panel_(role == Role::a ? 0 : static_cast<size_t>(kWidth * most_steps)) {}

  const int32_t* data() const { return words_.data(); }
  // The rows must be put in rising order, and each with the same count of steps.
  void put(int64_t row, const void* words, int64_t steps);

 private:
  Role role_;
  AlignedVector<int32_t> words_;
  AlignedVector<int32_t> panel_;
};

struct Product {
  const int32_t* a;        // [rows][steps]
  const int32_t* b;        // [columns / kWidth][steps][kWidth]
  const float* a_factors;  // [blocks][rows]
  const float* b_factors;  // [blocks][columns]
  float* sums;             // [rows][columns]
  int64_t rows;
  int64_t columns;
  int64_t blocks;
  int64_t block_steps;

  int64_t steps() const { return blocks * block_steps; }
};

// Counts the roundings on the way of a term in one call: its product, the additions within its block, two for
// the factors, the joining of the blocks, and the addition to the sums.
// Intel's manual has AMX add the even and the odd terms of 16 pairs apart, each to nearest.
constexpr int64_t roundings_of(int64_t blocks, int64_t block_steps, Word word) {
  return 1 + (word == Word::bf16_pair ? kWidth + 1 + (block_steps / kWidth) : block_steps) + 2 + blocks + 1;
}

// Adds each block's sum, times the factors of its row and its column, to the sums.
void add_product(const Product& product, Word word);

}  // namespace fpconform::panels
