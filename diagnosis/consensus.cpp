#include "diagnosis/consensus.h"

#include <map>
#include <set>

namespace fpconform {
namespace {

// For each cause, the failures of one operation and its formats that it fits, of those with enough wrong
// outputs.
struct Votes {
  std::map<std::string, int64_t> by_cause;

  int64_t most_for(bool (*is_of_kind)(std::string_view id)) const {
    int64_t most = 0;
    for (const auto& [id, count] : by_cause) most = is_of_kind(id) ? std::max(most, count) : most;
    return most;
  }
};

bool is_telling(std::string_view id) { return !goes_by_size(id) && !is_general(id); }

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
    for (const Cause& cause : each.fitting) {
      well_founded.insert(cause.id);
      ++own.by_cause[cause.id];
    }
  }
  for (Suspect& each : suspects) {
    const auto found = votes.find(formats_of(each));
    if (found == votes.end()) continue;
    const Votes& own = found->second;
    const int64_t by_size = own.most_for(goes_by_size);
    // Lost precision is a plain factor on some data, so a few failures are no majority.
    const bool has_structure = 2 * own.most_for(is_telling) > (3 * by_size) + 16;
    std::erase_if(each.fitting, [&](const Cause& cause) {
      if (goes_by_size(cause.id) && has_structure) return true;
      if (is_general(cause.id) && !has_structure && by_size > 0) return true;
      return each.wrong > 0 && !well_founded.contains(cause.id);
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
