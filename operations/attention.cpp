#include <fmt/format.h>

#include <cmath>

#include "framework/error.h"
#include "framework/layout.h"
#include "operations/descriptions.h"
#include "operations/reading.h"
#include "references/attention/attention.h"
#include "references/attention/paged.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

Shape padded_to(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - std::min(rank, shape.size()), 1);
  return shape;
}

// A batch of sequences becomes more heads, which keeps each group of them together.
Shape as_heads(const TensorSpec& spec) { return {spec.matrices(), spec.rows(), spec.columns()}; }

// `own` is the tensor's shape with as many axes as `whole`. Those of 1 repeat, as in NumPy.
Tensor broadcast(const Tensor& tensor, const Shape& own, const Shape& whole) {
  const auto fits = [](int64_t extent, int64_t wanted) { return extent == 1 || extent == wanted; };
  if (!std::ranges::equal(own, whole, fits)) {
    throw UsageError(fmt::format("{} is {}, which does not broadcast to {}", tensor.spec().name,
                                 bracketed(tensor.spec().shape), bracketed(whole)));
  }
  checked_size(tensor.spec().name, whole);
  Tensor result({tensor.spec().name, &tensor.format(), as_heads({.shape = whole})});
  for (int64_t i = 0; i < result.size(); ++i) {
    const Shape position = coordinates(whole, i);
    int64_t source = 0;
    for (size_t axis = 0; axis < own.size(); ++axis)
      source = (source * own[axis]) + (position[axis] % own[axis]);
    result.set_code(i, tensor.code(source));
  }
  return result;
}

// One number, or one for each head: as [H], [B,H] or [B,H,1,1].
Tensor scales_of(const Tensor& stored, Shape data) {
  if (stored.size() == 1) return reshaped({stored}, {1, 1, 1}).tensor;
  Shape own = stored.spec().shape;
  if (own.size() <= 2) own.insert(own.end(), {1, 1});
  data.end()[-1] = data.end()[-2] = 1;
  return broadcast(stored, padded_to(own, data.size()), data);
}

Causal causal_of(DumpReader& reader, bool is_square) {
  const std::string named = reader.setting("causal");
  if (named.empty()) reader.assume("causal is none");
  if (named.empty() || named == "false") return Causal::none;
  if (named != "true") return parse<Causal>("causal", named);
  if (is_square) return Causal::top_left;
  throw UsageError(fmt::format(
      "with other numbers of queries and keys, kernels differ on what causal means: give {} or {}",
      reader.advice("causal", "top-left"), reader.advice("causal", "bottom-right")));
}

void add_alpha(Reading& reading, int64_t depth) {
  if (reading.reader.has("alpha")) {
    Tensor alpha = reading.reader.input("alpha");
    if (alpha.size() != 1) throw UsageError("alpha must be one number");
    reading.add(std::move(alpha), {1});
    return;
  }
  reading.problem.add_input("alpha", kF32, {1})
      .set_code(0, nearest_code(1 / std::sqrt(static_cast<double>(depth)), kF32));
  reading.reader.assume(fmt::format("alpha is 1/sqrt({})", depth));
}

void add_softmax_options(Reading& reading, int64_t heads) {
  DumpReader& reader = reading.reader;
  if (reader.has("window")) reading.add_indices("window", {1}, 1, INT32_MAX);
  reading.add_scalar("softcap");
  if (!std::isfinite(reading.problem.scalar("softcap")))
    throw UsageError("softcap must be finite, or 0 for none");
  if (reader.has("sinks")) {
    Tensor sinks = reader.input("sinks");
    if (sinks.size() != heads) require_shape(sinks, {heads}, "one for each head of q");
    reading.add(std::move(sinks), {heads});
  }
}

void add_log_sum_exp(Reading& reading, const Shape& lse) {
  DumpReader& reader = reading.reader;
  Output sums = reader.load("lse");
  if (&sums.tensor.format() != &kF32) throw UsageError("lse must be f32");
  const TensorSpec stored = sums.tensor.spec();
  // FlashAttention has the heads first.
  if (lse.size() == 2 && lse[0] != lse[1] && stored.shape == Shape{lse[1], lse[0]})
    sums = rearranged(sums, transposed);
  if (stored.size() != TensorSpec{.shape = lse}.size())
    require_shape(sums.tensor, lse, "one for each row of out");
  reading.add_output(reshaped(std::move(sums), lse));
}

