#include "references/matmul/flags.h"

#include "references/flags/unit_flags.h"
#include "references/matmul/fast/tiling.h"
#include "references/matmul/matmul.h"
#include "references/matmul/model.h"

namespace fpconform {
namespace {

std::string why_matmul_has_no_flags(const Problem& problem, const Declaration& declaration) {
  if (declaration.sums != SumCheck::bit_exact) return "only bit-exact sums have flags";
  for (const char* name : {"a", "b"}) {
    if (problem.input(name).format().kind != FormatKind::floating) return "only sums of floats have flags";
  }
  const Way way = matmul_reference(problem, {}, declaration).way(0);
  if (!way.lacks_model.empty()) return std::string(way.lacks_model);
  const Accumulator& unit = *declaration.accumulator;
  if (unit.design.engine != Engine::fused) return "the model of " + unit.name + " has no flags";
  const MatmulTerms first_output({problem, 0, declaration}, {0}, {0});
  return MatmulModel(first_output, unit).is_one_chain()
             ? ""
             : "f32 steps outside the unit take part in the outputs";
}

// Rows count on through the batch.
std::vector<NanOperands> nans_of_rows(const Tensor& operand) {
  const int64_t depth = operand.spec().columns();
  std::vector<NanOperands> rows(static_cast<size_t>(operand.size() / depth));
  for (int64_t i = 0; i < operand.size(); ++i) rows[i / depth].add(operand.format(), operand.code(i));
  return rows;
}

std::vector<ExpectedFlags> flags_of_outputs(const Problem& problem, const Declaration& declaration,
                                            Tininess tininess) {
  const Accumulator& unit = *declaration.accumulator;
  const TensorSpec& out = *problem.find_output("out");
  const Tensor* const c = problem.find_input("c");
  const std::vector<NanOperands> of_a = nans_of_rows(problem.input("a"));
  const std::vector<NanOperands> of_b = nans_of_rows(problem.input("b"));
  std::vector<ExpectedFlags> flags(static_cast<size_t>(out.size()));
  for (int64_t item = 0; item < out.matrices(); ++item) {
    for_each_decoded_tile({problem, item, declaration}, [&](const MatmulTerms& terms) {
      const MatmulModel model(terms, unit);
      const auto expect = [&](int64_t i, int64_t j) {
        NanOperands nans = of_a[(item * out.rows()) + terms.a().stored_row(i)];
        nans.add(of_b[(item * out.columns()) + terms.b().stored_row(j)]);
        if (c != nullptr) nans.add(c->format(), c->code(terms.index(i, j)));
        UnitEvents events;
        const double sum = model.output(i, j, &events);
        // Where c or the output has another format than the sum, a conversion comes before or after the unit.
        // A kernel may or may not count its flags.
        const ExpectedFlags around = rounding_flags(terms.addends(i, j)[0], {unit.format}, tininess) |
                                     rounding_flags(sum, terms.encoding(), tininess);
        return nans.flags_with(events, unit, tininess) | around.or_else({});
      };
      for (int64_t i = 0; i < terms.a().rows(); ++i) {
        for (int64_t j = 0; j < terms.b().rows(); ++j) flags[terms.index(i, j)] = expect(i, j);
      }
    });
  }
  return flags;
}

}  // namespace

FlagReference matmul_flags(const Problem& problem, const Declaration& declaration) {
  if (std::string why = why_matmul_has_no_flags(problem, declaration); !why.empty())
    return {.why_none = std::move(why)};
  return {[&problem, &declaration](Tininess tininess) -> FlagRule {
    return [flags = flags_of_outputs(problem, declaration, tininess)](int64_t index) { return flags[index]; };
  }};
}

}  // namespace fpconform
