#pragma once

// How cases lie on disk. docs/case-files.md describes it.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "cases/case.h"
#include "files/dump.h"
#include "files/dump_reader.h"

namespace fpconform {

enum class FileForm : uint8_t { safetensors, hex };

// Writes one file or folder for each part of a case. It replaces nothing that differs. Throws UsageError.
// With `expect`, it also writes what that returns for each part, where `verify` does not take it for an
// output.
void export_case(const Case& test, uint64_t seed, const std::filesystem::path& folder, FileForm form,
                 const std::function<std::vector<Tensor>(const Problem& problem)>& expect = {});

// Writes a problem, padding included, under a name that its contents decide. Returns the path.
std::string save_problem(const Problem& problem, const std::string& name,
                         const std::filesystem::path& folder);

bool names_case_file(const std::string& pattern);
// A case that runs the inputs of a file again.
Case case_from_file(const std::string& path);

// The cases that these files and folders hold, each once. Throws UsageError for one that holds none.
std::vector<std::filesystem::path> find_case_files(const std::vector<std::string>& paths);

Dump read_case_alone(const std::filesystem::path& path);
// With the outputs that lie beside it. Where both files hold a tensor, a second dump has the case's own.
std::vector<Dump> read_case_with_outputs(const std::filesystem::path& path, const Hints& hints = {});

// Where its output is expected, for a message.
std::string output_file_of(const std::filesystem::path& path);

}  // namespace fpconform
