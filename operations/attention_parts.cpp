#include "operations/attention_parts.h"

#include <fmt/format.h>

#include <cmath>

#include "framework/error.h"
#include "operations/descriptions.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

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

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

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
       index_role("window", {}, Presence::rare, {"sliding_window"}),
       {"softcap", Purpose::parameter, {}, Presence::rare, {"soft_cap", "logits_soft_cap"}},
       {.name = "sinks",
        .purpose = Purpose::parameter,
        .axes = {{"H", AxisKind::uncut}},
        .presence = Presence::rare,
        .aliases = {"s_aux"},
        .fixes = {of_heads}},
       out_role(out),
       {"lse", Purpose::result, std::move(lse), Presence::rare, {"softmax_lse"}}});
  return roles;
}

Tensor with_heads_exchanged(const Tensor& tensor) {
  const TensorSpec& spec = tensor.spec();
  const int64_t outer = spec.shape.end()[-3];
  const int64_t inner = spec.rows();
  const int64_t row_bytes = spec.columns() * spec.format->bytes();
  Shape shape = spec.shape;
  std::swap(shape.end()[-3], shape.end()[-2]);
  Tensor result({spec.name, spec.format, shape});
  for (int64_t row = 0; row < spec.size() / spec.columns(); ++row) {
    const int64_t place = (((row / (outer * inner) * inner) + (row % inner)) * outer) + (row / inner % outer);
    std::copy_n(&tensor.bytes()[row * row_bytes], row_bytes, &result.bytes()[place * row_bytes]);
  }
  return result;
}

void add_softmax_options(Reading& reading, int64_t heads, int64_t depth) {
  DumpReader& reader = reading.reader;
  add_alpha(reading, depth);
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

Output read_log_sum_exp(DumpReader& reader, int64_t batch, int64_t heads, int64_t queries) {
  Output sums = reader.load("lse");
  if (&sums.tensor.format() != &kF32) throw UsageError("lse must be f32");
  const Shape first{batch, heads, queries};
  const Shape last{batch, queries, heads};
  const Shape stored = without_ones(sums.tensor.spec().shape);
  const bool is_list = stored.size() <= 1 && sums.tensor.size() == batch * heads * queries;
  const bool fits_first =
      is_list || stored == without_ones(first) || stored == without_ones({batch * heads, queries});
  const bool fits_last =
      is_list || stored == without_ones(last) || stored == without_ones({batch * queries, heads});
  const std::optional<size_t> named = reader.choice("lse_layout", {"heads-first", "heads-last"});
  // Our own files have the axes of out, whose heads are first unless it is paged.
  const bool is_like_out = reader.is_canonical() && fits_first && fits_last;
  const bool has_heads_last = named ? named == 1 : !fits_first || (is_like_out && reader.has("k_cache"));
  if (has_heads_last ? !fits_last : !fits_first) {
    throw UsageError(fmt::format("lse is {}, but needs {} with its heads first, or {} with them last",
                                 bracketed(sums.tensor.spec().shape), bracketed(first), bracketed(last)));
  }
  const Output turned = rearranged(reshaped(sums, last), transposed);
  if (!named && !is_like_out && fits_first && fits_last &&
      !std::ranges::equal(turned.tensor.bytes(), sums.tensor.bytes())) {
    reader.ask(fmt::format("lse is {} for {} heads and {} queries", bracketed(sums.tensor.spec().shape),
                           heads, queries),
               "lse_layout", {"heads-first", "heads-last"});
  }
  return has_heads_last ? turned : reshaped(std::move(sums), first);
}

}  // namespace fpconform
