#pragma once

// The cover points that all operations share: the class of an operand, and where an exact result lies in its
// format. docs/qualifying.md defines each bin.

#include <array>
#include <bitset>
#include <span>
#include <vector>

#include "framework/acceptance.h"
#include "framework/coverage.h"
#include "framework/problem.h"

namespace fpconform {

// Has a bin for each value of an enumeration. A bin is unreachable until it is met or allowed.
template <class Enum>
class CoverPoint {
 public:
  static constexpr size_t kBins = kNames<Enum>.size();
  using Set = std::bitset<kBins>;

  void meet(Enum corner, bool is_judged) {
    allow(corner, is_judged ? BinKind::reachable : BinKind::unjudged);
    hits_[static_cast<size_t>(corner)] += is_judged ? 1 : 0;
  }
  void meet(const Set& corners, bool is_judged) {
    for (size_t i = 0; i < kBins; ++i) {
      if (corners[i]) meet(static_cast<Enum>(i), is_judged);
    }
  }
  void allow(Enum corner, BinKind kind = BinKind::reachable) {
    BinKind& known = kinds_[static_cast<size_t>(corner)];
    known = std::max(known, kind);
  }
  void allow_if(bool is_reachable, Enum corner) {
    if (is_reachable) allow(corner);
  }
  // Marks those of these bins that are reachable as unjudged. It is for a point whose counts are not used.
  void leave_unjudged(std::initializer_list<Enum> corners) {
    for (const Enum corner : corners) {
      BinKind& known = kinds_[static_cast<size_t>(corner)];
      known = std::min(known, BinKind::unjudged);
    }
  }
  // Allows what the other point has met or allowed, without its counts.
  void allow(const CoverPoint& other) {
    for (size_t i = 0; i < kBins; ++i) allow(static_cast<Enum>(i), other.kinds_[i]);
  }

  void append_to(std::vector<Bin>& bins, std::string_view name, std::span<const Enum> left_out = {}) const {
    for (size_t i = 0; i < kBins; ++i) {
      if (!contains(left_out, static_cast<Enum>(i)))
        bins.push_back({std::string(name) + "." + kNames<Enum>[i], kinds_[i], hits_[i]});
    }
  }

 private:
  std::array<int64_t, kBins> hits_{};
  std::array<BinKind, kBins> kinds_{};
};

// A value has one of the first seven classes, and may be negative too.
enum class ValueClass : uint8_t { zero, negative_zero, subnormal, normal, largest, infinity, nan, negative };
template <>
inline constexpr auto kNames<ValueClass> =
    std::array{"zero", "negative-zero", "subnormal", "normal", "largest", "infinity", "nan", "negative"};
using ValuePoint = CoverPoint<ValueClass>;

ValuePoint::Set classes_of(const Format& format, Code code);
// Returns codes among which each class of the format is found.
std::vector<Code> codes_of_each_class(const Format& format);
// Returns a point that has met each class of the format.
ValuePoint every_class_of(const Format& format);

// A result within the format's range has one of the first five, and may have any of the others too.
enum class RoundingCorner : uint8_t {
  exact,
  below_half,
  tie_even,
  tie_odd,
  above_half,
  just_above_half,
  carry,
  negative
};
template <>
inline constexpr auto kNames<RoundingCorner> = std::array{
    "exact", "below-half", "tie-even", "tie-odd", "above-half", "just-above-half", "carry", "negative"};

enum class ResultClass : uint8_t {
  zero,
  negative_zero,
  underflow,
  subnormal,
  rounds_to_normal,
  normal,
  largest,
  overflow,
  infinity,
  nan
};
template <>
inline constexpr auto kNames<ResultClass> =
    std::array{"zero",   "negative-zero", "underflow", "subnormal", "rounds-to-normal",
               "normal", "largest",       "overflow",  "infinity",  "nan"};

// Returns false if the output would have passed with any bits, or is not looked at.
bool is_judged(const Expectation& expected, const Format& format);

// Bounds the values that some arithmetic can give. It may hold too many, but never too few.
struct ValueRange {
  int lowest_bit = 0;  // every finite value is a multiple of this power of two
  double largest = 1;
  bool has_infinity = false;
  bool has_nan = false;

  // Widens it to the products and the sums of its values with those of the format.
  void combine_with(const Format& format);
};

// Returns the values that decide which corners of a format can be met: those on, between and beyond its codes
// near both ends of each binade, with either sign.
std::vector<double> landmarks_of(const Format& format);

struct ResultPoints {
  CoverPoint<RoundingCorner> rounding;
  CoverPoint<ResultClass> result;

  // A stochastic rounding has two right results, and is judged by how often it takes each.
  void meet(const Expectation& expected, const Encoding& encoding, bool is_stochastic = false);
  void allow(const ResultPoints& other);
  // Allows the corners of every value in the range.
  void allow(const ValueRange& range, const Encoding& encoding);
};

}  // namespace fpconform