void read_attention(Reading& reading) {
  DumpReader& reader = reading.reader;
  Problem& problem = reading.problem;
  Output& out = reading.out;
  std::map<std::string, Shape> shapes{{"out", padded_to(out.tensor.spec().shape, 4)}};
  for (const std::string role : {"q", "k", "v"}) {
    Tensor tensor = reader.input(role);
    shapes[role] = padded_to(tensor.spec().shape, 4);
    const Shape shape = as_heads(tensor.spec());
    problem.inputs.push_back(reshaped({std::move(tensor)}, shape).tensor);
  }
  const Shape& q = shapes["q"];
  const Shape& k = shapes["k"];
  const int64_t columns = shapes["v"].back();
  if (q.size() != 4 || q[1] % k[1] != 0 || k != Shape{q[0], k[1], k[2], q[3]} ||
      shapes["v"] != Shape{q[0], k[1], k[2], columns} || shapes["out"] != Shape{q[0], q[1], q[2], columns}) {
    throw UsageError(
        fmt::format("q is {}, k {}, v {} and out {}, which is no attention on [batch, heads, length, depth]",
                    bracketed(q), bracketed(k), bracketed(shapes["v"]), bracketed(shapes["out"])));
  }
  if (reader.shape_of("q").size() > 2 && !reader.is_ours())
    reader.assume(fmt::format("there are {} heads, and {} queries", q[1], q[2]));

  for (const std::string role : {"q", "k", "v"}) {
    if (reader.has("scale_" + role))
      problem.inputs.push_back(scales_of(reader.input("scale_" + role), shapes[role]));
  }
  add_alpha(reading, q[3]);
  add_softmax_options(reading, q[1]);
  // The first release passed over a file's lse, so it counts only on request.
  if (contains(split(reader.setting("outputs"), ','), "lse") || (reader.uses_all() && reader.has("lse")))
    add_log_sum_exp(reading, {q[0] * q[1], q[2], 1});
  if (reader.has("mask")) {
    const Tensor mask = reader.input("mask");
    const bool is_shared = mask.spec().matrices() == 1;
    problem.inputs.push_back(broadcast(mask, padded_to(mask.spec().shape, 4),
                                       {is_shared ? 1 : q[0], is_shared ? 1 : q[1], q[2], k[2]}));
  }
  problem.attributes["causal"] = name_of(causal_of(reader, q[2] == k[2]));
  const Shape shape = as_heads(out.tensor.spec());
  out = reshaped(std::move(out), shape);
}

bool has_queries(const DumpReader& reader) { return reader.has("q") && reader.has("k") && reader.has("v"); }

// Reads a cache, or what it has for each block of each slot.
Tensor read_cache(DumpReader& reader, const std::string& role, const Format* bare = nullptr) {
  const Tensor stored = reader.input(role, bare);
  Shape shape = stored.spec().shape;
  // MLA's one head may have no axis, and so may a slot's one block.
  if (shape.size() == 3) shape.insert(shape.end() - (role.starts_with("slot_") ? 0 : 1), 1);
  if (shape.size() != 4)
    throw UsageError(
        fmt::format("{} is {}, but a cache is [pages, page size, heads, depth]", role, bracketed(shape)));
  std::string layout = reader.setting(role + "_layout");
  if (layout.empty()) layout = reader.setting("k_cache_layout");
  if (layout.empty() || parse_choice(role + "_layout", layout, {"dense", "nhd", "heads-first", "hnd"}) < 2)
    return reshaped({stored}, shape).tensor;
  std::swap(shape[1], shape[2]);
  return from_layout({role, &stored.format(), shape, {}, Layout::heads_first}, stored.bytes());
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
  for (const auto& [role, heads] : {std::pair{"scale_q", q[1]}, {"scale_k", k[2]}, {"scale_v", k[2]}}) {
    if (!reader.has(role)) continue;
    Tensor scales = reader.input(role);
    const int64_t count = scales.size();
    if (count != 1 && count != heads) require_shape(scales, {heads}, "one number, or one for each head,");
    reading.add(std::move(scales), {count, 1, 1});
  }
  add_alpha(reading, q[2]);
  add_softmax_options(reading, q[1]);
  if (reader.has("lse")) add_log_sum_exp(reading, {q[0], q[1]});
  const std::string causal = reader.setting("causal");
  if (!causal.empty() && parse_choice("causal", causal, {"true", "bottom-right", "false", "none"}) > 1)
    problem.attributes["causal"] = name_of(Causal::none);
  add_page_table(reading, q[0]);
}

bool has_pages(const DumpReader& reader) { return reader.has("q") && reader.has("k_cache"); }

std::string newer_attention(const Problem& problem) {
  const Format& q = problem.input("q").format();
  return q.bits() == 16 ? std::string(q.name) + "-" + std::string(problem.find_output("out")->format->name)
                        : "";
}

constexpr Axis kOne{"1", AxisKind::uncut};

