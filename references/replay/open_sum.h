#pragma once

// What a run of additions in a plain loop has taken in. Its errors are made only when something else reads
// the sum, since they depend on all of its terms and not on the order in which the reference added them.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace fpconform {

struct OpenSum {
  int64_t terms = 0;       // A product that has not been rounded yet is a sum of one term.
  double squares = 0;      // This is the sum of the terms' squares.
  double peak = 0;         // This is the largest size that the running sum has had.
  double alternating = 0;  // This is the sum of the even terms minus that of the odd ones.
  // Of all terms but zero, one is picked by the least hash, and the terms that equal it are counted.
  uint32_t hash = 0;
  uint32_t repeats = 0;
  double mean = 0;  // If the sum is x - m, and m is a mean, this is m.
  // If the terms are the squares of such differences, a kernel that takes the variance in one pass adds up
  // this much more, and then subtracts it again.
  double cancelled = 0;

  static OpenSum of_term(double term) {
    const auto hash = static_cast<uint32_t>((std::bit_cast<uint64_t>(term) * 0x9E3779B97F4A7C15U) >> 32);
    return {1, term * term, std::fabs(term), term, term == 0 ? UINT32_MAX : hash, term == 0 ? 0U : 1U};
  }

  // Returns this sum plus sign * other, whose value is `total`.
  OpenSum joined(const OpenSum& other, double sign, double total) const {
    return {terms + other.terms,
            squares + other.squares,
            std::max({peak, other.peak, std::fabs(total)}),
            alternating + ((terms % 2 == 0 ? sign : -sign) * other.alternating),
            std::min(hash, other.hash),
            (hash <= other.hash ? repeats : 0) + (other.hash <= hash ? other.repeats : 0)};
  }

  // Returns how large a running sum can be in another order. Lanes take alternating signs apart, and they
  // gather terms that repeat with any period.
  double peak_in_any_order() const {
    return std::max(
        {peak, std::fabs(alternating) / 2, repeats * std::sqrt(squares / static_cast<double>(terms))});
  }
};

}  // namespace fpconform
