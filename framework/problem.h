#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "framework/acceptance.h"
#include "framework/tensor.h"

namespace fpconform {

// The elements that share one scale.
struct Block {
  int64_t rows = 1;
  int64_t columns = 1;

  std::string text() const { return shape_text({rows, columns}); }
  // The shape of the scales of `data`.
  Shape grid(const Shape& data) const;
  // Where the scale of one element of `data` lies. Rows count on through the batch.
  int64_t scale_index(const TensorSpec& data, int64_t row, int64_t column) const {
    const int64_t matrix_rows = data.rows();
    const int64_t grid_row = (row / matrix_rows * ceil_div(matrix_rows, rows)) + (row % matrix_rows / rows);
    return (grid_row * ceil_div(data.columns(), columns)) + (column / columns);
  }
};

// How a quantizer chooses the scale of a block from its largest magnitude. docs/operations.md defines them.
enum class ScaleRule : uint8_t { given, amax, floor, ceil, rceil, even, range };
template <>
inline constexpr auto kNames<ScaleRule> =
    std::array{"given", "amax", "floor", "ceil", "rceil", "even", "range"};

// One call of a kernel.
struct Problem {
  std::string op;
  std::map<std::string, std::string, std::less<>> attributes;
  std::deque<Tensor> inputs;  // a deque, so that references survive add_input
  std::vector<TensorSpec> outputs;

  Tensor& add_input(std::string name, const Format& format, Shape shape);
  void add_output(std::string name, const Format& format, Shape shape);
  // Adds the output `out`, and the attributes that say how it is rounded.
  void add_out(const Encoding& encoding, Shape shape);
  void pad_all(Padding padding);
  // Rounds any padding up to multiples of this many elements.
  void align_padding(int64_t multiple);

  const Tensor* find_input(std::string_view name) const;
  const Tensor& input(std::string_view name) const;
  Tensor& input(std::string_view name);
  void remove_input(std::string_view name);
  // The value of an input of one element.
  double scalar(std::string_view name, double if_absent = 1) const;
  const TensorSpec* find_output(std::string_view name) const;
  const std::string& attribute(std::string_view key) const;
  Block block(std::string_view key) const;
  bool is_stochastic() const { return attribute("rounding") == kStochastic; }
  // Stochastic rounding overflows like nearest-even, which stands for it here.
  Encoding out_encoding() const;
};

// One output as a kernel left it.
struct Output {
  Tensor tensor;
  std::vector<bool> unwritten;  // empty if every element was written

  bool is_written(int64_t index) const { return unwritten.empty() || !unwritten[static_cast<size_t>(index)]; }
  bool is_in(const Acceptance& set, int64_t index) const {
    return is_written(index) && set.contains(tensor.format(), tensor.code(index));
  }
};

using Outputs = std::vector<Output>;

const Output* find_output(const Outputs& outputs, std::string_view name);
const Output& output(const Outputs& outputs, std::string_view name);
Output& output(Outputs& outputs, std::string_view name);

}  // namespace fpconform
