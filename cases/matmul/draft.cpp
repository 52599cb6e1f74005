#include "cases/matmul/draft.h"

#include <cmath>

#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

Shape batched(const Dimensions& dimensions, int64_t rows, int64_t columns) {
  return dimensions.batch == 0 ? Shape{rows, columns} : Shape{dimensions.batch, rows, columns};
}

}  // namespace

DraftOperand::DraftOperand(Problem& problem, const std::string& name, const Format& format, Shape shape,
                           const Format* scale_format, Block block)
    : data_(problem.add_input(name, format, std::move(shape))), block_(resolved(block, data_.spec().shape)) {
  if (scale_format == nullptr) return;
  problem.attributes["block_" + name] = block_.text();
  scales_ = &problem.add_input("scale_" + name, *scale_format, block_.grid(data_.spec().shape));
  const Code one = nearest_code(1, *scale_format);
  for (int64_t i = 0; i < scales_->size(); ++i) scales_->set_code(i, one);
}

MatmulDraft::MatmulDraft(const MatmulSetup& setup, const Dimensions& dimensions)
    : setup_(setup),
      problem_{.op = "matmul"},
      a_(problem_, "a", *setup.a, batched(dimensions, dimensions.m, dimensions.k), setup.scaling->format,
         setup.scaling->a),
      b_(problem_, "b", *setup.b, batched(dimensions, dimensions.n, dimensions.k), setup.scaling->format,
         setup.scaling->b) {
  const Overflow overflow = setup.out->bits() == 8 ? Overflow::saturate : Overflow::nonfinite;
  problem_.add_out({setup.out, Rounding::nearest_even, overflow},
                   batched(dimensions, dimensions.m, dimensions.n));
  if (setup.scaling->two_level) set_scalar("alpha", 0.5);
}

double MatmulDraft::scalar(std::string_view name) const {
  const Tensor* tensor = problem_.find_input(name);
  return tensor == nullptr ? 1 : tensor->value(0);
}

void MatmulDraft::set_scalar(const std::string& name, double value) {
  const auto found =
      std::ranges::find_if(problem_.inputs, [&](const Tensor& t) { return t.spec().name == name; });
  store(found != problem_.inputs.end() ? *found : problem_.add_input(name, kF32, {1}), 0, value);
}

double MatmulDraft::fitting_scale_out() const {
  if (setup_.out->bits() != 8) return 1;
  // A sample is enough: an output that overflows all the same is judged like any other.
  constexpr int64_t kSamples = 64;
  double largest = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const int64_t i = sample * 37 % problem_.outputs[0].rows();
    const int64_t j = ((sample * 101) + (sample / 8)) % problem_.outputs[0].columns();
    double sum = 0;
    for (int64_t k = 0; k < a_.depth(); ++k) {
      if (a_.at(i, k) != 0) sum += a_.at(i, k) * a_.scale_at(i, k) * b_.at(j, k) * b_.scale_at(j, k);
    }
    if (std::isfinite(sum)) largest = std::max(largest, std::fabs(sum * scalar("alpha")));
  }
  return largest == 0 ? 2 : power_of_two(setup_.out->max_exponent() - 2 - leading_bit(largest));
}

Problem MatmulDraft::finish() {
  if (setup_.out->bits() == 8 && !omits_scale_out_ && problem_.find_input("scale_out") == nullptr)
    set_scalar("scale_out", fitting_scale_out());
  return std::move(problem_);
}

}  // namespace fpconform
