#pragma once

// The built program, run as its users run it.

#include <sys/types.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support.h"

namespace fpconform {

using Words = std::vector<std::string>;

struct Finished {
  int exit_code;
  std::string out;
  std::string err;
  nlohmann::json report;  // of `run`; null if none was written

  int count(const std::string& status) const { return report.at("counts").at(status); }
  // The results whose case starts with `prefix`.
  std::vector<nlohmann::json> results(const std::string& prefix = "") const;
};

class Program {
 public:
  // `run` gets a --json of its own. `environment` holds NAME=VALUE.
  explicit Program(Words arguments, const Words& environment = {}, const char* program = PROGRAM_PATH);

  pid_t pid() const { return pid_; }
  std::string errors_so_far() const { return read_file(scratch_.path("err")); }
  Finished wait();

 private:
  Scratch scratch_;
  pid_t pid_ = 0;
};

inline Finished run_program(const Words& arguments, const Words& environment = {}) {
  return Program(arguments, environment).wait();
}

// The path of a module in tests/modules.
std::string test_module(const std::string& name);

}  // namespace fpconform
