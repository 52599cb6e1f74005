#include "engine/verify/case_files.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <set>

#include "engine/settings_file.h"
#include "files/hex.h"
#include "files/safetensors.h"
#include "framework/error.h"
#include "framework/hash.h"
#include "operations/interpret.h"

namespace fpconform {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".safetensors";
constexpr std::string_view kOutputSuffix = ".out.safetensors";
constexpr std::string_view kExpectedSuffix = ".expected.safetensors";
constexpr std::string_view kManifest = "case.toml";

bool has_suffix(const fs::path& path, std::string_view suffix) {
  return normalized(path.filename().string()).ends_with(suffix);
}
// As latest.log has, and run-1.2 has not.
bool has_letters_for_suffix(const fs::path& path) {
  const std::string suffix = normalized(path.extension().string());
  return suffix.size() > 1 && suffix.find_first_not_of(".abcdefghijklmnopqrstuvwxyz") == std::string::npos;
}
bool is_manifest(const fs::path& path) { return normalized(path.filename().string()) == kManifest; }

std::shared_ptr<std::ifstream> open_file(const fs::path& path) {
  std::error_code absent;
  if (fs::exists(path, absent) && !fs::is_regular_file(path, absent))
    throw UsageError("it is not a regular file");
  auto file = std::make_shared<std::ifstream>(path, std::ios::binary);
  if (!*file) throw UsageError(fmt::format("it cannot be read: {}", std::strerror(errno)));
  return file;
}

// A user may have added an output to the file, which a second export must not take away.
void write_new(const fs::path& path, const std::string& contents) {
  if (fs::exists(path)) {
    std::ifstream old(path, std::ios::binary);
    if (std::equal(contents.begin(), contents.end(), std::istreambuf_iterator<char>(old), {})) return;
    throw UsageError(
        fmt::format("{} exists with other contents: remove it, or export to another folder", path.string()));
  }
  const fs::path unfinished = path.string() + ".unfinished";
  std::ofstream file(unfinished, std::ios::binary);
  file << contents;
  file.close();
  if (!file) {
    const std::string cause = std::strerror(errno);
    fs::remove(unfinished);
    throw UsageError(fmt::format("cannot write {}: {}", path.string(), cause));
  }
  fs::rename(unfinished, path);
}

void write_hex_case(const Problem& problem, const Dump& dump, const fs::path& folder) {
  fs::create_directories(folder);
  std::string manifest = "format = 1\n";
  for (const auto& [key, value] : dump.metadata) {
    if (key != "fpconform_format") manifest += fmt::format("{} = \"{}\"\n", key, value);
  }
  for (const Tensor& input : problem.inputs)
    write_new(folder / (input.spec().name + ".hex"), hex_text(input));
  write_new(folder / kManifest, manifest);
}

// `stem` is the path of the case's folder, or that of its file without the suffix.
void write_expected(const std::vector<Tensor>& tensors, const fs::path& stem, FileForm form) {
  if (form == FileForm::hex) {
    fs::create_directories(stem / "expected");
    for (const Tensor& each : tensors)
      write_new(stem / "expected" / (each.spec().name + ".hex"), hex_text(each));
    return;
  }
  Dump dump;
  for (const Tensor& each : tensors) dump.tensors[each.spec().name] = raw_tensor(each);
  write_new(stem.string() + std::string(kExpectedSuffix), safetensors_bytes(dump));
}

Dump read_hex_case(const fs::path& manifest) {
  Dump dump{.metadata = {{"fpconform_format", "1"}}};
  const std::vector<Section> sections = read_settings_file(manifest.string());
  for (const Setting& setting : sections.front().settings)
    at_origin(setting.origin, [&] { dump.metadata[setting.key] = setting.value(); });
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::absolute(manifest).parent_path())) {
    const std::string name = key_of(entry.path().stem().string());
    if (!has_suffix(entry.path(), ".hex")) continue;
    // Flags are the simulator's to add, so the manifest does not list them.
    if (name == "flags")
      dump.metadata.insert({{"flags_format", "u8"}, {"flags_shape", dump.value("out_shape")}});
    if (dump.value(name + "_shape").empty()) continue;
    RawTensor& tensor = dump.tensors[name];
    at_origin(manifest.string(), [&] {
      tensor.dtype = parse_format(dtype_named(dump.value(name + "_format"))).name;
      for (const std::string& extent : split(dump.value(name + "_shape"), 'x'))
        tensor.shape.push_back(parse_integer(name + "_shape", extent, 1, kMostElements));
    });
    tensor.load = [path = entry.path(), name, shape = tensor.shape, bytes = element_bytes(tensor.dtype)] {
      RawData data;
      at_origin(path.filename().string(),
                [&] { data = read_hex(*open_file(path), checked_size(name, shape), bytes); });
      return data;
    };
  }
  return dump;
}

