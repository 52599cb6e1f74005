#pragma once

// The arithmetic of the conversion instructions is that of the cpu backend's codecs.

#include <array>
#include <cstdint>
#include <numeric>
#include <string_view>

#include "backends/cpu/codec.h"
#include "backends/gpu/emulator/wave.h"

namespace fpconform::gpu::emulator {

// The value of each byte, for a format of 8 bits or fewer. The bits above a narrower code are ignored.
inline Decoder decoder_of(std::string_view format) {
  const cpu::Codec& codec = cpu::codec_of(format);
  std::array<uint8_t, 256> codes{};
  for (size_t i = 0; i < codes.size(); ++i)
    codes[i] = static_cast<uint8_t>(codec.sign == 0 ? i : i % (size_t{2} * codec.sign));
  Decoder values{};
  cpu::decode(codec, codes.data(), values.data(), codes.size());
  return values;
}

// Two codes side by side, a byte each or two.
inline uint32_t encode_pair(const cpu::Encoder& encoder, float lower, float upper) {
  const std::array values{lower, upper};
  uint32_t codes = 0;
  cpu::encode(encoder, values.data(), &codes, values.size());
  return codes;
}

}  // namespace fpconform::gpu::emulator
