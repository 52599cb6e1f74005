#pragma once

// Multiplies a block of queries by a range of keys, and their probabilities by V, for BlockSums. An array
// with an entry for each pair of a query and a key lies key by key, so that vectors run along the queries.
// Each factor from Q, K or V first passes through a function, so that the same code sums values and weights.

#include <vector>

#include "references/attention/head.h"
#include "references/numerics/gemm.h"
#include "references/numerics/vectors.h"

namespace fpconform {

inline constexpr int64_t kTallestBlock = 64;
inline constexpr int64_t kKeysAtOnce = 128;

struct QueryBlock {
  // Takes as many of the rows as suit the cache, with either all keys or only those that the rows may see.
  QueryBlock(const HeadInputs& head, std::span<const int64_t> wanted, bool has_all_keys);

  int64_t height() const { return std::ssize(rows); }
  int64_t keys() const { return end_key - first_key; }
  size_t pairs() const { return static_cast<size_t>(height() * keys()); }

  std::vector<int64_t> rows;
  int64_t first_key;
  int64_t end_key;
};

// Writes HeadInputs::mask_at of each pair.
void fill_masks(const HeadInputs& head, const QueryBlock& block, std::vector<double>& masks);

// Writes, for each pair, how many terms of its logit are not zero, and their lowest bit.
void count_terms(const HeadInputs& head, const QueryBlock& block, std::vector<int32_t>& counts,
                 std::vector<int16_t>& lowest_bits);

// Returns the function's results, which are written to `space` unless the function changes nothing.
template <class Map>
const double* mapped(const double* from, int64_t count, std::vector<double>& space, Map map) {
  if constexpr (std::is_same_v<Map, std::identity>) {
    return from;
  } else {
    space.resize(static_cast<size_t>(count));
    vectorized([=, to = space.data()] {
      for (int64_t i = 0; i < count; ++i) to[i] = map(from[i]);
    });
    return space.data();
  }
}

// Writes each pair's inner product. That of a sink is 0.
template <class OfQuery, class OfKey>
void sum_along_depth(const HeadInputs& head, const QueryBlock& block, OfQuery of_query, OfKey of_key,
                     std::vector<double>& sums) {
  const int64_t depth = head.q.columns();
  const int64_t height = block.height();
  const int64_t end = std::min(block.end_key, head.keys);
  std::vector<double> queries;
  for (const int64_t row : block.rows)
    std::transform(head.q.row(row), head.q.row(row) + depth, std::back_inserter(queries), of_query);
  // Many queries are quicker to pack if they lie side by side.
  const bool by_depth = height >= 8;
  const std::vector<double> by_row = by_depth ? queries : std::vector<double>();
  for (int64_t i = 0; by_depth && i < height; ++i) {
    for (int64_t d = 0; d < depth; ++d) queries[(d * height) + i] = by_row[(i * depth) + d];
  }
  sums.clear();
  std::vector<double> space;
  for (int64_t first = block.first_key; first < end; first += kKeysAtOnce) {
    const int64_t count = std::min(kKeysAtOnce, end - first);
    // The sums are zeroed only now, so that the product finds them in the cache.
    sums.resize(sums.size() + static_cast<size_t>(count * height));
    add_product({mapped(head.k.row(first), count * depth, space, of_key), count, depth},
                {queries.data(), height, by_depth ? 1 : depth, by_depth ? height : 1}, depth,
                &sums[(first - block.first_key) * height]);
  }
  sums.resize(block.pairs());
}

// Writes, for each query and each column of V, the sum over the keys of the pair's factor times the value.
template <class OfValue>
void sum_over_keys(const HeadInputs& head, const QueryBlock& block, const std::vector<double>& factors,
                   OfValue of_value, std::vector<double>& sums) {
  const int64_t columns = head.v.columns();
  const int64_t height = block.height();
  sums.assign(static_cast<size_t>(height * columns), 0);
  std::vector<double> space;
  for (int64_t first = block.first_key; first < block.end_key; first += kKeysAtOnce) {
    const int64_t count = std::min(kKeysAtOnce, block.end_key - first);
    const double* const of_keys = &factors[(first - block.first_key) * height];
    const double* const values = mapped(head.v.row(first), count * columns, space, of_value);
    add_product({of_keys, height, 1, height}, {values, columns, 1, columns}, count, sums.data());
  }
}

}  // namespace fpconform
