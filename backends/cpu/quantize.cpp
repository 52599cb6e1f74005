#include <bit>
#include <cmath>

#include "backends/cpu/codec.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/scales.h"
#include "backends/support/sub_call.h"
#include "fpconform/layouts.h"

namespace fpconform::cpu {
namespace {

using backend::Call;
using backend::TensorView;

constexpr uint32_t kMantissa = 0x007FFFFF;

float largest_value(const Codec& codec) {
  const std::array<uint16_t, 2> code{static_cast<uint16_t>(codec.max),
                                     static_cast<uint16_t>(codec.max >> 16)};
  float value = 0;
  decode(codec, code.data(), &value, 1);
  return value;
}

float smallest_normal(const Codec& codec) { return std::ldexp(1.0F, 1 - codec.bias); }

// What each MX rule adds to the bits of a block's maximum, so that the exponent field steps where it should.
uint32_t mx_carry(const std::string& rule, const Codec& element) {
  if (rule == "floor") return 0;
  if (rule == "ceil") return kMantissa;
  if (rule == "rceil") return kMantissa - (std::bit_cast<uint32_t>(largest_value(element)) & kMantissa);
  const int kept = element.is_integer ? std::popcount(element.max) - 1 : element.mantissa_bits;
  if (rule == "even") return 1U << (22 - kept);
  throw backend::Unsupported("no kernel for the scale rule " + rule);
}

// Calls visit(row, values) with each row of `x`, decoded.
template <class Visit>
void for_each_row(const TensorView& x, Visit visit) {
  const Codec& codec = codec_of(x.format());
  parallel_for(x.rows(), x.columns(), [&](int64_t first, int64_t end) {
    std::vector<float> values(static_cast<size_t>(x.columns()));
    for (int64_t row = first; row < end; ++row) {
      decode(codec, x.at(row), values.data(), x.columns());
      visit(row, values.data());
    }
  });
}

// The bits of each block's largest magnitude, laid out like the scales.
std::vector<uint32_t> block_maxima(const TensorView& x, const TensorView& scale,
                                   const backend::BlockShape& block) {
  const int64_t groups = scale.columns();
  std::vector<uint32_t> of_rows(static_cast<size_t>(x.rows() * groups));
  for_each_row(x, [&](int64_t row, const float* values) {
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t column = group * block.columns;
      of_rows[(row * groups) + group] =
          largest_bits(values + column, std::min(block.columns, x.columns() - column));
    }
  });
  std::vector<uint32_t> of_blocks(static_cast<size_t>(scale.rows() * groups));
  for (int64_t row = 0; row < x.rows(); ++row) {
    uint32_t* const into = &of_blocks[scale_row(row, x.matrix_rows(), block.rows) * groups];
    for (int64_t group = 0; group < groups; ++group)
      into[group] = std::max(into[group], of_rows[(row * groups) + group]);
  }
  return of_blocks;
}

// Returns a normal number of the scales' format, so that it can always be divided by.
float scale_for(uint32_t maximum_bits, float top, const Codec& scale) {
  const auto maximum = std::bit_cast<float>(maximum_bits);
  return std::isfinite(maximum) ? std::clamp(maximum / top, smallest_normal(scale), largest_value(scale))
                                : NAN;
}

void choose_scales(const Call& call, const TensorView& x, const Codec& element) {
  const TensorView scale = call.tensor("scale");
  const Encoder encoder{codec_of(scale.format()), Round::nearest_even, scale.format() != "f32"};
  const std::vector<uint32_t> maxima = block_maxima(x, scale, call.block("block"));
  const float top = largest_value(element);
  std::vector<float> scales(maxima.size());

  if (const std::string rule = call.attribute("scale_rule"); rule != "amax") {
    const uint32_t carry = mx_carry(rule, element);
    std::ranges::transform(maxima, scales.begin(), [&](uint32_t bits) {
      if (bits == 0) return 0x1p-127F;
      // A subnormal's leading bit must first move to where the exponent field begins.
      const int shift = std::max(std::countl_zero(bits) - 8, 0);
      const int exponent = static_cast<int>(((bits << shift) + carry) >> 23) - shift - 127 - std::ilogb(top);
      return std::isfinite(std::bit_cast<float>(bits)) ? std::ldexp(1.0F, std::clamp(exponent, -127, 127))
                                                       : NAN;
    });
  } else if (const std::optional<TensorView> second_level = call.find("tensor_scale")) {
    if (second_level->raw().is_output != 0) {
      const float chosen =
          scale_for(std::ranges::max(maxima), top * largest_value(encoder.codec), codec_of("f32"));
      encode({codec_of("f32")}, &chosen, second_level->at(0), 1);
    }
    const float tensor_scale = load_value(*second_level);
    std::ranges::transform(maxima, scales.begin(), [&](uint32_t bits) {
      const auto maximum = std::bit_cast<float>(bits);
      return std::isfinite(maximum) ? std::max(maximum / tensor_scale / top, smallest_normal(encoder.codec))
                                    : NAN;
    });
  } else {
    std::ranges::transform(maxima, scales.begin(),
                           [&](uint32_t bits) { return scale_for(bits, top, encoder.codec); });
  }
  for (int64_t row = 0; row < scale.rows(); ++row) {
    encode(encoder, &scales[row * scale.columns()], scale.at(row), scale.columns());
  }
}

// Each block's range is stretched to 0, and its least value becomes the least code.
void choose_ranges(const Call& call, const TensorView& x, const Codec& element) {
  const TensorView scale = call.tensor("scale");
  const TensorView zero = call.tensor("zero");
  const backend::BlockShape block = call.block("block");
  std::vector<std::pair<float, float>> ranges(static_cast<size_t>(scale.rows() * scale.columns()));
  std::vector<float> values(static_cast<size_t>(x.columns()));
  for (int64_t row = 0; row < x.rows(); ++row) {
    decode(codec_of(x.format()), x.at(row), values.data(), x.columns());
    auto* range = &ranges[scale_row(row, x.matrix_rows(), block.rows) * scale.columns()];
    for (int64_t first = 0; first < x.columns(); first += block.columns, ++range) {
      const std::span some = std::span(values).subspan(first, std::min(block.columns, x.columns() - first));
      const auto [least, most] = std::ranges::minmax(some);
      const bool is_finite = std::isfinite(std::bit_cast<float>(largest_bits(some.data(), std::ssize(some))));
      *range = {std::min(range->first, least), is_finite ? std::max(range->second, most) : INFINITY};
    }
  }
  for (int64_t i = 0; i < std::ssize(ranges); ++i) {
    const auto [least, most] = ranges[i];
    const Codec& of_scales = codec_of(scale.format());
    const float wanted = scale_for(std::bit_cast<uint32_t>(most - least),
                                   static_cast<float>(element.sign | element.max), of_scales);
    encode({of_scales}, &wanted, scale.at(i / scale.columns(), i % scale.columns()), 1);
    const float step = load_value(scale, i / scale.columns(), i % scale.columns());
    const auto point = static_cast<int32_t>(
        std::isnan(step)
            ? 0
            : std::nearbyint(-static_cast<float>(element.sign) - std::max(least / step, -0x1p30F)));
    std::memcpy(zero.at(i / zero.columns(), i % zero.columns()), &point,
                static_cast<size_t>(zero.element_bytes()));
  }
}

}  // namespace

