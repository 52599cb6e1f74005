#include "references/matmul/fast/enclosure.h"

#include <cmath>

#include "references/numerics/gemm.h"

namespace fpconform {
namespace {

std::vector<double> times_transposed(const std::vector<double>& a, const std::vector<double>& b,
                                     const MatmulTerms& terms) {
  const int64_t depth = terms.a().depth();
  std::vector<double> product(static_cast<size_t>(terms.a().rows() * terms.b().rows()));
  add_product({a.data(), terms.a().rows(), depth}, {b.data(), terms.b().rows(), depth}, depth,
              product.data());
  return product;
}

}  // namespace

std::optional<Expectation> expect_sum(const MatmulItem& item, const SumOfTerms& sum, const TermRange& range,
                                      double relative, bool is_exact, double value_error) {
  const Encoding& encoding = item.encoding();
  const auto round = [&](double value) {
    return round_unbounded(value, *encoding.format, encoding.rounding);
  };
  if (is_exact) {
    const Rounded only = round(sum.value);
    return item.expect_between(only, only, sum, 0, range, 0);
  }
  if (std::isinf(relative)) return item.expect_unbounded(sum.value);

  const double error = (relative * (sum.weight + range.underflow)) + range.underflow;
  const double float64_error = (value_error * sum.weight) + item.float64_error_of(error);
  const Rounded low = round(sum.value - error - float64_error);
  const Rounded high = round(sum.value + error + float64_error);
  if (low != round(sum.value - error + float64_error) || high != round(sum.value + error - float64_error))
    return std::nullopt;
  // Strength counts whether the value itself rounds to zero.
  const double size = std::fabs(sum.value);
  const auto is_zero = [&](double magnitude) {
    return round(std::copysign(magnitude, sum.value)).magnitude == 0;
  };
  if (is_zero(std::max(size - float64_error, 0.0)) != is_zero(size + float64_error)) return std::nullopt;
  return item.expect_between(low, high, sum, error, range, relative);
}

MatmulEnclosure::MatmulEnclosure(const MatmulTerms& terms)
    : terms_(terms),
      a_(prepare(terms.a(), terms.bound())),
      b_(prepare(terms.b(), terms.bound())),
      values_(times_transposed(a_.values, b_.values, terms)),
      weights_(times_transposed(a_.weights, b_.weights, terms)),
      relative_errors_(terms.bound(), terms.depth()) {}

MatmulEnclosure::Side MatmulEnclosure::prepare(const MatmulOperand& operand, const SumBound& bound) {
  const auto size = static_cast<size_t>(operand.rows() * operand.depth());
  const double floor = bound.weight_floor(operand.format());
  Side side{std::vector<double>(size), std::vector<double>(size), std::vector<int16_t>(size, kNoBit), {}};
  size_t at = 0;
  for (int64_t i = 0; i < operand.rows(); ++i) {
    const std::span elements = operand.elements(i);
    const std::span scales = operand.scales(i);
    RowRange row;
    for (size_t k = 0; k < elements.size(); ++k, ++at) {
      const double value = elements[k] * scales[k];
      row.add(elements[k], scales[k]);
      if (!row.finite || value == 0) continue;
      side.values[at] = value;
      side.weights[at] = std::max(std::fabs(elements[k]), floor) * std::fabs(scales[k]);
      side.lowest_bits[at] = static_cast<int16_t>(lowest_bit(value));
    }
    side.rows.push_back(row);
  }
  return side;
}

SumOfTerms MatmulEnclosure::sum_of(int64_t i, int64_t j) const {
  const int64_t depth = terms_.a().depth();
  const int16_t* const a = &a_.lowest_bits[static_cast<size_t>(i * depth)];
  const int16_t* const b = &b_.lowest_bits[static_cast<size_t>(j * depth)];
  int16_t lowest = kNoBit;
  int64_t nonzero = 0;
  // In stretches that a 16-bit count can hold, so that the loop vectorizes at full width.
  for (int64_t first = 0; first < depth; first += INT16_MAX) {
    int16_t count = 0;
    for (int64_t k = first, end = std::min(depth, first + INT16_MAX); k < end; ++k) {
      const auto bit = static_cast<int16_t>(a[k] + b[k]);
      lowest = std::min(lowest, bit);
      count = static_cast<int16_t>(count + (bit < kNonzeroLimit ? 1 : 0));
    }
    nonzero += count;
  }

  const auto at = static_cast<size_t>((i * terms_.b().rows()) + j);
  return terms_.with_epilogue({values_[at], weights_[at], nonzero, lowest}, terms_.addends(i, j));
}

bool MatmulEnclosure::is_finite(int64_t i, int64_t j) const {
  const auto [c, bias] = terms_.addends(i, j);
  return a_.rows[static_cast<size_t>(i)].finite && b_.rows[static_cast<size_t>(j)].finite &&
         std::isfinite(terms_.alpha() + terms_.scale_out() + c + bias);
}

std::optional<Rounded> MatmulEnclosure::rounded(int64_t i, int64_t j) const {
  const SumOfTerms sum = sum_of(i, j);
  const Encoding& encoding = terms_.encoding();
  // Terms that span at most 52 bits add up exactly.
  const double float64_error =
      leading_bit(sum.weight) < sum.lowest + 52 ? 0 : terms_.float64_error_of(sum.weight);
  const Rounded low = round_unbounded(sum.value - float64_error, *encoding.format, encoding.rounding);
  if (low != round_unbounded(sum.value + float64_error, *encoding.format, encoding.rounding))
    return std::nullopt;
  return low;
}

std::optional<Expectation> MatmulEnclosure::expect(int64_t i, int64_t j) {
  if (!is_finite(i, j)) return terms_.expect_nonfinite(terms_.range_of(i, j));

  const SumOfTerms sum = sum_of(i, j);
  const double relative = relative_errors_(sum.nonzero);
  const bool in_range = terms_.clearly_in_range(
      a_.rows[static_cast<size_t>(i)], b_.rows[static_cast<size_t>(j)], terms_.addends(i, j), relative);
  const TermRange range = in_range ? TermRange{} : terms_.range_of(i, j);

  // A weight that passes these tests spans at most 24 bits, so float64 held it and the sum exactly.
  const auto below = [](double value, int exponent) { return leading_bit(value) < exponent; };
  const int chain_limit = terms_.bound().chain_limit(sum.lowest);
  const bool exact = range.underflow == 0 && below(sum.weight, terms_.bound().sum_limit(sum.lowest)) &&
                     (below(sum.weight, chain_limit) || terms_.chains_are_exact(i, j, sum.lowest));
  return expect_sum(terms_, sum, range, relative, exact, terms_.float64_error_of(1));
}

}  // namespace fpconform
