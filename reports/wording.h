#pragma once

// The words and numbers that all reports share.

#include <string>
#include <string_view>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// Valid UTF-8 with control characters spelled out, so that a backend's or a user's text stays text.
std::string printable(std::string_view text);

inline std::string or_none(std::string_view text) { return std::string(text.empty() ? "none" : text); }

// "0x39"
std::string hex_code(const Format& format, Code code);
// The shortest decimal that reads back exactly, "-0", "inf" or "nan".
std::string number_text(double value);
// "0x39  0.0111.001  1.125"
std::string code_text(const Format& format, Code code);
// "0x38  0.0111.000  1  to  0x39  0.0111.001  1.125, or NaN"
std::string acceptance_text(const Format& format, const Acceptance& set);

// Tables count results by their status, and the unsupported ones also by what they lack.
using Standing = std::pair<Status, Lack>;
Standing standing_of(const Result& result);
// "pass", "no-kernel" or "not-on-chip"
std::string_view label_of(Standing standing);
// Returns the columns of such a table: pass, fail, and whatever else the run has.
std::vector<Standing> standings_in(const RunReport& report);

// "rounding: measured toward-zero, declared nearest-even"
std::string probe_row_text(const ProbeRow& row);

// "252 of 756 differ", or how the kernel died.
std::string headline(const Result& result);
// "3 of 200 launches differ: out[3,5] was 0x38, then 0x39 in launch 7"
std::string launches_text(const Launches& launches);
// How the reader gives arguments.
enum class Spelling : uint8_t { command_line, python, cpp };
// The lines that explain a result which is not a pass, each "label  text".
std::vector<std::string> explanation(const Result& result, Spelling spelling = Spelling::command_line);
// The failures of each cause, the largest group first and the unexamined last. Each starts with the one that
// was shrunk. What was never diagnosed, such as a stale waiver, goes by its status and reason.
std::vector<std::vector<const Result*>> findings_of(const RunReport& report);
// The status, the id and the headline, and then the explanation: all that a test framework shows of a result.
std::string full_text(const Result& result, Spelling spelling);
// Rounded down to a tenth, so that 100 means all.
double pinned_percent(const Strength& strength);
// "756 outputs, 100% pinned, catches a relative error above 3e-05"
std::string strength_text(const Strength& strength);

// One line for each thing that fails the run and is no case's result.
std::string run_failures_text(const RunReport& report);

// The run's verdict in a few words.
std::string_view outcome_text(ExitCode code);

}  // namespace fpconform
