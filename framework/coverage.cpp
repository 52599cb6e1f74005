#include "framework/coverage.h"

#include <algorithm>

namespace fpconform {

void add_coverage(std::vector<CoverGroup>& groups, const CoverGroup& more) {
  // The cases of a family follow each other, so its group is most likely among the last.
  const auto group = std::ranges::find_if(groups.rbegin(), groups.rend(), [&](const CoverGroup& each) {
    return each.family == more.family && each.kernel == more.kernel;
  });
  if (group == groups.rend()) {
    groups.push_back(more);
    return;
  }
  group->inputs += more.inputs;
  group->examined += more.examined;
  for (const Bin& bin : more.bins) {
    const auto known = std::ranges::find(group->bins, bin.name, &Bin::name);
    if (known == group->bins.end()) {
      group->bins.push_back(bin);
    } else {
      known->hits += bin.hits;
      known->kind = std::max(known->kind, bin.kind);
    }
  }
}

}  // namespace fpconform
