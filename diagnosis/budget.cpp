#include "diagnosis/budget.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "diagnosis/causes/causes.h"
#include "framework/accumulator.h"
#include "framework/device_units.h"
#include "operations/operation.h"
#include "references/units/matrix_units.h"

namespace fpconform {
namespace {

constexpr double kFixedWork = 1e9;
constexpr double kPassesOfWork = 2;

// These rates were measured on the references. They need only be right within a factor of about two.
constexpr double kWorkOfCall = 1e4;
constexpr double kWorkOfOutput = 20;
constexpr double kWorkOfSlowOutput = 90;
constexpr double kWorkOfMeasuredOutput = 150;
constexpr double kWorkOfCopiedInput = 0.5;
constexpr double kWorkOfMatmulInput = 1.5;
constexpr double kWorkOfMatmulTerm = 0.06;
constexpr double kWorkOfSlowTerm = 1;
constexpr double kWorkOfAttentionInput = 4;
constexpr double kWorkOfAttentionTerm = 0.6;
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

// The products behind one output. Those of attention are its keys.
double terms_of_output(const Problem& problem, const Signature& signature) {
  const TensorSpec& last = signature.operands_of(problem).back()->spec();
  if (!signature.sums_along_k()) return static_cast<double>(last.rows());
  // A token's result may be the sum over several experts.
  const Tensor* const experts = problem.find_input("experts");
  const TensorSpec& out = *problem.find_output("out");
  const int64_t sums = experts == nullptr ? 1 : experts->size() * out.columns() / out.size();
  return static_cast<double>(last.columns() * sums);
}

Costs costs_of_one_piece(const Problem& problem, const Declaration& declaration) {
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
  const double slow = proof + (is_matmul ? terms * kWorkOfSlowTerm : 0);
  const bool is_wide =
      contains(std::array{OperandKind::wide, OperandKind::sixteen_bit}, operand_kind(problem));
  const double sharp =
      std::min(terms, kMostReplayedTerms) * (is_wide ? kWorkOfWideReplayedTerm : kWorkOfReplayedTerm);
  const double examining = slow + (outputs * kWorkOfMeasuredOutput);
  // Experts whose results are added up are all worked out before any output is looked at.
  if (operation.subproblems != nullptr) return {slow, slow, slow, sharp, examining};
  return {reading, proof, slow, sharp, examining};
}

bool is_slow_to_model(const Accumulator& accumulator) {
  const MatrixUnit* const unit = find_unit(accumulator.name);
  return accumulator.format != &kF32 || (unit != nullptr && unit->engine != Engine::nvidia);
}

}  // namespace

Costs costs_of(const Problem& problem, const Declaration& declaration) {
  Costs all;
  if (ForEachSubproblem* const pieces = find_operation(problem.op).subproblems) {
    pieces(problem, [&](const Subproblem& piece) {
      const Costs own = costs_of_one_piece(piece.problem, declaration);
      all = {std::max(all.refuting, own.refuting), all.proof + own.proof, all.slow_proof + own.slow_proof,
             all.sharp + own.sharp, all.examining + own.examining};
      return true;
    });
  }
  if (all.proof == 0) all = costs_of_one_piece(problem, declaration);
  // Most explanations copy the problem to change it.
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
  if (!spend(costs.refuting)) return std::nullopt;
  Verdict verdict = judge(problem, outputs, declaration, options);
  // How far a verdict went beyond its first row depends on the number of threads, so that is not asked.
  const bool ended_early =
      verdict.wrong > 0 && verdict.strength.outputs <= problem.find_output("out")->columns();
  const bool is_slow = options.ignored != nullptr || (verdict.wrong == 0 && verdict.is_weak());
  if (!ended_early) charge(std::max((is_slow ? costs.slow_proof : costs.proof) - costs.refuting, 0.0));
  if (verdict.wrong == 0 && options.runs_sharp_tests && declaration.sums == SumCheck::bounded &&
      verdict.strength.pinned < verdict.strength.outputs)
    charge(costs.sharp * (verdict.failed() ? 1 : 0.5) * (is_slow_to_model(*declaration.accumulator) ? 3 : 1));
  if (declaration.sums == SumCheck::bit_exact && !ended_early) charge(costs.sharp);
  return verdict;
}

void Budget::report(Verdict& verdict) const {
  if (cut_short_.empty()) return;
  verdict.notes.push_back(fmt::format("the budget of work for one failure ran out, which cut short {}",
                                      join(cut_short_, " and ")));
}

}  // namespace fpconform
