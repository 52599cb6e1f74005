#include "references/matmul/terms.h"

#include <cmath>

#include "framework/keys/elementwise.h"

namespace fpconform {
namespace {

// A term can underflow in five multiplications, two alignments, the rounding of its step and one promotion.
constexpr int kUnderflowsPerTerm = 9;
// Lifts a float64 estimate above the rounding errors of computing it, for up to 2^30 terms.
constexpr double kRoundUp = 1 + 0x1p-20;
// A peak or an error of this size excuses everything, and yet stays finite in float64.
constexpr double kBeyondEveryFormat = 0x1p700;

// Gathers a TermRange term by term.
class TermRangeBuilder {
 public:
  explicit TermRangeBuilder(const SumBound& bound) : underflow_bit_(bound.underflow_bit()) {}

  // `left * right` is what gets summed; the scales may be applied before or after.
  void add(double left, double right, std::initializer_list<double> scales) {
    double scale = 1;
    double gain = 1;  // the largest product of any of the scales
    for (const double factor : scales) {
      scale *= factor;
      gain *= std::max(1.0, std::fabs(factor));
    }
    const double term = left * right * scale;
    if (!std::isfinite(term)) {
      range_.nonfinite += term;
      range_.infinite_scale = range_.infinite_scale || std::isinf(scale);
      return;
    }
    const double largest_product = std::max(1.0, std::fabs(left)) * std::max(1.0, std::fabs(right)) * gain;
    range_.peak = std::max(range_.peak, largest_product);
    largest_sum_ += std::fabs(left * right) * gain;
    if (term == 0) return;
    int lowest = std::min(lowest_bit(left), 0) + std::min(lowest_bit(right), 0);
    for (const double factor : scales) lowest += std::min(lowest_bit(factor), 0);
    if (lowest < underflow_bit_)
      range_.underflow += kUnderflowsPerTerm * power_of_two(underflow_bit_) * largest_product;
  }

  TermRange finish() {
    range_.peak = std::max(range_.peak, largest_sum_) * kRoundUp;
    range_.underflow *= kRoundUp;
    return range_;
  }

