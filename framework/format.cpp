#include "framework/format.h"

namespace fpconform {

const Format& parse_format(std::string_view name) {
  std::vector<std::string> names;
  names.reserve(kFormats.size());
  for (const Format* format : kFormats) names.emplace_back(format->name);
  return *kFormats[parse_choice("format", name, names)];
}

}  // namespace fpconform
