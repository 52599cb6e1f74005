#pragma once

// Verdicts on a user's own outputs that prove little. Their inputs were not built to show a fault.

#include <string>
#include <string_view>
#include <vector>

#include "framework/problem.h"
#include "framework/result.h"

namespace fpconform {

// A kernel that never ran, or a buffer that was never copied, leaves only zeros or NaN. Calls such a verdict
// weak, if it is not weak already.
void note_trivial_values(const Problem& problem, const Outputs& outputs, Result& result);

// This is the same for a user's reference, of which only the outputs are known.
void note_trivial_outputs(const Outputs& outputs, Result& result);

// Returns false for a verdict that is weak only because its right values are trivial.
bool lets_gross_errors_pass(const Result& result);

// Says what would make such a verdict strong. It judges again without each thing that the declaration grants.
std::vector<std::string> ways_to_strengthen(const Problem& problem, const Outputs& outputs,
                                            const Declaration& declaration, const Verdict& verdict);

// Turns a weak result into a failure. `opt_out` is how the front end spells allow_weak.
void fail_as_too_weak(Result& result, std::string_view opt_out);

}  // namespace fpconform
