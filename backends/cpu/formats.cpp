#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/codec.h"

namespace fpconform::cpu {

const Codec& codec_of(std::string_view format) {
  static constexpr std::array<Codec, 17> kCodecs{{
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
  }};
  const auto* const found = std::ranges::find(kCodecs, format, &Codec::name);
  if (found == kCodecs.end()) throw backend::Unsupported("no kernel for the format " + std::string(format));
  return *found;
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
