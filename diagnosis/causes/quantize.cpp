// Explanations for what a fused quantizer computes before it quantizes.

#include <fmt/format.h>

#include "diagnosis/causes/edits.h"
#include "framework/keys/quantizer.h"

namespace fpconform {
namespace {

bool is_fused(const Problem& problem) {
  return problem.op == "rmsnorm-quantize" || problem.op == "silu-mul-quantize";
}

Explanation wrong_epsilon(const Failure& failure) {
  std::vector<std::pair<std::string, Edit>> edits{
      {"{} is left out", mapping([](double) { return 0x1p-120; })}};
  for (const double usual : {1e-5, 1e-6, 1e-8, 1e-12})
    edits.emplace_back(fmt::format("{{}} is always {}", usual),
                       mapping([=](double) { return round_to(usual, kF32); }));
  return first_fitting(failure, {"epsilon"}, edits);
}

Explanation wrong_weight(const Failure& failure) {
  return first_fitting(failure, {"weight"},
                       {{"{} is not applied", mapping([](double) { return 1.0; })},
                        {"1 is added to {}, as in Gemma", mapping([](double value) { return 1 + value; })}});
}

Explanation misplaced_weight(const Failure& failure) { return slipped(failure, {"weight"}, 0, "column"); }

Explanation residual_dropped(const Failure& failure) {
  return first_fitting(failure, {"residual"}, {{"{} is not added", mapping([](double) { return 0.0; })}});
}

Explanation wrong_halves(const Failure& failure) {
  const int64_t half = failure.out().spec().columns();
  if (failure.problem.input("x").size() == failure.out().size()) return std::nullopt;
  return first_fitting(failure, {"x"},
                       {{"the gate is taken from the second half of {}",
                         moving(0, [=](int64_t at) { return (at + half) % (2 * half); })},
                        {"the gates and what they multiply are taken to alternate in {}",
                         moving(0, [=](int64_t at) { return (at % half * 2) + (at / half); })}});
}

Explanation other_fused_roundings(const Failure& failure) {
  Declaration other = failure.declaration;
  other.quantizer->fused_roundings = FusedRoundings::any;
  other.quantizer->residual_sum = ResidualSum::any;
  return failure.is_right_under(other)
             ? "the steps are rounded in another way than fused_roundings and residual_sum declare"
             : Explanation();
}

}  // namespace

int fused_ways(const Problem& problem, const Declaration& declaration) {
  if (!is_fused(problem)) return 0;
  if (problem.input("x").format().bits() != 16) return 1;
  const bool has_open_sum =
      problem.find_input("residual") != nullptr && declaration.quantizer->residual_sum == ResidualSum::any;
  const size_t roundings =
      declaration.quantizer->fused_roundings == FusedRoundings::any ? kNames<FusedRoundings>.size() - 1 : 1;
  return static_cast<int>(roundings * (has_open_sum ? kNames<ResidualSum>.size() - 1 : 1));
}

std::span<const Explainer> explainers_of_quantize(const Problem& problem) {
  static constexpr std::array<Explainer, 6> kExplainers{{
      {"wrong-epsilon", wrong_epsilon},
      {"wrong-weight", wrong_weight},
      {"wrong-weight", misplaced_weight, Turn::search},
      {"input-dropped", residual_dropped},
      {"wrong-halves", wrong_halves},
      {"other-fused-roundings", other_fused_roundings},
  }};
  if (!is_fused(problem)) return {};
  return kExplainers;
}

}  // namespace fpconform
