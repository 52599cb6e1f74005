#pragma once

#include "backends/faulty/survey/fault_row.h"
#include "engine/run/run.h"

namespace fpconform {

struct SurveyOptions {
  bool tries_usual_methods = false;
  std::string record_file;  // to which each fault is held; empty for none
};

// Runs the tier on each kernel of the catalogue whose name fits the options' patterns.
std::vector<FaultRow> survey_faults(const RunOptions& options, const SurveyOptions& survey_options,
                                    const Installation& installation, const std::atomic<bool>& cancelled);

ExitCode survey_exit_code(const std::vector<FaultRow>& rows);

}  // namespace fpconform
