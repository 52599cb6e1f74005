// Which attention cases exist.

#include "references/attention/attention.h"

#include <fmt/format.h>

#include "cases/attention/draft.h"
#include "cases/family.h"
#include "cases/shapes/classes.h"

namespace fpconform {
namespace {

using namespace attending;

constexpr std::array<std::string_view, 4> kMaskKinds{"plain", "causal", "causal-end", "masked"};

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
      Draft draft(*format, *format, {shape[0], shape[1], shape[2], shape[3], shape[4], shape.back()}, random,
                  part);
      Causal causal = kind == "causal" ? Causal::top_left : Causal::none;
      if (kind == "causal-end") causal = Causal::bottom_right;
      draft.problem.attributes["causal"] = name_of(causal);
      draft.problem.add_out(
          {out, Rounding::nearest_even, out->bits() <= 8 ? Overflow::saturate : Overflow::nonfinite},
          {shape[0], shape[2], shape.back()});
      fill(draft);
      return std::move(draft.problem);
    };
    return shaped_case(fmt::format("attention/{}-{}/{}", format->name, out->name, kind), aim,
                       attention_space(), shape, build, *this, parts);
  }

  std::optional<Case> operator()(const Shape& shape) const {
    if (!attention_space().holds(shape) || shape[0] % shape[1] != 0) return std::nullopt;
    return shape[4] >= least_depth(fill, shape[3]) ? std::optional(at(shape)) : std::nullopt;
  }
};

void add_every_shape(AttentionMaker maker, const Family& family, CaseList& cases) {
  const Detail detail = family.is_most_used() ? Detail::fine : Detail::coarse;
  const bool is_masked = maker.kind == "masked";
  if (is_masked) maker.fill = every_key_masked;
  add_at_shapes(maker, attention_shapes(is_masked ? Detail::coarse : detail), cases, family.least_tier);
  if (detail == Detail::coarse) return;
  if (maker.kind == "plain") add_at_shapes(maker, widest_attention_shapes(), cases);
  if (is_masked) add_at_shapes(maker, widest_mask_shapes(), cases);
}

void add_attention_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases) {
  const Format& format = *family.formats[0];
  const Format& out = *family.formats[1];
  require_ordinary_range("IN", format);
  require_ordinary_range("OUT", out);
  const std::string_view wanted =
      kMaskKinds[parse_choice("scheme", family.scheme, {kMaskKinds.begin(), kMaskKinds.end()})];
  const auto add = [&](std::string_view kind, const Aim& aim, FillAttention* fill, const Shape& shape,
                       int parts = 1) {
    if (kind != wanted || (!format.has_nan() && (fill == nan_query || fill == nan_value))) return;
    const AttentionMaker maker{&signature, &format, &out, kind, aim.at_least(family.least_tier),
                               fill,       parts,   fit};
    cases.push_back(maker.at(shape));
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
  add("plain", ordinary_aim(standard), ordinary_data, {2, 2, 32, 64, 64});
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
  add_every_shape({&signature, &format, &out, wanted, shapes_aim(), every_key, 1, fit}, family, cases);
}

std::vector<ListedFamily> listed_attentions() {
  std::vector<ListedFamily> listed;
  const auto add = [&](const Format* format, const Format* out, Tier tier) {
    for (const std::string_view kind : kMaskKinds) listed.push_back({{format, out}, kind, tier});
  };
  for (const Format* format : kFp8Formats) {
    for (const Format* out : {&kBf16, &kF32, &kF16, format}) {
      const Tier tier = format == &kE4m3 || out == &kBf16 ? Tier::standard : Tier::full;
      add(format, out, format == &kE4m3 && out == &kBf16 ? Tier::smoke : tier);
    }
  }
  for (const Format* format : {&kBf16, &kF16}) add(format, format, Tier::standard);
  return listed;
}

std::vector<std::string> every_mask_kind(const Formats& /*formats*/) {
  return {kMaskKinds.begin(), kMaskKinds.end()};
}

}  // namespace

void add_attention_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  static const FamilyRule rule{"IN-OUT", listed_attentions(), every_mask_kind, add_attention_family};
  add_families(signature, rule, fit, cases);
}

}  // namespace fpconform
