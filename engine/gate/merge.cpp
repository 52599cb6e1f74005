#include "engine/gate/merge.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "engine/gate/gate.h"
#include "engine/gate/waivers.h"
#include "engine/run/selection.h"
#include "framework/error.h"
#include "framework/setup.h"

namespace fpconform {
namespace {

constexpr size_t kMostNamed = 10;

Properties waivers_of(const RunReport& report) {
  Properties waivers;
  for (const AppliedWaiver& waiver : report.waivers) {
    waivers.emplace_back(fmt::format("the waiver {} of {}", waiver.name, waiver.backend),
                         fmt::format("{}; {}; {}", join(waiver.patterns, " "),
                                     join(waiver.implementations, " "), join(waiver.signature.names(), " ")));
  }
  return waivers;
}

void check_belongs(const RunReport& first, const std::string& first_name, const RunReport& shard,
                   const std::string& name) {
  if (shard.from_files) throw UsageError(name + " comes from `verify`, which has no shards");
  if (!shard.complete()) throw UsageError(name + " is of an interrupted run: finish it with --resume");
  at_origin("the shards are of different runs", [&] {
    if (shard.shard.count != first.shard.count) {
      throw UsageError(fmt::format("{} is shard {} and {} is shard {}", first_name, first.shard.text(), name,
                                   shard.shard.text()));
    }
    check_same_setup(Sameness::of_shards, first, first_name, shard, name);
    const std::vector<Difference> waivers = differences(waivers_of(first), waivers_of(shard));
    if (!waivers.empty())
      throw UsageError(fmt::format("{} is not the same in {} and {}", waivers.front().key, first_name, name));
  });
}

void check_shards(const std::vector<RunReport>& shards, const std::vector<std::string>& names) {
  std::map<int64_t, std::string> seen;
  for (size_t i = 0; i < shards.size(); ++i) {
    check_belongs(shards.front(), names.front(), shards[i], names[i]);
    const Shard shard = shards[i].shard;
    if (const auto [place, added] = seen.try_emplace(shard.index, names[i]); !added) {
      throw UsageError(
          fmt::format("{} and {} are both shard {}: give each shard once, or see `fpconform report` "
                      "for runs side by side",
                      place->second, names[i], shard.text()));
    }
  }
  const int64_t count = shards.front().shard.count;
  std::vector<std::string> missing;
  for (int64_t index = 0; index < count && missing.size() <= kMostNamed; ++index) {
    if (!seen.contains(index))
      missing.push_back(missing.size() < kMostNamed ? Shard{index, count}.text() : "...");
  }
  if (!missing.empty()) {
    throw UsageError(fmt::format("{} of {} shards are missing: run --shard {}", count - std::ssize(seen),
                                 count, join(missing, ", ")));
  }
}

// A shard may have too few failures to tell two explanations apart, where another shard could.
void settle_causes(std::span<Result> results) {
  std::map<std::string, std::pair<Cause, int64_t>> known;
  for (const Result& result : results) {
    if (!result.cause.id.empty()) ++known.try_emplace(result.cause.id, result.cause, 0).first->second.second;
  }
  for (Result& result : results) {
    const std::vector<std::string> fitting = split(result.cause.id, '|');
    int64_t most = 0;
    for (const auto& [id, entry] : known) {
      const std::vector<std::string> others = split(id, '|');
      const bool is_narrower = others.size() < fitting.size() && std::ranges::includes(fitting, others);
      if (!is_narrower || entry.second <= most) continue;
      most = entry.second;
      result.cause = {.id = id, .text = entry.first.text, .facts = result.cause.facts};
    }
  }
}

// Each shard shrank one failure of each cause. That which the whole run would have chosen stays.
void keep_one_reproducer_each(std::span<Result> results) {
  const auto rank = [](const Result& result) {
    const int64_t outputs = result.verdict.strength.outputs;
    return std::tuple(outputs < 64, outputs, result.position);
  };
  std::map<std::string, Result*> best;
  for (Result& result : results) {
    if (!result.reproducer) continue;
    const auto [place, added] = best.try_emplace(result.finding_key(), &result);
    if (added) continue;
    Result* const loser =
        rank(result) < rank(*place->second) ? std::exchange(place->second, &result) : &result;
    loser->reproducer.reset();
    loser->onsets.clear();
  }
}

// A shard that never reached its device cannot know that the other shards did.
void add_lost_devices(const std::vector<RunReport>& shards, const std::string& backend,
                      std::vector<std::string>& faults) {
  const auto has = [&](const RunReport& shard, auto is_wanted) {
    return std::ranges::any_of(
        shard.results, [&](const Result& each) { return each.backend == backend && is_wanted(each); });
  };
  const auto ran = [&](const RunReport& shard) {
    return has(shard, [](const Result& each) { return each.evidence != Evidence::none; });
  };
  for (const RunReport& shard : shards) {
    if (!ran(shard) && has(shard, std::mem_fn(&Result::lacked_device)) && std::ranges::any_of(shards, ran))
      faults.push_back(fmt::format("{} had no device in shard {}", backend, shard.shard.text()));
  }
}

std::vector<Result> joined_results(std::vector<RunReport>& shards, const std::string& backend) {
  std::vector<Result> results;
  for (RunReport& shard : shards) {
    for (Result& result : shard.results) {
      if (result.backend == backend) results.push_back(std::exchange(result, {}));
    }
  }
  std::ranges::sort(results, {}, &Result::position);
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    if (results[static_cast<size_t>(i)].position != i)
      throw UsageError(
          fmt::format("the shards do not hold case {} of {} exactly once: run them again", i, backend));
  }
  return results;
}

}  // namespace

RunReport merge(std::vector<RunReport> shards, const std::vector<std::string>& names,
                const std::vector<std::string>& required_targets) {
  check_shards(shards, names);
  std::ranges::sort(shards, {}, [](const RunReport& each) { return each.shard.index; });
  RunReport whole = shards.front();
  whole.shard = {};
  whole.planned = whole.selected;
  whole.results.clear();
  whole.waivers.clear();
  for (const RunReport& shard : std::span(shards).subspan(1)) {
    whole.seconds += shard.seconds;
    whole.budget = std::max(whole.budget, shard.budget);
    whole.started = std::min(whole.started, shard.started);
    add_new(whole.hosts, shard.hosts);
    whole.faults.insert(whole.faults.end(), shard.faults.begin(), shard.faults.end());
  }
  for (BackendInfo& backend : whole.backends) {
    add_lost_devices(shards, backend.name, whole.faults);
    // No one board or set of libraries stands for several machines.
    for (const RunReport& shard : shards) {
      const BackendInfo& in_shard = *std::ranges::find(shard.backends, backend.name, &BackendInfo::name);
      if (in_shard.board != backend.board) backend.board.clear();
      if (in_shard.libraries != backend.libraries) backend.libraries.clear();
    }
    std::vector<Result> results = joined_results(shards, backend.name);
    settle_causes(results);
    keep_one_reproducer_each(results);
    const WaiverBook waivers(shards.front().waivers, backend.name);
    std::ranges::move(waivers.close(results, whole.tier, fit_for(backend)),
                      std::back_inserter(whole.waivers));
    std::ranges::move(results, std::back_inserter(whole.results));
  }
  if (!whole.complete()) {
    throw UsageError(fmt::format("the shards hold {} results, but their run has {}: run them again",
                                 whole.results.size(), whole.planned));
  }
  require_targets(whole, required_targets);
  decide(whole);
  return whole;
}

}  // namespace fpconform
