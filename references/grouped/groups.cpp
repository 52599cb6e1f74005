// The matmuls of which a grouped one consists.

#include "framework/float_environment.h"
#include "references/grouped/combined.h"
#include "references/grouped/grouped.h"
#include "references/matmul/item.h"
#include "references/matmul/matmul.h"

namespace fpconform {
namespace {

constexpr int64_t kNoExpert = -1;

// Rows count on through the leading axes.
struct ExpertRows {
  int64_t expert;
  Rows of_a;
  Rows of_out;
  int64_t first_k = 0;
  int64_t end_k = 0;
};

std::vector<ExpertRows> routed_rows(const Problem& problem, const Tensor& experts) {
  const int64_t depth = problem.input("a").spec().columns();
  const int64_t slots_of_row = experts.size() / (problem.input("a").size() / depth);
  std::map<int64_t, ExpertRows> by_expert;
  int64_t slot = 0;
  for (const int64_t expert : integers_of(experts)) {
    // In a list with one expert for each row, -1 marks padding.
    if (expert != kNoExpert || experts.spec().shape.size() > 1) {
      ExpertRows& rows =
          by_expert.try_emplace(expert, ExpertRows{.expert = expert, .end_k = depth}).first->second;
      rows.of_a.push_back(slot / slots_of_row);
      rows.of_out.push_back(slot);
    }
    ++slot;
  }
  std::vector<ExpertRows> all;
  all.reserve(by_expert.size());
  for (auto& [expert, rows] : by_expert) all.push_back(std::move(rows));
  return all;
}

std::vector<ExpertRows> rows_of_experts(const Problem& problem) {
  if (const Tensor* const experts = problem.find_input("experts")) return routed_rows(problem, *experts);
  const int64_t m = problem.input("a").spec().rows();
  const int64_t depth = problem.input("a").spec().columns();
  const Tensor* const counts = problem.find_input("counts");
  const Tensor* const k_offsets = problem.find_input("k_offsets");
  const Tensor* ends = counts == nullptr ? k_offsets : counts;
  if (ends == nullptr) ends = &problem.input("offsets");
  std::vector<ExpertRows> all;
  for (int64_t group = 0, first = 0; group < ends->size(); ++group) {
    const int64_t end = integer_value(kI32, ends->code(group));
    const Rows rows =
        counts == nullptr ? rows_between(first, end) : rows_between(group * m, (group * m) + end);
    if (k_offsets != nullptr) {
      all.push_back({group, rows_between(0, m), rows_between(group * m, (group + 1) * m), first, end});
    } else if (!rows.empty()) {
      all.push_back({group, rows, rows, 0, depth});
    }
    first = end;
  }
  return all;
}

RowStarts starts_of(const Rows& rows, int64_t length, int64_t first_column = 0) {
  RowStarts starts = rows;
  for (int64_t& start : starts) start = (start * length) + first_column;
  return starts;
}

// With its scales, which the piece has row by row.
void take_operand(Subproblem& piece, const Problem& whole, const std::string& name, const Rows& rows,
                  const ExpertRows& group) {
  const Tensor& data = whole.input(name);
  const int64_t depth = group.end_k - group.first_k;
  piece.take(data, name, {std::ssize(rows), depth}, starts_of(rows, data.spec().columns(), group.first_k));
  for (const char* kind : {"scale_", "zero_", "offset_"}) {
    const Tensor* const scales = whole.find_input(kind + name);
    if (scales == nullptr) continue;
    const Block block = whole.block("block_" + name);
    // Groups along K share their rows, and may each have a scale for them.
    const int64_t skipped =
        scales->spec().matrices() > data.spec().matrices() ? group.expert * data.spec().rows() : 0;
    RowStarts starts;
    for (const int64_t row : rows)
      starts.push_back(block.scale_index(data.spec(), skipped + row, group.first_k));
    piece.take(*scales, kind + name, {std::ssize(rows), ceil_div(depth, block.columns)}, std::move(starts));
    piece.problem.attributes["block_" + name] = Block{1, block.columns}.text();
  }
}

Subproblem piece_of(const Problem& problem, const ExpertRows& group) {
  const TensorSpec& out = *problem.find_output("out");
  const int64_t n = out.columns();
  const bool is_routed = problem.find_input("experts") != nullptr;
  Subproblem piece(problem, "matmul", (is_routed ? "expert " : "group ") + std::to_string(group.expert));
  piece.give(out, {std::ssize(group.of_out), n}, starts_of(group.of_out, n));
  if (group.expert == kNoExpert || group.first_k == group.end_k) {
    piece.problem.add_input("a", kE4m3, {std::ssize(group.of_out), 1});
    piece.problem.add_input("b", kE4m3, {n, 1});
    return piece;
  }
  const int64_t first_of_b = problem.find_input("k_offsets") == nullptr ? group.expert * n : 0;
  take_operand(piece, problem, "a", group.of_a, group);
  take_operand(piece, problem, "b", rows_between(first_of_b, first_of_b + n), group);
  if (const Tensor* const alpha = problem.find_input("alpha"))
    piece.take(*alpha, "alpha", {1}, {group.expert % alpha->size()});
  if (const Tensor* const bias = problem.find_input("bias"))
    piece.take(*bias, "bias", {n}, {group.expert * n});
  return piece;
}

}  // namespace

bool combines_experts(const Problem& problem) {
  const Tensor* const experts = problem.find_input("experts");
  const TensorSpec& out = *problem.find_output("out");
  return experts != nullptr &&
         (problem.find_input("routing_weights") != nullptr || experts->size() * out.columns() != out.size());
}

void for_each_group(const Problem& problem, const SubproblemVisit& visit) {
  if (combines_experts(problem)) return;
  for (const ExpertRows& group : rows_of_experts(problem)) {
    if (!visit(piece_of(problem, group))) return;
  }
}

void clear_padding_rows(const Problem& problem, Outputs& outputs) {
  if (combines_experts(problem)) return;
  Tensor& out = output(outputs, "out").tensor;
  const int64_t row_bytes = out.spec().columns() * out.format().bytes();
  std::vector<bool> is_judged(out.size() / out.spec().columns());
  for (const ExpertRows& group : rows_of_experts(problem)) {
    for (const int64_t row : group.of_out) is_judged[row] = true;
  }
  for (int64_t row = 0; row < std::ssize(is_judged); ++row) {
    if (!is_judged[row]) std::fill_n(out.bytes().begin() + (row * row_bytes), row_bytes, std::byte{0});
  }
}

Verdict judge_grouped_matmul(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  const DefaultFloatEnvironment environment;
  if (combines_experts(problem)) return judge_combined_experts(problem, output(outputs, "out"), declaration);
  return judge_in_pieces(problem, outputs, declaration, for_each_group, judge_matmul);
}

void compute_grouped_matmul(const Problem& problem, Outputs& outputs) {
  if (combines_experts(problem)) return compute_combined_experts(problem, output(outputs, "out").tensor);
  compute_in_pieces(problem, outputs, for_each_group, compute_matmul);
}

}  // namespace fpconform
