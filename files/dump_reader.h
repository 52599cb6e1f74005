#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "files/dump.h"
#include "files/settings.h"

namespace fpconform {

// A convention of ours chose one of two readings. The setting `key` = `other` gives the second.
struct RivalReading {
  std::string clause;  // the second reading as a clause, such as "b is [K,N]"
  std::string key;
  std::string taken;
  std::string other;
};

// Finds a dump's tensors by their roles, and keeps a list of what it had to assume.
class DumpReader {
 public:
  DumpReader(const Dump& dump, const Hints& hints, const Vocabulary& vocabulary)
      : dump_(dump), hints_(hints), vocabulary_(vocabulary) {}

  // Returns a hint, else the metadata, else "". The caller must act on it, since it now counts as used.
  std::string setting(const std::string& key);
  // Returns the same, and leaves it to be used or refused later.
  std::string peek(const std::string& key) const;
  // Returns the index of the setting among `values`, if it is given. Throws UsageError for any other value.
  std::optional<size_t> choice(const std::string& key, const std::vector<std::string>& values);
  bool is_hint(const std::string& key) const;
  std::string advice(std::string_view key, std::string_view value) const { return hints_.advice(key, value); }
  // Throws a UsageError that offers each of the values.
  [[noreturn]] void ask(std::string_view question, std::string_view key,
                        const std::vector<std::string>& values) const;
  // True if the dump is one of fpconform's case files.
  bool is_ours() const { return !dump_.value("fpconform_format").empty(); }
  // True if fpconform wrote the dump from a problem, as a case file or for an audit. Each tensor then lies as
  // its signature says.
  bool is_canonical() const {
    return is_ours() || (!dump_.value("outputs").empty() && !dump_.value("out_shape").empty());
  }

  std::optional<std::string> name_of_role(const std::string& role) const;
  bool has(const std::string& role) const { return name_of_role(role).has_value(); }
  // Bare bytes are taken as `bare` if no format is named for them.
  Output load(const std::string& role, const Format* bare = nullptr);
  // Loads a tensor that must be whole and valid.
  Tensor input(const std::string& role, const Format* bare = nullptr);
  // As i32, from any type that holds them.
  Tensor whole_numbers(const std::string& role);
  // True if the tensor holds booleans, by its dtype or by its setting.
  bool holds_booleans(const std::string& role) const { return format_name(role) == kBoolean; }
  // Returns a byte for each boolean, which is 0 for false.
  Tensor booleans(const std::string& role);
  // Its format if that can be told without loading it, else null.
  const Format* format_of(const std::string& role) const;
  const std::string& dtype_of(const std::string& role) const { return raw(role).dtype; }
  // The setting for its format, or else its dtype.
  std::string format_name(const std::string& role) const;
  Shape shape_of(const std::string& role) const { return raw(role).shape; }

  void assume(std::string assumption) { assumptions_.push_back(std::move(assumption)); }
  void add_rival(RivalReading rival);
  const std::vector<RivalReading>& rivals() const { return rivals_; }
  // Ends the reading of `operation`, and returns the assumptions, which end with what was not used. Throws
  // UsageError if that is a setting, or a tensor that looks like a scale.
  std::vector<std::string> finish(std::string_view operation);

 private:
  const RawTensor& raw(const std::string& role) const;
  const Format* format_for_bare(const std::string& role, const Format* bare);
  // Returns the tensor's own name, and notes that it and its settings were used.
  std::string take(const std::string& role);
  std::vector<std::string> unused_tensors();
  void account_for_settings(std::string_view operation);

  const Dump& dump_;
  const Hints& hints_;
  const Vocabulary& vocabulary_;
  std::set<std::string> used_tensors_;
  std::set<std::string> used_settings_;
  std::vector<RivalReading> rivals_;
  std::vector<std::string> assumptions_;
};

// Returns the elements in another shape. If that is larger, they repeat.
Output reshaped(Output output, Shape shape);
// Returns the values in another format. Throws UsageError for one that it does not hold, and `remedy` ends
// the message.
Output narrowed(Output output, const Format& format, std::string_view remedy);
// Moves the elements to other places. Elements that were never written stay so.
Output rearranged(const Output& output, const std::function<Tensor(const Tensor&)>& rearrange);

}  // namespace fpconform
