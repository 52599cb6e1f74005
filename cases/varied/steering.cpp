#include "cases/varied/steering.h"

#include <fmt/format.h>

#include <cmath>
#include <map>

namespace fpconform::varied {
namespace {

// These are binary logarithms. Most values of a tensor whose largest is kBeyondF16 overflow in f16.
constexpr double kBeyondF16 = 19;
constexpr double kTopOfF16 = 15;
constexpr double kBelowF16 = -22;
constexpr double kBottomOfF16 = -9;
// An exponential overflows f16 beyond the first, and f32 beyond the second.
constexpr std::array kLargeExponents{4.5, 7.5};
constexpr int kHalfBeyondF16 = 11;
constexpr int kProbe = 3;
constexpr double kLeastSlope = 0.3;
constexpr int kMostCorrections = 4;
constexpr size_t kMostProducts = 2;
constexpr int kMostPairsOfFactors = 6;

struct Goal {
  const Intermediate* of;
  double size;
  std::string_view words;

  bool is_reached_in(const Magnitudes* measured) const {
    const Intermediate* const found = measured == nullptr ? nullptr : measured->find(of->key);
    if (found == nullptr) return false;
    if (of->is_exponent) return size - 0.5 <= found->size && found->size <= size + 2.5;
    return size > 0 ? found->size >= size - 1 : found->size <= size + 1;
  }
};

// How fast the intermediates and the output grow with one tensor.
struct Slopes {
  std::string tensor;
  std::map<std::string, double> of_intermediate;
  double of_output;
};

bool overflows(const Magnitudes& measured) {
  return std::ranges::any_of(measured.intermediates,
                             [](const Intermediate& each) { return each.size >= each.top; });
}

class Steering {
 public:
  Steering(const Example& example, const Measure& measure, int most_runs)
      : example_(example), measure_(measure), most_runs_(most_runs) {
    if (const Magnitudes* const usual = measured({})) usual_ = *usual;
    for (const std::string& name : example.names(Role::varied)) {
      const int probe = example.traits(name).most_exponent >= kProbe ? kProbe : -kProbe;
      const Magnitudes* const probed = measured({{name, "scale", probe}});
      if (probed == nullptr) continue;
      Slopes& slopes = slopes_.emplace_back(Slopes{name, {}, (probed->output - usual_.output) / probe});
      for (const Intermediate& each : usual_.intermediates) {
        const Intermediate* const moved = probed->find(each.key);
        slopes.of_intermediate[each.key] = moved == nullptr ? 0 : (moved->size - each.size) / probe;
      }
    }
  }

  std::vector<Hazard> hazards() {
    std::vector<Hazard> found;
    std::vector<Edits> chosen{{}};
    for (const Goal& goal : goals()) {
      if (std::ranges::any_of(chosen, [&](const Edits& each) { return goal.is_reached_in(measured(each)); }))
        continue;
      const Edits scales = search(goal);
      if (contains(chosen, scales)) continue;
      chosen.push_back(scales);
      const std::string_view words =
          goal.is_reached_in(measured(scales)) ? goal.words : "as extreme as it gets";
      found.push_back({Kind::range, scales, true, fmt::format("{}, {}", goal.of->text, words)});
    }
    for (const std::vector<std::string>& factors : products()) add_other_orders(factors, found);
    return found;
  }

 private:
  const Magnitudes* measured(const Edits& scales) {
    const std::string key = text_of(scales);
    if (!measured_.contains(key)) {
      if (std::ssize(measured_) >= most_runs_) return nullptr;
      measured_[key] = measure_(scales);
    }
    const std::optional<Magnitudes>& found = measured_[key];
    return found ? &*found : nullptr;
  }

  // Returns the amount, which is less than is wanted if the tensor's format has no room for more.
  int add_scale(Edits& scales, const std::string& name, int wanted) const {
    const int amount = example_.traits(name).within_range(wanted);
    if (amount != 0) scales.push_back({name, "scale", amount});
    return amount;
  }

  std::vector<Goal> goals() const {
    std::vector<Goal> all;
    for (const double size : kLargeExponents) {
      for (const Intermediate& each : usual_.intermediates) {
        if (each.is_exponent) all.push_back({&each, size, "far from 0"});
      }
    }
    for (const Intermediate& each : usual_.intermediates) {
      if (each.is_exponent || each.top < kBeyondF16) continue;
      all.insert(all.end(),
                 {{&each, kBeyondF16, "beyond f16's range"}, {&each, kBelowF16, "below f16's range"}});
    }
    for (const Intermediate& each : usual_.intermediates) {
      if (each.is_exponent || each.top >= kBeyondF16) continue;
      all.insert(all.end(), {{&each, kTopOfF16, "near the top of f16's range"},
                             {&each, kBottomOfF16, "near the bottom of f16's range"}});
    }
    return all;
  }

