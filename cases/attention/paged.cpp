// Which paged attention cases exist. The generators of attention fill each sequence.

#include "cases/attention/options.h"
#include "cases/attention/pages.h"
#include "cases/family.h"
#include "cases/hazards/crossing.h"
#include "cases/shapes/classes.h"
#include "framework/error.h"

namespace fpconform {
namespace {

using attending::Extra;
using attending::FillAttention;

// They are those of Extra, and then MLA.
constexpr std::array kPagedKinds{"plain", "window", "softcap", "sinks", "lse", "mla"};

enum class Twist : uint8_t {
  none,
  stale_nan,
  shared_pages,
  empty_sequence,
  padded,
  idle_sequences,
  not_causal
};

// The places in a shape.
enum PagedAxis : uint8_t {
  kSequences,
  kQueryHeads,
  kCacheHeads,
  kMostQueries,
  kLongest,
  kHeadDepth,
  kPageSize
};

// In MLA the values are a part of the keys.
void share_scale_of_keys(Problem& problem) {
  if (const Tensor* const scale = problem.find_input("scale_k"))
    std::ranges::copy(scale->bytes(), problem.input("scale_v").bytes().begin());
}

struct PagedMaker {
  const Signature* signature;
  std::string name;  // of the family
  const Format* queries;
  const Format* cache;
  const Format* out;
  attending::Extras extras;
  bool is_mla;
  Fit fit;
  std::optional<attending::SlotScaling> slots;  // that the cache is quantized to once it is filled
  Aim aim;
  FillAttention* fill = nullptr;
  Twist twist = Twist::none;
  int parts = 1;
  double stale = attending::Paging{}.stale;

  // One sequence has the most queries and keys. The others end at, just before and just after a page's end.
  std::vector<attending::Sequence> draw_sequences(const Shape& shape, Random& random, int part) const {
    const int64_t longest = random.below(shape[kSequences]);
    std::vector<attending::Sequence> sequences;
    for (int64_t i = 0; i < shape[kSequences]; ++i) {
      const int64_t any = 1 + random.below(shape[kLongest]);
      const int64_t whole = round_up(any, shape[kPageSize]);
      const int64_t turn = (i + shape[kSequences] - longest) % shape[kSequences];
      const std::array<int64_t, 6> lengths{any, whole + 1, 1, whole, whole - 1, any};
      const int64_t length =
          turn == 0 ? shape[kLongest] : std::clamp<int64_t>(lengths[turn % 6], 1, shape[kLongest]);
      const int64_t most = std::min(length, shape[kMostQueries]);
      const int64_t count = turn == 0 ? most : 1 + random.below(turn % 2 == 0 ? 1 : most);
      attending::Draft draft(
          *queries, *cache,
          {shape[kQueryHeads], shape[kCacheHeads], count, length, shape[kHeadDepth], shape[kHeadDepth]},
          random, part);
      fill(draft);
      sequences.push_back(
          {std::move(draft.problem), twist == Twist::empty_sequence && turn % 3 == 1 ? 0 : length});
    }
    return sequences;
  }

  Problem build(const Shape& shape, Random& random, int part) const {
    const std::vector<attending::Sequence> sequences = draw_sequences(shape, random, part);
    Problem problem = attending::paged(sequences,
                                       {shape[kPageSize], twist == Twist::stale_nan ? kNan : stale,
                                        twist == Twist::shared_pages, shape[kMostQueries] > 1},
                                       random);
    extras.add_inputs(problem, fill, shape[kQueryHeads], shape[kLongest], shape[kPageSize], random);
    if (is_mla) {
      problem.remove_input("v_cache");
      share_scale_of_keys(problem);
    }
    if (slots) attending::scale_slots(problem, *slots, random);
    Shape result = problem.input("q").spec().shape;
    // The last 64 of MLA's 576 positions are only for the keys.
    if (is_mla) result.back() -= result.back() / 9;
    problem.add_out(
        {out, Rounding::nearest_even, out->bits() <= 8 ? Overflow::saturate : Overflow::nonfinite}, result);
    if (extras.has(Extra::lse)) problem.add_output("lse", kF32, {result[0], result[1]});
    if (twist == Twist::idle_sequences) attending::add_idle_sequences(problem);
    if (twist == Twist::not_causal) problem.attributes["causal"] = "none";
    if (twist == Twist::padded) problem.pad_all({.row = 16, .matrix = 64});
    return problem;
  }

