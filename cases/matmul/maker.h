#pragma once

// One generator in one setup, which makes a case of each shape.

#include "cases/family.h"
#include "cases/matmul/generators.h"
#include "cases/shapes/classes.h"

namespace fpconform {

// The narrowest FP8 units keep this many bits. Most cases stay within them whatever is declared, so that
// their ids and inputs are the same on all such hardware.
inline constexpr int kPortableBits = 13;

Dimensions fitted_size(const Signature& signature, Dimensions size, const MatmulSetup& setup, const Fit& fit);
Footprint footprint_of(const Dimensions& size, const MatmulSetup& setup);

// "e4m3-e4m3-bf16/row"
std::string family_of(const MatmulSetup& setup);

// Returns how many scales and factors each term has.
int scale_count_of(const Scaling& scaling);

struct MatmulMaker {
  const Signature* signature;
  MatmulSetup setup;
  Aim aim;
  Fill* fill;
  int bits;
  bool names_bits;
  int parts;
  Fit fit;

  Case at(const Dimensions& wanted) const;
  std::optional<Case> operator()(const Shape& shape) const;
};

// Adds cases of one setup to a list.
struct MatmulFamily {
  // How a generator depends on the accumulator's width.
  enum class Width : uint8_t { portable, whole, ignored };

  const Signature& signature;
  MatmulSetup setup;
  Tier least_tier;
  bool is_most_used;
  int accumulator_bits;
  const Fit& fit;
  CaseList& cases;

  MatmulMaker maker_of(const Aim& aim, Fill* fill, int64_t parts = 1, Width width = Width::portable) const;
  Case& add(const Aim& aim, Fill* fill, Dimensions size, int64_t parts = 1, Width width = Width::portable) {
    return cases.emplace_back(maker_of(aim, fill, parts, width).at(size));
  }
  // Puts each code of a scale of up to 8 bits in each packed position, if each row has scales of its own.
  void add_scale_sweep(const Aim& aim, Fill* fill, const Block& block, int64_t m, int64_t n);
  void add_special_scales();
  // Adds the cases that aim at the bytes of scales, where both operands have such.
  void add_scale_byte_cases();
  // Adds the cases of `shapes`, which `at_shapes` fills, and those of the other hazards.
  void add_hazards(const Family& family, Detail detail, Fill* at_shapes) const;
};

}  // namespace fpconform
