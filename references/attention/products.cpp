#include "references/attention/products.h"

#include <cstring>

#include "references/numerics/rounding.h"
#include "references/numerics/runs.h"
#include "references/numerics/strips.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {
namespace {

// Calls `use` with the function that a map stands for.
template <class Number, class Use>
void with_function_of(const ElementMap& map, Use use) {
  switch (map.kind) {
    case ElementMap::Kind::value: return use([](Number value) { return value; });
    case ElementMap::Kind::weight:
      return use([floor = static_cast<Number>(map.floor)](Number value) { return weight_of(value, floor); });
    case ElementMap::Kind::square: return use([](Number value) { return value * value; });
  }
}

template <class Number>
void write_mapped(const ElementMap& map, const float* from, int64_t count, Number* to) {
  with_function_of<Number>(map, [&](auto function) {
    vectorized([=] {
      for (int64_t i = 0; i < count; ++i) to[i] = function(from[i]);
    });
  });
}

// Packs dense rows as the B of a strips::Product.
template <class Number>
void pack_mapped(const ElementMap& map, const float* from, int64_t rows, int64_t columns,
                 RawVector<Number>& packed) {
  constexpr int64_t kWidth = strips::kWidth;
  packed.resize(static_cast<size_t>(rows * round_up(columns, kWidth)));
  const int64_t whole = columns / kWidth * kWidth;
  std::fill(packed.begin() + (whole * rows), packed.end(), 0);
  with_function_of<Number>(map, [&](auto function) {
    vectorized([=, to = packed.data()] {
      for (int64_t row = 0; row < rows; ++row) {
        const float* const values = from + (row * columns);
        for (int64_t left = 0; left < whole; left += kWidth) {
          FPCONFORM_INDEPENDENT_TURNS
          for (int64_t j = 0; j < kWidth; ++j)
            to[(left * rows) + (row * kWidth) + j] = function(values[left + j]);
        }
        for (int64_t j = 0; j < columns % kWidth; ++j)
          to[(whole * rows) + (row * kWidth) + j] = function(values[whole + j]);
      }
    });
  });
}

void find_lowest_bits(const float* values, int64_t count, int16_t* bits) {
  vectorized([=] {
    for (int64_t i = 0; i < count; ++i)
      bits[i] = static_cast<int16_t>(values[i] == 0 ? kNoBit : lowest_bit_of_float(values[i]));
  });
}

// A query's lowest bit meets so many elements of a key while it is in a register.
constexpr int64_t kElementsAtOnce = 8;

using BitsOfQueries = std::array<int16_t, kTallestBlock>;

// What lies beyond the key's end meets only zeros of the queries.
BitsOfQueries lowest_bits_of_products(const BitsOfQueries* by_depth, const int16_t* of_key, int64_t depth,
                                      int64_t height) {
  BitsOfQueries lowest;
  lowest.fill(kNoBit);
  for (int64_t first = 0; first < depth; first += kElementsAtOnce) {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t i = 0; i < round_up(height, 16); ++i) {
      int16_t least = lowest[i];
#pragma GCC unroll 8
      for (int64_t d = 0; d < kElementsAtOnce; ++d) {
        const auto bit = static_cast<int16_t>(by_depth[first + d][i] + of_key[first + d]);
        least = bit < least ? bit : least;
      }
      lowest[i] = least;
    }
  }
  return lowest;
}

}  // namespace

QueryBlock::QueryBlock(const HeadInputs& head, std::span<const int64_t> wanted, bool has_all_keys) {
  // About 2^19 pairs keep the arrays of Softmax and BlockSums in the last cache.
  const int64_t most = std::clamp<int64_t>((1 << 19) / head.k.rows() / 16 * 16, 16, kTallestBlock);
  rows.assign(wanted.begin(), wanted.begin() + std::min(most, std::ssize(wanted)));
  end_key =
      has_all_keys || head.k.rows() > head.keys ? head.k.rows() : head.keys_in_reach(rows.back()).second;
  first_key = has_all_keys ? 0 : std::min(head.keys_in_reach(rows.front()).first, end_key);
  for (int64_t first = first_key, end = 0; first < end_key; first = end) {
    end = std::min(round_up(first + 1, kKeysOfStrip), end_key);
    strips.push_back({first, end - first, (first - first_key) * height(), (end - first) * height()});
  }
}

