#include "cases/matmul/draft.h"

#include <cmath>

#include "cases/family.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

Shape batched(const Dimensions& dimensions, int64_t rows, int64_t columns) {
  return dimensions.batch == 0 ? Shape{rows, columns} : Shape{dimensions.batch, rows, columns};
}

const Format& signed_counterpart(const Format* format) {
  if (format == &kU4) return kI4;
  return format == &kU8 ? kI8 : *format;
}

}  // namespace

bool MatmulSetup::needs_scale_out() const {
  if (out->is_integer() || has_wide_output()) return false;
  return !is_wide_float(*out) || has_tiny_products();
}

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
    : MatmulDraft(setup, OperandShapes{batched(dimensions, dimensions.m, dimensions.k),
                                       batched(dimensions, dimensions.n, dimensions.k),
                                       batched(dimensions, dimensions.m, dimensions.n)}) {}

MatmulDraft::MatmulDraft(const MatmulSetup& setup, const OperandShapes& shapes)
    : setup_(setup),
      problem_{.op = "matmul"},
      a_(problem_, "a", signed_counterpart(setup.a), shapes.a,
         setup.scaling->scales_a ? setup.scaling->format : nullptr, setup.scaling->a),
      b_(problem_, "b", signed_counterpart(setup.b), shapes.b, setup.scaling->format, setup.scaling->b) {
  const Overflow overflow =
      setup.out->bits() <= 8 || setup.out->is_integer() ? Overflow::saturate : Overflow::nonfinite;
  problem_.add_out({setup.out, Rounding::nearest_even, overflow}, shapes.out);
  if (setup.scaling->two_level) set_scalar("alpha", 0.5);
}

double MatmulDraft::scalar(std::string_view name) const { return problem_.scalar(name); }

void MatmulDraft::set_scalar(const std::string& name, double value) {
  store(problem_.find_input(name) != nullptr ? problem_.input(name) : problem_.add_input(name, kF32, {1}), 0,
        value);
}

double MatmulDraft::fitting_scale_out() const {
  if (!setup_.needs_scale_out()) return 1;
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

// Without zero points, unsigned elements keep their bits.
void MatmulDraft::finish_integers(const DraftOperand& operand, const Format& format, bool has_zeros,
                                  Random& random) {
  if (!has_zeros && &format == &operand.format()) return;
  const TensorSpec spec = operand.data().spec();
  const std::vector<int64_t> values = integers_of(operand.data());
  const Shape grid = operand.block().grid(spec.shape);
  const auto block_of = [&](int64_t i) {
    return operand.scale_index(i / spec.columns(), i % spec.columns());
  };
  const auto least = static_cast<int64_t>(min_value(format));
  const int64_t most = format.max_code();
  // The zero points that leave each element of a block in range.
  std::vector<std::pair<int64_t, int64_t>> fitting(TensorSpec{.shape = grid}.size(), {least, most});
  for (int64_t i = 0; has_zeros && !takes_any_zeros_ && i < std::ssize(values); ++i) {
    auto& [low, high] = fitting[block_of(i)];
    low = std::max(low, least - values[i]);
    high = std::min(high, most - values[i]);
  }
  std::vector<int64_t> zeros;
  zeros.reserve(fitting.size());
  for (const auto& [low, high] : fitting) zeros.push_back(has_zeros ? low + random.below(high - low + 1) : 0);
  Tensor elements({spec.name, &format, spec.shape, spec.padding});
  for (int64_t i = 0; i < elements.size(); ++i)
    elements.set_code(i, code_at(format, values[i] + zeros[block_of(i)]));
  operand.data() = std::move(elements);
  if (!has_zeros) return;

  problem_.attributes["block_" + spec.name] = operand.block().text();
  if (setup_.scaling->zeros == Zeros::offsets) {
    Tensor& offsets = problem_.add_input("offset_b", *setup_.scaling->format, grid);
    for (int64_t i = 0; i < offsets.size(); ++i)
      store(offsets, i, static_cast<double>(-zeros[i]) * operand.scales()->value(i));
    return;
  }
  // Kernels take those of signed activations as i32.
  Tensor& stored =
      problem_.add_input("zero_" + spec.name, &operand == &a_ && &format == &kI8 ? kI32 : format, grid);
  for (int64_t i = 0; i < stored.size(); ++i) stored.set_code(i, code_at(stored.format(), zeros[i]));
}

Problem MatmulDraft::finish(Random& random) {
  const Zeros zeros = setup_.scaling->zeros;
  const auto fit_scale_out = [&] {
    if (setup_.needs_scale_out() && !omits_scale_out_ && problem_.find_input("scale_out") == nullptr)
      set_scalar("scale_out", fitting_scale_out());
  };
  // Zero points that keep the values change only the codes, so the sums are read before they do.
  if (zeros != Zeros::none && !takes_any_zeros_) fit_scale_out();
  finish_integers(a_, *setup_.a, zeros == Zeros::of_a || zeros == Zeros::of_both, random);
  finish_integers(b_, *setup_.b, zeros != Zeros::none && zeros != Zeros::of_a, random);
  fit_scale_out();
  return std::move(problem_);
}

}  // namespace fpconform
