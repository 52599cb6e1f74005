#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cases/case.h"
#include "framework/result.h"

namespace fpconform {

// Returns every case of every tier, in the families that are listed or that the fit names.
std::vector<Case> all_cases(const Fit& fit);

// At least the cases up to `tier` that the patterns select, and far quicker than all.
std::vector<Case> candidates_for(const std::vector<std::string>& patterns, const Fit& fit,
                                 Tier tier = Tier::full);

Fit fit_for(const BackendInfo& backend);

// A pattern matches a whole id, or the start of one up to a slash.
bool selects(std::string_view pattern, std::string_view id);

// A pattern as users type it, in the form that `selects` takes.
std::string normalized_pattern(std::string_view pattern);

// The cases up to `tier` that the patterns select, or all of them if there is no pattern. A full id selects
// its case whatever the tier and the fit. Throws UsageError for a pattern that selects nothing.
std::vector<Case> select_cases(const std::vector<std::string>& patterns, Tier tier, const Fit& fit);

// Selects cases that are adapted to a backend. Without patterns, these are the cases that it takes. A pattern
// may be the path of a case file, and one that starts with ! leaves cases out.
std::vector<Case> select_for(const BackendInfo& backend, const std::vector<std::string>& patterns, Tier tier,
                             const Reach& reach = {}, uint64_t seed = 1);

// Finds many cases by their whole ids, whatever they were fitted to.
class CasesById {
 public:
  // Null if there is none.
  const Case* find(const std::string& id);

 private:
  std::map<std::string, Case> known_;
};

bool takes(const BackendInfo& backend, std::string_view id);

}  // namespace fpconform
