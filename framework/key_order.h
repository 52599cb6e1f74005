#pragma once

#include <algorithm>

#include "framework/declaration.h"

namespace fpconform {

inline bool names_accumulator(std::string_view key) {
  const std::string word = normalized(key);
  return word == "accumulator" || word == "accumulator.name";
}

// Orders keys that were declared together, so that none undoes another. A name resets the accumulator's
// parameters, and a preset may name one.
inline Properties names_first(Properties keys) {
  std::ranges::stable_sort(keys, {}, [](const Properties::value_type& each) {
    if (normalized(each.first) == "like") return 0;
    return names_accumulator(each.first) ? 1 : 2;
  });
  return keys;
}

}  // namespace fpconform
