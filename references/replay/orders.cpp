#include "references/replay/orders.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "framework/tensor.h"
#include "references/replay/replayable.h"

namespace fpconform {
namespace {

constexpr int kStraightOrders = 4;
// Vector lanes, and tiles that are dealt out in turn, gather the terms that lie a stride apart.
constexpr std::array<int64_t, 16> kStrides{2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 3, 6, 24, 96, 384};
constexpr int kRotations = 6;

void take_by_stride(std::vector<int64_t>& positions, int64_t stride) {
  auto next = positions.begin();
  for (int64_t lane = 0; lane < stride; ++lane) {
    for (int64_t k = lane; k < std::ssize(positions); k += stride) *next++ = k;
  }
}

// std::shuffle differs between standard libraries.
void shuffle_with(std::vector<int64_t>& positions, int seed) {
  std::minstd_rand draws(static_cast<std::minstd_rand::result_type>(seed) * 7919);
  for (size_t i = positions.size(); i > 1; --i) std::swap(positions[i - 1], positions[draws() % i]);
}

}  // namespace

std::span<const int64_t> Order::part(int64_t index, int64_t parts) const {
  const auto at = [&](int64_t cut) { return static_cast<size_t>(cut * std::ssize(positions) / parts); };
  return std::span(positions).subspan(at(index), at(index + 1) - at(index));
}

Order order_of(int replay, int64_t terms) {
  // Multiples of the golden ratio spread evenly.
  const double spread = std::fmod(replay * std::numbers::phi, 1.0);
  Order order{std::vector<int64_t>(static_cast<size_t>(terms)), 1, 1 / (1 + spread)};
  std::vector<int64_t>& positions = order.positions;
  std::iota(positions.begin(), positions.end(), 0);
  const auto stride = static_cast<size_t>(replay - kStraightOrders);
  if (replay >= kWholeReplays) {
    const std::array<int64_t, kReplays - kWholeReplays> splits{2, 7, ceil_div(terms, 128),
                                                               ceil_div(terms, 32)};
    order.splits = std::min(splits[static_cast<size_t>(replay - kWholeReplays)], terms);
  } else if (replay < kStraightOrders) {
    if (replay >= kStraightOrders / 2) std::ranges::reverse(positions);
  } else if (stride < kStrides.size() && kStrides[stride] < terms) {
    take_by_stride(positions, kStrides[stride]);
  } else if (replay >= kWholeReplays - kRotations) {
    std::ranges::rotate(positions,
                        positions.begin() + static_cast<int64_t>(spread * static_cast<double>(terms)));
  } else {
    shuffle_with(positions, replay);
  }
  return order;
}

void keep_groups_together(std::vector<int64_t>& positions, int64_t width) {
  const int64_t terms = std::ssize(positions);
  std::vector<int64_t> next_place(static_cast<size_t>(ceil_div(terms, width)), -1);
  std::vector<int64_t> grouped(positions.size());
  int64_t taken = 0;
  for (const int64_t k : positions) {
    int64_t& place = next_place[static_cast<size_t>(k / width)];
    if (place < 0) {
      place = taken;
      taken += std::min(width, terms - (k / width * width));
    }
    grouped[static_cast<size_t>(place++)] = k;
  }
  positions = std::move(grouped);
}

}  // namespace fpconform
