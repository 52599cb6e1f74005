#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "framework/acceptance.h"
#include "framework/tensor.h"
#include "framework/wrong_outputs.h"

namespace fpconform {

// What can be said about one wrong output, or one misbehaviour. Waivers name these as their signature.
enum class Symptom : uint8_t {
  wrong_value,  // every written output that is outside its set has this one
  one_code_off,
  zero_sign,
  rounded_through_f16,
  flushed_to_zero,
  nan_lost,
  unexpected_nan,
  unwritten,
  out_of_bounds_write,
  input_changed,
  error,
  crash,
  timeout,
  biased,
  seed_ignored,
  sharp,                // within the proven bound, but beyond what replays of the declared arithmetic lose
  too_weak,             // for must_catch
  saturated_pairs,      // Each two products of bytes were added with saturation at 16 bits.
  rounded_through_f32,  // An integer sum was rounded to f32.
  wrong_flags,          // A right value has wrong exception flags. The next five say which.
  inexact_flag,
  underflow_flag,
  overflow_flag,
  divide_by_zero_flag,
  invalid_flag,
};
template <>
inline constexpr auto kNames<Symptom> = std::array{"wrong-value",
                                                   "one-code-off",
                                                   "zero-sign",
                                                   "rounded-through-f16",
                                                   "flushed-to-zero",
                                                   "nan-lost",
                                                   "unexpected-nan",
                                                   "unwritten",
                                                   "out-of-bounds-write",
                                                   "input-changed",
                                                   "error",
                                                   "crash",
                                                   "timeout",
                                                   "biased",
                                                   "seed-ignored",
                                                   "sharp",
                                                   "too-weak",
                                                   "saturated-pairs",
                                                   "rounded-through-f32",
                                                   "wrong-flags",
                                                   "inexact-flag",
                                                   "underflow-flag",
                                                   "overflow-flag",
                                                   "divide-by-zero-flag",
                                                   "invalid-flag"};

class Symptoms {
 public:
  constexpr Symptoms(std::initializer_list<Symptom> symptoms = {}) {
    for (const Symptom symptom : symptoms) add(symptom);
  }
  constexpr void add(Symptom symptom) { bits_ |= uint32_t{1} << static_cast<int>(symptom); }
  constexpr void add(Symptoms other) { bits_ |= other.bits_; }
  constexpr bool overlaps(Symptoms other) const { return (bits_ & other.bits_) != 0; }
  constexpr bool has(Symptom symptom) const { return overlaps({symptom}); }
  std::vector<std::string> names() const;

  auto operator<=>(const Symptoms&) const = default;

 private:
  uint32_t bits_ = 0;
};

// One element of a tensor, such as a[3,17].
struct Element {
  std::string name;
  const Format* format;
  Code code;
};

Element element_of(const Tensor& tensor, int64_t index);
// The coordinates in its name.
Shape position_of(const Element& element);
// Returns its index in a tensor of this shape.
int64_t index_of(const Element& element, const Shape& shape);

struct Mismatch {
  Element got;
  Acceptance expected;
  Symptoms symptoms;
  double exact = 0;  // the real result, as a float64
  double bound = 0;  // the error allowed before rounding
  std::vector<Element> inputs;
  int part = 0;
};

// How much a verdict proves.
struct Strength {
  int64_t outputs = 0;              // those that were judged
  int64_t pinned = 0;               // outputs with one right value
  int64_t nonzero = 0;              // outputs whose correctly rounded value is not zero
  int64_t accept_zero = 0;          // those of them that would accept zero
  double caught_above = kInfinity;  // all results too large by more than this share would have failed
  double caught_below = kInfinity;
  int64_t unjudged = 0;  // further outputs: they accept anything, hold an excused NaN, or are padding
  int64_t padding = 0;   // those of them that the problem itself gives no value, so that none is wrong
  // Some output is pinned or has a narrow bound. A large caught error is then due to a coarse format.
  bool has_tight_output = false;

  double caught_error() const { return std::max(caught_above, caught_below); }
  // True if grossly wrong outputs would have passed.
  bool is_weak() const { return is_mostly_unjudged() || mostly_accepts_zero() || accepts_half(); }
  bool is_mostly_unjudged() const { return unjudged - padding > outputs || (outputs == 0 && unjudged > 0); }
  bool mostly_accepts_zero() const { return 2 * accept_zero > nonzero; }
  bool accepts_half() const { return !has_tight_output && caught_below >= 0.5 && caught_below < kInfinity; }
  // Says which of those holds. It is empty if none does.
  std::string weakness() const;
  void add(const Strength& other);
  // The counts that were added since it was `earlier`.
  Strength since(const Strength& earlier) const;
};

// A head, a batch item, a group or a sequence that could have been grossly wrong, whatever the others prove.
struct WeakPart {
  // True if the part as a whole could have been zero, or half its size.
  static bool applies_to(const Strength& strength);

  std::string name;
  Strength strength;
  int64_t matrix = 0;  // its index in the output
};

struct Verdict {
  static constexpr int kExamplesPerFinding = 2;

  Strength strength;
  int64_t wrong = 0;
  // Among the wrong outputs that are finite, from their exact values.
  double largest_error = 0;
  double largest_relative_error = 0;     // where those are not 0
  std::map<Symptoms, int64_t> findings;  // how often each combination was seen
  std::vector<Mismatch> mismatches;      // the first few of each combination
  std::vector<std::string> where;        // the wrong outputs' rows and columns
  std::vector<std::string> notes;
  std::string why_weak;  // if something other than its strength makes it no pass
  std::vector<WeakPart> weak_parts;
  std::shared_ptr<const WrongOutputs> first_wrong_tensor;
  double sharp_share = 0;  // of their limits, how much the sharp tests' sample took, or the group that failed

  bool failed() const { return !findings.empty(); }
  bool is_weak() const { return !why_weak.empty() || strength.is_weak() || !weak_parts.empty(); }
  // Says why it is weak. It is empty if it is not.
  std::string weakness() const;
  // Records that a zero would pass the sharp tests in only so many outputs of this matrix.
  void limit_accept_zero(int64_t matrix, int64_t count);
  bool shows(Symptom symptom) const;
  bool rests_on_sharp_tests() const { return wrong == 0 && shows(Symptom::sharp); }
  // Fails a verdict that would not have caught this relative error. 0 demands nothing.
  void demand_strength(double must_catch);
  bool wants_example(Symptoms symptoms) const;
  // A finding that is about no single output.
  void add_finding(Symptom symptom, std::string note);
  // Takes in the verdict on another part of the same case.
  void add(const Verdict& other);
};

}  // namespace fpconform
