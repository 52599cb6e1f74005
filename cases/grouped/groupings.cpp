#include "cases/grouped/groupings.h"

#include <numeric>

namespace fpconform {
namespace {

using Sizes = std::vector<int64_t>;

// They add up to `total`.
Sizes ragged_sizes(int64_t groups, int64_t total, Random& random) {
  Sizes sizes(static_cast<size_t>(groups));
  std::vector<int64_t> large;
  const int64_t turn = random.below(4);
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t kind = groups <= 2 ? 2 : (group + turn) % 4;
    if (kind == 1 && total > 1) total -= sizes[group] = 1;
    if (kind >= 2) large.push_back(group);
  }
  Sizes cuts{0, total};
  for (size_t i = 1; i < large.size(); ++i) cuts.push_back(random.below(total + 1));
  std::ranges::sort(cuts);
  for (size_t i = 0; i < large.size(); ++i) sizes[large[i]] = cuts[i + 1] - cuts[i];
  return sizes;
}

Sizes dealt_sizes(const GroupPlan& plan, int64_t total, Random& random) {
  if (plan.deal != Deal::edges)
    return ragged_sizes(plan.groups, plan.deal == Deal::padded ? total - (total / 4) : total, random);
  Sizes sizes(static_cast<size_t>(plan.groups));
  const int64_t skipped = plan.part == 3 && plan.groups > 2 ? 1 : 0;
  for (int64_t unit = 0; unit < total; ++unit)
    ++sizes[plan.part < 2 ? plan.part * (plan.groups - 1) : skipped + (unit % (plan.groups - (2 * skipped)))];
  return sizes;
}

void add_numbers(Problem& problem, const std::string& name, Shape shape, const Sizes& numbers) {
  Tensor& tensor = problem.add_input(name, kI32, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_code(i, code_at(kI32, numbers[i]));
}

void add_ends(Problem& problem, const std::string& name, const GroupPlan& plan, int64_t total,
              Random& random) {
  Sizes ends = dealt_sizes(plan, total / plan.multiple, random);
  for (int64_t& size : ends) size *= plan.multiple;
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  add_numbers(problem, name, {plan.groups}, ends);
}

// One group is full, and of the others some are empty and some have one row.
void add_counts(Problem& problem, const GroupPlan& plan, Random& random) {
  const int64_t rows = problem.input("a").spec().rows();
  Sizes counts;
  const int64_t turn = plan.groups > 1 ? random.below(plan.groups) : 0;
  for (int64_t group = 0; group < plan.groups; ++group) {
    const std::array<int64_t, 4> kinds{rows, 0, 1 + random.below(rows), 1};
    const int64_t kind = (group + plan.groups - turn) % plan.groups;
    counts.push_back(plan.deal == Deal::padded && kind == 0 ? rows - (rows / 4)
                                                            : kinds[kind > 3 ? 1 + (kind % 3) : kind]);
  }
  add_numbers(problem, "counts", {plan.groups}, counts);
}

// Each group starts at a multiple, and its last rows before the next are padding.
void add_listed_experts(Problem& problem, const GroupPlan& plan, Random& random) {
  const int64_t rows = problem.input("a").spec().rows();
  Sizes experts;
  int64_t group = 0;
  for (const int64_t units : dealt_sizes(plan, rows / plan.multiple, random)) {
    const int64_t spare = units == 0 ? 0 : random.below(plan.multiple);
    experts.insert(experts.end(), (units * plan.multiple) - spare, group++);
    experts.insert(experts.end(), spare, -1);
  }
  experts.resize(rows, -1);
  add_numbers(problem, "experts", {rows}, experts);
}

// A token's experts differ. Some experts are far more popular than others, and the last is among them.
void add_top_k(Problem& problem, const GroupPlan& plan, int64_t tokens, Random& random) {
  const int64_t top_k = plan.multiple;
  Sizes experts;
  for (int64_t token = 0; token < tokens; ++token) {
    Sizes chosen;
    while (std::ssize(chosen) < top_k) {
      const bool is_popular = plan.deal == Deal::edges ? plan.part % 2 == 0 : random.coin();
      int64_t expert = is_popular ? plan.groups - 1 - random.below(top_k) : random.below(plan.groups);
      // A kernel that holds only some experts gets -1 for the others.
      if (plan.deal == Deal::padded && !chosen.empty() && random.below(4) == 0) expert = -1;
      if (expert == -1 || !contains(chosen, expert)) chosen.push_back(expert);
    }
    experts.insert(experts.end(), chosen.begin(), chosen.end());
  }
  add_numbers(problem, "experts", {tokens, top_k}, experts);
  if (plan.grouping != Grouping::summed) return;
  Tensor& weights = problem.add_input("routing_weights", kF32, {tokens, top_k});
  store_each(weights, [&] { return random.between(2, 7) / 8.0; });
}

// Each group gets the tensor's values, turned by its number and times a power of two.
void repeat_for_groups(Problem& problem, std::string_view name, int64_t groups, Shape shape) {
  if (problem.find_input(name) == nullptr) return;
  const Tensor shared = problem.input(name);
  Tensor& each = problem.input(name) =
      Tensor({std::string(name), &shared.format(), std::move(shape), shared.spec().padding});
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t i = 0; i < shared.size(); ++i)
      store(each, (group * shared.size()) + i,
            shared.value((i + group) % shared.size()) * power_of_two(static_cast<int>(group % 3)));
  }
}

