// Hazards of values that are equal, zero or absent, on which a difference or a divisor becomes 0.

#include <cmath>

#include "cases/hazards/hazard.h"
#include "cases/values.h"

namespace fpconform::hazards {
namespace {

void clear_rows(const Operand& operand, int64_t first, int64_t stride) {
  for (int64_t row = first; row < operand.rows(); row += stride) {
    for (int64_t column = 0; column < operand.columns(); ++column) operand.set(row, column, 0);
  }
}

// A quantizer that meets a block of zeros may give it the scale 0.
void clear_scales_of_rows(const Operand& operand, int64_t first, int64_t stride) {
  for (Tensor* scales : operand.scale_tensors()) {
    const int64_t groups = scales->spec().columns();
    if (!scales->format().has_zero || scales->size() / groups != operand.rows()) continue;
    for (int64_t row = first; row < operand.rows(); row += stride) {
      for (int64_t group = 0; group < groups; ++group) scales->set_code((row * groups) + group, 0);
    }
  }
}

// The same rows are zero in all operands. Then the first is zero throughout, where that leaves a result, and
// otherwise the rows' scales are zero too.
void zero_rows(const Roles& roles, const Turn& turn) {
  for (const Operand& operand : roles.operands) {
    const int64_t first = turn.part == 0 ? 2 : 1 % operand.rows();
    clear_rows(operand, first, 3);
    if (turn.part == 1 && roles.steps == Steps::sums) clear_scales_of_rows(operand, first, 3);
  }
  if (turn.part == 1 && roles.steps == Steps::softmax) clear_rows(roles.left(), 0, 1);
  // A gate of zero, and a residual that cancels its input, make zeros of inputs that are not.
  for (int64_t row = 0; turn.part == 1 && roles.left().rows() > 1 && row < roles.left().rows(); row += 3) {
    for (int64_t column = 0; column < roles.left().columns(); ++column) {
      if (roles.steps == Steps::norm && roles.operands.size() > 1 && row % 2 == 1)
        roles.operands[1].set(row, column, -roles.left().at(row, column));
      if (roles.steps == Steps::gate && 2 * column < roles.left().columns() && row % 2 == 1)
        roles.left().set(row, column, 0);
    }
  }
}

// Zeros stay, since they keep a long sum within its accumulator's bits.
void make_rows_constant(const Operand& operand) {
  for (int64_t row = 0; row < operand.rows(); ++row) {
    double first = 0;
    for (int64_t column = 0; column < operand.columns(); ++column) {
      const double value = operand.at(row, column);
      if (first == 0) first = value;
      if (value != 0) operand.set(row, column, first);
    }
  }
}

// First each row of the first operand is one number. Then the rows of the second are all the same, so that
// every maximum is a tie; or the elements of a quantizer's rows differ only in sign.
void ties(const Roles& roles, const Turn& turn) {
  if (turn.part == 0 || roles.quantizes()) make_rows_constant(roles.left());
  if (turn.part == 0) return;
  if (roles.quantizes()) {
    roles.left().change_each(
        [](int64_t, int64_t column, double value) { return std::fabs(value) * (column % 4 == 3 ? -1 : 1); });
    return;
  }
  const Operand& right = roles.operands[1];
  right.change_each([&](int64_t, int64_t column, double) { return right.at(0, column); });
}

// Rows of a mask hide all keys, all but the last, or all but the first. Every other sink is absent.
void hidden_keys(const Roles& roles, const Turn& turn) {
  for (Tensor* addend : roles.addends) {
    const int64_t keys = addend->spec().columns();
    const bool is_mask = addend->spec().shape.size() > 1;
    for (int64_t i = 0; i < addend->size(); ++i) {
      const int64_t kind = ((i / keys) + turn.part) % 4;
      const std::array<int64_t, 4> kept{keys - 1, 0, -1, i % keys};
      const bool is_kept = is_mask ? i % keys == kept[kind] : (i + turn.part) % 2 == 1;
      if (!is_kept) store(*addend, i, -kInfinity);
      if (is_kept && std::isinf(addend->value(i))) store(*addend, i, 0);
    }
  }
}

constexpr auto kPartsOfRows =
    parts_for<2, Steps::quantizer, Steps::norm, Steps::gate, Steps::sums, Steps::softmax>;

constexpr std::array<Hazard, 3> kEqualityHazards{{
    {.name = "equality-zeros",
     .hunts = "0/0 from a row, a block or a scale that is zero",
     .parts = kPartsOfRows,
     .apply = zero_rows,
     .grows_with_length = true},
    {"equality-ties", "a range of 0, or a maximum that several elements have", kPartsOfRows, ties},
    {"equality-hidden", "NaN from a maximum of minus infinity, in a tile, a split or a whole row",
     [](const Subject& subject) { return subject.has_logit_addends ? 2 : 0; }, hidden_keys},
}};

}  // namespace

std::span<const Hazard> equality_hazards() { return kEqualityHazards; }

}  // namespace fpconform::hazards
