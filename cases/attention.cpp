// Attention. Random inputs spread the weight over many keys and hide most faults, so these cases set the
// logits.

#include "references/attention/attention.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "cases/case.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/space.h"
#include "cases/values.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

struct Sizes {
  int64_t heads;
  int64_t kv_heads;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
};

class Draft {
 public:
  Draft(const Format& format, const Sizes& sizes, Random& draws, int number)
      : size(sizes),
        random(draws),
        part(number),
        q(problem.add_input("q", format, {size.heads, size.queries, size.depth})),
        k(problem.add_input("k", format, {size.kv_heads, size.keys, size.depth})),
        v(problem.add_input("v", format, {size.kv_heads, size.keys, size.value_depth})) {}

  // Scales that all differ from 1 and from each other. A raw product of 1 is a logit of `factor`.
  void set_scales(double factor, bool by_head = false) {
    for (const auto& [name, heads, usual] : {std::tuple{"scale_q", size.heads, 0.375},
                                             {"scale_k", size.kv_heads, 1.75},
                                             {"scale_v", size.kv_heads, 0.75}}) {
      Tensor& scale = problem.add_input(name, kF32, {by_head ? heads : 1, 1, 1});
      for (int64_t head = 0; head < scale.size(); ++head)
        store(scale, head, usual * (1 + (0.25 * static_cast<double>(head))));
    }
    store(problem.add_input("alpha", kF32, {1}), 0, factor / (0.375 * 1.75));
  }

  // Gives every query the raw product level(key), in eighths from -8 to 8. The other positions hold numbers
  // that meet zeros.
  template <class Level>
  void set_levels(Level level) {
    const int64_t coarse = random.below(size.depth / 2);
    const int64_t fine = size.depth - 1 - coarse;
    for (int64_t i = 0; i < q.size(); ++i) {
      const int64_t d = i % size.depth;
      double value = d % 2 == 0 ? random.between(-2, 2) : 0;
      if (d == coarse || d == fine) value = d == coarse ? 1 : 0.125;
      store(q, i, value);
    }
    for (int64_t row = 0; row < size.kv_heads * size.keys; ++row) {
      const double wanted = level(row % size.keys);
      for (int64_t d = 1; d < size.depth; d += 2) store(k, (row * size.depth) + d, random.between(-2, 2));
      store(k, (row * size.depth) + coarse, std::round(wanted));
      store(k, (row * size.depth) + fine, std::round(8 * (wanted - std::round(wanted))));
    }
  }

  // Even columns are all ones, so their outputs must be the scale, whatever the weights. The others tell keys
  // apart.
  void set_values() {
    for (int64_t i = 0; i < v.size(); ++i)
      store(v, i, i % size.value_depth % 2 == 0 ? 1 : random.between(-3, 8));
  }

  template <class Value>
  void set_mask(int64_t heads, Value value) {
    Tensor& mask = problem.add_input("mask", kF32, {heads, size.queries, size.keys});
    for (int64_t i = 0; i < mask.size(); ++i)
      store(mask, i, value(i / size.keys % size.queries, i % size.keys));
  }

  Problem problem{.op = "attention"};
  Sizes size;
  Random& random;
  int part;
  Tensor& q;
  Tensor& k;
  Tensor& v;
};

void varied(Draft& draft) {
  draft.set_scales(1);
  draft.set_levels([&](int64_t) { return draft.random.between(-16, 16) / 8.0; });
  draft.set_values();
}

void all_ones(Draft& draft) {
  varied(draft);
  for (int64_t i = 0; i < draft.v.size(); ++i) store(draft.v, i, 1);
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
  for (int64_t i = 0; i < draft.v.size(); ++i)
    draft.v.set_code(i, random_finite_code(draft.v.format(), draft.random));
}

// Each key outweighs those before it, so one that should be hidden shows at once.
void rising(Draft& draft) {
  draft.set_scales(8);
  draft.set_levels([](int64_t key) { return static_cast<double>((key % 120) - 60) / 8; });
  draft.set_values();
}

constexpr std::array kRises{0.625, 1.25, 2.0, 2.625, 4.0, 8.0};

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
  for (int64_t i = 0; i < draft.q.size(); ++i) store(draft.q, i, draft.part == 0 ? -128 : 128);
  for (int64_t i = 0; i < draft.k.size(); ++i) store(draft.k, i, 32 * draft.random.between(2, 7));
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
    for (int64_t i = 0; i < tensor->size(); ++i) store(*tensor, i, draft.random.normal());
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

