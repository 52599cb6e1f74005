#include "references/attention/products.h"

#include "references/numerics/runs.h"

namespace fpconform {
namespace {

void find_lowest_bits(const double* values, int64_t count, int16_t* bits) {
  vectorized([=] {
    for (int64_t i = 0; i < count; ++i) {
      const auto value = static_cast<float>(values[i]);
      bits[i] = static_cast<int16_t>(value == 0 ? kNoBit : lowest_bit_of_float(value));
    }
  });
}

// Does what count_products does, for all queries at once. A head is so short that summing across the lanes
// for each pair would take most of the time.
void count_along_queries(std::span<const std::array<int16_t, kTallestBlock>> by_depth, const int16_t* of_key,
                         int64_t height, int32_t* counts, int16_t* lowest_bits) {
  vectorized([=] {
    std::array<int16_t, kTallestBlock> count{};
    std::array<int16_t, kTallestBlock> lowest;
    lowest.fill(kNoBit);
    for (size_t d = 0; d < by_depth.size(); ++d) {
      for (int64_t i = 0; i < kTallestBlock; ++i) {
        const auto bit = static_cast<int16_t>(by_depth[d][i] + of_key[d]);
        lowest[i] = bit < lowest[i] ? bit : lowest[i];
        count[i] = static_cast<int16_t>(count[i] + (bit < kNonzeroLimit ? 1 : 0));
      }
    }
    std::copy_n(count.begin(), height, counts);
    std::copy_n(lowest.begin(), height, lowest_bits);
  });
}

}  // namespace

QueryBlock::QueryBlock(const HeadInputs& head, std::span<const int64_t> wanted, bool has_all_keys) {
  // About 2^17 pairs keep the arrays of BlockSums in the cache.
  const int64_t most = std::clamp<int64_t>((1 << 17) / head.k.rows() / 16 * 16, 16, kTallestBlock);
  rows.assign(wanted.begin(), wanted.begin() + std::min(most, std::ssize(wanted)));
  end_key =
      has_all_keys || head.k.rows() > head.keys ? head.k.rows() : head.keys_in_reach(rows.back()).second;
  first_key = has_all_keys ? 0 : std::min(head.keys_in_reach(rows.front()).first, end_key);
}

void fill_masks(const HeadInputs& head, const QueryBlock& block, std::vector<double>& masks) {
  const int64_t height = block.height();
  masks.clear();
  masks.resize(block.pairs());
  const int64_t first_in_reach_of_all = head.keys_in_reach(block.rows.back()).first;
  const int64_t end_in_reach_of_all = head.keys_in_reach(block.rows.front()).second;
  for (int64_t key = block.first_key; key < block.end_key; ++key) {
    double* const of_key = &masks[(key - block.first_key) * height];
    if (head.mask == nullptr && key >= first_in_reach_of_all && key < end_in_reach_of_all) continue;
    for (int64_t i = 0; i < height; ++i) of_key[i] = head.mask_at(block.rows[i], key);
  }
}

void count_terms(const HeadInputs& head, const QueryBlock& block, std::vector<int32_t>& counts,
                 std::vector<int16_t>& lowest_bits) {
  const int64_t depth = head.q.columns();
  const int64_t height = block.height();
  counts.resize(block.pairs());
  lowest_bits.resize(block.pairs());
  std::vector<int16_t> queries(static_cast<size_t>(height * depth));
  for (int64_t i = 0; i < height; ++i)
    find_lowest_bits(head.q.row(block.rows[i]), depth, &queries[i * depth]);
  const bool goes_along_queries = height >= 8 && depth <= INT16_MAX;
  std::vector<std::array<int16_t, kTallestBlock>> by_depth(goes_along_queries ? static_cast<size_t>(depth)
                                                                              : 0);
  for (int64_t at = 0; goes_along_queries && at < height * depth; ++at)
    by_depth[at % depth][at / depth] = queries[at];
  std::vector<int16_t> bits(static_cast<size_t>(depth));
  for (int64_t key = block.first_key; key < block.end_key; ++key) {
    find_lowest_bits(head.k.row(key), depth, bits.data());
    const int64_t at = (key - block.first_key) * height;
    if (goes_along_queries) {
      count_along_queries(by_depth, bits.data(), height, &counts[at], &lowest_bits[at]);
      continue;
    }
    for (int64_t i = 0; i < height; ++i) {
      const ProductCount count = count_products(&queries[i * depth], bits.data(), depth);
      counts[at + i] = static_cast<int32_t>(count.nonzero);
      lowest_bits[at + i] = static_cast<int16_t>(count.lowest_bit);
    }
  }
}

}  // namespace fpconform
