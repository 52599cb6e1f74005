#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "references/check/reference.h"

namespace fpconform {

enum class Function : uint8_t {
  add,
  sub,
  mul,
  div,
  sqrt,
  fma,
  min,
  max,
  neg,
  abs,
  relu,
  exp,
  tanh,
  silu,
  gelu_erf,
  gelu_tanh,
  rsqrt,
};
template <>
inline constexpr auto kNames<Function> =
    std::array{"add", "sub",  "mul", "div",  "sqrt", "fma",      "min",       "max",  "neg",
               "abs", "relu", "exp", "tanh", "silu", "gelu-erf", "gelu-tanh", "rsqrt"};

// The names of its input tensors: x, or a and b, or a, b and c.
std::vector<std::string_view> operand_names(Function function);

using Operands = std::array<double, 3>;

// The operands are FP8 values. Those past the function's last are ignored.
Expectation expect_elementwise(Function function, const Operands& operands, const Encoding& encoding,
                               const Declaration& declaration);

MakeReference elementwise_reference;

}  // namespace fpconform
