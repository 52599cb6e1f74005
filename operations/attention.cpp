#include "references/attention/attention.h"

#include <fmt/format.h>

#include <map>

#include "framework/error.h"
#include "operations/attention_parts.h"
#include "operations/descriptions.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

Shape padded_to(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - std::min(rank, shape.size()), 1);
  return shape;
}

// `extents` is the tensor's shape with as many axes as `whole`. Those of 1 repeat, as in NumPy.
Tensor broadcast(const Tensor& tensor, const Shape& extents, const Shape& whole) {
  const auto fits = [](int64_t extent, int64_t wanted) { return extent == 1 || extent == wanted; };
  if (!std::ranges::equal(extents, whole, fits)) {
    throw UsageError(fmt::format("{} is {}, which does not broadcast to {}", tensor.spec().name,
                                 bracketed(tensor.spec().shape), bracketed(whole)));
  }
  checked_size(tensor.spec().name, whole);
  Tensor result({tensor.spec().name, &tensor.format(), as_heads({.shape = whole})});
  const int64_t width = tensor.format().bytes();
  for (int64_t first = 0; first < result.size(); first += whole.back()) {
    const Shape position = coordinates(whole, first);
    int64_t source = 0;
    for (size_t axis = 0; axis < extents.size(); ++axis)
      source = (source * extents[axis]) + (position[axis] % extents[axis]);
    for (int64_t column = 0; column < whole.back(); column += extents.back())
      std::copy_n(&tensor.bytes()[source * width], extents.back() * width,
                  &result.bytes()[(first + column) * width]);
  }
  return result;
}

// One number, or one for each head: as [H], [B,H] or [B,H,1,1], or as [B,1,H,1] if its tensor is bshd.
Tensor scales_of(const Tensor& stored, Shape data, bool is_bshd) {
  if (stored.size() == 1) return reshaped({stored}, {1, 1, 1}).tensor;
  Shape extents = stored.spec().shape;
  if (extents.size() <= 2) extents.insert(extents.end(), {1, 1});
  if (is_bshd && extents.end()[-3] == 1) std::swap(extents.end()[-3], extents.end()[-2]);
  data.end()[-1] = data.end()[-2] = 1;
  return broadcast(stored, padded_to(extents, data.size()), data);
}

// Returns the numbers that are added to the logits. As in PyTorch, a key takes part where a boolean is true.
Tensor read_mask(DumpReader& reader) {
  if (!reader.holds_booleans("mask")) {
    if (const std::string& dtype = reader.dtype_of("mask");
        reader.format_of("mask") == nullptr && element_bytes(dtype) == 1)
      reader.ask("mask holds bare bytes", "mask_format", {std::string(kBoolean)});
    return reader.input("mask");
  }
  const Tensor visible = reader.booleans("mask");
  reader.assume("mask hides the keys where it is false");
  Tensor mask({"mask", &kF32, visible.spec().shape});
  const Code hidden = rounded_code(-kInfinity, {&kF32});
  for (int64_t i = 0; i < mask.size(); ++i) mask.set_code(i, visible.code(i) == 0 ? hidden : 0);
  return mask;
}

Causal causal_of(DumpReader& reader, bool is_square) {
  std::string named = reader.setting("causal");
  if (named.empty() && reader.has("window")) {
    reader.assume("the window ends at the query's own key");
    reader.add_rival({"a query also sees all keys after its own", "causal", "true", "none"});
    named = "true";
  }
  if (named.empty()) reader.assume("causal is none");
  if (named.empty() || named == "false") return Causal::none;
  if (named != "true") return parse<Causal>("causal", named);
  if (!is_square)
    reader.ask("with other numbers of queries and keys, kernels differ on which key is a query's own",
               "causal", {"top-left", "bottom-right"});
  return Causal::top_left;
}

// The shapes of q, k, v and out as [batch, heads, length, depth], and which of them are stored otherwise.
struct HeadShapes {
  std::map<std::string, Shape> shapes;
  std::map<std::string, bool> is_bshd;

  bool fit() const {
    const Shape& q = shapes.at("q");
    const Shape& k = shapes.at("k");
    const int64_t columns = shapes.at("v").back();
    return q.size() == 4 && q[1] % k[1] == 0 && k == Shape{q[0], k[1], k[2], q[3]} &&
           shapes.at("v") == Shape{q[0], k[1], k[2], columns} &&
           shapes.at("out") == Shape{q[0], q[1], q[2], columns};
  }
};

