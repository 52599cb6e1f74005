#include "references/matmul/matmul.h"

#include "framework/accumulator.h"
#include "framework/float_environment.h"
#include "framework/keys/matmul.h"
#include "references/matmul/dequantized.h"
#include "references/matmul/fast/tile_expectations.h"
#include "references/matmul/fast/tiling.h"
#include "references/matmul/integer_sums.h"
#include "references/matmul/integers.h"
#include "references/matmul/nested_scales.h"
#include "references/matmul/operand_roundings.h"
#include "references/matmul/replay.h"

namespace fpconform {
namespace {

// Tiles have a price of their own, which many outputs or long sums repay.
bool is_large(const Problem& problem) {
  const TensorSpec& out = problem.outputs.front();
  const int64_t depth = problem.input("a").spec().columns();
  return out.rows() * out.columns() >= 1 << 10 || (out.rows() + out.columns()) * depth >= 1 << 14;
}

enum class Stop : uint8_t { never, at_first_wrong };

void judge_terms(const MatmulItem& item, const Rows& rows, const Rows& columns, OutputCheck& check,
                 Stop stop) {
  const Tile tile(item, rows, columns, Scan::quick);
  TileExpectations expected(tile, Demand::all);
  if (stop == Stop::never) expected.spot_check();
  for (int64_t i = 0; i < tile.height(); ++i) {
    for (int64_t j = 0; j < tile.width(); ++j)
      check(item.output_index(rows[i], columns[j]), expected.expect(i, j),
            [&] { return MatmulTerms(item, {rows[i]}, {columns[j]}).describe(0, 0); });
    if (stop == Stop::at_first_wrong && check.has_failed()) return;
  }
}

// A few outputs refute most of the problems that diagnosis asks about.
void judge_likely_wrong(const Problem& problem, const Output& out, const Declaration& declaration,
                        OutputCheck& check) {
  constexpr int64_t kColumns = 8;
  const TensorSpec& spec = out.tensor.spec();
  const int64_t line = out.likely_wrong / spec.columns();
  const int64_t column = out.likely_wrong % spec.columns();
  judge_terms({problem, line / spec.rows(), declaration}, {line % spec.rows()},
              rows_between(column, std::min(column + kColumns, spec.columns())), check, Stop::at_first_wrong);
}

// With fewer terms, the sharp tests may as well work out their own products, if they are wanted at all.
bool searches_for_suspects(const Problem& problem, const Output& out, const Declaration& declaration) {
  const TensorSpec& spec = out.tensor.spec();
  return declaration.sums == SumCheck::bounded && !out.needs_only_first_wrong &&
         std::min(spec.rows(), spec.columns()) >= 64 &&
         spec.rows() * spec.columns() * problem.input("a").spec().columns() >= 1 << 28;
}

Verdict judge_floats(const Problem& problem, const Output& out, const Declaration& declaration) {
  const Stop stop = out.needs_only_first_wrong ? Stop::at_first_wrong : Stop::never;
  if (stop == Stop::at_first_wrong) {
    OutputCheck glance(out, problem.out_encoding());
    judge_likely_wrong(problem, out, declaration, glance);
    if (glance.has_failed()) return glance.finish();
  }
  const Encoding encoding = problem.out_encoding();
  const std::array replayable{replayable_matmul(problem, declaration)};
  OutputCheck check(out, encoding);
  std::vector<std::optional<Suspects>> found_early(static_cast<size_t>(out.tensor.spec().matrices()));
  for (int64_t index = 0; index < std::ssize(found_early) && !check.is_settled(); ++index) {
    if (!is_large(problem) || out.expectations != nullptr || out.unjudged != nullptr) {
      judge_terms({problem, index, declaration}, rows_between(0, out.tensor.spec().rows()),
                  rows_between(0, out.tensor.spec().columns()), check, stop);
      check.end_matrix(index);
      continue;
    }
    const MatmulItem item(problem, index, declaration);
    std::function<SuspectSearch()> start;
    if (searches_for_suspects(problem, out, declaration))
      start = [&] { return start_suspect_search(*replayable.front()(index), out, index, encoding); };
    found_early[index] = judge_in_tiles({&item, 1}, item, check, start);
    check.end_matrix(index);
  }
  Verdict verdict = check.finish();
  if (wants_sharp_tests(verdict, out, declaration))
    add_sharp_tests(replayable, out, encoding, verdict, found_early);
  return verdict;
}

Verdict judge_by_operands(const Problem& problem, const Output& out, Declaration declaration) {
  if (out.tensor.format().is_integer()) {
    Verdict verdict = judge_integer_sums(problem, out);
    describe_examples(problem, declaration, verdict);
    return verdict;
  }
  const bool has_integer_weights = problem.input("b").format().is_integer();
  const bool lacks_model = has_integer_weights && declaration.sums == SumCheck::bit_exact;
  if (lacks_model) declaration.sums = SumCheck::bounded;
  // The accumulator that a device declares is that of its floats.
  if (has_integer_weights && problem.input("a").format().is_integer()) {
    *declaration.accumulator = {};
    declaration.matmul->products = &kF32;
  }
  Verdict verdict;
  if (may_round_operands(problem, declaration)) {
    verdict = judge_dequantized_matmul(problem, out, declaration);
  } else if (needs_plain_operands(problem)) {
    verdict = judge_floats(with_plain_operands(problem), out, declaration);
  } else {
    verdict = judge_floats(problem, out, declaration);
  }
  if (needs_plain_operands(problem)) describe_examples(problem, declaration, verdict);
  if (lacks_model)
    verdict.why_weak =
        "bit-exact sums are demanded, but scaled integers have no model: they are only within their bound";
  return verdict;
}

}  // namespace

Verdict judge_matmul(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  const DefaultFloatEnvironment environment;
  const Output& out = output(outputs, "out");
  if (!has_nested_scales(problem)) return judge_by_operands(problem, out, declaration);
  Verdict verdict = judge_by_operands(with_plain_scales(problem), out, declaration);
  if (!verdict.failed() || out.expectations != nullptr) return verdict;
  const Verdict fused = judge_by_operands(with_plain_scales(problem, Unnesting::fused), out, declaration);
  return fused.failed() ? verdict : fused;
}

}  // namespace fpconform
