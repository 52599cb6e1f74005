#include "references/matmul/rounded_operands.h"

#include <mutex>

#include "references/check/builders.h"
#include "references/matmul/float_sums.h"
#include "references/matmul/operand_roundings.h"

namespace fpconform {
namespace {

// Returns the problem of a region that has one row.
Problem problem_of_row(const Problem& problem, int64_t matrix, const Region& region) {
  const TensorSpec& out = *problem.find_output("out");
  const int64_t row = (matrix * out.rows()) + region.rows.front();
  const int64_t left = region.columns.front();
  Subproblem part(problem, problem.op, "");
  part.give(out, {1, region.width()}, {0});
  const auto take_operand = [&](const std::string& name, int64_t first, int64_t count) {
    const TensorSpec& data = problem.input(name).spec();
    part.take(problem.input(name), name, {count, data.columns()},
              consecutive_rows(first, count, data.columns()));
    for (const char* kind : {"scale_", "zero_", "offset_"}) {
      const Tensor* const groups = problem.find_input(kind + name);
      if (groups == nullptr) continue;
      const Block block = problem.block("block_" + name);
      RowStarts starts = rows_between(first, first + count);
      for (int64_t& start : starts) start = block.scale_index(data, start, 0);
      part.take(*groups, kind + name, {count, ceil_div(data.columns(), block.columns)}, std::move(starts));
      part.problem.attributes["block_" + name] = Block{1, block.columns}.text();
    }
  };
  take_operand("a", row, 1);
  take_operand("b", (matrix * out.columns()) + left, region.width());
  if (const Tensor* const c = problem.find_input("c"))
    part.take(*c, "c", {1, region.width()}, {(row * out.columns()) + left});
  if (const Tensor* const bias = problem.find_input("bias"))
    part.take(*bias, "bias", {region.width()}, {left});
  for (const char* name : {"alpha", "scale_out"}) part.share(name);
  return std::move(part.problem);
}

// Each way of rounding the operands makes an ordinary matmul, and an output may be right for any of them.
struct RoundedMatmuls {
  // The ways are those of `whole`, and they are applied to `problem`, which is some or all of it.
  RoundedMatmuls(const Problem& whole, const Problem& problem, const Declaration& declaration)
      : problems(ways_to_round(whole, problem, declaration)), any(any_of(alternatives(declaration))) {}

  std::vector<OutputReference> alternatives(const Declaration& declaration) const {
    // Rows that are equal after one rounding need not be equal after another.
    const SumMethod method = problems.size() == 1 ? SumMethod::bracketed_by_class : SumMethod::bracketed;
    std::vector<OutputReference> each;
    each.reserve(problems.size());
    for (const Problem& rounded : problems) each.push_back(float_sums(rounded, declaration, method));
    return each;
  }

  std::vector<Problem> problems;
  OutputReference any;
};

// A glance rounds only the rows that it needs.
class GlanceAtRoundedOperands final : public Expectations {
 public:
  GlanceAtRoundedOperands(const Problem& whole, int64_t matrix, const Region& region,
                          const Declaration& declaration)
      : matmuls_(whole, problem_of_row(whole, matrix, region), declaration),
        all_{{0}, rows_between(0, region.width())},
        expected_(matmuls_.any.expect(0, all_, {.every_set = true, .is_glance = true})) {}

  Expectation expect(int64_t i, int64_t j) override { return expected_->expect(i, j); }

 private:
  RoundedMatmuls matmuls_;
  Region all_;
  std::unique_ptr<Expectations> expected_;
};

// Rounding whole operands is dear, and a glance may make it needless. So it waits for its first use.
class RoundedOnDemand {
 public:
  RoundedOnDemand(const Problem& problem, Declaration declaration)
      : problem_(problem), declaration_(std::move(declaration)) {}

  const OutputReference& any() {
    std::call_once(is_rounded_,
                   [&] { matmuls_ = std::make_unique<RoundedMatmuls>(problem_, problem_, declaration_); });
    return matmuls_->any;
  }

  std::unique_ptr<Expectations> expect(int64_t matrix, const Region& region, const Needs& needs) {
    if (!needs.is_glance) return any().expect(matrix, region, needs);
    return std::make_unique<GlanceAtRoundedOperands>(problem_, matrix, region, declaration_);
  }

 private:
  const Problem& problem_;
  Declaration declaration_;
  std::once_flag is_rounded_;
  std::unique_ptr<RoundedMatmuls> matmuls_;
};

}  // namespace

OutputReference sums_of_rounded_operands(const Problem& problem, const Declaration& declaration) {
  const auto rounded = std::make_shared<RoundedOnDemand>(problem, declaration);
  OutputReference out(*problem.find_output("out"), problem.out_encoding());
  out.for_each_tile = [rounded](const TileVisit& visit) { rounded->any().for_each_tile(visit); };
  out.tiles_per_task = matmul_tiles_per_task(problem);
  out.expect = std::bind_front(&RoundedOnDemand::expect, rounded);
  out.replays = [rounded] { return rounded->any().replays(); };
  return out;
}

}  // namespace fpconform
