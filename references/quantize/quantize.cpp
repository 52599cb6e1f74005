#include "references/quantize/quantize.h"

#include <cmath>

#include "references/numerics/output_check.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// The most f32 roundings between the inputs and each result. docs/bounds.md counts them.
constexpr int kScaleRoundings = 2;
constexpr int kTensorScaleRoundings = 4;
constexpr int kElementRoundings = 4;
constexpr int kTwoLevelRoundings = 6;
constexpr double kF32Quantum = magnitude_value(kF32, 1);

// What a scale is chosen from.
struct Extent {
  double largest = 0;  // of the finite magnitudes
  int64_t largest_at = -1;
  int64_t nonfinite_at = -1;
  bool has_infinity = false;

  void add(double value, int64_t index) {
    if (!std::isfinite(value)) {
      nonfinite_at = index;
      has_infinity = has_infinity || std::isinf(value);
    } else if (std::fabs(value) > largest || largest_at < 0) {
      largest = std::fabs(value);
      largest_at = index;
    }
  }
};

class QuantizeJudge {
 public:
  QuantizeJudge(const Problem& problem, const Outputs& outputs, const Declaration& declaration)
      : declaration_(declaration),
        outputs_(outputs),
        x_(problem.input("x")),
        block_(problem.block("block")),
        rule_(parse<ScaleRule>("scale_rule", problem.attribute("scale_rule"))),
        encoding_(problem.out_encoding()),
        scale_(rule_ == ScaleRule::given ? problem.input("scale") : output(outputs, "scale").tensor),
        chosen_tensor_scale_(find_output(outputs, "tensor_scale")),
        tensor_scale_(chosen_tensor_scale_ != nullptr ? &chosen_tensor_scale_->tensor
                                                      : problem.find_input("tensor_scale")),
        blocks_(static_cast<size_t>(scale_.size())) {
    for_each_element([&](int64_t index, int64_t block) {
      const double value = x_.value(index);
      blocks_[static_cast<size_t>(block)].add(value, index);
      whole_.add(value, index);
    });
  }

  Verdict judge() const {
    Verdict verdict;
    if (chosen_tensor_scale_ != nullptr) verdict.add(judge_tensor_scale());
    if (rule_ != ScaleRule::given) verdict.add(judge_scales());
    verdict.add(judge_elements());
    return verdict;
  }

 private:
  template <class Visit>
  void for_each_element(Visit visit) const {
    const int64_t columns = x_.spec().columns();
    for (int64_t row = 0; row < x_.size() / columns; ++row) {
      const int64_t first_block = block_.scale_index(x_.spec(), row, 0);
      for (int64_t column = 0; column < columns; ++column) {
        visit((row * columns) + column, first_block + (column / block_.columns));
      }
    }
  }

  // The value that a block's largest magnitude becomes.
  double top() const {
    return encoding_.format == &kE4m3Fnuz ? declaration_.e4m3fnuz_max : max_value(*encoding_.format);
  }
  double floored(double largest) const { return std::max(largest, round_to(declaration_.amax_floor, kF32)); }
  // An approximate division adds its units in the last place, of two roundings each.
  double error_of(int roundings, int divisions) const {
    return rounding_error(roundings + (2 * divisions * declaration_.division_ulps), kF32);
  }

  double tensor_scale() const { return tensor_scale_ == nullptr ? 1 : tensor_scale_->value(0); }

  std::vector<Element> deciding_inputs(const Extent& extent) const {
    std::vector<Element> elements;
    for (const int64_t index : {extent.largest_at, extent.nonfinite_at}) {
      if (index >= 0) elements.push_back(element_of(x_, index));
    }
    return elements;
  }

  // A scale near `ideal`, or at most the smallest normal one if `ideal` is below that.
  static Expectation near(double ideal, double relative_error, const Format& format) {
    const double bound = ideal * relative_error;
    const Encoding encoding{&format, Rounding::nearest_even, Overflow::saturate};
    const double high = std::max(ideal + bound, power_of_two(format.min_exponent()));
    return {accept_between(std::max(ideal - bound, 0.0), high, encoding), ideal, bound};
  }

