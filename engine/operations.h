#pragma once

#include <span>
#include <string_view>

#include "cases/case.h"
#include "framework/declaration.h"
#include "framework/verdict.h"

namespace fpconform {

// Everything that the engine knows about an operation.
struct Operation {
  std::string_view name;
  AddCases* add_cases;
  Verdict (*judge)(const Problem& problem, const Outputs& outputs, const Declaration& declaration);
  // For each of a tensor's dimensions, the axis of the problem along which it can be cut: b, m, n or k, or .
  // for none. They are aligned to the last dimension.
  std::string_view (*axes_of)(std::string_view tensor);
};

std::span<const Operation> operations();
const Operation& find_operation(std::string_view name);

// Throws UsageError if the references cannot judge by it.
void check_declaration(const Declaration& declaration);

// Sets process-wide state that suits the references. A library that lives in another's process leaves it out.
void tune_process();

}  // namespace fpconform
