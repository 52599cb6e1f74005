#pragma once

// All that a board's owner can find out in one go.

#include "bringup/probe/probe.h"
#include "bringup/qualify/layout_check.h"
#include "bringup/qualify/recordings.h"
#include "engine/run/run.h"

namespace fpconform {

struct RouteStudy {
  BackendInfo backend;
  std::optional<LayoutCheck> layouts;  // only for the bundled kernels
  std::vector<std::string> blamed;     // those of them whose failures are not the board's
  ProbeReport probe;
  std::vector<Recording> recordings;
};

struct Qualification {
  std::vector<BackendInfo> absent;  // what did not open
  std::vector<RouteStudy> routes;
  RunReport report;  // without backends if no GPU was found
  // These include the reproducers of blamed kernels, which show what the layout really is.
  std::vector<std::string> reproducer_files;

  ExitCode exit_code() const;
};

// Returns true if one of these targets, or of FPCONFORM_REQUIRE_TARGET, lets the backend be a simulator.
bool is_required_as_emulated(const BackendInfo& backend, const std::vector<std::string>& targets);

// Without backends in the options, it looks for AMD's and NVIDIA's GPUs. Each target that it finds is
// required on hardware, unless the options require it as emulated. Each attempt at one qualification probes
// again, and the checkpoints keep only its cases.
Qualification qualify(RunOptions options, const Installation& installation,
                      const std::atomic<bool>& cancelled,
                      const std::function<void(const std::string& step)>& announce, const Progress& progress,
                      const Checkpoints& checkpoints);

}  // namespace fpconform
