#include "bringup/coverage/quantizers.h"

#include <cmath>

#include "bringup/coverage/counters.h"
#include "framework/keys/quantizer.h"
#include "references/numerics/rounding.h"
#include "references/quantize/extents.h"
#include "references/quantize/fused.h"
#include "references/quantize/quantize.h"

namespace fpconform {
namespace {

// The last four say what the largest magnitude of a finite block is.
enum class BlockClass : uint8_t {
  nan,
  infinity,
  zeros,
  subnormal,
  power_of_two,
  below_power_of_two,
  ordinary
};

}  // namespace

template <>
inline constexpr auto kNames<BlockClass> =
    std::array{"nan", "infinity", "zeros", "subnormal", "power-of-two", "below-power-of-two", "ordinary"};

namespace {

ScaleRule scale_rule_of(const Problem& problem) {
  return parse<ScaleRule>("scale_rule", problem.attribute("scale_rule"));
}

BlockClass class_of_block(const Extent& extent, const Format& input) {
  if (extent.nonfinite_at >= 0) return extent.has_infinity ? BlockClass::infinity : BlockClass::nan;
  if (extent.largest == 0) return BlockClass::zeros;
  const int exponent = leading_bit(extent.largest);
  if (exponent < input.min_exponent()) return BlockClass::subnormal;
  const double significand = extent.largest / power_of_two(exponent);
  if (significand == 1) return BlockClass::power_of_two;
  return significand >= 2 - 0x1p-4 ? BlockClass::below_power_of_two : BlockClass::ordinary;
}

// Returns the most that a block's largest magnitude can be under its scale.
double largest_quotient(const Problem& problem, ScaleRule rule) {
  if (rule == ScaleRule::given) return kInfinity;
  const Format& element = *problem.out_encoding().format;
  // A scale of one byte is rounded so coarsely that the quotient may lie anywhere, and a zero point is
  // rounded too.
  if (rule == ScaleRule::amax || rule == ScaleRule::range) {
    const bool is_fine = rule == ScaleRule::amax && problem.find_output("scale")->format == &kF32;
    return is_fine ? max_value(element) : kInfinity;
  }
  // The rules step at significands of a few bits, so the quotient is largest on or just below one of those.
  double largest = 0;
  for (int step = 256; step <= 512; ++step) {
    for (const double amax : {step / 256.0, (step / 256.0) - 0x1p-23})
      largest = std::max(largest, amax / power_of_two(mx_scale_exponent(amax, element, rule)));
  }
  return largest;
}

}  // namespace

void count_blocks(const Problem& problem, const Way& way, const Declaration& declaration,
                  std::vector<Bin>& bins) {
  const OutputReference* const scales = reference_of_output(way, "scale");
  if (scales == nullptr) return;
  const Tensor values = find_operation(problem.op).quantized_values(problem);
  const std::vector<Extent> extents =
      extents_of_blocks(*problem.find_output("out"), problem.block("block"), values, {});
  const Format& input = problem.input("x").format();
  CoverPoint<BlockClass> point;
  visit_sample(*scales, scales->spec.size(), [&](int64_t matrix, const Region& run, Expectations& expected) {
    for (int64_t j = 0; j < run.width(); ++j) {
      const Extent& extent = extents[scales->index_of(matrix, run.rows.front(), run.columns[j])];
      point.meet(class_of_block(extent, input), is_judged(expected.expect(0, j), *scales->spec.format));
    }
  });
  const auto judged_if = [](bool is_settled) { return is_settled ? BinKind::reachable : BinKind::unjudged; };
  using enum BlockClass;
  point.allow_if(input.has_nan(), nan);
  if (input.has_infinity())
    point.allow(infinity, judged_if(declaration.quantizer->nonfinite_block != NonfiniteBlock::any));
  point.allow(zeros, judged_if(declaration.quantizer->zero_block != ZeroBlock::any &&
                               scale_rule_of(problem) != ScaleRule::range));
  for (const BlockClass always : {subnormal, BlockClass::power_of_two, below_power_of_two, ordinary})
    point.allow(always);
  point.append_to(bins, "block");
}

ResultPoints corners_of_quotients(const Problem& problem) {
  const ScaleRule rule = scale_rule_of(problem);
  const Format& input = problem.input("x").format();
  const bool is_given = rule == ScaleRule::given;
  const Encoding encoding = problem.out_encoding();
  ResultPoints points;
  points.allow({.lowest_bit = -1000, .largest = largest_quotient(problem, rule)}, encoding);
  // Under a scale that the kernel chose for a block with a NaN or an infinity, any element may be right.
  if (input.has_infinity())
    points.result.allow(ResultClass::infinity, is_given ? BinKind::reachable : BinKind::unjudged);
  if (input.has_nan())
    points.result.allow(ResultClass::nan,
                        is_given && !encoding.format->is_integer() ? BinKind::reachable : BinKind::unjudged);
  // What a fused quantizer rounds is known only within a range.
  if (find_operation(problem.op).reference == fused_quantize_reference) {
    points.rounding.leave_unjudged(
        {RoundingCorner::exact, RoundingCorner::tie_even, RoundingCorner::tie_odd});
    points.result.leave_unjudged({ResultClass::negative_zero, ResultClass::infinity});
  }
  return points;
}

}  // namespace fpconform
