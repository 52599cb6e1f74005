#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/format.h"

namespace fpconform {

struct Accumulator;
struct AttentionKeys;
struct ConversionKeys;
struct ElementwiseKeys;
struct MatmulKeys;
struct Problem;
struct QuantizerKeys;

// Ordered pairs of key and value.
using Properties = std::vector<std::pair<std::string, std::string>>;

// A sum must lie within its accumulator's bound and pass the sharp tests, have the very bits of that unit's
// model, or only lie within the bound.
enum class SumCheck : uint8_t { bounded, bit_exact, worst_case };
template <>
inline constexpr auto kNames<SumCheck> = std::array{"bounded", "bit-exact", "worst-case"};

// Returns whether the declaration names `option`. Where the specifications leave a point open, the value
// `any` accepts every way of settling it.
template <class Choice>
constexpr bool allows(Choice declared, Choice option) {
  return declared == Choice::any || declared == option;
}

// Holds a group of keys by value, as C++26's std::indirect does. Only code that reads or writes the keys has
// to include their definition, so a new key rebuilds nothing else. declaration.cpp instantiates it for each
// group.
template <class Keys>
class KeyGroup {
 public:
  KeyGroup();
  KeyGroup(const Keys& keys);
  KeyGroup(const KeyGroup& other);
  KeyGroup& operator=(const KeyGroup& other);
  ~KeyGroup();

  Keys& operator*() { return *keys_; }
  const Keys& operator*() const { return *keys_; }
  Keys* operator->() { return keys_.get(); }
  const Keys* operator->() const { return keys_.get(); }

 private:
  std::unique_ptr<Keys> keys_;
};

// What a kernel promises. docs/declarations.md describes each key. framework/keys/ defines the groups, and
// framework/accumulator.h the accumulator.
struct Declaration {
  KeyGroup<Accumulator> accumulator;
  KeyGroup<ConversionKeys> conversion;
  KeyGroup<ElementwiseKeys> elementwise;
  KeyGroup<QuantizerKeys> quantizer;
  KeyGroup<MatmulKeys> matmul;
  KeyGroup<AttentionKeys> attention;
  SumCheck sums = SumCheck::bounded;
  double must_catch = 0;
  // No key sets this. It has a verdict get the sharp tests after all, if the worst case leaves it weak.
  bool sharpens_if_weak = false;
  Properties users_keys;  // kept because they also override those of a single kernel
  // The last device that was named as the accumulator, such as sm_90, or "".
  std::string device;
  // A device has a unit for each kind of operand. Until for_problem has chosen one, or a unit is named, this
  // holds the keys that change the unit's parameters, and `accumulator` is the unit for FP8.
  std::optional<Properties> changes_to_device_unit;

  // Throws UsageError for an unknown key or value. Naming an accumulator, which is a unit or a device, resets
  // all of its parameters. `like` sets the keys of a preset.
  void set(std::string_view key, std::string_view value);
  // Returns the value of one of keys(), as `set` would take it.
  std::string value_of(std::string_view key) const;

  // Where the accumulator is a device's, returns a copy with the unit that takes this problem's operands.
  Declaration for_problem(const Problem& problem) const;

  static std::vector<std::string> keys();
  // Setting them in this order reproduces the declaration. The keys from abs_zero on are left out at their
  // defaults, or at those of the named accumulator, so that a new key changes the fingerprint of no stored
  // report.
  Properties entries() const;
};

}  // namespace fpconform
