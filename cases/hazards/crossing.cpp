#include "cases/hazards/crossing.h"

#include <fmt/format.h>

#include <memory>
#include <mutex>
#include <set>

namespace fpconform::hazards {
namespace {

// An aim only points to its name, so the names live as long as the program.
std::string_view name_with_option(const Hazard& hazard, std::string_view option) {
  if (option.empty()) return hazard.name;
  static std::mutex mutex;
  static std::set<std::string> names;
  const std::scoped_lock lock(mutex);
  return *names.insert(fmt::format("{}-with-{}", hazard.name, option)).first;
}

// Lengthens the axes that change from call to call in a model that is being served. Multiples stay within a
// kernel's limits, so the larger call follows from the id alone.
Shape with_more_tokens(Shape shape, const Space& space) {
  const std::span<const std::string_view> axes = space.axes_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes[axis] == "B") ++shape[axis];
    if (axes[axis] == "L" || axes[axis] == "S") shape[axis] *= 2;
    if (axes[axis] == "M" || axes.size() == 1) shape[axis] *= 3;
  }
  return shape;
}

struct HazardMaker {
  std::shared_ptr<const Subject> subject;
  const Hazard* hazard;
  size_t option;

  std::optional<Case> operator()(const Shape& shape) const {
    const Option& chosen = subject->options[option];
    std::optional<Case> test = chosen.generator(shape);
    if (!test) return std::nullopt;
    const std::string_view stem = test->stem();
    const Aim aim{.name = name_with_option(*hazard, chosen.name),
                  .tier = std::max(test->aim.tier, Tier::standard),
                  .hunts = hazard->hunts,
                  .follows_position = true,
                  .inputs = hazard->inputs,
                  .launches = 1,
                  .is_hazard = true};
    test->id = fmt::format("{}{}{}", stem.substr(0, stem.size() - test->aim.name.size()), aim.name,
                           test->id.substr(stem.size()));
    test->aim = aim;
    test->launches = aim.launches;
    test->parts = hazard->parts(*subject);
    test->resize = *this;
    test->build = [*this, fill = std::move(test->build), fitted = test->shape, space = test->space](
                      Random& random, int part) {
      const std::optional<Case> larger =
          hazard->larger_part == part ? subject->options[option].generator(with_more_tokens(fitted, *space))
                                      : std::nullopt;
      Problem problem = larger ? larger->build(random, 0) : fill(random, 0);
      hazard->apply(Roles(problem, *subject->signature, subject->steps), {*subject, random, part});
      if (subject->settle) subject->settle(problem);
      return problem;
    };
    return test;
  }
};

// In a run of the whole suite, each of the less used families takes every fourth case of a series. They
// differ from their siblings in formats, and not in the code that depends on a shape.
class Share {
 public:
  Share(const Family& family, Detail detail)
      : stride_(family.focus == Focus::suite && detail == Detail::coarse ? 4 : 1),
        turn_(Random(0, family.name, 1).below(stride_)) {}

  bool takes_next() { return ++turn_ % stride_ == 0; }

 private:
  int64_t stride_;
  int64_t turn_;
};

size_t first_case_of(const Family& family, const CaseList& cases) {
  const std::string start = family.name + "/";
  size_t first = cases.size();
  while (first > 0 && cases[first - 1].id.starts_with(start)) --first;
  return first;
}

// Fitting can give two shapes one id.
void add_once(const Resize& generator, const Shape& shape, Tier tier, size_t first, CaseList& cases) {
  const size_t count = cases.size();
  add_at_shapes(generator, std::array{shape}, cases, tier);
  if (cases.size() > count &&
      std::ranges::count(std::span(cases).subspan(first), cases.back().id, &Case::id) > 1)
    cases.pop_back();
}

using Crossings = std::vector<std::pair<HazardMaker, const Shape*>>;

