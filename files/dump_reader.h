#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "files/dump.h"

namespace fpconform {

// The words that dumps and their hints may use.
struct Vocabulary {
  // Each role, and the other names that are taken for it when no tensor has its own.
  std::map<std::string, std::vector<std::string>> roles;
  std::vector<std::string> codebook_roles;
  std::vector<std::string> settings;
};

// What the user says beside the tensors. It wins over a file's metadata.
struct Hints {
  Properties values;
  std::string how = "--set {}={}";  // how this front end writes one, for messages
  bool refuses_unused = false;      // a tensor that has no part in the operation is an error

  // Throws UsageError for a key that means nothing.
  void check(const Vocabulary& vocabulary) const;
};

// Finds a dump's tensors by their roles, and keeps a list of what it had to assume.
class DumpReader {
 public:
  DumpReader(const Dump& dump, const Hints& hints, const Vocabulary& vocabulary)
      : dump_(dump), hints_(hints), vocabulary_(vocabulary) {}

  // A hint, else the metadata, else "".
  std::string setting(const std::string& key) const;
  bool is_hint(const std::string& key) const;
  std::string advice(std::string_view key, std::string_view value) const;
  // Throws a UsageError that offers each of the values.
  [[noreturn]] void ask(std::string_view question, std::string_view key,
                        const std::vector<std::string>& values) const;
  // True if each tensor is there to be used, as the arguments of a call are.
  bool uses_all() const { return hints_.refuses_unused; }
  // True if fpconform wrote the dump.
  bool is_ours() const { return !dump_.value("fpconform_format").empty(); }

  std::optional<std::string> name_of_role(const std::string& role) const;
  bool has(const std::string& role) const { return name_of_role(role).has_value(); }
  // Bare bytes are taken as `bare` if no format is named for them.
  Output load(const std::string& role, const Format* bare = nullptr);
  // The same for a tensor that must be whole and valid.
  Tensor input(const std::string& role, const Format* bare = nullptr);
  // As i32, from any type that holds them.
  Tensor whole_numbers(const std::string& role);
  // Its format if that can be told without loading it, else null.
  const Format* format_of(const std::string& role) const;
  const std::string& dtype_of(const std::string& role) const { return raw(role).dtype; }
  // The setting for its format, or else its dtype.
  std::string format_name(const std::string& role) const;
  Shape shape_of(const std::string& role) const { return raw(role).shape; }

  void assume(std::string assumption) { assumptions_.push_back(std::move(assumption)); }
  // They end with the tensors that were not used. Throws UsageError if one of those looks like a scale.
  std::vector<std::string> assumptions() const;

 private:
  const RawTensor& raw(const std::string& role) const;
  const Format* format_for_bare(const std::string& role, const Format* bare);

  const Dump& dump_;
  const Hints& hints_;
  const Vocabulary& vocabulary_;
  std::set<std::string> used_;
  std::vector<std::string> assumptions_;
};

// The same elements in another shape. If that is larger, they repeat.
Output reshaped(Output output, Shape shape);
// The same elements in other places. Those that were never written stay so.
Output rearranged(const Output& output, const std::function<Tensor(const Tensor&)>& rearrange);

}  // namespace fpconform
