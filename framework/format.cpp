#include "framework/format.h"

namespace fpconform {

const Format& parse_format(std::string_view name) {
  std::vector formats(kFormats.begin(), kFormats.end());
  formats.insert(formats.end(), {&kNf4, &kBnbFp4, &kU32});
  std::vector<std::string> names;
  names.reserve(formats.size());
  for (const Format* format : formats) names.emplace_back(format->name);
  return *formats[parse_choice("format", name, names)];
}

}  // namespace fpconform
