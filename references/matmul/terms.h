#pragma once

// Decodes some rows of a matmul, so that its outputs can be taken term by term. The definition, the dense
// float64 sums, the model and the replays all read their inputs from here.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "references/matmul/item.h"
#include "references/numerics/rounding.h"

namespace fpconform {

// Holds some decoded rows of an operand, with a scale beside each element. They are numbered from 0 here.
class MatmulOperand {
 public:
  MatmulOperand(const StoredOperand& stored, Rows chosen);

  int64_t rows() const { return std::ssize(chosen_); }
  int64_t depth() const { return depth_; }
  const Format& format() const { return stored_.format(); }
  int64_t stored_row(int64_t row) const { return chosen_[static_cast<size_t>(row)]; }
  std::span<const double> elements(int64_t row) const { return slice(elements_, row); }
  std::span<const double> scales(int64_t row) const { return slice(scales_, row); }

 private:
  std::span<const double> slice(const std::vector<double>& values, int64_t row) const {
    return std::span(values).subspan(static_cast<size_t>(row * depth_), static_cast<size_t>(depth_));
  }

  StoredOperand stored_;
  Rows chosen_;
  int64_t depth_;
  std::vector<double> elements_;
  std::vector<double> scales_;
};

// Output (i, j) is that of decoded row i of A and decoded row j of B.
class MatmulTerms : public MatmulItem {
 public:
  MatmulTerms(const MatmulItem& item, Rows of_a, Rows of_b);
  // This decodes all rows.
  MatmulTerms(const Problem& problem, int64_t item, const Declaration& declaration);

  const MatmulOperand& a() const { return a_; }
  const MatmulOperand& b() const { return b_; }
  int64_t index(int64_t i, int64_t j) const { return output_index(a_.stored_row(i), b_.stored_row(j)); }
  Addends addends(int64_t i, int64_t j) const { return addends_at(a_.stored_row(i), b_.stored_row(j)); }

  // Returns true if rows i and j alone show that no chain loses a bit, given that terms are multiples of
  // 2^lowest. Only one thread at a time may ask.
  bool chains_are_exact(int64_t i, int64_t j, int lowest) const;
  TermRange range_of(int64_t i, int64_t j) const;

  // Returns the factors of the largest term, and the other inputs of this output.
  std::vector<Element> describe(int64_t i, int64_t j) const;

 private:
  // The largest weight in one row.
  struct LargestWeight {
    double scaled = 0;
    double in_lowest_bits = 0;  // without scales, as a multiple of the row's lowest bit
  };

  LargestWeight largest_weight_of(const MatmulOperand& operand, int64_t row) const;

  MatmulOperand a_;
  MatmulOperand b_;
  // Few callers need these, so each is found when it is first asked for.
  mutable std::vector<std::optional<LargestWeight>> largest_a_;
  mutable std::vector<std::optional<LargestWeight>> largest_b_;
};

}  // namespace fpconform
