// Which attention cases exist.

#include "references/attention/attention.h"

#include <fmt/format.h>

#include "cases/attention/options.h"
#include "cases/family.h"
#include "cases/hazards/crossing.h"
#include "cases/shapes/classes.h"

namespace fpconform {
namespace {

using namespace attending;

constexpr std::array<std::string_view, 4> kMaskKinds{"plain", "causal", "causal-end", "masked"};
// A * selects none of these, since few kernels without pages have them.
constexpr std::span<const std::string_view> kExtraKinds = std::span(kExtraNames).subspan(1);

struct AttentionMaker {
  const Signature* signature;
  const Format* format;
  const Format* out;
  std::string_view kind;
  Aim aim;
  void (*fill)(Draft&);
  int parts;
  Fit fit;
  Causal causal = Causal::none;
  Extras extras;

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
      draft.problem.attributes["causal"] = name_of(causal);
      draft.problem.add_out(
          {out, Rounding::nearest_even, out->bits() <= 8 ? Overflow::saturate : Overflow::nonfinite},
          {shape[0], shape[2], shape.back()});
      fill(draft);
      extras.add_inputs(draft.problem, fill, shape[0], shape[3], 64, random);
      if (extras.has(Extra::lse)) draft.problem.add_output("lse", kF32, {shape[0], shape[2], 1});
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

AttentionMaker parse_attention(const Signature& signature, const Family& family, const Fit& fit) {
  require_ordinary_range("IN", *family.formats[0]);
  require_ordinary_range("OUT", *family.formats[1]);
  std::vector<std::string> schemes(kMaskKinds.begin(), kMaskKinds.end());
  schemes.insert(schemes.end(), kExtraKinds.begin(), kExtraKinds.end());
  const size_t index = parse_choice("scheme", family.scheme, schemes);
  const bool has_extra = index >= kMaskKinds.size();
  const std::string_view kind = has_extra ? kExtraKinds[index - kMaskKinds.size()] : kMaskKinds[index];
  AttentionMaker maker{&signature,
                       family.formats[0],
                       family.formats[1],
                       kind,
                       shapes_aim().at_least(family.least_tier),
                       kind == "masked" ? every_key_masked : every_key,
                       1,
                       fit};
  if (has_extra) maker.extras.first = static_cast<Extra>(index - kMaskKinds.size() + 1);
  if (kind == "causal") maker.causal = Causal::top_left;
  if (kind == "causal-end" || kind == "window") maker.causal = Causal::bottom_right;
  return maker;
}

AttentionMaker with_generator(AttentionMaker maker, const Aim& aim, FillAttention* fill, int parts) {
  maker.aim = aim;
  maker.fill = fill;
  maker.parts = parts;
  return maker;
}

// Takes the generator of the family's `shapes`.
void add_attention_hazards(const AttentionMaker& maker, const Family& family, CaseList& cases) {
  const Detail detail = family.is_most_used() ? Detail::fine : Detail::coarse;
  const bool is_masked = maker.kind == "masked";
  hazards::add_size_cases(family, detail, maker, attention_shapes(is_masked ? Detail::coarse : detail),
                          ladders_of(attention_space()), cases);
  if (detail == Detail::fine && maker.kind == "plain") add_at_shapes(maker, widest_attention_shapes(), cases);
  if (detail == Detail::fine && is_masked) add_at_shapes(maker, widest_mask_shapes(), cases);

  hazards::Subject subject{.signature = maker.signature,
                           .steps = hazards::Steps::softmax,
                           .left = maker.format,
                           .out = maker.out,
                           .scale_count = maker.format->bits() > 8 ? 1 : 3,
                           .has_logit_addends = is_masked || maker.extras.has(Extra::sinks),
                           .options = {{"", maker}},
                           .shapes = hazard_shapes(attention_space()),
                           .longest = {1, 1, 1, kPastF16, 16},
                           .own_generators = hazards::generators_named(
                               family, {"head-scales", "nan-value", "additive", "hidden-rows"}, cases)};
  for (const auto& [name, extras] : maker.extras.variations()) {
    AttentionMaker other = maker;
    other.extras = extras;
    subject.options.push_back({name, other});
  }
  if (maker.extras.first != Extra::none) {
    AttentionMaker other = maker;
    other.causal = maker.causal == Causal::none ? Causal::bottom_right : Causal::none;
    subject.options.push_back({other.causal == Causal::none ? "no-causality" : "causality", other});
  }
  for (const auto& [aim, fill, parts] :
       is_masked ? std::span<const SoftmaxGenerator>() : softmax_generators())
    subject.own_generators.emplace_back(with_generator(maker, aim.at_least(family.least_tier), fill, parts));
  hazards::add_cases(family, detail, std::move(subject), cases);
}

void add_attention_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases) {
  const AttentionMaker common = parse_attention(signature, family, fit);
  const auto add = [&](std::string_view kind, const Aim& aim, FillAttention* fill, const Shape& shape,
                       int parts = 1) {
    if (kind != common.kind || (!common.format->has_nan() && (fill == nan_query || fill == nan_value)))
      return;
    cases.push_back(with_generator(common, aim.at_least(family.least_tier), fill, parts).at(shape));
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
  for (const std::string_view kind : kExtraKinds) {
    add(kind, ordinary_aim(smoke), ordinary_data, {2, 2, 32, 64, 64});
    add(kind, {"rising", smoke, kDiagonal}, rising, {2, 1, 24, 70, 64});
    add(kind, {"large-logits", standard, "a maximum that is not taken off, or starts at 0"}, large_logits,
        {1, 1, 4, 160, 64}, 2);
  }
  add_attention_hazards(common, family, cases);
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
