#include <fmt/format.h>

#include "framework/error.h"
#include "operations/attention_parts.h"
#include "operations/descriptions.h"
#include "references/attention/attention.h"
#include "references/attention/paged.h"

namespace fpconform {
namespace {

// Reads a cache, or what it has for each block of each slot.
Tensor read_cache(DumpReader& reader, const std::string& role, const Format* bare = nullptr) {
  Tensor stored = reader.input(role, bare);
  Shape shape = stored.spec().shape;
  // MLA's one head may have no axis, and so may a slot's one block.
  if (shape.size() == 3) shape.insert(shape.end() - (role.starts_with("slot_") ? 0 : 1), 1);
  if (shape.size() != 4)
    throw UsageError(
        fmt::format("{} is {}, but a cache is [pages, page size, heads, depth]", role, bracketed(shape)));
  stored.set_shape(shape);
  const std::string key = reader.setting(role + "_layout").empty() ? "k_cache_layout" : role + "_layout";
  const bool has_heads_first = reader.choice(key, {"dense", "nhd", "heads-first", "hnd"}).value_or(0) >= 2;
  return has_heads_first ? with_heads_exchanged(stored) : std::move(stored);
}

Shape add_cache(Reading& reading, const std::string& of) {
  DumpReader& reader = reading.reader;
  const std::string role = of + "_cache";
  const TensorSpec cache =
      reading.problem.inputs
          .emplace_back(read_cache(reader, role, reading.integers_in(role, reader.has("slot_offset_" + of))))
          .spec();
  if (!reader.has("slot_scale_" + of)) {
    if (reader.has("slot_offset_" + of))
      throw UsageError(fmt::format("slot_offset_{0} needs slot_scale_{0}", of));
    return cache.shape;
  }
  if (reading.problem.input("q").format().bits() != 16)
    throw UsageError("with scales for each slot of a cache, q must be bf16 or f16");
  Shape shape = cache.shape;
  for (const std::string& name : {"slot_scale_" + of, "slot_offset_" + of}) {
    if (!reader.has(name)) continue;
    const Tensor& values = reading.problem.inputs.emplace_back(read_cache(reader, name));
    if (name.starts_with("slot_scale"))
      shape.back() = cache.columns() % values.spec().columns() == 0 ? values.spec().columns() : 1;
    if (values.spec().shape != shape)
      throw UsageError(fmt::format("{} is {}, but {} needs [{},{},{},blocks], with blocks of one size", name,
                                   bracketed(values.spec().shape), role, shape[0], shape[1], shape[2]));
  }
  return cache.shape;
}

// Entries that no query looks into may hold anything.
void add_page_table(Reading& reading, int64_t tokens) {
  const DumpReader& reader = reading.reader;
  const Shape cache = reading.problem.input("k_cache").spec().shape;
  const Shape shape = reader.shape_of("page_table");
  if (shape.size() != 2)
    throw UsageError(fmt::format("page_table is {}, but needs [sequences, pages]", bracketed(shape)));
  const Tensor& table = reading.add_indices("page_table", shape, INT32_MIN, INT32_MAX);
  const std::vector<int64_t> lengths =
      integers_of(reading.add_indices("lengths", {shape[0]}, 0, shape[1] * cache[1]));
  std::vector<int64_t> starts = consecutive_rows(0, shape[0] + 1, 1);
  if (reader.has("query_offsets"))
    starts = integers_of(reading.add_indices("query_offsets", {shape[0] + 1}, 0, tokens));
  if (!std::ranges::is_sorted(starts) || starts.front() != 0 || starts.back() != tokens) {
    throw UsageError(
        fmt::format("q has {} tokens for {} sequences, so it needs query_offsets that rise from 0 to {}",
                    tokens, shape[0], tokens));
  }
  for (int64_t sequence = 0; sequence < shape[0]; ++sequence) {
    const int64_t first =
        first_page_in_window(reading.problem, lengths[sequence], starts[sequence + 1] - starts[sequence]);
    for (int64_t entry = first; entry < ceil_div(lengths[sequence], cache[1]); ++entry) {
      const int64_t at = (sequence * shape[1]) + entry;
      if (table.code(at) >= cache[0])
        throw UsageError(fmt::format("{} is {}, and the cache has {} pages", element_of(table, at).name,
                                     table.value(at), cache[0]));
    }
  }
}

void read_paged_attention(Reading& reading) {
  DumpReader& reader = reading.reader;
  Problem& problem = reading.problem;
  Tensor queries = reader.input("q");
  const Shape q = as_heads(queries.spec());
  const Shape out = as_heads(reading.out.tensor.spec());
  if (queries.spec().shape.size() > 3 && queries.spec().shape.end()[-3] != 1 && !reader.has("query_offsets"))
    throw UsageError("q has several queries for each sequence, so it needs query_offsets");
  reading.add(std::move(queries), q);
  reading.out = reshaped(std::move(reading.out), out);
  const Shape k = add_cache(reading, "k");
  const Shape v =
      reader.has("v_cache") ? add_cache(reading, "v") : Shape{k[0], k[1], k[2], std::min(k[3], out[2])};
  if (q[1] % k[2] != 0 || k[3] != q[2] || v != Shape{k[0], k[1], k[2], out[2]} ||
      out != Shape{q[0], q[1], out[2]}) {
    throw UsageError(fmt::format(
        "q is {}, k_cache {}, V {} and out {}, which is no attention of [tokens, heads, depth] on "
        "[pages, page size, heads, depth]: for a cache with its heads first, give {}",
        bracketed(q), bracketed(k), bracketed(v), bracketed(out),
        reader.advice("k_cache_layout", "heads-first")));
  }
  if (!reader.has("v_cache") && k[3] == out[2])
    throw UsageError("it has no tensor v_cache: only MLA, whose out is shorter than its keys, goes without");
  if (!reader.is_ours()) reader.assume(fmt::format("the cache has {} heads, in pages of {}", k[2], k[1]));
  reader.add_rival({"the cache is [pages, heads, page size, depth]", "k_cache_layout", "nhd", "heads-first"});
  for (const auto& [role, heads] : {std::pair{"scale_q", q[1]}, {"scale_k", k[2]}, {"scale_v", k[2]}}) {
    if (!reader.has(role)) continue;
    Tensor scales = reader.input(role);
    const int64_t count = scales.size();
    if (count != 1 && count != heads) require_shape(scales, {heads}, "one number, or one for each head,");
    reading.add(std::move(scales), {count, 1, 1});
  }
  add_softmax_options(reading, q[1], q[2]);
  if (reader.has("lse"))
    reading.add_output(
        reshaped(rearranged(read_log_sum_exp(reader, 1, q[1], q[0]), transposed), {q[0], q[1]}));
  const std::string causal = reader.setting("causal");
  if (!causal.empty() && parse_choice("causal", causal, {"true", "bottom-right", "false", "none"}) > 1)
    problem.attributes["causal"] = name_of(Causal::none);
  add_page_table(reading, q[0]);
}

bool has_pages(const DumpReader& reader) { return reader.has("q") && reader.has("k_cache"); }

}  // namespace

Operation describe_paged_attention() {
  using enum AxisKind;
  constexpr Axis kSequences{"B", batch};
  constexpr Axis kHeads{"H", uncut};
  const auto cache = [](std::string_view depth) {
    return std::vector<Axis>{{"pages", uncut}, {"page size", n}, {"G", uncut}, {depth, k}};
  };
  const auto per_slot = [](std::string_view name, Purpose purpose) {
    return TensorRole{
        name, purpose, {{"pages", uncut}, {"page size", n}, {"G", uncut}, {"blocks", uncut}}, Presence::rare};
  };
  AttributeRole causal{"causal", AttributeKind::choice, {"bottom-right", "none"}};
  causal.neutral = name_of(Causal::bottom_right);
  Operation operation{
      .signature =
          {.name = "paged-attention",
           .tensors = with_softmax_roles(
               {{"q", Purpose::operand, {kSequences, kHeads, {"D", k}}, Presence::required, {"query"}},
                {"k_cache", Purpose::operand, cache("D"), Presence::required, {"key_cache", "kv_cache"}},
                {"v_cache", Purpose::operand, cache("E"), Presence::optional, {"value_cache"}},
                per_slot("slot_scale_k", Purpose::scale),
                per_slot("slot_scale_v", Purpose::scale),
                per_slot("slot_offset_k", Purpose::zero_point),
                per_slot("slot_offset_v", Purpose::zero_point),
                index_role("page_table", {kSequences, {"P", uncut}}, Presence::required,
                           {"block_table", "block_tables"}, {n, k}),
                index_role("lengths", {kSequences}, Presence::required,
                           {"seq_lens", "cache_seqlens", "context_lens"}),
                index_role("query_offsets", {{"B+1", uncut}}, Presence::rare,
                           {"cu_seqlens_q", "qo_indptr", "query_start_loc"}, {batch})},
               uncut, {kSequences, kHeads, {"E", k}}, {kSequences, kHeads}),
           .attributes = with_rounding({causal}),
           .rare_form =
               [](const Problem& problem) {
                 return std::string(problem.find_input("v_cache") == nullptr ? "mla" : "");
               }},
      .add_cases = add_paged_attention_cases,
      .reference = paged_attention_reference,
      .compute = compute_paged_attention,
      .recognize = has_pages,
      .read = read_paged_attention,
      .subproblems = for_each_sequence,
      .uses_accumulator = true,
      .has_exact_cases = false};
  take_integers(operation.signature, {"k_cache", "v_cache"});
  return operation;
}

}  // namespace fpconform
