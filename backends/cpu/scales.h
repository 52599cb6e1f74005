#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/support/call.h"

namespace fpconform::cpu {

// The scales of one tensor, with any zero points and offsets, decoded.
class Scales {
 public:
  // Without the tensor `name`, one scale of 1 covers all of `data`.
  Scales(const backend::Call& call, const backend::TensorView& data, const std::string& name,
         const std::string& block_key);

  const backend::BlockShape& block() const { return block_; }
  float at(int64_t row, int64_t column) const;
  float zero_at(int64_t row, int64_t column) const {
    return zeros_.empty() ? 0 : zeros_[index_of(row, column)];
  }
  // Turns the elements that were read from (row, first_column) onwards into the values that they stand for.
  void apply(int64_t row, int64_t first_column, float* values, int64_t count) const;

 private:
  size_t index_of(int64_t row, int64_t column) const;

  int64_t matrix_rows_;
  backend::BlockShape block_;
  int64_t groups_ = 1;
  std::vector<float> values_;
  std::vector<float> zeros_;  // empty without, like the offsets
  std::vector<float> offsets_;
};

// The row of a scale tensor that serves a row of its data. Both count on through the batch.
int64_t scale_row(int64_t row, int64_t matrix_rows, int64_t block_rows);

// Dense. Empty if the tensor is absent.
std::vector<float> decoded(const backend::Call& call, const std::string& name);

// A tensor of one element, or 1 if it is absent.
float scalar_or_one(const backend::Call& call, const std::string& name);

}  // namespace fpconform::cpu