struct AttentionMaker {
  const Signature* signature;
  const Format* format;
  const Format* out;
  std::string_view kind;
  Aim aim;
  void (*fill)(Draft&);
  int parts;
  Fit fit;

  Case at(Shape shape) const {
    shape[2] = fit.extent(*signature, AxisKind::m, shape[2], *format);
    shape[3] = fit.extent(*signature, AxisKind::n, shape[3], *format);
    for (int64_t& depth : std::span(shape).subspan(4))
      depth = fit.extent(*signature, AxisKind::k, depth, *format);
    // V's depth shows only if it is its own.
    if (shape.back() == shape[4]) shape.resize(5);
    const auto build = [*this, shape](Random& random, int part) {
      Draft draft(*format, {shape[0], shape[1], shape[2], shape[3], shape[4], shape.back()}, random, part);
      Causal causal = kind == "causal" ? Causal::top_left : Causal::none;
      if (kind == "causal-end") causal = Causal::bottom_right;
      draft.problem.attributes["causal"] = name_of(causal);
      draft.problem.add_out(
          {out, Rounding::nearest_even, out->bits() == 8 ? Overflow::saturate : Overflow::nonfinite},
          {shape[0], shape[2], shape.back()});
      fill(draft);
      return std::move(draft.problem);
    };
    return {.id = fmt::format("attention/{}-{}/{}/{}/{}", format->name, out->name, kind, aim.name,
                              shape_text(shape)),
            .aim = aim,
            .build = build,
            .parts = parts,
            .launches = launches_for(aim),
            .space = &attention_space(),
            .shape = shape,
            .resize = *this};
  }

  std::optional<Case> operator()(const Shape& shape) const {
    if (!attention_space().holds(shape) || shape[0] % shape[1] != 0) return std::nullopt;
    // The others set logits through two positions, or spell a key's number.
    const bool takes_any_depth = aim.name == kShapes || fill == ordinary_data;
    const int64_t least_depth = fill == one_hot ? std::bit_width(static_cast<uint64_t>(shape[3])) : 2;
    return takes_any_depth || shape[4] >= least_depth ? std::optional(at(shape)) : std::nullopt;
  }
};

void add_every_shape(AttentionMaker maker, Tier least_tier, CaseList& cases) {
  const Detail detail = least_tier == Tier::smoke ? Detail::fine : Detail::coarse;
  for (const std::string_view kind : {"plain", "causal", "causal-end"}) {
    maker.kind = kind;
    add_at_shapes(maker, attention_shapes(detail), least_tier, cases);
  }
  maker.kind = "plain";
  if (detail == Detail::fine) add_at_shapes(maker, widest_attention_shapes(), least_tier, cases);
  maker.kind = "masked";
  maker.fill = every_key_masked;
  add_at_shapes(maker, attention_shapes(Detail::coarse), least_tier, cases);
  if (detail == Detail::fine) add_at_shapes(maker, widest_mask_shapes(), least_tier, cases);
}

