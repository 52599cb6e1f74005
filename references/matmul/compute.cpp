// Computes the outputs of a matmul, for callers that want one answer and not a set: the exact value rounded
// once, or the bits of a modelled unit.

#include "framework/accumulator.h"
#include "framework/error.h"
#include "references/matmul/definition.h"
#include "references/matmul/fast/float64_sums.h"
#include "references/matmul/fast/tiling.h"
#include "references/matmul/integer_sums.h"
#include "references/matmul/integers.h"
#include "references/matmul/matmul.h"
#include "references/matmul/model.h"
#include "references/matmul/nested_scales.h"
#include "references/matmul/operand_roundings.h"

namespace fpconform {
namespace {

Code exact_code(const MatmulTerms& terms, const SumOfTerms& products, int64_t i, int64_t j) {
  const Encoding& encoding = terms.encoding();
  const Addends addends = terms.addends(i, j);
  if (!terms.has_finite_terms(products, addends))
    return rounded_code(terms.range_of(i, j).nonfinite, encoding);
  const SumOfTerms sum = terms.with_epilogue(products, addends);
  // Terms that span at most 52 bits add up exactly.
  const double error = leading_bit(sum.weight) < sum.lowest + 52 ? 0 : terms.float64_error_of(sum.weight);
  const Rounded low = round_unbounded(sum.value - error, *encoding.format, encoding.rounding);
  const Rounded high = round_unbounded(sum.value + error, *encoding.format, encoding.rounding);
  return accept_finite(low == high ? low : round_matmul_output(terms, i, j), encoding)
      .some_code(*encoding.format);
}

void compute_plain(const Problem& problem, Tensor& out) {
  for (int64_t item = 0; item < out.spec().matrices(); ++item) {
    for_each_decoded_tile({problem, item, usual_choices()}, [&](const MatmulTerms& terms) {
      const DenseProducts products(terms);
      for (int64_t i = 0; i < terms.a().rows(); ++i) {
        for (int64_t j = 0; j < terms.b().rows(); ++j)
          out.set_code(terms.index(i, j), exact_code(terms, products.terms(i, j), i, j));
      }
    });
  }
}

}  // namespace

void for_each_modelled_output(const Problem& problem, const Declaration& declaration,
                              const std::function<void(int64_t row, int64_t column, Code code)>& visit) {
  const TensorSpec& out = problem.outputs.front();
  for (int64_t item = 0; item < out.matrices(); ++item) {
    for_each_decoded_tile({problem, item, declaration}, [&](const MatmulTerms& terms) {
      const std::vector<double> values = MatmulModel(terms, *declaration.accumulator).outputs();
      auto value = values.begin();
      for (int64_t i = 0; i < terms.a().rows(); ++i) {
        for (int64_t j = 0; j < terms.b().rows(); ++j)
          visit((item * out.rows()) + terms.a().stored_row(i), terms.b().stored_row(j),
                rounded_code(*value++, terms.encoding()));
      }
    });
  }
}

void compute_matmul_on_model(const Problem& problem, const Declaration& declaration, Outputs& outputs) {
  check_modelled(declaration);
  if (problem.input("b").format().kind != FormatKind::floating || problem.input("a").format().is_integer())
    throw UsageError("integers and 4-bit weights have no bit-exact model");
  Tensor& out = output(outputs, "out").tensor;
  for_each_modelled_output(problem, declaration, [&](int64_t row, int64_t column, Code code) {
    out.set_code((row * out.spec().columns()) + column, code);
  });
}

void compute_matmul(const Problem& problem, Outputs& outputs) {
  Tensor& out = output(outputs, "out").tensor;
  if (out.format().is_integer()) return compute_integer_sums(problem, out);
  if (needs_plain_operands(problem)) return compute_plain(with_plain_operands(problem), out);
  if (has_nested_scales(problem)) return compute_plain(with_plain_weights(with_plain_scales(problem)), out);
  if (problem.input("b").format().is_codebook()) return compute_plain(with_plain_weights(problem), out);
  compute_plain(problem, out);
}

}  // namespace fpconform
