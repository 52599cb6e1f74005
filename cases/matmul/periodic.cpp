// Operands for shapes of any size. Their rows repeat, so the product has few different outputs and the
// reference computes each once. The periods are primes, so no tile size or wrapped offset leads to an equal
// row.

#include "cases/matmul/generators.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

constexpr int64_t kPeriodOfA = 251;
constexpr int64_t kPeriodOfB = 241;
constexpr int64_t kPeriodOfTileScales = 7;
// A term is at most 2 x 4 units under scales of at most 2 x 2, and one more bit is spare.
constexpr int kBitsOfTerm = 6;

// fill_row(index of its first element) is called for the first rows of each matrix, and the others are
// copies.
template <class FillRow>
void fill_periodically(Tensor& tensor, int64_t period, FillRow fill_row) {
  const TensorSpec& spec = tensor.spec();
  const int64_t row_bytes = spec.columns() * tensor.format().bytes();
  std::byte* const bytes = tensor.bytes().data();
  for (int64_t row = 0; row < spec.matrices() * spec.rows(); ++row) {
    if (row % spec.rows() < period) {
      fill_row(row * spec.columns());
    } else {
      std::copy_n(bytes + ((row - period) * row_bytes), row_bytes, bytes + (row * row_bytes));
    }
  }
}

void draw_periodic_scales(const DraftOperand& operand, int64_t period, Random& random) {
  Tensor* const scales = operand.scales();
  if (scales == nullptr) return;
  fill_periodically(*scales, operand.block().rows == 1 ? period : kPeriodOfTileScales, [&](int64_t first) {
    const int least = random.between(-4, -2);
    const std::array codes{nearest_code(power_of_two(least), scales->format()),
                           nearest_code(power_of_two(least + 1), scales->format())};
    for (int64_t group = 0; group < operand.groups(); ++group)
      scales->set_code(first + group, codes[random.coin() ? 1 : 0]);
  });
}

// The codes of 1, -1, 2, -2, 3, -3, 4 and -4.
std::array<Code, 8> small_integers(const Format& format) {
  std::array<Code, 8> codes{};
  for (int i = 0; i < 8; ++i) {
    const int magnitude = (i / 2) + 1;
    codes[static_cast<size_t>(i)] = nearest_code(i % 2 == 0 ? magnitude : -magnitude, format);
  }
  return codes;
}

}  // namespace

void periodic_rows(MatmulDraft& draft, const Draw& draw) {
  Random& random = draw.random;
  const int64_t depth = draft.a().depth();
  // As many terms as stay exact, each in a stretch of K of its own, so that every block of K counts.
  const int64_t terms = std::min(depth, int64_t{1} << (draw.bits + 1 - kBitsOfTerm));
  Tensor& a = draft.a().data();
  const std::array of_a = small_integers(a.format());
  fill_periodically(a, kPeriodOfA, [&](int64_t first) {
    for (int64_t term = 0; term < terms; ++term) {
      const int64_t begin = term * depth / terms;
      const int64_t k = begin + random.below(((term + 1) * depth / terms) - begin);
      a.set_code(first + k, of_a[static_cast<size_t>(random.below(4))]);
    }
  });
  Tensor& b = draft.b().data();
  const std::array of_b = small_integers(b.format());
  fill_periodically(b, kPeriodOfB, [&](int64_t first) {
    uint64_t bits = 0;
    for (int64_t k = 0; k < depth; ++k, bits >>= 4) {
      if (k % 16 == 0) bits = random.next();
      b.set_code(first + k, of_b[bits % of_b.size()]);
    }
  });
  draw_periodic_scales(draft.a(), kPeriodOfA, random);
  draw_periodic_scales(draft.b(), kPeriodOfB, random);
}

}  // namespace fpconform
