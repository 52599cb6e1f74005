#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace fpconform {

// The errors that one replay makes in some outputs, before their last rounding.
//
// On symmetric data, what a sum loses on its way up it can regain on its way down, and a kernel that splits
// the sum elsewhere has no such luck. So a replay also tells what it lost in each segment of its terms.
class ReplayErrors {
 public:
  static constexpr int64_t kSegments = 16;

  ReplayErrors(size_t outputs, int64_t terms) : totals(outputs), terms_(terms) {}

  int64_t segment_length() const { return (terms_ + kSegments - 1) / kSegments; }

  // Returns the errors of the segment in which the replay is after it has taken `done` terms.
  std::span<double> segment_at(int64_t done) { return segment(done * kSegments / terms_); }
  std::span<double> segment(int64_t index) {
    std::vector<double>& errors = segments[static_cast<size_t>(index)];
    errors.resize(totals.size());
    return errors;
  }

  // These include the errors that belong to no segment, such as those of the operands.
  std::vector<double> totals;
  // A short sum leaves some of these empty.
  std::array<std::vector<double>, kSegments> segments;

 private:
  int64_t terms_;
};

}  // namespace fpconform
