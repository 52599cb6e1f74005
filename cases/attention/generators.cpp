#include <bit>

#include "cases/attention/draft.h"
#include "references/numerics/rounding.h"

namespace fpconform::attending {

void varied(Draft& draft) {
  draft.set_scales(1);
  draft.set_levels([&](int64_t) { return draft.random.between(-16, 16) / 8.0; });
  draft.set_values();
}

void all_ones(Draft& draft) {
  varied(draft);
  store_each(draft.v, [&] { return 1; });
}

void uniform(Draft& draft) {
  draft.set_scales(1);
  draft.set_levels([](int64_t) { return 1.5; });
  draft.set_values();
}

// Keys spell their number in signs, and each query spells one of them: it leads all others by 32 or more.
void one_hot(Draft& draft) {
  const Sizes& size = draft.size;
  const auto bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(size.keys)));
  const auto spell = [&](Tensor& tensor, int64_t row, int64_t number) {
    for (int64_t bit = 0; bit < bits; ++bit)
      store(tensor, (row * size.depth) + (bit * size.depth / bits), (number >> bit) % 2 == 0 ? -1 : 1);
  };
  draft.set_scales(16);
  for (int64_t row = 0; row < size.kv_heads * size.keys; ++row) spell(draft.k, row, row % size.keys);
  // From the last key back, where tails are lost.
  for (int64_t row = 0; row < size.heads * size.queries; ++row)
    spell(draft.q, row, size.keys - 1 - (row * 37 % size.keys));
  for (int64_t i = 0; i < draft.v.size(); ++i) {
    // A range such as bf16's is so wide that the weakest key would outweigh the strong one.
    if (draft.v.format().bits() > 8 || draft.v.format().exponent_bits > 5) {
      store(draft.v, i, draft.random.either_sign(random_magnitude(draft.random, -4, 4)));
    } else {
      draft.v.set_code(i, random_finite_code(draft.v.format(), draft.random));
    }
  }
}

// Each key outweighs those before it, so one that should be hidden shows at once.
void rising(Draft& draft) {
  draft.set_scales(8);
  draft.set_levels([](int64_t key) { return static_cast<double>((key % 120) - 60) / 8; });
  draft.set_values();
}

void late_maximum(Draft& draft) {
  draft.set_scales(1);
  draft.set_levels([&](int64_t key) { return key < draft.size.keys - 64 ? -4 : kRises[draft.part] - 4; });
  draft.set_values();
}

// Each weak key has about 2^-11 of the strong one's weight, and thousands of them have more than it.
void strong_among_weak(Draft& draft) {
  const int64_t strong = draft.part == 0 ? 0 : draft.size.keys - 1;
  draft.set_scales(1);
  draft.set_levels([&](int64_t key) { return key == strong ? 4 : -3.625; });
  draft.set_values();
}

// exp of these overflows or vanishes in f32, unless the maximum is taken off first.
void large_logits(Draft& draft) {
  draft.set_scales(16);
  draft.set_levels(
      [&](int64_t) { return (draft.part == 0 ? 7.5 : -7.5) + (draft.random.between(0, 1) / 8.0); });
  draft.set_values();
}

// As a quantizer leaves them, the elements fill their range and the scales take that back. The raw products
// are about a million, beyond f16 and beyond the finite numbers that kernels take for minus infinity.
void large_raw_logits(Draft& draft) {
  draft.set_scales(0x1p-11 / static_cast<double>(draft.size.depth));
  store_each(draft.q, [&] { return draft.part == 0 ? -128 : 128; });
  store_each(draft.k, [&] { return 32 * draft.random.between(2, 7); });
  draft.set_values();
}

void head_scales(Draft& draft) {
  draft.set_scales(1, true);
  draft.set_levels([&](int64_t) { return draft.random.between(-32, 32) / 8.0; });
  draft.set_values();
}

void ordinary_data(Draft& draft) {
  draft.set_scales(1 / std::sqrt(static_cast<double>(draft.size.depth)));
  for (Tensor* tensor : {&draft.q, &draft.k, &draft.v}) {
    store_each(*tensor, [&] { return draft.random.normal(); });
  }
}

void nan_query(Draft& draft) {
  varied(draft);
  store(draft.q, draft.random.below(draft.q.size()), kNan);
}

// In the first key, in the last and in one between, each in a column of its own.
void nan_value(Draft& draft) {
  varied(draft);
  const Sizes& size = draft.size;
  const std::array<int64_t, 3> keys{0, draft.random.below(size.keys), size.keys - 1};
  for (int64_t i = 0; i < std::ssize(keys); ++i)
    store(draft.v, (keys[i] * size.value_depth) + (i * (size.value_depth - 1) / 2), kNan);
}

void padded(Draft& draft) {
  varied(draft);
  draft.problem.pad_all({.row = 16, .matrix = 64});
}

void additive_mask(Draft& draft) {
  varied(draft);
  draft.set_mask(draft.part == 0 ? 1 : draft.size.heads, [&](int64_t, int64_t key) {
    return key != 0 && draft.random.below(4) == 0 ? -kInfinity : draft.random.between(-24, 24) / 8.0;
  });
}

// Rows that see nothing, beside rows that see nothing but their last keys: a running maximum of minus
// infinity.
void hidden_rows(Draft& draft) {
  varied(draft);
  const double hidden = draft.part == 0 ? -kInfinity : -1e9;
  draft.set_mask(1, [&](int64_t query, int64_t key) {
    if (query % 4 == 1) return -kInfinity;
    return query % 2 == 0 && key < draft.size.keys - 1 - query ? hidden : 0;
  });
}

// Every position of Q and K moves a logit, and the logits stay close enough for every key to weigh. Each key
// has its value in few columns, so that one which is lost or misplaced changes those by much.
void every_key(Draft& draft) {
  const Sizes& size = draft.size;
  draft.set_scales(0.75 / std::sqrt(static_cast<double>(size.depth)));
  for (Tensor* tensor : {&draft.q, &draft.k}) {
    const std::array codes{nearest_code(1, tensor->format()), nearest_code(-1, tensor->format())};
    for (int64_t i = 0; i < tensor->size(); ++i) tensor->set_code(i, codes[draft.random.coin() ? 1 : 0]);
  }
  const int64_t stride = std::min(size.keys, size.value_depth);
  for (int64_t row = 0; row < size.kv_heads * size.keys; ++row) {
    const int64_t key = row % size.keys;
    const double weight = key == 0 || key == size.keys - 1 ? 16 : 1;
    for (int64_t column = key % stride; column < size.value_depth; column += stride)
      store(draft.v, (row * size.value_depth) + column, weight * draft.random.between(1, 7));
  }
}

void every_key_masked(Draft& draft) {
  every_key(draft);
  draft.set_mask(draft.size.heads, [&](int64_t query, int64_t key) {
    // Every other query has a window, so that all of its first tiles are hidden.
    const int64_t first = (query + (draft.size.keys / 8)) % 2 == 1 ? draft.size.keys * 7 / 8 : 0;
    if (key < first || (key > first && draft.random.below(8) == 0)) return -kInfinity;
    return draft.random.between(-8, 8) / 8.0;
  });
}

int64_t least_depth(FillAttention* fill, int64_t keys) {
  if (fill == every_key || fill == every_key_masked || fill == ordinary_data) return 1;
  return fill == one_hot ? static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(keys))) : 2;
}

}  // namespace fpconform::attending