  // Widens the rule's answer by what the declaration leaves open for blocks of zeros, NaNs or infinities.
  Expectation with_open_choices(Expectation expected, const Extent& extent, const Format& format) const {
    if (extent.largest == 0 && declaration_.zero_block == ZeroBlock::any) {
      expected.set = {0, format.max_code()};
    }
    if (extent.nonfinite_at < 0) return expected;
    if (declaration_.nonfinite_block == NonfiniteBlock::nan_scale) return {Acceptance::only_nan(), kNan};
    if (extent.has_infinity) return {Acceptance::anything(format), kNan};
    expected.set.nan = true;
    return expected;
  }

  Expectation expect_power_of_two(double largest) const {
    const auto scale_for = [&](double magnitude) {
      // Only rceil looks at the largest element's significand.
      const double stretched =
          rule_ == ScaleRule::rceil ? magnitude * max_value(*encoding_.format) / top() : magnitude;
      return power_of_two(mx_scale_exponent(stretched, *encoding_.format, rule_));
    };
    const auto only = [&](double scale) { return Acceptance::only(nearest_code(scale, scale_.format())); };
    const double scale = scale_for(largest);
    Acceptance set = only(scale);
    if (rule_ == ScaleRule::rceil && declaration_.rceil == RceilRoute::f32) {
      // An f32 logarithm has fewer bits for its fraction, the larger it is.
      const double margin = (std::abs(leading_bit(scale)) + 4) * 0x1p-22;
      set = only(scale_for(largest * (1 - margin))) | only(scale_for(largest * (1 + margin)));
    }
    // A floor may also have been meant for f32 scales alone.
    if (const double floor = declaration_.scale_floor; floor > scale)
      set = set | only(power_of_two(leading_bit(floor) + (lowest_bit(floor) < leading_bit(floor) ? 1 : 0)));
    return {set, scale};
  }

  Expectation expect_scale(const Extent& extent) const {
    const Format& format = scale_.format();
    if (rule_ != ScaleRule::amax)
      return with_open_choices(expect_power_of_two(floored(extent.largest)), extent, format);
    const double ideal = floored(extent.largest) / top();
    if (tensor_scale_ == nullptr) {
      // The last rounding is that to the scale's own format.
      const double error = error_of(kScaleRoundings - 1, 1);
      return with_open_choices(near(std::max(ideal, declaration_.scale_floor), error, format), extent,
                               format);
    }
    if (!std::isfinite(tensor_scale())) return {Acceptance::anything(format), kNan};
    if (tensor_scale() == 0) return with_open_choices({Acceptance::any_finite(format), 0}, extent, format);
    const double underflow = ideal == 0 ? 0 : kF32Quantum / std::min(ideal, tensor_scale());
    const double error = error_of(kTwoLevelRoundings, 3) + underflow;
    return with_open_choices(near(ideal / tensor_scale(), error, format), extent, format);
  }

  Expectation expect_element(double x, double block_scale, const Extent& extent) const {
    const Format& format = *encoding_.format;
    const double scale = block_scale * tensor_scale();
    if (!std::isfinite(scale)) return {Acceptance::anything(format), kNan};
    if (!std::isfinite(x)) {
      const double limit = x * std::copysign(1.0, scale);
      return {or_clamped(accept_rounded(limit, encoding_, declaration_), limit), x};
    }
    if (scale == 0)
      return {x == 0 ? Acceptance::only(0).with_either_zero(format) : Acceptance::any_finite(format), 0};

    const double exact = x / scale;
    const double bound = std::fabs(exact) * element_error(block_scale, extent);
    // No rounding changes a sign.
    const double inner = std::copysign(std::max(std::fabs(exact) - bound, 0.0), exact);
    const double outer = std::copysign(std::fabs(exact) + bound, exact);
    Acceptance set = accept_between(std::min(inner, outer), std::max(inner, outer), encoding_);
    if (std::fabs(outer) > max_value(kF32) && declaration_.intermediate_range == IntermediateRange::limited) {
      set = set | accept_rounded(std::copysign(kInfinity, exact), encoding_, declaration_);
    }
    return {or_clamped(set, exact), exact, bound};
  }

  Acceptance or_clamped(const Acceptance& set, double exact) const {
    const bool clamps = top() < max_value(*encoding_.format) && std::fabs(exact) > top();
    return clamps ? set | accept_rounded(std::copysign(top(), exact), encoding_, declaration_) : set;
  }

