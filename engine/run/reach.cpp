#include "engine/run/reach.h"

#include <fmt/format.h>

#include <set>

#include "cases/shapes/space.h"
#include "engine/run/selection.h"
#include "framework/error.h"

namespace fpconform {
namespace {

constexpr int64_t kLargestUserExtent = int64_t{1} << 28;

// One case of each generator that can fill other shapes.
std::vector<Case> generators_among(std::span<const Case> cases, const std::string& pattern) {
  std::vector<Case> generators;
  std::set<std::string_view> stems;
  for (const Case& test : cases) {
    if (test.resize && selects(pattern, test.id) && stems.insert(test.stem()).second)
      generators.push_back(test);
  }
  return generators;
}

std::string why_refused(std::span<const Case> generators, const Shape& shape) {
  if (generators.empty()) return "the selected generators have fixed shapes";
  std::vector<std::string> forms;
  for (const Case& generator : generators) {
    const Space& space = *generator.space;
    if (!space.axes_of(shape).empty()) {
      return space.holds(shape) ? "the selected generators cannot fill it; G must divide H, with pages L is "
                                  "at most S, and R is at most G"
                                : fmt::format("it is past the limit of {}", space.limit);
    }
    if (!contains(forms, space.forms_text())) forms.push_back(space.forms_text());
  }
  return "the selected cases take " + join(forms, ", or ");
}

// Most shapes are cheap, and a few as dear as the dearest that the standard tier lists.
std::optional<Case> drawn_case(const Case& generator, Random& random) {
  // The others fill and judge each element by itself.
  const double most_cost = power_of_two(random.between(19, 24) - (generator.aim.covers_shapes ? 0 : 2));
  for (int attempt = 0; attempt < 64; ++attempt) {
    const Shape shape = generator.space->draw(random);
    if (generator.space->cost(shape) > most_cost) continue;
    std::optional<Case> test = generator.resize(shape);
    if (test && !test->large) return test;
  }
  return std::nullopt;
}

std::vector<Case> at_shapes(std::span<const Case> cases, std::span<const Shape> shapes) {
  const std::vector<Case> generators = generators_among(cases, "*");
  std::vector<Case> resized;
  std::set<std::string> ids;
  for (const Shape& shape : shapes) {
    bool is_taken = false;
    for (const Case& generator : generators) {
      std::optional<Case> test = generator.resize(shape);
      is_taken = is_taken || test;
      if (test && ids.insert(test->id).second) resized.push_back(*std::move(test));
    }
    if (!is_taken)
      throw UsageError(
          fmt::format("no case has the shape {}: {}", shape_text(shape), why_refused(generators, shape)));
  }
  return resized;
}

void add_explored(std::vector<Case>& cases, const std::string& pattern, int64_t count, uint64_t seed) {
  const std::vector<Case> any = generators_among(cases, pattern);
  if (any.empty())
    throw UsageError(fmt::format("'{}' cannot be explored: its generators have fixed shapes", pattern));
  // Half of the draws go to the generator in which each element matters.
  std::vector<Case> telling = any;
  std::erase_if(telling, [](const Case& generator) { return !generator.aim.covers_shapes; });
  std::set<std::string> ids;
  for (const Case& test : cases) ids.insert(test.id);
  Random random(seed, pattern, 0);
  // Coarse limits may leave fewer shapes than are asked for.
  for (int64_t added = 0, attempt = 0; added < count && attempt < 32 * count; ++attempt) {
    const std::vector<Case>& pool = random.coin() && !telling.empty() ? telling : any;
    std::optional<Case> test = drawn_case(pool[random.below(std::ssize(pool))], random);
    if (!test || !ids.insert(test->id).second) continue;
    cases.push_back(*std::move(test));
    ++added;
  }
}

}  // namespace

Shape parse_shape(std::string_view text) {
  std::string typed = normalized(text);
  std::ranges::replace(typed, ',', 'x');
  const std::vector<std::string> extents = split(typed, 'x');
  if (extents.empty() || std::ssize(extents) != std::ranges::count(typed, 'x') + 1)
    throw UsageError(fmt::format("the shape '{}' lacks an extent: write it like 1x7168x2112", text));
  Shape shape;
  for (const std::string& extent : extents)
    shape.push_back(
        parse_integer(fmt::format("an extent of the shape '{}'", text), extent, 1, kLargestUserExtent));
  return shape;
}

std::vector<Case> within_reach(std::vector<Case> cases, std::vector<std::string> patterns, const Reach& reach,
                               uint64_t seed) {
  const size_t listed = cases.size();
  if (patterns.empty()) patterns = {"*"};
  for (size_t i = 0; reach.explore > 0 && i < patterns.size(); ++i)
    add_explored(cases, normalized_pattern(patterns[i]), reach.explore, seed);
  if (reach.shapes.empty()) return cases;
  std::vector<Case> shaped = at_shapes(std::span(cases).first(listed), reach.shapes);
  for (Case& explored : std::span(cases).subspan(listed)) {
    if (std::ranges::find(shaped, explored.id, &Case::id) == shaped.end())
      shaped.push_back(std::move(explored));
  }
  return shaped;
}

std::optional<Case> resized_for(std::span<const Case> cases, const std::string& id) {
  for (const Case& generator : cases) {
    if (!generator.resize || !id.starts_with(std::string(generator.stem()) + "/")) continue;
    const std::string rest = id.substr(generator.stem().size() + 1);
    const std::string text = rest.substr(0, rest.find('/'));
    if (text.empty() || text.find_first_not_of("0123456789x") != std::string::npos) return std::nullopt;
    std::optional<Case> test = at_shapes({&generator, 1}, std::array{parse_shape(text)}).front();
    return test->id == id ? test : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace fpconform
