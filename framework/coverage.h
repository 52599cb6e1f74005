#pragma once

// Functional coverage: how many of the judged inputs met each corner of the arithmetic. bringup/coverage/
// counts it, and docs/qualifying.md lists the bins.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "framework/text.h"

namespace fpconform {

// A bin is `unjudged` if inputs can meet its corner, but the declaration accepts any way of treating them.
enum class BinKind : uint8_t { unreachable, unjudged, reachable };
template <>
inline constexpr auto kNames<BinKind> = std::array{"unreachable", "unjudged", "reachable"};

struct Bin {
  std::string name;  // a cover point and one of its corners, as in "result.subnormal"
  BinKind kind = BinKind::reachable;
  int64_t hits = 0;

  bool is_empty() const { return kind == BinKind::reachable && hits == 0; }
  bool operator==(const Bin&) const = default;
};

// The bins of one kernel on one family of cases. An input is all that decides one output.
struct CoverGroup {
  std::string kernel;  // empty if the backend does not name its kernels
  std::string family;  // the start of its cases' ids
  int64_t inputs = 0;
  int64_t examined = 0;   // less than `inputs` where a large problem was sampled
  std::vector<Bin> bins;  // empty for an operation whose corners are not counted

  bool operator==(const CoverGroup&) const = default;
};

// Adds the counts to those of the same kernel and family, or as a further group.
void add_coverage(std::vector<CoverGroup>& groups, const CoverGroup& more);

}  // namespace fpconform
