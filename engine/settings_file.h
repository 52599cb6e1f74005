#pragma once

#include <string>
#include <vector>

#include "framework/declaration.h"

namespace fpconform {

struct Setting {
  std::string key;  // in lower case, with the names of its tables before it: accumulator.terms
  std::vector<std::string> values;  // one, unless it is an array
  std::string origin;               // file:line

  // Throws UsageError unless there is exactly one.
  const std::string& value() const;
};

struct Section {
  std::string name;  // as in [[name]]; empty for the top of the file
  std::string origin;
  std::vector<Setting> settings;
};

// Reads a TOML file of format 1. The first section is the top of the file, without its `format` key.
std::vector<Section> read_settings_file(const std::string& path);

// Returns the keys and values of a --declare file, each checked. Declaring puts them in order.
Properties read_declaration_file(const std::string& path);

// Returns such a file. The keys and values are of our own making, and so need no escaping.
std::string declaration_file_text(const Properties& declared);

}  // namespace fpconform
