// Which grouped matmul cases exist. The generators of a matmul fill their operands.

#include <fmt/format.h>

#include <numeric>

#include "cases/grouped/groupings.h"
#include "cases/hazards/crossing.h"
#include "cases/matmul/maker.h"
#include "cases/matmul/setups.h"
#include "cases/shapes/classes.h"
#include "framework/error.h"

namespace fpconform {
namespace {

constexpr std::array kGroupingSuffixes{"", "-masked", "-listed", "-routed", "-summed", "-along-k"};

struct GroupedMaker {
  const Signature* signature;
  MatmulSetup setup;
  Grouping grouping;
  Fit fit;
  Aim aim;
  Fill* fill = nullptr;
  Deal deal = Deal::ragged;
  void (*afterwards)(Problem& problem, Random& random) = nullptr;

  bool is_top_k() const { return grouping == Grouping::routed || grouping == Grouping::summed; }
  std::string family() const {
    return "grouped-matmul/" + family_of(setup) + kGroupingSuffixes[static_cast<size_t>(grouping)];
  }
  const Space& space() const {
    if (is_top_k()) return routed_space();
    return grouping == Grouping::masked || grouping == Grouping::along_k ? masked_space() : grouped_space();
  }

  // Takes GxMxNxK.
  Shape in_own_form(Shape shape) const {
    if (is_top_k()) shape.insert(shape.begin(), std::min<int64_t>(shape[0], 2));
    // Padding between the groups needs a multiple that they start at.
    if (grouping == Grouping::listed) shape.insert(shape.begin(), 8);
    // Each group has all these rows.
    if (&space() == &masked_space()) shape[1] = std::min<int64_t>(shape[1], shape[0] > 8 ? 6 : 45);
    return shape;
  }

  // A kernel's multiple of M is that of each group, and with groups along K its multiple of K is.
  int64_t fitted_multiple(int64_t wanted) const {
    if (is_top_k()) return wanted;
    if (grouping == Grouping::masked) return 1;
    const Dimensions least = fitted_size(*signature, {1, 1, 1}, setup, fit);
    if (grouping != Grouping::along_k) return std::lcm(wanted, least.m);
    return std::lcm(std::lcm(wanted, least.k),
                    setup.scaling->varies_along_k() ? setup.scaling->b.columns : 1);
  }

  Case at(const Shape& wanted) const {
    const int64_t multiple = fitted_multiple(wanted.size() == 5 ? wanted[0] : 1);
    Dimensions size = fitted_size(
        *signature, {wanted.end()[-3], wanted.end()[-2], wanted.back(), wanted.end()[-4]}, setup, fit);
    if (int64_t& dealt = grouping == Grouping::along_k ? size.k : size.m; !is_top_k())
      dealt = round_up(dealt, multiple);
    Shape shape{size.batch, size.m, size.n, size.k};
    if (multiple > 1 || is_top_k()) shape.insert(shape.begin(), multiple);
    const auto build = [*this, size, multiple](Random& random, int part) {
      const GroupPlan plan{grouping, deal, size.batch, multiple, part};
      MatmulDraft draft(setup, shapes_for(plan, size));
      fill(draft, {random, kPortableBits, part});
      Problem problem = draft.finish(random);
      // A grouped matmul has no such tensor.
      problem.remove_input("scale_out");
      make_grouped(problem, plan, random);
      if (grouping == Grouping::along_k && !setup.scaling->varies_along_k()) repeat_row_scales(problem, plan);
      if (afterwards != nullptr) afterwards(problem, random);
      return problem;
    };
    // Any one row of A may be all that an expert gets.
    const int parts =
        fill == every_term ? every_term_parts(*setup.scaling, {1, size.n, size.k}, kPortableBits) : 1;
    Case test = shaped_case(family(), aim, space(), shape, build, *this, deal == Deal::edges ? 4 : parts);
    const Footprint bytes = footprint_of({ceil_div(size.m, size.batch), size.n, size.k, size.batch}, setup);
    if (bytes.inputs + bytes.outputs > kLargeBytes) test.large = bytes;
    return test;
  }

