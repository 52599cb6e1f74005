#pragma once

// A large matmul is judged tile by tile. Rows that are alike have the same right outputs, and count as one.

#include <cstdint>
#include <span>
#include <vector>

#include "references/matmul/item.h"
#include "references/numerics/strength_meter.h"

namespace fpconform {

// Rows of one operand with the same elements and scales, in rising order.
using RowClass = Rows;

// A class of A and a class of B, counted within their tile.
struct Place {
  int32_t i;
  int32_t j;
};

class Tile {
 public:
  struct Open {
    Place place;
    Expectation expected;
  };

  // `is_uniform`: outputs of the same two classes are known to hold the same code.
  Tile(const MatmulItem& item, const Output& out, bool is_uniform, std::span<const RowClass> a,
       std::span<const RowClass> b)
      : item_(item), out_(out), is_uniform_(is_uniform), a_(a), b_(b), right_(item.encoding()) {}

  const MatmulItem& item() const { return item_; }
  const Output& out() const { return out_; }
  bool is_uniform() const { return is_uniform_; }
  std::span<const RowClass> a() const { return a_; }
  std::span<const RowClass> b() const { return b_; }
  const RowClass& a(Place place) const { return a_[static_cast<size_t>(place.i)]; }
  const RowClass& b(Place place) const { return b_[static_cast<size_t>(place.j)]; }

  // Counts the outputs at a place if they are right, and else leaves them open.
  void settle(Place place, const Expectation& expected) {
    if (is_uniform_ && out_.is_in(expected.set, item_.output_index(a(place).front(), b(place).front()))) {
      right_.add(expected, std::ssize(a(place)) * std::ssize(b(place)));
    } else {
      open_.push_back({place, expected});
    }
  }

  StrengthMeter& right() { return right_; }
  // Places whose outputs must be judged one by one.
  const std::vector<Open>& open() const { return open_; }

 private:
  const MatmulItem& item_;
  const Output& out_;
  bool is_uniform_;
  std::span<const RowClass> a_;
  std::span<const RowClass> b_;
  StrengthMeter right_;
  std::vector<Open> open_;
};

}  // namespace fpconform
