#pragma once

#include <cstdint>
#include <string>

#include "backends/faulty/survey/fault_survey.h"
#include "engine/run/run.h"
#include "engine/verify/case_files.h"
#include "engine/verify/verify.h"

namespace fpconform {

enum class Command : uint8_t {
  print,
  devices,
  presets,
  testbench,
  list,
  run,
  export_cases,
  verify,
  probe,
  qualify,
  faults,
  merge,
  compare,
  report
};

// Each is empty unless its flag was given.
struct OutputFiles {
  std::string json;
  std::string junit;
  std::string html;
  std::string markdown;
  std::string journal;

  // The flag and the path of each that was given.
  Properties named() const;
};

struct Arguments {
  Command command = Command::print;
  std::string text;  // what `print` prints: the help or the version
  std::string program;
  RunOptions run;
  VerifyOptions verify;
  SurveyOptions survey;
  std::string folder;            // to export to
  std::string declaration_file;  // that probe writes
  std::string archive = "fpconform-qualification.zip";
  FileForm form = FileForm::safetensors;
  std::vector<std::string> saved_runs;  // JSON reports to read
  OutputFiles outputs;
  bool exports_expected = false;
  bool resume = false;
  bool verbose = false;
  std::string rerun_flags;  // those that decide a case's result, quoted for a shell
};

// Throws UsageError.
Arguments parse_arguments(int argc, char** argv);

// A command that runs one case or file again as this run did.
std::string rerun_command(const Arguments& arguments, const BackendInfo& backend, const std::string& subject);

}  // namespace fpconform
