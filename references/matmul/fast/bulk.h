#pragma once

// What one float64 product and one product of short integers show of all the sums of a tile.

#include <array>
#include <cstdint>
#include <vector>

#include "references/matmul/fast/tile.h"
#include "references/numerics/lanes.h"

namespace fpconform {

// What one pass over a row shows. Here an element includes its scale.
struct RowFacts {
  struct Witness {
    int64_t k = 0;
    int lowest = kNoBit;
  };

  StoredRow stored;
  RowRange range;
  int64_t nonzero = 0;
  int lowest = kNoBit;            // no element has a lower bit
  int coarsest = -kNoBit;         // and none a higher lowest bit
  std::array<Witness, 4> finest;  // the element with the lowest bit in each quarter of K
  double unit = 0;                // of the short integers that its weights are cut to
};

// An operand of at most 16 bits.
class BulkOperand {
 public:
  BulkOperand(const StoredOperand& stored, std::span<const RowClass> classes, const SumBound& bound);

  // For a class of which the constructor was given the whole list.
  const RowFacts& facts(const RowClass& rows) const {
    return facts_[static_cast<size_t>(&rows - classes_.data())];
  }
  int lowest_bit_at(const RowFacts& row, int64_t k) const;
  // Writes the elements from `first` on, and their weights in units, rounded down. Returns the weights' sum.
  int64_t load(const RowFacts& row, int64_t first, std::span<double> values, int16_t* weights) const;

 private:
  RowFacts survey(const StoredRow& stored, int64_t depth) const;

  std::span<const RowClass> classes_;
  // By code.
  std::vector<double> values_;
  std::vector<double> weights_;
  std::vector<int16_t> lowest_bits_;
  std::vector<RowFacts> facts_;
};

class BulkSums {
 public:
  BulkSums(const Tile& tile, const BulkOperand& a, const BulkOperand& b);

  // Sums of products that enclose the true one in weight, in count and in lowest bit. Both have its value, as
  // add_product gave it.
  struct Bounds {
    SumOfTerms light;  // with the highest `lowest` that is certain without looking at the rows again
    SumOfTerms heavy;
  };
  Bounds at(Place place, const RowFacts& a, const RowFacts& b) const {
    const double value = values_[(place.i * columns_) + place.j];
    const double cut = weights_[(place.i * padded_columns_) + place.j];
    const int64_t most = std::min(a.nonzero, b.nonzero);
    // Each weight is less than one unit above its integer.
    const double rest = std::min(totals_a_[place.i], kHeaviest * static_cast<double>(most)) +
                        std::min(totals_b_[place.j], kHeaviest * static_cast<double>(most)) +
                        static_cast<double>(most);
    const double unit = a.unit * b.unit;
    return {{value, cut * (1 - slack_) * unit, std::max<int64_t>(a.nonzero + b.nonzero - depth_, 0),
             std::min(a.lowest + b.coarsest, a.coarsest + b.lowest)},
            {value, (cut + rest) * (1 + slack_) * unit, most, a.lowest + b.lowest}};
  }

 private:
  static constexpr double kHeaviest = 1 << lanes::kWeightBits;

  int64_t columns_;
  int64_t padded_columns_;
  int64_t depth_;
  double slack_;  // for the roundings in weights_
  std::vector<double> values_;
  std::vector<float> weights_;
  std::vector<double> totals_a_;
  std::vector<double> totals_b_;
};

}  // namespace fpconform
