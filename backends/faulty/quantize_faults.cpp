#include <cmath>

#include "backends/faulty/catalogue.h"
#include "references/numerics/rounding.h"

namespace fpconform::faulty {
namespace {

using Values = std::span<const double>;

Steps with_rule(ScaleRule rule) {
  return {.scale = [=](double largest, double divisor, const Format& element, const Format& scale,
                       ScaleRule) { return choose_scale(largest, divisor, element, scale, rule); }};
}

// Changes the largest magnitude, or the scale that was chosen from it.
Steps choosing(const std::function<double(double right, double largest, double divisor,
                                          const Format& element)>& change) {
  return {.scale = [=](double largest, double divisor, const Format& element, const Format& scale,
                       ScaleRule rule) {
    return change(choose_scale(largest, divisor, element, scale, rule), largest, divisor, element);
  }};
}

double by_reciprocal(double x, double scale) { return round_to(x * round_to(1 / scale, kF32), kF32); }

void add_scale_choice_faults(Catalogue& faults) {
  faults.section({"quantize/*/mx32-rceil"}, "scale-choice");
  faults.add("mx-scale-rounds-down", "other-scale-rule",
             "the scale is rounded down where rounding up is asked for", with_rule(ScaleRule::floor),
             "uxlfoundation/oneDNN/pull/5626");
  faults.section({"quantize/*/mx32-floor"}, "scale-choice");
  faults.add("mx-scale-from-rounded-maximum", "other-scale-rule",
             "the maximum is rounded to the element format first", with_rule(ScaleRule::even));
  faults.add("mx-scale-omits-range", "scale-off-by-factor",
             "the element format's largest exponent is not subtracted",
             choosing([](double right, double, double, const Format& element) {
               return right * power_of_two(element.max_exponent());
             }),
             "vllm-project/vllm/pull/53110");
  faults.add("mx-scale-by-float-log", "scale-off-by-factor", "the exponent comes from an f32 logarithm",
             choosing([](double right, double largest, double, const Format&) {
               return largest > 0 && std::floor(round_to(std::log2(largest), kF32)) > leading_bit(largest)
                          ? 2 * right
                          : right;
             }));
  faults.section({"quantize/*-e4m3/row", "quantize/*-e4m3/1x128"}, "scale-choice");
  Steps unguarded =
      choosing([](double, double largest, double divisor, const Format&) { return largest / divisor; });
  faults.add("zero-block-divides-by-zero", "zero-scale", "a block of zeros gets the scale 0, and then 0/0",
             unguarded, "pytorch/ao/issues/4713");
  unguarded = choosing([](double, double largest, double divisor, const Format&) {
    return largest == 0 ? 1 : std::max(largest / divisor, 0x1p-149);
  });
  unguarded.unscale = by_reciprocal;
  faults.add("reciprocal-overflows", "", "a tiny block's scale has no f32 reciprocal", unguarded,
             "flashinfer-ai/flashinfer/pull/5024");
  faults.add("maximum-ignores-sign", "maximum-of-some",
             "the maximum is of the values, not of their magnitudes",
             {.largest = [](Values block) { return std::max(std::ranges::max(block), 0.0); }});
  faults.add("maximum-misses-last-lane", "maximum-of-some", "the reduction leaves out the last element",
             {.largest = [](Values block) {
               return largest_magnitude(block.first(std::max<size_t>(block.size() - 1, 1)));
             }});
  faults.add("scale-from-bf16-maximum", "narrow-maximum", "the maximum is held in bf16",
             {.largest = [](Values block) { return round_to(largest_magnitude(block), kBf16); }});
  faults.add("scale-for-240", "scale-off-by-factor", "the scale is the maximum over 240, as for FNUZ",
             choosing([](double right, double, double, const Format&) { return right * 448 / 240; }));
  faults.section({"quantize/*/nvfp4"}, "scale-choice");
  faults.add("nvfp4-zero-block-is-nan", "", "a zero block's stand-in scale of 1 overflows E4M3",
             choosing([](double right, double largest, double divisor, const Format&) {
               return largest == 0 && 6 / divisor > 464 ? kNan : right;
             }),
             "NVIDIA/Model-Optimizer/pull/1397");
}

void add_transposition_faults(Catalogue& faults) {
  faults.section({"transpose-quantize/*/mx32-rceil"}, "layout");
  faults.add("transpose-taken-for-reshape", "", "x is read in its own order, so blocks lie along its rows",
             {.locate = [](Site& site) {
               const int64_t in_out = (site.column * site.view.matrix_rows()) + site.row;
               site.row = in_out / site.view.columns();
               site.column = in_out % site.view.columns();
             }});
  faults.add("transposed-view-taken-for-dense", "strides", "columns are walked with the stride of a dense x",
             {.locate = [](Site& site) { site.row_stride = site.view.columns(); }});
  faults.section({"transpose-quantize/*/mx32-rceil"}, "tails");
  faults.add("transpose-drops-partial-tile", "unwritten", "only whole tiles of 32 rows are turned",
             {.columns = [](int64_t size) { return size / 32 * 32; }});
  faults.section({"transpose-quantize"}, "");
  faults.add("right-transposed", "", "x is turned first, and then quantized along its rows", {});
}

}  // namespace

void add_quantize_faults(Catalogue& catalogue) {
  add_transposition_faults(catalogue);
  add_scale_choice_faults(catalogue);
  catalogue.section({"quantize/*/nvfp4-given"}, "scale-use");
  catalogue.add("tensor-scale-inverted", "scale-inverted", "the tensor scale is used in the wrong direction",
                replacing("tensor_scale", [](double value) { return 1 / value; }),
                "vllm-project/vllm/pull/55643");
  catalogue.section({"quantize/*/mx32-floor"}, "overflow");
  catalogue.add("quantize-does-not-saturate", "other-overflow-rule",
                "elements above the largest value become NaN", overflowing_as(Overflow::nonfinite),
                "pytorch/pytorch/pull/160957");
  catalogue.section({"quantize/*/nvfp4"}, "layout");
  catalogue.add("quantize-view-taken-for-dense", "strides", "only the first row of a strided view is right",
                {.locate = [](Site& site) { site.row_stride = site.view.columns(); }},
                "vllm-project/vllm/pull/49092");
  catalogue.section({"quantize/*/mx32-floor"}, "tails");
  catalogue.add("scales-stored-past-last-row", "stray-write", "lanes past the last row store scales too",
                {.afterwards =
                     [](const backend::Call& call) {
                       const backend::TensorView scale = call.tensor("scale");
                       if (scale.rows() % 4 != 0)
                         *(scale.at(scale.rows() - 1) + scale.row_stride()) = std::byte{127};
                     }},
                "pytorch/ao/pull/4186");

  catalogue.section({"quantize"}, "");
  catalogue.add("right-by-division", "", "elements are divided by their scale", {});
  catalogue.section({"quantize/*/row", "quantize/*/1x128", "quantize/*/128x128", "quantize/*/tensor"}, "");
  catalogue.add("right-by-reciprocal", "", "elements are multiplied by an f32 reciprocal",
                {.unscale = by_reciprocal});
}

}  // namespace fpconform::faulty
