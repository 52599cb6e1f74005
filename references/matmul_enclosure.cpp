#include "references/matmul_enclosure.h"

#include <cblas.h>

#include <cmath>

#include "references/matmul.h"

namespace fpconform {
namespace {

// Stands for the lowest bit of zero. Real ones lie within ±300, so any sum with it exceeds kNonzeroLimit.
constexpr int16_t kNoBit = 8000;
constexpr int16_t kNonzeroLimit = 4000;

std::vector<double> times_transposed(const std::vector<double>& a, const std::vector<double>& b,
                                     const MatmulTerms& terms) {
  const auto m = static_cast<int>(terms.a().rows());
  const auto n = static_cast<int>(terms.b().rows());
  const auto k = static_cast<int>(terms.a().depth());
  std::vector<double> product(static_cast<size_t>(m) * static_cast<size_t>(n));
  cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, a.data(), k, b.data(), k, 0,
              product.data(), n);
  return product;
}

int fraction_part_of_lowest_bit(double value) { return value == 0 ? 0 : std::min(lowest_bit(value), 0); }

}  // namespace

void keep_blas_to_one_thread() { openblas_set_num_threads(1); }

MatmulEnclosure::MatmulEnclosure(const MatmulTerms& terms)
    : terms_(terms),
      a_(prepare(terms.a(), terms.bound())),
      b_(prepare(terms.b(), terms.bound())),
      values_(times_transposed(a_.values, b_.values, terms)),
      weights_(times_transposed(a_.weights, b_.weights, terms)),
      relative_errors_(static_cast<size_t>(terms.a().depth()) + 3) {}

MatmulEnclosure::Side MatmulEnclosure::prepare(const MatmulOperand& operand, const SumBound& bound) {
  const auto size = static_cast<size_t>(operand.rows() * operand.depth());
  const double floor = bound.weight_floor(operand.format());
  Side side{std::vector<double>(size), std::vector<double>(size), std::vector<int16_t>(size, kNoBit), {}};
  size_t at = 0;
  for (int64_t i = 0; i < operand.rows(); ++i) {
    const std::span elements = operand.elements(i);
    const std::span scales = operand.scales(i);
    Row row;
    for (size_t k = 0; k < elements.size(); ++k, ++at) {
      const double value = elements[k] * scales[k];
      row.finite = row.finite && std::isfinite(value);
      if (!row.finite) continue;
      row.peak =
          std::max(row.peak, std::max(1.0, std::fabs(elements[k])) * std::max(1.0, std::fabs(scales[k])));
      if (value == 0) continue;
      row.lowest =
          std::min(row.lowest, std::min(lowest_bit(elements[k]), 0) + std::min(lowest_bit(scales[k]), 0));
      side.values[at] = value;
      side.weights[at] = std::max(std::fabs(elements[k]), floor) * std::fabs(scales[k]);
      side.lowest_bits[at] = static_cast<int16_t>(lowest_bit(value));
    }
    side.rows.push_back(row);
  }
  return side;
}

MatmulEnclosure::Sum MatmulEnclosure::sum_of(int64_t i, int64_t j) const {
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
  const double factor = terms_.alpha() * terms_.scale_out();
  Sum sum{0, 0, 0, kNoBit};
  if (factor != 0 && nonzero != 0) {
    sum = {values_[at] * factor, weights_[at] * std::fabs(factor), nonzero, lowest + lowest_bit(factor)};
  }
  for (const double addend : terms_.addends(i, j)) {
    const double term = addend * terms_.scale_out();
    if (term == 0) continue;
    sum = {sum.value + term, sum.weight + std::fabs(term), sum.nonzero + 1,
           std::min(sum.lowest, lowest_bit(term))};
  }
  return sum;
}

