#include "references/matmul/item.h"

#include <numeric>

#include "framework/accumulator.h"
#include "framework/keys/matmul.h"
#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

// Counts the multiplications that may round a term to f32. Multiplying by a power of two is exact, and so is
// a product of two elements that fits in 24 bits.
int inexact_multiplications(const Problem& problem) {
  int factors = 0;
  for (const char* name : {"scale_a", "scale_b", "alpha", "scale_out"}) {
    const Tensor* tensor = problem.find_input(name);
    if (tensor != nullptr && tensor->format().fraction_bits != 0) ++factors;
  }
  const int product_bits =
      problem.input("a").format().fraction_bits + problem.input("b").format().fraction_bits + 2;
  return factors == 0 && product_bits <= kF32.fraction_bits + 1 ? 0 : factors + 1;
}

// A factor whose lowest bit is above 1 may be multiplied in last, and so does not help against underflow.
int fraction_part_of_lowest_bit(double value) { return value == 0 ? 0 : std::min(lowest_bit(value), 0); }

ScaleSpan span_of(const Tensor* scales) {
  if (scales == nullptr) return {1, 1};
  ScaleSpan span;
  for (int64_t i = 0; i < scales->size(); ++i) span.add(scales->value(i));
  return span;
}

}  // namespace

StoredOperand::StoredOperand(const Problem& problem, const std::string& name, int64_t item)
    : data_(&problem.input(name)),
      scales_(problem.find_input("scale_" + name)),
      shifts_{problem.find_input("zero_" + name), problem.find_input("offset_" + name)},
      block_(scales_ == nullptr && shifts_[0] == nullptr ? Block{1, depth()}
                                                         : problem.block("block_" + name)),
      first_row_(item * rows()) {}

StoredRow StoredOperand::row(int64_t index) const {
  return {data_, scales_, (first_row_ + index) * depth(),
          block_.scale_index(data_->spec(), first_row_ + index, 0), block_.columns};
}

void StoredOperand::decode(int64_t index, int64_t first, int64_t count, float* elements,
                           float* scales) const {
  const StoredRow stored = row(index);
  decode_run(*data_, stored.first + first, count, elements);
  if (scales_ == nullptr) return vectorized([=] { std::fill_n(scales, count, 1); });
  decode_groups(*scales_, stored.first_scale, stored.group_size, first, count, scales);
}

std::array<std::span<const std::byte>, 2> StoredOperand::bytes_of(int64_t index) const {
  const auto part = [](const Tensor* tensor, int64_t first, int64_t count) {
    if (tensor == nullptr) return std::span<const std::byte>();
    const int64_t width = tensor->format().bytes();
    return tensor->bytes().subspan(static_cast<size_t>(first * width), static_cast<size_t>(count * width));
  };
  const StoredRow stored = row(index);
  return {part(data_, stored.first, depth()), part(scales_, stored.first_scale, groups())};
}

void StoredOperand::describe(int64_t index, int64_t k, std::vector<Element>& description) const {
  const StoredRow stored = row(index);
  description.push_back(element_of(*data_, stored.first + k));
  for (const Tensor* tensor : {scales_, shifts_[0], shifts_[1]}) {
    if (tensor != nullptr)
      description.push_back(element_of(*tensor, stored.first_scale + (k / stored.group_size)));
  }
}

MatmulItem::MatmulItem(const Problem& problem, int64_t item, const Declaration& declaration)
    : problem_(&problem),
      declaration_(&declaration),
      a_(problem, "a", item),
      b_(problem, "b", item),
      first_row_(item * a_.rows()),
      columns_(b_.rows()),
      depth_(a_.depth()),
      c_(problem.find_input("c")),
      bias_(problem.find_input("bias")),
      alpha_(problem.scalar("alpha")),
      scale_out_(problem.scalar("scale_out")),
      encoding_(problem.out_encoding()),
      bound_(*declaration.accumulator, depth_, (c_ == nullptr ? 0 : 1) + (bias_ == nullptr ? 0 : 1),
             inexact_multiplications(problem), a_.groups() + b_.groups() - 2, detours()) {
  const double gain = std::max(1.0, std::fabs(scale_out_));
  for (const auto& [format, count] : bound_.narrowings()) {
    subnormal_weight_ =
        std::max(subnormal_weight_, std::isfinite(gain) ? power_of_two(format->min_exponent()) * gain : 0);
    narrow_underflow_ += count * magnitude_value(*format, 1) * gain;
    narrow_largest_ = std::min(narrow_largest_, max_value(*format) * std::min(1.0, std::fabs(scale_out_)));
  }
  if (const Format& products = *declaration.matmul->products; &products != &kF32) cover_range_of(products);
  if (bound_.rescalings() == 0) return;
  const ScaleSpan of_a = span_of(problem.find_input("scale_a"));
  const ScaleSpan of_b = span_of(problem.find_input("scale_b"));
  may_lose_ratios_ = !ScaleSpan{of_a.least * of_b.least, of_a.most * of_b.most}.has_safe_ratios();
}

