#include "references/quantize/quantize.h"

#include <cmath>

#include "framework/keys/elementwise.h"
#include "framework/keys/quantizer.h"
#include "references/check/builders.h"
#include "references/numerics/rounding.h"
#include "references/quantize/extents.h"

namespace fpconform {
namespace {

// The most f32 roundings between the inputs and each result. docs/bounds.md counts them.
constexpr int kScaleRoundings = 2;
constexpr int kTensorScaleRoundings = 4;
constexpr int kElementRoundings = 4;
constexpr int kTwoLevelRoundings = 6;
constexpr double kF32Quantum = magnitude_value(kF32, 1);

class QuantizerRules {
 public:
  QuantizerRules(const Problem& problem, QuantizedValues values, const Outputs& outputs,
                 const Declaration& declaration)
      : declaration_(declaration),
        x_(problem.input("x")),
        computed_(std::move(values.ranges)),
        may_overflow_(std::move(values.may_overflow)),
        describe_(std::move(values.describe)),
        spec_(*problem.find_output("out")),
        block_(problem.block("block")),
        rule_(parse<ScaleRule>("scale_rule", problem.attribute("scale_rule"))),
        encoding_(problem.out_encoding()),
        scale_(rule_ == ScaleRule::given ? problem.input("scale") : output(outputs, "scale").tensor),
        zero_(rule_ == ScaleRule::range ? &output(outputs, "zero").tensor : problem.find_input("zero")),
        chosen_tensor_scale_(find_output(outputs, "tensor_scale")),
        tensor_scale_(chosen_tensor_scale_ != nullptr ? &chosen_tensor_scale_->tensor
                                                      : problem.find_input("tensor_scale")),
        blocks_(extents_of_blocks(spec_, block_, x_, computed_)) {
    for (int64_t row = 0; row < std::ssize(may_overflow_); ++row) {
      for (int64_t column = 0; may_overflow_[row] && column < spec_.columns(); column += block_.columns)
        whole_.may_overflow = blocks_[block_.scale_index(spec_, row, column)].may_overflow = true;
    }
    for (const Extent& extent : blocks_) whole_.join(extent);
  }

  // Each output is held to the kernel's own choice of those before it, so that one mistake fails one output.
  static std::vector<OutputReference> outputs_of(const std::shared_ptr<const QuantizerRules>& self) {
    std::vector<OutputReference> outputs;
    const auto add_scales = [&](const Tensor& chosen, auto expect, auto describe) {
      outputs.push_back(pointwise(chosen.spec(), {&chosen.format()},
                                  {.expect = std::bind_front(expect, self),
                                   .describe = std::bind_front(describe, self),
                                   .outputs_per_tile = 1 << 14}));
    };
    using Rules = QuantizerRules;
    if (self->chosen_tensor_scale_ != nullptr)
      add_scales(*self->tensor_scale_, &Rules::expect_tensor_scale, &Rules::describe_tensor_scale);
    if (self->rule_ != ScaleRule::given)
      add_scales(self->scale_, &Rules::expect_scale, &Rules::describe_scale);
    if (self->rule_ == ScaleRule::range)
      add_scales(*self->zero_, &Rules::expect_zero_point, &Rules::describe_zero_point);
    outputs.push_back(pointwise(self->spec_, self->encoding_,
                                {.expect = std::bind_front(&Rules::expect_output, self),
                                 .describe = std::bind_front(&Rules::describe_output, self),
                                 .bracket = std::bind_front(&Rules::bracket, self),
                                 .keeps_rows = true}));
    outputs.back().zero_sign = self->computed_.empty() ? ZeroSign::of_exact : ZeroSign::either;
    return outputs;
  }

 private:
  RealRange value_at(int64_t index) const {
    if (!computed_.empty()) return computed_[index];
    const double value = x_.value(index);
    return {value, value};
  }

  // Returns the step between the values of an integer output.
  double last_place() const { return power_of_two(encoding_.format->least_exponent()); }

