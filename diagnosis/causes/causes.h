#pragma once

// Known explanations of wrong outputs. Each says what the kernel would have given had it made one mistake,
// and fits only if that is what it gave, in every output. docs/diagnosis.md lists them.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "diagnosis/budget.h"
#include "diagnosis/measure/measure.h"
#include "framework/result.h"
#include "references/subproblem.h"

namespace fpconform {

// Wrong outputs, with the means to try an explanation on them.
class Failure {
 public:
  // Its work is taken from `shared`, or without that from a budget of its own. `known` spares it a verdict.
  Failure(const Problem& failed, Outputs got, Declaration declared, Budget* shared = nullptr,
          const Verdict* known = nullptr);
  Failure(const Failure&) = delete;
  Failure& operator=(const Failure&) = delete;
  ~Failure() = default;

  // True if the outputs are right for this other question, and that says about as much.
  bool is_right_for(const Problem& other) const;
  bool is_right_for(const Problem& other, const Outputs& relabelled) const;
  // The same under a looser promise, which need only refuse zeros.
  bool is_right_under(const Declaration& other) const;
  // True if `out` is what `rounding` makes of the exact values.
  bool is_rounded_by(const std::function<Code(double exact)>& rounding) const;

  const Signature& signature() const;
  const Tensor& out() const { return output(outputs, "out").tensor; }
  bool is_wrong(int64_t i) const {
    return !expected[static_cast<size_t>(i)].set.contains(out().format(), out().code(i));
  }

  bool out_is_right() const { return wrong_in_out_ == 0; }
  // True if every output that is being judged is NaN, and that is no evidence.
  bool fits_any_nan() const;
  Budget& budget() const { return shared_budget_ == nullptr ? own_budget_ : *shared_budget_; }

  const Problem& problem;
  Outputs outputs;
  Declaration declaration;
  // Explanations are held to the sharp tests only if the outputs failed by those.
  CheckOptions options{.stops_at_first_wrong = true};
  std::vector<Expectation> expected;  // of `out`
  Verdict verdict;
  bool only_out_is_wrong = false;
  // Outputs that are all NaN fit any mistake that brings a NaN. They count only for a cause that other
  // outputs have shown.
  bool nans_are_evidence = false;
  // False where advice that has passed the sharp tests decides among the causes that go by size.
  bool tries_sizes = true;
  Costs costs;

  Measurement& measurement();

 private:
  Budget* shared_budget_;
  mutable Budget own_budget_;
  int64_t wrong_in_out_ = 0;
  std::vector<Expectation> expected_scales_;
  std::optional<Measurement> measurement_;
};

// A sentence if it fits.
using Explanation = std::optional<std::string>;

// When an explanation gets its turn, and so its part of the budget.
enum class Turn : uint8_t {
  common,
  search,       // it tries dozens of variants, each of them a rare mistake
  last_resort,  // it would fit many other mistakes too, so it is tried only if none of those does
};

struct Explainer {
  std::string_view id;
  Explanation (*explain)(const Failure& failure);
  Turn turn = Turn::common;
};

// Each gives those that apply to the problem. The first two serve all operations, and the others one each.
using Explainers = std::span<const Explainer>(const Problem& problem);
Explainers explainers_of_outputs;
Explainers explainers_of_inputs;
Explainers explainers_of_convert;
Explainers explainers_of_elementwise;
Explainers explainers_of_matmul;
Explainers explainers_of_attention;
Explainers explainers_of_quantize;
// For problems with integer operands, and for those with index tensors.
Explainers explainers_of_integers;
Explainers explainers_of_indices;

// The piece with the most wrong outputs, if the operation has pieces.
std::optional<Subproblem> worst_piece(const Failure& failure);

// How many ways through its steps a fused quantizer may take, each of which a failing verdict tries. It is 0
// for other operations.
int fused_ways(const Problem& problem, const Declaration& declaration);

// For operations that use an accumulator.
Explanation never_promoted(const Failure& failure);

// The explanations that fit in every output, or else in the area of the wrong ones, or else the measured
// accounts. Of those in `among`, if it names any.
std::vector<Cause> causes_of(Failure& failure, const std::vector<std::string>& among = {});

// True of a cause which says only that the errors are within the bound of another declaration.
bool goes_by_size(std::string_view id);

// True if the cause is that some terms of the sums are left out or counted wrongly.
bool miscounts_terms(const Cause& cause);

// True of a known mistake. It says what each output is, so it can be tried on any problem.
bool predicts_outputs(const Cause& cause);

// True of a measured cause that has a number of its own for each row, column or block.
bool is_general(std::string_view id);

// The cause that the symptoms show by themselves, such as a crash.
std::optional<Cause> evident_cause(const Verdict& verdict);

// The one that fits, or what can be said if none or several do.
Cause sole_cause(std::vector<Cause> causes);

}  // namespace fpconform
