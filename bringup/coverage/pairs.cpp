#include "bringup/coverage/pairs.h"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "cases/shapes/space.h"
#include "operations/intermediates.h"
#include "operations/operation.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

using Traits = std::set<std::string>;

// Heads, groups, sequences and batch items are independent, and a head's depth is a few tiles at most.
std::string_view class_of_extent(std::string_view axis, int64_t extent) {
  if (axis == "D" || axis == "E") return extent <= 64 ? "shallow" : "deep";
  if (extent == 1) return "one";
  if (!contains(std::string_view("MNKLSP"), axis.front())) return "several";
  if (extent <= 8) return "few";
  if (extent > 256) return "long";
  return extent % 16 == 0 ? "tiles" : "ragged";
}

Traits classes_of_case(const Case& test) {
  Traits classes;
  for (size_t axis = 0; axis < test.shape.size(); ++axis) {
    const std::string_view name = test.space->axes_of(test.shape)[axis];
    classes.insert(fmt::format("class.{}.{}", name, class_of_extent(name, test.shape[axis])));
  }
  return classes;
}

Traits options_of_problem(const Problem& problem, const Signature& signature) {
  Traits options;
  for (const TensorRole& role : signature.tensors) {
    const bool is_option = role.presence == Presence::feature || role.presence == Presence::rare;
    if (is_option && (problem.find_input(role.name) != nullptr || problem.find_output(role.name) != nullptr))
      options.insert(fmt::format("option.{}", role.name));
  }
  for (const AttributeRole& role : signature.attributes) {
    const auto found = problem.attributes.find(role.name);
    if (!role.neutral.empty() && found != problem.attributes.end() && found->second != role.neutral)
      options.insert(fmt::format("option.{}={}", role.name, found->second));
  }
  return options;
}

bool holds_a_nan(const Problem& problem) {
  return std::ranges::any_of(problem.inputs, [](const Tensor& input) {
    for (int64_t i = 0; input.format().has_nan() && i < input.size(); ++i) {
      if (input.format().is_nan(input.code(i))) return true;
    }
    return false;
  });
}

class PairCounter {
 public:
  void add(const Case& test, uint64_t seed) {
    // Those of `shapes` are many and large, and hold no hazard but their size.
    if (test.aim.covers_shapes || test.shape.empty()) return;
    const Signature& signature = operation_of(test.id).signature;
    int64_t last_size = 0;
    for (int part = 0; part < test.parts; ++part) {
      const Problem problem = test.problem(seed, part);
      Traits hazards = hazards_of(problem);
      const int64_t size = problem.outputs.front().size();
      if (std::exchange(last_size, size) > size) hazards.insert("hazard.after-larger-call");
      count({hazards, classes_of_case(test), options_of_problem(problem, signature)});
      ++problems_;
    }
  }

  CoverGroup finish(std::string family) && {
    CoverGroup group{.family = std::move(family), .inputs = problems_, .examined = problems_};
    for_each_pair(met_, [&](const std::string& pair) { hits_.try_emplace(pair, 0); });
    for (const auto& [name, hits] : hits_) group.bins.push_back({name, kind_of(name), hits});
    return group;
  }

 private:
  using Kinds = std::array<Traits, 3>;  // hazards, classes and options

  template <class Visit>
  static void for_each_pair(const Kinds& kinds, Visit visit) {
    for (const auto& [first, second] : {std::pair{0, 1}, {0, 2}, {2, 1}}) {
      for (const std::string& one : kinds[first]) {
        for (const std::string& other : kinds[second]) visit(fmt::format("{} & {}", one, other));
      }
    }
  }

  static BinKind kind_of(std::string_view name) {
    // One group leaves no weights unread.
    constexpr std::array kExclusions{"hazard.unread-nan & class.G.one"};
    return contains(kExclusions, name) ? BinKind::unreachable : BinKind::reachable;
  }

  void count(const Kinds& kinds) {
    for (size_t kind = 0; kind < kinds.size(); ++kind) {
      met_[kind].insert(kinds[kind].begin(), kinds[kind].end());
      for (const std::string& trait : kinds[kind]) ++hits_[trait];
    }
    for_each_pair(kinds, [&](const std::string& pair) { ++hits_[pair]; });
  }

  Traits hazards_of(const Problem& problem) {
    Traits hazards;
    ForEachSubproblem* const subproblems = find_operation(problem.op).subproblems;
    if (problem.outputs.front().padding.row != 0) hazards.insert("hazard.slices");
    if (subproblems == nullptr) {
      add_hazards_of_values(problem, hazards);
      return hazards;
    }
    bool reads_nan = false;
    subproblems(problem, [&](const Subproblem& each) {
      add_hazards_of_values(each.problem, hazards);
      reads_nan = reads_nan || holds_a_nan(each.problem);
      return true;
    });
    if (!reads_nan && holds_a_nan(problem)) hazards.insert("hazard.unread-nan");
    return hazards;
  }

  void add_hazards_of_values(const Problem& problem, Traits& hazards) {
    for (const Intermediate& each : intermediates_of(problem)) {
      const auto note = [&](std::string_view corner, const auto& meets) {
        const bool is_met =
            std::ranges::any_of(each.certain, [&](float size) { return size > 0 && meets(size); });
        hits_[fmt::format("{}.{}", each.name, corner)] += is_met ? 1 : 0;
        if (is_met) hazards.insert(fmt::format("hazard.{}", corner));
      };
      note("above-f16", [](double size) { return size > max_value(kF16); });
      note("below-f16", [](double size) { return size < power_of_two(kF16.min_exponent()); });
      note("over-11-bits",
           [](double size) { return leading_bit(size) - lowest_bit(size) > kF16.fraction_bits; });
    }
    for (const Tensor* operand : find_operation(problem.op).signature.operands_of(problem))
      add_equalities(*operand, hazards);
  }

  static void add_equalities(const Tensor& operand, Traits& hazards) {
    const int64_t width = operand.spec().columns();
    for (int64_t first = 0; first < operand.size(); first += width) {
      std::set<double> values;
      for (int64_t i = first; i < first + width && values.size() < 3; ++i) {
        if (!std::isnan(operand.value(i))) values.insert(operand.value(i));
      }
      values.erase(0);
      if (values.size() <= 1) hazards.insert(values.empty() ? "hazard.zero-row" : "hazard.equal-elements");
    }
  }

  Kinds met_;
  std::map<std::string, int64_t> hits_;
  int64_t problems_ = 0;
};

}  // namespace

CoverGroup count_pairs(std::span<const Case> family, uint64_t seed) {
  PairCounter counter;
  for (const Case& test : family) counter.add(test, seed);
  const std::string_view stem = family.empty() ? "" : family.front().stem();
  return std::move(counter).finish(std::string(stem.substr(0, stem.rfind('/'))));
}

}  // namespace fpconform
