#pragma once

// What a user says about a dump's tensors. Each setting is either used or refused.

#include <map>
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

  // Returns the role in a key such as a_format or a_layout, or "" for any other key.
  std::string role_described_by(const std::string& key) const;
};

// What the user says beside the tensors. It wins over a file's metadata.
struct Hints {
  Properties values;
  std::string how = "--set {}={}";  // how this front end writes one, for messages
  bool refuses_unused = false;      // a tensor that has no part in the operation is an error
  // Hints that serve several dumps need only be used by one of them. Each reading then adds the keys that it
  // used to this set, and the set's owner calls require_used after the last.
  std::set<std::string>* used_by_any = nullptr;

  std::string advice(std::string_view key, std::string_view value) const;
  // Returns the assumption by which a reading says that it left a hint to other dumps.
  std::string note_on_unused(std::string_view key, std::string_view value) const {
    return "not used: " + advice(key, value);
  }
  // Throws UsageError for a key that means nothing, or that has two values.
  void check(const Vocabulary& vocabulary) const;
  // Throws UsageError for a key that is not among `used`. `subject` names what was read, as in "this matmul".
  void require_used(const std::set<std::string>& used, std::string_view subject) const;
};

}  // namespace fpconform