// The plain option meets every shape. Each other one meets a single shape, which `place` moves on, so that
// over the hazards it meets them all.
Crossings crossings_of(const Hazard& hazard, const std::shared_ptr<const Subject>& plain,
                       const std::shared_ptr<const Subject>& with_scale, size_t place) {
  const std::vector<Shape>& shapes = plain->shapes;
  Crossings crossings;
  for (size_t option = 0; option < plain->options.size(); ++option) {
    const HazardMaker maker{plain->options[option].adds_scale ? with_scale : plain, &hazard, option};
    if (hazard.parts(*maker.subject) == 0) continue;
    for (size_t i = 0; i < (option == 0 ? shapes.size() : 1); ++i)
      crossings.emplace_back(maker, &shapes[(option == 0 ? i : place + option) % shapes.size()]);
  }
  return crossings;
}

}  // namespace

std::span<const Hazard> all_hazards() {
  static const std::vector<Hazard> hazards = [] {
    std::vector<Hazard> all;
    for (const std::span<const Hazard> kind :
         {range_hazards(), precision_hazards(), equality_hazards(), memory_hazards()})
      all.insert(all.end(), kind.begin(), kind.end());
    return all;
  }();
  return hazards;
}

std::vector<Resize> generators_named(const Family& family, std::initializer_list<std::string_view> names,
                                     const CaseList& cases) {
  std::vector<Resize> generators;
  if (family.focus != Focus::formats) return generators;
  const std::span own = std::span(cases).subspan(first_case_of(family, cases));
  for (const std::string_view name : names) {
    const auto found =
        std::ranges::find_if(own, [&](const Case& test) { return test.aim.name == name && test.resize; });
    if (found != own.end()) generators.push_back(found->resize);
  }
  return generators;
}

void add_cases(const Family& family, Detail detail, Subject subject, CaseList& cases) {
  if (std::max(family.least_tier, Tier::standard) > cases.tier) return;
  const auto shared = std::make_shared<const Subject>(subject);
  ++subject.scale_count;
  const auto with_scale = std::make_shared<const Subject>(std::move(subject));
  const std::vector<Shape>& shapes = shared->shapes;
  Random turns(0, family.name, 0);
  Share share(family, detail);
  size_t place = 0;
  for (const Hazard& hazard : all_hazards()) {
    Crossings crossings = crossings_of(hazard, shared, with_scale, place);
    if (crossings.empty() || !share.takes_next()) continue;
    if (hazard.parts(*shared) > 0) ++place;
    if (family.focus != Focus::formats) {
      crossings = {crossings[turns.below(std::ssize(crossings))]};
    } else if (hazard.grows_with_length && !shared->longest.empty()) {
      crossings.emplace_back(crossings.front().first, &shared->longest);
    }
    const size_t first = cases.size();
    for (const auto& [maker, shape] : crossings) add_once(maker, *shape, Tier::standard, first, cases);
  }
  if (family.focus != Focus::formats) return;
  const size_t first = first_case_of(family, cases);
  for (const Resize& generator : shared->own_generators) {
    for (const Shape& shape : shapes) add_once(generator, shape, Tier::standard, first, cases);
  }
}

void add_size_cases(const Family& family, Detail detail, const Resize& generator,
                    std::span<const Shape> classes, std::span<const Rung> ladders, CaseList& cases) {
  // Among many families, each climbs one in so many of the cheaper rungs.
  constexpr int64_t kShareOfRungs = 8;
  constexpr double kDearestSharedRung = 0x1p18;
  if (std::max(family.least_tier, Tier::standard) > cases.tier) return;
  const size_t first = cases.size();
  Share share(family, detail);
  for (const Shape& shape : classes) {
    const Tier tier = share.takes_next() ? std::max(family.least_tier, Tier::standard) : Tier::full;
    if (tier <= cases.tier) add_at_shapes(generator, std::array{shape}, cases, tier);
  }
  int64_t turn = Random(0, family.name, 0).below(kShareOfRungs);
  for (const Rung& rung : ladders) {
    if (family.focus != Focus::formats) {
      if (++turn % kShareOfRungs != 0 || rung.tier == Tier::full || !share.takes_next()) continue;
      const std::optional<Case> test = generator(rung.shape);
      if (!test || test->space->cost(rung.shape) > kDearestSharedRung) continue;
    }
    add_once(generator, rung.shape, std::max(family.least_tier, rung.tier), first, cases);
  }
}

}  // namespace fpconform::hazards
