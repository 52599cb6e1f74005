#include "cases/shapes/cover.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace fpconform {
namespace {

constexpr size_t kUnchosen = SIZE_MAX;

class Cover {
 public:
  Cover(const std::vector<AxisClasses>& axes, const CoverBudget& budget) : axes_(axes), budget_(budget) {}

  std::vector<Shape> shapes() && {
    for (size_t one = 0; one < axes_.size(); ++one) {
      for (size_t other = one + 1; other < axes_.size(); ++other) {
        for (size_t i = 0; i < axes_[one].size(); ++i) {
          for (size_t j = 0; j < axes_[other].size(); ++j) add_shape_for({one, i, other, j});
        }
      }
    }
    return std::move(shapes_);
  }

 private:
  using Pair = std::array<size_t, 4>;  // an axis and its class, and a later axis and its class
  using Choice = std::vector<size_t>;  // a class for each axis

  // An axis without a class has its least extent.
  Shape shape_of(const Choice& choice) {
    Shape shape;
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      const bool is_chosen = choice[axis] != kUnchosen;
      const ExtentClass& members = axes_[axis][is_chosen ? choice[axis] : 0];
      shape.push_back(members[is_chosen ? turns_[{axis, choice[axis]}] % members.size() : 0]);
    }
    return shape;
  }

  static std::vector<Pair> pairs_in(const Choice& choice) {
    std::vector<Pair> pairs;
    for (size_t one = 0; one < choice.size(); ++one) {
      for (size_t other = one + 1; other < choice.size(); ++other) {
        if (choice[one] != kUnchosen && choice[other] != kUnchosen)
          pairs.push_back({one, choice[one], other, choice[other]});
      }
    }
    return pairs;
  }

  // The affordable class that meets the most new pairs, and of those the least used.
  void choose_class(Choice& choice, size_t axis) {
    Choice best = choice;
    best[axis] = 0;
    std::pair<int64_t, int64_t> best_merit{-1, 0};
    for (choice[axis] = 0; choice[axis] < axes_[axis].size(); ++choice[axis]) {
      if (budget_.cost(shape_of(choice)) > budget_.usual) continue;
      const std::pair<int64_t, int64_t> merit{
          std::ranges::count_if(pairs_in(choice), [&](const Pair& pair) { return !met_.contains(pair); }),
          -static_cast<int64_t>(turns_[{axis, choice[axis]}])};
      if (merit <= best_merit) continue;
      best_merit = merit;
      best = choice;
    }
    choice = best;
  }

  void add_shape_for(const Pair& pair) {
    if (met_.contains(pair)) return;
    Choice choice(axes_.size(), kUnchosen);
    choice[pair[0]] = pair[1];
    choice[pair[2]] = pair[3];
    if (budget_.cost(shape_of(choice)) > budget_.most) return;
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      if (choice[axis] == kUnchosen) choose_class(choice, axis);
    }
    if (const Shape shape = shape_of(choice); !contains(shapes_, shape)) shapes_.push_back(shape);
    for (const Pair& each : pairs_in(choice)) met_.insert(each);
    for (size_t axis = 0; axis < axes_.size(); ++axis) ++turns_[{axis, choice[axis]}];
  }

  const std::vector<AxisClasses>& axes_;
  const CoverBudget& budget_;
  std::set<Pair> met_;
  std::map<std::pair<size_t, size_t>, size_t> turns_;  // by axis and class
  std::vector<Shape> shapes_;
};

}  // namespace

std::vector<Shape> pairwise_cover(const std::vector<AxisClasses>& axes, const CoverBudget& budget) {
  return Cover(axes, budget).shapes();
}

}  // namespace fpconform
