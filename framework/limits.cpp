#include "framework/limits.h"

#include "framework/error.h"

namespace fpconform {
namespace {

constexpr int64_t kLargestMultiple = 1024;

bool has_feature(const Problem& problem, Feature feature) {
  const TensorSpec& out = problem.outputs.front();
  if (feature == Feature::batches) return problem.op != "attention" && out.shape.size() > 2;
  if (feature == Feature::strides) return out.padding.row != 0;
  return problem.op == "matmul" && problem.find_input(name_of(feature)) != nullptr;
}

template <class Shapes>
auto keys_of(Shapes& shapes) {
  return std::array{std::pair{"multiple.m", &shapes.m}, std::pair{"multiple.n", &shapes.n},
                    std::pair{"multiple.k", &shapes.k}, std::pair{"alignment", &shapes.alignment}};
}

}  // namespace

void Limits::set(std::string_view key, std::string_view value) {
  if (key == "takes") cases.emplace_back(value);
  for (const auto& [name, field] : keys_of(shapes)) {
    if (key == name) *field = parse_integer(key, value, 1, kLargestMultiple);
  }
  if (256 % shapes.alignment != 0)
    throw UsageError("alignment is " + std::string(value) + ": use a power of two up to 256");
  if (key != "features") return;
  features.emplace();
  for (const std::string& name : split(value, ',')) features->push_back(parse<Feature>("feature", name));
}

std::optional<Feature> Limits::lacks(const Problem& problem) const {
  for (size_t i = 0; features && i < kNames<Feature>.size(); ++i) {
    const auto feature = static_cast<Feature>(i);
    if (has_feature(problem, feature) && !contains(*features, feature)) return feature;
  }
  return std::nullopt;
}

Properties Limits::entries() const {
  Properties result;
  if (!cases.empty()) result.emplace_back("takes", join(cases, " "));
  for (const auto& [name, field] : keys_of(shapes)) {
    if (*field != 1) result.emplace_back(name, std::to_string(*field));
  }
  if (!features) return result;
  std::vector<std::string> names;
  for (const Feature feature : *features) names.emplace_back(name_of(feature));
  result.emplace_back("features", names.empty() ? "none" : join(names, "+"));
  return result;
}

}  // namespace fpconform
