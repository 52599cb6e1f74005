#pragma once

// How strange the errors of a group of outputs are.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "references/check/suspects.h"

namespace fpconform {

inline constexpr size_t kMostOfAKind = 16;
inline constexpr int64_t kLeastSuspectGroup = 8;

// These are the sums that it takes to regress a group's excesses on its exact values, both over their norms.
struct Moments {
  double count = 0;
  double squares = 0;
  double products = 0;
  double exact_squares = 0;

  void add(const Moments& other) {
    count += other.count;
    squares += other.squares;
    products += other.products;
    exact_squares += other.exact_squares;
  }

  // These thresholds lie well below the limits that the group's own replays would set, were it like the
  // sample.
  double strangeness(const Usual& usual) const {
    if (count < kLeastSuspectGroup || squares == 0) return 0;
    const double size = std::sqrt(squares / count) /
                        ((3 * usual.size) + (usual.unseen * std::min(1.0, 8 / std::sqrt(count))));
    if (exact_squares == 0) return size;
    const double noise = 7 * std::max(usual.size, usual.unseen / 2) / std::sqrt(exact_squares);
    return std::max(size, std::fabs(products / exact_squares) / ((1.5 * usual.slope) + noise));
  }
};

struct Candidate {
  double strangeness;
  double squares;
  int64_t index;

  bool operator<(const Candidate& other) const {
    return std::pair(other.strangeness, index) < std::pair(strangeness, other.index);
  }
};

// The strangest few.
struct Shortlist {
  std::vector<Candidate> candidates;
  int64_t left_out = 0;
  double largest_left_out = 0;  // by their squares

  void add(const Candidate& candidate) {
    if (!(candidate.strangeness > 1)) return;
    if (candidates.size() == kMostOfAKind) {
      ++left_out;
      const bool enters = candidate < candidates.back();
      largest_left_out = std::max(largest_left_out, (enters ? candidates.back() : candidate).squares);
      if (!enters) return;
      candidates.pop_back();
    }
    candidates.insert(std::ranges::upper_bound(candidates, candidate, std::less<>()), candidate);
  }
  void add(const Shortlist& other) {
    left_out += other.left_out;
    largest_left_out = std::max(largest_left_out, other.largest_left_out);
    for (const Candidate& candidate : other.candidates) add(candidate);
  }
};

}  // namespace fpconform
