// Generators that aim at scales and at the epilogue.

#include "cases/matmul/generators.h"
#include "cases/matmul/lattice.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// Safe beside any scale: 1.5 * 2^127 is still an f32.
void fill_near_one(const DraftOperand& operand, Random& random) {
  const double larger = operand.format().is_whole() ? 1 : 1.5;
  store_each(operand.data(),
             [&] { return random.either_sign(operand.step() * (random.coin() ? 1 : larger)); });
}

// The last group may be shorter than the others.
int64_t position_in_group(const DraftOperand& operand, int64_t group, Random& random) {
  const int64_t width = operand.block().columns;
  return std::min((group * width) + random.below(width), operand.depth() - 1);
}

// Row r has scale code r, in a packed position that moves on with each part, and one element under it.
void every_scale(DraftOperand& swept, const DraftOperand& other, const Draw& draw) {
  fill_near_one(other, draw.random);
  draw_scales(swept, draw.random);
  for (int64_t row = 0; row < swept.rows(); ++row) {
    const int64_t k = position_in_group(swept, (row + draw.part) % swept.groups(), draw.random);
    const auto code = static_cast<Code>(row % swept.scales()->format().code_count());
    swept.scales()->set_code(swept.scale_index(row, k), code);
    // The element keeps the result a normal number under the smallest scale, and finite under the largest.
    swept.set(row, k,
              draw.random.either_sign(swept.step() * (decode(swept.scales()->format(), code) < 1 ? 4 : 1)));
  }
}

struct Epilogue {
  bool alpha = false;
  bool c = false;
  bool bias = false;
  bool scale_out = false;
};

void add_addend(MatmulDraft& draft, const std::string& name, const Format& format, Shape shape,
                double last_place, const Draw& draw) {
  Tensor& addend = draft.problem().add_input(name, format, std::move(shape));
  for (int64_t i = 0; i < addend.size(); ++i) {
    const double magnitude = draw.random.between(1, 15) * last_place * power_of_two(draw.bits - 11);
    store(addend, i, draw.random.either_sign(magnitude));
  }
}

void fill_with_epilogue(MatmulDraft& draft, const Draw& draw, const Epilogue& epilogue) {
  // All rows share a last place, since a bias is added to them all.
  draw_both_scales(draft, draw.random, {.base = -2, .across_rows = 0, .along_k = 1, .fractions = false});
  // A factor of 3/4 or 3/2 triples a sum's size in last places, and the addends may take half of the rest.
  const Lattice lattice{.bits = draw.bits,
                        .largest = 3,
                        .headroom = (epilogue.alpha ? 3 : 1) * (epilogue.scale_out ? 3 : 1) * 2};
  fill_lattice(draft, draw.random, lattice);

  const Shape shape = draft.problem().outputs[0].shape;
  const double last_place =
      power_of_two(last_place_exponent(draft.a(), 0, lattice) + last_place_exponent(draft.b(), 0, lattice)) *
      draft.scalar("alpha");
  if (epilogue.alpha) draft.set_scalar("alpha", -0.75 * draft.scalar("alpha"));
  const Format& of_addends = draft.setup().needs_scale_out() ? kBf16 : *draft.setup().out;
  if (epilogue.c) add_addend(draft, "c", of_addends, shape, last_place, draw);
  if (epilogue.bias)
    add_addend(draft, "bias", &of_addends == &kF16 ? kF16 : kBf16, {shape.back()}, last_place, draw);
  if (epilogue.scale_out) draft.set_scalar("scale_out", 1.5 * draft.fitting_scale_out());
}

}  // namespace

void neutral_scales(MatmulDraft& draft, const Draw& draw) { fill_lattice(draft, draw.random, {draw.bits}); }

void scales_on_a(MatmulDraft& draft, const Draw& draw) {
  draw_scales(draft.a(), draw.random, {.along_k = 3});
  neutral_scales(draft, draw);
}

void scales_on_b(MatmulDraft& draft, const Draw& draw) {
  draw_scales(draft.b(), draw.random, {.along_k = 3});
  neutral_scales(draft, draw);
}

void mixed_scales(MatmulDraft& draft, const Draw& draw) {
  // With one scale each, the two ranges keep them apart and their product away from 1.
  const bool single = draft.a().scales() != nullptr && draft.a().scales()->size() == 1;
  draw_scales(draft.a(), draw.random, single ? ScaleSpread{.base = -5, .across_rows = 1} : ScaleSpread{});
  draw_scales(draft.b(), draw.random, single ? ScaleSpread{.base = 1, .across_rows = 1} : ScaleSpread{});
  neutral_scales(draft, draw);
}

void isolated_group(MatmulDraft& draft, const Draw& draw) {
  draw_both_scales(draft, draw.random);
  const int64_t width = draft.setup().scaling->shortest_group();
  fill_lattice(draft, draw.random,
               {.bits = draw.bits, .first_k = draw.part * width, .end_k = (draw.part + 1) * width});
}

