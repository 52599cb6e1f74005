#pragma once

#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// What decides a run's results, as keys and values. Shards, and attempts at one run, must agree on all of it.
Properties setup_of(const BackendInfo& backend);
// Without its backends'.
Properties setup_of(const RunReport& report);

struct Difference {
  std::string key;
  std::string before;  // empty if it was absent
  std::string after;
};

std::vector<Difference> differences(const Properties& before, const Properties& after);

// Shards may run on several machines. Attempts go on with the very same one.
enum class Sameness : uint8_t { of_shards, of_attempts };

// Throws a UsageError that names the first difference, unless both belong to the same run.
void check_same_setup(Sameness sameness, const RunReport& one, const std::string& one_name,
                      const RunReport& other, const std::string& other_name);

}  // namespace fpconform
