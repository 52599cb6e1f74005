#include <fmt/format.h>

#include <numeric>

#include "framework/error.h"
#include "operations/descriptions.h"
#include "operations/matmul_operands.h"
#include "references/grouped/grouped.h"

namespace fpconform {
namespace {

constexpr std::array kGroupings{"offsets", "k_offsets", "counts", "experts"};

bool has_groups(const DumpReader& reader) {
  return reader.has("a") && reader.has("b") &&
         std::ranges::any_of(kGroupings, [&](const char* role) { return reader.has(role); });
}

bool says_padding(DumpReader& reader) { return reader.choice("unjudged", {"padding"}).has_value(); }

// Rows in no group are not judged. Where they are most, the list is as likely to be misread as they are to be
// padding.
void check_judged_rows(Reading& reading, const std::string& role, int64_t judged) {
  const TensorSpec& out = reading.out.tensor.spec();
  const int64_t rows = out.size() / out.columns();
  DumpReader& reader = reading.reader;
  if (says_padding(reader) || reader.is_canonical() || 2 * judged >= rows) return;
  throw UsageError(fmt::format(
      "{} leaves {} of the {} rows of out in no group, and those are not judged: if they are padding, give "
      "{}{}",
      role, rows - judged, rows, reader.advice("unjudged", "padding"),
      role == "offsets" && reader.peek("offsets_layout").empty()
          ? ", and if it holds the groups' sizes, give " + reader.advice("offsets_layout", "sizes")
          : ""));
}

// Returns the ends. A list of them may also begin with the 0 at which the first group starts.
Shape add_ends(Reading& reading, const std::string& role, const std::string& as, int64_t groups,
               int64_t total) {
  DumpReader& reader = reading.reader;
  const std::string key = role + "_layout";
  const std::optional<size_t> layout = reader.choice(key, {"ends", "sizes"});
  Shape ends = integers_of(reader.whole_numbers(role));
  Shape ends_of_sizes(ends.size());
  std::partial_sum(ends.begin(), ends.end(), ends_of_sizes.begin());
  const bool could_be_sizes =
      std::ssize(ends) == groups && ends_of_sizes.back() == total && ends_of_sizes != ends;
  if (layout == 1) {
    ends = ends_of_sizes;
  } else if (!layout && could_be_sizes && !reader.is_canonical() && !says_padding(reader)) {
    reader.ask(fmt::format(
                   "{} should say where each group ends, but its entries add up to all {} {}, as sizes would",
                   role, total, as == "offsets" ? "rows" : "positions of K"),
               key, {"sizes", "ends"});
  } else if (std::ssize(ends) == groups + 1 && ends.front() == 0) {
    ends.erase(ends.begin());
  }
  if (std::ssize(ends) != groups)
    throw UsageError(fmt::format("{} has {} entries, and there are {} groups", role, ends.size(), groups));
  if (!std::ranges::is_sorted(ends) || ends.front() < 0 || ends.back() > total) {
    throw UsageError(
        layout == 1
            ? fmt::format("the sizes in {} must not be negative, nor add up to more than {}", role, total)
            : fmt::format("{} must say where each group ends: it never falls, and lies from 0 to {}. For "
                          "sizes, give {}",
                          role, total, reader.advice(key, "sizes")));
  }
  Tensor& tensor = reading.problem.add_input(as, kI32, {groups});
  for (int64_t group = 0; group < groups; ++group) tensor.set_code(group, static_cast<Code>(ends[group]));
  return ends;
}

[[noreturn]] void throw_misfit(const Reading& reading, const TensorSpec& a, std::string_view form) {
  throw UsageError(fmt::format("a is {}, b {} and out {}, but {}", bracketed(a.shape),
                               bracketed(reading.reader.shape_of("b")),
                               bracketed(reading.out.tensor.spec().shape), form));
}

void add_experts(Reading& reading, const TensorSpec& a, int64_t groups) {
  DumpReader& reader = reading.reader;
  const Shape slots = reader.shape_of("experts");
  const auto is_per_token_or_slot = [&](const Shape& shape) {
    const Shape rows(shape.begin(), shape.end() - 1);
    return rows == slots || rows == Shape{slots[0]} || rows == Shape{TensorSpec{.shape = slots}.size()};
  };
  if (slots.empty() || slots.size() > 2 || !is_per_token_or_slot(a.shape) ||
      !is_per_token_or_slot(reading.out.tensor.spec().shape))
    throw_misfit(
        reading, a,
        "with experts [M] or [M,top k], a and out need a row for each token or for each of its experts");
  const Shape experts = integers_of(reading.add_indices("experts", slots, -1, groups - 1));
  // With several experts for each token, the rows of -1 are judged: they must be zero.
  if (slots.size() == 1) check_judged_rows(reading, "experts", slots[0] - std::ranges::count(experts, -1));
  if (!reader.has("routing_weights")) return;
  Tensor weights = reader.input("routing_weights");
  if (slots.size() != 2) throw UsageError("routing_weights need experts of the shape [M,top k]");
  require_shape(weights, slots, "the shape of experts");
  reading.add(std::move(weights), slots);
}

// The groups share both operands, and each has a stretch of K.
void read_groups_along_k(Reading& reading, Tensor a, const std::string& role) {
  DumpReader& reader = reading.reader;
  const TensorSpec out = reading.out.tensor.spec();
  const TensorSpec of_a = a.spec();
  if (of_a.shape.size() != 2 || out.shape.size() != 3 || out.rows() != of_a.rows())
    throw_misfit(reading, of_a, "groups along K need [M,K], [N,K] and [G,M,N]");
  const int64_t groups = out.matrices();
  const auto is_for_each_group = [&](const char* name, int64_t rows) {
    return groups > 1 && reader.has(name) &&
           TensorSpec{.shape = reader.shape_of(name)}.size() == groups * rows &&
           reader.shape_of(name).size() != 2;
  };
  reading.scales_by_group = is_for_each_group("scale_b", out.columns()) ? groups : 0;
  add_weights(reading, a, {out.columns(), of_a.columns()});
  reading.scales_by_group = is_for_each_group("scale_a", out.rows()) ? groups : 0;
  add_scales_of_a(reading, reading.add_first(std::move(a), of_a.shape).spec());
  const Shape ends = add_ends(reading, role, "k_offsets", groups, of_a.columns());
  for (const char* key : {"block_a", "block_b"}) {
    const int64_t width =
        reading.problem.attributes.contains(key) ? reading.problem.block(key).columns : of_a.columns();
    if (width < of_a.columns() &&
        std::ranges::any_of(ends, [&](int64_t end) { return end % width != 0 && end != ends.back(); }))
      throw UsageError(
          fmt::format("{} must lie between the blocks of {} elements that share a scale", role, width));
  }
}

void read_groups_of_rows(Reading& reading, Tensor a, const std::string& role) {
  DumpReader& reader = reading.reader;
  const TensorSpec out = reading.out.tensor.spec();
  TensorSpec of_a = a.spec();
  if (reader.shape_of("b").size() != 3) throw_misfit(reading, of_a, "b needs one matrix for each group");
  const int64_t groups = reader.shape_of("b").front();
  if (role == "experts") {
    add_experts(reading, of_a, groups);
  } else if (role == "counts") {
    if (of_a.shape != Shape{groups, out.rows(), of_a.columns()} ||
        out.shape != Shape{groups, out.rows(), out.columns()})
      throw_misfit(reading, of_a, "counts need [G,M,K], [G,N,K] and [G,M,N]");
    const Shape counts = integers_of(reading.add_indices("counts", {groups}, 0, out.rows()));
    check_judged_rows(reading, role, std::accumulate(counts.begin(), counts.end(), int64_t{0}));
  } else {
    if (of_a.shape.size() != 2 || out.shape != Shape{of_a.rows(), out.columns()})
      throw_misfit(reading, of_a, "offsets need [M,K], [G,N,K] and [M,N]");
    of_a.group_ends = add_ends(reading, role, role, groups, out.rows());
    check_judged_rows(reading, role, of_a.group_ends.back());
  }
  add_weights(reading, a, {groups, out.columns(), of_a.columns()});
  reading.add_first(std::move(a), of_a.shape);
  add_scales_of_a(reading, of_a);
  if (reader.has("alpha")) {
    Tensor alpha = reader.input("alpha");
    const int64_t count = alpha.size();
    if (count != 1 && count != groups) require_shape(alpha, {groups}, "one number, or one for each group,");
    reading.add(std::move(alpha), {count});
  }
  if (!reader.has("bias")) return;
  Tensor bias = reader.input("bias");
  require_shape(bias, {groups, out.columns()}, "one row for each group");
  reading.add(std::move(bias), {groups, out.columns()});
}

void read_grouped_matmul(Reading& reading) {
  DumpReader& reader = reading.reader;
  std::vector<std::string> given;
  std::ranges::copy_if(kGroupings, std::back_inserter(given),
                       [&](const char* role) { return reader.has(role); });
  if (given.size() != 1)
    throw UsageError("a grouped matmul needs exactly one of offsets, k_offsets, counts and experts");
  Tensor a = read_activations(reading);
  // PyTorch has one name for both kinds of offsets.
  const bool is_along_k =
      given[0] == "k_offsets" || (given[0] == "offsets" && reader.shape_of("b").size() == 2);
  (is_along_k ? read_groups_along_k : read_groups_of_rows)(reading, std::move(a), given[0]);
  check_integer_sums(reading);
  if (const TensorSpec& out = reading.out.tensor.spec();
      out.format->is_integer() && given[0] == "experts" &&
      out.size() != out.columns() * reading.problem.input("experts").size())
    throw UsageError("out is i32, so it needs a row for each of a token's experts");
}

}  // namespace

Operation describe_grouped_matmul() {
  using enum AxisKind;
  constexpr Axis kGroups{"G", batch};
  constexpr Axis kSomeGroups{"G", batch, true};
  constexpr Axis kTokens{"M", uncut};
  constexpr Axis kTopK{"top k", uncut};
  Signature signature{
      .name = "grouped-matmul",
      .aliases = {"grouped-mm", "-grouped-mm", "-scaled-grouped-mm", "grouped-gemm"},
      .tensors = operand_roles(kSomeGroups),
      .attributes = with_rounding({{"block_a", AttributeKind::block}, {"block_b", AttributeKind::block}})};
  signature.tensors.insert(
      signature.tensors.end(),
      {index_role("offsets", {kGroups}, Presence::optional, {"offs"}, {batch, m}),
       index_role("counts", {kGroups}, Presence::rare, {"masked_m"}, {m}),
       index_role("experts", {kTokens, kTopK}, Presence::rare, {"topk_ids", "m_indices"}, {batch, m}),
       index_role("k_offsets", {kGroups}, Presence::rare, {}, {batch, k}),
       {"routing_weights", Purpose::parameter, {kTokens, kTopK}, Presence::rare, {"topk_weights"}},
       {"alpha", Purpose::factor, {kGroups}, Presence::feature},
       {"bias", Purpose::addend, {kGroups, kN}, Presence::feature},
       out_role({kSomeGroups, kM, kN})});
  take_integers(signature, {"out"});
  return {.signature = std::move(signature),
          .add_cases = add_grouped_matmul_cases,
          .reference = grouped_matmul_reference,
          .compute = compute_grouped_matmul,
          .recognize = has_groups,
          .read = read_grouped_matmul,
          .subproblems = for_each_group,
          .clear_padding = clear_padding_rows,
          .uses_accumulator = true,
          .settings = {"b_layout", "unjudged"}};
}

}  // namespace fpconform
