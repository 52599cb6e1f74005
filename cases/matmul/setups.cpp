#include "cases/matmul/setups.h"

#include "framework/error.h"

namespace fpconform {
namespace {

constexpr std::string_view kMatmulSchemes =
    "unscaled, zero, or BLOCK[-BLOCK][-FORMAT][-twolevel][-zero|-zeros|-offset]";

Zeros take_zeros(SchemeWords& words, const Format& a) {
  if (words.take("zero")) return a.is_integer() ? Zeros::of_a : Zeros::of_b;
  if (words.take("zeros")) return Zeros::of_both;
  return words.take("offset") ? Zeros::offsets : Zeros::none;
}

Scaling parse_scaling(std::string_view scheme, const Format& a, const Format& b) {
  constexpr Block kTensor{kWhole, kWhole};
  if (scheme == "unscaled") return {std::string(scheme), nullptr, kTensor, kTensor};
  if (scheme == "zero")
    return {std::string(scheme), nullptr, kTensor, {1, kWhole}, false, true, Zeros::of_both};

  SchemeWords words(scheme, kMatmulSchemes);
  const NamedScales scales = words.take_scales(2);
  // Wide activations have no scales unless the scheme gives them a block, and the scales of their integer
  // weights have their format.
  const bool scales_a = a.bits() <= 8 || scales.second;
  const Format* const usual = !scales_a && b.is_whole() && is_wide_float(a) ? &a : &kF32;
  const Zeros zeros = take_zeros(words, a);
  words.finish();
  return {std::string(scheme),
          scales.format == nullptr ? usual : scales.format,
          scales_a ? scales.block : kTensor,
          scales.second.value_or(scales.block),
          scales.is_two_level,
          scales_a,
          zeros};
}

}  // namespace

MatmulSetup parse_setup(const Formats& formats, std::string_view scheme) {
  const Format& a = *formats[0];
  const Format& b = *formats[1];
  const Format& out = *formats[2];
  for (const auto& [role, format] : {std::pair{"A", &a}, {"B", &b}}) {
    require_format(format->is_signed_float() || (format->is_integer() && format->bits() <= 8), role, *format,
                   "a float with a sign, or an integer of up to 8 bits");
  }
  const auto scaling = std::make_shared<const Scaling>(parse_scaling(scheme, a, b));
  const Zeros zeros = scaling->zeros;
  constexpr std::string_view kForZeros = "a plain integer to have zero points or offsets";
  require_format(a.is_whole() || (zeros != Zeros::of_a && zeros != Zeros::of_both), "A", a, kForZeros);
  require_format(b.is_whole() || zeros == Zeros::none || zeros == Zeros::of_a, "B", b, kForZeros);
  if (zeros == Zeros::offsets) require_signed_float("the type of the scales and offsets", *scaling->format);
  require_format(out.is_signed_float() || &out == &kI32, "OUT", out, "a float with a sign, or i32");
  if (out.is_integer() && (!a.is_whole() || !b.is_whole() || scaling->format != nullptr))
    throw UsageError("OUT is i32, so A and B must be plain integers without scales");
  return {&a, &b, &out, scaling};
}

std::vector<std::string> usual_scalings(const Formats& formats) {
  const Format& a = *formats[0];
  const Format& b = *formats[1];
  if (b.is_codebook()) return {"absmax64"};
  if (formats[2]->is_integer() || b.bits() > 8) return {"unscaled"};
  if (&b == &kMxInt8 || (!b.is_integer() && b.bits() < 8)) return {"mx32"};
  if (a.bits() > 8) return {b.is_integer() && b.sign_bits == 0 ? "1x128-zero" : "row"};
  if (b.is_integer()) return {"tensor", "row"};
  return {"unscaled", "tensor", "row", "1x128-128x128", "mx32"};
}

}  // namespace fpconform
