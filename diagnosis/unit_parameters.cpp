#include "diagnosis/unit_parameters.h"

#include <set>

#include "framework/declaration.h"
#include "framework/lists.h"

namespace fpconform {
namespace {

template <class Choice>
std::vector<std::string> names_of_choices() {
  return {kNames<Choice>.begin(), kNames<Choice>.end()};
}

std::vector<std::string> numbers_as_text(const std::set<int64_t>& numbers) {
  return texts_of(numbers, [](int64_t number) { return std::to_string(number); });
}

std::set<int64_t> numbers_between(int64_t least, int64_t most) {
  std::set<int64_t> numbers;
  for (int64_t number = least; number <= most; ++number) numbers.insert(number);
  return numbers;
}

// A count of products is most likely a power of two, or near the declared one.
std::set<int64_t> likely_counts(int64_t declared, int64_t step, int64_t most) {
  std::set<int64_t> counts{declared};
  for (int64_t count = 1; count <= most; count *= 2) counts.insert(count);
  for (const int64_t count : {declared - step, declared + step, declared / 2, declared * 2}) {
    if (count >= 1 && count <= most) counts.insert(count);
  }
  return counts;
}

}  // namespace

std::vector<UnitParameter> parameters_of(const Accumulator& unit) {
  std::set<int64_t> alignments = numbers_between(kLeastAccumulatorBits, kMostAlignmentBits);
  alignments.insert(0);
  std::set<int64_t> intervals = likely_counts(unit.promote_every, unit.terms, kMostTermsOfStep);
  intervals.insert(0);
  return {{"accumulator.terms", numbers_as_text(likely_counts(unit.terms, 1, kMostTermsOfStep))},
          {"accumulator.alignment_bits", numbers_as_text(alignments)},
          {"accumulator.shifted_out", names_of_choices<ShiftedOut>()},
          {"accumulator.result_bits",
           numbers_as_text(numbers_between(kLeastAccumulatorBits, kF32.fraction_bits))},
          {"accumulator.format", {"f32", "f16", "bf16"}},
          {"accumulator.rounding", names_of_choices<StepRounding>()},
          {"accumulator.addend", names_of_choices<Addend>()},
          {"accumulator.c", names_of_choices<CEnters>()},
          {"accumulator.subnormals", names_of_choices<Subnormals>()},
          {"accumulator.overflow", names_of_choices<StepOverflow>()},
          {"accumulator.zero", names_of_choices<ZeroOfSum>()},
          {"accumulator.scales", names_of_choices<UnitScales>()},
          {"accumulator.promote_every", numbers_as_text(intervals)}};
}

Accumulator with_parameter(const Accumulator& unit, const std::string& key, const std::string& value) {
  Declaration declaration{unit};
  declaration.set(key, value);
  return *declaration.accumulator;
}

std::string value_of_parameter(const Accumulator& unit, const std::string& key) {
  return Declaration{unit}.value_of(key);
}

}  // namespace fpconform