// A bound from whole rows, which spares nearly every output the survey of its terms.
bool MatmulEnclosure::clearly_in_range(int64_t i, int64_t j, double relative_error) const {
  const Row& a = a_.rows[static_cast<size_t>(i)];
  const Row& b = b_.rows[static_cast<size_t>(j)];
  double peak =
      static_cast<double>(terms_.a().depth()) * a.peak * b.peak * std::max(1.0, std::fabs(terms_.alpha()));
  int lowest = a.lowest + b.lowest + fraction_part_of_lowest_bit(terms_.alpha());
  for (const double addend : terms_.addends(i, j)) {
    peak += std::fabs(addend);
    lowest = std::min(lowest, fraction_part_of_lowest_bit(addend));
  }
  peak *= std::max(1.0, std::fabs(terms_.scale_out())) * (1 + relative_error);
  lowest += fraction_part_of_lowest_bit(terms_.scale_out());
  return 2 * peak <= terms_.bound().largest() && lowest >= terms_.bound().underflow_bit();
}

double MatmulEnclosure::relative_error(int64_t nonzero) {
  double& known = relative_errors_[static_cast<size_t>(nonzero)];
  if (known == 0) known = terms_.bound().relative(nonzero);
  return known;
}

bool MatmulEnclosure::is_finite(int64_t i, int64_t j) const {
  const auto [c, bias] = terms_.addends(i, j);
  return a_.rows[static_cast<size_t>(i)].finite && b_.rows[static_cast<size_t>(j)].finite &&
         std::isfinite(terms_.alpha() + terms_.scale_out() + c + bias);
}

// Each float64 sum here is within (K + 16) roundings of the true one, in any order and with or without FMA.
double MatmulEnclosure::doubt_of(double weight) const {
  return static_cast<double>(terms_.a().depth() + 16) * 0x1p-52 * weight;
}

std::optional<Rounded> MatmulEnclosure::rounded(int64_t i, int64_t j) const {
  const Sum sum = sum_of(i, j);
  const Encoding& encoding = terms_.encoding();
  // Terms that span at most 52 bits add up exactly.
  const double doubt = leading_bit(sum.weight) < sum.lowest + 52 ? 0 : doubt_of(sum.weight);
  const Rounded low = round_unbounded(sum.value - doubt, *encoding.format, encoding.rounding);
  if (low != round_unbounded(sum.value + doubt, *encoding.format, encoding.rounding)) return std::nullopt;
  return low;
}

std::optional<Expectation> MatmulEnclosure::expect(int64_t i, int64_t j) {
  if (!is_finite(i, j)) return terms_.expect_nonfinite(terms_.survey(i, j));

  const Sum sum = sum_of(i, j);
  const Encoding& encoding = terms_.encoding();
  const double relative = relative_error(sum.nonzero);
  const RangeSurvey range = clearly_in_range(i, j, relative) ? RangeSurvey{} : terms_.survey(i, j);

  // A weight that passes these tests spans at most 24 bits, so float64 held it and the sum exactly.
  const auto below = [](double value, int exponent) { return leading_bit(value) < exponent; };
  const int chain_limit = terms_.bound().chain_limit(sum.lowest);
  const bool exact = range.underflow == 0 && below(sum.weight, SumBound::sum_limit(sum.lowest)) &&
                     (below(sum.weight, chain_limit) || terms_.chains_are_exact(i, j, sum.lowest));
  const auto round = [&](double value) {
    return round_unbounded(value, *encoding.format, encoding.rounding);
  };
  if (exact) {
    const Rounded only = round(sum.value);
    return Expectation{terms_.accept_sum(only, only, range, 0), sum.value};
  }
  if (std::isinf(relative)) return Expectation{Acceptance::anything(*encoding.format), sum.value, kInfinity};

  const double error = (relative * (sum.weight + range.underflow)) + range.underflow;
  const double doubt = doubt_of(sum.weight + error);
  const Rounded low = round(sum.value - error - doubt);
  const Rounded high = round(sum.value + error + doubt);
  if (low != round(sum.value - error + doubt) || high != round(sum.value + error - doubt))
    return std::nullopt;
  return Expectation{terms_.accept_sum(low, high, range, relative), sum.value, error};
}

}  // namespace fpconform