DepthProduct::DepthProduct(const HeadInputs& head, const QueryBlock& block, ElementMap of_query,
                           ElementMap of_key, Precision precision)
    : head_(head), block_(block), of_key_(of_key), precision_(precision) {
  const int64_t depth = head.q.columns();
  if (block.is_flat()) {
    doubles_.b.resize(static_cast<size_t>(block.height() * depth));
    for (int64_t i = 0; i < block.height(); ++i)
      write_mapped(of_query, head.q.row(block.rows[i]), depth, &doubles_.b[i * depth]);
  } else if (precision == Precision::f32) {
    pack_queries(of_query, floats_);
  } else {
    pack_queries(of_query, doubles_);
  }
}

template <class Number>
void DepthProduct::pack_queries(ElementMap map, PackedOperands<Number>& space) const {
  const int64_t depth = head_.q.columns();
  const int64_t height = block_.height();
  RawVector<float> by_depth(static_cast<size_t>(depth * height));
  for (int64_t i = 0; i < height; ++i) {
    const float* const query = head_.q.row(block_.rows[i]);
    for (int64_t d = 0; d < depth; ++d) by_depth[(d * height) + i] = query[d];
  }
  pack_mapped(map, by_depth.data(), depth, height, space.b);
}

template <class Number>
void DepthProduct::multiply_keys(int64_t first, int64_t count, PackedOperands<Number>& space,
                                 double* sums) const {
  const int64_t depth = head_.q.columns();
  space.a.resize(static_cast<size_t>(count * depth));
  write_mapped(of_key_, head_.k.row(first), count * depth, space.a.data());
  double* const to = sums;
  strips::multiply(strips::Product<Number>{space.a.data(), depth, 1, space.b.data(), count, block_.height(),
                                           depth, to, false});
}

void DepthProduct::multiply(const Strip& strip, double* sums) {
  const int64_t height = block_.height();
  const int64_t count = std::min(strip.keys, head_.keys - strip.first_key);
  std::fill(sums + (count * height), sums + strip.pairs, 0);
  if (count == 0) return;
  if (!block_.is_flat()) {
    return precision_ == Precision::f32 ? multiply_keys(strip.first_key, count, floats_, sums)
                                        : multiply_keys(strip.first_key, count, doubles_, sums);
  }
  with_function_of<double>(of_key_, [&](auto function) {
    vectorized([=, depth = head_.q.columns(), keys = head_.k.row(strip.first_key),
                queries = doubles_.b.data()] {
      for (int64_t key = 0; key < count; ++key) {
        for (int64_t i = 0; i < height; ++i) {
          sums[(key * height) + i] = sum_in_lanes(
              depth, [=](int64_t d) { return function(keys[(key * depth) + d]) * queries[(i * depth) + d]; });
        }
      }
    });
  });
}

void ValueProduct::add(const QueryBlock& block, const Strip& strip, const Sums& sums, Precision precision) {
  if (block.is_flat()) return add_flat(block.height(), strip, sums);
  if (precision == Precision::f32) return add_packed(block.height(), strip, sums, floats_);
  add_packed(block.height(), strip, sums, doubles_);
}

