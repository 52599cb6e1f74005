#pragma once

#include <optional>

#include "cases/case.h"
#include "engine/run/backends.h"

namespace fpconform {

struct ProbeReport {
  Properties answers;      // in words
  Properties declaration;  // empty if nothing could be measured
  std::vector<ProbeRow> rows;
};

// Measures a backend's first kernel for each question from its outputs alone. What it declares is not looked
// at.
ProbeReport probe(Backend& backend);
ProbeReport probe(const BackendInfo& backend, Executor& executor);

// A problem with the outputs that a backend gave.
struct Sample {
  Problem problem;
  Outputs outputs;
};

// `right` if the outputs are, and else what explains them.
std::string behaviour(const Sample& sample, const std::string& right);

// Launches the problems of a probe.
class Prober {
 public:
  Prober(const BackendInfo& backend, Executor& executor);

  // Nothing if the backend declines it. Throws if the kernel dies.
  std::optional<Outputs> launch(const std::string& id, const Problem& problem) const;
  // The first case that the patterns select and the backend runs, in their order.
  std::optional<Sample> first_that_runs(const std::vector<std::string>& patterns) const;
  const BackendInfo& backend() const { return backend_; }

 private:
  const BackendInfo& backend_;
  Executor& executor_;
  std::vector<Case> cases_;
};

void probe_conversions(const Prober& prober, ProbeReport& report);
void probe_scale_rule(const Prober& prober, ProbeReport& report);
void probe_sums(const Prober& prober, ProbeReport& report);

}  // namespace fpconform
