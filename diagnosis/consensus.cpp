#include "diagnosis/consensus.h"

#include <map>
#include <set>

namespace fpconform {
namespace {

// Lost precision looks like a specific mistake on some data: a plain factor, or some dropped terms. So such a
// mistake overrules the causes that go by size only with half as many votes again, and a margin besides. The
// margin keeps a run with few failures from deciding so.
constexpr double kMajority = 1.5;
constexpr double kMarginOfVotes = 8;

// The votes among the failures of one operation and its formats.
struct Votes {
  std::map<CauseId, double> by_cause;
  double most_by_size = 0;
  double most_specific = 0;

  void add(CauseId cause) {
    const double count = ++by_cause[cause];
    if (cause.has(kBySize)) most_by_size = std::max(most_by_size, count);
    if (!cause.has(kBySize | kFlexible)) most_specific = std::max(most_specific, count);
  }
  bool overrule(CauseId cause) const {
    if (most_specific > (kMajority * most_by_size) + kMarginOfVotes) return cause.has(kBySize);
    return cause.has(kFlexible) && most_by_size > 0;
  }
};

// Returns the first two parts of a case's id, such as "matmul/e4m3-e4m3-bf16".
std::string_view formats_of(const Ballot& ballot) {
  return ballot.case_id.substr(0, ballot.case_id.find('/', ballot.case_id.find('/') + 1));
}

// A few wrong outputs fit some mistake by chance, small errors fit some wider bound, and lost precision can
// look like wrong weights. None of these is named against what the well supported failures show.
void drop_chance_fits(std::span<const Ballot> ballots) {
  std::set<CauseId> well_supported;
  std::map<std::string_view, Votes> votes;
  for (const Ballot& ballot : ballots) {
    if (ballot.assessment->support < kLeastWrongOutputs) continue;
    Votes& of_formats = votes[formats_of(ballot)];
    for (const Explanation& each : ballot.assessment->fitting) {
      well_supported.insert(each.cause);
      of_formats.add(each.cause);
    }
  }
  for (const Ballot& ballot : ballots) {
    const auto found = votes.find(formats_of(ballot));
    if (found == votes.end() || ballot.assessment->support == 0) continue;
    std::erase_if(ballot.assessment->fitting, [&](const Explanation& each) {
      return found->second.overrule(each.cause) || !well_supported.contains(each.cause);
    });
  }
}

// A hazard's equal rows and extreme values fit many a measurement. So a fit needs a failure on other data, or
// failures under several hazards.
void drop_fits_of_one_hazard(std::span<const Ballot> ballots) {
  constexpr size_t kLeastHazards = 4;
  std::map<CauseId, std::set<std::string_view>> hazards;
  for (const Ballot& ballot : ballots) {
    for (const Explanation& each : ballot.assessment->fitting) hazards[each.cause].insert(ballot.hazard);
  }
  for (const Ballot& ballot : ballots) {
    std::erase_if(ballot.assessment->fitting, [&](const Explanation& each) {
      return each.share && !hazards[each.cause].contains("") && hazards[each.cause].size() < kLeastHazards;
    });
  }
}

// Of causes that fit the same failures, this drops those that say less than another.
void keep_most_specific(Explanations& tied) {
  if (tied.size() > 1) std::erase_if(tied, [](const Explanation& each) { return each.cause.has(kYields); });
  if (std::ranges::any_of(tied, [](const Explanation& each) { return each.share.has_value(); }))
    std::erase_if(tied, [](const Explanation& each) { return each.cause.has(kBySize); });
  std::ranges::sort(tied, std::less(), &Explanation::cause);
}

}  // namespace

// This is a greedy set cover. The cause that fits the most open failures takes them, along with any cause
// that fits exactly the same ones.
void settle_causes(std::span<const Ballot> ballots) {
  drop_fits_of_one_hazard(ballots);
  drop_chance_fits(ballots);
  std::vector<Assessment*> open;
  std::ranges::transform(ballots, std::back_inserter(open), &Ballot::assessment);
  for (;;) {
    std::map<CauseId, std::set<Assessment*>> explained;
    for (const auto& assessment : open) {
      for (const Explanation& each : assessment->fitting) explained[each.cause].insert(assessment);
    }
    if (explained.empty()) return;
    const std::set<Assessment*>& most =
        std::ranges::max_element(explained, {}, [](const auto& each) { return each.second.size(); })->second;
    std::erase_if(explained, [&](const auto& each) { return each.second != most; });
    for (Assessment* assessment : most) {
      std::erase_if(assessment->fitting,
                    [&](const Explanation& each) { return !explained.contains(each.cause); });
      keep_most_specific(assessment->fitting);
    }
    std::erase_if(open, [&](Assessment* each) { return most.contains(each); });
  }
}

}  // namespace fpconform
