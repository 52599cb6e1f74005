#pragma once

#include <optional>

#include "engine/backends.h"

namespace fpconform {

struct ProbeReport {
  Properties answers;      // in words
  Properties declaration;  // empty if nothing could be measured
};

// Measures a backend's first kernel for each question from its outputs alone. What it declares is not looked
// at.
ProbeReport probe(Backend& backend);

// Launches the problems of a probe.
class Prober {
 public:
  Prober(const BackendInfo& backend, Executor& executor) : backend_(backend), executor_(executor) {}

  // Nothing if the backend declines it. Throws if the kernel dies.
  std::optional<Outputs> launch(const std::string& id, const Problem& problem) const;
  const BackendInfo& backend() const { return backend_; }

 private:
  const BackendInfo& backend_;
  Executor& executor_;
};

void probe_sums(const Prober& prober, ProbeReport& report);

}  // namespace fpconform
