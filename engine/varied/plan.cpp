#include "engine/varied/plan.h"

#include <fmt/format.h>

#include <bit>
#include <set>

#include "framework/lists.h"

namespace fpconform::varied {
namespace {

constexpr int64_t kLongestAxis = 65536;
constexpr int64_t kLongestWithEdges = 1024;
constexpr int64_t kLongestClass = 4096;
constexpr size_t kMostPairsOfOptions = 200;

// These limits are costs, as Attempt has them.
struct Allowance {
  double usual;     // A case up to this cost may have many siblings.
  double largest;   // The sizes of an axis grow until a case would cost this.
  double crossing;  // The hazards may cost this in all on the other classes of shapes.
  int steering_runs;
};

constexpr std::array<Allowance, 3> kAllowances{{{0.03, 0.03, 0, 20}, {0.08, 1.2, 3, 60}, {0.6, 12, 60, 240}}};

// The kinds take turns, so that a run with little time meets each.
std::vector<Hazard> in_turns(std::vector<Hazard> hazards) {
  std::map<Kind, int> counts;
  std::multimap<int, Hazard> ranked;
  for (Hazard& each : hazards) {
    const int rank = counts[each.kind]++;
    ranked.emplace(rank, std::move(each));
  }
  hazards.clear();
  for (auto& [rank, each] : ranked) hazards.push_back(std::move(each));
  return hazards;
}

// The cases of one choice of the options.
class PlanOfSetup {
 public:
  PlanOfSetup(Session& session, Setup example, Tier tier)
      : session_(session),
        example_(std::move(example)),
        tier_(tier),
        allowance_(kAllowances[static_cast<size_t>(tier)]),
        wants_sizes_(session.selection().may_take(Kind::size)) {}

  std::vector<std::string> run() && {
    const Attempt& example = at(example_);
    const bool has_run = example.was_taken() && example.result.status != Status::skipped;
    if (!example_.options.empty() && !has_run && !session_.selection().leaves_out(example.test)) return {};
    usual_ = usual_setup();
    std::vector<Hazard> hazards = all_hazards();
    for (const Hazard& hazard : hazards) {
      if (hazard.is_crossed || tier_ != Tier::smoke) try_hazard(hazard, usual_);
    }
    if (wants_sizes_ || allowance_.crossing > 0) try_sizes();
    std::erase_if(hazards, [&](const Hazard& each) { return !each.is_crossed && tier_ != Tier::full; });
    cross(hazards);
    return std::move(notes_);
  }

 private:
  const Attempt& at(const Setup& setup) { return session_.attempt(Case::ordinary(setup)); }

  std::vector<Hazard> all_hazards() {
    Bench& bench = session_.bench();
    const Example& example = bench.example(example_.options);
    const Measure measure = [&](const Edits& scales) {
      return session_.may_run() ? bench.magnitudes_in({Kind::range, scales, usual_}) : std::nullopt;
    };
    std::vector<Hazard> hazards = steered_hazards(example, measure, allowance_.steering_runs);
    std::ranges::move(hazards_of(example, tier_), std::back_inserter(hazards));
    return in_turns(std::move(hazards));
  }

  // Returns what the case counts against the allowance, which must not depend on the selection.
  double try_hazard(const Hazard& hazard, const Setup& setup) {
    const Case test{hazard.kind, hazard.edits, setup};
    const bool is_idle = [&] {
      if (!session_.selection().takes(test)) return true;
      return hazard.kind == Kind::poison && session_.may_run() && !session_.bench().has_unread(setup);
    }();
    if (!is_idle) session_.attempt(test, hazard.aim);
    return at(setup).cost;
  }

  // Returns the example, or as much of it as many cases can afford.
  Setup usual_setup() {
    const Attempt* usual = &at(example_);
    while (usual->cost > allowance_.usual) {
      const Attempt* cheapest = usual;
      const Setup& setup = usual->test.setup;
      for (size_t axis = 0; axis < setup.axes.size(); ++axis) {
        if (setup.axes[axis].size <= 8) continue;
        const Attempt& half = at(setup.resized(axis, setup.axes[axis].size / 2));
        if (half.was_taken() && half.cost > 0 && half.cost < cheapest->cost) cheapest = &half;
      }
      if (cheapest->cost >= 0.8 * usual->cost) break;
      usual = cheapest;
    }
    return usual->test.setup;
  }

