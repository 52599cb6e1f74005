#include "references/matmul/nested_scales.h"

#include "references/numerics/rounding.h"

namespace fpconform {

Problem with_plain_scales(const Problem& problem, Unnesting way) {
  const Tensor& indices = problem.input("scale_b");
  const Tensor& code = problem.input("nested_code");
  const Tensor& factors = problem.input("nested_absmax");
  const double offset = problem.scalar("nested_offset", 0);
  Tensor scales({"scale_b", &kF32, indices.spec().shape});
  for (int64_t i = 0; i < scales.size(); ++i) {
    const double product = code.value(indices.code(i) % code.size()) * factors.value(i / kNestedBlock);
    scales.set_code(
        i, rounded_code((way == Unnesting::fused ? product : round_to(product, kF32)) + offset, {&kF32}));
  }
  Problem plain = problem;
  plain.input("scale_b") = std::move(scales);
  for (const char* name : {"nested_code", "nested_absmax", "nested_offset"}) plain.remove_input(name);
  return plain;
}

}  // namespace fpconform
