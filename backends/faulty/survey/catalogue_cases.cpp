#include "backends/faulty/survey/catalogue_cases.h"

#include <map>

#include "cases/shapes/space.h"
#include "engine/run/selection.h"

namespace fpconform {
namespace {

constexpr double kDear = 0x1p16;
constexpr double kDearest = 0x1p20;
constexpr int kFamiliesIfDear = 24;

}  // namespace

std::vector<Case> catalogue_cases(const std::vector<std::string>& patterns, Tier tier, const Fit& fit) {
  // The survey asks which tier catches a fault in a run that names no family.
  Fit as_listed = fit;
  as_listed.keeps_listed_tiers = true;
  std::vector<Case> all = select_cases(patterns, Tier::full, as_listed);
  std::vector<std::pair<uint64_t, Case*>> order;
  for (Case& test : all) {
    if (test.aim.tier <= tier) order.emplace_back(Random(0, test.id, 0).next(), &test);
  }
  std::ranges::sort(order);
  std::vector<Case> cases;
  std::map<std::tuple<std::string, std::string_view, Shape>, int> families;
  for (const auto& [draw, test] : order) {
    const double cost = test->space == nullptr || test->shape.empty() ? 0 : test->space->cost(test->shape);
    const int met = families[{test->id.substr(0, test->id.find('/')), test->aim.name, test->shape}]++;
    if (test->aim.covers_shapes ? met == 0 && cost <= kDearest : met < kFamiliesIfDear || cost <= kDear)
      cases.push_back(std::move(*test));
  }
  return cases;
}

}  // namespace fpconform
