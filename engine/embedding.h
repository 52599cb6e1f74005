#pragma once

// What the front ends that live in a user's process share.

#include <string>

#include "engine/run/run.h"
#include "files/dump.h"

namespace fpconform {

// Reads the keys tier, seed, explore, shape, shrink, waivers, and those that Declaring takes. Throws
// UsageError for any other.
RunOptions options_from(const Properties& settings);
// A caller that runs all of its cases in one call may also give `budget`.
RunOptions options_of_whole_run(Properties settings);

// Returns an installation with that one backend, which stays the caller's.
Installation installation_of(const fpconform_backend& backend, const std::string& name);

// How a front end writes its settings, for messages.
struct Syntax {
  std::string setting;     // "{}={}"
  std::string allow_weak;  // "allow_weak=True"
};

// One call of a kernel whose outputs the user hands over.
class LoneCall {
 public:
  // Reads the settings that Declaring takes, and ran_on, evidence and allow_weak. Throws UsageError.
  LoneCall(const Properties& settings, Syntax syntax);

  const BackendInfo& backend() const { return backend_; }
  const Properties& other_settings() const { return other_settings_; }
  bool allows_weak() const { return allows_weak_; }

  // Puts the call's result through the gate. The report has that one result.
  RunReport report_on(Result result) const;

 private:
  Syntax syntax_;
  BackendInfo backend_;
  Properties other_settings_;
  std::string ran_on_;
  bool allows_weak_ = false;
};

// Verifies the tensors of one call of our own operations. Settings are those of a LoneCall, or hints. A
// tensor that has no part in the operation is an error, since here it can only be a slip.
RunReport report_on_tensors(const Dump& dump, const Properties& settings, const Syntax& syntax,
                            const Diagnostics& diagnostics);

// Returns one report of many calls. Backends that differ get names that do, and a name that is not "" goes
// after the id of its report's results.
RunReport joined(std::vector<std::pair<RunReport, std::string>> reports,
                 const std::vector<std::string>& required_targets = {});

}  // namespace fpconform
