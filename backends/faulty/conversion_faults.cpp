#include <cmath>

#include "backends/faulty/catalogue.h"
#include "references/numerics/rounding.h"

namespace fpconform::faulty {
namespace {

// Changes the value on its way to the rounding.
Steps before_rounding(const std::function<double(double, const Format&)>& change) {
  return {
      .write = [=](double value, const Encoding& to) { return rounded_code(change(value, *to.format), to); }};
}

// Changes the code that the rounding gave.
Steps after_rounding(const std::function<Code(Code, double, const Format&)>& change) {
  return {.write = [=](double value, const Encoding& to) {
    return change(rounded_code(value, to), value, *to.format);
  }};
}

Steps keeping_bits(int guard_bits) {
  return before_rounding([=](double value, const Format& format) {
    if (!std::isfinite(value) || value == 0) return value;
    const double unit = power_of_two(leading_bit(value) - format.fraction_bits - guard_bits);
    return std::trunc(value / unit) * unit;
  });
}

bool is_subnormal(double value, const Format& format) {
  return format.has_zero && std::fabs(value) < power_of_two(format.min_exponent());
}

void add_rounding_faults(Catalogue& faults) {
  faults.section({"convert/f32-e4m3", "convert/f32-e5m2"}, "rounding");
  faults.add("through-f16", "rounds-twice", "f32 goes to FP8 through f16", rounding_through(kF16),
             "triton-lang/triton/pull/11753");
  faults.add("through-bf16", "rounds-twice", "f32 goes to FP8 through bf16", rounding_through(kBf16));
  faults.add("truncates", "other-rounding", "nearest-even is toward zero",
             rounding_as(Rounding::toward_zero));
  faults.add("three-guard-bits", "low-bits-ignored", "only three bits below the last place decide",
             keeping_bits(3));
  faults.add("last-bit-ignored", "low-bits-ignored", "the sticky mask lacks the lowest bits",
             keeping_bits(19));
  faults.section({"convert/f16-e5m2"}, "rounding");
  faults.add("f16-ties-away", "other-rounding", "ties from f16 go away from zero",
             rounding_as(Rounding::nearest_away), "triton-lang/triton/issues/5925");
  faults.section({"convert/*-e2m1"}, "rounding");
  faults.add("fp4-ties-away", "other-rounding", "each FP4 threshold is inclusive",
             rounding_as(Rounding::nearest_away), "ROCm/aiter/pull/3992");
  faults.section({"convert/f32-bf16"}, "rounding");
  faults.add("bf16-truncates", "other-rounding", "bf16 is the upper half of the word",
             rounding_as(Rounding::toward_zero));
  faults.section({"convert/f32-e5m2"}, "rounding");
  faults.add(
      "infinity-is-rounded", "infinity-rounded", "an infinity takes the path of a number that overflows",
      before_rounding([](double value, const Format&) { return std::clamp(value, -0x1p200, 0x1p200); }));
  faults.section({"convert/*-e2m3", "convert/*-e2m1"}, "rounding");
  faults.add("subnormals-round-at-wrong-bit", "subnormals-misrounded",
             "subnormals are rounded one place too high",
             before_rounding([](double value, const Format& format) {
               const double unit = 2 * magnitude_value(format, 1);
               return is_subnormal(value, format) ? std::nearbyint(value / unit) * unit : value;
             }),
             "tenstorrent/tt-metal/pull/51975");
  faults.section({"convert/f32-e4m3"}, "rounding");
  faults.add("carry-lost", "", "a significand that rounds up to 2 leaves the exponent as it was",
             after_rounding([](Code code, double value, const Format& format) {
               const bool carried = format.is_finite(code) && !is_subnormal(value, format) &&
                                    leading_bit(decode(format, code)) > leading_bit(value);
               return carried ? code - (Code{1} << format.fraction_bits) : code;
             }));
}

void add_range_faults(Catalogue& faults) {
  faults.section({"convert/*-e4m3", "convert/*-e4m3fnuz"}, "overflow");
  faults.add("top-binade-overflows", "overflows-early", "the highest exponent counts as overflow",
             before_rounding([](double value, const Format& format) {
               return std::fabs(value) >= power_of_two(format.max_exponent()) ? value * 4 : value;
             }),
             "sgl-project/sglang/pull/40581");
  faults.add("never-saturates", "other-overflow-rule", "saturation is ignored",
             overflowing_as(Overflow::nonfinite));
  faults.add("overflows-before-rounding", "overflows-early",
             "anything above the largest value overflows, though it would round to it",
             before_rounding([](double value, const Format& format) {
               return std::fabs(value) > max_value(format) ? value * 4 : value;
             }));
  faults.section({"convert/*-e5m2"}, "overflow");
  faults.add("always-saturates", "other-overflow-rule", "E5M2 never becomes infinite",
             overflowing_as(Overflow::saturate));
  faults.section({"convert/f32-e4m3/*-sat"}, "overflow");
  faults.add("clamps-at-240", "clamps-early", "OCP E4M3 is clamped at the largest FNUZ value",
             before_rounding([](double value, const Format&) { return std::clamp(value, -240.0, 240.0); }));

  faults.section({"convert/f32-e4m3", "convert/bf16-e5m2"}, "special-codes");
  faults.add("flushes-outputs", "outputs-flushed", "subnormal results become zero",
             before_rounding([](double value, const Format& format) {
               return is_subnormal(value, format) ? value * 0 : value;
             }));
  faults.add("loses-negative-zero", "zero-sign", "-0 becomes +0",
             before_rounding([](double value, const Format&) { return value + 0.0; }));
  faults.add("clamp-loses-nan", "nan-lost", "a clamp by min and max turns NaN into the least value",
             before_rounding([](double value, const Format& format) {
               return std::isnan(value) ? -max_value(format) : value;
             }),
             "tile-ai/tilelang/issues/3024");
  faults.section({"convert/*-e4m3fnuz", "convert/*-e5m2fnuz"}, "special-codes");
  faults.add("fnuz-negative-zero", "negative-zero-is-nan",
             "a negative value that underflows keeps its sign bit, which is NaN",
             after_rounding([](Code code, double value, const Format& format) {
               return code == 0 && std::signbit(value) ? format.sign_mask() : code;
             }),
             "onnx/onnx/pull/5764");
  faults.section({"convert/e4m3fnuz-*f16", "convert/e5m2fnuz-*f16"}, "special-codes");
  faults.add("fnuz-nan-is-zero", "nan-lost", "the NaN code is read as -0",
             reading(&Site::is_element,
                     [](const Format&, Code, double value) { return std::isnan(value) ? -0.0 : value; }),
             "triton-lang/triton/issues/10745");
  faults.section({"convert/e4m3-f32", "convert/e5m2fnuz-f32"}, "special-codes");
  faults.add("decodes-other-family", "other-fp8-family", "OCP codes are read as FNUZ, and the reverse",
             reading_other_family(), "triton-lang/triton/pull/10458");
  faults.add("flushes-inputs", "inputs-flushed", "subnormal codes are read as zero", flushing_inputs());
}

void add_e8m0_faults(Catalogue& faults) {
  faults.section({"convert/*-e8m0"}, "e8m0");
  faults.add("e8m0-mask-too-short", "high-bits-ignored", "rounding up does not see the top fraction bits",
             {.write =
                  [](double value, const Encoding& to) {
                    const bool unseen = to.rounding == Rounding::up && std::isnormal(value) &&
                                        lowest_bit(value) >= leading_bit(value) - 3;
                    return rounded_code(
                        value, {to.format, unseen ? Rounding::toward_zero : to.rounding, to.overflow});
                  }},
             "onnx/onnx/pull/7784");
  faults.section({"convert/e8m0-f32", "dequantize/*/mx32"}, "e8m0");
  const auto any = [](const Site&) { return true; };
  faults.add("e8m0-nan-is-infinity", "e8m0-shifted", "byte 0xFF widens to the bits of infinity",
             reading(any, [](const Format& format, Code code,
                             double value) { return &format == &kE8m0 && code == 255 ? kInfinity : value; }),
             "llvm/llvm-project/pull/214919");
  faults.add("e8m0-zero-is-zero", "e8m0-shifted", "byte 0 is shifted into the exponent field, and gives zero",
             reading(any, [](const Format& format, Code code,
                             double value) { return &format == &kE8m0 && code == 0 ? 0 : value; }),
             "NVIDIA/TransformerEngine/pull/3262");
}

void add_memory_faults(Catalogue& faults) {
  faults.section({"convert/f32-e4m3"}, "tails");
  faults.add("vector-tail-dropped", "unwritten", "a tail shorter than 8 is not converted",
             {.columns = [](int64_t size) { return size / 8 * 8; }});
  faults.add("vector-tail-overrun", "stray-write", "the last vector of 4 is stored whole",
             {.columns = [](int64_t size) { return round_up(size, 4); }});
  faults.section({"convert/bf16-e4m3", "dequantize/e4m3-bf16"}, "layout");
  faults.add("view-taken-for-dense", "strides", "the input's row stride is ignored",
             {.locate = [](Site& site) { site.row_stride = site.view.columns(); }});
  faults.section({"convert/f32-e4m3", "convert/f32-bf16"}, "memory");
  faults.add("offsets-wrap", "misplaced,off-by-factor",
             "element offsets have 16 bits, as a cousin of those that have 32",
             {.locate = [](Site& site) { site.offset_mask = 0xFFFF; }}, "vllm-project/vllm/pull/9425");
  faults.add("input-used-as-scratch", "input-changed", "the first input element is overwritten",
             {.afterwards = [](const backend::Call& call) { *call.tensor("x").at(0) ^= std::byte{1}; }});
}

}  // namespace

Steps rounding_as(Rounding rounding) {
  return {.write = [=](double value, Encoding to) {
    if (to.rounding == Rounding::nearest_even) to.rounding = rounding;
    return rounded_code(value, to);
  }};
}

Steps rounding_through(const Format& detour) {
  return {.write = [&detour](double value, const Encoding& to) {
    return rounded_code(to.rounding == Rounding::nearest_even ? round_to(value, detour) : value, to);
  }};
}

Steps overflowing_as(Overflow overflow) {
  return {.write = [=](double value, const Encoding& to) {
    return rounded_code(value, {to.format, to.rounding, overflow});
  }};
}

Steps reading(std::function<bool(const Site&)> which,
              std::function<double(const Format&, Code, double)> change) {
  return {.read = [which = std::move(which), change = std::move(change)](const Site& site,
                                                                         const Format& format, Code code) {
    return which(site) ? change(format, code, decode(format, code)) : decode(format, code);
  }};
}

Steps reading_other_family() {
  return reading(&Site::is_element, [](const Format& format, Code code, double value) {
    const auto* const found = std::ranges::find(kFp8Formats, &format);
    return found == kFp8Formats.end() ? value
                                      : decode(*kFp8Formats[(found - kFp8Formats.begin() + 2) % 4], code);
  });
}

Steps flushing_inputs() {
  return reading(&Site::is_element, [](const Format& format, Code, double value) {
    return is_subnormal(value, format) ? value * 0 : value;
  });
}

void add_conversion_faults(Catalogue& catalogue) {
  add_rounding_faults(catalogue);
  add_range_faults(catalogue);
  add_e8m0_faults(catalogue);
  add_memory_faults(catalogue);
  catalogue.section({"convert", "dequantize"}, "");
  catalogue.add("right-conversions", "", "no change", {});
}

}  // namespace fpconform::faulty
