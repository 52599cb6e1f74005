#pragma once

// What the front ends that live in a user's process share.

#include <string>

#include "engine/run/run.h"
#include "files/dump.h"

namespace fpconform {

// From the keys tier, seed, explore, shape, shrink, waivers, those of a declaration, and default_accumulator,
// which the others override. Throws UsageError for any other.
RunOptions options_from(const Properties& settings);

// With that one backend, which stays the caller's.
Installation installation_of(const fpconform_backend& backend, const std::string& name);

// Settings are those of options_from, ran_on, or hints. `how` shows how the front end writes one: "{}={}".
// A tensor that has no part in the operation is an error, since here it can only be a slip.
// The report has one result.
RunReport judge_in_memory(const Dump& dump, const Properties& settings, const std::string& how,
                          const Diagnostics& diagnostics);

// One report of many calls. Backends that differ get names that do, and a name that is not "" goes after the
// id of its report's results.
RunReport joined(std::vector<std::pair<RunReport, std::string>> reports);

}  // namespace fpconform
