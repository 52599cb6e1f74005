#pragma once

// What the sums of one step of a user's reference lose on the declared arithmetic.

#include <cstdint>
#include <span>

#include "framework/declaration.h"

namespace fpconform {

// Each member is the deviation of one part of a sum's error.
struct SumLoss {
  double spread = 0;   // This is a share of the norm of the terms.
  double scatter = 0;  // This is a share of the sum, and differs from one sum to the next.
  double drift = 0;    // This is a share of the sum that all sums of the step may lose alike.
};

// Returns the loss of additions that round to nearest in `format`, whatever their terms are.
SumLoss loss_of_additions(int64_t terms, const Format& format);

// Says how the sums of one step are added up.
class SumArithmetic {
 public:
  // A matrix product runs on the unit that the declaration has for operands of these formats.
  static SumArithmetic of_product(const Declaration& declaration, const Format& a, const Format& b);
  // Any other sum runs on ordinary additions.
  static SumArithmetic of_reduction(const Declaration& declaration);

  // Returns false if the loss of such sums is small on any data, so that `loss` reads no sample.
  bool needs_sample(int64_t terms) const;
  // Runs every row of `a` with every row of `b` on the unit, since equal terms and units that truncate lose
  // far more than random roundings would. Without a `b`, the rows of `a` are the terms.
  SumLoss loss(int64_t terms, std::span<const double> a, std::span<const double> b) const;

 private:
  SumArithmetic(Declaration declaration, const Format& a, const Format& b);

  Declaration declaration_;
  const Format* a_;
  const Format* b_;
};

}  // namespace fpconform
