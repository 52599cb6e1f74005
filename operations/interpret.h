#pragma once

#include <string>
#include <vector>

#include "files/dump_reader.h"
#include "framework/verdict.h"

namespace fpconform {

struct Interpretation {
  Problem problem;
  Outputs outputs;
  std::vector<std::string> assumptions;
  bool overflow_is_open = false;  // nobody said whether the output saturates
  std::vector<RivalReading> rivals;
  // If it is set, it puts a tensor that lies as the problem's `out` does in the order of the dump's.
  std::function<Tensor(const Tensor&)> restore_out;
};

// Returns the tensors and settings of all operations.
const Vocabulary& vocabulary();

std::optional<std::string> name_of_output(const Dump& dump);
bool has_output(const Dump& dump, const Hints& hints);

// The problem that a dump states, checked so far that a reference can take it. Throws UsageError where it is
// inconsistent or leaves a real doubt, with the hint that would settle it.
Interpretation interpret(const Dump& dump, const Hints& hints);

// A kernel must not be blamed for a convention of ours. So if the outputs failed, and fit a rival reading far
// better, this throws a UsageError that names the setting which decides.
void ask_if_misread(const Dump& dump, const Hints& hints, const Interpretation& read,
                    const Declaration& declaration, const Verdict& verdict);

}  // namespace fpconform
