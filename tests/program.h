#pragma once

// The built program, run as its users run it.

#include <sys/types.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support.h"

namespace fpconform {

using Words = std::vector<std::string>;

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

struct Finished {
  int exit_code;
  std::string out;
  std::string err;
  nlohmann::json report;  // of `run` and `verify`; null if none was written

  int count(const std::string& status) const { return report.at("counts").at(status); }
  // The results whose case starts with `prefix`.
  std::vector<nlohmann::json> results(const std::string& prefix = "") const;
  Words statuses() const;
};

class Program {
 public:
  // `run` and `verify` get a --json of their own. `environment` holds NAME=VALUE.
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

// Plays a simulator: writes the reference's outputs beside each exported case.
void answer_all(const std::string& folder);

// The path of a module in tests/modules.
std::string test_module(const std::string& name);

}  // namespace fpconform
