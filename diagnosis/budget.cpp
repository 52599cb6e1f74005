#include "diagnosis/budget.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "diagnosis/causes/table.h"
#include "diagnosis/slice.h"
#include "framework/accumulator.h"
#include "framework/device_units.h"
#include "framework/keys/matmul.h"
#include "framework/keys/quantizer.h"
#include "references/grouped/grouped.h"

namespace fpconform {
namespace {

// A user waits a second for an explanation, and for large outputs twice as long as for a pass.
constexpr double kFixedWork = 1e9;
constexpr double kPassesOfWork = 2;

// These rates were measured on the references. They need only be right within a factor of about two.
constexpr double kWorkOfCall = 1e4;
constexpr double kWorkOfOutput = 20;
constexpr double kWorkOfSlowOutput = 90;
constexpr double kWorkOfMeasuredOutput = 150;
constexpr double kWorkOfCopiedInput = 0.5;
constexpr double kWorkOfMatmulInput = 1.5;
constexpr double kWorkOfQuantizedActivation = 60;
constexpr double kWorkOfMatmulTerm = 0.06;
constexpr double kWorkOfSlowTerm = 1;
constexpr double kWorkOfAttentionInput = 4;
constexpr double kWorkOfAttentionTerm = 0.35;
constexpr double kWorkOfSlowAttentionTerm = 0.25;
constexpr double kWorkOfSearchedAttentionTerm = 0.25;
// Only units for 8 bits and fewer are replayed in vector code. The sharp tests replay a sample, so their work
// has a ceiling.
constexpr double kWorkOfReplayedTerm = 35;
constexpr double kWorkOfWideReplayedTerm = 110;
constexpr double kMostReplayedTerms = 1 << 22;

double count_of_inputs(const Problem& problem) {
  int64_t count = 0;
  for (const Tensor& input : problem.inputs) count += input.size();
  return static_cast<double>(count);
}

// Returns the number of products behind one output. For attention, it counts the keys.
double terms_of_output(const Problem& problem, const Signature& signature) {
  const TensorSpec& last = signature.operands_of(problem).back()->spec();
  if (!signature.sums_along_k()) return static_cast<double>(last.rows());
  // A token's result may be the sum over several experts.
  const int64_t sums = problem.find_input("experts") == nullptr ? 1 : slots_in_a_row(problem);
  return static_cast<double>(last.columns() * sums);
}

// Returns how many ways through its steps a fused quantizer may take, each of which a failing verdict tries.
// It is 0 for other operations.
int fused_ways(const Problem& problem, const Declaration& declaration) {
  if (!causes::is_fused(problem)) return 0;
  if (problem.input("x").format().bits() != 16) return 1;
  const bool has_open_sum =
      problem.find_input("residual") != nullptr && declaration.quantizer->residual_sum == ResidualSum::any;
  const size_t roundings =
      declaration.quantizer->fused_roundings == FusedRoundings::any ? kNames<FusedRoundings>.size() - 1 : 1;
  return static_cast<int>(roundings * (has_open_sum ? kNames<ResidualSum>.size() - 1 : 1));
}

Costs costs_of_undivided(const Problem& problem, const Declaration& declaration) {
  const Operation& operation = find_operation(problem.op);
  const auto outputs = static_cast<double>(problem.find_output("out")->size());
  if (!operation.uses_accumulator) {
    const int ways = fused_ways(problem, declaration);
    const double slow = kWorkOfCall + (outputs * kWorkOfSlowOutput * std::max(ways, 1));
    const double proof = kWorkOfCall + (outputs * (ways == 0 ? kWorkOfOutput : kWorkOfSlowOutput));
    // Only a plain quantizer is as quick on wrong outputs as on right ones.
    const bool is_quick = operation.quantized_values != nullptr && ways == 0;
    return {is_quick ? proof : slow, proof, slow, 0, (1.5 * slow) + (outputs * kWorkOfMeasuredOutput)};
  }
  const bool is_matmul = operation.signature.sums_along_k();
  const double terms = outputs * terms_of_output(problem, operation.signature);
  const double reading =
      kWorkOfCall + (count_of_inputs(problem) * (is_matmul ? kWorkOfMatmulInput : kWorkOfAttentionInput));
  const double proof =
      reading + (outputs * kWorkOfOutput) + (terms * (is_matmul ? kWorkOfMatmulTerm : kWorkOfAttentionTerm));
  const double slow = proof + (terms * (is_matmul ? kWorkOfSlowTerm : kWorkOfSlowAttentionTerm));
  const bool is_wide =
      contains(std::array{OperandKind::wide, OperandKind::sixteen_bit}, operand_kind(problem));
  const double sharp =
      std::min(terms, kMostReplayedTerms) * (is_wide ? kWorkOfWideReplayedTerm : kWorkOfReplayedTerm);
  const double examining = slow + (outputs * kWorkOfMeasuredOutput);
  // Experts whose results are added up are all worked out before any output is looked at.
  if (operation.subproblems != nullptr) return {slow, slow, slow, sharp, examining};
  return {reading, proof, slow, sharp, examining, is_matmul ? 0 : terms * kWorkOfSearchedAttentionTerm};
}

bool is_slow_to_model(const Accumulator& accumulator) {
  const Engine engine = accumulator.design.engine;
  return accumulator.format != &kF32 || (engine != Engine::fused && engine != Engine::unknown);
}

}  // namespace

Costs costs_of(const Problem& problem, const Declaration& declaration) {
  Costs all;
  for_each_subproblem(problem, [&](const Subproblem& each) {
    const Costs more = costs_of_undivided(each.problem, declaration);
    all = {std::max(all.refuting, more.refuting), all.proof + more.proof,
           all.slow_proof + more.slow_proof,      all.sharp + more.sharp,
           all.examining + more.examining,        all.searching + more.searching};
    return true;
  });
  if (all.proof == 0) all = costs_of_undivided(problem, declaration);
  // Most tests of a mistake copy the problem to change it.
  all.refuting += count_of_inputs(problem) * kWorkOfCopiedInput;
  return all;
}

Budget::Budget(const Costs& of_failed_problem)
    : total_(kFixedWork + (kPassesOfWork * of_failed_problem.of_pass())) {}

Budget::Share::Share(Budget& budget, double fraction, std::string_view task)
    : budget_(budget),
      outer_reserve_(budget.reserve_),
      was_closed_(budget.is_closed_),
      outer_task_(budget.task_) {
  budget.reserve_ += (1 - fraction) * std::max(budget.left(), 0.0);
  if (!task.empty()) budget.task_ = task;
}

Budget::Share::~Share() {
  budget_.reserve_ = outer_reserve_;
  budget_.is_closed_ = was_closed_;
  budget_.task_ = outer_task_;
}

bool Budget::spend(double work) {
  is_closed_ = is_closed_ || work > left();
  if (!is_closed_) {
    charge(work);
  } else if (!task_.empty() && !contains(cut_short_, task_)) {
    cut_short_.emplace_back(task_);
  }
  return !is_closed_;
}

std::optional<Verdict> Budget::verdict_on(const Problem& problem, const Outputs& outputs,
                                          const Declaration& declaration, const CheckOptions& options,
                                          const Costs& costs) {
  const bool quantizes = declaration.matmul->activations.apply_to(problem);
  const auto activations = static_cast<double>(quantizes ? problem.input("a").size() : 0);
  if (!spend(costs.refuting + (activations * kWorkOfQuantizedActivation))) return std::nullopt;
  Verdict verdict = judge(problem, outputs, declaration, options);
  // How far a verdict went beyond its first row depends on the number of threads, so that is not asked.
  const bool ended_early =
      verdict.wrong > 0 && verdict.strength.outputs <= problem.find_output("out")->columns();
  const bool is_slow = options.ignored != nullptr || (verdict.wrong == 0 && verdict.is_weak());
  if (!ended_early) charge(std::max((is_slow ? costs.slow_proof : costs.proof) - costs.refuting, 0.0));
  if (verdict.wrong == 0 && options.runs_sharp_tests && declaration.sums == SumCheck::bounded &&
      verdict.strength.pinned < verdict.strength.outputs)
    charge(costs.searching + (costs.sharp * (verdict.failed() ? 1 : 0.5) *
                              (is_slow_to_model(*declaration.accumulator) ? 3 : 1)));
  if (declaration.sums == SumCheck::bit_exact && !ended_early) charge(costs.sharp);
  return verdict;
}

void Budget::report(Verdict& verdict) const {
  if (cut_short_.empty()) return;
  verdict.notes.push_back(fmt::format("the budget of work for one failure ran out, which cut short {}",
                                      join(cut_short_, " and ")));
}

}  // namespace fpconform