  Setup first_taken(const Setup& setup, size_t axis, const Shape& sizes) {
    for (const int64_t size : sizes) {
      if (at(setup.resized(axis, size)).was_taken()) return setup.resized(axis, size);
    }
    return setup;
  }

  void try_sizes() {
    const size_t rank = usual_.axes.size();
    Setup small = usual_;
    Setup ragged = usual_;
    std::vector<Setup> ones;
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t size = usual_.axes[axis].size;
      Shape smaller{2, 4, 8, 16, 32, 64, 128};
      std::erase_if(smaller, [&](int64_t each) { return each >= size; });
      small = first_taken(small, axis, smaller);
      ragged = first_taken(ragged, axis, {size + 1 + (size % 2)});
      ones.push_back(first_taken(usual_, axis, {1}));
    }
    classes_ = {example_};
    add_new(classes_, {ragged});
    add_new(classes_, ones);
    const double limit = std::max(allowance_.largest, example_.options.empty() ? 3 * at(example_).cost : 0);
    for (size_t axis = 0; axis < rank; ++axis) climb(axis, small, limit);
    if (tier_ != Tier::smoke && rank >= 2 && wants_sizes_) try_several_axes(ones, small, limit);
  }

  void try_several_axes(const std::vector<Setup>& ones, const Setup& small, double limit) {
    const size_t rank = usual_.axes.size();
    std::map<size_t, int64_t> every_axis;
    for (size_t one = 0; one < rank; ++one) {
      every_axis[one] = 2;
      for (size_t other = 0; other < rank; ++other) {
        // Kernels take another path for a size of 1, such as that of a single row.
        if (other != one && ones[one] != usual_)
          stride(ones[one], {{other, one == 0 ? 2 : 8}}, allowance_.usual);
        // Tiles meet in corners only if several axes are long at once.
        if (other > one && rank > 2) stride(small, {{one, 4}, {other, 4}}, allowance_.usual);
      }
    }
    stride(usual_, every_axis, limit / 2);
  }

