// Hazards of what lies beside a kernel's inputs, and of what earlier calls left behind.

#include "cases/hazards/hazard.h"
#include "cases/values.h"

namespace fpconform::hazards {
namespace {

void unread_poison(const Roles& roles, const Turn& turn) {
  turn.subject.poison_unread(roles.problem, turn.part == 0);
}

// It is in the last row of the operand with the most, which is next to a tile's padding.
void poisoned_row(const Roles& roles, const Turn& turn) {
  constexpr int64_t kLeastRows = 3;
  for (const Operand& operand : std::span(roles.operands).first(roles.steps == Steps::sums ? 2 : 1)) {
    if (!operand.format().has_nan() || operand.tensor().spec().rows() < kLeastRows) continue;
    const int64_t row = turn.random.coin() ? operand.rows() - 1 : turn.random.below(operand.rows());
    operand.set(row, turn.random.coin() ? 0 : operand.columns() - 1, kNan);
  }
}

// First each tensor is one of three that share their rows, as Q, K and V do. Then rows start at odd
// addresses, as far as the kernel's alignment allows.
void slices(const Roles& roles, const Turn& turn) {
  const int64_t width = std::min<int64_t>(round_up(roles.left().columns(), 16), 512);
  roles.problem.pad_all(turn.part == 0 ? Padding{.row = 2 * width, .matrix = 16}
                                       : Padding{.row = 1, .matrix = 3});
}

// The calls are small, large, and twice small again, each with new values at the same addresses. The large
// one has larger values, so that a stale maximum shows too.
void louder_large_call(const Roles& roles, const Turn& turn) {
  if (turn.part != 1 || roles.steps == Steps::pointwise || turn.subject.out->is_integer()) return;
  shift_product(roles.steps == Steps::softmax ? roles.scales() : roles.left().elements(), 2);
}

constexpr std::array<Hazard, 4> kMemoryHazards{{
    {"poison-unread", "memory that is no part of the problem, and is read and multiplied by 0",
     [](const Subject& subject) { return subject.poison_unread == nullptr ? 0 : 2; }, unread_poison},
    {"poison-rows", "a NaN that is lost, or spreads to other rows",
     [](const Subject& subject) {
       return subject.left->has_nan() ? parts_for<1, Steps::sums, Steps::softmax>(subject) : 0;
     },
     poisoned_row},
    {"memory-slices", "a slice of a wider tensor that is taken for dense, or for aligned",
     [](const Subject&) { return 2; }, slices},
    {.name = "history-sizes",
     .hunts = "a workspace, a plan or a result that is kept from an earlier call",
     .parts = [](const Subject&) { return 4; },
     .apply = louder_large_call,
     .larger_part = 1},
}};

}  // namespace

std::span<const Hazard> memory_hazards() { return kMemoryHazards; }

}  // namespace fpconform::hazards