  std::optional<Case> operator()(const Shape& shape) const {
    if (!space().holds(shape) || (is_top_k() && shape[0] > shape[1])) return std::nullopt;
    return at(shape);
  }
};

GroupedMaker parse_grouped(const Signature& signature, const Family& named, const Fit& fit) {
  // The first suffix is empty, so the search goes from the last.
  size_t form = kGroupingSuffixes.size() - 1;
  while (!named.scheme.ends_with(kGroupingSuffixes[form])) --form;
  const auto grouping = static_cast<Grouping>(form);
  const size_t length = named.scheme.size() - std::string_view(kGroupingSuffixes[form]).size();
  const MatmulSetup setup = parse_setup(named.formats, named.scheme.substr(0, length));
  const Scaling& scaling = *setup.scaling;
  if (scaling.a.rows > 1) throw UsageError("a block of A would span groups, so it must have one row");
  // No scale_out brings the sums into the output's range.
  if (!setup.out->is_integer()) require_ordinary_range("OUT", *setup.out);
  require_format(setup.has_wide_output() || !setup.has_tiny_products(), "OUT", *setup.out,
                 "f32 or bf16 for operands of so small a range");
  if (grouping == Grouping::summed) require_signed_float("OUT, which sums weighted rows,", *setup.out);
  const bool scales_rows_alike =
      scaling.a.rows == 1 && scaling.b.rows == 1 && scaling.a.columns == scaling.b.columns;
  if (grouping == Grouping::along_k && (scaling.zeros != Zeros::none || scaling.two_level ||
                                        (scaling.format != nullptr && !scales_rows_alike)))
    throw UsageError(
        "groups along K take no zero points, and one level of scales by row or 1xC on both A and B");
  return {&signature, setup, grouping, fit};
}

void add_grouped_family(const Signature& signature, const Family& named, const Fit& fit, CaseList& cases) {
  using enum Tier;
  const GroupedMaker family = parse_grouped(signature, named, fit);
  const bool gives_floats = !family.setup.out->is_integer();
  const auto maker_of = [&](const Aim& aim, Fill* fill, Deal deal = Deal::ragged,
                            void (*afterwards)(Problem&, Random&) = nullptr) {
    const Aim raised = aim.at_least(named.least_tier);
    return GroupedMaker{family.signature, family.setup, family.grouping, family.fit, raised, fill, deal,
                        afterwards};
  };
  const auto add = [&](const GroupedMaker& maker, const Shape& shape) {
    cases.push_back(maker.at(family.in_own_form(shape)));
  };
  const int64_t n = std::max<int64_t>(family.setup.scaling->b.rows + 16, 24);
  add(maker_of({"mixed", smoke, "the weights or scales of another group, or a boundary inside a tile"},
               mixed_scales),
      {6, 150, n, 256});
  add(maker_of({"edges", standard, "a first or last group that is empty, or has all the rows"}, mixed_scales,
               Deal::edges),
      {4, 72, 16, 128});
  add(maker_of({"many-experts", standard, "an index or a scale of an expert that is held in too few bits"},
               full_precision_scales),
      {256, 520, 8, 32});
  add(maker_of(ordinary_aim(smoke), gives_floats ? random_data : full_range), {4, 64, 32, 256});
  add(maker_of({"padded-strides", standard, "a strided view taken for dense, or padding that is read"},
               padded_strides),
      {3, 40, 16, 160});
  add(maker_of(repeated_aim(), mixed_scales), {8, 136, 32, 128});
  if (family.grouping != Grouping::along_k) {
    add(maker_of({"nan-padding", smoke, "padding rows that reach the rows of their tile"}, mixed_scales,
                 Deal::padded, poison_padding_rows),
        {5, 150, 16, 128});
    add(maker_of({"nan-expert", standard, "one expert's weights or scales that reach another's rows"},
                 mixed_scales, Deal::ragged, poison_experts),
        {8, 40, 16, 128});
  }
  if (family.grouping != Grouping::along_k && gives_floats) {
    add(maker_of({"bias", smoke, "the bias of another expert"}, with_bias), {5, 40, 16, 128});
    add(maker_of({"alpha", standard, "the alpha of another expert"}, with_alpha), {5, 40, 16, 128});
  }
  const Detail detail = named.is_most_used() ? Detail::fine : Detail::coarse;
  hazards::add_size_cases(named, detail, maker_of(shapes_aim(), every_term), grouped_shapes(family.space()),
                          ladders_of(family.space()), cases);

  const Deal deal = family.grouping == Grouping::along_k ? Deal::ragged : Deal::padded;
  hazards::Subject subject{
      .signature = &signature,
      .steps = hazards::Steps::sums,
      .left = family.setup.a,
      .out = family.setup.out,
      .scale_count = scale_count_of(*family.setup.scaling),
      .options = {{"", maker_of(shapes_aim(), mixed_scales, deal)}},
      .own_generators = hazards::generators_named(named, {"edges", "nan-expert"}, cases)};
  for (const Shape& shape : hazard_shapes(family.space()))
    subject.shapes.push_back(family.in_own_form(shape));
  if (family.grouping != Grouping::along_k) {
    subject.poison_unread = poison_unused_parts;
    for (const auto& [name, fill] : {std::pair{"bias", &with_bias}, {"alpha", &with_alpha}}) {
      if (gives_floats)
        subject.options.push_back({name, maker_of(shapes_aim(), fill, deal), fill == with_alpha});
    }
  }
  hazards::add_cases(named, detail, std::move(subject), cases);
}

std::vector<ListedFamily> listed_grouped_matmuls() {
  using enum Grouping;
  struct OfferedSetup {
    const Format* a;
    const Format* b;
    std::string scaling;
    std::vector<Grouping> groupings;
  };
  // Each has all forms in the full tier, and in the standard one offsets and those that libraries offer for
  // it.
  const std::vector<OfferedSetup> offers{{&kE4m3, &kE4m3, "row", {masked, routed, summed, along_k}},
                                         {&kE4m3, &kE4m3, "tensor", {routed}},
                                         {&kE4m3, &kE4m3, "1x128-128x128", {masked, listed, routed, summed}},
                                         {&kE4m3, &kE4m3, "1x128-e8m0", {masked, listed}},
                                         {&kE4m3, &kE4m3, "mx32", {along_k}},
                                         {&kE4m3Fnuz, &kE4m3Fnuz, "row", {}},
                                         {&kE4m3, &kE2m1, "mx32", {}},
                                         {&kE2m1, &kE2m1, "mx32", {summed}},
                                         {&kE2m1, &kE2m1, "nvfp4", {masked}},
                                         {&kI8, &kI8, "row", {routed}},
                                         {&kBf16, &kBf16, "unscaled", {routed, summed, along_k}},
                                         {&kF16, &kF16, "unscaled", {}},
                                         {&kBf16, &kE4m3, "row", {}},
                                         {&kBf16, &kE2m1, "mx32", {routed}},
                                         {&kBf16, &kE2m1, "nvfp4", {}},
                                         {&kBf16, &kI8, "row", {}},
                                         {&kBf16, &kI4, "1x128", {}},
                                         {&kBf16, &kU4, "1x128-zero", {routed}},
                                         {&kBf16, &kU4, "1x64-offset", {}}};
  std::vector<ListedFamily> families;
  for (const OfferedSetup& offer : offers) {
    for (const Grouping grouping : {offsets, masked, listed, routed, summed, along_k}) {
      const bool is_offered = grouping == offsets || contains(offer.groupings, grouping);
      if (grouping == along_k && !is_offered) continue;
      const Tier if_offered = &offer == &offers.front() ? Tier::smoke : Tier::standard;
      families.push_back({{offer.a, offer.b, offer.a == &kF16 ? &kF16 : &kBf16},
                          offer.scaling + kGroupingSuffixes[static_cast<size_t>(grouping)],
                          is_offered ? if_offered : Tier::full});
    }
  }
  return families;
}

}  // namespace

void add_grouped_matmul_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  static const FamilyRule rule{"A-B-OUT", listed_grouped_matmuls(), usual_scalings, add_grouped_family};
  add_families(signature, rule, fit, cases);
}

}  // namespace fpconform