// Each product can underflow by itself, and its scales may be applied after it is rounded.
void MatmulItem::cover_range_of(const Format& products) {
  const ScaleSpan of_a = span_of(problem_->find_input("scale_a"));
  const ScaleSpan of_b = span_of(problem_->find_input("scale_b"));
  const double factor = std::fabs(alpha_ * scale_out_);
  const double gain = std::max(1.0, std::min(of_a.most * of_b.most, max_value(kF32))) * factor;
  if (!std::isfinite(gain)) return;
  subnormal_weight_ += static_cast<double>(depth_) * power_of_two(products.min_exponent()) * gain;
  narrow_largest_ = std::min(narrow_largest_, max_value(products) * factor);
}

void MatmulItem::decode_addends(int64_t row, int64_t column, int64_t count, float* c, float* bias) const {
  for (const auto& [tensor, first, values] :
       {std::tuple{c_, output_index(row, column), c}, {bias_, column, bias}}) {
    if (tensor == nullptr) {
      std::fill_n(values, count, 0);
    } else {
      decode_run(*tensor, first, count, values);
    }
  }
}

int64_t MatmulItem::scale_group() const {
  if (a_.groups() == 1 || b_.groups() == 1) return std::min(a_.group_size(), b_.group_size());
  return std::gcd(a_.group_size(), b_.group_size());
}

const Format* MatmulItem::format_before_bias() const {
  const bool is_rounded = bias_ != nullptr && declaration_->matmul->bias == BiasOrder::after_rounding &&
                          encoding_.format->bits() >= 16;
  return is_rounded ? encoding_.format : nullptr;
}

const Format* MatmulItem::format_before_scales() const {
  const bool is_rounded = declaration_->matmul->scale_order == ScaleOrder::after_rounding &&
                          encoding_.format->bits() == 16 && scale_group() == depth_;
  return is_rounded ? encoding_.format : nullptr;
}

Detours MatmulItem::detours() const {
  Detours detours;
  if (declaration_->matmul->scale_order == ScaleOrder::ratio)
    detours.rescalings = ceil_div(depth_, scale_group()) - 1;
  // A term is rounded with its partial sum, in each join, and where c and the bias are added.
  if (declaration_->matmul->split_sums != &kF32)
    detours.narrowings.push_back({declaration_->matmul->split_sums, declaration_->matmul->splits + 2});
  for (const Format* format : {format_before_scales(), format_before_bias()}) {
    if (format != nullptr) detours.narrowings.push_back({format, 1});
  }
  if (declaration_->matmul->products != &kF32)
    detours.narrowings.push_back({declaration_->matmul->products, 1});
  return detours;
}

bool MatmulItem::clearly_in_range(const RowRange& a, const RowRange& b, const Addends& addends,
                                  double relative_error) const {
  double peak = static_cast<double>(depth_) * a.peak * b.peak * std::max(1.0, std::fabs(alpha_));
  int lowest = a.lowest + b.lowest + fraction_part_of_lowest_bit(alpha_);
  for (const double addend : addends) {
    peak += std::fabs(addend);
    lowest = std::min(lowest, fraction_part_of_lowest_bit(addend));
  }
  peak *= std::max(1.0, std::fabs(scale_out_)) * (1 + relative_error);
  lowest += fraction_part_of_lowest_bit(scale_out_);
  // The factor of 2 keeps this estimate above that of range_of, whatever either has rounded.
  return !may_lose_ratios_ && 2 * peak <= bound_.largest() && lowest >= bound_.underflow_bit();
}

Expectation MatmulItem::expect_nonfinite(const TermRange& range) const {
  Acceptance set = accept_rounded(range.nonfinite, encoding(), declaration());
  // The finite terms may overflow the other way. An infinite scale gives NaN or an infinity, depending on
  // whether it meets each term or their sum.
  if (range.peak > bound().largest() || may_overflow_when_narrowed(range.peak, 1))
    set = set | accept_rounded(kNan, encoding(), declaration());
  if (range.infinite_scale) set = set | accept_nonfinite(encoding(), declaration());
  return {set, range.nonfinite};
}

Expectation MatmulItem::expect_between(Rounded low, Rounded high, const SumOfTerms& sum, double error,
                                       const TermRange& range, double relative_error) const {
  if (range.loses_ratio) return Expectation::anything(*encoding().format, sum.value);
  const Expectation expected{accept_between(low, high, encoding()).with_either_zero(*encoding().format),
                             sum.value, error};
  const bool may_leave_range = range.peak * (1 + relative_error) > bound().largest();
  // Later terms can take a saturated sum to any value.
  if (may_leave_range && declaration().accumulator->may_saturate())
    return Expectation::anything(*encoding().format, sum.value);
  const bool may_overflow = may_leave_range || may_overflow_when_narrowed(sum.weight, relative_error);
  return may_overflow ? expected.or_nonfinite(accept_nonfinite(encoding(), declaration())) : expected;
}

Expectation MatmulItem::expect_unbounded(double exact) const {
  const Format& format = *encoding().format;
  return Expectation{Acceptance::any_finite(format), exact, kInfinity}.or_nonfinite(
      Acceptance::any_nonfinite(format));
}

}  // namespace fpconform