// The bits of a row's number say which of four neighbouring bytes have their top bit set.
void high_bit_scales(MatmulDraft& draft, const Draw& draw) {
  for (const DraftOperand* operand : {&draft.a(), &draft.b()}) {
    for (int64_t row = 0; row < operand->scales()->size() / operand->groups(); ++row) {
      for (int64_t group = 0; group < operand->groups(); ++group) {
        const bool high = ((row >> (group % 4)) & 1) != 0;
        const int byte = high ? 0x80 + draw.random.between(0, 1) : 0x7F - draw.random.between(0, 1);
        operand->scales()->set_code((row * operand->groups()) + group, static_cast<Code>(byte));
      }
    }
  }
  fill_lattice(draft, draw.random, {.bits = draw.bits, .largest = 3});
}

void every_scale_on_a(MatmulDraft& draft, const Draw& draw) { every_scale(draft.a(), draft.b(), draw); }
void every_scale_on_b(MatmulDraft& draft, const Draw& draw) { every_scale(draft.b(), draft.a(), draw); }

// Group g has byte s on A and 254 - s on B, so every result is near 1 and any output format can show it.
void opposed_scales(MatmulDraft& draft, const Draw& draw) {
  DraftOperand& a = draft.a();
  DraftOperand& b = draft.b();
  fill_near_one(b, draw.random);
  const int64_t width = a.block().columns;
  for (int64_t group = 0; group < a.groups(); ++group) {
    const int exponent = std::min(static_cast<int>((draw.part * a.groups()) + group), 254) - kE8m0.bias;
    for (int64_t i = 0; i < a.rows(); ++i) a.set_scale(i, group * width, power_of_two(exponent));
    for (int64_t j = 0; j < b.rows(); ++j) b.set_scale(j, group * width, power_of_two(-exponent));
    const int64_t k = position_in_group(a, group, draw.random);
    a.set(group % a.rows(), k, draw.random.either_sign(a.step()));
  }
}

void distant_scales(MatmulDraft& draft, const Draw& draw) {
  // An f16 result has no scale_out to bring it back, so there the two scales cancel.
  const int far = draw.part == 0 ? -30 : 30;
  const int other = draft.setup().has_wide_output() || draft.setup().needs_scale_out() ? far * 2 / 3 : -far;
  const bool two_level = draft.setup().scaling->two_level;
  draw_scales(draft.a(), draw.random, {.base = two_level ? -3 : far});
  draw_scales(draft.b(), draw.random, {.base = two_level ? -3 : other});
  if (two_level) draft.set_scalar("alpha", power_of_two(far + other - 1));
  neutral_scales(draft, draw);
}

// Each sum has one term, so the ends of a scale's range are those of the result's.
void special_scales(MatmulDraft& draft, const Draw& draw) {
  one_hot_k(draft, draw);
  const Code code = special_scale_codes(*draft.setup().scaling->format)[draw.part / 3];
  if (draft.setup().needs_scale_out()) draft.set_scalar("scale_out", draft.fitting_scale_out());
  for (const DraftOperand* operand : {&draft.a(), &draft.b()}) {
    Tensor* const scales = operand->scales();
    if (scales == nullptr || draw.part % 3 == (operand == &draft.a() ? 1 : 0)) continue;
    for (int64_t i = 0; i < scales->size(); ++i) {
      if (i / operand->groups() % 4 == 0) scales->set_code(i, code);
    }
  }
}

// One term in each sum, so that the bound is a few f32 roundings and a scale cut to 16 bits stands out.
void full_precision_scales(MatmulDraft& draft, const Draw& draw) {
  one_hot_k(draft, draw);
  if (draft.setup().scaling->two_level) {
    draft.set_scalar("alpha", random_magnitude(draw.random, -3, -1));
    return;
  }
  for (Tensor* scales : {draft.a().scales(), draft.b().scales()}) {
    if (scales != nullptr) store_each(*scales, [&] { return random_magnitude(draw.random, -2, 1); });
  }
}

void with_alpha(MatmulDraft& draft, const Draw& draw) { fill_with_epilogue(draft, draw, {.alpha = true}); }
void with_c(MatmulDraft& draft, const Draw& draw) { fill_with_epilogue(draft, draw, {.c = true}); }
void with_bias(MatmulDraft& draft, const Draw& draw) { fill_with_epilogue(draft, draw, {.bias = true}); }
void with_scale_out(MatmulDraft& draft, const Draw& draw) {
  fill_with_epilogue(draft, draw, {.scale_out = true});
}
void with_whole_epilogue(MatmulDraft& draft, const Draw& draw) {
  fill_with_epilogue(draft, draw, {.alpha = true, .c = true, .bias = true, .scale_out = true});
}

}  // namespace fpconform