// The tensors that both operations have, between their operands and `out`.
std::vector<TensorRole> with_softmax_roles(std::vector<TensorRole> roles, AxisKind of_heads,
                                           const std::vector<Axis>& out, std::vector<Axis> lse) {
  const Axis heads{"H", of_heads};
  const Axis groups{"G", of_heads};
  roles.insert(
      roles.end(),
      {{"scale_q", Purpose::scale, {heads, kOne, kOne}, Presence::optional, {"q_scale", "q_descale"}},
       {"scale_k", Purpose::scale, {groups, kOne, kOne}, Presence::optional, {"k_scale", "k_descale"}},
       {"scale_v", Purpose::scale, {groups, kOne, kOne}, Presence::optional, {"v_scale", "v_descale"}},
       {"alpha", Purpose::factor, {}, Presence::required, {"sm_scale", "softmax_scale"}},
       index_role("window", {}, Presence::optional, {"sliding_window"}),
       {"softcap", Purpose::parameter, {}, Presence::optional, {"soft_cap", "logits_soft_cap"}},
       {.name = "sinks",
        .purpose = Purpose::parameter,
        .axes = {{"H", AxisKind::uncut}},
        .presence = Presence::optional,
        .aliases = {"s_aux"},
        .fixes = {of_heads}},
       out_role(out),
       {"lse", Purpose::result, std::move(lse), Presence::optional, {"softmax_lse"}}});
  return roles;
}

}  // namespace

Operation describe_attention() {
  constexpr Axis kHeads{"H", AxisKind::batch};
  constexpr Axis kGroups{"G", AxisKind::batch};
  constexpr Axis kQueries{"L", AxisKind::m};
  constexpr Axis kKeys{"S", AxisKind::n};
  constexpr Axis kDepth{"D", AxisKind::uncut};
  constexpr Axis kValueDepth{"E", AxisKind::k};
  AttributeRole causal = choice_of<Causal>("causal");
  causal.neutral = name_of(Causal::none);
  return {.signature =
              {.name = "attention",
               .aliases = {"sdpa"},
               .tensors = with_softmax_roles(
                   {{"q", Purpose::operand, {kHeads, kQueries, kDepth}, Presence::required, {"query"}},
                    {"k", Purpose::operand, {kGroups, kKeys, kDepth}, Presence::required, {"key"}},
                    {"v", Purpose::operand, {kGroups, kKeys, kValueDepth}, Presence::required, {"value"}},
                    {"mask", Purpose::addend, {kHeads, kQueries, kKeys}, Presence::optional, {"attn_mask"}}},
                   AxisKind::batch, {kHeads, kQueries, kValueDepth}, {kHeads, kQueries, kOne}),
               .attributes = with_rounding({causal})},
          .add_cases = add_attention_cases,
          .judge = judge_attention,
          .compute = compute_attention,
          .recognize = has_queries,
          .read = read_attention,
          .newer_form = newer_attention,
          .uses_accumulator = true,
          .has_exact_cases = false};
}

Operation describe_paged_attention() {
  using enum AxisKind;
  constexpr Axis kSequences{"B", batch};
  constexpr Axis kHeads{"H", uncut};
  const auto cache = [](std::string_view depth) {
    return std::vector<Axis>{{"pages", uncut}, {"page size", n}, {"G", uncut}, {depth, k}};
  };
  const auto per_slot = [](std::string_view name, Purpose purpose) {
    return TensorRole{name,
                      purpose,
                      {{"pages", uncut}, {"page size", n}, {"G", uncut}, {"blocks", uncut}},
                      Presence::optional};
  };
  AttributeRole causal{"causal", AttributeKind::choice, {"bottom-right", "none"}};
  causal.neutral = name_of(Causal::none);
  Operation operation{
      .signature =
          {.name = "paged-attention",
           .tensors = with_softmax_roles(
               {{"q", Purpose::operand, {kSequences, kHeads, {"D", k}}, Presence::required, {"query"}},
                {"k_cache", Purpose::operand, cache("D"), Presence::required, {"key_cache", "kv_cache"}},
                {"v_cache", Purpose::operand, cache("E"), Presence::usual, {"value_cache"}},
                per_slot("slot_scale_k", Purpose::scale),
                per_slot("slot_scale_v", Purpose::scale),
                per_slot("slot_offset_k", Purpose::zero_point),
                per_slot("slot_offset_v", Purpose::zero_point),
                index_role("page_table", {kSequences, {"P", uncut}}, Presence::required,
                           {"block_table", "block_tables"}, {n, k}),
                index_role("lengths", {kSequences}, Presence::required,
                           {"seq_lens", "cache_seqlens", "context_lens"}),
                index_role("query_offsets", {{"B+1", uncut}}, Presence::optional,
                           {"cu_seqlens_q", "qo_indptr", "query_start_loc"}, {batch})},
               uncut, {kSequences, kHeads, {"E", k}}, {kSequences, kHeads}),
           .attributes = with_rounding({causal})},
      .add_cases = add_paged_attention_cases,
      .judge = judge_paged_attention,
      .compute = compute_paged_attention,
      .recognize = has_pages,
      .read = read_paged_attention,
      .pieces = for_each_sequence,
      .newer_form =
          [](const Problem& problem) {
            return std::string(problem.find_input("v_cache") == nullptr ? "mla" : "");
          },
      .uses_accumulator = true,
      .has_exact_cases = false};
  take_integers(operation.signature, {"k_cache", "v_cache"});
  return operation;
}

}  // namespace fpconform
