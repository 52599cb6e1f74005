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

// Returns the codes of 1, -1, 2, -2, 3, -3, 4 and -4 small steps.
std::array<Code, 8> small_integers(const Format& format) {
  std::array<Code, 8> codes{};
  for (int i = 0; i < 8; ++i) {
    const int magnitude = (i / 2) + 1;
    codes[static_cast<size_t>(i)] =
        nearest_code(small_step(format) * (i % 2 == 0 ? magnitude : -magnitude), format);
  }
  return codes;
}

// Shorter periods, for the many cases of middling size.
constexpr int64_t kShortPeriodOfA = 61;
constexpr int64_t kShortPeriodOfB = 59;
constexpr int kMostTermParts = 16;

// How every_term keeps its sums within the accumulator's bits.
struct TermPlan {
  int64_t magnitudes;  // elements are 1 to this many units
  int64_t stride;      // a row of A has one term in so many
};

TermPlan plan_terms(const Scaling& scaling, int64_t depth, int bits) {
  const int64_t weight = depth * (scaling.varies_along_k() ? 4 : 1);
  const int64_t budget = (int64_t{2} << bits) - 1;
  // In a long sum, a term of 1 beside larger ones would vanish in the output's rounding.
  return {4 * weight <= budget && depth <= 1024 ? 2 : 1, ceil_div(weight, budget)};
}

// A row's scales are one of five powers of two, or twice that. Along K the first row follows the parity of
// the block's number, which has no period, and the others are drawn.
void set_telling_scales(const DraftOperand& operand, int64_t period, int64_t turn, Random& random) {
  Tensor* const scales = operand.scales();
  if (scales == nullptr) return;
  const int64_t groups = operand.groups();
  const int64_t rows = scales->spec().rows();
  fill_periodically(*scales, operand.block().rows == 1 ? period : kPeriodOfTileScales, [&](int64_t first) {
    const int64_t row = first / groups;
    const int least = static_cast<int>(((2 * (row % rows)) + (row / rows) + turn) % 5) - 5;
    const std::array codes{nearest_code(power_of_two(least), scales->format()),
                           nearest_code(power_of_two(least + 1), scales->format())};
    for (int64_t group = 0; group < groups; ++group) {
      const bool is_doubled = row == 0 ? std::popcount(static_cast<uint64_t>(group)) % 2 == 1 : random.coin();
      scales->set_code(first + group, codes[is_doubled && groups > 1 ? 1 : 0]);
    }
  });
}

// Every `stride`-th element of each row, from a start that moves on with the row and the part.
void set_terms(Tensor& tensor, int64_t period, const TermPlan& plan, const Draw& draw) {
  const std::array codes = small_integers(tensor.format());
  const int64_t depth = tensor.spec().columns();
  const int64_t rows = tensor.spec().rows();
  const auto mask = static_cast<uint64_t>((2 * plan.magnitudes) - 1);
  fill_periodically(tensor, period, [&](int64_t first) {
    uint64_t bits = 0;
    int64_t k = ((first / depth % rows) + (draw.part * std::min(rows, period))) % plan.stride;
    for (int64_t count = 0; k < depth; k += plan.stride, ++count, bits >>= 2) {
      if (count % 32 == 0) bits = draw.random.next();
      tensor.set_code(first + k, codes[bits & mask]);
    }
  });
}

}  // namespace

bool every_term_is_dense(const Scaling& scaling, int64_t depth, int bits) {
  return plan_terms(scaling, depth, bits).stride == 1;
}

int every_term_parts(const Scaling& scaling, const Dimensions& size, int bits) {
  const int64_t parts = ceil_div(plan_terms(scaling, size.k, bits).stride, std::min(size.m, kShortPeriodOfA));
  return static_cast<int>(std::min<int64_t>(parts, kMostTermParts));
}

void every_term(MatmulDraft& draft, const Draw& draw) {
  const TermPlan plan = plan_terms(*draft.setup().scaling, draft.a().depth(), draw.bits);
  set_terms(draft.a().data(), kShortPeriodOfA, plan, draw);
  set_terms(draft.b().data(), kShortPeriodOfB, {plan.magnitudes, 1}, draw);
  set_telling_scales(draft.a(), kShortPeriodOfA, 2, draw.random);
  set_telling_scales(draft.b(), kShortPeriodOfB, 4, draw.random);
  if (const Format& out = *draft.setup().out; draft.setup().needs_scale_out()) {
    // The sums grow like the root of their number of terms.
    const int growth = leading_bit(static_cast<double>(ceil_div(draft.a().depth(), plan.stride))) / 2;
    draft.set_scalar("scale_out",
                     power_of_two(out.max_exponent() - growth - (draft.a().scales() == nullptr ? 4 : 2)) /
                         (draft.a().step() * draft.b().step()));
  }
}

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
