#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cases/random.h"
#include "framework/problem.h"
#include "framework/result.h"

namespace fpconform {

enum class InputKind : uint8_t {
  targeted,    // built against the proven bound, so that the fault that they hunt exceeds it
  ordinary,    // like a model's data, on which the proven bound is loose and the sharp tests must run
  every_code,  // targeted, and a vector of every code of a narrow format, or of every pair of them
  sweep,       // every f32 code
};

// What a generator is for.
struct Aim {
  std::string_view name;  // its part of the case id
  Tier tier;
  std::string_view hunts;
  // Its kinds of value take turns by position, so another shape has other ones.
  bool follows_position = false;
  InputKind inputs = InputKind::targeted;
  bool covers_shapes = false;  // it is the generator that meets the classes of shapes, in every operation
  int launches = 2;            // for each part of a case that has a shape
  bool is_hazard = false;      // see cases/hazards/

  constexpr Aim at_least(Tier least) const {
    Aim raised = *this;
    raised.tier = std::max(tier, least);
    return raised;
  }
};

constexpr Aim ordinary_aim(Tier tier, std::string_view hunts = "errors on ordinary data") {
  return {.name = "random", .tier = tier, .hunts = hunts, .inputs = InputKind::ordinary};
}

constexpr Aim every_code_aim(std::string_view name, Tier tier, std::string_view hunts) {
  return {.name = name, .tier = tier, .hunts = hunts, .inputs = InputKind::every_code};
}

constexpr Aim repeated_aim(std::string_view hunts = "outputs that differ between launches") {
  return {.name = "repeated", .tier = Tier::standard, .hunts = hunts, .launches = 12};
}

// There are so many of its cases that each is launched once, unless an output may not have been written.
constexpr Aim shapes_aim(std::string_view hunts = "a code path that is wrong at some shapes") {
  return {.name = "shapes", .tier = Tier::standard, .hunts = hunts, .covers_shapes = true, .launches = 1};
}

// The bytes that one problem takes.
struct Footprint {
  int64_t inputs;
  int64_t outputs;
};

// From here on, a case asks whether the machine has the memory for it.
inline constexpr int64_t kLargeBytes = int64_t{1} << 27;

struct Case;
struct Space;

// A generator at the given shape, or at the next one that the fit allows. Nothing if it cannot fill that.
using Resize = std::function<std::optional<Case>(const Shape& shape)>;

struct Case {
  std::string id;
  Aim aim;
  std::function<Problem(Random& random, int part)> build;
  int parts = 1;     // problems that are judged together as this case
  int launches = 2;  // for each part; a second follows in any case if an output may be unwritten
  std::string file;  // where it is replayed from
  std::optional<Footprint> large;  // for a case that not every machine has the memory for
  // A generator that can fill other shapes sets these. `shape` is the id's, and empty if that shows none.
  const Space* space = nullptr;
  Shape shape;
  Resize resize;

  // The id up to the generator's name.
  std::string_view stem() const {
    return std::string_view(id).substr(0, id.rfind("/" + std::string(aim.name)) + 1 + aim.name.size());
  }
  bool is_sweep() const { return aim.inputs == InputKind::sweep; }
  // Ordinary data and users' files are judged as declared. The other cases get their power from the proven
  // bound, and need the sharp tests only where the declaration makes that too wide.
  Declaration judged_by(Declaration declaration) const {
    if (aim.inputs == InputKind::ordinary || !file.empty()) return declaration;
    if (declaration.sums == SumCheck::bounded) {
      declaration.sums = SumCheck::worst_case;
      declaration.sharpens_if_weak = true;
    }
    declaration.must_catch = 0;
    return declaration;
  }

  Problem problem(uint64_t seed, int part) const {
    Random random(seed, id, part);
    return build(random, part);
  }
};

struct Accumulator;

// The step of a declared unit, at whose bits the cases of one instruction aim.
struct StepFit {
  int terms = 1;
  int alignment_bits = 0;
  int result_bits = kF32.fraction_bits;
};

StepFit step_fit_of(const Accumulator& unit);

// What cases are fitted to. A case that depends on it says so in its id.
struct Fit {
  int accumulator_bits = kF32.fraction_bits;
  ShapeLimits shapes;
  StepFit step;
  std::vector<std::string> taken;   // a backend's patterns: a * also selects the families that they name
  bool keeps_listed_tiers = false;  // even for a family that a pattern names outright

  // The least extent from `wanted` up that the axis may have.
  int64_t extent(const Signature& signature, AxisKind axis, int64_t wanted, const Format& element) const {
    return round_up(wanted, shapes.multiple(signature, axis, element));
  }
};

// The cases that are listed so far. Listing all takes longer than running a few, so generators may leave out
// those that no pattern can reach.
struct CaseList : std::vector<Case> {
  std::vector<std::string> pattern_starts;   // each up to its first *
  std::vector<std::string> naming_patterns;  // a family that one of these spells out has cases in every tier
  std::vector<std::string> refusals;         // why what they spell is no family
  Tier tier = Tier::full;  // the many cases that differ only in shape are wanted up to this one

  bool may_want(std::string_view id_start) const {
    return std::ranges::any_of(pattern_starts, [&](std::string_view start) {
      return id_start.starts_with(start) || start.starts_with(id_start);
    });
  }
};

// Each operation has one of these.
using AddCases = void(const Signature& signature, const Fit& fit, CaseList& cases);
AddCases add_convert_cases;
AddCases add_quantize_cases;
AddCases add_transpose_quantize_cases;
AddCases add_dequantize_cases;
AddCases add_matmul_cases;
AddCases add_elementwise_cases;
AddCases add_attention_cases;
AddCases add_grouped_matmul_cases;
AddCases add_paged_attention_cases;
AddCases add_rmsnorm_quantize_cases;
AddCases add_silu_mul_quantize_cases;

}  // namespace fpconform
