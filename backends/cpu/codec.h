#pragma once

// Vector conversion between f32 and every other format. Like the rest of this backend, it shares no table and
// no arithmetic with the references.

#include <cstdint>
#include <string_view>

#include "backends/support/call.h"

namespace fpconform::cpu {

inline constexpr uint32_t kNone = 0xFFFFFFFF;

struct Codec {
  std::string_view name;
  int bytes;
  int mantissa_bits;
  int bias;
  uint32_t sign;  // the bit; 0 if there is none
  uint32_t max;
  uint32_t infinity;  // kNone if there is none, likewise below
  uint32_t nan;
  bool is_integer = false;
  float step = 1;  // between the values of an integer
};

enum class Round : uint8_t { nearest_even, nearest_away, toward_zero, up, down, stochastic };

struct Encoder {
  Codec codec;
  Round round = Round::nearest_even;
  bool saturate = false;
};

// Throws Unsupported for a format that this backend does not know.
const Codec& codec_of(std::string_view format);
// For the tensor `out`.
Encoder encoder_of(const backend::Call& call);

void decode(const Codec& codec, const void* codes, float* values, int64_t count);
void encode(const Encoder& encoder, const float* values, void* codes, int64_t count);

// Into 8 or 16 bits. Each word of noise is a fraction of a step, and `values` and `noise` fill whole vectors.
void encode_with_noise(const Encoder& encoder, const float* values, const uint32_t* noise, void* codes,
                       int64_t count);

float load_value(const backend::TensorView& tensor, int64_t row = 0, int64_t column = 0);

// Returns an element of a tensor of i32, counted row by row.
int32_t index_at(const backend::TensorView& indices, int64_t at);

}  // namespace fpconform::cpu
