#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace fpconform {

using Rows = std::vector<int64_t>;

inline Rows rows_between(int64_t first, int64_t end) {
  Rows rows(static_cast<size_t>(end - first));
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

// A region is some rows of a matrix of outputs against some of its columns. Each list is in rising order.
struct Region {
  Rows rows;
  Rows columns;

  int64_t height() const { return std::ssize(rows); }
  int64_t width() const { return std::ssize(columns); }
  size_t size() const { return rows.size() * columns.size(); }
};

}  // namespace fpconform
