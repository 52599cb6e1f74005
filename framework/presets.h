#pragma once

#include <span>
#include <string_view>

#include "framework/declaration.h"

namespace fpconform {

// The declaration of a known library path. It names only the keys that its source settles.
struct Preset {
  std::string_view name;
  std::string_view what;
  Properties keys;
  std::string_view source;
};

std::span<const Preset> presets();
// Throws UsageError.
const Preset& find_preset(std::string_view name);

}  // namespace fpconform
