#pragma once

// Many a wrong kernel passes under a declaration that is loose enough. These rules tell whether a declaration
// can describe the kernel at all.

#include <map>

#include "diagnosis/causes/causes.h"

namespace fpconform {

// A key of a declaration with its value. The key of a preset is "like".
using KeyValue = Properties::value_type;

// Only a model tells the orders of two scales apart. Without one, this makes them the same declaration.
Declaration without_idle_keys(Declaration declaration);

// Those keys of the setting, or of its preset, that change the declaration.
std::vector<std::string> keys_changed_by(const KeyValue& setting, const Declaration& declared);

// True if the setting only makes room for rounding errors of a certain size, and changes no formula.
bool only_widens(const KeyValue& setting, const Declaration& declared);

// True if a kernel with these operands, on this device, can work as the setting says. `target` is that of the
// result, and counts only if the declaration names no device.
bool fits_kernel(const KeyValue& setting, const Problem& problem, const Declaration& declared,
                 std::string_view target);

// True if it keeps so few bits that it would excuse nearly any loss of precision.
bool is_coarse(const KeyValue& setting, const Declaration& declared);

// True if the setting excuses errors by naming another matrix unit, and not by what else it says.
bool names_other_unit(const KeyValue& setting, const Declaration& declared);

// What the errors of one failure say about a setting.
class Plausibility {
 public:
  // `smallest` is the failure, or a part of it that a model can compute quickly. All must outlive it.
  Plausibility(const Failure& measured, const Failure& smallest, const Declaration& declared,
               std::string_view target)
      : measured_(measured), smallest_(smallest), declared_(declared), target_(target) {}

  // True if the errors are of the kind that the setting's arithmetic makes.
  bool errors_look_like(const KeyValue& setting);
  // True if they are far smaller than it would make them. `sharp_share` is how much of the sharp tests'
  // limits they take under it, if those ran.
  bool is_too_loose(const KeyValue& setting, std::optional<double> sharp_share);
  // True if the outputs are those of its unit's model, bit for bit.
  bool has_bits_of(const KeyValue& setting);

 private:
  const Failure& measured_;
  const Failure& smallest_;
  const Declaration& declared_;
  std::string_view target_;
  std::map<Properties, bool> errs_unlike_;
  std::map<Properties, bool> has_bits_;
};

}  // namespace fpconform