  // Dividing by a power of two is exact by any route, unless the route starts from a largest magnitude of
  // which the scale is only a rounding.
  double element_error(double block_scale, const Extent& extent) const {
    const auto is_power_of_two = [](double value) { return lowest_bit(value) == leading_bit(value); };
    const double scale = block_scale * tensor_scale();
    bool exact = is_power_of_two(block_scale) && is_power_of_two(tensor_scale());
    if (rule_ == ScaleRule::amax && tensor_scale_ == nullptr)
      exact = exact && scale * top() == extent.largest;
    if (chosen_tensor_scale_ != nullptr) {
      exact = exact && tensor_scale() * top() * max_value(scale_.format()) == whole_.largest;
    }
    if (exact && declaration_.division_ulps == 0) return 0;
    const int roundings = tensor_scale_ == nullptr ? kElementRoundings : kTwoLevelRoundings;
    return error_of(roundings, tensor_scale_ == nullptr ? 2 : 3) +
           (kF32Quantum / std::min(std::fabs(scale), std::fabs(tensor_scale())));
  }

  Verdict judge_tensor_scale() const {
    const double ideal = floored(whole_.largest) / (top() * max_value(scale_.format()));
    const double underflow = ideal == 0 ? 0 : kF32Quantum / ideal;
    const Expectation expected = near(std::max(ideal, declaration_.scale_floor),
                                      error_of(kTensorScaleRoundings - 1, 2) + underflow, kF32);
    OutputCheck check(*chosen_tensor_scale_, {&kF32});
    check(0, with_open_choices(expected, whole_, kF32), [&] { return deciding_inputs(whole_); });
    return check.finish();
  }

  Verdict judge_scales() const {
    OutputCheck check(output(outputs_, "scale"), {&scale_.format()});
    for (int64_t i = 0; i < scale_.size(); ++i) {
      const Extent& extent = blocks_[static_cast<size_t>(i)];
      check(i, expect_scale(extent), [&] {
        std::vector<Element> elements = deciding_inputs(extent);
        if (tensor_scale_ != nullptr) elements.push_back(element_of(*tensor_scale_, 0));
        return elements;
      });
    }
    return check.finish();
  }

  Verdict judge_elements() const {
    OutputCheck check(output(outputs_, "out"), encoding_);
    for_each_element([&](int64_t index, int64_t block) {
      check(index, expect_element(x_.value(index), scale_.value(block), blocks_[static_cast<size_t>(block)]),
            [&] {
              std::vector elements{element_of(x_, index), element_of(scale_, block)};
              if (tensor_scale_ != nullptr) elements.push_back(element_of(*tensor_scale_, 0));
              return elements;
            });
    });
    return check.finish();
  }

  const Declaration& declaration_;
  const Outputs& outputs_;
  const Tensor& x_;
  Block block_;
  ScaleRule rule_;
  Encoding encoding_;
  const Tensor& scale_;                // as given, or as the kernel chose it
  const Output* chosen_tensor_scale_;  // null unless the kernel chose it
  const Tensor* tensor_scale_;         // null with one level of scales
  std::vector<Extent> blocks_;
  Extent whole_;
};

}  // namespace

// Exponents come from the bits: a floating-point logarithm is wrong just below each power of two.
int mx_scale_exponent(double largest, const Format& element, ScaleRule rule) {
  if (largest == 0) return kE8m0.min_exponent();
  const int exponent = leading_bit(largest);
  const double significand = largest / power_of_two(exponent);
  const double max_significand = max_value(element) / power_of_two(element.max_exponent());
  const bool above_floor =
      (rule == ScaleRule::ceil && significand > 1) ||
      (rule == ScaleRule::rceil && significand > max_significand) ||
      (rule == ScaleRule::even && significand >= 2 - power_of_two(-element.fraction_bits - 1));
  return std::clamp(exponent - element.max_exponent() + (above_floor ? 1 : 0), kE8m0.min_exponent(),
                    kE8m0.max_exponent());
}

Verdict judge_quantize(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  return QuantizeJudge(problem, outputs, declaration).judge();
}

}  // namespace fpconform