 private:
  int underflow_bit_;
  double largest_sum_ = 0;
  TermRange range_;
};

}  // namespace

MatmulOperand::MatmulOperand(const StoredOperand& stored, Rows chosen)
    : stored_(stored),
      chosen_(std::move(chosen)),
      depth_(stored.depth()),
      elements_(static_cast<size_t>(rows() * depth_)),
      scales_(elements_.size()) {
  std::vector<float> elements(static_cast<size_t>(depth_));
  std::vector<float> scales(elements.size());
  for (int64_t row = 0; row < rows(); ++row) {
    stored.decode(stored_row(row), 0, depth_, elements.data(), scales.data());
    std::ranges::copy(elements, elements_.begin() + (row * depth_));
    std::ranges::copy(scales, scales_.begin() + (row * depth_));
  }
}

MatmulTerms::MatmulTerms(const MatmulItem& item, Rows of_a, Rows of_b)
    : MatmulItem(item),
      a_(stored_a(), std::move(of_a)),
      b_(stored_b(), std::move(of_b)),
      largest_a_(static_cast<size_t>(a_.rows())),
      largest_b_(static_cast<size_t>(b_.rows())) {}

MatmulTerms::MatmulTerms(const Problem& problem, int64_t item, const Declaration& declaration)
    : MatmulTerms({problem, item, declaration}, rows_between(0, problem.input("a").spec().rows()),
                  rows_between(0, problem.input("b").spec().rows())) {}

MatmulTerms::LargestWeight MatmulTerms::largest_weight_of(const MatmulOperand& operand, int64_t row) const {
  const double floor = bound().weight_floor(operand.format());
  const std::span elements = operand.elements(row);
  const std::span scales = operand.scales(row);
  LargestWeight largest;
  int lowest = kF32.max_exponent();
  for (size_t k = 0; k < elements.size(); ++k) {
    if (elements[k] == 0) continue;
    const double weight = weight_of(elements[k], floor);
    largest.scaled = std::max(largest.scaled, weight * std::fabs(scales[k]));
    largest.in_lowest_bits = std::max(largest.in_lowest_bits, weight);
    lowest = std::min(lowest, lowest_bit(elements[k]));
  }
  largest.in_lowest_bits *= power_of_two(-lowest);
  return largest;
}

bool MatmulTerms::chains_are_exact(int64_t i, int64_t j, int lowest) const {
  const auto largest_of = [&](std::optional<LargestWeight>& known, const MatmulOperand& operand,
                              int64_t row) {
    return known ? *known : known.emplace(largest_weight_of(operand, row));
  };
  const LargestWeight a = largest_of(largest_a_[static_cast<size_t>(i)], a_, i);
  const LargestWeight b = largest_of(largest_b_[static_cast<size_t>(j)], b_, j);
  const auto length = static_cast<double>(bound().chain_length());
  // Scales, and whatever is added, reach such a chain only after it has moved to f32.
  if (bound().chains_hold_one_scale() &&
      leading_bit(length * a.in_lowest_bits * b.in_lowest_bits) < bound().chain_limit(0))
    return true;
  const auto [c, bias] = addends(i, j);
  const double products = length * a.scaled * b.scaled * std::fabs(alpha());
  const double weight = (products + std::fabs(c) + std::fabs(bias)) * std::fabs(scale_out()) * kRoundUp;
  return leading_bit(weight) < bound().chain_limit(lowest);
}

TermRange MatmulTerms::range_of(int64_t i, int64_t j) const {
  const std::span a = a_.elements(i);
  const std::span b = b_.elements(j);
  const std::span scale_a = a_.scales(i);
  const std::span scale_b = b_.scales(j);
  TermRangeBuilder builder(bound());
  for (size_t k = 0; k < a.size(); ++k) {
    if (declaration().elementwise->intermediate_range == IntermediateRange::limited ||
        !std::isfinite(scale_a[k] * scale_b[k])) {
      builder.add(a[k], b[k], {scale_a[k], scale_b[k], alpha(), scale_out()});
    } else {
      builder.add(a[k] * scale_a[k] * b[k] * scale_b[k], 1, {alpha(), scale_out()});
    }
  }
  for (const double addend : addends(i, j)) {
    if (addend != 0) builder.add(addend, 1, {scale_out()});
  }
  TermRange range = builder.finish();
  if (!may_lose_ratios()) return range;
  ScaleSpan span;
  for (size_t k = 0; k < a.size(); ++k) {
    // Dividing by a scale of 0 makes the running sum infinite or NaN for good, unless a kernel avoids it.
    const double scale = scale_a[k] * scale_b[k];
    if (scale == 0) {
      range.peak = kBeyondEveryFormat;
    } else {
      span.add(scale);
    }
  }
  // A ratio that underflows can leave any part of the running sum.
  range.loses_ratio = !span.has_safe_ratios();
  if (range.loses_ratio) range.peak = range.underflow = kBeyondEveryFormat;
  return range;
}

std::vector<Element> MatmulTerms::describe(int64_t i, int64_t j) const {
  size_t largest = 0;
  double largest_size = 0;
  for (size_t k = 0; k < a_.elements(i).size(); ++k) {
    const double term = a_.elements(i)[k] * a_.scales(i)[k] * b_.elements(j)[k] * b_.scales(j)[k];
    const double size = std::isnan(term) ? kInfinity : std::fabs(term);
    if (size <= largest_size) continue;
    largest = k;
    largest_size = size;
  }
  std::vector<Element> description;
  stored_a().describe(a_.stored_row(i), static_cast<int64_t>(largest), description);
  stored_b().describe(b_.stored_row(j), static_cast<int64_t>(largest), description);
  for (const auto& [name, at] :
       {std::pair{"alpha", int64_t{0}}, {"c", index(i, j)}, {"bias", b_.stored_row(j)}, {"scale_out", 0}}) {
    if (const Tensor* tensor = problem().find_input(name)) description.push_back(element_of(*tensor, at));
  }
  return description;
}

}  // namespace fpconform
