#include "references/matmul/dequantized.h"

#include "references/matmul/expectations.h"
#include "references/matmul/operand_roundings.h"
#include "references/matmul/replay.h"
#include "references/numerics/output_check.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// Widens the expectations of some rows, or sets them if there are none yet.
void add_expectations(const MatmulItem& item, const Rows& rows, std::vector<Expectation>& expected) {
  const int64_t n = item.stored_b().rows();
  const int64_t step = std::max<int64_t>((1 << 20) / item.depth(), 1);
  const bool is_first = expected.empty();
  expected.resize(rows.size() * static_cast<size_t>(n));
  for (int64_t first = 0; first < n; first += step) {
    const MatmulTerms terms(item, rows, rows_between(first, std::min(n, first + step)));
    MatmulExpectations expect(terms);
    for (int64_t i = 0; i < terms.a().rows(); ++i) {
      for (int64_t j = 0; j < terms.b().rows(); ++j) {
        Expectation& all = expected[(i * n) + first + j];
        const Expectation own = expect(i, j);
        all = is_first ? own : all.or_else(own);
      }
    }
  }
}

// One output refutes most of the problems that diagnosis asks about.
Verdict judge_likely_wrong_alone(const Problem& problem, const Output& out, const Declaration& declaration) {
  const TensorSpec& spec = out.tensor.spec();
  const int64_t line = out.likely_wrong / spec.columns();
  const int64_t column = out.likely_wrong % spec.columns();
  const int64_t item = line / spec.rows();
  std::optional<Expectation> expected;
  for (const Problem& way : ways_to_round(problem, declaration, (item * spec.columns()) + column)) {
    const MatmulTerms terms({way, item, declaration}, {line % spec.rows()}, {column});
    const Expectation own = MatmulExpectations(terms)(0, 0);
    expected = expected ? expected->or_else(own) : own;
  }
  OutputCheck check(out, problem.out_encoding());
  if (expected) check.add(out.likely_wrong, *expected);
  return check.finish();
}

}  // namespace

Verdict judge_dequantized_matmul(const Problem& problem, const Output& out, const Declaration& declaration) {
  constexpr int64_t kRowsAtOnce = 128;
  // The models of matrix units do not say how weights reach them.
  Declaration bounded = declaration;
  bounded.sums = SumCheck::bounded;
  if (out.needs_only_first_wrong) {
    if (Verdict glance = judge_likely_wrong_alone(problem, out, bounded); glance.failed()) return glance;
  }
  const std::vector<Problem> ways = ways_to_round(problem, declaration);

  const TensorSpec& spec = out.tensor.spec();
  const int64_t n = spec.columns();
  OutputCheck check(out, problem.out_encoding());
  for (int64_t item = 0; item < spec.matrices(); ++item) {
    const MatmulItem stored(problem, item, bounded);
    for (int64_t top = 0; top < spec.rows(); top += kRowsAtOnce) {
      std::vector<Expectation> expected;
      for (const Problem& way : ways)
        add_expectations({way, item, bounded}, rows_between(top, std::min(spec.rows(), top + kRowsAtOnce)),
                         expected);
      for (int64_t at = 0; at < std::ssize(expected); ++at) {
        check(stored.output_index(top, at), expected[at],
              [&] { return MatmulTerms(stored, {top + (at / n)}, {at % n}).describe(0, 0); });
      }
    }
  }
  Verdict verdict = check.finish();
  if (wants_sharp_tests(verdict, out, declaration)) {
    std::vector<ReplayableMatrices> replayable;
    replayable.reserve(ways.size());
    for (const Problem& way : ways) replayable.push_back(replayable_matmul(way, declaration));
    add_sharp_tests(replayable, out, problem.out_encoding(), verdict);
  }
  if (declaration.sums == SumCheck::bit_exact)
    verdict.why_weak =
        "bit-exact sums are demanded, but weights that may be rounded have no model: they are only within "
        "their bound";
  return verdict;
}

}  // namespace fpconform