  // The value that a block's largest magnitude becomes.
  double top() const {
    const Format& format = *encoding_.format;
    if (format.is_integer() && declaration_.quantizer->integer_range == IntegerRange::centered)
      return max_value(format) + (0.5 * last_place());
    return &format == &kE4m3Fnuz ? declaration_.quantizer->e4m3fnuz_max : max_value(format);
  }
  double floored(double largest) const {
    return std::max(largest, round_to(declaration_.quantizer->amax_floor, kF32));
  }
  // An approximate division adds its units in the last place, of two roundings each.
  double error_of(int roundings, int divisions) const {
    return rounding_error(roundings + (2 * divisions * declaration_.elementwise->division_ulps), kF32);
  }

  double tensor_scale() const { return tensor_scale_ == nullptr ? 1 : tensor_scale_->value(0); }

  std::vector<Element> deciding_inputs(const Extent& extent) const {
    std::vector<Element> elements;
    for (const int64_t index : {extent.largest_at, extent.nonfinite_at}) {
      if (index >= 0) std::ranges::move(describe_(index), std::back_inserter(elements));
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

  // With so many more right codes, an output says nothing about the kernel.
  static Expectation unjudged(const Expectation& expected, const Acceptance& more) {
    return {expected.set | more, expected.exact, expected.bound, Unjudged::always};
  }
  // For a code that a scale of 0 takes back to 0, and for a scale that has nothing to scale.
  static Expectation unused(const Acceptance& set) { return {set, 0, 0, Unjudged::as_padding}; }

  // Widens the rule's answer by what the declaration leaves open for blocks of zeros, NaNs or infinities.
  Expectation with_open_choices(Expectation expected, const Extent& extent, const Format& format) const {
    if (extent.least_largest == 0 && declaration_.quantizer->zero_block == ZeroBlock::any) {
      expected.set = {0, format.max_code()};
      expected.unjudged = Unjudged::as_padding;
    }
    if (extent.may_overflow) expected = unjudged(expected, Acceptance::any_nonfinite(format));
    if (extent.nonfinite_at < 0) return expected;
    if (declaration_.quantizer->nonfinite_block == NonfiniteBlock::nan_scale)
      return {Acceptance::only_nan(), kNan};
    if (extent.has_infinity && !computed_.empty()) return Expectation::anything(format);
    // An infinity is ignored, or it makes the scale larger than the finite values would.
    if (extent.has_infinity)
      return unjudged(expected, Acceptance::only(format.max_code()) | Acceptance::any_nonfinite(format));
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
    if (rule_ == ScaleRule::rceil && declaration_.quantizer->rceil == RceilRoute::f32) {
      // An f32 logarithm has fewer bits for its fraction, the larger it is.
      const double margin = (std::abs(leading_bit(scale)) + 4) * 0x1p-22;
      set = only(scale_for(largest * (1 - margin))) | only(scale_for(largest * (1 + margin)));
    }
    // A floor may also have been meant for f32 scales alone.
    if (const double floor = declaration_.quantizer->scale_floor; floor > scale)
      set = set | only(power_of_two(leading_bit(floor) + (lowest_bit(floor) < leading_bit(floor) ? 1 : 0)));
    return {set, scale};
  }

  Expectation scale_for(double largest) const {
    const Format& format = scale_.format();
    if (rule_ != ScaleRule::amax) return expect_power_of_two(floored(largest));
    const double ideal = floored(largest) / top();
    // The last rounding is that to the scale's own format.
    if (tensor_scale_ == nullptr && declaration_.quantizer->scale_precision == ScalePrecision::input) {
      const RealRange quotient =
          RealRange{ideal, ideal}.widened(ideal * error_of(kScaleRoundings, 1)).rounded(x_.format());
      const auto only = [&](double scale) {
        return near(std::max(std::min(scale, max_value(x_.format())), declaration_.quantizer->scale_floor), 0,
                    format);
      };
      return only(quotient.low).or_else(only(quotient.high));
    }
    if (tensor_scale_ == nullptr)
      return near(std::max(ideal, declaration_.quantizer->scale_floor), error_of(kScaleRoundings - 1, 1),
                  format);
    if (tensor_scale() == 0) return unused(Acceptance::any_finite(format));
    const double underflow = ideal == 0 ? 0 : kF32Quantum / std::min(ideal, tensor_scale());
    return near(ideal / tensor_scale(), error_of(kTwoLevelRoundings, 3) + underflow, format);
  }

  Expectation scale_for(const RealRange& values) const {
    const double width = values.high - values.low;
    const Format& format = scale_.format();
    if (!(width > 0)) return unused({0, format.max_code()});
    const double ideal = width / static_cast<double>(encoding_.format->code_count() - 1);
    const Expectation expected =
        near(std::max(ideal, declaration_.quantizer->scale_floor), error_of(kScaleRoundings, 1), format);
    return width > max_value(kF32) ? expected.or_nonfinite(Acceptance::any_nonfinite(format)) : expected;
  }

  // Some quantizers stretch a block's range to 0, and the scale tells whether this one has.
  RealRange range_of(int64_t block) const {
    const RealRange values = blocks_[static_cast<size_t>(block)].values;
    const RealRange with_zero{std::min(values.low, 0.0), std::max(values.high, 0.0)};
    return scale_for(with_zero).set.contains(scale_.format(), scale_.code(block)) ? with_zero : values;
  }

  Expectation expect_scale(int64_t block) const {
    const Format& format = scale_.format();
    const Extent& extent = blocks_[static_cast<size_t>(block)];
    if (rule_ == ScaleRule::amax && !std::isfinite(tensor_scale())) return Expectation::anything(format);
    Expectation expected = rule_ == ScaleRule::range ? scale_for(range_of(block)) : scale_for(extent.largest);
    if (extent.least_largest < extent.largest) expected = expected.or_else(scale_for(extent.least_largest));
    return with_open_choices(expected, extent, format);
  }

  // The least value becomes the least code.
  Expectation expect_zero_point(int64_t block) const {
    const RealRange values = range_of(block);
    const double steps = values.low / scale_.value(block);
    if (blocks_[static_cast<size_t>(block)].nonfinite_at >= 0 || !(values.low < values.high) ||
        !(std::fabs(steps) < 0x1p24))
      return Expectation::anything(zero_->format());
    const double exact = min_value(*encoding_.format) - steps;
    const double bound = (std::fabs(steps) + std::fabs(exact) + 1) *
                         (error_of(kElementRoundings, 2) + (kF32Quantum / scale_.value(block)));
    return {accept_between(exact - bound, exact + bound, {&zero_->format()}), exact, bound};
  }

  // The quotient counts last places. The zero point may be added to it once it is rounded, or before in f32.
  Acceptance accept_integer(const RealRange& quotient, double zero) const {
    const Format& format = *encoding_.format;
    const Encoding whole{&kI32, encoding_.rounding == Rounding::nearest_even
                                    ? declaration_.quantizer->integer_rounding
                                    : encoding_.rounding};
    const auto rounded = [&](double value) {
      return static_cast<double>(
          accept_finite(round_unbounded(std::clamp(value, -0x1p30, 0x1p30), kI32, whole.rounding), whole)
              .low);
    };
    RealRange codes{rounded(quotient.low) + zero, rounded(quotient.high) + zero};
    if (zero != 0) {
      const RealRange sum = (quotient + RealRange{zero, zero}).rounded(kF32);
      codes = {std::min(rounded(codes.low), rounded(sum.low)),
               std::max(rounded(codes.high), rounded(sum.high))};
    }
    const IntegerRange range = zero_ == nullptr ? declaration_.quantizer->integer_range : IntegerRange::full;
    const auto clamped = [&](double code, bool is_symmetric) {
      const int64_t most = format.max_code();
      const int64_t least = is_symmetric && format.sign_bits != 0 ? -most : -format.most_negative_magnitude();
      return std::clamp<int64_t>(std::llround(code), least, most);
    };
    return {clamped(codes.low, range == IntegerRange::symmetric),
            clamped(codes.high, allows(range, IntegerRange::symmetric))};
  }

  Expectation expect_integer(double x, int64_t block) const {
    const double scale = scale_.value(block);
    const double zero = zero_ == nullptr ? 0 : zero_->value(block);
    const double exact = x / scale;
    if (scale == 0) return unused(Acceptance::anything(*encoding_.format));
    // No integer is NaN.
    if (!std::isfinite(scale) || std::isnan(exact + zero)) return Expectation::anything(*encoding_.format);
    const double bound =
        std::isinf(exact) ? 0 : std::fabs(exact) * element_error(scale, blocks_[static_cast<size_t>(block)]);
    const double steps = exact / last_place();
    return {accept_integer(RealRange{steps, steps}.widened(bound / last_place()), zero), exact + zero, bound};
  }

  int64_t block_of(int64_t index) const {
    return block_.scale_index(spec_, index / spec_.columns(), index % spec_.columns());
  }

  Expectation expect_output(int64_t index) const {
    const int64_t block = block_of(index);
    const auto expect = [&](double x) {
      return encoding_.format->is_integer()
                 ? expect_integer(x, block)
                 : expect_element(x, scale_.value(block), blocks_[static_cast<size_t>(block)]);
    };
    const RealRange value = value_at(index);
    if (computed_.empty() || std::isnan(value.low)) return expect(value.low);
    if (!value.is_finite()) return Expectation::anything(*encoding_.format);
    Expectation expected =
        value.low == value.high ? expect(value.low) : expect(value.low).or_else(expect(value.high));
    expected.set = expected.set.with_either_zero(*encoding_.format);
    return may_overflow_in(index / spec_.columns()) ? unjudged(expected, expect(kNan).set) : expected;
  }

  bool may_overflow_in(int64_t row) const { return !may_overflow_.empty() && may_overflow_[row]; }

  Expectation expect_element(double x, double block_scale, const Extent& extent) const {
    const Format& format = *encoding_.format;
    const double scale = block_scale * tensor_scale();
    if (!std::isfinite(scale)) return Expectation::anything(format);
    if (!std::isfinite(x)) {
      const double limit = x * std::copysign(1.0, scale);
      return {or_clamped(accept_rounded(limit, encoding_, declaration_), limit), x};
    }
    if (scale == 0)
      return x == 0 ? Expectation{Acceptance::only(0).with_either_zero(format)}
                    : unused(Acceptance::any_finite(format));

    const double exact = x / scale;
    const double bound = std::fabs(exact) * element_error(block_scale, extent);
    // No rounding changes a sign.
    const double inner = std::copysign(std::max(std::fabs(exact) - bound, 0.0), exact);
    const double outer = std::copysign(std::fabs(exact) + bound, exact);
    const Expectation expected{
        or_clamped(accept_between(std::min(inner, outer), std::max(inner, outer), encoding_), exact), exact,
        bound};
    const bool may_overflow = std::fabs(outer) > max_value(kF32) &&
                              declaration_.elementwise->intermediate_range == IntermediateRange::limited;
    return may_overflow ? expected.or_nonfinite(
                              accept_rounded(std::copysign(kInfinity, exact), encoding_, declaration_))
                        : expected;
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
    if (rule_ == ScaleRule::range)
      exact = exact && scale * static_cast<double>(encoding_.format->code_count() - 1) ==
                           extent.values.high - extent.values.low;
    if (chosen_tensor_scale_ != nullptr) {
      exact = exact && tensor_scale() * top() * max_value(scale_.format()) == whole_.largest;
    }
    if (exact && declaration_.elementwise->division_ulps == 0) return 0;
    const int roundings = tensor_scale_ == nullptr ? kElementRoundings : kTwoLevelRoundings;
    return error_of(roundings, tensor_scale_ == nullptr ? 2 : 3) +
           (kF32Quantum / std::min(std::fabs(scale), std::fabs(tensor_scale())));
  }

  Expectation expect_tensor_scale(int64_t /*index*/) const {
    const auto scale_of = [&](double largest) {
      const double ideal = floored(largest) / (top() * max_value(scale_.format()));
      const double underflow = ideal == 0 ? 0 : kF32Quantum / ideal;
      return near(std::max(ideal, declaration_.quantizer->scale_floor),
                  error_of(kTensorScaleRoundings - 1, 2) + underflow, kF32);
    };
    const Expectation expected = scale_of(whole_.largest).or_else(scale_of(whole_.least_largest));
    return with_open_choices(expected, whole_, kF32);
  }

  std::vector<Element> describe_tensor_scale(int64_t /*index*/) const { return deciding_inputs(whole_); }

  std::vector<Element> describe_scale(int64_t block) const {
    std::vector<Element> elements = deciding_inputs(blocks_[static_cast<size_t>(block)]);
    if (tensor_scale_ != nullptr) elements.push_back(element_of(*tensor_scale_, 0));
    return elements;
  }

  std::vector<Element> describe_zero_point(int64_t block) const { return {element_of(scale_, block)}; }

  std::vector<Element> describe_output(int64_t index) const {
    std::vector elements = describe_(index);
    elements.push_back(element_of(scale_, block_of(index)));
    if (zero_ != nullptr) elements.push_back(element_of(*zero_, block_of(index)));
    if (tensor_scale_ != nullptr) elements.push_back(element_of(*tensor_scale_, 0));
    return elements;
  }

  // Brackets the outputs for which expect_output is no more than the rounded ends of the quotient's interval.
  bool bracket(int64_t index, int64_t count, Brackets& brackets) const {
    const int64_t row = index / spec_.columns();
    const int64_t column = index % spec_.columns();
    const bool rounds_otherwise =
        encoding_.format->is_integer() &&
        (declaration_.quantizer->integer_rounding != Rounding::nearest_even || tensor_scale_ != nullptr);
    if (rounds_otherwise || may_overflow_in(row)) return false;
    Run<double> scales;
    Run<double> errors;
    for (int64_t at = 0, block = block_.scale_index(spec_, row, column); at < count; ++block) {
      const int64_t length = std::min(count - at, block_.columns - ((column + at) % block_.columns));
      const double scale = scale_.value(block);
      const double error = element_error(scale, blocks_[static_cast<size_t>(block)]);
      const bool is_plain = std::isfinite(scale * tensor_scale()) && error < 1 &&
                            (zero_ == nullptr || zero_->value(block) == 0);
      std::fill_n(&scales[at], length, is_plain ? scale * tensor_scale() : kNan);
      std::fill_n(&errors[at], length, error);
      at += length;
    }
    const Format& format = *encoding_.format;
    double limit = top() < max_value(format) ? top() : max_value(kF32);
    if (format.is_integer()) limit = max_value(format) + (0.25 * last_place());
    const auto divide = [&](Brackets& quotients, auto value_at) {
      vectorized([&, count, limit, value_at] {
        FPCONFORM_INDEPENDENT_TURNS
        for (int64_t i = 0; i < count; ++i) {
          const double exact = value_at(i) / scales[i];
          const double bound = std::fabs(exact) * errors[i];
          quotients.set(i, std::fabs(exact) + bound <= limit ? exact : kNan, 0, bound, bound);
        }
      });
    };
    if (computed_.empty()) {
      Run<float> values;
      decode_run(x_, index, count, values.data());
      divide(brackets, [&](int64_t i) { return double{values[i]}; });
      return true;
    }
    Brackets highs;
    divide(brackets, [ranges = &computed_[index]](int64_t i) { return ranges[i].low; });
    divide(highs, [ranges = &computed_[index]](int64_t i) { return ranges[i].high; });
    brackets.widen(highs, count);
    return true;
  }

  const Declaration& declaration_;
  const Tensor& x_;
  std::vector<RealRange> computed_;
  std::vector<bool> may_overflow_;
  std::function<std::vector<Element>(int64_t index)> describe_;
  const TensorSpec& spec_;
  Block block_;
  ScaleRule rule_;
  Encoding encoding_;
  const Tensor& scale_;                // as given, or as the kernel chose it
  const Tensor* zero_;                 // likewise, or null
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
  // An integer's leading bit is one of its fraction bits.
  const int precision = element.fraction_bits + (element.is_integer() ? 0 : 1);
  const bool above_floor = (rule == ScaleRule::ceil && significand > 1) ||
                           (rule == ScaleRule::rceil && significand > max_significand) ||
                           (rule == ScaleRule::even && significand >= 2 - power_of_two(-precision));
  return std::clamp(exponent - element.max_exponent() + (above_floor ? 1 : 0), kE8m0.min_exponent(),
                    kE8m0.max_exponent());
}

std::vector<OutputReference> quantizer_outputs(const Problem& problem, QuantizedValues values,
                                               const Outputs& outputs, const Declaration& declaration) {
  return QuantizerRules::outputs_of(
      std::make_shared<QuantizerRules>(problem, std::move(values), outputs, declaration));
}

Reference quantize_reference(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  return Reference::of([&] {
    const auto describe = [&](int64_t index) { return std::vector{element_of(problem.input("x"), index)}; };
    return Way{.outputs = quantizer_outputs(problem, {describe}, outputs, declaration)};
  });
}

}  // namespace fpconform
