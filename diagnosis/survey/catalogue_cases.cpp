#include "diagnosis/survey/catalogue_cases.h"

#include <set>

#include "cases/shapes/space.h"
#include "engine/run/selection.h"

namespace fpconform {

std::vector<Case> catalogue_cases(const std::vector<std::string>& patterns, Tier tier, const Fit& fit) {
  std::vector<Case> all = select_cases(patterns, Tier::full, fit);
  std::vector<std::pair<uint64_t, Case*>> order;
  for (Case& test : all) {
    if (test.aim.tier <= tier) order.emplace_back(Random(0, test.id, 0).next(), &test);
  }
  std::ranges::sort(order);
  std::vector<Case> cases;
  std::set<std::pair<std::string, Shape>> met;
  for (const auto& [draw, test] : order) {
    if (test->aim.name != kShapes || met.emplace(test->id.substr(0, test->id.find('/')), test->shape).second)
      cases.push_back(std::move(*test));
  }
  return cases;
}

}  // namespace fpconform
