#include "operations/weights_in_words.h"

#include <fmt/format.h>

#include <numeric>

#include "files/scale_shapes.h"
#include "framework/error.h"
#include "framework/layout.h"

namespace fpconform {
namespace {

Tensor unpacked_from(const Tensor& storage, const TensorSpec& spec) {
  const TensorSpec due = storage_of(spec);
  if (storage.format().bytes() != due.format->bytes())
    throw UsageError(fmt::format("{} is {}, but the layout {} holds 32-bit words", spec.name,
                                 storage.format().name, name_of(spec.layout)));
  if (storage.size() != due.size() || storage.spec().columns() != due.columns())
    require_shape(storage, due.shape,
                  fmt::format("{} in the layout {}", bracketed(spec.shape), name_of(spec.layout)));
  return from_layout(spec, storage.bytes());
}

void reorder_columns(Tensor& tensor, const std::vector<int64_t>& sources) {
  const Tensor old = tensor;
  const int64_t depth = std::ssize(sources);
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.set_code(i, old.code(i - (i % depth) + sources[i % depth]));
}

// g_idx gives each K position its group. A sum has no order, so K is sorted by it.
void gather_groups(Reading& reading, Tensor& a, int64_t group_size) {
  const std::vector<int64_t> groups = integers_of(reading.reader.whole_numbers("g_idx"));
  std::vector<int64_t> sources(groups.size());
  std::iota(sources.begin(), sources.end(), 0);
  std::ranges::stable_sort(sources, {}, [&](int64_t k) { return groups[k]; });
  bool is_even = std::ssize(groups) == a.spec().columns();
  for (int64_t k = 0; k < std::ssize(sources); ++k) is_even = is_even && groups[sources[k]] == k / group_size;
  if (!is_even)
    throw UsageError(
        fmt::format("g_idx must give each of the {} K positions a group, and each group {} of them",
                    a.spec().columns(), group_size));
  if (std::ranges::is_sorted(sources)) return;
  if (reading.reader.has("scale_a")) throw UsageError("with a g_idx that reorders K, a can have no scales");
  reading.reader.assume("K positions count in the order that sorts g_idx");
  reorder_columns(a, sources);
  reorder_columns(reading.problem.input("b"), sources);
}

// GPTQ's first format stores a zero point of 0 as all ones, to which a kernel adds 1 with or without
// wrapping. The quantizer meant 0.
Tensor as_kernel_reads(DumpReader& reader, Tensor zeros) {
  const std::optional<size_t> named = reader.choice("zero_b_layout", {"wrapping", "non-wrapping"});
  std::optional<Tensor> unwrapped = unwrapped_gptq_zeros(zeros);
  if (!unwrapped) return zeros;
  if (named == 1) return *std::move(unwrapped);
  reader.add_rival({"the kernel adds 1 to the largest stored zero point without wrapping to 0",
                    "zero_b_layout", "wrapping", "non-wrapping"});
  return zeros;
}

}  // namespace

void add_weights_in_words(Reading& reading, Tensor& a, const Shape& shape, Layout layout) {
  DumpReader& reader = reading.reader;
  const Tensor words = reader.input("b", &kI32);
  const bool has_zeros = reader.has("zero_b");
  const bool has_bytes = layout != Layout::awq && 4 * words.size() == TensorSpec{.shape = shape}.size();
  // Without zero points, the middle of the range is zero.
  const Format* const format =
      has_bytes ? std::array{&kI8, &kU8}[has_zeros ? 1 : 0] : std::array{&kI4, &kU4}[has_zeros ? 1 : 0];
  reading.problem.inputs.push_back(unpacked_from(words, {"b", format, shape, {}, layout}));

  // Checkpoints call them `scales`.
  const Tensor scales = reader.input(reader.has("scale_b") || !reader.has("scale") ? "scale_b" : "scale");
  const int64_t groups = scales.spec().rows();
  const Block block =
      named_block(reader, "block_b")
          .value_or(Block{1, groups == 1 ? shape.back()
                                         : static_cast<int64_t>(std::bit_ceil(
                                               static_cast<uint64_t>(ceil_div(shape.back(), groups))))});
  reading.problem.attributes["block_b"] = block.text();
  reader.assume(fmt::format("b is {} in groups of {}", format->name, block.columns));
  const CompanionLayouts companions = companions_of(layout);
  reading.problem.inputs.push_back(
      unpacked_from(scales, {"scale_b", &scales.format(), block.grid(shape), {}, companions.scales}));
  if (has_zeros) {
    Tensor zeros = unpacked_from(reader.input("zero_b", &kI32),
                                 {"zero_b", format, block.grid(shape), {}, companions.zeros});
    reading.problem.inputs.push_back(layout == Layout::gptq ? as_kernel_reads(reader, std::move(zeros))
                                                            : std::move(zeros));
  }
  if (reader.has("g_idx")) gather_groups(reading, a, block.columns);
}

}  // namespace fpconform
