#pragma once

#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// A required target is written NAME, or NAME:emulated if a simulator may meet it.
struct RequiredTarget {
  std::string name;
  bool may_be_emulated = false;

  bool is_met_by(Evidence evidence) const {
    return evidence == Evidence::hardware || (may_be_emulated && evidence == Evidence::emulated);
  }
};

RequiredTarget requirement_of(const std::string& target);

// A backend's name can be required too, since several backends share the target "cpu". The target may have
// its suffix.
bool provides(const BackendInfo& backend, const std::string& target);

// One line for each way in which the run falls short of its required targets. A shard need not hold
// the passes that they need.
std::vector<std::string> unmet_requirements(const RunReport& report);

// Returns the names of the required targets that are met, and that hardware alone would not have met.
std::vector<std::string> met_by_emulation(const RunReport& report);

}  // namespace fpconform
