#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>

#include "backends/cpu/codec.h"

namespace fpconform::cpu {
namespace {

// Reads a name such as e4m3ieee, e4m3b11fnuz or ue5m3. The bias is small enough for all values to be normal
// in f32.
Codec codec_from_name(std::string_view name) {
  std::istringstream text{std::string(name)};
  const auto skips = [&](char letter) { return text.peek() == letter && text.get() == letter; };
  const auto number_after = [&](char letter) {
    int number = -1;
    if (skips(letter)) text >> number;
    return number;
  };
  const bool is_signed = !skips('u');
  const int exponent_bits = number_after('e');
  const int mantissa_bits = number_after('m');
  const int bias = number_after('b');
  std::string kind;
  text >> kind;
  const bool is_known = is_signed ? kind == "ieee" || kind == "fn" || kind == "fnuz" : kind.empty();
  const int bits = (is_signed ? 1 : 0) + std::min(exponent_bits, 99) + std::min(mantissa_bits, 99);
  if (!is_known || exponent_bits < 1 || exponent_bits > 6 || mantissa_bits < 1 || bits > 16 || bias > 100)
    throw backend::Unsupported("no kernel for the format " + std::string(name));

  const uint32_t ones = (1U << (exponent_bits + mantissa_bits)) - 1;
  Codec codec{"",
              bits > 8 ? 2 : 1,
              mantissa_bits,
              (1 << (exponent_bits - 1)) - 1,
              is_signed ? ones + 1 : 0,
              ones,
              kNone,
              kNone};
  if (kind == "ieee") {
    codec.infinity = ones >> mantissa_bits << mantissa_bits;
    codec.max = codec.infinity - 1;
    codec.nan = codec.infinity | (1U << (mantissa_bits - 1));
  } else if (kind == "fnuz") {
    ++codec.bias;
    codec.nan = codec.sign;
  } else if (bits >= 8 || !is_signed) {
    codec.nan = codec.max--;
  }
  if (bias >= 0) codec.bias = bias;
  return codec;
}

const Codec& unlisted_codec(std::string_view format) {
  static std::mutex mutex;
  static std::map<std::string, Codec, std::less<>> codecs;
  const std::scoped_lock lock(mutex);
  auto entry = codecs.find(format);
  if (entry == codecs.end()) {
    entry = codecs.emplace(format, codec_from_name(format)).first;
    entry->second.name = entry->first;
  }
  return entry->second;
}

}  // namespace

const Codec& codec_of(std::string_view format) {
  static constexpr std::array<Codec, 18> kCodecs{{
      {"f32", 4, 23, 127, 0x80000000, 0x7F7FFFFF, 0x7F800000, 0x7FC00000},
      {"f16", 2, 10, 15, 0x8000, 0x7BFF, 0x7C00, 0x7E00},
      {"bf16", 2, 7, 127, 0x8000, 0x7F7F, 0x7F80, 0x7FC0},
      {"e4m3", 1, 3, 7, 0x80, 0x7E, kNone, 0x7F},
      {"e5m2", 1, 2, 15, 0x80, 0x7B, 0x7C, 0x7E},
      {"e4m3fnuz", 1, 3, 8, 0x80, 0x7F, kNone, 0x80},
      {"e5m2fnuz", 1, 2, 16, 0x80, 0x7F, kNone, 0x80},
      {"e2m3", 1, 3, 1, 0x20, 0x1F, kNone, kNone},
      {"e3m2", 1, 2, 3, 0x20, 0x1F, kNone, kNone},
      {"e2m1", 1, 1, 1, 0x08, 0x07, kNone, kNone},
      {"e8m0", 1, 0, 127, 0, 0xFE, kNone, 0xFF},
      {"ue4m3", 1, 3, 7, 0, 0x7E, kNone, 0x7F},
      {"i32", 4, 0, 0, 0x80000000, 0x7FFFFFFF, kNone, kNone, true},
      {"i8", 1, 0, 0, 0x80, 0x7F, kNone, kNone, true},
      {"u8", 1, 0, 0, 0, 0xFF, kNone, kNone, true},
      {"i4", 1, 0, 0, 0x08, 0x07, kNone, kNone, true},
      {"u4", 1, 0, 0, 0, 0x0F, kNone, kNone, true},
      {"mxint8", 1, 0, 0, 0x80, 0x7F, kNone, kNone, true, 0x1p-6F},
  }};
  const auto* const found = std::ranges::find(kCodecs, format, &Codec::name);
  return found == kCodecs.end() ? unlisted_codec(format) : *found;
}

Encoder encoder_of(const backend::Call& call) {
  static constexpr std::array<std::string_view, 5> kModes{"nearest-even", "nearest-away", "toward-zero", "up",
                                                          "down"};
  const std::string rounding = call.attribute("rounding");
  const auto* const mode = std::ranges::find(kModes, rounding);
  if (mode == kModes.end()) throw backend::Unsupported("no kernel for the rounding " + rounding);
  return {codec_of(call.tensor("out").format()), static_cast<Round>(mode - kModes.begin()),
          call.attribute("overflow") == "saturate"};
}

float load_value(const backend::TensorView& tensor, int64_t row, int64_t column) {
  float value = 0;
  decode(codec_of(tensor.format()), tensor.at(row, column), &value, 1);
  return value;
}

int32_t index_at(const backend::TensorView& indices, int64_t at) {
  int32_t value = 0;
  std::memcpy(&value, indices.at(at / indices.columns(), at % indices.columns()), sizeof value);
  return value;
}

}  // namespace fpconform::cpu
