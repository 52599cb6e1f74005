#include "framework/limits.h"

#include <numeric>

#include "framework/error.h"
#include "framework/layout.h"
#include "framework/lists.h"

namespace fpconform {
namespace {

constexpr int64_t kLargestMultiple = 1024;

bool has_feature(const Signature& signature, const Problem& problem, Feature feature) {
  const TensorSpec& out = problem.outputs.front();
  if (feature == Feature::batches)
    return signature.tensor("out").axes.front().is_optional && !signature.has_indices() &&
           out.shape.size() > 2;
  if (feature == Feature::strides) return out.padding.row != 0;
  const TensorRole* const role = signature.find_tensor(name_of(feature));
  return role != nullptr && role->presence == Presence::feature && problem.find_input(role->name) != nullptr;
}

// A * among the words that a backend understands does not cover these formats, since their names have no end.
bool is_unlisted(const Format& format) {
  return !contains(kFloatFormats, &format) && !format.is_codebook() && !format.is_whole();
}

// Returns the one name of the format that a word spells, or else the word.
std::string with_format_named(std::string word) {
  const Format* const format = find_format(word);
  if (format != nullptr) word = format->name;
  return word;
}

// Integer indices, zero points and draws need no word of their own: whoever knows the tensor expects them.
bool has_rare_format(const TensorRole& role, const Format& format) {
  if (format.is_whole()) return role.purpose == Purpose::operand || role.purpose == Purpose::result;
  return is_unlisted(format);
}

template <class Shapes>
auto keys_of(Shapes& shapes) {
  return std::array{std::pair{"multiple.m", &shapes.m}, std::pair{"multiple.n", &shapes.n},
                    std::pair{"multiple.k", &shapes.k}, std::pair{"alignment", &shapes.alignment}};
}

// A scaling's name follows, as in multiple.k.mx32.
constexpr std::array<std::string_view, 3> kScalingKeys{"multiple.m.", "multiple.n.", "multiple.k."};

}  // namespace

ShapeLimits ShapeLimits::under(std::string_view scaling) const {
  const auto found = of_scalings.find(scaling);
  const auto [of_m, of_n, of_k] =
      found == of_scalings.end() ? std::array<int64_t, 3>{1, 1, 1} : found->second;
  return {std::lcm(m, of_m), std::lcm(n, of_n), std::lcm(k, of_k), alignment};
}

int64_t ShapeLimits::multiple(const Signature& signature, AxisKind axis, const Format& element) const {
  const int64_t stated = std::array<int64_t, 5>{1, m, n, k, 1}[static_cast<size_t>(axis)];
  if (alignment == 1 || !signature.is_contiguous(axis)) return stated;
  return std::lcm(stated, ceil_div(alignment * (element.bits() == 4 ? 2 : 1), element.bytes()));
}

void Limits::set(std::string_view key, std::string_view value) {
  if (key == "takes") cases.emplace_back(value);
  if (key == "understands")
    std::ranges::transform(split(value, ','), std::back_inserter(understood), with_format_named);
  if (constexpr std::string_view kLayout = "layout."; key.starts_with(kLayout)) {
    const std::string tensor = normalized(key.substr(kLayout.size()));
    const CompanionLayouts companions = companions_of(layouts[tensor] = parse<Layout>(key, value));
    if (companions.zeros != Layout::dense && !tensor.starts_with("zero"))
      layouts.insert({{"scale_" + tensor, companions.scales}, {"zero_" + tensor, companions.zeros}});
  }
  for (const auto& [name, field] : keys_of(shapes)) {
    if (key == name) *field = parse_integer(key, value, 1, kLargestMultiple);
  }
  for (size_t axis = 0; axis < kScalingKeys.size(); ++axis) {
    if (!key.starts_with(kScalingKeys[axis])) continue;
    const std::string scaling = normalized(key.substr(kScalingKeys[axis].size()));
    shapes.of_scalings.insert({scaling, {1, 1, 1}}).first->second[axis] =
        parse_integer(key, value, 1, kLargestMultiple);
  }
  if (256 % shapes.alignment != 0)
    throw UsageError("alignment is " + std::string(value) + ": use a power of two up to 256");
  if (key != "features") return;
  features.emplace();
  for (const std::string& name : split(value, ',')) features->push_back(parse<Feature>("feature", name));
}

std::optional<Feature> Limits::lacks(const Signature& signature, const Problem& problem) const {
  for (size_t i = 0; features && i < kNames<Feature>.size(); ++i) {
    const auto feature = static_cast<Feature>(i);
    if (has_feature(signature, problem, feature) && !contains(*features, feature)) return feature;
  }
  return std::nullopt;
}

bool Limits::understands(std::string_view word) const {
  const Format* const format = find_format(word);
  const bool is_said = format != nullptr && is_unlisted(*format)
                           ? contains(understood, word) || contains(understood, "any-format")
                           : matches_any(understood, word);
  return is_said || std::ranges::any_of(cases, [&](const std::string& pattern) {
           return contains(words_spelled_in(pattern), word);
         });
}

std::optional<std::string> Limits::first_unknown_word(const Signature& signature,
                                                      const Problem& problem) const {
  if (!knows_operation(signature)) return problem.op;
  std::vector<std::string> rare;
  const auto add = [&](const TensorSpec& spec) {
    const TensorRole* const role = signature.find_tensor(spec.name);
    if (role == nullptr || role->presence == Presence::rare) rare.push_back(spec.name);
    // Whoever knows the flags knows that they are bytes.
    if (role != nullptr && spec.name != "flags" && has_rare_format(*role, *spec.format))
      rare.emplace_back(spec.format->name);
  };
  for (const Tensor& input : problem.inputs) add(input.spec());
  std::ranges::for_each(problem.outputs, add);
  for (const auto& [key, value] : problem.attributes) {
    if (signature.find_attribute(key) == nullptr) rare.push_back(key);
  }
  if (signature.rare_form != nullptr) rare.push_back(signature.rare_form(problem));
  const auto unknown = std::ranges::find_if(
      rare, [&](const std::string& word) { return !word.empty() && !understands(word); });
  return unknown == rare.end() ? std::nullopt : std::optional(*unknown);
}

std::vector<std::string> words_spelled_in(std::string_view pattern) {
  std::vector<std::string> words = split(pattern, '/');
  const auto parts_of = [&](size_t field) {
    return texts_of(field < words.size() ? split(words[field], '-') : std::vector<std::string>(),
                    with_format_named);
  };
  const std::vector<std::string> formats = parts_of(1);
  std::vector<std::string> scale_formats = parts_of(2);
  std::erase_if(scale_formats, [](const std::string& part) { return find_format(part) == nullptr; });
  words.insert(words.end(), formats.begin(), formats.end());
  words.insert(words.end(), scale_formats.begin(), scale_formats.end());
  if (formats.size() > 1) words.push_back(formats[0] + "-" + formats[1]);
  std::erase_if(words, [](const std::string& word) { return contains(word, '*'); });
  return words;
}

Properties Limits::entries() const {
  Properties result;
  if (!cases.empty()) result.emplace_back("takes", join(cases, " "));
  for (const auto& [name, field] : keys_of(shapes)) {
    if (*field != 1) result.emplace_back(name, std::to_string(*field));
  }
  for (const auto& [scaling, multiples] : shapes.of_scalings) {
    for (size_t axis = 0; axis < multiples.size(); ++axis) {
      if (multiples[axis] != 1)
        result.emplace_back(std::string(kScalingKeys[axis]) + scaling, std::to_string(multiples[axis]));
    }
  }
  for (const auto& [tensor, layout] : layouts) result.emplace_back("layout." + tensor, name_of(layout));
  if (!features) return result;
  std::vector<std::string> names;
  for (const Feature feature : *features) names.emplace_back(name_of(feature));
  result.emplace_back("features", names.empty() ? "none" : join(names, "+"));
  return result;
}

}  // namespace fpconform
