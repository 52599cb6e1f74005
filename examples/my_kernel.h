#pragma once

// Stands for a kernel that you already have: MXFP8 matmul to f32, for dense tensors with K a multiple of 32.

#include <cmath>
#include <cstdint>

inline float from_e4m3(uint8_t code) {
  if ((code & 0x7F) == 0x7F) return NAN;
  const int exponent = (code >> 3) & 15;
  const float magnitude = std::ldexp(static_cast<float>((code & 7) + (exponent == 0 ? 0 : 8)),
                                     (exponent == 0 ? 1 : exponent) - 10);
  return code < 0x80 ? magnitude : -magnitude;
}

inline float from_e8m0(uint8_t byte) {
#ifdef PLANT_BUG
  return std::ldexp(1.0F, static_cast<int8_t>(byte) - 127);
#else
  return byte == 0xFF ? NAN : std::ldexp(1.0F, byte - 127);
#endif
}

inline void mx_matmul(const uint8_t* a, const uint8_t* b, const uint8_t* scale_a, const uint8_t* scale_b,
                      float* out, int64_t m, int64_t n, int64_t k) {
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      float total = 0;
      for (int64_t first = 0; first < k; first += 32) {
        float sum = 0;
        for (int64_t at = first; at < first + 32; ++at)
          sum += from_e4m3(a[(i * k) + at]) * from_e4m3(b[(j * k) + at]);
        total +=
            sum * from_e8m0(scale_a[((i * k) + first) / 32]) * from_e8m0(scale_b[((j * k) + first) / 32]);
      }
      out[(i * n) + j] = total;
    }
  }
}
