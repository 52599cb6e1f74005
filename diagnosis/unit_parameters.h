#pragma once

// The keys that decide the bits of a unit, with the values that are worth trying for each.

#include <string>
#include <vector>

#include "framework/accumulator.h"

namespace fpconform {

struct UnitParameter {
  std::string key;
  std::vector<std::string> values;
};

// The values include the unit's own.
std::vector<UnitParameter> parameters_of(const Accumulator& unit);

// Returns the unit with one key changed.
Accumulator with_parameter(const Accumulator& unit, const std::string& key, const std::string& value);
std::string value_of_parameter(const Accumulator& unit, const std::string& key);

}  // namespace fpconform