Dump read_tensor_file(const fs::path& path) {
  Dump dump;
  at_origin(path.string(), [&] { dump = read_safetensors(open_file(path)); });
  return dump;
}

// The case that a file of outputs belongs to, if that is there.
fs::path case_of(const fs::path& path) {
  const std::string name = path.string();
  if (has_suffix(path, ".hex") && fs::exists(path.parent_path() / kManifest))
    return path.parent_path() / kManifest;
  if (has_suffix(path, kExpectedSuffix)) {
    const fs::path base = name.substr(0, name.size() - kExpectedSuffix.size()) + std::string(kSuffix);
    return fs::exists(base) ? base : path;
  }
  if (!has_suffix(path, kOutputSuffix)) return path;
  const fs::path base = name.substr(0, name.size() - kOutputSuffix.size()) + std::string(kSuffix);
  // One that its case would not find, as for the letter case of its name, must not vanish behind that case.
  return fs::exists(base) && fs::exists(output_file_of(base)) && fs::equivalent(output_file_of(base), path)
             ? base
             : path;
}

// Links are followed, and `visited` ends their loops.
std::vector<fs::path> cases_in_folder(const fs::path& folder) {
  std::vector<fs::path> found;
  std::set<fs::path> visited;
  std::vector<fs::path> pending{folder};
  while (!pending.empty()) {
    const fs::path next = std::move(pending.back());
    pending.pop_back();
    if (!visited.insert(fs::canonical(next)).second) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(next)) {
      const std::string name = entry.path().filename().string();
      // A link that leads nowhere may have been a folder of cases. Editors use hidden ones as locks.
      std::error_code unresolved;
      const bool is_broken = entry.is_symlink() && !entry.exists(unresolved) && !name.starts_with('.') &&
                             !has_letters_for_suffix(name);
      if (entry.is_directory(unresolved)) {
        pending.push_back(entry.path());
      } else if (!name.starts_with("._") && (is_broken || names_case_file(name))) {
        // macOS leaves a ._NAME beside each file that it copies.
        found.push_back(case_of(entry.path()));
      }
    }
  }
  return found;
}

std::vector<fs::path> cases_under(const fs::path& path) {
  if (!fs::exists(path))
    throw UsageError(fmt::format("cannot read {}: there is no such file or folder", path.string()));
  if (!fs::is_directory(path)) return {case_of(path)};
  std::vector<fs::path> found = cases_in_folder(path);
  if (found.empty())
    throw UsageError(fmt::format("{} holds no .safetensors file and no case.toml", path.string()));
  std::ranges::sort(found);
  return found;
}

// The file system's errors are the user's to mend.
template <class Action>
auto on_disk(Action action) {
  try {
    return action();
  } catch (const fs::filesystem_error& error) {
    throw UsageError(fmt::format("cannot use {}: {}", error.path1().string(), error.code().message()));
  }
}

}  // namespace

void export_case(const Case& test, uint64_t seed, const fs::path& folder, FileForm form,
                 const std::function<std::vector<Tensor>(const Problem&)>& expect) {
  on_disk([&] {
    fs::create_directories(folder);
    for (int part = 0; part < test.parts; ++part) {
      const Problem problem = test.problem(seed, part);
      Dump dump = dump_of(problem);
      dump.metadata.insert({{"id", test.id}, {"seed", std::to_string(seed)}});
      std::string name = test.id;
      std::ranges::replace(name, '/', '_');
      if (test.parts > 1) {
        dump.metadata.insert({{"part", std::to_string(part)}, {"parts", std::to_string(test.parts)}});
        name += fmt::format("_part{}", part);
      }
      if (form == FileForm::hex) {
        write_hex_case(problem, dump, folder / name);
      } else {
        write_new(folder / (name + std::string(kSuffix)), safetensors_bytes(dump));
      }
      if (expect) write_expected(expect(problem), folder / name, form);
    }
  });
}

std::string save_problem(const Problem& problem, const std::string& name, const fs::path& folder) {
  Dump dump = dump_of(problem);
  const auto note_padding = [&](const TensorSpec& spec) {
    if (spec.padding.row != 0)
      dump.metadata[spec.name + "_padding"] = shape_text({spec.padding.row, spec.padding.matrix});
  };
  for (const Tensor& input : problem.inputs) note_padding(input.spec());
  std::ranges::for_each(problem.outputs, note_padding);
  const std::string bytes = safetensors_bytes(dump);
  const fs::path path = folder / fmt::format("{}-{:06x}{}", name, hash_of(bytes) >> 40, kSuffix);
  on_disk([&] {
    fs::create_directories(folder);
    write_new(path, bytes);
  });
  return path.string();
}

