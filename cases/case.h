#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cases/random.h"
#include "framework/problem.h"
#include "framework/result.h"

namespace fpconform {

// The kinds of bug that low-precision kernels are known to have.
enum class Fault : uint8_t {
  rounding,
  overflow,
  special_codes,
  e8m0,
  scale_choice,
  scale_use,
  layout,
  tails,
  memory,
  precision,
  race,
};
template <>
inline constexpr auto kNames<Fault> =
    std::array{"rounding", "overflow", "special-codes", "e8m0",      "scale-choice", "scale-use",
               "layout",   "tails",    "memory",        "precision", "race"};

// What a generator is for.
struct Aim {
  std::string_view name;  // its part of the case id
  Tier tier;
  Fault fault;
  std::string_view hunts;
};

// In bytes, of one problem.
struct Footprint {
  int64_t inputs;
  int64_t outputs;
};

struct Case {
  std::string id;
  Aim aim;
  std::function<Problem(Random& random, int part)> build;
  int parts = 1;                   // problems that are judged together as this case
  int launches = 2;                // of each part; a second follows in any case if an output may be unwritten
  std::string file;                // that it is replayed from
  std::optional<Footprint> large;  // for a case that not every machine has the memory for

  bool is_sweep() const { return aim.name == "exhaustive"; }

  Problem problem(uint64_t seed, int part) const {
    Random random(seed, id, part);
    return build(random, part);
  }
};

// What cases are fitted to. A case that depends on it says so in its id.
struct Fit {
  int accumulator_bits = kF32.fraction_bits;
  ShapeLimits shapes;

  // Of the last dimension of an operand, whose elements may be packed two to a byte.
  int64_t columns_multiple(const Format& format) const {
    if (shapes.alignment == 1) return shapes.k;
    return std::lcm(shapes.k, ceil_div(shapes.alignment * (format.bits() == 4 ? 2 : 1), format.bytes()));
  }
};

// For an operation whose tensors all have one shape: makes the cases from `first` on repeat their elements up
// to the fit's multiples.
void fit_pointwise_cases(const Fit& fit, std::vector<Case>& cases, size_t first);

// Each operation has one of these.
using AddCases = void(std::string_view op, const Fit& fit, std::vector<Case>& cases);
AddCases add_convert_cases;
AddCases add_quantize_cases;
AddCases add_dequantize_cases;
AddCases add_matmul_cases;
AddCases add_elementwise_cases;
AddCases add_attention_cases;
// These are called by those of convert and of matmul.
AddCases add_stochastic_cases;
AddCases add_codebook_cases;

}  // namespace fpconform
