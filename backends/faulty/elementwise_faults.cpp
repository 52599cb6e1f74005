#include <cmath>

#include "backends/faulty/catalogue.h"
#include "references/numerics/rounding.h"

namespace fpconform::faulty {

void add_elementwise_faults(Catalogue& catalogue) {
  using Name = std::string_view;
  catalogue.section({"add"}, "overflow");
  catalogue.add("add-does-not-saturate", "other-overflow-rule",
                "the sum ends in a conversion that does not saturate", overflowing_as(Overflow::nonfinite),
                "ROCm/rocm-systems/issues/9556");
  catalogue.section({"mul"}, "special-codes");
  catalogue.add("mul-flushes-inputs", "inputs-flushed", "subnormal operands count as zero",
                flushing_inputs());
  catalogue.section({"fma/e4m3"}, "precision");
  catalogue.add(
      "fma-rounds-product", "product-rounded", "the product is rounded to FP8 before the addition",
      {.evaluate = [](Name, double a, double b, double c) {
        return decode(kE4m3, rounded_code(a * b, {&kE4m3, Rounding::nearest_even, Overflow::saturate})) + c;
      }});
  catalogue.section({"gelu-erf"}, "precision");
  catalogue.add("gelu-by-tanh", "other-function", "the erf gelu is computed by the tanh formula",
                {.evaluate = [](Name, double x, double, double) { return evaluate("gelu-tanh", x, 0, 0); }});
  catalogue.section({"silu"}, "precision");
  catalogue.add("sigmoid-by-half-tanh", "narrow-intermediate",
                "the sigmoid is built on a tanh of 11 bits, which cancels for negative inputs",
                {.evaluate = [](Name, double x, double,
                                double) { return x * (1 + round_to(std::tanh(x / 2), kF16)) / 2; }},
                "vllm-project/vllm/pull/24833");
  catalogue.section({"div"}, "rounding");
  catalogue.add("div-by-short-reciprocal", "", "division is a product with a bf16 reciprocal",
                {.evaluate = [](Name, double a, double b, double) { return a * round_to(1 / b, kBf16); }});
  catalogue.section({"rsqrt"}, "special-codes");
  catalogue.add("rsqrt-newton-step-at-zero", "",
                "a Newton step multiplies the estimate by x, which gives NaN at 0 and at infinity",
                {.evaluate = [](Name, double x, double, double) {
                  const double estimate = 1 / std::sqrt(x);
                  return estimate * (1.5 - (0.5 * x * estimate * estimate));
                }});

  catalogue.section({"add", "sub", "mul", "div", "sqrt", "fma", "min", "max", "neg", "abs", "relu", "exp",
                     "tanh", "silu", "gelu-erf", "gelu-tanh", "rsqrt"},
                    "");
  catalogue.add("right-in-f64", "", "elementwise functions in float64", {});
  catalogue.add("right-in-f32", "", "each result is rounded to f32 first",
                {.evaluate = [](Name op, double a, double b, double c) {
                  return round_to(evaluate(op, a, b, c), kF32);
                }});
}

}  // namespace fpconform::faulty