bool names_case_file(const std::string& pattern) {
  return has_suffix(pattern, kSuffix) || is_manifest(pattern);
}

Case case_from_file(const std::string& path) {
  Dump dump = read_case_alone(path);
  Problem problem;
  at_origin(path, [&] {
    // Only the formats and shapes of the outputs count here.
    for (const std::string& name :
         split(dump.value("fpconform_format").empty() ? "" : dump.value("outputs"), ',')) {
      RawTensor& output =
          dump.tensors[name] = {std::string(parse_format(dump.value(name + "_format")).name), {}, {}};
      for (const std::string& extent : split(dump.value(name + "_shape"), 'x'))
        output.shape.push_back(parse_integer(name + "_shape", extent, 1, kMostElements));
      output.load = [bytes = checked_size(name, output.shape) * element_bytes(output.dtype)] {
        return RawData{std::vector<std::byte>(static_cast<size_t>(bytes)), {}};
      };
    }
    problem = interpret(dump, {.how = "the metadata {}={}"}).problem;
    if (problem.outputs.front().shape.size() > 3)
      throw UsageError("its tensors have more than three axes, which no backend takes");
    const auto padding_of = [&](const std::string& name) {
      const std::vector<std::string> parts = split(dump.value(name + "_padding") + "x0x0", 'x');
      return Padding{parse_integer("padding", parts[0], 0, 4096),
                     parse_integer("padding", parts[1], 0, 4096)};
    };
    for (Tensor& input : problem.inputs) input.set_padding(padding_of(input.spec().name));
    for (TensorSpec& spec : problem.outputs) spec.padding = padding_of(spec.name);
  });
  // Backends may count on `out` being the first output.
  std::ranges::stable_partition(problem.outputs, [](const TensorSpec& spec) { return spec.name == "out"; });
  return {.id = problem.op + "/" + fs::path(path).filename().string(),
          .aim = {},
          .build = [problem](Random&, int) { return problem; },
          .file = path};
}

std::vector<fs::path> find_case_files(const std::vector<std::string>& paths) {
  return on_disk([&] {
    std::vector<fs::path> files;
    std::set<fs::path> seen;
    for (const std::string& path : paths) {
      for (const fs::path& file : cases_under(path)) {
        // Two links to one case may have different outputs beside them, so only the folder is resolved.
        if (seen.insert(fs::canonical(fs::absolute(file).parent_path()) / file.filename()).second)
          files.push_back(file);
      }
    }
    return files;
  });
}

std::string output_file_of(const fs::path& path) {
  if (is_manifest(path)) return (path.parent_path() / "out.hex").string();
  return (path.parent_path() / path.stem()).string() + std::string(kOutputSuffix);
}

Dump read_case_alone(const fs::path& path) {
  return on_disk([&] { return is_manifest(path) ? read_hex_case(path) : read_tensor_file(path); });
}

std::vector<Dump> read_case_with_outputs(const fs::path& path, const Hints& hints) {
  const Dump alone = read_case_alone(path);
  if (is_manifest(path) || !on_disk([&] { return fs::exists(fs::symlink_status(output_file_of(path))); }))
    return {alone};
  Dump beside = read_tensor_file(output_file_of(path));
  Dump joined = alone;
  joined.metadata.merge(beside.metadata);
  at_origin(path.string(), [&] {
    const std::optional<std::string> inner_out = name_of_output(alone);
    if (!inner_out) return;
    if (name_of_output(beside)) {
      joined.tensors.erase(*inner_out);
      return;
    }
    for (const auto& [name, tensor] : beside.tensors) {
      if (vocabulary().roles.contains(key_of(name)) || DumpReader(alone, hints, vocabulary()).is_hint("out"))
        continue;
      throw UsageError(
          fmt::format("it holds {0}, and its output file holds {1}: give --set out={1} or --set out={0}",
                      *inner_out, name));
    }
  });
  for (const auto& [name, tensor] : beside.tensors) joined.tensors[name] = tensor;
  if (joined.tensors.size() == alone.tensors.size() + beside.tensors.size()) return {joined};
  // Nobody knows which of two tensors is the stale one, so both must be right.
  Dump inner_first{alone.tensors, joined.metadata};
  inner_first.tensors.merge(beside.tensors);
  return {joined, inner_first};
}

}  // namespace fpconform
