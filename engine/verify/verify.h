#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "engine/run/run.h"
#include "files/dump_reader.h"

namespace fpconform {

// Judges outputs that a user hands over. The result's id is the operation's name. Throws UsageError.
Result judge_dump(const Dump& dump, const Hints& hints, const Declaration& declaration,
                  const Diagnostics& diagnostics);

Declaration declaration_of(const Properties& declared);

struct VerifyOptions {
  std::vector<std::string> paths;
  Hints hints;
  bool require_outputs = false;
  std::string ran_on;  // the hardware that made the outputs, by the user's word
};

// Of `common` it uses the declaration, the waiver files, the required targets and the diagnostics. Throws
// UsageError for a bad file.
RunReport verify(const VerifyOptions& options, const RunOptions& common, const std::atomic<bool>& cancelled,
                 const Progress& progress);

}  // namespace fpconform
