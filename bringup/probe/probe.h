#pragma once

#include <optional>

#include "cases/case.h"
#include "engine/run/backends.h"

namespace fpconform {

struct ProbeReport {
  std::vector<ProbeRow> rows;
  Properties declaration;  // empty if nothing could be measured
  // Some questions are answered by a case of the suite, which a waiver may cover. This gives its id.
  Properties cases_of_questions;
  // The questions that the backend has no kernel for, each with the reason.
  Properties left_out;

  void leave_out(std::string question, std::string reason) {
    left_out.emplace_back(std::move(question), std::move(reason));
  }
};

// Measures a backend's first kernel for each question from its outputs alone, and compares that with what is
// declared. Patterns choose among the backend's families.
ProbeReport probe(Backend& backend, const std::vector<std::string>& patterns = {});
ProbeReport probe(const BackendInfo& backend, Executor& executor,
                  const std::vector<std::string>& patterns = {});

// A problem with the outputs that a backend gave.
struct Sample {
  Problem problem;
  Outputs outputs;
  std::string id;  // of its case, if it is one
};

// Adds a row that says `right` if the outputs are right as declared, and else what explains them.
ProbeRow& add_behaviour(ProbeReport& report, const std::string& question, const Sample& sample,
                        const std::string& right, const Declaration& declaration);

// Launches the problems of a probe.
class Prober {
 public:
  Prober(const BackendInfo& backend, Executor& executor, const std::vector<std::string>& patterns);

  // Returns nothing if the backend declines the problem, and throws if the kernel dies. `declared` gets the
  // keys that the kernel declares for itself.
  std::optional<Outputs> launch(const Problem& problem, Properties* declared = nullptr) const;
  // The first case that the patterns select and the backend runs, in their order.
  std::optional<Sample> first_that_runs(const std::vector<std::string>& patterns) const;

  const BackendInfo& backend() const { return backend_; }
  // Returns the cases that the backend takes and the user's patterns select.
  const std::vector<Case>& cases() const { return cases_; }

 private:
  const BackendInfo& backend_;
  Executor& executor_;
  std::vector<Case> cases_;
};

void probe_conversions(const Prober& prober, ProbeReport& report);
void probe_scale_rule(const Prober& prober, ProbeReport& report);
void probe_sums(const Prober& prober, ProbeReport& report);

}  // namespace fpconform