  // Scales all tensors that the intermediate depends on. Returns the closest scales that overflow nothing.
  Edits search(const Goal& goal) {
    double steepness = 0;
    for (const Slopes& each : slopes_) {
      const double slope = std::fabs(each.of_intermediate.at(goal.of->key));
      steepness += slope > kLeastSlope ? slope : 0;
    }
    if (steepness == 0) return {};
    const double distance = std::fabs(goal.size - goal.of->size);
    const int direction = goal.size > goal.of->size ? 1 : -1;
    auto steps = static_cast<int>(std::ceil(distance / steepness));
    int fitting = 0;
    int overflowing = std::numeric_limits<int>::max();
    Edits best;
    for (int turn = 0; turn < kMostCorrections && steps > fitting; ++turn) {
      const Edits scales = scales_for(*goal.of, direction * steps);
      const Magnitudes* const result = measured(scales);
      const Intermediate* const found = result == nullptr ? nullptr : result->find(goal.of->key);
      if (found == nullptr || overflows(*result)) {
        overflowing = steps;
        steps = std::max((fitting + steps) / 2, steps - 2);
        continue;
      }
      const double moved = direction * (found->size - goal.of->size);
      if (moved < 1 || scales == best) break;
      best = scales;
      fitting = steps;
      if (goal.is_reached_in(result)) break;
      const double due = std::min(std::ceil(steps * distance / moved), 1000.0);
      steps = std::min(std::max(static_cast<int>(due), steps + 1), overflowing - 1);
    }
    return best;
  }

  // The tensors that enter after the intermediate bring the output back to its usual size.
  Edits scales_for(const Intermediate& intermediate, int steps) {
    Edits scales;
    std::vector<const Slopes*> later;
    for (const Slopes& each : slopes_) {
      const double slope = each.of_intermediate.at(intermediate.key);
      if (std::fabs(slope) > kLeastSlope) {
        add_scale(scales, each.tensor, slope > 0 ? steps : -steps);
      } else if (std::isfinite(each.of_output) && std::fabs(each.of_output) > 0.7) {
        later.push_back(&each);
      }
    }
    const Magnitudes* const result = later.empty() || intermediate.is_exponent ? nullptr : measured(scales);
    double excess = result == nullptr ? 0 : result->output - usual_.output;
    if (!std::isfinite(excess) || std::fabs(excess) <= 2 * kProbe) return scales;
    for (const Slopes* const each : later) {
      const auto wanted = static_cast<int>(std::nearbyint(-excess / each->of_output));
      excess += add_scale(scales, each->tensor, wanted) * each->of_output;
    }
    return scales;
  }

  // Returns the sets of three or more tensors to each of which some intermediate is proportional.
  std::vector<std::vector<std::string>> products() const {
    std::vector<std::vector<std::string>> found;
    for (const Intermediate& intermediate : usual_.intermediates) {
      std::vector<std::string> factors;
      for (const Slopes& each : slopes_) {
        if (std::fabs(each.of_intermediate.at(intermediate.key) - 1) < kLeastSlope)
          factors.push_back(each.tensor);
      }
      std::ranges::stable_sort(factors, std::greater(),
                               [&](const std::string& name) { return example_.size_of(name); });
      if (factors.size() >= 3 && !contains(found, factors) && found.size() < kMostProducts)
        found.push_back(factors);
    }
    return found;
  }

  // A kernel may multiply a product's factors in another order, and so has intermediates of its own.
  void add_other_orders(const std::vector<std::string>& factors, std::vector<Hazard>& hazards) const {
    int pairs = 0;
    for (size_t one = 0; one < factors.size(); ++one) {
      for (size_t other = one + 1; other < factors.size() && pairs++ < kMostPairsOfFactors; ++other) {
        for (const int direction : {1, -1}) {
          Edits scales = traded(factors, one, other, direction * kHalfBeyondF16);
          if (scales.empty()) continue;
          hazards.push_back({Kind::range, std::move(scales), true,
                             fmt::format("the product of {} and {}, {} f16's range", factors[one],
                                         factors[other], direction > 0 ? "beyond" : "below")});
        }
      }
    }
  }

  // Two factors move by this many binades each, and the others share the move back.
  Edits traded(const std::vector<std::string>& factors, size_t one, size_t other, int binades) const {
    Edits scales;
    int total = add_scale(scales, factors[one], binades);
    total += add_scale(scales, factors[other], binades);
    auto left = static_cast<int>(factors.size()) - 2;
    for (size_t each = 0; each < factors.size(); ++each) {
      if (each != one && each != other) total += add_scale(scales, factors[each], -total / left--);
    }
    return scales;
  }

  const Example& example_;
  const Measure& measure_;
  int most_runs_;
  std::map<std::string, std::optional<Magnitudes>> measured_;
  Magnitudes usual_{};
  std::vector<Slopes> slopes_;
};

}  // namespace

const Intermediate* Magnitudes::find(const std::string& key) const {
  const auto found = std::ranges::find(intermediates, key, &Intermediate::key);
  return found == intermediates.end() ? nullptr : &*found;
}

std::vector<Hazard> steered_hazards(const Example& example, const Measure& measure, int most_runs) {
  return Steering(example, measure, most_runs).hazards();
}

}  // namespace fpconform::varied
