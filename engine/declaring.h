#pragma once

// The one place that decides which declared key overrides which. From weakest to strongest, keys come from
// the device, the backend, a single kernel, and the user. Every front end collects the user's in a Declaring.

#include <cstdint>
#include <string>
#include <vector>

#include "framework/declaration.h"

namespace fpconform {

class Declaring {
 public:
  // Takes the settings like, declare (a file), declare.KEY, accumulator, worst_case, must_catch and
  // implied.KEY, in any order. Returns false for any other. Throws UsageError for a bad key or value.
  bool add(const std::string& setting, const std::string& value);

  // Returns each key once, in an order in which Declaration::set drops none. Throws UsageError if two
  // statements disagree and neither overrides the other.
  Properties keys() const;

 private:
  // Each overrides those before it. `implied` is what a call says of itself, such as use_fast_accum.
  enum class Rank : uint8_t { implied_preset, implied, preset, preset_in_file, file, direct };

  struct Statement {
    std::string key;
    std::string value;
    Rank rank;
    std::string source;  // the preset or the file, for messages

    std::string text() const;
  };

  void add_key(const std::string& key, const std::string& value, Rank rank, const std::string& source = "");
  void add_preset(const std::string& name, Rank rank);
  const Statement* deciding(const std::string& key) const;
  bool applies_to(const Statement& parameter, const Statement& name) const;

  std::vector<Statement> statements_;
};

// Returns what a backend on `target` is judged by. `users_keys` are those of Declaring::keys. If nobody names
// an accumulator and the target is a known GPU, the kernels add up as that GPU does.
Declaration declaration_of(const Properties& users_keys, const std::string& target = "",
                           const Properties& backends_keys = {});

// Adds what one of the backend's kernels declares for itself. That cannot change how strictly it is judged.
Declaration with_kernels_keys(const Declaration& of_backend, const Properties& kernels_keys);

}  // namespace fpconform