  Case at(Shape shape) const {
    shape[kPageSize] = round_up(shape[kPageSize], fit.shapes.n);
    shape[kHeadDepth] =
        fit.extent(*signature, AxisKind::k, shape[kHeadDepth], slots ? *slots->elements : *cache);
    if (slots && slots->block != 0) shape[kHeadDepth] = round_up(shape[kHeadDepth], slots->block);
    const auto build_part = [*this, shape](Random& random, int part) { return build(shape, random, part); };
    return shaped_case(name, aim, paged_space(), shape, build_part, *this, parts);
  }

  std::optional<Case> operator()(const Shape& shape) const {
    if (!paged_space().holds(shape) || shape[kQueryHeads] % shape[kCacheHeads] != 0 ||
        shape[kMostQueries] > shape[kLongest] ||
        shape[kHeadDepth] < std::max<int64_t>(attending::least_depth(fill, shape[kLongest]), is_mla ? 9 : 1))
      return std::nullopt;
    return at(shape);
  }
};

const std::vector<Shape> kMlaShapes{{1, 16, 1, 1, 1, 576, 1},    {3, 16, 1, 1, 70, 576, 64},
                                    {2, 8, 1, 2, 129, 576, 16},  {1, 128, 1, 1, 33, 576, 64},
                                    {1, 2, 1, 1, 1030, 576, 64}, {9, 4, 1, 1, 40, 576, 1}};

const std::vector<Shape> kMlaHazardShapes{{3, 16, 1, 1, 40, 576, 16},
                                          {1, 2, 1, 1, 300, 576, 64},
                                          {1, 4, 1, 3, 150, 576, 128},
                                          {9, 1, 1, 1, 7, 576, 1},
                                          {1, 2, 1, 17, 64, 576, 32}};
const std::vector<Rung> kMlaLadder{{{1, 1, 1, 1, 384, 576, 64}},
                                   {{1, 1, 1, 1, 768, 576, 64}},
                                   {{1, 1, 1, 1, 1536, 576, 64}},
                                   {{1, 1, 1, 1, 3072, 576, 64}},
                                   {{1, 1, 1, 1, 6144, 576, 64}},
                                   {{1, 1, 1, 1, 12288, 576, 64}},
                                   {{1, 1, 1, 1, 32768, 576, 64}, Tier::full},
                                   {{1, 1, 1, 1, 65536, 576, 64}, Tier::full}};
const std::vector<Shape> kLongContexts{{3, 2, 1, 1, 520, 32, 16},   {2, 2, 1, 4, 1030, 32, 16},
                                       {3, 2, 1, 1, 4100, 32, 16},  {2, 1, 1, 33, 4100, 16, 64},
                                       {2, 2, 1, 1, 16400, 16, 16}, {1, 1, 1, 1, 65536, 16, 256}};

attending::SlotScaling parse_slot_scaling(const Family& family) {
  const Format& queries = *family.formats[0];
  SchemeWords words(family.scheme,
                    "plain, window, softcap, sinks, lse, mla, or for scales in each slot token or "
                    "1xC[-FORMAT][-twolevel][-offset]");
  const NamedScales scales = words.take("token") ? NamedScales{{1, kWhole}} : words.take_scales();
  const bool has_offsets = words.take("offset");
  words.finish();
  if (scales.block.rows != 1)
    throw UsageError("a block of a cache's scales lies within one token, so it has one row");
  require_format(queries.bits() == 16, "Q", queries, "a float of 16 bits beside scales in each slot");
  require_element("CACHE", *family.formats[1]);
  const Format* const usual = has_offsets ? &queries : &kF32;
  const Format* const format = scales.format == nullptr ? usual : scales.format;
  if (has_offsets) require_signed_float("the type of the scales and offsets", *format);
  return {family.formats[1], format, scales.block.columns, has_offsets, scales.is_two_level};
}

PagedMaker parse_paged(const Signature& signature, const Family& family, const Fit& fit) {
  const Formats& formats = family.formats;
  require_ordinary_range("Q", *formats[0]);
  require_ordinary_range("OUT", *formats[2]);
  const auto* const kind = std::ranges::find(kPagedKinds, family.scheme);
  if (kind == kPagedKinds.end())
    return {
        &signature, family.name, formats[0], &kE4m3, formats[2], {}, false, fit, parse_slot_scaling(family)};
  require_ordinary_range("a CACHE without scales in each slot", *formats[1]);
  const bool is_mla = family.scheme == "mla";
  const Extra extra = is_mla ? Extra::none : static_cast<Extra>(kind - kPagedKinds.begin());
  return {&signature, family.name, formats[0], formats[1], formats[2], {extra}, is_mla, fit};
}

// Takes the generator of the family's `shapes`.
void add_paged_hazards(const Family& family, PagedMaker maker, CaseList& cases) {
  const Detail detail = family.is_most_used() ? Detail::fine : Detail::coarse;
  const Detail of_classes = maker.extras.first == Extra::none ? detail : Detail::coarse;
  hazards::add_size_cases(family, detail, maker, maker.is_mla ? kMlaShapes : paged_shapes(of_classes),
                          maker.is_mla ? kMlaLadder : ladders_of(paged_space()), cases);

  const auto varied = [&](Twist twist, const attending::Extras& extras) {
    PagedMaker other = maker;
    other.twist = twist;
    other.extras = extras;
    // A large one would leave the keys no room to grow.
    other.stale = 1;
    return other;
  };
  const bool has_scale_of_keys = maker.cache->bits() <= 8 && (!maker.slots || maker.slots->is_two_level);
  hazards::Subject subject{.signature = maker.signature,
                           .steps = hazards::Steps::softmax,
                           .left = maker.queries,
                           .out = maker.out,
                           .scale_count = 1 + (maker.queries->bits() <= 8 ? 1 : 0) +
                                          (has_scale_of_keys ? 1 : 0) + (maker.slots ? 1 : 0),
                           .has_logit_addends = maker.extras.has(Extra::sinks),
                           .shapes = maker.is_mla ? kMlaHazardShapes : hazard_shapes(paged_space()),
                           .longest = maker.is_mla ? Shape{} : Shape{1, 1, 1, 1, kPastF16, 16, 16},
                           .poison_unread = attending::poison_unread_slots};
  for (const auto& [name, twist] : {std::pair{"", Twist::none},
                                    {"shared-pages", Twist::shared_pages},
                                    {"empty-sequences", Twist::empty_sequence},
                                    {"idle-sequences", Twist::idle_sequences},
                                    {"no-causality", Twist::not_causal}})
    subject.options.push_back({name, varied(twist, maker.extras)});
  for (const auto& [name, extras] : maker.extras.variations())
    subject.options.push_back({name, varied(Twist::none, extras)});
  if (maker.is_mla) {
    subject.options.push_back({"lse", varied(Twist::none, {Extra::lse})});
    subject.settle = share_scale_of_keys;
  }
  for (const attending::SoftmaxGenerator& generator : attending::softmax_generators()) {
    PagedMaker own = maker;
    own.aim = generator.aim.at_least(family.least_tier);
    own.fill = generator.fill;
    own.parts = generator.parts;
    subject.own_generators.emplace_back(own);
  }
  hazards::add_cases(family, detail, std::move(subject), cases);

  if (!maker.extras.has(Extra::window)) return;
  maker.aim.name = "size-short-window";
  maker.aim.hunts = "splits or tiles before a window, which hold no key";
  maker.extras.window_length = attending::WindowLength::few_keys;
  hazards::add_size_cases(family, detail, maker, kLongContexts, {}, cases);
}

void add_paged_family(const Signature& signature, const Family& named, const Fit& fit, CaseList& cases) {
  using enum Tier;
  using namespace attending;
  const PagedMaker family = parse_paged(signature, named, fit);
  const bool is_mla = family.is_mla;
  const auto maker_of = [&](const Aim& aim, FillAttention* fill, Twist twist = Twist::none, int parts = 1) {
    PagedMaker maker = family;
    maker.aim = aim.at_least(named.least_tier);
    maker.fill = fill;
    maker.twist = twist;
    maker.parts = parts;
    return maker;
  };
  // For one query in each sequence, and for several.
  const auto add = [&](const PagedMaker& maker, int64_t sequences, int64_t longest) {
    for (const int64_t queries : {1, 5})
      cases.push_back(maker.at({sequences, 4, is_mla ? 1 : 2, queries,
                                is_mla ? std::min<int64_t>(longest, 70) : longest, is_mla ? 576 : 64, 16}));
  };
  add(maker_of({"stale-nan", smoke, "a slot outside the sequence that is read, and multiplied by 0"},
               every_key, Twist::stale_nan),
      5, 75);
  add(maker_of(
          {"shared-pages", smoke, "a page that is taken for one sequence's own, or for the next in memory"},
          every_key, Twist::shared_pages),
      4, 100);
  add(maker_of(ordinary_aim(standard), ordinary_data), 2, 90);
  add(maker_of({"large-logits", standard, "a maximum that is not taken off, or starts at 0"}, large_logits,
               Twist::none, 2),
      2, 70);
  add(maker_of({"empty-sequences", standard, "a sequence without keys that spoils the others"}, every_key,
               Twist::empty_sequence),
      5, 40);
  if (family.extras.first == Extra::none && !family.slots) {
    add(maker_of({"one-hot", smoke, "a wrong page, slot or head, or a misread code of V"}, one_hot), 3, 130);
    add(maker_of({"rising", standard, "a query that sees a later key, or misses its own"}, rising), 3, 60);
    add(maker_of({"late-maximum", standard, "sums that are not rescaled when the maximum rises", true},
                 late_maximum, Twist::none, kRises.size()),
        1, 384);
    add(maker_of({"padded-strides", standard, "a strided view taken for dense"}, every_key, Twist::padded), 2,
        45);
    if (family.cache->bits() <= 8)
      add(maker_of({"head-scales", standard, "a scale that is dropped, or is another head's"}, head_scales),
          2, 48);
  }
  add_paged_hazards(named, maker_of(shapes_aim(), every_key), cases);
}

std::vector<ListedFamily> listed_paged_attentions() {
  std::vector<ListedFamily> listed;
  constexpr std::array<std::pair<const Format*, const Format*>, 8> kFormats{{{&kBf16, &kE4m3},
                                                                             {&kBf16, &kBf16},
                                                                             {&kE4m3, &kE4m3},
                                                                             {&kF16, &kF16},
                                                                             {&kF16, &kE4m3},
                                                                             {&kBf16, &kE5m2},
                                                                             {&kBf16, &kE4m3Fnuz},
                                                                             {&kE4m3Fnuz, &kE4m3Fnuz}}};
  for (size_t i = 0; i < kFormats.size(); ++i) {
    for (size_t kind = 0; kind < kPagedKinds.size(); ++kind) {
      // The first three are served with every option.
      const Tier tier = kind == 0 || i < 3 ? Tier::standard : Tier::full;
      const auto [queries, cache] = kFormats[i];
      listed.push_back({{queries, cache, queries == &kF16 ? &kF16 : &kBf16},
                        kPagedKinds[kind],
                        i == 0 ? Tier::smoke : tier});
    }
  }
  for (const auto& [cache, scheme] :
       {std::pair{&kE4m3, "token"}, {&kI8, "token"}, {&kE2m1, "nvfp4"}, {&kU4, "1x32-offset"}})
    listed.push_back({{&kBf16, cache, &kBf16}, scheme, Tier::standard});
  return listed;
}

std::vector<std::string> usual_pagings(const Formats& formats) {
  const Format& cache = *formats[1];
  if (cache.is_whole()) return {cache.sign_bits == 0 ? "1x32-offset" : "token"};
  if (cache.is_integer() || cache.bits() < 8) return {"mx32"};
  return {kPagedKinds.begin(), kPagedKinds.end()};
}

}  // namespace

void add_paged_attention_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  static const FamilyRule rule{"Q-CACHE-OUT", listed_paged_attentions(), usual_pagings, add_paged_family};
  add_families(signature, rule, fit, cases);
}

}  // namespace fpconform
