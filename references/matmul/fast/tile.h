#pragma once

// A tile is a region of a matmul's outputs, with what one scan shows of each of its rows of A and of B. All
// the fast paths start from it, and each gives the verdict that references/matmul/definition.h defines:
//
//   BulkSums          f32 products give every output's sum and weight, to within a known error
//   TileBrackets      from those, an inner and an outer interval, which settle most outputs
//   TileExpectations  the very set of each other output, from a float64 sum or else from the definition
//   TileEstimates     the exact values and norms from which the sharp tests choose their suspects
//
// docs/bounds.md derives them under "Large matmuls", and defines a term's weight under "Sums".

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "references/matmul/item.h"
#include "references/numerics/vectors.h"

namespace fpconform {

// Describes a row's elements that are finite and not zero, each times its scale. Bits are given as exponents.
struct FiniteElements {
  struct Finest {
    int64_t k = 0;
    int lowest_bit = kNoBit;
  };

  int64_t count = 0;
  int lowest_bit = kNoBit;       // every element is a multiple of 2^lowest_bit
  int coarsest_bit = -kNoBit;    // every element has a bit set at this place or below it
  int weight_limit = -kNoBit;    // every weight is below 2^weight_limit
  double largest = 0;            // the greatest magnitude, rounded to f32
  double fourth_powers = 0;      // their sum, which means nothing unless the whole row is finite
  double raised = 0;             // the weights exceed the magnitudes by at most this in all
  std::array<Finest, 4> finest;  // for each quarter of K, an element that has that quarter's lowest bit
};

struct NonfiniteElements {
  bool any() const { return has_nan || has_infinite_scale || !infinities.empty(); }

  bool has_nan = false;
  bool has_infinite_scale = false;
  std::vector<int64_t> infinities;  // the K positions of the infinite elements
};

struct RowStatistics {
  RowRange range;
  NonfiniteElements nonfinite;
  FiniteElements finite;
};

// Also writes the lowest bit of each scaled element to `lowest_bits`, or kNoBit if it is zero or not finite.
RowStatistics scan_row(const StoredOperand& operand, int64_t row, const SumBound& bound,
                       std::vector<int16_t>& lowest_bits);

// BulkSums and TileBrackets need a full scan. A quick one may leave RowStatistics::finite empty and the range
// wider than it is. It exists for an A of few rows, where a full scan of B would cost as much as the
// products.
enum class Scan : uint8_t { full, quick };
using ScannedRows = std::shared_ptr<const std::vector<RowStatistics>>;
ScannedRows scan_rows(const StoredOperand& operand, const Rows& rows, const SumBound& bound, Scan scan);

// The addends of a run of outputs. One that the problem lacks stays zero.
struct AddendRun {
  Run<float> c{};
  Run<float> bias{};
};

// Returns false for what the shortcuts do not cover: bit-exact sums, a useless bound, an epilogue factor that
// is zero or not finite, addends that f32 cannot hold, and sums so long that f32 says little of them.
bool can_bracket(const MatmulItem& item);

// Output (i, j) of a tile is that of row `rows[i]` of A and row `columns[j]` of B. One thread uses a tile.
class Tile {
 public:
  Tile(const MatmulItem& of, Rows of_a, Rows of_b, ScannedRows scan_of_a, ScannedRows scan_of_b);
  Tile(const MatmulItem& of, const Rows& of_a, const Rows& of_b, Scan scan);

  int64_t height() const { return std::ssize(rows); }
  int64_t width() const { return std::ssize(columns); }
  // Decodes the addends of at most kRun outputs of row i, from column `first` on.
  void decode_addends(int64_t i, int64_t first, int64_t count, AddendRun& addends) const;
  // Returns true if MatmulItem::clearly_in_range holds for every output whose rows and addends are finite.
  bool is_all_in_range() const;

  const MatmulItem& item;
  Rows rows;
  Rows columns;
  std::span<const RowStatistics> a;
  std::span<const RowStatistics> b;

 private:
  std::array<ScannedRows, 2> scans_;  // these keep `a` and `b` alive
  mutable std::optional<bool> is_all_in_range_;
};

}  // namespace fpconform
