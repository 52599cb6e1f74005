#pragma once

// Many a wrong kernel passes under a declaration that is loose enough. These rules tell whether a declaration
// can describe the kernel at all.

#include <map>

#include "diagnosis/examination.h"

namespace fpconform {

// This is a key of a declaration with its value. The key of a preset is "like".
using KeyValue = Properties::value_type;

// Only a model tells the orders of two scales apart. Without one, this makes them the same declaration.
Declaration without_idle_keys(Declaration declaration);

// Returns true if the setting only makes room for rounding errors of a certain size, and changes no formula.
bool only_widens(const KeyValue& setting, const Declaration& declared);

// Returns true if a kernel with these operands, on this device, can work as the setting says. `target` is
// that of the result, and counts only if the declaration names no device.
bool fits_kernel(const KeyValue& setting, const Problem& problem, const Declaration& declared,
                 std::string_view target);

// Returns true if it keeps so few bits that it would excuse nearly any loss of precision.
bool is_coarse(const KeyValue& setting, const Declaration& declared);

// Returns true if the setting excuses errors by naming another matrix unit, and not by what else it says.
bool names_other_unit(const KeyValue& setting, const Declaration& declared);

// What the errors of one failure say about a setting.
class Plausibility {
 public:
  // Both arguments must outlive it.
  Plausibility(Examination& failure, std::string_view target)
      : failure_(failure), declared_(failure.declaration), target_(target) {}

  // Returns true if the errors are of the kind that the setting's arithmetic makes.
  bool errors_look_like(const KeyValue& setting);
  // Returns true if the errors are far smaller than it would make them. `sharp_share` is how much of the
  // sharp tests' limits they take under it, if those ran.
  bool is_too_loose(const KeyValue& setting, std::optional<double> sharp_share);
  // If the outputs have the very bits of one unit, this drops the others, which only happen to lose as much.
  void keep_matching_unit(Properties& candidates);

 private:
  // Returns true if the outputs are those of the model of the setting's unit, bit for bit.
  bool has_bits_of(const KeyValue& setting);

  Examination& failure_;
  const Declaration& declared_;
  std::string_view target_;
  std::map<Properties, bool> errs_unlike_;
  std::map<Properties, bool> has_bits_;
};

}  // namespace fpconform
