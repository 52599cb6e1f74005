#include "references/matmul/fast/estimate.h"
#include "references/numerics/gemm.h"

namespace fpconform {
namespace {

constexpr int64_t kEstimateChunk = 512;
// Beside its row's largest, a smaller element is left out, so that no product of squares is subnormal and
// slow.
constexpr float kNegligible = 0x1p-30F;

// Rows of one operand, each over a power of two near its largest element.
class NormalizedRows {
 public:
  NormalizedRows(const StoredOperand& operand, const Rows& rows)
      : values(rows.size() * static_cast<size_t>(std::min(kEstimateChunk, operand.depth()))),
        squares(values.size()),
        format_(operand.format()) {
    for (Code code = 0; format_.bytes() == 1 && code < 256 && std::ssize(rows) * operand.depth() > 256;
         ++code)
      by_code_.push_back(decode(format_, code));
    for (const int64_t row : rows) {
      rows_.push_back(operand.row(row));
      double largest = 0;
      for_each_element(rows_.back(), 0, operand.depth(), [&](int64_t, double value) {
        // A NaN does not count here, and spoils only its own outputs.
        largest = std::max(largest, std::fabs(value));
      });
      units.push_back(largest == 0 || std::isinf(largest) ? 1 : power_of_two(leading_bit(largest)));
    }
  }

  void load(int64_t first, int64_t count) {
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      const double per_unit = 1 / units[i];
      float* const row = &values[i * count];
      for_each_element(rows_[i], first, first + count, [&](int64_t k, double value) {
        row[k - first] = static_cast<float>(value * per_unit);
      });
    }
    for (int64_t at = 0; at < std::ssize(rows_) * count; ++at)
      squares[at] = std::fabs(values[at]) < kNegligible ? 0 : values[at] * values[at];
  }

  std::vector<float> values;
  std::vector<float> squares;
  std::vector<double> units;

 private:
  template <class Visit>
  void for_each_element(const StoredRow& row, int64_t first, int64_t end, Visit visit) const {
    for (int64_t group = first / row.group_size; first < end; ++group) {
      const double scale = row.scale(group);
      for (const int64_t next = std::min(end, (group + 1) * row.group_size); first < next; ++first)
        visit(first,
              (by_code_.empty() ? decode(format_, row.code(first)) : by_code_[row.code(first)]) * scale);
    }
  }

  const Format& format_;
  std::vector<double> by_code_;
  std::vector<StoredRow> rows_;
};

}  // namespace

std::vector<ProductSums> estimate_products(const MatmulItem& item, const Region& region) {
  NormalizedRows a(item.stored_a(), region.rows);
  NormalizedRows b(item.stored_b(), region.columns);
  const auto m = static_cast<int>(region.rows.size());
  const auto n = static_cast<int>(region.columns.size());
  std::vector<float> sums(region.size());
  std::vector<float> squares(region.size());
  for (int64_t first = 0; first < item.depth(); first += kEstimateChunk) {
    const auto count = static_cast<int>(std::min(kEstimateChunk, item.depth() - first));
    a.load(first, count);
    b.load(first, count);
    add_product({a.values.data(), m, count}, {b.values.data(), n, count}, count, sums.data());
    add_product({a.squares.data(), m, count}, {b.squares.data(), n, count}, count, squares.data());
  }
  std::vector<ProductSums> products;
  products.reserve(region.size());
  for (const double of_a : a.units) {
    for (const double of_b : b.units) {
      const double unit = of_a * of_b;
      products.push_back({sums[products.size()] * unit, squares[products.size()] * unit * unit});
    }
  }
  return products;
}

}  // namespace fpconform
