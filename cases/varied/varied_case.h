#pragma once

// A case of a check by a user's reference. Its id and the seed are all that its inputs depend on.

#include <optional>

#include "framework/declaration.h"
#include "framework/text.h"

namespace fpconform {
namespace varied {

enum class Kind : uint8_t { range, precision, equality, poison, size, memory, history };

}  // namespace varied

template <>
inline constexpr auto kNames<varied::Kind> =
    std::array{"range", "precision", "equality", "poison", "size", "memory", "history"};

namespace varied {

// An edit with this target applies to every tensor that it can.
inline constexpr const char* kAll = "all";

// These edits change no value that the reference reads. The front ends carry them out.
inline constexpr const char* kUnread = "unread";
inline constexpr const char* kInPlace = "in-place";
inline constexpr const char* kAfterLarger = "after-larger";
inline constexpr const char* kAfterSmaller = "after-smaller";
inline constexpr const char* kSameAddresses = "same-addresses";
inline constexpr const char* kRepeated = "repeated";
inline constexpr std::array kHistories{kAfterLarger, kAfterSmaller, kSameAddresses, kRepeated};

// A kernel that adds atomically differs in every launch, and each launch that differs costs a verdict.
inline constexpr int kMostJudgedLaunches = 4;

// One thing that is done to a tensor, or before the call.
struct Edit {
  std::string target;
  std::string name;
  int amount = 0;

  bool applies_to(std::string_view tensor) const { return target == kAll || target == tensor; }
  // "x:scale+8"
  std::string text() const;
  bool operator==(const Edit&) const = default;
};

using Edits = std::vector<Edit>;

std::string text_of(const Edits& edits);

struct Axis {
  std::string name;
  int64_t size = 1;
  int64_t multiple = 1;

  // Returns the least size that the axis may have, from `wanted` up.
  int64_t fitted(int64_t wanted) const;
  bool operator==(const Axis&) const = default;
};

// What the user's function for inputs is called with.
struct Setup {
  std::vector<Axis> axes;
  Properties options;  // It has only those that differ from the example's.

  // "rows=6,width=32,dtype=float16"
  std::string text() const;
  // The size is fitted to the axis's multiple.
  Setup resized(size_t axis, int64_t size) const;
  bool operator==(const Setup&) const = default;
};

struct Option {
  std::string name;
  std::vector<std::string> values;  // The first is the example's.
};

// All that the user's function for inputs takes.
struct Parameters {
  Setup example;
  std::vector<Option> options;

  // Throws UsageError for a size that is no multiple, and for names that an id could not hold or tell apart.
  void check() const;
};

struct Case {
  Kind kind = Kind::size;
  Edits edits;
  Setup setup;

  static Case ordinary(Setup setup) { return {Kind::size, {}, std::move(setup)}; }
  Case at(Setup other) const { return {kind, edits, std::move(other)}; }
  // Without any edit, the case is an ordinary one.
  Case with(Edits others) const;

  std::string id() const;
  bool has(std::string_view edit) const;
  // Takes "NaN", "infinity" or "minus infinity". Returns true if the edits make that a proper result.
  bool may_give(std::string_view special) const;
  // Returns the calls with other sizes that come before the one that is judged.
  std::vector<Setup> earlier_calls() const;
  // Returns how often the kernel is launched on the case's own inputs.
  int launches() const;
};

// Unlike `split`, this keeps the letter case, which tells a tensor A from a tensor a.
std::vector<std::string> fields_of(std::string_view text, char separator);

// Returns false for a pattern that no check by a reference has a case for.
bool may_select(std::string_view pattern);

// Whole ids are run as they are. Other patterns choose among the tier's cases, or leave some out.
class Selection {
 public:
  // An axis that an id leaves out is as in the example. Throws UsageError.
  Selection(const std::vector<std::string>& patterns, const Parameters& parameters);

  const std::vector<Case>& named() const { return named_; }
  bool needs_tier() const { return !wanted_.empty(); }
  bool is_whole_tier() const { return unwanted_.empty() && contains(wanted_, "*"); }
  // Returns false if no pattern can select one of the tier's cases of that kind.
  bool may_take(Kind kind) const;
  bool takes(const Case& test) const;
  bool leaves_out(const Case& test) const;

 private:
  std::vector<Case> named_;
  std::vector<std::string> wanted_;
  std::vector<std::string> unwanted_;
};

}  // namespace varied
}  // namespace fpconform
