#include "files/scale_shapes.h"

#include <fmt/format.h>

#include <utility>

#include "files/scale_layouts.h"
#include "framework/error.h"

namespace fpconform {
namespace {

// One way to see the stored scales as a grid for each batch item.
struct ScaleGrid {
  int64_t rows;
  int64_t groups;
  bool transposed;
  bool shared;
};

// With `expected`, returns the grids in the given orientation, and otherwise those in the other one. A row or
// a column counts as expected either way.
std::vector<ScaleGrid> grids_of(const Shape& stored, int64_t batch, Orientation orientation, bool expected) {
  const TensorSpec spec{.shape = stored};
  std::vector<ScaleGrid> grids;
  const auto add = [&](int64_t rows, int64_t columns, bool shared) {
    for (const bool turned : {false, true}) {
      const bool is_vector = rows == 1 || columns == 1;
      if (expected != (is_vector || turned == orientation.k_first)) continue;
      grids.push_back({turned ? columns : rows, turned ? rows : columns, turned && !is_vector, shared});
    }
  };
  if (!expected && orientation.is_certain) return grids;
  if (spec.matrices() == 1 || spec.matrices() == batch)
    add(spec.rows(), spec.columns(), spec.matrices() == 1);
  if (batch > 1 && stored.size() <= 2 && stored.front() == batch) add(1, spec.size() / batch, false);
  return grids;
}

std::vector<Block> usual_blocks(const TensorSpec& data) {
  return {
      {data.rows(), data.columns()}, {1, data.columns()}, {1, 16}, {1, 32}, {1, 64}, {1, 128}, {128, 128}};
}

// They are tried only if no usual one fits.
std::vector<Block> long_blocks() { return {{1, 256}, {1, 512}}; }

// The blocks with which the scales would cover the data, as they are and transposed.
std::vector<Block> dividing_blocks(const TensorSpec& scales, const TensorSpec& data) {
  std::vector<Block> blocks;
  for (const auto& [rows, groups] :
       {std::pair{scales.rows(), scales.columns()}, {scales.columns(), scales.rows()}}) {
    if (data.rows() % rows == 0 && data.columns() % groups == 0 && (blocks.empty() || rows != groups))
      blocks.push_back({data.rows() / rows, data.columns() / groups});
  }
  return blocks;
}

// A column [R,1] beside R rows holds one scale for each. By chance it may also be a row of tiles, transposed.
void prefer_rows(DumpReader& reader, const TensorSpec& scales, const TensorSpec& data,
                 const std::string& block_key, bool k_first, std::vector<ScaleReading>& readings) {
  const auto is_by_row = [&](const ScaleReading& each) {
    return each.block.rows == 1 && each.block.columns >= data.columns();
  };
  const Shape column = k_first ? Shape{1, data.rows()} : Shape{data.rows(), 1};
  if (scales.shape.size() < 2 || Shape{scales.rows(), scales.columns()} != column ||
      std::ranges::count_if(readings, is_by_row) != 1)
    return;
  const ScaleReading by_row = *std::ranges::find_if(readings, is_by_row);
  for (const ScaleReading& other : std::exchange(readings, {by_row})) {
    if (is_by_row(other)) continue;
    reader.add_rival({fmt::format("{} is for blocks of {}", scales.name, other.block.text()), block_key,
                      by_row.block.text(), other.block.text()});
  }
}

// A square grid fits either way round. Libraries store the scales of tiles as they store the tensor, but
// those of rows both ways.
void check_square_grid(DumpReader& reader, const Tensor& scales, const ScaleReading& reading) {
  const TensorSpec& spec = scales.spec();
  if (reader.is_canonical() || spec.rows() != spec.columns() ||
      std::ranges::equal(scales.bytes(), transposed(scales).bytes()))
    return;
  const std::string key = spec.name + "_layout";
  if (reading.block.rows == 1) {
    reader.ask(fmt::format("{} is {}, which could be [rows, blocks] or its transpose", spec.name,
                           bracketed(spec.shape)),
               key, {"dense", "transposed"});
  }
  reader.add_rival({spec.name + " does not lie as the tensor that it scales does", key,
                    reading.transposed ? "transposed" : "dense",
                    reading.transposed ? "dense" : "transposed"});
}

}  // namespace

std::vector<ScaleReading> scale_readings(const Shape& stored, const TensorSpec& data,
                                         std::optional<Block> named, Orientation orientation) {
  std::vector<ScaleReading> readings;
  const auto add = [&](const ScaleGrid& grid, const Block& block) {
    if (ceil_div(data.rows(), block.rows) != grid.rows ||
        ceil_div(data.columns(), block.columns) != grid.groups)
      return;
    // Blocks that reach past the data cover the same elements.
    const auto same = [&](const ScaleReading& other) {
      return std::min(other.block.rows, data.rows()) == std::min(block.rows, data.rows()) &&
             std::min(other.block.columns, data.columns()) == std::min(block.columns, data.columns()) &&
             other.shared == grid.shared && other.transposed == grid.transposed;
    };
    if (std::ranges::none_of(readings, same)) readings.push_back({block, grid.transposed, grid.shared});
  };
  for (const bool expected : {true, false}) {
    for (const ScaleGrid& grid : grids_of(stored, data.matrices(), orientation, expected)) {
      for (const Block& block : named ? std::vector{*named} : usual_blocks(data)) add(grid, block);
    }
    if (!readings.empty()) return readings;
  }
  for (const ScaleGrid& grid :
       named ? std::vector<ScaleGrid>() : grids_of(stored, data.matrices(), orientation, true)) {
    for (const Block& block : long_blocks()) add(grid, block);
  }
  return readings;
}

std::optional<Block> named_block(DumpReader& reader, const std::string& block_key) {
  const std::string text = reader.setting(block_key);
  if (text.empty()) return std::nullopt;
  return Problem{.attributes = {{block_key, text}}}.block(block_key);
}

std::optional<Orientation> named_orientation(DumpReader& reader, const std::string& name) {
  const std::string layout = reader.setting(name + "_layout");
  const bool k_first = layout == name_of(Layout::transposed);
  if (!k_first && layout != name_of(Layout::dense)) return std::nullopt;
  return Orientation{k_first, true};
}

Output read_scales(DumpReader& reader, Output scales, const TensorSpec& data, const std::string& block_key,
                   Orientation orientation, Problem& problem) {
  std::optional<Block> named = named_block(reader, block_key);
  // Zero points follow their scales.
  if (problem.attributes.contains(block_key)) named = problem.block(block_key);
  orientation = named_orientation(reader, scales.tensor.spec().name).value_or(orientation);
  const bool fits_as_it_is = !scale_readings(scales.tensor.spec().shape, data, named, orientation).empty();
  if (const std::optional<Block> block = undo_layout(reader, scales, data, block_key, fits_as_it_is)) {
    named = block;
    orientation = {.is_certain = true};
  }
  const TensorSpec stored = scales.tensor.spec();
  std::vector<ScaleReading> readings = scale_readings(stored.shape, data, named, orientation);
  prefer_rows(reader, stored, data, block_key, orientation.k_first, readings);
  const std::string situation = fmt::format(
      "{} is {}{} for {} rows of {} elements", stored.name, bracketed(stored.shape),
      orientation.is_certain && orientation.k_first ? ", transposed," : "", data.rows(), data.columns());
  if (readings.empty() && named) {
    throw UsageError(fmt::format("{}, where blocks of {} need {}", situation, named->text(),
                                 bracketed(named->grid(data.shape))));
  }
  if (readings.empty()) {
    std::vector<std::string> choices;
    for (const Block& block : dividing_blocks(stored, data))
      choices.push_back(fmt::format("{} if each scale serves {} rows by {} elements",
                                    reader.advice(block_key, block.text()), block.rows, block.columns));
    throw UsageError(fmt::format("{}, which fits no usual block: give {}, or its layout, as in {}", situation,
                                 choices.empty() ? reader.advice(block_key, "RxC") : join(choices, ", or "),
                                 reader.advice(stored.name + "_layout", "tiled-128x4")));
  }
  if (readings.size() > 1) {
    std::vector<std::string> choices;
    choices.reserve(readings.size());
    for (const ScaleReading& reading : readings)
      choices.push_back(reader.advice(block_key, reading.block.text()));
    throw UsageError(fmt::format("{}, which can be read in several ways: give {}", situation,
                                 named ? "it three axes, the batch first" : join(choices, " or ")));
  }
  const ScaleReading& reading = readings.front();
  if (!orientation.is_certain) check_square_grid(reader, scales.tensor, reading);
  problem.attributes[block_key] = reading.block.text();
  if (!named || reading.transposed) {
    reader.assume(fmt::format("{} is for blocks of {}{}", stored.name, reading.block.text(),
                              reading.transposed ? ", with K first" : ""));
  }
  return reshaped(reading.transposed ? rearranged(scales, fpconform::transposed) : std::move(scales),
                  reading.block.grid(data.shape));
}

}  // namespace fpconform
