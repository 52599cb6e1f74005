// A plain conversion with stochastic rounding, and its faults.

#include <cmath>
#include <random>

#include "backends/faulty/catalogue.h"
#include "backends/model/problem_of.h"
#include "references/numerics/rounding.h"

namespace fpconform::faulty {
namespace {

// The defaults are right.
struct Stochastic {
  int bits = 24;           // in each draw from a seed
  double noise_scale = 1;  // in steps
  Code seed_mask = ~Code{0};
  bool carries = true;
  bool shifts_for_subnormals = true;
  bool by_magnitude = true;
};

Code round_with(const Stochastic& how, double value, double noise, const Encoding& encoding) {
  if (!std::isfinite(value) || value == 0) return rounded_code(value, encoding);
  const Format& format = *encoding.format;
  const int exponent = leading_bit(value);
  const double step = power_of_two(std::max(exponent, format.min_exponent()) - format.fraction_bits);
  if (!how.shifts_for_subnormals && exponent < format.min_exponent())
    noise *= power_of_two(exponent - format.min_exponent());
  if (!how.by_magnitude && value < 0) noise = -noise;
  double size = std::max(std::floor((std::fabs(value) / step) + (noise * how.noise_scale)), 0.0) * step;
  if (!how.carries && exponent >= format.min_exponent() && size == power_of_two(exponent + 1)) size /= 2;
  return rounded_code(std::copysign(size, value), encoding);
}

void convert(const Stochastic& how, const backend::Call& call) {
  const Problem problem = backend::problem_of(call);
  const Encoding encoding = problem.out_encoding();
  const backend::TensorView out = call.tensor("out");
  const Tensor& x = problem.input("x");
  const Tensor* const given = problem.find_input("random");
  const int bits = given == nullptr ? how.bits : std::stoi(problem.attribute("random_bits"));
  for (int64_t row = 0, i = 0; row < out.rows(); ++row) {
    std::mt19937 generator(given == nullptr ? problem.input("seed").code(row) & how.seed_mask : 0);
    for (int64_t column = 0; column < out.columns(); ++column, ++i) {
      const double drawn =
          given == nullptr ? static_cast<double>(generator() >> (32 - bits)) : given->value(i);
      backend::store_code(out, row, column,
                          round_with(how, x.value(i), drawn * power_of_two(-bits), encoding));
    }
  }
}

}  // namespace

void add_stochastic_faults(Catalogue& catalogue) {
  const auto add = [&](const char* name, const char* cause, const char* what, const Stochastic& how,
                       const char* report = "") {
    catalogue.add(name, cause, what, {.instead = [how](const backend::Call& call) { convert(how, call); }},
                  report);
  };
  catalogue.section({"convert/f32-e4m3/stochastic-sat", "convert/f32-e5m2/stochastic-sat"}, "rounding");
  add("noise-too-low", "biased-draws", "the random bits are added four places too low",
      {.noise_scale = 1.0 / 16}, "uxlfoundation/oneDNN/pull/2903");
  add("noise-slightly-low", "biased-draws", "the noise covers 15/16 of a step", {.noise_scale = 15.0 / 16});
  add("noise-too-wide", "biased-draws", "the noise covers 17/16 of a step", {.noise_scale = 17.0 / 16});
  add("noise-of-two-bits", "biased-draws", "each draw has two random bits", {.bits = 2});
  add("noise-carry-lost", "", "a step up does not carry into the exponent", {.carries = false},
      "ROCm/llvm-project/pull/3275");
  add("subnormal-noise-unshifted", "biased-draws", "subnormal results get the noise of a normal one",
      {.shifts_for_subnormals = false});
  add("noise-added-to-negative", "biased-draws", "noise is added to the value, which is then cut toward zero",
      {.by_magnitude = false});
  add("seed-ignored", "seed-ignored", "every call uses the seed 0", {.seed_mask = 0});
  add("seed-in-16-bits", "seed-ignored", "the upper half of the seed is lost", {.seed_mask = 0xFFFF});
  catalogue.section({"convert/*/stochastic-*"}, "");
  add("right-stochastic", "", "24 bits a draw from a Mersenne Twister", {});
  add("right-stochastic-8-bits", "", "8 bits a draw", {.bits = 8});
}

}  // namespace fpconform::faulty
