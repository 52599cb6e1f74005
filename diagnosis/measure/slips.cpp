#include "diagnosis/measure/slips.h"

#include <fmt/format.h>

namespace fpconform {

std::vector<Slip> slips_within(int64_t extent) {
  std::vector<Slip> slips;
  if (extent < 2) return slips;
  slips.push_back({"0", [](int64_t) { return 0; }});
  for (int64_t step = 1; step < extent; step *= 2) {
    slips.push_back({fmt::format("i mod {}", 2 * step), [=](int64_t i) { return i % (2 * step); }});
    if (2 * step >= extent) slips.pop_back();
  }
  for (int64_t step = 1; step < extent && step <= 256; step *= 2) {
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
