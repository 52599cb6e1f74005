#pragma once

// The name and the settings of an instruction, as fpconform_open takes them.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "framework/declaration.h"

namespace fpconform::testbench {

class Description {
 public:
  // Throws UsageError.
  Description(std::string_view name, std::string_view settings);

  // Returns a setting that is no key of the declaration, if it was given, and counts it as used.
  std::optional<std::string> take(const std::string& key);
  // Throws UsageError if such a setting has not been taken.
  void finish() const;
  bool declares(std::string_view key) const;

  std::string operation;
  std::vector<const Format*> formats;
  Declaration declaration;

 private:
  std::map<std::string, std::string> settings_;
};

}  // namespace fpconform::testbench
