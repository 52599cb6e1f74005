// The matmuls of which a grouped one consists.

#include "references/check/proof.h"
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

// With its scales, which the part has row by row.
void take_operand(Subproblem& part, const Problem& whole, const std::string& name, const Rows& rows,
                  const ExpertRows& group) {
  const Tensor& data = whole.input(name);
  const int64_t depth = group.end_k - group.first_k;
  part.take(data, name, {std::ssize(rows), depth}, starts_of(rows, data.spec().columns(), group.first_k));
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
    part.take(*scales, kind + name, {std::ssize(rows), ceil_div(depth, block.columns)}, std::move(starts));
    part.problem.attributes["block_" + name] = Block{1, block.columns}.text();
  }
}

Subproblem matmul_of(const Problem& problem, const ExpertRows& group) {
  const TensorSpec& out = *problem.find_output("out");
  const int64_t n = out.columns();
  const bool is_routed = problem.find_input("experts") != nullptr;
  Subproblem part(problem, "matmul", (is_routed ? "expert " : "group ") + std::to_string(group.expert));
  part.give(out, {std::ssize(group.of_out), n}, starts_of(group.of_out, n));
  if (group.expert == kNoExpert || group.first_k == group.end_k) {
    part.problem.add_input("a", kE4m3, {std::ssize(group.of_out), 1});
    part.problem.add_input("b", kE4m3, {n, 1});
    return part;
  }
  const int64_t first_of_b = problem.find_input("k_offsets") == nullptr ? group.expert * n : 0;
  take_operand(part, problem, "a", group.of_a, group);
  take_operand(part, problem, "b", rows_between(first_of_b, first_of_b + n), group);
  if (const Tensor* const alpha = problem.find_input("alpha"))
    part.take(*alpha, "alpha", {1}, {group.expert % alpha->size()});
  if (const Tensor* const bias = problem.find_input("bias"))
    part.take(*bias, "bias", {n}, {group.expert * n});
  return part;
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
    if (!visit(matmul_of(problem, group))) return;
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

Reference grouped_matmul_reference(const Problem& problem, const Outputs& /*outputs*/,
                                   const Declaration& declaration) {
  if (!combines_experts(problem))
    return {.subproblems = for_each_group, .reference_of_subproblem = matmul_reference};
  return Reference::of([&] {
    return Way{.outputs = {combined_experts(problem, declaration)},
               .lacks_model = "combined experts have no model"};
  });
}

void compute_grouped_matmul(const Problem& problem, Outputs& outputs) {
  if (combines_experts(problem))
    return store_exact_values(combined_experts(problem, usual_choices()), output(outputs, "out").tensor);
  compute_subproblems(problem, outputs, for_each_group, compute_matmul);
}

}  // namespace fpconform
