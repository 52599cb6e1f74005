#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "engine/run/run.h"
#include "files/dump_reader.h"

namespace fpconform {

// Who made a dump's inputs. Generated ones may be all NaN on purpose.
enum class Source : uint8_t { user, generated };

// Whether a verdict that lets gross errors pass is taken as it is, or gets notes on how to strengthen it.
enum class WeakVerdicts : uint8_t { allowed, explained };

struct Handover {
  Source source = Source::user;
  WeakVerdicts weak = WeakVerdicts::allowed;
  std::string target;  // where the outputs were made
};

// Reads a dump as a problem and its outputs, has `judge` give the verdict, and explains a failure. The
// result's id is the operation's name. Throws UsageError.
Result verify_dump(const Dump& dump, const Hints& hints, const Declaration& declared,
                   const Diagnostics& diagnostics, const Handover& handover = {});

// Returns what stands for a backend where outputs are handed over. `ran_on` is as in VerifyOptions. Throws
// UsageError if nothing can be judged by the declaration.
BackendInfo files_backend(const std::string& ran_on, const Properties& declared);

struct VerifyOptions {
  std::vector<std::string> paths;
  Hints hints;
  bool require_outputs = false;
  std::string ran_on;  // the hardware that made the outputs, by the user's word
  bool allows_weak = false;
};

// Verifies files. It takes the declaration, the waiver files, the required targets and the diagnostics from
// `common`. A bad file among several is a result, and a lone one a UsageError.
RunReport verify(const VerifyOptions& options, const RunOptions& common, const std::atomic<bool>& cancelled,
                 const Progress& progress);

}  // namespace fpconform
