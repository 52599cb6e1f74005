#include <fmt/format.h>

#include <cmath>

#include "framework/error.h"
#include "operations/descriptions.h"
#include "operations/reading.h"
#include "references/attention/attention.h"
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
  if (reader.has("alpha")) {
    Tensor alpha = reader.input("alpha");
    if (alpha.size() != 1) throw UsageError("alpha must be one number");
    problem.inputs.push_back(reshaped({std::move(alpha)}, {1}).tensor);
  } else {
    problem.add_input("alpha", kF32, {1})
        .set_code(0, nearest_code(1 / std::sqrt(static_cast<double>(q[3])), kF32));
    reader.assume(fmt::format("alpha is 1/sqrt({})", q[3]));
  }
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

}  // namespace

Operation describe_attention() {
  constexpr Axis kHeads{"H", AxisKind::batch};
  constexpr Axis kGroups{"G", AxisKind::batch};
  constexpr Axis kQueries{"L", AxisKind::m};
  constexpr Axis kKeys{"S", AxisKind::n};
  constexpr Axis kDepth{"D", AxisKind::uncut};
  constexpr Axis kValueDepth{"E", AxisKind::k};
  constexpr Axis kOne{"1", AxisKind::uncut};
  AttributeRole causal = choice_of<Causal>("causal");
  causal.neutral = name_of(Causal::none);
  return {.signature =
              {.name = "attention",
               .aliases = {"sdpa"},
               .tensors =
                   {{"q", Purpose::operand, {kHeads, kQueries, kDepth}, Presence::required, {"query"}},
                    {"k", Purpose::operand, {kGroups, kKeys, kDepth}, Presence::required, {"key"}},
                    {"v", Purpose::operand, {kGroups, kKeys, kValueDepth}, Presence::required, {"value"}},
                    {"scale_q",
                     Purpose::scale,
                     {kHeads, kOne, kOne},
                     Presence::optional,
                     {"q_scale", "q_descale"}},
                    {"scale_k",
                     Purpose::scale,
                     {kGroups, kOne, kOne},
                     Presence::optional,
                     {"k_scale", "k_descale"}},
                    {"scale_v",
                     Purpose::scale,
                     {kGroups, kOne, kOne},
                     Presence::optional,
                     {"v_scale", "v_descale"}},
                    {"alpha", Purpose::factor},
                    {"mask", Purpose::addend, {kHeads, kQueries, kKeys}, Presence::optional, {"attn_mask"}},
                    out_role({kHeads, kQueries, kValueDepth})},
               .attributes = with_rounding({causal})},
          .add_cases = add_attention_cases,
          .judge = judge_attention,
          .compute = compute_attention,
          .recognize = has_queries,
          .read = read_attention,
          .uses_accumulator = true,
          .has_exact_cases = false};
}

}  // namespace fpconform
