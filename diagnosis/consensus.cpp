#include "diagnosis/consensus.h"

#include <map>
#include <set>

namespace fpconform {
namespace {

// Of the failures of one operation and its formats, those with enough wrong outputs to tell.
struct Votes {
  int64_t all = 0;
  int64_t by_size = 0;       // within the bound of another declaration
  int64_t by_structure = 0;  // not so, and explained
};

std::string formats_of(const Suspect& suspect) {
  const std::string& id = suspect.result->id;
  return id.substr(0, id.find('/', id.find('/') + 1));
}

// A few wrong outputs fit some explanation by chance, small errors fit some wider bound, and lost precision
// can look like wrong weights. None is named against what the other failures show.
void drop_chance_fits(std::vector<Suspect>& suspects) {
  std::set<std::string> well_founded;
  std::map<std::string, Votes> votes;
  for (const Suspect& each : suspects) {
    if (each.wrong < Errors::kLeastErring) continue;
    Votes& own = votes[formats_of(each)];
    ++own.all;
    for (const Cause& cause : each.fitting) well_founded.insert(cause.id);
    if (each.fitting.empty() || is_general(each.fitting.back().id)) continue;
    ++(goes_by_size(each.fitting.back().id) ? own.by_size : own.by_structure);
  }
  for (Suspect& each : suspects) {
    const Votes& own = votes[formats_of(each)];
    std::erase_if(each.fitting, [&](const Cause& cause) {
      if (goes_by_size(cause.id) && own.by_structure > 3 * own.by_size) return true;
      if (is_general(cause.id) && 3 * own.by_size > own.by_structure) return true;
      return each.wrong > 0 && own.all > 0 && !well_founded.contains(cause.id);
    });
  }
}

}  // namespace

// Each failure goes to the explanation that fits the most.
void assign_causes(std::vector<Suspect>& suspects) {
  drop_chance_fits(suspects);
  for (;;) {
    std::map<std::string, std::vector<Suspect*>> explained;
    for (Suspect& suspect : suspects) {
      if (!suspect.result->cause.id.empty()) continue;
      for (const Cause& cause : suspect.fitting) explained[cause.id].push_back(&suspect);
    }
    if (explained.empty()) break;
    const auto& best =
        std::ranges::max_element(explained, {}, [](const auto& each) { return each.second.size(); })->second;
    for (Suspect* suspect : best) {
      std::erase_if(suspect->fitting, [&](const Cause& cause) { return explained[cause.id] != best; });
      std::ranges::sort(suspect->fitting, {}, &Cause::id);
      suspect->result->cause = sole_cause(suspect->fitting);
      if (suspect->result->cause.facts.empty()) suspect->result->cause.facts = suspect->facts;
    }
  }
  for (const Suspect& suspect : suspects) {
    if (suspect.result->cause.id.empty()) suspect.result->cause = suspect.unexplained;
  }
}

}  // namespace fpconform
