#include "references/matmul/dequantized.h"

#include "references/matmul/fast/tile_expectations.h"
#include "references/matmul/fast/tiling.h"
#include "references/matmul/operand_roundings.h"
#include "references/matmul/replay.h"
#include "references/numerics/output_check.h"
#include "references/numerics/rounding.h"
#include "references/subproblem.h"

namespace fpconform {
namespace {

// In the order of the outputs, which a list of expectations needs.
void judge_in_order(std::span<const MatmulItem> ways, const MatmulItem& shown, OutputCheck& check) {
  constexpr int64_t kRowsAtOnce = 128;
  const int64_t m = shown.stored_a().rows();
  const int64_t n = shown.stored_b().rows();
  for (int64_t top = 0; top < m && !check.is_settled(); top += kRowsAtOnce) {
    const Rows rows = rows_between(top, std::min(m, top + kRowsAtOnce));
    std::vector<Expectation> expected(rows.size() * static_cast<size_t>(n));
    for (const MatmulItem& way : ways) {
      const int64_t step = std::max<int64_t>((1 << 20) / way.depth(), 1);
      for (int64_t first = 0; first < n; first += step) {
        const Tile tile(way, rows, rows_between(first, std::min(n, first + step)), Scan::quick);
        TileExpectations sets(tile, Demand::all);
        for (int64_t at = 0, width = tile.width(); at < std::ssize(rows) * width; ++at) {
          Expectation& all = expected[(at / width * n) + first + (at % width)];
          const Expectation own = sets.expect(at / width, at % width);
          all = &way == ways.data() ? own : all.or_else(own);
        }
      }
    }
    for (int64_t at = 0; at < std::ssize(expected); ++at) {
      check(shown.output_index(top, at), expected[at],
            [&] { return MatmulTerms(shown, {top + (at / n)}, {at % n}).describe(0, 0); });
    }
  }
}

// The problem of one output. `line` counts on through the batch.
Problem one_output_of(const Problem& problem, int64_t line, int64_t column) {
  const TensorSpec& out = *problem.find_output("out");
  Subproblem piece(problem, problem.op, "");
  piece.give(out, {1, 1}, {0});
  for (const auto& [name, row] :
       {std::pair{std::string("a"), line}, {"b", (line / out.rows() * out.columns()) + column}}) {
    const TensorSpec& data = problem.input(name).spec();
    piece.take(problem.input(name), name, {1, data.columns()}, {row * data.columns()});
    for (const char* kind : {"scale_", "zero_", "offset_"}) {
      const Tensor* const groups = problem.find_input(kind + name);
      if (groups == nullptr) continue;
      const Block block = problem.block("block_" + name);
      piece.take(*groups, kind + name, {1, ceil_div(data.columns(), block.columns)},
                 {block.scale_index(data, row, 0)});
    }
  }
  if (const Tensor* const c = problem.find_input("c"))
    piece.take(*c, "c", {1, 1}, {(line * out.columns()) + column});
  if (const Tensor* const bias = problem.find_input("bias")) piece.take(*bias, "bias", {1}, {column});
  for (const char* name : {"alpha", "scale_out"}) piece.share(name);
  return std::move(piece.problem);
}

// One output refutes most of the problems that diagnosis asks about.
Verdict judge_likely_wrong_alone(const Problem& problem, const Output& out, const Declaration& declaration) {
  const TensorSpec& spec = out.tensor.spec();
  const int64_t line = out.likely_wrong / spec.columns();
  const int64_t column = out.likely_wrong % spec.columns();
  std::optional<Expectation> expected;
  for (const Problem& way : ways_to_round(problem, one_output_of(problem, line, column), declaration)) {
    const MatmulItem item(way, 0, declaration);
    const Tile tile(item, {0}, {0}, Scan::quick);
    const Expectation own = TileExpectations(tile, Demand::all).expect(0, 0);
    expected = expected ? expected->or_else(own) : own;
  }
  OutputCheck check(out, problem.out_encoding());
  if (expected) check.add(out.likely_wrong, *expected);
  return check.finish();
}

}  // namespace

Verdict judge_dequantized_matmul(const Problem& problem, const Output& out, const Declaration& declaration) {
  // The models of matrix units do not say how weights reach them.
  Declaration bounded = declaration;
  bounded.sums = SumCheck::bounded;
  if (out.needs_only_first_wrong) {
    if (Verdict glance = judge_likely_wrong_alone(problem, out, bounded); glance.failed()) return glance;
  }
  const std::vector<Problem> ways = ways_to_round(problem, problem, declaration);

  OutputCheck check(out, problem.out_encoding());
  for (int64_t index = 0; index < out.tensor.spec().matrices() && !check.is_settled(); ++index) {
    std::vector<MatmulItem> items;
    items.reserve(ways.size());
    for (const Problem& way : ways) items.emplace_back(way, index, bounded);
    const MatmulItem shown(problem, index, bounded);
    if (out.expectations == nullptr) {
      judge_in_tiles(items, shown, check);
    } else {
      judge_in_order(items, shown, check);
    }
    check.end_matrix(index);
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