template <class Number>
void ValueProduct::add_packed(int64_t height, const Strip& strip, const Sums& sums,
                              PackedOperands<Number>& space) const {
  const int64_t columns = head_.v.columns();
  const Number* factors = nullptr;
  if constexpr (std::is_same_v<Number, double>) {
    factors = sums.factors;
  } else {
    space.a.resize(static_cast<size_t>(strip.pairs));
    vectorized([from = sums.factors, to = space.a.data(), pairs = strip.pairs] {
      for (int64_t at = 0; at < pairs; ++at)
        to[at] = static_cast<float>(from[at] < kLeastF32Factor ? 0 : from[at]);
    });
    factors = space.a.data();
  }
  pack_mapped(sums.of_value, head_.v.row(strip.first_key), strip.keys, columns, space.b);
  strips::multiply(strips::Product<Number>{factors, 1, height, space.b.data(), height, columns, strip.keys,
                                           sums.sums, true, sums.centres});
}

void ValueProduct::add_flat(int64_t height, const Strip& strip, const Sums& sums) const {
  const auto add = [&](auto term) {
    vectorized([=, keys = strip.keys, columns = head_.v.columns(), values = head_.v.row(strip.first_key),
                factors = sums.factors, to = sums.sums] {
      for (int64_t key = 0; key < keys; ++key) {
        for (int64_t i = 0; i < height; ++i) {
          const double factor = factors[(key * height) + i];
          FPCONFORM_INDEPENDENT_TURNS
          for (int64_t j = 0; j < columns; ++j)
            to[(i * columns) + j] += factor * term(values[(key * columns) + j], (i * columns) + j);
        }
      }
    });
  };
  if (sums.centres != nullptr)
    return add([centres = sums.centres](double value, int64_t at) { return std::fabs(value - centres[at]); });
  with_function_of<double>(
      sums.of_value, [&](auto function) { add([=](double value, int64_t) { return function(value); }); });
}

TermCounter::TermCounter(const HeadInputs& head, const QueryBlock& block)
    : head_(head), height_(block.height()), of_queries_(static_cast<size_t>(height_ * head.q.columns())) {
  const int64_t depth = head.q.columns();
  for (int64_t i = 0; i < height_; ++i)
    find_lowest_bits(head.q.row(block.rows[i]), depth, &of_queries_[i * depth]);
  if (block.is_flat()) return;
  std::array<int16_t, kTallestBlock> none;
  none.fill(kNoBit);
  by_depth_.resize(static_cast<size_t>(round_up(depth, kElementsAtOnce)), none);
  for (int64_t i = 0; i < height_; ++i) {
    for (int64_t d = 0; d < depth; ++d) {
      by_depth_[d][i] = of_queries_[(i * depth) + d];
      nonzero_[i] += by_depth_[d][i] == kNoBit ? 0 : 1;
    }
  }
}

void TermCounter::count(const Strip& strip) {
  const int64_t depth = head_.q.columns();
  counts.resize(static_cast<size_t>(strip.pairs));
  lowest_bits.resize(counts.size());
  of_keys_.resize(static_cast<size_t>((strip.keys * depth) + kElementsAtOnce), kNoBit);
  find_lowest_bits(head_.k.row(strip.first_key), strip.keys * depth, of_keys_.data());
  if (!by_depth_.empty()) return count_along_queries(strip.keys);
  for (int64_t key = 0, at = 0; key < strip.keys; ++key) {
    for (int64_t i = 0; i < height_; ++i, ++at) {
      const ProductCount found = count_products(&of_queries_[i * depth], &of_keys_[key * depth], depth);
      counts[at] = static_cast<int32_t>(found.nonzero);
      lowest_bits[at] = static_cast<int16_t>(found.lowest_bit);
    }
  }
}

