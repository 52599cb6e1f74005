// Generators that spell sums out as powers of two, to use every bit that the accumulator has.

#include "cases/matmul/generators.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

constexpr int64_t kFp8Slots = 128;
constexpr int64_t kBlockSlots = 32;
constexpr int kOffsetsPerSignificand = 6;

int product_binades(const MatmulSetup& setup) {
  return setup.a->max_exponent() - setup.a->least_exponent() + setup.b->max_exponent() -
         setup.b->least_exponent();
}

// Returns whether each slot is a block, whose scales hold the power that its elements lack the range for.
bool takes_powers_from_scales(const MatmulSetup& setup) {
  return setup.scaling->has_equal_groups() &&
         (!setup.has_fp8_operands() || product_binades(setup) < kF32.fraction_bits);
}

// K positions whose product is a chosen power of two, negated in odd columns.
class PowerSlots {
 public:
  PowerSlots(MatmulDraft& draft, int bits)
      : draft_(draft),
        by_scales_(takes_powers_from_scales(draft.setup())),
        of_a_(by_scales_ ? *draft.setup().scaling->format : draft.a().format()),
        of_b_(by_scales_ ? of_a_ : draft.b().format()),
        lowest_(std::clamp(-(bits + 1) / 2, of_a_.least_exponent() + of_b_.least_exponent(),
                           of_a_.max_exponent() + of_b_.max_exponent() - bits)),
        elements_(count()) {}

  size_t count() const { return by_scales_ ? kBlockSlots : kFp8Slots; }
  int exponent_of(int bit) const {
    return lowest_ + bit + (by_scales_ ? leading_bit(draft_.a().step() * draft_.b().step()) : 0);
  }

  // The two factors share the exponent as evenly as their ranges allow. With bits up to 23 each half is from
  // -6 to 6, which is normal in the usual formats.
  void define(size_t slot, int bit) {
    const int exponent = lowest_ + bit;
    const double half = power_of_two(
        std::clamp(exponent / 2, std::max(of_a_.least_exponent(), exponent - of_b_.max_exponent()),
                   std::min(of_a_.max_exponent(), exponent - of_b_.least_exponent())));
    const double rest = power_of_two(exponent) / half;
    DraftOperand& a = draft_.a();
    DraftOperand& b = draft_.b();
    elements_[slot] = by_scales_ ? a.step() : half;
    for (int64_t j = 0; j < b.rows(); ++j) {
      b.set(j, position(slot), (j % 2 == 0 ? 1 : -1) * (by_scales_ ? b.step() : rest));
      if (by_scales_) b.set_scale(j, position(slot), rest);
    }
    for (int64_t i = 0; by_scales_ && i < a.rows(); ++i) a.set_scale(i, position(slot), half);
  }

  void use(int64_t row, size_t slot, double sign = 1) {
    draft_.a().set(row, position(slot), sign * elements_[slot]);
  }

 private:
  int64_t position(size_t slot) const {
    const int64_t width = by_scales_ ? draft_.a().block().columns : 1;
    return (static_cast<int64_t>(slot) * width) + (static_cast<int64_t>(slot) % width);
  }

  MatmulDraft& draft_;
  bool by_scales_;
  const Format& of_a_;  // these two hold the powers
  const Format& of_b_;
  int lowest_;
  std::vector<double> elements_;
};

// Each row sums to a value of the output format or to the tie above it, or to one lowest bit on either side.
// Returns the exponent of the sums' leading bit.
template <class Pattern>
int spell_ties(MatmulDraft& draft, const Draw& draw, Pattern pattern_of_row) {
  PowerSlots slots(draft, draw.bits);
  const size_t stride = slots.count() / kBlockSlots;
  for (int bit = 0; bit <= draw.bits; ++bit) slots.define(static_cast<size_t>(bit) * stride, bit);
  const int last_place = draw.bits - draft.setup().out->fraction_bits;
  for (int64_t row = 0; row < draft.a().rows(); ++row) {
    const int64_t pattern = pattern_of_row(row) % tie_patterns(*draft.setup().out);
    const int64_t offset = pattern % kOffsetsPerSignificand;
    const int64_t sum = (int64_t{1} << draw.bits) + ((pattern / kOffsetsPerSignificand) << last_place) +
                        ((offset / 3) << (last_place - 1)) + (offset % 3) - 1;
    for (int bit = 0; bit <= draw.bits; ++bit) {
      if (((sum >> bit) & 1) != 0) slots.use(row, static_cast<size_t>(bit) * stride);
    }
  }
  return slots.exponent_of(draw.bits);
}

// One binade in each part, from below the smallest subnormal to above the largest value.
void output_range(MatmulDraft& draft, const Draw& draw, Overflow overflow) {
  const Format& out = *draft.setup().out;
  const int64_t patterns = tie_patterns(out);
  const int64_t rows = draft.a().rows();
  // Where rows are too few for all patterns, they take those at both ends of the binade.
  const int top = spell_ties(draft, draw, [&](int64_t row) {
    return rows >= patterns || row < rows / 2 ? row : patterns - rows + row;
  });
  draft.set_scalar("scale_out",
                   power_of_two(out.max_exponent() + 1 - draw.part - top) / draft.scalar("alpha"));
  draft.problem().attributes["overflow"] = name_of(overflow);
}

// A large term at the start, middle or end of K. `undone` takes it away again at the next of those places.
void small_terms_beside(MatmulDraft& draft, const Draw& draw, int large_bit, bool undone) {
  PowerSlots slots(draft, draw.bits);
  const std::array<size_t, 3> large{0, slots.count() / 2, slots.count() - 1};
  for (size_t slot = 0; slot < slots.count(); ++slot)
    slots.define(slot, contains(large, slot) ? large_bit : 0);
  for (int64_t row = 0; row < draft.a().rows(); ++row) {
    const auto turn = static_cast<size_t>(row);
    slots.use(row, large[turn % 3]);
    if (undone) slots.use(row, large[(turn + 1) % 3], -1);
    // Later rows have fewer small terms.
    for (size_t slot = 0; slot < slots.count(); ++slot) {
      if (contains(large, slot) || draw.random.below(1 + (row / 4)) != 0) continue;
      slots.use(row, slot, row % 2 == 0 ? 1 : -1);
    }
  }
}

}  // namespace

int64_t power_slots_depth(const MatmulSetup& setup) {
  return takes_powers_from_scales(setup) ? kBlockSlots * setup.scaling->a.columns : kFp8Slots;
}

int power_slots_bits(const MatmulSetup& setup) {
  return takes_powers_from_scales(setup) ? kF32.fraction_bits : product_binades(setup);
}

int64_t tie_patterns(const Format& out) { return int64_t{kOffsetsPerSignificand} << out.fraction_bits; }

int output_binades(const Format& out) {
  return out.max_exponent() - out.min_exponent() + out.fraction_bits + 4;
}

void output_ties(MatmulDraft& draft, const Draw& draw) {
  spell_ties(draft, draw, [&](int64_t row) { return (draw.part * draft.a().rows()) + row; });
}

void output_range_saturating(MatmulDraft& draft, const Draw& draw) {
  output_range(draft, draw, Overflow::saturate);
}
void output_range_nonfinite(MatmulDraft& draft, const Draw& draw) {
  output_range(draft, draw, Overflow::nonfinite);
}
void small_after_large(MatmulDraft& draft, const Draw& draw) {
  small_terms_beside(draft, draw, draw.bits, false);
}
void cancellation(MatmulDraft& draft, const Draw& draw) {
  small_terms_beside(draft, draw, draw.bits - 1, true);
}

}  // namespace fpconform
