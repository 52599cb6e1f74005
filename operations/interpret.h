#pragma once

#include <string>
#include <vector>

#include "files/dump_reader.h"

namespace fpconform {

struct Interpretation {
  Problem problem;
  Outputs outputs;
  std::vector<std::string> assumptions;
  bool overflow_is_open = false;  // nobody said whether the output saturates
};

// Of all operations.
const Vocabulary& vocabulary();

std::optional<std::string> name_of_output(const Dump& dump);
bool has_output(const Dump& dump, const Hints& hints);

// The problem that a dump states, checked so far that a reference can take it. Throws UsageError where it is
// inconsistent or leaves a real doubt, with the hint that would settle it.
Interpretation interpret(const Dump& dump, const Hints& hints);

}  // namespace fpconform
