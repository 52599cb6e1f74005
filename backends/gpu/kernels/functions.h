#pragma once

// The elementwise functions in f32, with no device library. The vendor's file supplies two_to_the and
// square_root.

#include "backends/gpu/kernels/basics.h"

namespace fpconform::gpu::FPCONFORM_ISA {

// log2(e) is split, so that its upper part times an FP8 value is exact and large arguments lose nothing.
FPCONFORM_DEVICE float exponential(float x) {
  const float bounded = clamped(x, 200);
  // NOLINTNEXTLINE(modernize-use-std-numbers)
  return two_to_the(bounded * 0x1.715p0F) * two_to_the(bounded * 0x1.1d94aep-14F);
}

FPCONFORM_DEVICE float logistic(float x) { return 1 / (1 + exponential(-x)); }

// Near zero the exponential form cancels, so the Taylor series takes over.
FPCONFORM_DEVICE float hyperbolic_tangent(float x) {
  const float size = magnitude_of(x);
  if (size >= 0.3F) return with_sign_of(1 - (2 / (exponential(2 * size) + 1)), x);
  const float square = x * x;
  float series = 62.0F / 2835;
  series = (series * square) - (17.0F / 315);
  series = (series * square) + (2.0F / 15);
  series = (series * square) - (1.0F / 3);
  return x * ((series * square) + 1);
}

// Abramowitz and Stegun 26.2.17, with an absolute error below 7.5e-8.
FPCONFORM_DEVICE float normal_distribution(float x) {
  const float t = 1 / (1 + (0.2316419F * magnitude_of(x)));
  float series = (1.330274429F * t) - 1.821255978F;
  series = (series * t) + 1.781477937F;
  series = (series * t) - 0.356563782F;
  series = (series * t) + 0.319381530F;
  const float tail = 0.39894228F * exponential(-0.5F * x * x) * series * t;
  return x < 0 ? tail : 1 - tail;
}

// A NaN wins, and +0 is above -0.
FPCONFORM_DEVICE float maximum(float a, float b) {
  if (a == b) return bits_as<float>(bits_as<Word>(a) & bits_as<Word>(b));
  return is_nan(a) || a > b ? a : b;
}

FPCONFORM_DEVICE float evaluate(Function function, float a, float b, float c) {
  switch (function) {
    case Function::add: return a + b;
    case Function::sub: return a - b;
    case Function::mul: return a * b;
    case Function::div: return a / b;
    case Function::sqrt: return square_root(a);
    case Function::fma: return (a * b) + c;
    case Function::min: return -maximum(-a, -b);
    case Function::max: return maximum(a, b);
    case Function::neg: return -a;
    case Function::abs: return magnitude_of(a);
    case Function::relu: return maximum(a, 0);
    case Function::exp: return exponential(a);
    case Function::tanh: return hyperbolic_tangent(a);
    case Function::silu: return a * logistic(a);
    case Function::gelu_erf: return a * normal_distribution(a);
    case Function::gelu_tanh: return a * logistic(1.59576912F * (a + (0.044715F * a * a * a)));
  }
  return a;
}

}  // namespace fpconform::gpu::FPCONFORM_ISA
