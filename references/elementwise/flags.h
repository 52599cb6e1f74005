#pragma once

#include <span>

#include "references/elementwise/elementwise.h"
#include "references/flags/expected_flags.h"

namespace fpconform {

// Returns why the function has no exception flags under this declaration, or "" if it has them.
std::string why_no_flags(Function function, const Declaration& declaration);

struct CodedOperand {
  const Format* format;
  Code code;
};

// `exact` is that of expect_elementwise.
ExpectedFlags expect_elementwise_flags(Function function, std::span<const CodedOperand> operands,
                                       double exact, const Encoding& encoding, Tininess tininess);

FlagReference elementwise_flags(const Problem& problem, const Declaration& declaration);

}  // namespace fpconform
