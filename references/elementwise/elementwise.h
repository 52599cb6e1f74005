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

// IEEE 754 requires these operations, and defines their results and their exception flags.
constexpr bool is_ieee_operation(Function function) { return function <= Function::abs; }

// The bounds of the other functions are derived for operands of at most this many bits.
inline constexpr int kMostOperandBits = 8;

// The names of its input tensors: x, or a and b, or a, b and c.
std::vector<std::string_view> operand_names(Function function);

using Operands = std::array<double, 3>;

// The operands are values of narrow floats, or for an IEEE operation of any float. Those past the function's
// last are ignored.
Expectation expect_elementwise(Function function, const Operands& operands, const Encoding& encoding,
                               const Declaration& declaration);

MakeReference elementwise_reference;

}  // namespace fpconform
