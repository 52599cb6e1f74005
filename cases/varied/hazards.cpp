#include "cases/varied/hazards.h"

#include <cmath>

#include "framework/lists.h"

namespace fpconform::varied {
namespace {

using Names = std::vector<std::string>;

// An outlier of this size has a square beyond f16's range even after a mean, and itself fits f16.
constexpr double kOutlier = 0x1p14;
constexpr int kMostPairsWithOffsets = 3;

class HazardList {
 public:
  explicit HazardList(const Example& example)
      : example_(example),
        varied_(example.names(Role::varied)),
        logits_(example.names(Role::logits)),
        signed_(varied_where([](const Traits& traits) { return traits.sign == 0; })) {}

  std::vector<Hazard> of(Tier tier) && {
    add_range();
    add_precision(tier);
    add_scalars();
    add_equality();
    add_for_all(Kind::poison, kUnread);
    add_memory();
    for (const char* name : kHistories) add_for_all(Kind::history, name);
    return std::move(hazards_);
  }

 private:
  template <class Predicate>
  Names varied_where(Predicate holds) const {
    Names names = varied_;
    std::erase_if(names, [&](const std::string& name) { return !holds(example_.traits(name)); });
    return names;
  }

  void add_for_all(Kind kind, const char* name) { hazards_.push_back({kind, {{kAll, name}}, true}); }

  void add_for_each(Kind kind, const Names& targets, const char* name, int amount = 0) {
    for (const std::string& each : targets)
      hazards_.push_back({kind, {{each, name, amount}}, each == targets[0]});
  }

  void add_range() {
    for (const std::string& name : varied_) {
      const Traits& traits = example_.traits(name);
      const int most = std::min(traits.most_exponent, std::ilogb(1.41 * kOutlier / traits.largest)) + 1;
      if (most > 6) hazards_.push_back({Kind::range, {{name, "outlier", 6}}, name == varied_[0]});
      if (most > 1)
        hazards_.push_back({Kind::range, {{name, "outlier", std::min(most, 99)}}, name == varied_[0]});
    }
    add_for_each(Kind::range, varied_, "rising", 3);
    add_for_each(Kind::range, signed_, "negative");
    if (!signed_.empty()) add_for_all(Kind::range, "runs");
    for (const char* side : {"above", "below"}) {
      for (const std::string& name : logits_) add_for_each(Kind::range, {name}, side, 7);
      // The products of two tensors with offsets are logits far above or below 0.
      int pairs = 0;
      for (size_t one = 0; one < signed_.size(); ++one) {
        for (size_t other = one + 1; other < signed_.size() && pairs++ < kMostPairsWithOffsets; ++other)
          hazards_.push_back(
              {Kind::range, {{signed_[one], "above", 2}, {signed_[other], side, 2}}, other == 1});
      }
    }
  }

  void add_precision(Tier tier) {
    if (!signed_.empty()) add_for_all(Kind::precision, "positive");
    add_for_each(Kind::precision, signed_, "above", 4);
    add_for_each(Kind::precision, signed_, "cancelling", 3);
    // A small term, such as a bias, shows its errors only once it outweighs the others.
    for (const std::string& name : varied_.size() > 1 ? varied_ : Names{}) {
      for (const int wanted : {5, -5}) {
        if (const int amount = example_.traits(name).within_range(wanted); amount != 0)
          hazards_.push_back({Kind::precision, {{name, "scale", amount}}});
      }
    }
    // A scale of 1 or a bias of 0 hides whether it is applied at all.
    add_for_each(Kind::precision, varied_where([](const Traits& each) { return each.is_constant; }),
                 "random");
    // Many kernels in use take a variance in one pass, which such an offset defeats.
    if (tier == Tier::full) add_for_each(Kind::precision, signed_, "above", 10);
  }

  // A number below 1 stays so, since it may be a probability or a decay.
  void add_scalars() {
    for (const std::string& name : example_.names(Role::scalar)) {
      const Traits& traits = example_.traits(name);
      const auto add = [&](const char* edit, int amount, bool is_crossed) {
        hazards_.push_back(
            {Kind::precision, {{name, edit, amount}}, is_crossed, "a number that is ignored or misapplied"});
      };
      add("other", 0, true);
      if (traits.has_zeros) continue;
      const int exponent = std::ilogb(traits.largest);
      if (exponent >= 0) add("scale", 3, false);
      // An epsilon shows only once it is near the size of what it is added to.
      if (exponent < -3) add("scale", std::min(-2 - exponent, 99), true);
      add("scale", -3, false);
    }
  }

  void add_equality() {
    if (varied_.empty()) return;
    const Names zeroed = varied_where([](const Traits& traits) { return traits.may_be_zero(); });
    for (const char* name : {"constant", "constant-rows", "equal-rows", "ties"})
      add_for_all(Kind::equality, name);
    if (!zeroed.empty()) {
      for (const char* name : {"zero-rows", "zero-blocks"}) add_for_all(Kind::equality, name);
      add_for_each(Kind::equality, {zeroed[0]}, "zero");
    }
    if (varied_.size() > 1) {
      add_for_each(Kind::equality, varied_, "constant");
      add_for_each(Kind::equality, zeroed, "zero-rows");
    }
    Names seconds = signed_;
    std::erase_if(seconds, [&](const std::string& name) { return example_.partner_of(name) == name; });
    for (const char* name : {"equal", "opposite"}) add_for_each(Kind::equality, seconds, name);
    for (const char* name : {"hidden-blocks", "hidden-rows"}) {
      add_for_each(Kind::equality, logits_, name);
      if (logits_.size() < 2) continue;
      Hazard& of_all = hazards_.emplace_back(Hazard{Kind::equality, {}, true});
      for (const std::string& each : logits_) of_all.edits.push_back({each, name});
    }
  }

  // A kernel may refuse a layout for one tensor and mistake it for another, so each is tried alone too.
  void add_memory() {
    Edits offered;
    Edits layouts;
    for (const Argument& argument : example_.arguments()) {
      add_new(offered, argument.layouts);
      for (const Edit& each : argument.layouts) add_new(layouts, {{kAll, each.name, each.amount}});
    }
    for (const Edit& layout : layouts) {
      hazards_.push_back({Kind::memory, {layout}, layout.name == "slice" || layout.name == kInPlace});
      Edits alone = offered;
      std::erase_if(
          alone, [&](const Edit& each) { return each.name != layout.name || each.amount != layout.amount; });
      for (const Edit& each : alone.size() > 1 ? alone : Edits{}) hazards_.push_back({Kind::memory, {each}});
    }
  }

  const Example& example_;
  Names varied_;
  Names logits_;
  Names signed_;
  std::vector<Hazard> hazards_;
};

}  // namespace

std::string_view aim_of(Kind kind) {
  constexpr std::array<std::string_view, kNames<Kind>.size()> kAims{
      "an intermediate that overflows or underflows, or a wrong start of a maximum",
      "an intermediate that is kept in too few bits",
      "ties, divisions by zero, and differences of infinities",
      "a read of what the reference does not read",
      "a partial tile, a limit on a size, or another path for some shapes or options",
      "a stride, an alignment or a separate output that is taken for granted",
      "state that is left from an earlier call, or a race"};
  return kAims[static_cast<size_t>(kind)];
}

std::vector<Hazard> hazards_of(const Example& example, Tier tier) { return HazardList(example).of(tier); }

}  // namespace fpconform::varied
