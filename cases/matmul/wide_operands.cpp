// Generators for operands that are wider than FP8 in range or in precision: integers, and 16-bit floats.

#include "cases/matmul/generators.h"
#include "cases/matmul/lattice.h"

namespace fpconform {
namespace {

// They keep the sums of whole bytes within the range of f16.
void draw_small_scales(MatmulDraft& draft, const Draw& draw) {
  for (DraftOperand* operand : {&draft.a(), &draft.b()}) {
    const int top = operand->format().is_integer() ? operand->format().max_exponent() : 0;
    draw_scales(*operand, draw.random,
                {.base = -1 - top, .across_rows = 1, .along_k = 1, .fractions = false});
  }
}

}  // namespace

// Activations that are floats stay small whole numbers, so that the sums are exact.
void full_range(MatmulDraft& draft, const Draw& draw) {
  draw_small_scales(draft, draw);
  for (const DraftOperand* operand : {&draft.a(), &draft.b()}) {
    Tensor& data = operand->data();
    for (int64_t i = 0; i < data.size(); ++i) {
      if (data.format().is_integer()) {
        data.set_code(i, static_cast<Code>(draw.random.below(data.format().code_count())));
      } else {
        store(data, i, draw.random.either_sign(operand->step()));
      }
    }
  }
  draft.take_any_zero_points();
}

// Most elements are 0 less their zero point, which reaches both ends of its format.
void any_zero_points(MatmulDraft& draft, const Draw& draw) {
  one_hot_k(draft, draw);
  for (int64_t i = 0; i < draft.b().data().size(); ++i) {
    if (draw.random.below(4) != 0) draft.b().data().set_code(i, 0);
  }
  draft.take_any_zero_points();
}

// Each row stays at one end of the range, signed or unsigned, so that neighbouring products add up.
void extreme_integers(MatmulDraft& draft, const Draw& draw) {
  draw_small_scales(draft, draw);
  for (DraftOperand* operand : {&draft.a(), &draft.b()}) {
    const Format& format = operand->format();
    const double last_place = magnitude_value(format, 1);
    const std::array<std::pair<double, double>, 3> ends{
        {{max_value(format), -last_place}, {min_value(format), last_place}, {-last_place, -last_place}}};
    for (int64_t row = 0; row < operand->rows(); ++row) {
      const auto [end, inward] = ends[row % ends.size()];
      for (int64_t k = 0; k < operand->depth(); ++k)
        operand->set(row, k, end + (draw.random.below(4) == 0 ? inward : 0));
    }
  }
}

// One term in each sum, whose wide factors use every bit.
void long_significands(MatmulDraft& draft, const Draw& draw) {
  one_hot_k(draft, draw);
  for (const DraftOperand* operand : {&draft.a(), &draft.b()}) {
    Tensor& data = operand->data();
    for (int64_t i = 0; data.format().bits() > 8 && i < data.size(); ++i) {
      if (data.code(i) != 0)
        store(data, i, std::copysign(operand->step() * random_magnitude(draw.random, -2, 1), data.value(i)));
    }
  }
}

// Each row of A lies in a binade of its own, outside the range of f16.
void distant_activations(MatmulDraft& draft, const Draw& draw) {
  constexpr std::array kExponents{17, -30, 60, -80};
  mixed_scales(draft, draw);
  DraftOperand& a = draft.a();
  for (int64_t row = 0; row < a.rows(); ++row) {
    for (int64_t k = 0; k < a.depth(); ++k)
      a.set(row, k, a.at(row, k) * power_of_two(kExponents[(row + draw.part) % kExponents.size()]));
  }
}

}  // namespace fpconform
