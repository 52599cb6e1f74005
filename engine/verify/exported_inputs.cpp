#include "engine/verify/exported_inputs.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "operations/interpret.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

// A file that was saved again may hold the same values in a wider type, and with other NaNs.
std::optional<std::string> change_in(const Tensor& found, const Tensor& exported) {
  const TensorSpec& spec = exported.spec();
  if (&found.format() != spec.format || found.size() != exported.size())
    return fmt::format("{} is no longer {} {}", spec.name, spec.format->name, bracketed(spec.shape));
  for (int64_t i = 0; i < exported.size(); ++i) {
    if (found.code(i) == exported.code(i) || (std::isnan(found.value(i)) && std::isnan(exported.value(i))))
      continue;
    return fmt::format("{} is {}, and was exported as {}", element_of(exported, i).name, found.value(i),
                       exported.value(i));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> change_since_export(const Dump& dump, const Hints& hints, const Case& test,
                                               int part) {
  if (normalized(dump.value("parts")) != (test.parts == 1 ? "" : std::to_string(test.parts)))
    return fmt::format("it was exported in {} part(s)", test.parts);
  const int64_t seed = parse_integer("seed", dump.value("seed"), 0, std::numeric_limits<int64_t>::max());
  const Problem problem = test.problem(static_cast<uint64_t>(seed), part);
  for (const auto& [key, value] : dump_of(problem).metadata) {
    const bool describes_input =
        problem.find_input(key.substr(0, key.rfind('_'))) != nullptr && !problem.attributes.contains(key);
    if (!describes_input && normalized(dump.value(key)) != value)
      return fmt::format("{} was exported as {}", key, value);
  }
  DumpReader reader(dump, hints, vocabulary());
  for (const TensorRole& role : find_operation(problem.op).signature.tensors) {
    const std::string name(role.name);
    if (name == "flags" || problem.find_output(name) != nullptr) continue;
    const Tensor* const exported = problem.find_input(name);
    if (reader.has(name) != (exported != nullptr))
      return name + (exported == nullptr ? " was added" : " is gone");
    if (exported == nullptr) continue;
    if (std::optional<std::string> change = change_in(reader.input(name, &exported->format()), *exported))
      return change;
  }
  return std::nullopt;
}

}  // namespace fpconform
