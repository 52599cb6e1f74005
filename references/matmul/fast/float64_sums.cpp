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

void RowProducts::decode(const StoredOperand& operand, int64_t row) {
  // Zeros fill the last vector.
  elements_.resize(static_cast<size_t>(round_up(item_.depth(), kFoldedLanes)));
  scales_.resize(elements_.size());
  operand.decode(row, 0, item_.depth(), elements_.data(), scales_.data());
}

void RowProducts::load(int64_t row, int64_t column) {
  if (std::exchange(row_, row) != row) {
    decode(item_.stored_a(), row);
    a_values_.resize(elements_.size());
    vectorized([count = elements_.size(), elements = elements_.data(), scales = scales_.data(),
                values = a_values_.data()] {
      for (size_t k = 0; k < count; ++k) values[k] = double{elements[k]} * scales[k];
    });
  }
  decode(item_.stored_b(), column);
}

void RowProducts::weigh(int64_t row) {
  if (std::exchange(weighed_row_, row) == row) return;
  decode(item_.stored_a(), row);
  a_weights_.resize(elements_.size());
  a_lowest_bit_values_.resize(elements_.size());
  vectorized([count = elements_.size(), elements = elements_.data(), scales = scales_.data(),
              weights = a_weights_.data(), bits = a_lowest_bit_values_.data(),
              floor = item_.bound().weight_floor(item_.stored_a().format())] {
    FPCONFORM_INDEPENDENT_TURNS
    for (size_t k = 0; k < count; ++k) {
      const double element = elements[k];
      const double scale = scales[k];
      weights[k] = weight_of(element, floor) * std::fabs(scale);
      bits[k] = lowest_bit_value(element * scale);
    }
  });
}

double RowProducts::quick_sum(int64_t row, int64_t column) {
  load(row, column);
  return scaled_dot(a_values_.data(), elements_.data(), scales_.data(), std::ssize(a_values_));
}

SumOfTerms RowProducts::terms(int64_t row, int64_t column) {
  weigh(row);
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
    std::array<double, kFoldedLanes> sums{};
    std::array<double, kFoldedLanes> squares{};
    for (int64_t first = 0; first < std::ssize(a_values_); first += kFoldedLanes) {
#pragma GCC unroll 1
      for (int64_t lane = 0; lane < kFoldedLanes; ++lane) {
        const double term =
            a_values_[first + lane] * (double{elements_[first + lane]} * scales_[first + lane]);
        sums[lane] += term;
        squares[lane] += term * term;
      }
    }
    const auto total = [](const auto& lanes) {
      return sum_in_lanes(kFoldedLanes, [&](int64_t lane) { return lanes[lane]; });
    };
    return ProductSums{total(sums), total(squares)};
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
