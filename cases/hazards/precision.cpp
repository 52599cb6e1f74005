// Hazards under which rounding one intermediate to 16 bits shows.

#include "cases/hazards/hazard.h"
#include "cases/values.h"
#include "references/numerics/rounding.h"

namespace fpconform::hazards {
namespace {

// Every float uses all of its bits, so no scale, product or partial sum is exact in a narrower format.
void full_significands(const Roles& roles, const Turn& turn) {
  std::vector<Tensor*> tensors = roles.gains;
  tensors.insert(tensors.end(), roles.addends.begin(), roles.addends.end());
  for (const Operand& operand : roles.operands) {
    tensors.push_back(&operand.tensor());
    tensors.insert(tensors.end(), operand.scale_tensors().begin(), operand.scale_tensors().end());
  }
  if (roles.output_scale != nullptr) tensors.push_back(roles.output_scale);
  for (Tensor* tensor : tensors) {
    if (tensor->format().kind != FormatKind::floating || tensor->format().fraction_bits == 0) continue;
    for (int64_t i = 0; i < tensor->size(); ++i) {
      if (tensor->code(i) != 0) store(*tensor, i, tensor->value(i) * (0.7 + (0.7 * turn.random.uniform())));
    }
  }
  // Logits that lie further apart leave fewer keys over which errors average out. FP8 probabilities would
  // lose the others.
  if (roles.steps == Steps::softmax && roles.left().format().bits() > 8) shift_product(roles.scales(), 2);
}

// The raw sums have 13 bits, which the narrowest units hold and no 16-bit format does. Only their last few
// bits tell the keys apart.
void common_offset(const Roles& roles, const Turn& turn) {
  offset_logits(roles, turn.part == 0 ? 6144 : -6144);
}

// Two large terms cancel in each logit, unless a factor of one is rounded with its scale.
void cancelling_pair(const Roles& roles, const Turn& turn) {
  const Operand& queries = roles.left();
  const Operand& keys = roles.operands[1];
  const int64_t last = queries.columns() - 1;
  if (last < 2) return;
  for (int64_t row = 0; row < queries.rows(); ++row) {
    queries.set(row, last - 1, 12);
    queries.set(row, last, 20);
  }
  const int most = std::min(5, leading_bit(max_value(keys.format()) / 5));
  for (int64_t row = 0; row < keys.rows(); ++row) {
    const double size = power_of_two(turn.random.between(most - 2, most));
    const double signed_size = turn.random.either_sign(size);
    keys.set(row, last - 1, 5 * signed_size);
    keys.set(row, last, -3 * signed_size);
  }
}

int parts_of_significands(const Subject& subject) {
  return subject.out->is_integer() ? 0 : parts_for<1, Steps::sums, Steps::softmax>(subject);
}

constexpr std::array<Hazard, 3> kPrecisionHazards{{
    {"precision-significands", "a scale, a product or a partial sum that is rounded to 16 bits",
     parts_of_significands, full_significands, InputKind::ordinary},
    {"precision-logits", "logits, their maximum or their lse in 16 bits", parts_for<2, Steps::softmax>,
     common_offset},
    {"precision-cancellation", "queries or products that are rounded to 16 bits with their scale",
     parts_for<1, Steps::softmax>, cancelling_pair},
}};

}  // namespace

std::span<const Hazard> precision_hazards() { return kPrecisionHazards; }

}  // namespace fpconform::hazards
