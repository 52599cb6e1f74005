#include "references/matmul/fast/float64_sums.h"

#include <numeric>

#include "references/numerics/gemm.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

// The rows of an operand with their scales multiplied in, which is exact in float64.
struct ScaledRows {
  ScaledRows(const MatmulOperand& operand, double floor)
      : values(static_cast<size_t>(operand.rows() * operand.depth())),
        weights(values.size()),
        lowest_bits(values.size()) {
    for (int64_t i = 0, at = 0; i < operand.rows(); ++i) {
      const std::span elements = operand.elements(i);
      const std::span scales = operand.scales(i);
      for (size_t k = 0; k < elements.size(); ++k, ++at) {
        values[at] = elements[k] * scales[k];
        weights[at] = weight_of(elements[k], floor) * std::fabs(scales[k]);
        lowest_bits[at] = static_cast<int16_t>(values[at] == 0 ? kNoBit : lowest_bit(values[at]));
      }
    }
  }

  std::vector<double> values;
  std::vector<double> weights;
  std::vector<int16_t> lowest_bits;
};

}  // namespace

void RowProducts::load(int64_t row, int64_t column) {
  const int64_t depth = item_.depth();
  // Zeros fill the last vector.
  const auto padded = static_cast<size_t>(round_up(depth, kFoldedLanes));
  elements_.resize(padded);
  scales_.resize(padded);
  if (std::exchange(row_, row) != row) {
    item_.stored_a().decode(row, 0, depth, elements_.data(), scales_.data());
    for (std::vector<double>* each : {&a_values_, &a_weights_, &a_lowest_bit_values_}) each->resize(padded);
    vectorized([this, padded, floor = item_.bound().weight_floor(item_.stored_a().format())] {
      for (size_t k = 0; k < padded; ++k) {
        const double value = double{elements_[k]} * scales_[k];
        a_values_[k] = value;
        a_weights_[k] = weight_of<double>(elements_[k], floor) * std::fabs(double{scales_[k]});
        a_lowest_bit_values_[k] = lowest_bit_value(value);
      }
    });
  }
  item_.stored_b().decode(column, 0, item_.depth(), elements_.data(), scales_.data());
}

SumOfTerms RowProducts::terms(int64_t row, int64_t column) {
  load(row, column);
  return vectorized([this, floor = item_.bound().weight_floor(item_.stored_b().format())] {
    std::array<double, kFoldedLanes> sums{};
    std::array<double, kFoldedLanes> compensations{};  // what rounding has added to each sum
    std::array<double, kFoldedLanes> weights{};
    std::array<double, kFoldedLanes> counts{};
    std::array<double, kFoldedLanes> lowest;
    lowest.fill(kInfinity);
    for (int64_t first = 0; first < std::ssize(a_values_); first += kFoldedLanes) {
#pragma GCC unroll 1
      for (int64_t lane = 0; lane < kFoldedLanes; ++lane) {
        const int64_t k = first + lane;
        const double value = double{elements_[k]} * scales_[k];
        const double weight = weight_of<double>(elements_[k], floor) * std::fabs(double{scales_[k]});
        // A product's lowest bit is the product of its factors' lowest bits, and infinite for a zero.
        const double bit = a_lowest_bit_values_[k] * lowest_bit_value(value);
        const double term = (a_values_[k] * value) - compensations[lane];
        const double sum = sums[lane] + term;
        compensations[lane] = (sum - sums[lane]) - term;
        sums[lane] = sum;
        weights[lane] += a_weights_[k] * weight;
        counts[lane] += bit < kInfinity ? 1 : 0;
        lowest[lane] = bit < lowest[lane] ? bit : lowest[lane];
      }
    }
    const auto total = [](const auto& lanes) { return std::accumulate(lanes.begin(), lanes.end(), 0.0); };
    const double bit = std::ranges::min(lowest);
    return SumOfTerms{total(sums), total(weights), static_cast<int64_t>(total(counts)),
                      bit < kInfinity ? leading_bit(bit) : kNoBit};
  });
}

ProductSums RowProducts::sums(int64_t row, int64_t column) {
  load(row, column);
  return vectorized([this] {
    const auto term = [&](int64_t k) { return a_values_[k] * (double{elements_[k]} * scales_[k]); };
    return ProductSums{sum_in_lanes(std::ssize(a_values_), term),
                       sum_in_lanes(std::ssize(a_values_), [&](int64_t k) { return term(k) * term(k); })};
  });
}

DenseProducts::DenseProducts(const MatmulTerms& terms)
    : depth_(terms.depth()),
      columns_(terms.b().rows()),
      values_(static_cast<size_t>(terms.a().rows() * columns_)),
      weights_(values_.size()) {
  ScaledRows a(terms.a(), terms.bound().weight_floor(terms.a().format()));
  ScaledRows b(terms.b(), terms.bound().weight_floor(terms.b().format()));
  const int64_t rows = terms.a().rows();
  add_product({a.values.data(), rows, depth_}, {b.values.data(), columns_, depth_}, depth_, values_.data());
  add_product({a.weights.data(), rows, depth_}, {b.weights.data(), columns_, depth_}, depth_,
              weights_.data());
  a_lowest_bits_ = std::move(a.lowest_bits);
  b_lowest_bits_ = std::move(b.lowest_bits);
}

SumOfTerms DenseProducts::terms(int64_t i, int64_t j) const {
  const auto [nonzero, lowest] =
      count_products(&a_lowest_bits_[i * depth_], &b_lowest_bits_[j * depth_], depth_);
  return {values_[(i * columns_) + j], weights_[(i * columns_) + j], nonzero, lowest};
}

}  // namespace fpconform
