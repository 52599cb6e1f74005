#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "engine/run/run.h"
#include "files/dump_reader.h"

namespace fpconform {

// Of a dump's inputs. Generated ones may be all NaN on purpose.
enum class Source : uint8_t { user, generated };

// Judges outputs that a user hands over. The result's id is the operation's name. Throws UsageError.
Result judge_dump(const Dump& dump, const Hints& hints, const Declaration& declaration,
                  const Diagnostics& diagnostics, Source source = Source::user);

Declaration declaration_of(const Properties& declared);

// What stands for a backend where outputs are handed over. `ran_on` is as in VerifyOptions.
BackendInfo files_backend(const std::string& ran_on, const Declaration& declaration);

struct VerifyOptions {
  std::vector<std::string> paths;
  Hints hints;
  bool require_outputs = false;
  std::string ran_on;  // the hardware that made the outputs, by the user's word
};

// Of `common` it uses the declaration, the waiver files, the required targets and the diagnostics. A bad file
// among several is a result, and a lone one a UsageError.
RunReport verify(const VerifyOptions& options, const RunOptions& common, const std::atomic<bool>& cancelled,
                 const Progress& progress);

}  // namespace fpconform
