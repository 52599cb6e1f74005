#pragma once

// The rows of the table of operations, and the parts that they share.

#include <vector>

#include "operations/operation.h"
#include "references/elementwise/elementwise.h"

namespace fpconform {

Operation describe_convert();
Operation describe_quantize();
Operation describe_transpose_quantize();
Operation describe_dequantize();
Operation describe_matmul();
Operation describe_attention();
Operation describe_elementwise(Function function);

inline TensorRole out_role(std::vector<Axis> axes) {
  return {"out", Purpose::result, std::move(axes), Presence::required, {"output", "result", "d", "y"}};
}

inline TensorRole x_role() {
  return {"x", Purpose::operand, {kBatch, kM, kK}, Presence::required, {"input"}};
}

template <class Enum>
AttributeRole choice_of(std::string_view name) {
  return {name, AttributeKind::choice, {kNames<Enum>.begin(), kNames<Enum>.end()}};
}

// An operation's own attributes, and then those that say how `out` is rounded.
inline std::vector<AttributeRole> with_rounding(std::vector<AttributeRole> own = {}) {
  own.insert(own.end(), {choice_of<Rounding>("rounding"), choice_of<Overflow>("overflow")});
  return own;
}

}  // namespace fpconform
