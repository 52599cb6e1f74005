#include "references/quantize/extents.h"

#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

// The order of floats, as that of integers.
int32_t ordinal_of(int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

// Only the extreme values of a run matter, unless one is not finite.
void add_run(const float* values, int64_t count, int64_t first_index, Extent& extent) {
  int32_t least = INT32_MAX;
  int32_t most = INT32_MIN;
  for (int64_t i = 0; i < count; ++i) {
    least = std::min(least, ordinal_of(std::bit_cast<int32_t>(values[i])));
    most = std::max(most, ordinal_of(std::bit_cast<int32_t>(values[i])));
  }
  const RealRange range{std::bit_cast<float>(ordinal_of(least)), std::bit_cast<float>(ordinal_of(most))};
  if (!range.is_finite()) {
    for (int64_t i = 0; i < count; ++i) extent.add({values[i], values[i]}, first_index + i);
    return;
  }
  const auto largest = static_cast<float>(range.magnitude());
  auto at = static_cast<int32_t>(count);
  for (int32_t i = 0; i < count; ++i) at = std::min(at, std::fabs(values[i]) == largest ? i : INT32_MAX);
  extent.join({largest, largest, range, first_index + at});
}

}  // namespace

void Extent::join(const Extent& other) {
  if (other.largest_at >= 0 &&
      (largest_at < 0 || std::pair(other.largest, largest_at) > std::pair(largest, other.largest_at))) {
    largest = other.largest;
    largest_at = other.largest_at;
  }
  least_largest = std::max(least_largest, other.least_largest);
  values = {std::min(values.low, other.values.low), std::max(values.high, other.values.high)};
  nonfinite_at = std::max(nonfinite_at, other.nonfinite_at);
  has_infinity = has_infinity || other.has_infinity;
}

std::vector<Extent> extents_of_blocks(const TensorSpec& spec, const Block& block, const Tensor& x,
                                      std::span<const RealRange> computed) {
  std::vector<Extent> extents(static_cast<size_t>(TensorSpec{.shape = block.grid(spec.shape)}.size()));
  const int64_t columns = spec.columns();
  const auto add_row = [&](int64_t row) {
    Extent* const of_row = &extents[block.scale_index(spec, row, 0)];
    const int64_t start = row * columns;
    for (int64_t column = 0; !computed.empty() && column < columns; ++column)
      of_row[column / block.columns].add(computed[start + column], start + column);
    Run<float> values;
    for (int64_t first = 0; computed.empty() && first < columns; first += kRun) {
      const int64_t end = std::min(first + kRun, columns);
      decode_run(x, start + first, end - first, values.data());
      vectorized([&] {
        for (int64_t at = first, group = first / block.columns; at < end; ++group) {
          const int64_t next = std::min(end, (group + 1) * block.columns);
          add_run(&values[at - first], next - at, start + at, of_row[group]);
          at = next;
        }
      });
    }
  };
  // Rows that share their blocks stay on one thread.
  for_each_row(spec, [&](int64_t row) {
    const int64_t in_matrix = row % spec.rows();
    const int64_t count = in_matrix % block.rows == 0 ? std::min(block.rows, spec.rows() - in_matrix) : 0;
    for (int64_t i = 0; i < count; ++i) add_row(row + i);
  });
  return extents;
}

}  // namespace fpconform
