#include "files/scale_layouts.h"

#include <fmt/format.h>

#include "files/scale_shapes.h"
#include "framework/error.h"
#include "framework/layout.h"

namespace fpconform {
namespace {

constexpr std::array kLayoutsOfScales{Layout::dense,        Layout::transposed,
                                      Layout::tiled_128x4,  Layout::tiled_128x4_dirty,
                                      Layout::packed_ue8m0, Layout::shuffled_32x8};

class LaidOutScales {
 public:
  LaidOutScales(const Output& stored, const TensorSpec& data, Layout layout)
      : stored_(stored.tensor.spec()), data_(data), layout_(layout) {}

  TensorSpec spec_for(const Block& block) const {
    return {stored_.name,    is_in_words() ? &kE8m0 : stored_.format, block.grid(data_.shape), {}, layout_,
            data_.group_ends};
  }

  bool fit(const Block& block) const {
    const TensorSpec spec = spec_for(block);
    const int64_t bytes = stored_.size() * stored_.format->bytes();
    // A kernel cannot know the groups' sizes when it allocates, so it takes the most that they could need.
    const bool has_spare =
        !spec.group_ends.empty() && layout_ != Layout::packed_ue8m0 && layout_ != Layout::shuffled_32x8;
    return suits(layout_, spec) && (is_view_of_words(spec) || bytes == laid_out_bytes(spec) ||
                                    (has_spare && bytes > laid_out_bytes(spec)));
  }

  // Padding hides the grid, so the block is the first of those that go with the format and the layout.
  std::optional<Block> usual_block() const {
    std::vector<int64_t> widths{32, 16, 128};
    if (is_in_words()) widths = {128, 32};
    if (stored_.format->fraction_bits == 3) widths = {16};
    for (const int64_t width : widths) {
      if (fit({1, width})) return Block{1, width};
    }
    return std::nullopt;
  }

  Tensor dense(const Tensor& tensor, const Block& block) const {
    const TensorSpec spec = spec_for(block);
    if (!is_view_of_words(spec)) return from_layout(spec, tensor.bytes());
    Tensor scales({spec.name, spec.format, spec.shape});
    const int64_t columns = spec.columns();
    for (int64_t row = 0; row < spec.size() / columns; ++row)
      std::copy_n(tensor.bytes().begin() + (row * round_up(columns, 4)), columns,
                  scales.bytes().begin() + (row * columns));
    return scales;
  }

 private:
  bool is_in_words() const { return stored_.format == &kI32; }
  // DeepGEMM hands out its words as a transposed view, with a row for each row of the data.
  bool is_view_of_words(const TensorSpec& spec) const {
    return layout_ == Layout::packed_ue8m0 && stored_.matrices() == spec.matrices() &&
           stored_.rows() == spec.rows() && stored_.columns() == ceil_div(spec.columns(), 4);
  }

  TensorSpec stored_;
  const TensorSpec& data_;
  Layout layout_;
};

Layout layout_of(DumpReader& reader, const Output& scales, const TensorSpec& data,
                 const std::optional<Block>& named, bool fit_as_they_are) {
  const TensorSpec& stored = scales.tensor.spec();
  const std::string key = stored.name + "_layout";
  if (!reader.setting(key).empty()) {
    std::vector<std::string> names;
    names.reserve(kLayoutsOfScales.size());
    for (const Layout layout : kLayoutsOfScales) names.emplace_back(name_of(layout));
    return kLayoutsOfScales[parse_choice(key, reader.setting(key), names)];
  }
  if (!stored.name.starts_with("scale")) return Layout::dense;
  if (stored.format == &kI32) {
    reader.assume(stored.name + " is packed-ue8m0");
    return Layout::packed_ue8m0;
  }
  // A list of bytes that is as long as whole tiles is what torchao's to_blocked returns.
  const LaidOutScales tiled(scales, data, Layout::tiled_128x4);
  const std::optional<Block> block = named ? named : tiled.usual_block();
  if (fit_as_they_are || stored.format->bytes() != 1 || stored.shape.size() != 1 || !block ||
      !tiled.fit(*block))
    return Layout::dense;
  if (tiled.spec_for(*block).size() == stored.size()) {
    throw UsageError(
        fmt::format("{} is one list, which could be in tiles or row by row: give {}, or give it the shape {}",
                    stored.name, reader.advice(key, "tiled-128x4"), bracketed(block->grid(data.shape))));
  }
  reader.assume(stored.name + " is tiled-128x4");
  return Layout::tiled_128x4;
}

}  // namespace

std::optional<Block> undo_layout(DumpReader& reader, Output& scales, const TensorSpec& data,
                                 const std::string& block_key, bool fit_as_they_are) {
  const std::optional<Block> named = named_block(reader, block_key);
  const Layout layout = layout_of(reader, scales, data, named, fit_as_they_are);
  if (layout == Layout::dense || layout == Layout::transposed) return std::nullopt;
  const TensorSpec stored = scales.tensor.spec();
  const LaidOutScales laid(scales, data, layout);
  if ((layout == Layout::packed_ue8m0) != (stored.format == &kI32))
    throw UsageError(
        fmt::format("{} is {}, and only packed-ue8m0 comes as int32", stored.name, stored.format->name));
  const std::optional<Block> block = named ? named : laid.usual_block();
  if (!block)
    reader.ask(fmt::format("{} is {}, and its size fits no usual block", stored.name, name_of(layout)),
               block_key, {"RxC"});
  const TensorSpec spec = laid.spec_for(*block);
  if (!suits(layout, spec))
    throw UsageError(
        fmt::format("{} is {}, which {} does not hold", stored.name, stored.format->name, name_of(layout)));
  if (!laid.fit(*block)) {
    throw UsageError(fmt::format("{} has {} elements, but {} scales in whole tiles are {}", stored.name,
                                 stored.size(), bracketed(spec.shape), storage_of(spec).size()));
  }
  if (!named) reader.assume(fmt::format("{} is for blocks of {}", stored.name, block->text()));
  scales = rearranged(scales, [&](const Tensor& tensor) { return laid.dense(tensor, *block); });
  return block;
}

}  // namespace fpconform
