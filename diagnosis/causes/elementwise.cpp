// The known mistakes of elementwise functions.

#include <fmt/format.h>

#include "diagnosis/causes/edits.h"
#include "framework/keys/elementwise.h"
#include "references/elementwise/elementwise.h"

namespace fpconform::causes {

bool is_elementwise(const Problem& problem) { return contains(kNames<Function>, problem.op); }

Match other_function(const Failure& failure) {
  Problem other = failure.problem;
  for (const char* name : kNames<Function>) {
    other.op = name;
    if (operand_names(parse<Function>("op", name)).size() == other.inputs.size() &&
        failure.is_right_for(other))
      return fmt::format("it computes {}, not {}", name, failure.problem.op);
  }
  return std::nullopt;
}

Match product_rounded(const Failure& failure) {
  if (failure.problem.op != "fma") return std::nullopt;
  for (const Overflow overflow : {Overflow::saturate, Overflow::nonfinite}) {
    Problem other{.op = "add", .attributes = failure.problem.attributes, .outputs = failure.problem.outputs};
    const Tensor& a = failure.problem.input("a");
    const Tensor& c = failure.problem.input("c");
    Tensor& product = other.add_input("a", a.format(), a.spec().shape);
    const Tensor& b = failure.problem.input("b");
    for (int64_t i = 0; i < a.size(); ++i)
      product.set_code(
          i, rounded_code(a.value(i) * b.value(i), {&a.format(), Rounding::nearest_even, overflow}));
    std::ranges::copy(c.bytes(), other.add_input("b", c.format(), c.spec().shape).bytes().begin());
    if (failure.is_right_for(other)) return "the product is rounded to FP8 before the addition";
  }
  return std::nullopt;
}

Match narrow_intermediate(const Failure& failure) {
  Declaration other = failure.declaration;
  other.elementwise->function_ulps = 1;
  for (const Format* format : {&kF16, &kBf16}) {
    other.elementwise->intermediate = format;
    if (failure.is_right_under(other))
      return fmt::format("the errors are those of computing in {}", format->name);
  }
  return std::nullopt;
}

}  // namespace fpconform::causes
