#include "backends/cpu/scales.h"

#include "backends/cpu/arithmetic.h"
#include "backends/cpu/codec.h"
#include "backends/cpu/parallel.h"

namespace fpconform::cpu {

Scales::Scales(const backend::Call& call, const backend::TensorView& data, const std::string& name,
               const std::string& block_key)
    : matrix_rows_(data.matrix_rows()), block_{data.matrix_rows(), data.columns()} {
  const std::optional<backend::TensorView> scales = call.find(name);
  if (!scales) {
    values_.assign(static_cast<size_t>(data.matrices()), 1);
    return;
  }
  block_ = call.block(block_key);
  groups_ = scales->columns();
  values_.resize(static_cast<size_t>(scales->rows() * groups_));
  const Codec& codec = codec_of(scales->format());
  for (int64_t row = 0; row < scales->rows(); ++row)
    decode(codec, scales->at(row), values_.data() + (row * groups_), groups_);
}

float Scales::at(int64_t row, int64_t column) const {
  return values_[static_cast<size_t>((scale_row(row, matrix_rows_, block_.rows) * groups_) +
                                     (column / block_.columns))];
}

void Scales::apply(int64_t row, int64_t first_column, float* values, int64_t count) const {
  const float* scale = &values_[static_cast<size_t>((scale_row(row, matrix_rows_, block_.rows) * groups_) +
                                                    (first_column / block_.columns))];
  int64_t run = block_.columns - (first_column % block_.columns);
  for (int64_t done = 0; done < count; done += run, run = block_.columns)
    multiply(values + done, std::min(run, count - done), *scale++);
}

int64_t scale_row(int64_t row, int64_t matrix_rows, int64_t block_rows) {
  return (row / matrix_rows * blocks_of(matrix_rows, block_rows)) + (row % matrix_rows / block_rows);
}

float scalar_or_one(const backend::Call& call, const std::string& name) {
  const std::optional<backend::TensorView> tensor = call.find(name);
  return tensor ? load_value(*tensor) : 1;
}

}  // namespace fpconform::cpu
