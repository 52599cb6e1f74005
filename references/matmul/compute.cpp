#include "framework/accumulator.h"
#include "framework/error.h"
#include "references/matmul/definition.h"
#include "references/matmul/fast/enclosure.h"
#include "references/matmul/fast/tiling.h"
#include "references/matmul/integer_sums.h"
#include "references/matmul/integers.h"
#include "references/matmul/matmul.h"
#include "references/matmul/model.h"
#include "references/matmul/nested_scales.h"
#include "references/matmul/operand_roundings.h"

namespace fpconform {
namespace {

void compute_plain(const Problem& problem, Tensor& out) {
  const Encoding encoding = problem.out_encoding();
  for (int64_t item = 0; item < out.spec().matrices(); ++item) {
    for_each_piece({problem, item, usual_choices()}, [&](const MatmulTerms& terms) {
      const MatmulEnclosure enclosure(terms);
      for (int64_t i = 0; i < terms.a().rows(); ++i) {
        for (int64_t j = 0; j < terms.b().rows(); ++j) {
          if (!enclosure.is_finite(i, j)) {
            out.set_code(terms.index(i, j), rounded_code(terms.range_of(i, j).nonfinite, encoding));
            continue;
          }
          const std::optional<Rounded> fast = enclosure.rounded(i, j);
          const Rounded exact = fast ? *fast : round_matmul_output(terms, i, j);
          out.set_code(terms.index(i, j), accept_finite(exact, encoding).some_code(out.format()));
        }
      }
    });
  }
}

}  // namespace

void for_each_modelled_output(const Problem& problem, const Declaration& declaration,
                              const std::function<void(int64_t row, int64_t column, Code code)>& visit) {
  const TensorSpec& out = problem.outputs.front();
  for (int64_t item = 0; item < out.matrices(); ++item) {
    for_each_piece({problem, item, declaration}, [&](const MatmulTerms& terms) {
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
