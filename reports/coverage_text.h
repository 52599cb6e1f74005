#pragma once

// Sums up a run's functional coverage, and puts it into words.

#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// Returns the groups of all of one backend's results, in the order of their cases.
std::vector<CoverGroup> coverage_of(const RunReport& report, const std::string& backend);

struct BinCounts {
  int64_t hit = 0;
  int64_t empty = 0;
  int64_t unjudged = 0;
  int64_t unreachable = 0;

  int64_t reachable() const { return hit + empty; }
};
BinCounts count_bins(const std::vector<CoverGroup>& groups);

// "812 of 860 reachable bins were hit and 48 are empty; 300 more are unreachable"
std::string coverage_headline(const std::vector<CoverGroup>& groups);

// Returns a sentence for each thing that limits what the counts mean.
std::vector<std::string> coverage_notes(const std::vector<CoverGroup>& groups, const BackendInfo& backend);

// "matmul/e4m3-e4m3-f32 on mma_m16n8k32"
std::string title_of(const CoverGroup& group);

// Returns every bin of every group, with a line for each cover point.
std::string coverage_table(const std::vector<CoverGroup>& groups);

}  // namespace fpconform
