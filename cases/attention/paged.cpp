// Which paged attention cases exist. The generators of attention fill each sequence.

#include "cases/attention/pages.h"
#include "cases/family.h"
#include "cases/shapes/classes.h"
#include "framework/error.h"

namespace fpconform {
namespace {

using attending::FillAttention;

enum class PagedKind : uint8_t { plain, window, softcap, sinks, lse, mla };
constexpr std::array kPagedKinds{"plain", "window", "softcap", "sinks", "lse", "mla"};

enum class Twist : uint8_t { none, stale_nan, shared_pages, empty_sequence, padded };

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

struct PagedMaker {
  const Signature* signature;
  std::string name;  // of the family
  const Format* queries;
  const Format* cache;
  const Format* out;
  PagedKind kind;
  Fit fit;
  std::optional<attending::SlotScaling> slots;  // that the cache is quantized to once it is filled
  Aim aim;
  FillAttention* fill = nullptr;
  Twist twist = Twist::none;
  int parts = 1;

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

  void add_option(Problem& problem, const Shape& shape, Random& random) const {
    const int64_t quarter = shape[kLongest] / 4;
    if (kind == PagedKind::window)
      store(problem.add_input("window", kI32, {1}), 0,
            static_cast<double>(1 + quarter + random.below(1 + quarter)));
    // A cap shows only where the logits reach it.
    if (kind == PagedKind::softcap)
      store(problem.add_input("softcap", kF32, {1}), 0, fill == attending::large_logits ? 50 : 1.5);
    if (kind == PagedKind::sinks) {
      Tensor& sinks = problem.add_input("sinks", kF32, {shape[kQueryHeads]});
      const int like_all_keys = std::ilogb(static_cast<double>(shape[kLongest])) * 2 / 3;
      for (int64_t head = 0; head < sinks.size(); ++head)
        store(sinks, head, like_all_keys + (random.between(-12, 8) / 4.0));
    }
    if (kind != PagedKind::mla) return;
    problem.remove_input("v_cache");
    if (const Tensor* const scale = problem.find_input("scale_k"))
      std::ranges::copy(scale->bytes(), problem.input("scale_v").bytes().begin());
  }

  Problem build(const Shape& shape, Random& random, int part) const {
    const std::vector<attending::Sequence> sequences = draw_sequences(shape, random, part);
    Problem problem = attending::paged(
        sequences,
        {shape[kPageSize], twist == Twist::stale_nan, twist == Twist::shared_pages, shape[kMostQueries] > 1},
        random);
    add_option(problem, shape, random);
    if (slots) attending::scale_slots(problem, *slots, random);
    Shape result = problem.input("q").spec().shape;
    // The last 64 of MLA's 576 positions are only for the keys.
    if (kind == PagedKind::mla) result.back() -= result.back() / 9;
    problem.add_out(
        {out, Rounding::nearest_even, out->bits() <= 8 ? Overflow::saturate : Overflow::nonfinite}, result);
    if (kind == PagedKind::lse) problem.add_output("lse", kF32, {result[0], result[1]});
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
        shape[kHeadDepth] <
            std::max<int64_t>(attending::least_depth(fill, shape[kLongest]), kind == PagedKind::mla ? 9 : 1))
      return std::nullopt;
    return at(shape);
  }
};

const std::vector<Shape> kMlaShapes{{1, 16, 1, 1, 1, 576, 1},    {3, 16, 1, 1, 70, 576, 64},
                                    {2, 8, 1, 2, 129, 576, 16},  {1, 128, 1, 1, 33, 576, 64},
                                    {1, 2, 1, 1, 1030, 576, 64}, {9, 4, 1, 1, 40, 576, 1}};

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
    return {&signature, family.name,      formats[0], &kE4m3,
            formats[2], PagedKind::plain, fit,        parse_slot_scaling(family)};
  require_ordinary_range("a CACHE without scales in each slot", *formats[1]);
  return {&signature, family.name, formats[0],
          formats[1], formats[2],  static_cast<PagedKind>(kind - kPagedKinds.begin()),
          fit};
}

void add_paged_family(const Signature& signature, const Family& named, const Fit& fit, CaseList& cases) {
  using enum Tier;
  using namespace attending;
  const PagedMaker family = parse_paged(signature, named, fit);
  const bool is_mla = family.kind == PagedKind::mla;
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
  if ((family.kind == PagedKind::plain && !family.slots) || is_mla) {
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
  const Detail detail =
      named.is_most_used() && family.kind == PagedKind::plain ? Detail::fine : Detail::coarse;
  add_at_shapes(maker_of(shapes_aim(), every_key), is_mla ? kMlaShapes : paged_shapes(detail), cases);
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