void quantize(const Call& call) {
  const TensorView x = call.tensor("x");
  const TensorView out = call.tensor("out");
  const Encoder encoder = encoder_of(call);
  if (const std::string rule = call.attribute("scale_rule"); rule != "given")
    (rule == "range" ? choose_ranges : choose_scales)(call, x, encoder.codec);

  const Scales scales(call, x, "scale", "block");
  const float tensor_scale = scalar_or_one(call, "tensor_scale");
  const int64_t width = scales.block().columns;
  for_each_row(x, [&](int64_t row, float* values) {
    // One level after the other, since their product could underflow.
    if (tensor_scale != 1) divide(values, x.columns(), tensor_scale);
    for (int64_t column = 0; column < x.columns(); column += width) {
      const int64_t count = std::min(width, x.columns() - column);
      divide(values + column, count, scales.at(row, column));
      if (const float zero = scales.zero_at(row, column); zero != 0) add(values + column, count, zero);
    }
    encode(encoder, values, out.at(row), x.columns());
  });
}

void transpose_quantize(const Call& call) {
  const TensorView x = call.tensor("x");
  backend::SubCall plain(call, "quantize");
  const TensorView turned = plain.replace("x", x.raw().format, x.matrices(), x.columns(), x.matrix_rows());
  for (int64_t item = 0; item < x.matrices(); ++item)
    std::ranges::copy(backend::column_major(x, item), turned.at(item * x.columns()));
  quantize(plain.call());
}

}  // namespace fpconform::cpu
