#pragma once

// Describes where in a tensor the wrong outputs lie, by the ranges, periods and tiles that kernels work in.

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

// A set of outputs that holds all the wrong ones.
struct Zone {
  std::vector<bool> outside;  // It has a flag for each output, or none for the whole tensor.
  std::string text;           // It reads like "rows 256-287, columns 0-7 of each 16".
  // It is made of ranges, periods or tiles. Otherwise it may be just the outputs that happen to be wrong.
  bool is_regular = true;
  bool is_tiles = false;

  bool is_whole() const { return outside.empty(); }
  bool has(int64_t index) const { return is_whole() || !outside[static_cast<size_t>(index)]; }
  // Returns " in rows 0-3", or nothing for the whole tensor.
  std::string phrase() const {
    if (is_whole()) return "";
    return is_regular ? " in " + text : " (the wrong ones)";
  }
};

// Returns the whole tensor, and then smaller and smaller zones.
// `item_name` is what the leading axis counts.
std::vector<Zone> zones_of(const TensorSpec& spec, const std::vector<bool>& is_wrong,
                           std::string_view item_name);

// Returns a text such as "3, 16-31", which names the first few ranges if there are many.
std::string ranges_text(const std::vector<bool>& has);

}  // namespace fpconform
