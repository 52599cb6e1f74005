#pragma once

// The proven bound on the error of a sum, which every reference with long sums shares. It is a share of the
// sum's weight: the total of its terms' magnitudes, which docs/bounds.md calls W and derives under "Sums".

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "framework/accumulator.h"
#include "framework/declaration.h"

namespace fpconform {

// Returns the magnitude of a factor, raised to SumBound::weight_floor unless the factor is zero.
template <class Number>
Number weight_of(Number factor, Number floor) {
  const Number size = std::max(std::fabs(factor), floor);
  return factor == 0 ? 0 : size;
}

// The roundings that a kernel declares beside its accumulator.
struct Detours {
  struct Narrowing {
    const Format* format;
    int count;  // on the way of any one term
  };

  int64_t rescalings = 0;  // The running sum is multiplied by a ratio of two scales this often.
  std::vector<Narrowing> narrowings;
};

// Returns what joining splits in the declared format can lose to underflow, before or after a last factor.
double narrow_join_underflow(const Declaration& declaration, double factor);

// Bounds the error that an accumulator can make in one sum, in any order.
class SumBound {
 public:
  // The sum has `products` products and `addends` other terms. Each term passes through at most
  // `multiplications` multiplications that round to f32. A scale changes at `scale_changes` K positions.
  SumBound(Accumulator accumulator, int64_t products, int addends, int multiplications, int64_t scale_changes,
           Detours detours = {});

  // Returns the error over the sum's weight, when `nonzero` of its terms are not zero. A useless bound is
  // infinite.
  double relative(int64_t nonzero) const;

  // No step loses a bit if the weight of each chain is below 2^chain_limit and that of the whole sum below
  // 2^sum_limit, when every term is a multiple of 2^lowest_bit.
  int chain_limit(int lowest_bit) const {
    return lowest_bit + std::min(accumulator_.exact_bits(), sum_bits_) + 1;
  }
  int sum_limit(int lowest_bit) const { return lowest_bit + sum_bits_ + 1; }

  int64_t rescalings() const { return detours_.rescalings; }
  std::span<const Detours::Narrowing> narrowings() const { return detours_.narrowings; }

  // A chain is the products that are added up before the running sum moves to f32.
  int64_t chain_length() const { return chain_length_; }
  bool chains_hold_one_scale() const { return accumulator_.scale_blocks == ScaleBlocks::separate; }

  // A unit aligns by stored exponents, so a subnormal factor weighs as much as the smallest normal one.
  double weight_floor(const Format& element) const {
    return accumulator_.aligns() && !element.is_integer() ? power_of_two(element.min_exponent()) : 0;
  }

  // Multiples of 2^underflow_bit lose nothing to underflow, and magnitudes up to largest() nothing to
  // overflow.
  int underflow_bit() const {
    const bool flushes = accumulator_.subnormals != Subnormals::kept;
    return accumulator_.format->min_exponent() - (flushes ? 0 : accumulator_.exact_bits());
  }
  double largest() const { return max_value(*accumulator_.format); }

 private:
  Accumulator accumulator_;
  int64_t chain_length_;
  int64_t promotions_;
  int addends_;
  int multiplications_;
  Detours detours_;
  int sum_bits_ = kF32.fraction_bits;  // the fraction bits that survive the steps around the chains
};

// Remembers SumBound::relative, which is slow, for each count of terms.
class RelativeErrors {
 public:
  RelativeErrors(const SumBound& bound, int64_t products)
      : bound_(bound), known_(static_cast<size_t>(products) + 3) {}

  double operator()(int64_t nonzero) {
    double& known = known_[static_cast<size_t>(nonzero)];
    if (known == 0) known = bound_.relative(nonzero);
    return known;
  }

 private:
  const SumBound& bound_;
  std::vector<double> known_;
};

}  // namespace fpconform