// Does what count_products does, for all queries at once. A head is so short that summing across the lanes
// for each pair would take most of the time. Most keys have no zero, and leave each query all of its terms.
void TermCounter::count_along_queries(int64_t keys) {
  vectorized([keys, height = height_, depth = head_.q.columns(), by_depth = by_depth_.data(),
              of_keys = of_keys_.data(), nonzero = nonzero_, to_counts = counts.data(),
              to_lowest = lowest_bits.data()] {
    for (int64_t key = 0; key < keys; ++key) {
      const int16_t* const of_key = of_keys + (key * depth);
      const BitsOfQueries lowest = lowest_bits_of_products(by_depth, of_key, depth, height);
      int32_t* const count = to_counts + (key * height);
      for (int64_t i = 0; i < height; ++i) {
        to_lowest[(key * height) + i] = lowest[i];
        count[i] = nonzero[i];
      }
      int16_t highest = 0;
      for (int64_t d = 0; d < depth; ++d) highest = of_key[d] > highest ? of_key[d] : highest;
      for (int64_t d = 0; highest == kNoBit && d < depth; ++d) {
        if (of_key[d] != kNoBit) continue;
        for (int64_t i = 0; i < height; ++i) count[i] -= by_depth[d][i] == kNoBit ? 0 : 1;
      }
    }
  });
}

LogitSums::LogitSums(const HeadInputs& head, const QueryBlock& block, ElementMap of_query, ElementMap of_key)
    : head_(head), block_(block), of_query_(of_query), of_key_(of_key), terms_(head, block) {
  const auto is_short = [](const Head& each) { return each.format().bits() <= 8 && each.is_moderate(); };
  use(is_short(head.q) && is_short(head.k) && !block.is_flat() ? Precision::f32 : Precision::f64);
}

void LogitSums::use(Precision precision) {
  precision_ = precision;
  sums_ = std::make_unique<DepthProduct>(head_, block_, ElementMap(), ElementMap(), precision);
  weights_ = std::make_unique<DepthProduct>(head_, block_, of_query_, of_key_, precision);
}

void LogitSums::find(const Strip& strip, double* sums, double* weights) {
  terms_.count(strip);
  const auto multiply = [&] {
    sums_->multiply(strip, sums);
    weights_->multiply(strip, weights);
  };
  multiply();
  if (precision_ == Precision::f64 || mend_inexact(strip, sums, weights)) return;
  use(Precision::f64);
  multiply();
}

// No step in f32 has rounded if the weight came out below 2^24 times the terms' lowest bit, since the first
// that did would have reached that. The other pairs are summed again, unless they are too many to be worth
// it.
bool LogitSums::mend_inexact(const Strip& strip, double* sums, double* weights) {
  inexact_.resize(static_cast<size_t>(strip.pairs));
  return vectorized([=, pairs = static_cast<int32_t>(strip.pairs),
                     height = static_cast<int32_t>(block_.height()), depth = head_.q.columns(),
                     rows = block_.rows.data(), queries = head_.q.row(0), keys = head_.k.row(strip.first_key),
                     lowest_bits = terms_.lowest_bits.data(), inexact = inexact_.data(),
                     query_floor = of_query_.floor, key_floor = of_key_.floor] {
    int32_t count = 0;
    FPCONFORM_INDEPENDENT_TURNS
    for (int32_t at = 0; at < pairs; ++at) {
      const int32_t is_inexact = leading_bit(weights[at]) > lowest_bits[at] + kF32.fraction_bits ? 1 : 0;
      inexact[at] = static_cast<uint8_t>(is_inexact);
      count += is_inexact;
    }
    if (count > pairs / 8) return false;
    for (int32_t at = 0; count > 0; --count, ++at) {
      const void* const next = std::memchr(inexact + at, 1, static_cast<size_t>(pairs - at));
      at = static_cast<int32_t>(static_cast<const uint8_t*>(next) - inexact);
      const float* const query = queries + (rows[at % height] * depth);
      const float* const key = keys + (at / height * depth);
      sums[at] = sum_in_lanes(depth, [=](int64_t d) { return static_cast<double>(query[d]) * key[d]; });
      weights[at] = sum_in_lanes(depth, [=](int64_t d) {
        return weight_of<double>(query[d], query_floor) * weight_of<double>(key[d], key_floor);
      });
    }
    return true;
  });
}

}  // namespace fpconform
