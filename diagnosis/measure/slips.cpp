#include "diagnosis/measure/slips.h"

#include <fmt/format.h>

#include "diagnosis/numbers.h"

namespace fpconform {

std::vector<Slip> slips_within(int64_t extent) {
  std::vector<Slip> slips;
  if (extent < 2) return slips;
  slips.push_back({"0", [](int64_t) { return 0; }});
  for (int64_t period = 2; period < extent; period *= 2)
    slips.push_back({fmt::format("i mod {}", period), [=](int64_t i) { return i % period; }});
  for (int64_t step = 1; step < extent && step <= kLargestTile; step *= 2) {
    slips.push_back({fmt::format("i - {}", step), [=](int64_t i) { return i - step; }});
    slips.push_back({fmt::format("i + {}", step), [=](int64_t i) { return i + step; }});
    slips.push_back({fmt::format("i XOR {}", step), [=](int64_t i) { return i ^ step; }});
    if (step == 1) continue;
    slips.push_back({fmt::format("i / {}", step), [=](int64_t i) { return i / step; }});
    slips.push_back({fmt::format("i rounded down to a multiple of {}", step),
                     [=](int64_t i) { return i / step * step; }});
    slips.push_back({fmt::format("min(i, {})", step - 1), [=](int64_t i) { return std::min(i, step - 1); }});
  }
  for (const int64_t mask : {3, 7}) {
    if (mask < extent) slips.push_back({fmt::format("i XOR {}", mask), [=](int64_t i) { return i ^ mask; }});
  }
  slips.push_back({"the last", [=](int64_t) { return extent - 1; }});
  return slips;
}

}  // namespace fpconform
