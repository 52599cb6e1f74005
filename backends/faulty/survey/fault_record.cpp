#include "backends/faulty/survey/fault_record.h"

#include <fmt/format.h>

#include <set>

#include "engine/settings_file.h"
#include "framework/error.h"

namespace fpconform {
namespace {

// The reader of settings spells every key with underscores.
std::string key_of(std::string kernel, const char* column) {
  std::ranges::replace(kernel, '-', '_');
  return kernel + "." + column;
}

}  // namespace

FaultRecord::FaultRecord(const std::string& path, const std::vector<std::string>& kernels) {
  std::set<std::string> known;
  for (const std::string& kernel : kernels)
    known.insert({key_of(kernel, "caught"), key_of(kernel, "cause"), key_of(kernel, "narrow")});
  for (const Section& section : read_settings_file(path)) {
    for (const Setting& setting : section.settings) {
      at_origin(setting.origin, [&] {
        if (!known.contains(setting.key))
          throw UsageError(setting.key + " is not the caught, cause or narrow of a fault in the catalogue");
        least_tiers_[setting.key] = parse<Tier>("tier", setting.value());
      });
    }
  }
}

std::vector<std::string> FaultRecord::departures(const FaultRow& row, Tier tier) const {
  const auto is_recorded = [&](const char* column) {
    const auto least = least_tiers_.find(key_of(row.name, column));
    return least != least_tiers_.end() && least->second <= tier;
  };
  const auto caught = least_tiers_.find(key_of(row.name, "caught"));
  if (caught == least_tiers_.end()) return {"it has no record"};
  if (!row.was_tried() && is_recorded("caught")) return {"it was not tried"};

  std::vector<std::string> found;
  if (row.tier && row.tier != caught->second) {
    found.push_back(fmt::format("the {} tier catches it first, and not the {} tier", name_of(*row.tier),
                                name_of(caught->second)));
  }
  if (row.has_right_cause() != is_recorded("cause"))
    found.emplace_back(row.has_right_cause() ? "it has gained its cause" : "it has lost its cause");
  if (const bool is_caught = row.caught_when_narrow.value_or(false); is_caught != is_recorded("narrow"))
    found.emplace_back(is_caught ? "it is now caught when narrow" : "it is no longer caught when narrow");
  return found;
}

}  // namespace fpconform