  // Multiplies some axes again and again, until a case would cost more than the limit.
  void stride(Setup setup, const std::map<size_t, int64_t>& factors, double limit) {
    std::map<size_t, int64_t> powers;
    double growth = 1;
    for (const auto& [axis, factor] : factors) {
      powers[axis] = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(setup.axes[axis].size)));
      growth *= static_cast<double>(factor);
    }
    while (at(setup).cost > 0 && at(setup).cost * growth <= 2 * limit) {
      for (const auto& [axis, factor] : factors) {
        powers[axis] *= factor;
        if (powers[axis] > kLongestAxis) return;
      }
      for (const int64_t beyond : {1, 0}) {
        for (const auto& [axis, power] : powers) setup = setup.resized(axis, power + beyond);
        if (at(setup).was_taken()) break;
      }
    }
  }

  // Tries the sizes at and beside a power of two. Returns the first that was taken, or else any.
  const Attempt& try_edges(const Setup& base, size_t axis, int64_t power, bool is_cheap) {
    const Attempt* first = &at(base.resized(axis, power < kLongestAxis / 2 ? power + 1 : power));
    if (!first->was_taken()) first = &at(base.resized(axis, power));
    if (!is_cheap || tier_ == Tier::smoke || !wants_sizes_) return *first;
    at(base.resized(axis, power));
    if (power <= kLongestWithEdges) {
      at(base.resized(axis, power - base.axes[axis].multiple));
      at(base.resized(axis, 3 * power / 4));
    }
    return *first;
  }

  // Doubles one axis. The others are as usual while that is cheap, and then small.
  void climb(size_t axis, const Setup& small, double limit) {
    Setup base = usual_;
    double cost = 0;
    double expected = 0;
    int64_t reached = 0;
    bool has_varied = false;
    const Setup* longest_cheap = nullptr;
    for (int64_t power = 1; power <= (wants_sizes_ ? kLongestAxis : kLongestClass); power *= 2) {
      if (expected > allowance_.usual && base != small && power > usual_.axes[axis].size) {
        base = small;
        cost = at(small.resized(axis, power / 2)).cost;
        expected = 2 * cost;
      }
      if (expected > limit) {
        notes_.push_back(fmt::format("{} was tried up to {}: the {} tier has no time for more.",
                                     usual_.axes[axis].name, reached, name_of(tier_)));
        break;
      }
      if (!wants_sizes_ && base == small && cost > allowance_.usual) break;
      const Attempt& edge = try_edges(base, axis, power, expected <= allowance_.usual);
      // A cost that has just grown with the square of the size will do so again.
      expected = edge.cost > 0 ? edge.cost * std::max(cost > 0 ? edge.cost / cost : 1, 2.0) : 2 * expected;
      cost = edge.cost;
      const bool is_other = edge.test.setup.axes[axis] != example_.axes[axis];
      has_varied =
          has_varied || (is_other && (edge.was_taken() || session_.selection().leaves_out(edge.test)));
      if (!edge.was_taken() || cost == 0) continue;
      reached = std::max(reached, edge.test.setup.axes[axis].size);
      if (cost <= allowance_.usual && power <= kLongestClass) longest_cheap = &edge.test.setup;
    }
    if (!has_varied && session_.may_run())
      notes_.push_back(usual_.axes[axis].name +
                       " ran at no other size than the example's: the others were declined.");
    if (longest_cheap != nullptr) add_new(classes_, {*longest_cheap});
  }

  // The classes share the allowance equally, and cheap ones leave the rest of theirs to the others.
  void cross(const std::vector<Hazard>& hazards) {
    if (allowance_.crossing == 0) return;
    std::erase(classes_, usual_);
    std::ranges::stable_sort(classes_, {}, [&](const Setup& each) { return at(each).cost; });
    double left = allowance_.crossing;
    auto classes_left = static_cast<double>(classes_.size());
    for (const Setup& setup : classes_) {
      const double share = left / classes_left--;
      double spent = 0;
      std::set<Kind> met;
      for (const Hazard& hazard : hazards) {
        // The user's own shape meets each kind, whatever that costs.
        const bool is_due = met.insert(hazard.kind).second && setup == example_;
        if (spent < share || is_due) spent += try_hazard(hazard, setup);
      }
      left -= std::min(spent, share);
    }
  }

  Session& session_;
  Setup example_;
  Tier tier_;
  Allowance allowance_;
  // Without them, only those sizes run that show the classes of shapes.
  bool wants_sizes_;
  Setup usual_;
  std::vector<Setup> classes_;
  std::vector<std::string> notes_;
};

}  // namespace

std::vector<std::string> run_plan(Session& session, Tier tier) {
  const Parameters& parameters = session.bench().parameters();
  std::vector<std::string> notes = PlanOfSetup(session, parameters.example, tier).run();
  Properties others;
  for (const Option& option : parameters.options) {
    for (const std::string& value : std::span(option.values).subspan(1))
      others.emplace_back(option.name, value);
  }
  // Each other value of an option gets the cases of the tier below, and meets each value of the other
  // options.
  const Tier lower = tier == Tier::full ? Tier::standard : Tier::smoke;
  size_t pairs = 0;
  for (size_t one = 0; one < others.size(); ++one) {
    PlanOfSetup(session, {parameters.example.axes, {others[one]}}, lower).run();
    for (size_t other = one + 1; other < others.size() && tier != Tier::smoke; ++other) {
      if (others[one].first != others[other].first && pairs++ < kMostPairsOfOptions)
        session.attempt(Case::ordinary({parameters.example.axes, {others[one], others[other]}}));
    }
  }
  if (pairs > kMostPairsOfOptions)
    notes.push_back(
        fmt::format("Only {} of the {} pairs of options were tried.", kMostPairsOfOptions, pairs));
  return session.selection().may_take(Kind::size) ? notes : std::vector<std::string>{};
}

}  // namespace fpconform::varied
