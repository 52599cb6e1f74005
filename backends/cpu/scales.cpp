#include "backends/cpu/scales.h"

#include "backends/cpu/arithmetic.h"
#include "backends/cpu/codec.h"
#include "backends/cpu/parallel.h"

namespace fpconform::cpu {

namespace {

// The scales of bitsandbytes may be indices into a table, with a scale of their own for each 256.
void undo_nesting(const backend::Call& call, std::vector<float>& scales) {
  const std::vector<float> table = decoded(call, "nested_code");
  const std::vector<float> factors = decoded(call, "nested_absmax");
  const std::vector<float> offset = decoded(call, "nested_offset");
  for (size_t i = 0; i < scales.size(); ++i)
    scales[i] = (table[static_cast<size_t>(scales[i])] * factors[i / 256]) + (offset.empty() ? 0 : offset[0]);
}

}  // namespace

std::vector<float> decoded(const backend::Call& call, const std::string& name) {
  const std::optional<backend::TensorView> tensor = call.find(name);
  if (!tensor) return {};
  std::vector<float> values(static_cast<size_t>(tensor->rows() * tensor->columns()));
  const Codec& codec = codec_of(tensor->format());
  for (int64_t row = 0; row < tensor->rows(); ++row)
    decode(codec, tensor->at(row), &values[row * tensor->columns()], tensor->columns());
  return values;
}

Scales::Scales(const backend::Call& call, const backend::TensorView& data, const std::string& name,
               const std::string& block_key)
    : matrix_rows_(data.matrix_rows()),
      block_{data.matrix_rows(), data.columns()},
      values_(decoded(call, name)) {
  const std::string operand = name.substr(std::string_view("scale").size());
  zeros_ = decoded(call, "zero" + operand);
  offsets_ = decoded(call, "offset" + operand);
  if (!values_.empty() || !zeros_.empty()) block_ = call.block(block_key);
  groups_ = blocks_of(data.columns(), block_.columns);
  if (values_.empty()) values_.assign(std::max(zeros_.size(), static_cast<size_t>(data.matrices())), 1);
  if (operand == "_b" && call.find("nested_code")) undo_nesting(call, values_);
}

size_t Scales::index_of(int64_t row, int64_t column) const {
  return static_cast<size_t>((scale_row(row, matrix_rows_, block_.rows) * groups_) +
                             (column / block_.columns));
}

float Scales::at(int64_t row, int64_t column) const { return values_[index_of(row, column)]; }

void Scales::apply(int64_t row, int64_t first_column, float* values, int64_t count) const {
  size_t at = index_of(row, first_column);
  int64_t run = block_.columns - (first_column % block_.columns);
  for (int64_t done = 0; done < count; done += run, run = block_.columns, ++at) {
    const int64_t length = std::min(run, count - done);
    if (!zeros_.empty()) add(values + done, length, -zeros_[at]);
    multiply(values + done, length, values_[at]);
    if (!offsets_.empty()) add(values + done, length, offsets_[at]);
  }
}

int64_t scale_row(int64_t row, int64_t matrix_rows, int64_t block_rows) {
  return (row / matrix_rows * blocks_of(matrix_rows, block_rows)) + (row % matrix_rows / block_rows);
}

float scalar_or_one(const backend::Call& call, const std::string& name) {
  const std::optional<backend::TensorView> tensor = call.find(name);
  return tensor ? load_value(*tensor) : 1;
}

}  // namespace fpconform::cpu
