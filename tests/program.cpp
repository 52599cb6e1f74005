#include "tests/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "engine/run/selection.h"
#include "engine/verify/case_files.h"
#include "files/hex.h"
#include "files/safetensors.h"
#include "operations/operation.h"

namespace fpconform {

std::vector<nlohmann::json> Finished::results(const std::string& prefix) const {
  std::vector<nlohmann::json> found;
  for (const nlohmann::json& result : report.at("results")) {
    if (result.at("case").get<std::string>().starts_with(prefix)) found.push_back(result);
  }
  return found;
}

Words Finished::statuses() const {
  Words found;
  for (const nlohmann::json& result : results()) found.push_back(result["status"]);
  return found;
}

Program::Program(Words arguments, const Words& environment, const char* program) {
  if (!arguments.empty() && (arguments[0] == "run" || arguments[0] == "verify") &&
      !contains(arguments, "--json")) {
    arguments.insert(arguments.begin() + 1, {"--json", scratch_.path("report.json")});
  }
  arguments.insert(arguments.begin(), program);
  arguments.insert(arguments.begin(), environment.begin(), environment.end());
  arguments.insert(arguments.begin(), "env");
  std::vector<char*> words;
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, scratch_.write("out", "").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, scratch_.write("err", "").c_str(),
                                   O_WRONLY | O_APPEND, 0);
  const int error = posix_spawnp(&pid_, words[0], &files, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw std::system_error(error, std::generic_category());
}

Finished Program::wait() {
  int status = 0;
  waitpid(pid_, &status, 0);
  Finished finished{WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
                    read_file(scratch_.path("out")), errors_so_far()};
  if (const std::string json = scratch_.path("report.json"); std::filesystem::exists(json)) {
    finished.report = nlohmann::json::parse(read_file(json));
  }
  return finished;
}

void answer_all(const std::string& folder) {
  for (const std::filesystem::path& file : find_case_files({folder})) {
    const Dump dump = read_case_alone(file);
    const int part = dump.value("part").empty() ? 0 : std::stoi(dump.value("part"));
    const Outputs outputs = compute(select_cases({dump.value("id")}, Tier::full, {})
                                        .at(0)
                                        .problem(std::stoull(dump.value("seed")), part));
    Dump answer;
    for (const Output& output : outputs) {
      answer.tensors[output.tensor.spec().name] = raw_tensor(output.tensor);
      if (file.extension() == ".toml")
        std::ofstream(file.parent_path() / (output.tensor.spec().name + ".hex")) << hex_text(output.tensor);
    }
    if (file.extension() != ".toml") std::ofstream(output_file_of(file)) << safetensors_bytes(answer);
  }
}

std::string test_module(const std::string& name) { return MODULE_FOLDER "/" + name + MODULE_SUFFIX; }

}  // namespace fpconform