// For each row of A, and then for each expert, whether any group has it.
std::pair<std::vector<bool>, std::vector<bool>> parts_in_use(const Problem& problem) {
  const TensorSpec& a = problem.input("a").spec();
  std::vector<bool> rows(a.size() / a.columns());
  std::vector<bool> experts(problem.input("b").spec().matrices());
  const auto use = [&](int64_t row, int64_t expert) { rows[row] = experts[expert] = true; };
  if (const Tensor* const listed = problem.find_input("experts")) {
    for (int64_t slot = 0; slot < listed->size(); ++slot) {
      if (listed->value(slot) >= 0) use(slot / (listed->size() / std::ssize(rows)), listed->code(slot));
    }
    return {rows, experts};
  }
  const Tensor* const counts = problem.find_input("counts");
  const Sizes ends = integers_of(counts == nullptr ? problem.input("offsets") : *counts);
  for (int64_t group = 0; group < std::ssize(ends); ++group) {
    for (int64_t row = counts != nullptr || group == 0 ? 0 : ends[group - 1]; row < ends[group]; ++row)
      use(row + (counts == nullptr ? 0 : group * a.rows()), group);
  }
  return {rows, experts};
}

// Fills the parts of the tensor that are not in use with NaN. A format without NaN gets its
// largest.
void poison_unused(Problem& problem, std::string_view name, const std::vector<bool>& is_used,
                   bool with_nan = true) {
  if (problem.find_input(name) == nullptr) return;
  Tensor& tensor = problem.input(name);
  const Format& format = tensor.format();
  if (tensor.size() / tensor.spec().columns() % std::ssize(is_used) != 0) return;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!is_used[i / (tensor.size() / std::ssize(is_used))])
      tensor.set_code(i, with_nan && format.has_nan() ? format.nan_code() : format.max_code());
  }
}

}  // namespace

OperandShapes shapes_for(const GroupPlan& plan, const Dimensions& size) {
  const auto [m, n, k, groups] = size;
  switch (plan.grouping) {
    case Grouping::masked: return {{groups, m, k}, {groups, n, k}, {groups, m, n}};
    case Grouping::routed: return {{m, k}, {groups, n, k}, {m, plan.multiple, n}};
    case Grouping::summed: return {{m * plan.multiple, k}, {groups, n, k}, {m, n}};
    case Grouping::along_k: return {{m, k}, {n, k}, {groups, m, n}};
    default: return {{m, k}, {groups, n, k}, {m, n}};
  }
}

void make_grouped(Problem& problem, const GroupPlan& plan, Random& random) {
  problem.op = "grouped-matmul";
  const TensorSpec a = problem.input("a").spec();
  const Shape out = problem.outputs.front().shape;
  repeat_for_groups(problem, "alpha", plan.groups, {plan.groups});
  repeat_for_groups(problem, "bias", plan.groups, {plan.groups, out.back()});
  switch (plan.grouping) {
    case Grouping::offsets: return add_ends(problem, "offsets", plan, a.rows(), random);
    case Grouping::masked: return add_counts(problem, plan, random);
    case Grouping::listed: return add_listed_experts(problem, plan, random);
    case Grouping::routed:
    case Grouping::summed: return add_top_k(problem, plan, out.front(), random);
    case Grouping::along_k: return add_ends(problem, "k_offsets", plan, a.columns(), random);
  }
}

void repeat_row_scales(Problem& problem, const GroupPlan& plan) {
  const Shape& out = problem.outputs.front().shape;
  repeat_for_groups(problem, "scale_a", plan.groups, {plan.groups, problem.input("a").spec().rows(), 1});
  repeat_for_groups(problem, "scale_b", plan.groups, {plan.groups, out.back(), 1});
}

void poison_padding_rows(Problem& problem, Random& /*random*/) {
  const std::vector<bool> rows = parts_in_use(problem).first;
  for (const char* name : {"a", "scale_a"}) poison_unused(problem, name, rows);
}

void poison_unused_parts(Problem& problem, bool with_nan) {
  const auto [rows, experts] = parts_in_use(problem);
  for (const char* name : {"a", "scale_a"}) poison_unused(problem, name, rows, with_nan);
  for (const char* name : {"b", "scale_b", "offset_b", "bias"})
    poison_unused(problem, name, experts, with_nan);
}

void poison_experts(Problem& problem, Random& random) {
  const std::vector<bool> experts = parts_in_use(problem).second;
  for (const char* name : {"b", "scale_b"}) poison_unused(problem, name, experts);
  Tensor& spoilt = problem.input(problem.find_input("scale_b") == nullptr ? "b" : "scale_b");
  const int64_t size = spoilt.size() / std::ssize(experts);
  const int64_t first_used = std::ranges::find(experts, true) - experts.begin();
  if (spoilt.format().has_nan() && std::ranges::count(experts, true) > 1)
    store(spoilt, (first_used * size) + random.below(size), kNan);
}

}  // namespace fpconform
