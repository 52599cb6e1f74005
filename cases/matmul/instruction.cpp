#include "cases/matmul/instruction.h"

#include <fmt/format.h>

#include "cases/family.h"
#include "cases/matmul/aimed_sums.h"
#include "cases/shapes/space.h"
#include "references/units/unit.h"

namespace fpconform {
namespace {

constexpr int64_t kAimedSumsOfCase = 256;
constexpr int64_t kSide = 16;
constexpr int64_t kLongSum = 512;

struct SumGenerator {
  SumKind kind;
  std::string_view name;
  // A kernel that takes no c still gets the cases without one.
  std::string_view name_with_c;
  std::string_view hunts;
};

constexpr std::array<SumGenerator, kSumKinds.size()> kSumGenerators{{
    {SumKind::ties, "step-ties", "step-ties-c", "a step that rounds in another way, or at another bit"},
    {SumKind::sticky, "step-sticky", "step-sticky-c", "a sticky bit that is lost"},
    {SumKind::cancellation, "step-cancellation", "step-cancellation-c",
     "a small term that is lost beside two that cancel"},
    {SumKind::shifts, "step-shifts", "step-shifts-c", "an alignment that keeps other bits than declared"},
    {SumKind::overflow, "step-overflow", "step-overflow-c", "a sum that overflows wrongly, or on the way"},
    {SumKind::underflow, "step-underflow", "step-underflow-c",
     "subnormals that are flushed or rounded wrongly"},
    {SumKind::specials, "step-specials", "step-specials-c", "a wrong NaN, infinity or sign of zero"},
    {SumKind::dense, "step-dense", "step-dense-c", "steps or promotions that start at other positions"},
}};

struct InstructionMaker {
  const Signature* signature;
  MatmulSetup setup;
  Fit fit;
  Aim aim;
  SumKind kind;
  bool has_c;

  std::optional<Case> operator()(const Shape& shape) const {
    if (shape.size() != 3 || !matmul_space().holds(shape)) return std::nullopt;
    return at({shape[0], shape[1], shape[2]});
  }

  Case at(const Dimensions& wanted) const {
    const Dimensions size = fitted_size(*signature, wanted, setup, fit);
    const auto build = [size, setup = setup, step = fit.step, kind = kind, has_c = has_c](Random& random,
                                                                                          int) {
      MatmulDraft draft(setup, size);
      if (has_c) draft.problem().add_input("c", *setup.out, {size.m, size.n});
      draft.omit_scale_out();
      fill_aimed_sums(draft.problem(), kind, step, size.k, random);
      return draft.finish(random);
    };
    // Every output of a dense sum is aimed, and a long one shows more. Of the others only the diagonal is
    // aimed.
    const int64_t of_part =
        kind == SumKind::dense ? size.m * size.n * ceil_div(size.k, kLongSum) : std::min(size.m, size.n);
    Case test = shaped_case("matmul/" + family_of(setup), aim, matmul_space(), {size.m, size.n, size.k},
                            build, *this, static_cast<int>(ceil_div(kAimedSumsOfCase, of_part)));
    test.id += fmt::format("/unit{}x{}x{}", fit.step.terms, fit.step.alignment_bits, fit.step.result_bits);
    if (const Footprint bytes = footprint_of(size, setup); bytes.inputs + bytes.outputs > kLargeBytes)
      test.large = bytes;
    return test;
  }
};

}  // namespace

StepFit step_fit_of(const Accumulator& unit) {
  return {products_of_step(unit, kE4m3, kE4m3), unit.alignment_bits, unit.step_bits()};
}

void add_instruction_cases(const MatmulFamily& family) {
  const MatmulSetup& setup = family.setup;
  // Narrow weights are widened on their way to a unit for 16 bits, and no model says how.
  if (!setup.a->is_signed_float() || !setup.b->is_signed_float() ||
      (setup.a->bits() > 8) != (setup.b->bits() > 8) || !is_wide_float(*setup.out))
    return;
  // Most families run on the same instructions as these.
  const bool is_plain =
      setup.a == setup.b && contains(std::array{"unscaled", "tensor", "mx32"}, setup.scaling->name);
  Tier tier = std::max(family.least_tier, is_plain || family.is_most_used ? Tier::standard : Tier::full);
  // Whoever names a family outright is likely to be testing its instruction.
  if (family.least_tier == Tier::smoke && !family.is_most_used) tier = Tier::smoke;
  const int64_t terms = family.fit.step.terms;
  for (const SumGenerator& generator : kSumGenerators) {
    for (const bool has_c : {false, true}) {
      const Aim aim{.name = has_c ? generator.name_with_c : generator.name,
                    .tier = tier,
                    .hunts = generator.hunts,
                    .launches = 1};
      const InstructionMaker maker{&family.signature, setup, family.fit, aim, generator.kind, has_c};
      // One product alone is no sum.
      if (terms > 1 || has_c) family.cases.push_back(maker.at({kSide, kSide, terms}));
      family.cases.push_back(maker.at({kSide, kSide, std::max<int64_t>(3 * terms, 4)}));
      if (generator.kind == SumKind::dense && !has_c)
        family.cases.push_back(maker.at({kSide / 2, kSide / 2, kDepthOfLongSum}));
    }
  }
}

}  // namespace fpconform
