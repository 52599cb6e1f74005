#include "engine/settings_file.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "framework/error.h"

namespace fpconform {
namespace {

constexpr size_t kMostBytes = size_t{1} << 20;
// The parser recurses once for each part of a dotted key.
constexpr size_t kLongestLine = 4096;

std::string read_text(const std::string& path) {
  if (std::filesystem::is_directory(path))
    throw UsageError(fmt::format("{} is a folder: name a TOML file", path));
  std::ifstream file(std::filesystem::path(path), std::ios::binary);
  if (!file) throw UsageError(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
  std::string text(kMostBytes + 1, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  text.resize(static_cast<size_t>(file.gcount()));
  if (text.size() > kMostBytes) throw UsageError(fmt::format("{} is larger than 1 MiB: split it", path));
  size_t line = 1;
  for (size_t start = 0; start < text.size(); ++line) {
    const size_t end = std::min(text.find('\n', start), text.size());
    if (end - start > kLongestLine) {
      throw UsageError(
          fmt::format("{}:{}: the line is longer than {} bytes: break it up", path, line, kLongestLine));
    }
    start = end + 1;
  }
  return text;
}

class Flattener {
 public:
  explicit Flattener(const std::string& path) : path_(path), sections_{{"", path + ":1", {}}} {}

  std::vector<Section> flatten(const toml::table& top) && {
    add_table(top, "", 0);
    return std::move(sections_);
  }

 private:
  std::string origin(const toml::node& node) const {
    return fmt::format("{}:{}", path_, node.source().begin.line);
  }

  std::string text_of(const toml::node& node, const std::string& key) const {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* integer = node.as_integer()) return fmt::format("{}", integer->get());
    // A version such as 3.10 would lose its zero, so a number stays recognizable as one.
    if (const auto* number = node.as_floating_point()) return fmt::format("{:.17e}", number->get());
    throw UsageError(
        fmt::format("{}: {} must be a number, text in quotes, or a list of such", origin(node), key));
  }

  // NOLINTNEXTLINE(misc-no-recursion): tables nest, and kLongestLine bounds how deep.
  void add_table(const toml::table& table, const std::string& prefix, size_t section) {
    for (const auto& [name, node] : table) {
      std::string key = prefix + normalized(name.str());
      std::ranges::replace(key, '-', '_');
      if (const toml::table* inner = node.as_table()) {
        add_table(*inner, key + ".", section);
      } else if (node.is_array_of_tables()) {
        for (const toml::node& element : *node.as_array()) {
          sections_.push_back({key, origin(element), {}});
          add_table(*element.as_table(), "", sections_.size() - 1);
        }
      } else {
        add_setting(key, node, sections_[section].settings);
      }
    }
  }

  void add_setting(const std::string& key, const toml::node& node, std::vector<Setting>& settings) const {
    if (std::ranges::count(settings, key, &Setting::key) != 0) {
      throw UsageError(fmt::format("{}: {} is given twice: keep one", origin(node), key));
    }
    Setting& setting = settings.emplace_back(Setting{key, {}, origin(node)});
    if (const toml::array* array = node.as_array()) {
      for (const toml::node& element : *array) setting.values.push_back(text_of(element, key));
    } else {
      setting.values.push_back(text_of(node, key));
    }
  }

  const std::string& path_;
  std::vector<Section> sections_;
};

}  // namespace

const std::string& Setting::value() const {
  if (values.size() != 1) throw UsageError(fmt::format("{} takes one value, not a list", key));
  return values.front();
}

std::vector<Section> read_settings_file(const std::string& path) {
  std::vector<Section> sections;
  try {
    sections = Flattener(path).flatten(toml::parse(read_text(path), path));
  } catch (const toml::parse_error& error) {
    throw UsageError(fmt::format("{}:{}: not valid TOML in UTF-8: {}", path, error.source().begin.line,
                                 error.description()));
  }
  std::vector<Setting>& top = sections.front().settings;
  const auto format = std::ranges::find(top, "format", &Setting::key);
  if (format == top.end())
    throw UsageError(fmt::format("{} names no format: make `format = 1` its first line", path));
  if (format->values != std::vector<std::string>{"1"}) {
    throw UsageError(
        fmt::format("{}: this fpconform reads format 1, not '{}': correct it or use a newer fpconform",
                    format->origin, join(format->values, ", ")));
  }
  top.erase(format);
  return sections;
}

Properties read_declaration_file(const std::string& path) {
  std::vector<Section> sections = read_settings_file(path);
  if (sections.size() > 1) {
    throw UsageError(fmt::format("{}: a declaration has no [[{}]]: see docs/declarations.md",
                                 sections[1].origin, sections[1].name));
  }
  Properties properties;
  Declaration trial;
  for (const Setting& setting : sections.front().settings) {
    at_origin(setting.origin, [&] { trial.set(setting.key, setting.value()); });
    properties.emplace_back(setting.key, setting.value());
  }
  return properties;
}

std::string declaration_file_text(const Properties& declared) {
  std::string text = "format = 1\n";
  for (const auto& [key, value] : declared) text += fmt::format("{} = \"{}\"\n", key, value);
  return text;
}

}  // namespace fpconform
