#include "engine/verify/expected_outputs.h"

#include <stdexcept>

#include "framework/float_environment.h"
#include "framework/keys/conversion.h"
#include "operations/operation.h"
#include "references/check/right_code.h"
#include "references/flags/expected_flags.h"

namespace fpconform {
namespace {

// All NaNs count as one value, and the two zeros as two.
bool has_one_value(const Acceptance& set, const Format& format) {
  return set.is_pinned(format) && set.low >= set.high;
}

// Replaces an output by what is nearest to its exact values, and marks where that is one choice of several.
// Returns whether the output changed.
bool choose_output(const Problem& problem, const Declaration& declaration, Outputs& outputs, size_t which,
                   Tensor& open) {
  Tensor& tensor = outputs[which].tensor;
  const std::string& name = tensor.spec().name;
  const Encoding encoding = name == "out" ? problem.out_encoding() : Encoding{&tensor.format()};
  const std::vector<Expectation> expected = expectations(problem, outputs, declaration, name);
  bool changed = false;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const Code code = one_right_code(expected[i], encoding);
    changed = changed || code != tensor.code(i);
    tensor.set_code(i, code);
    open.set_code(i, has_one_value(expected[i].set, tensor.format()) ? 0 : 1);
  }
  return changed;
}

void add_expected_flags(const Problem& problem, const Declaration& declaration,
                        std::vector<Tensor>& tensors) {
  const FlagReference reference = find_operation(problem.op).flags(problem, declaration);
  const Tininess declared = declaration.conversion->tininess;
  const FlagRule rule = reference.under(declared == Tininess::any ? Tininess::after_rounding : declared);
  const FlagRule other = declared == Tininess::any ? reference.under(Tininess::before_rounding) : rule;
  Tensor flags({"flags", &kU8, problem.find_output("out")->shape});
  Tensor open({"flags_open", &kU8, flags.spec().shape});
  for (int64_t i = 0; i < flags.size(); ++i) {
    const ExpectedFlags expected = rule(i).or_else(other(i));
    flags.set_code(i, expected.due);
    open.set_code(i, expected.open);
  }
  tensors.push_back(std::move(flags));
  tensors.push_back(std::move(open));
}

}  // namespace

ExpectedOutputs expected_outputs(const Problem& problem, const Declaration& declared) {
  const DefaultFloatEnvironment environment;
  const Declaration declaration = declared.for_problem(problem);
  Outputs outputs;
  std::vector<Tensor> open;
  for (const TensorSpec& spec : problem.outputs) {
    outputs.push_back({Tensor({spec.name, spec.format, spec.shape})});
    open.emplace_back(TensorSpec{spec.name + "_open", &kU8, spec.shape});
  }
  // One output may depend on another, as a quantizer's codes do on its scales. Each round settles one more.
  for (size_t round = 0; round < outputs.size(); ++round) {
    bool changed = false;
    for (size_t which = 0; which < outputs.size(); ++which)
      changed = choose_output(problem, declaration, outputs, which, open[which]) || changed;
    if (!changed) break;
  }
  if (judge(problem, outputs, declaration, {.runs_sharp_tests = false}).wrong > 0)
    throw std::logic_error("the expected outputs of a " + problem.op + " do not pass its reference");

  ExpectedOutputs expected;
  for (size_t which = 0; which < outputs.size(); ++which) {
    expected.outputs += open[which].size();
    expected.open += std::ranges::count(open[which].bytes(), std::byte{1});
    expected.tensors.push_back(std::move(outputs[which].tensor));
    expected.tensors.push_back(std::move(open[which]));
  }
  if (has_flags(problem, declaration)) add_expected_flags(problem, declaration, expected.tensors);
  return expected;
}

}  // namespace fpconform
