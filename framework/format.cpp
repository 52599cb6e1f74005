#include "framework/format.h"

#include "framework/lists.h"

namespace fpconform {
namespace {

const std::vector<const Format*>& all_formats() {
  static const std::vector<const Format*> all = [] {
    std::vector formats(kFloatFormats.begin(), kFloatFormats.end());
    formats.insert(formats.end(), kCodebookFormats.begin(), kCodebookFormats.end());
    formats.insert(formats.end(), kIntegerFormats.begin(), kIntegerFormats.end());
    return formats;
  }();
  return all;
}

}  // namespace

const Format* find_format(std::string_view name) {
  const auto found = std::ranges::find(all_formats(), name, &Format::name);
  return found == all_formats().end() ? nullptr : *found;
}

const Format& parse_format(std::string_view name) {
  if (const Format* const format = find_format(name)) return *format;
  return *all_formats()[parse_choice("format", name, texts_of(all_formats(), &Format::name))];
}

}  // namespace fpconform
