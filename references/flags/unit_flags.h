#pragma once

#include "references/flags/expected_flags.h"
#include "references/units/unit.h"

namespace fpconform {

// The model of a unit works on values, which do not tell a signalling NaN from a quiet one. This class gets
// the operands' codes, and completes the model's flags.
class NanOperands {
 public:
  void add(const Format& format, Code code) {
    if (format.kind != FormatKind::floating || !format.is_nan(code)) return;
    has_nan_ = true;
    flags_ = flags_ | operand_flags(format, code);
  }
  void add(const NanOperands& other) {
    has_nan_ = has_nan_ || other.has_nan_;
    flags_ = flags_ | other.flags_;
  }

  ExpectedFlags flags_with(const UnitEvents& events, const Accumulator& unit, Tininess tininess) const {
    if (unit.flags == RaisedFlags::none) return {};
    // As for an fma, it is open whether an invalid operation beside a quiet NaN is signalled.
    const bool is_open = has_nan_ && (events.has(Corner::infinite_operand) || events.has(Corner::overflow));
    return ExpectedFlags{events.flags(unit, tininess), is_open ? kInvalid : Flags{0}} | flags_;
  }

 private:
  bool has_nan_ = false;
  ExpectedFlags flags_;
};

}  // namespace fpconform
