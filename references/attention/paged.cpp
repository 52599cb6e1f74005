#include "references/attention/paged.h"

#include "references/attention/attention.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// From [rows, heads, length] to [heads, some of the rows, length].
RowStarts by_head(const std::vector<int64_t>& rows, int64_t heads, int64_t length) {
  RowStarts starts;
  starts.reserve(rows.size() * static_cast<size_t>(heads));
  for (int64_t head = 0; head < heads; ++head) {
    for (const int64_t row : rows) starts.push_back(((row * heads) + head) * length);
  }
  return starts;
}

// They count on through the pages.
std::vector<int64_t> slots_of(const Problem& problem, int64_t sequence, int64_t queries) {
  const Tensor& table = problem.input("page_table");
  const int64_t page_size = problem.input("k_cache").spec().shape[1];
  const int64_t length = integer_value(kI32, problem.input("lengths").code(sequence));
  std::vector<int64_t> slots;
  for (int64_t key = first_page_in_window(problem, length, queries) * page_size; key < length; ++key) {
    const int64_t page = table.code((sequence * table.spec().columns()) + (key / page_size));
    slots.push_back((page * page_size) + (key % page_size));
  }
  return slots;
}

// A cache with scales of its own in each slot becomes its values in f32. Attention's bound has a rounding to
// spare for that.
void apply_slot_scales(Tensor& entries, const Problem& problem, const std::string& of,
                       const std::vector<int64_t>& slots, int64_t stored_depth) {
  const Tensor* const scales = problem.find_input("slot_scale_" + of);
  const Tensor* const offsets = problem.find_input("slot_offset_" + of);
  if (scales == nullptr) return;
  const int64_t blocks = scales->spec().columns();
  const int64_t depth = entries.spec().columns();
  Tensor values({entries.spec().name, &kF32, entries.spec().shape});
  int64_t i = 0;
  for (const int64_t first : by_head(slots, scales->spec().rows(), blocks)) {
    for (int64_t d = 0; d < depth; ++d, ++i) {
      const int64_t at = first + (d / (stored_depth / blocks));
      const double value = entries.value(i) * scales->value(at);
      values.set_code(i, rounded_code(offsets == nullptr ? value : value + offsets->value(at), {&kF32}));
    }
  }
  entries = std::move(values);
}

void take_cache(Subproblem& part, const Problem& problem, const std::vector<int64_t>& slots) {
  const Tensor& keys = problem.input("k_cache");
  const Tensor* const values = problem.find_input("v_cache");
  const int64_t heads = keys.spec().rows();
  for (const auto& [name, cache, depth] :
       {std::tuple{"k", &keys, keys.spec().columns()},
        {"v", values == nullptr ? &keys : values, problem.find_output("out")->columns()}}) {
    if (slots.empty()) {
      part.problem.add_input(name, part.problem.input("q").format(), {heads, 1, depth});
    } else {
      part.take(*cache, name, {heads, std::ssize(slots), depth},
                by_head(slots, heads, cache->spec().columns()));
      apply_slot_scales(part.problem.input(name), problem, cache == &keys ? "k" : "v", slots,
                        cache->spec().columns());
    }
  }
  if (!slots.empty()) return;
  // No tensor is empty, so such a sequence has one key that is hidden.
  Tensor& mask = part.problem.add_input("mask", kF32, {1, part.problem.input("q").spec().rows(), 1});
  for (int64_t i = 0; i < mask.size(); ++i) mask.set_code(i, rounded_code(-kInfinity, {&kF32}));
}

}  // namespace

int64_t first_page_in_window(const Problem& problem, int64_t length, int64_t queries) {
  const int64_t window = std::llround(problem.scalar("window", 0));
  if (window <= 0) return 0;
  return std::max<int64_t>(length - queries - window + 1, 0) / problem.input("k_cache").spec().shape[1];
}

void for_each_sequence(const Problem& problem, const SubproblemVisit& visit) {
  const Tensor& q = problem.input("q");
  const Tensor* const offsets = problem.find_input("query_offsets");
  const int64_t heads = q.spec().rows();
  for (int64_t sequence = 0; sequence < problem.input("lengths").size(); ++sequence) {
    const int64_t first = offsets == nullptr ? sequence : offsets->code(sequence);
    const int64_t queries = offsets == nullptr ? 1 : offsets->code(sequence + 1) - first;
    if (queries == 0) continue;
    const std::vector<int64_t> tokens = consecutive_rows(first, queries, 1);
    Subproblem part(problem, "attention", "sequence " + std::to_string(sequence));
    part.problem.attributes.emplace("causal", name_of(Causal::bottom_right));
    part.take(q, "q", {heads, queries, q.spec().columns()}, by_head(tokens, heads, q.spec().columns()));
    take_cache(part, problem, slots_of(problem, sequence, queries));
    for (const char* name : {"scale_q", "scale_k", "scale_v", "alpha", "window", "softcap", "sinks"})
      part.share(name);
    const TensorSpec& out = *problem.find_output("out");
    part.give(out, {heads, queries, out.columns()}, by_head(tokens, heads, out.columns()));
    if (const TensorSpec* const lse = problem.find_output("lse"))
      part.give(*lse, {heads, queries, 1}, by_head(tokens, heads, 1));
    if (!visit(part)) return;
  }
}

Reference paged_attention_reference(const Problem& /*problem*/, const Outputs& /*outputs*/,
                                    const Declaration& /*declaration*/) {
  return {.subproblems = for_each_sequence, .reference_of_subproblem = attention_reference};
}

void compute_paged_attention(const Problem& problem, Outputs& outputs) {
  compute_subproblems(problem, outputs, for_each_sequence, compute_attention);
}

}  // namespace fpconform