void add_setup(const Signature& signature, const Format& format, const Format& out, Tier least_tier,
               const Fit& fit, CaseList& cases) {
  const auto add = [&](std::string_view kind, Aim aim, void (*fill)(Draft&), const Shape& shape,
                       int parts = 1) {
    aim.tier = std::max(aim.tier, least_tier);
    cases.push_back(AttentionMaker{&signature, &format, &out, kind, aim, fill, parts, fit}.at(shape));
  };
  using enum Tier;
  add("plain", {"ones", smoke, "weights that do not add up to 1"}, all_ones, {2, 2, 16, 320, 64});
  for (const int64_t keys : {200, 256, 1500})
    add("plain",
        {"uniform", keys == 200 ? smoke : standard,
         "probabilities that are rounded after they are normalized"},
        uniform, {1, 1, 4, keys, 64});
  add("plain", {"one-hot", smoke, "a wrong key, head or position, or a misread code of V"}, one_hot,
      {2, 2, 64, 128, 64});
  add("plain",
      {"late-maximum", smoke,
       "probabilities that clip, or sums that are not rescaled, when the maximum rises", true},
      late_maximum, {1, 1, 4, 384, 64}, kRises.size());
  for (const int64_t keys : {512, 4096})
    add("plain", {"strong-among-weak", smoke, "small probabilities that vanish but stay in the divisor"},
        strong_among_weak, {1, 1, 2, keys, 32}, 2);
  add("plain", {"long-sum", standard, "a narrow running sum that is never promoted"}, uniform,
      {1, 1, 2, 16384, 32});
  add("plain", {"large-logits", standard, "a maximum that is not taken off, or starts at 0"}, large_logits,
      {1, 1, 4, 160, 64}, 2);
  add("plain", {"head-scales", smoke, "a scale that is dropped, or is another head's"}, head_scales,
      {4, 4, 8, 48, 64});
  for (const int64_t kv_heads : {1, 2})
    add("plain",
        {"grouped-heads", kv_heads == 2 ? smoke : standard,
         "a query head that meets the wrong keys and values"},
        one_hot, {6, kv_heads, 8, 48, 64});
  add("plain", {"random", standard, "errors on ordinary data"}, ordinary_data, {2, 2, 32, 64, 64});
  add("plain", {"nonfinite", standard, "a NaN that is lost, or spreads to other rows"}, nan_query,
      {1, 1, 16, 48, 64});
  add("plain", {"nan-value", standard, "a NaN in V that is lost, or spreads to other columns"}, nan_value,
      {1, 1, 16, 48, 64});
  add("plain", {"padded-strides", standard, "a strided view taken for dense"}, padded, {2, 2, 19, 45, 64});
  for (const Shape& size : {Shape{1, 1, 1, 1, 64},
                            {2, 2, 1, 257, 128},
                            {1, 1, 17, 33, 32},
                            {1, 1, 65, 127, 80},
                            {1, 1, 130, 63, 64}}) {
    add("plain",
        {"ragged", size[2] == 17 ? smoke : standard,
         "a partial tile of keys that is dropped, or whose padding counts"},
        uniform, size);
    add("plain", {"ragged-one-hot", standard, "a partial tile that is dropped or overrun"}, one_hot, size);
  }
  constexpr std::string_view kDiagonal = "a diagonal that is off by one, or aligned to the wrong corner";
  add("causal", {"rising", smoke, kDiagonal}, rising, {1, 1, 100, 100, 32});
  add("causal", {"rising", standard, kDiagonal}, rising, {2, 1, 24, 70, 64});
  add("causal", {"uniform", standard, "a tile of keys that is wrongly skipped"}, uniform,
      {1, 1, 272, 272, 32});
  add("causal-end", {"rising", smoke, kDiagonal}, rising, {2, 1, 24, 70, 64});
  add("causal-end", {"rising", standard, kDiagonal}, rising, {1, 1, 40, 24, 64});
  add("masked", {"additive", smoke, "a mask that is dropped, scaled or another head's"}, additive_mask,
      {2, 2, 16, 80, 64}, 2);
  add("masked", {"hidden-rows", smoke, "NaN from a tile or a row in which every key is hidden", true},
      hidden_rows, {1, 1, 16, 320, 32}, 2);
  add("plain", {"head-scales", standard, "a scale of another head, or of another group"}, head_scales,
      {6, 2, 1, 48, 64});
  for (const char* kind : {"plain", "causal"})
    add(kind, {"large-raw-logits", standard, "unscaled products held in f16, or a finite minus infinity"},
        large_raw_logits, {1, 1, 8, 72, 64}, 2);
  add("masked", {"hidden-rows", standard, "NaN from a split in which every key is hidden", true}, hidden_rows,
      {1, 1, 3, 4200, 16}, 2);
  add_every_shape({&signature,
                   &format,
                   &out,
                   "",
                   {kShapes, standard, "a code path that is wrong at some shapes"},
                   every_key,
                   1,
                   fit},
                  least_tier, cases);
}

}  // namespace

void add_attention_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  for (const Format* format : kFp8Formats) {
    for (const Format* out : {&kBf16, &kF32, &kF16, format}) {
      Tier tier = format == &kE4m3 || out == &kBf16 ? Tier::standard : Tier::full;
      if (format == &kE4m3 && out == &kBf16) tier = Tier::smoke;
      if (cases.may_want(fmt::format("attention/{}-{}/", format->name, out->name)))
        add_setup(signature, *format, *out, tier, fit, cases);
    }
  }
}

}  // namespace fpconform