// `usual_is_bshd` gives the layout of the tensors that have no setting of their own.
HeadShapes head_shapes(DumpReader& reader, const std::map<std::string, Shape>& stored, bool usual_is_bshd) {
  HeadShapes read;
  for (const auto& [role, shape] : stored) {
    const std::optional<size_t> named = reader.choice(role + "_layout", {"bhsd", "bshd"});
    read.is_bshd[role] = named ? named == 1 : usual_is_bshd;
    Shape& extents = read.shapes[role] = padded_to(shape, 4);
    // A tensor of two axes is one head.
    if (shape.size() < 3) read.is_bshd[role] = false;
    if (read.is_bshd[role]) std::swap(extents.end()[-3], extents.end()[-2]);
  }
  return read;
}

// The heads come first, unless a setting says otherwise.
HeadShapes choose_layout(DumpReader& reader, const std::map<std::string, Shape>& stored) {
  const std::string named = reader.peek("q_layout");
  HeadShapes read = head_shapes(reader, stored, named == "bshd");
  const HeadShapes bshd = head_shapes(reader, stored, true);
  if (read.fit()) {
    if (bshd.fit() && bshd.is_bshd != read.is_bshd)
      reader.add_rival({"the tensors are [batch, length, heads, depth]", "q_layout", "bhsd", "bshd"});
    return read;
  }
  throw UsageError(fmt::format(
      "q is {}, k {}, v {} and out {}, which is no attention on [batch, {}, depth]{}",
      bracketed(stored.at("q")), bracketed(stored.at("k")), bracketed(stored.at("v")),
      bracketed(stored.at("out")), named == "bshd" ? "length, heads" : "heads, length",
      bshd.fit() ? ": for [batch, length, heads, depth], give " + reader.advice("q_layout", "bshd") : ""));
}

// Adds q, k and v, and gives them and out the three axes of a problem.
HeadShapes add_heads(Reading& reading) {
  std::map<std::string, Shape> stored{{"out", reading.out.tensor.spec().shape}};
  for (const char* role : {"q", "k", "v"})
    stored[role] = reading.problem.inputs.emplace_back(reading.reader.input(role)).spec().shape;
  HeadShapes read = choose_layout(reading.reader, stored);
  for (Tensor& tensor : reading.problem.inputs) {
    if (read.is_bshd.at(tensor.spec().name)) tensor = with_heads_exchanged(tensor);
    tensor.set_shape(as_heads(tensor.spec()));
  }
  if (read.is_bshd.at("out")) {
    reading.out = rearranged(reading.out, with_heads_exchanged);
    reading.restore_out = [shape = read.shapes.at("out")](const Tensor& out) {
      return with_heads_exchanged(reshaped({out}, shape).tensor);
    };
  }
  reading.out.tensor.set_shape(as_heads(reading.out.tensor.spec()));
  return read;
}

void read_attention(Reading& reading) {
  DumpReader& reader = reading.reader;
  Problem& problem = reading.problem;
  const HeadShapes read = add_heads(reading);
  const Shape& q = read.shapes.at("q");
  const int64_t keys = read.shapes.at("k")[2];
  if (reader.shape_of("q").size() > 2 && !reader.is_ours())
    reader.assume(fmt::format("there are {} heads, and {} queries", q[1], q[2]));

  for (const std::string role : {"q", "k", "v"}) {
    if (reader.has("scale_" + role))
      problem.inputs.push_back(
          scales_of(reader.input("scale_" + role), read.shapes.at(role), read.is_bshd.at(role)));
  }
  add_softmax_options(reading, q[1], q[3]);
  if (reader.has("lse") || contains(split(reader.peek("outputs"), ','), "lse"))
    reading.add_output(reshaped(read_log_sum_exp(reader, q[0], q[1], q[2]), {q[0] * q[1], q[2], 1}));
  if (reader.has("mask")) {
    const Tensor mask = read_mask(reader);
    const bool is_shared = mask.spec().matrices() == 1;
    problem.inputs.push_back(broadcast(mask, padded_to(mask.spec().shape, 4),
                                       {is_shared ? 1 : q[0], is_shared ? 1 : q[1], q[2], keys}));
  }
  problem.attributes["causal"] = name_of(causal_of(reader, q[2] == keys));
}

bool has_queries(const DumpReader& reader) { return reader.has("q") && reader.has("k") && reader.has("v"); }

// Returns a pair such as "bf16-bf16" for queries that are wider than FP8.
std::string rare_pair_of_formats(const Problem& problem) {
  const Format& q = problem.input("q").format();
  return q.bits() > 8 ? std::string(q.name) + "-" + std::string(problem.find_output("out")->format->name)
                      : "";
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
               .attributes = with_rounding({causal}),
               .is_rare = false,
               .rare_form = rare_pair_of_formats},
          .add_cases = add_attention_cases,
          .reference = attention_reference,
          .compute = compute_attention,
          .recognize = has_queries,
          .read = read_attention,
          .uses_accumulator = true,
          .has_exact_cases = false};
}

}  // namespace fpconform
