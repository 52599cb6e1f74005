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
Operation describe_grouped_matmul();
Operation describe_paged_attention();
Operation describe_rmsnorm_quantize();
Operation describe_silu_mul_quantize();
Operation describe_elementwise(Function function);

inline TensorRole out_role(std::vector<Axis> axes) {
  return {"out", Purpose::result, std::move(axes), Presence::required, {"output", "result", "d", "y"}};
}

// A byte of exception flags for each element of `out`. operations/flags.h says when a problem has it.
inline TensorRole flags_role(std::vector<Axis> axes) {
  return {.name = "flags",
          .purpose = Purpose::result,
          .axes = std::move(axes),
          .presence = Presence::rare,
          .takes_integers = true};
}

inline TensorRole x_role() {
  return {"x", Purpose::operand, {kBatch, kM, kK}, Presence::required, {"input"}};
}

// Whole numbers. A slice along the axes that it `fixes` would have to change them.
inline TensorRole index_role(std::string_view name, std::vector<Axis> axes, Presence presence,
                             std::vector<std::string_view> aliases, std::vector<AxisKind> fixes = {}) {
  return {.name = name,
          .purpose = Purpose::index,
          .axes = std::move(axes),
          .presence = presence,
          .aliases = std::move(aliases),
          .takes_integers = true,
          .fixes = std::move(fixes)};
}

inline void take_integers(Signature& signature, std::initializer_list<std::string_view> names) {
  for (TensorRole& role : signature.tensors)
    role.takes_integers = role.takes_integers || contains(names, role.name);
}

template <class Enum>
AttributeRole choice_of(std::string_view name) {
  return {name, AttributeKind::choice, {kNames<Enum>.begin(), kNames<Enum>.end()}};
}

// An operation's own attributes, and then those that say how `out` is rounded.
inline std::vector<AttributeRole> with_rounding(std::vector<AttributeRole> attributes = {}) {
  attributes.insert(attributes.end(), {choice_of<Rounding>("rounding"), choice_of<Overflow>("overflow")});
  return attributes;
}

}  // namespace fpconform
