#pragma once

#include <cstdint>
#include <string_view>

namespace fpconform {

// SplitMix64 with distributions of our own, so that a case's inputs are the same on every machine.
// Draw once per statement: compilers evaluate operands and arguments in different orders.
class Random {
 public:
  Random(uint64_t seed, std::string_view case_id, int part) : state_(seed) {
    for (const char letter : case_id) state_ = next() ^ static_cast<unsigned char>(letter);
    state_ = next() ^ static_cast<uint64_t>(part);
  }

  uint64_t next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  // From 0 to count - 1, for a count of at most 2^32.
  int64_t below(int64_t count) {
    return static_cast<int64_t>(((next() >> 32) * static_cast<uint64_t>(count)) >> 32);
  }
  int between(int least, int most) { return least + static_cast<int>(below(most - least + 1)); }
  bool coin() { return (next() >> 63) != 0; }
  double either_sign(double magnitude) { return coin() ? -magnitude : magnitude; }

  // In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  // Bell-shaped with mean 0 and deviation about 1: four uniform numbers added up, with no call to libm.
  double normal() {
    const uint64_t bits = next();
    const uint64_t total = (bits & 0xFFFF) + ((bits >> 16) & 0xFFFF) + ((bits >> 32) & 0xFFFF) + (bits >> 48);
    return (static_cast<double>(total) - 131070) / 37837;
  }

 private:
  uint64_t state_;
};

}  // namespace fpconform
