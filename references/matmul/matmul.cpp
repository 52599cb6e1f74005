// Chooses the reference of a matmul by its operands.

#include "references/matmul/matmul.h"

#include "framework/accumulator.h"
#include "framework/keys/matmul.h"
#include "references/matmul/activation_sums.h"
#include "references/matmul/float_sums.h"
#include "references/matmul/integer_sums.h"
#include "references/matmul/integers.h"
#include "references/matmul/nested_scales.h"
#include "references/matmul/operand_roundings.h"
#include "references/matmul/rounded_operands.h"
#include "references/matmul/terms.h"

namespace fpconform {
namespace {

void add_matmul_output(const Problem& problem, const Declaration& declared, Way& way) {
  const Declaration declaration = for_operands_of(problem, declared);
  const bool has_integer_weights = problem.input("b").format().is_integer();
  if (problem.find_output("out")->format->is_integer()) {
    way.outputs = {integer_sums(problem)};
  } else if (declaration.matmul->activations.apply_to(problem)) {
    way.lacks_model = "quantized activations have no model";
    way.is_replayed_without_model = true;
    way.outputs = {sums_of_quantized_activations(problem, declaration)};
  } else {
    const bool is_rounded = may_round_operands(problem, declaration);
    // The models of matrix units do not say how weights reach them.
    if (is_rounded) way.lacks_model = "weights that may be rounded have no model";
    if (has_integer_weights) way.lacks_model = "scaled integers have no model";
    way.is_replayed_without_model = has_integer_weights;
    const Declaration sums = way.lacks_model.empty() ? declaration : without_model(declaration);
    if (is_rounded) {
      way.outputs = {sums_of_rounded_operands(problem, sums)};
    } else {
      const Problem& plain = needs_plain_operands(problem) ? way.keep(with_plain_operands(problem)) : problem;
      way.outputs = {float_sums(plain, sums, quickest_method(plain))};
    }
  }
  // An example shows the operands as the kernel got them.
  way.outputs.front().describe = [&problem, &declared](int64_t index) {
    const TensorSpec& out = *problem.find_output("out");
    const Shape at = coordinates({out.matrices(), out.rows(), out.columns()}, index);
    return MatmulTerms({problem, at[0], declared}, {at[1]}, {at[2]}).describe(0, 0);
  };
}

}  // namespace

Declaration for_operands_of(const Problem& problem, Declaration declaration) {
  if (problem.input("a").format().is_integer() && problem.input("b").format().is_integer()) {
    *declaration.accumulator = {};
    declaration.matmul->products = &kF32;
  }
  return declaration;
}

Declaration without_model(Declaration declaration) {
  if (declaration.sums == SumCheck::bit_exact) declaration.sums = SumCheck::bounded;
  return declaration;
}

Reference matmul_reference(const Problem& problem, const Outputs& /*outputs*/,
                           const Declaration& declaration) {
  constexpr std::array kUnnestings{Unnesting::in_two_steps, Unnesting::fused};
  const bool is_nested = has_nested_scales(problem);
  return {.ways = is_nested ? kUnnestings.size() : 1, .way = [&, is_nested, kUnnestings](size_t number) {
            Way way;
            add_matmul_output(
                is_nested ? way.keep(with_plain_scales(problem, kUnnestings.at(number))) : problem,
                declaration, way);
            return way;
          }};
}

}  // namespace fpconform
