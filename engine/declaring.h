#pragma once

// What a user says that a kernel promises. Every front end collects it here, so that all give it one meaning.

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

// The declaration of a kernel that says nothing of itself. If `target` is a known GPU, it adds up as that
// does.
Declaration default_declaration(const std::string& target);

}  // namespace fpconform
