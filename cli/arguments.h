#pragma once

#include <cstdint>
#include <string>

#include "engine/run.h"

namespace fpconform {

enum class Command : uint8_t { print, devices, list, run };

struct Arguments {
  Command command = Command::print;
  std::string text;  // what `print` prints: the help or the version
  std::string program;
  RunOptions run;
  std::string json;
  std::string junit;
  bool verbose = false;
  std::string rerun_flags;  // those that decide a case's result, quoted for a shell
};

// Throws UsageError.
Arguments parse_arguments(int argc, char** argv);

// A command that runs one case again as this run did.
std::string rerun_command(const Arguments& arguments, const Result& result);

}  // namespace fpconform
