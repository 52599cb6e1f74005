// Generators that aim at element codes, K positions and long sums.

#include "cases/matmul/generators.h"
#include "cases/matmul/lattice.h"

namespace fpconform {
namespace {

// The other operand is a signed identity, so each finite code comes out alone from each K position.
void every_code(DraftOperand& swept, DraftOperand& other, const Draw& draw) {
  const Format& format = swept.format();
  for (int64_t k = 0; k < swept.depth(); ++k) {
    other.set(k % other.rows(), k, draw.random.either_sign(other.step()));
    for (int64_t row = 0; row < swept.rows(); ++row) {
      const auto code = static_cast<Code>((row + (37 * k)) % format.code_count());
      swept.set_code(row, k, format.is_finite(code) ? code : 0);
    }
  }
}

void plant_nonfinite(DraftOperand& operand, int64_t first_row) {
  const int64_t last = operand.depth() - 1;
  if (operand.format().has_nan()) {
    operand.set(first_row, 0, kNan);
    operand.set(first_row + 2, last, kNan);
  }
  if (operand.format().has_infinity()) {
    operand.set(first_row + 4, 5, kInfinity);
    operand.set(first_row + 6, 1, -kInfinity);
    operand.set(first_row + 6, last - 1, kInfinity);
  }
  if (operand.scales() != nullptr && operand.block().rows == 1) {
    operand.set_scale(first_row + 8, 0, kNan);
    // A NaN scale counts even over elements that are all zero.
    operand.set_scale(first_row + 10, last, kNan);
    for (int64_t k = 0; k <= last; ++k) operand.set(first_row + 10, k, 0);
  }
}

}  // namespace

void every_code_in_a(MatmulDraft& draft, const Draw& draw) {
  draw_both_scales(draft, draw.random, {.fractions = false});
  every_code(draft.a(), draft.b(), draw);
}

void every_code_in_b(MatmulDraft& draft, const Draw& draw) {
  draw_both_scales(draft, draw.random, {.fractions = false});
  every_code(draft.b(), draft.a(), draw);
}

void code_pairs(MatmulDraft& draft, const Draw& draw) {
  draw_both_scales(draft, draw.random, {.fractions = false});
  const int64_t k = draw.random.below(draft.a().depth());
  for (DraftOperand* operand : {&draft.a(), &draft.b()}) {
    for (int64_t row = 0; row < operand->rows(); ++row)
      operand->set_code(row, k, static_cast<Code>(row % operand->format().code_count()));
  }
}

void one_hot_k(MatmulDraft& draft, const Draw& draw) {
  draw_both_scales(draft, draw.random);
  const auto element = [&](const DraftOperand& operand) {
    const double magnitude = draw.random.between(1, 4) * operand.step();
    return draw.random.either_sign(magnitude);
  };
  store_each(draft.b().data(), [&] { return element(draft.b()); });
  for (int64_t i = 0; i < draft.a().rows(); ++i) draft.a().set(i, i % draft.a().depth(), element(draft.a()));
}

void nonfinite_elements(MatmulDraft& draft, const Draw& draw) {
  mixed_scales(draft, draw);
  plant_nonfinite(draft.a(), 1);
  plant_nonfinite(draft.b(), 2);
  // Infinity times zero, from each side.
  draft.b().set(0, 5, 0);
  draft.a().set(0, 5, 0);
}

void bare_saturating(MatmulDraft& draft, const Draw& draw) {
  neutral_scales(draft, draw);
  draft.omit_scale_out();
}

void bare_nonfinite(MatmulDraft& draft, const Draw& draw) {
  bare_saturating(draft, draw);
  draft.problem().attributes["overflow"] = name_of(Overflow::nonfinite);
}

void sparse_long_sum(MatmulDraft& draft, const Draw& draw) {
  draw_both_scales(draft, draw.random, {.along_k = 1, .fractions = false});
  fill_lattice(draft, draw.random, {.bits = draw.bits, .largest = 2});
}

// 128 of these terms are exact in 13 bits and all of them in 24, but a 13-bit sum that is never promoted
// loses a part of each.
void same_sign_sum(MatmulDraft& draft, const Draw& draw) {
  draw_both_scales(draft, draw.random, {.base = -4, .along_k = 0, .fractions = false});
  for (const DraftOperand* operand : {&draft.a(), &draft.b()}) {
    const double unit = power_of_two(unit_exponent(operand->format(), {draw.bits}));
    const int largest = operand->format().fraction_bits > 1 ? 7 : 4;
    store_each(operand->data(), [&] { return unit * draw.random.between(1, largest); });
  }
}

void large_raw_sums(MatmulDraft& draft, const Draw& draw) {
  const Lattice lattice{.bits = draw.bits, .at_top = true};
  for (DraftOperand* operand : {&draft.a(), &draft.b()}) {
    draw_scales(*operand, draw.random, {.base = -4 - unit_exponent(operand->format(), lattice)});
  }
  fill_lattice(draft, draw.random, lattice);
}

// As NVFP4 has them: the blocks' scales fill their range, and alpha takes that back.
void large_before_alpha(MatmulDraft& draft, const Draw& draw) {
  draw_both_scales(draft, draw.random, {.base = 5, .across_rows = 1, .along_k = 1});
  fill_lattice(draft, draw.random, {.bits = draw.bits, .largest = 3, .at_top = true});
  draft.set_scalar("alpha", 0x1p-16);
}

void padded_strides(MatmulDraft& draft, const Draw& draw) {
  mixed_scales(draft, draw);
  // Strides that are multiples of 16 bytes, as vendor libraries need.
  const int64_t depth = draft.a().depth();
  draft.problem().pad_all({.row = (16 - (depth % 16)) % 16, .matrix = 48});
}

void random_data(MatmulDraft& draft, const Draw& draw) {
  for (const DraftOperand* operand : {&draft.a(), &draft.b()}) {
    // As a quantizer leaves them: the elements fill the format's range, and the scales take that back.
    Tensor* const scales = operand->scales();
    const int most =
        scales == nullptr ? 0 : std::min(kF16.max_exponent() - 1, -scales->format().least_exponent() - 3);
    const int top = std::min(operand->format().max_exponent() - 1, most);
    store_each(operand->data(), [&] { return power_of_two(top) * draw.random.normal(); });
    if (scales == nullptr) continue;
    const int exponent = std::min(-top, scales->format().max_exponent() - 1);
    store_each(*scales, [&] { return random_magnitude(draw.random, exponent - 1, exponent); });
  }
}

void wide_range_data(MatmulDraft& draft, const Draw& draw) {
  const int reach = draft.setup().scaling->format == &kE8m0 ? 20 : 3;
  for (DraftOperand* operand : {&draft.a(), &draft.b()}) {
    store_each(operand->data(),
               [&] { return decode(operand->format(), random_finite_code(operand->format(), draw.random)); });
    draw_scales(*operand, draw.random, {.base = -reach, .along_k = 2 * reach});
  }
}

}  // namespace fpconform
