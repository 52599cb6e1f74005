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
};

std::span<const Operation> operations();
const Operation& find_operation(std::string_view name);

// Throws UsageError if the references cannot judge by it.
void check_declaration(const Declaration& declaration);

// Sets process-wide state that suits the references. A library that lives in another's process leaves it out.
void tune_process();

}  // namespace fpconform
