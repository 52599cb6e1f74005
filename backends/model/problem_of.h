#pragma once

// For the backends that may use the framework: a call as a dense problem, and the way back.

#include <cstring>

#include "backends/support/call.h"
#include "framework/problem.h"

namespace fpconform::backend {

inline Problem problem_of(const Call& call) {
  Problem problem{.op = std::string(call.op())};
  for (const fpconform_attribute& each :
       std::span(call.raw().attributes, static_cast<size_t>(call.raw().attribute_count)))
    problem.attributes[each.key] = each.value;
  for (const fpconform_tensor& raw : call.tensors()) {
    const Shape shape(raw.shape, raw.shape + raw.rank);
    if (raw.is_output != 0) {
      problem.add_output(raw.name, parse_format(raw.format), shape);
      continue;
    }
    const TensorView view(raw);
    const std::span bytes = problem.add_input(raw.name, parse_format(raw.format), shape).bytes();
    const auto row_bytes = static_cast<size_t>(view.columns() * view.element_bytes());
    for (int64_t row = 0; row < view.rows(); ++row)
      std::memcpy(&bytes[static_cast<size_t>(row) * row_bytes], view.at(row), row_bytes);
  }
  return problem;
}

inline void store_code(const TensorView& tensor, int64_t row, int64_t column, Code code) {
  std::memcpy(tensor.at(row, column), &code, static_cast<size_t>(tensor.element_bytes()));
}

}  // namespace fpconform::backend
