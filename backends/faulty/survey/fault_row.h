#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// What the suite, and the usual methods, make of one kernel of the catalogue.
struct FaultRow {
  std::string name;
  std::string kind;           // empty for a right kernel
  std::string planted_cause;  // empty if diagnosis has no word for it; with commas if it has several
  std::vector<std::string> caught_by;
  std::optional<Tier> tier;                // the least that caught it
  std::optional<bool> caught_when_narrow;  // for a matmul: with bf16 output and a 13-bit accumulator declared
  std::vector<std::string> named_causes;
  // Empty where the method was not tried, or has no reference.
  std::optional<bool> caught_by_tolerance;
  std::optional<bool> caught_by_integers;
  std::string why_untried;              // empty if its cases ran
  std::vector<std::string> departures;  // from the record, if the survey is held to one

  bool has_right_cause() const {
    return !named_causes.empty() && std::ranges::all_of(named_causes, [&](const std::string& cause) {
      return contains(split(planted_cause, ','), cause);
    });
  }
  // Causes that fit equally well are not named, but listed.
  bool has_wrong_cause() const {
    return std::ranges::any_of(named_causes, [&](const std::string& cause) {
      return std::ranges::none_of(split(planted_cause, ','), [&](const std::string& planted) {
        return contains(split(cause, '|'), planted);
      });
    });
  }
  bool was_tried() const { return why_untried.empty(); }
  bool fails_survey() const {
    return !departures.empty() || has_wrong_cause() || (was_tried() && kind.empty() != caught_by.empty());
  }
};

}  // namespace fpconform
