#pragma once

// Where in a tensor the wrong outputs lie.

#include <string>
#include <vector>

#include "framework/tensor.h"

namespace fpconform {

// Rows count within their batch item.
struct Position {
  int64_t item;
  int64_t row;
  int64_t column;
};

inline Position position_in(const TensorSpec& spec, int64_t index) {
  return {index / spec.columns() / spec.rows(), index / spec.columns() % spec.rows(), index % spec.columns()};
}
inline int64_t index_in(const TensorSpec& spec, const Position& at) {
  return (((at.item * spec.rows()) + at.row) * spec.columns()) + at.column;
}

struct Area {
  std::vector<bool> outside;  // for each output; empty for the whole tensor
  std::string text;           // "rows 256-287, columns 0-7 of each 16"
  // It is made of ranges, periods or tiles. Otherwise it may be just the outputs that happen to be wrong.
  bool is_regular = true;
  bool is_tiles = false;

  bool is_whole() const { return outside.empty(); }
  bool has(int64_t index) const { return is_whole() || !outside[static_cast<size_t>(index)]; }
  // " in rows 0-3", or nothing for the whole tensor.
  std::string phrase() const {
    if (is_whole()) return "";
    return is_regular ? " in " + text : " (the wrong ones)";
  }
};

// The areas that hold every wrong output: the whole tensor, and then smaller and smaller ones.
// `item_name` is what the leading axis counts.
std::vector<Area> areas_around(const TensorSpec& spec, const std::vector<bool>& is_wrong,
                               std::string_view item_name);

// "3, 16-31". Of many ranges it gives the first few.
std::string ranges_text(const std::vector<bool>& has);

}  // namespace fpconform
