#pragma once

// The built program, run as its users run it.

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
  explicit Program(Words arguments, const Words& environment = {}, const char* program = PROGRAM_PATH,
                   const std::string& folder = ".");

  // As Ctrl-C does, and as a scheduler does.
  void interrupt() const;
  void ask_to_end() const;
  void kill() const;
  std::string errors_so_far() const { return read_file(scratch_.path("err")); }
  Finished wait();

 private:
  void start(const Words& command, const Words& environment, const std::string& folder);
  int exit_code() const;

  Scratch scratch_;
  intptr_t process_ = 0;
};

// Sets a variable of this process's environment. An empty value removes it.
void set_variable(const std::string& name, const std::string& value);

bool has_ended(int process_id);
void kill_process(int process_id);

inline Finished run_program(const Words& arguments, const Words& environment = {}) {
  return Program(arguments, environment).wait();
}

// Plays a simulator: writes the reference's outputs beside each exported case.
void answer_all(const std::string& folder);

// The path of a module in tests/modules.
std::string test_module(const std::string& name);

}  // namespace fpconform
