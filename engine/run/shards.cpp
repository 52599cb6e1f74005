#include "engine/run/shards.h"

#include <cmath>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <queue>
#include <tuple>
#include "cases/shapes/space.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

// The unit is the work on one output. Only the proportions matter.
constexpr int64_t kCostOfLaunch = 500;
constexpr int64_t kProductsPerUnit = 512;
constexpr int64_t kInputsPerUnit = 2;
constexpr int64_t kSweptPerUnit = 32;
constexpr int64_t kGainOfPeriodicRows = 8;
// A part whose id shows no shape is taken to have this many outputs.
constexpr int64_t kUsualOutputs = 1 << 12;
constexpr int64_t kOutputsOfSweep = 1 << 16;

// The last part of the id that reads like "16x16x128".
Shape shape_in(const std::string& id) {
  Shape shape;
  for (const std::string& part : split(id, '/')) {
    if (part.find('x') == std::string::npos || part.find_first_not_of("0123456789x") != std::string::npos)
      continue;
    shape.clear();
    for (const std::string& extent : split(part, 'x'))
      shape.push_back(std::strtoll(extent.c_str(), nullptr, 10));
  }
  return shape;
}

int64_t cost_of_part(const Case& test) {
  // Not all of their extents are factors of the work.
  if (test.space != nullptr && (operation_of(test.id).subproblems != nullptr || test.shape.size() > 4))
    return std::llround(test.space->cost(test.shape) / 2);
  const Shape shape = test.file.empty() ? shape_in(test.id) : Shape{};
  const int64_t size = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  if (shape.size() >= 3 && operation_of(test.id).signature.sums_along_k()) {
    const auto extents = std::span(shape).last<3>();
    const int64_t inputs = (size / extents[0]) + (size / extents[1]);
    const int64_t cost = (size / extents[2]) + (inputs / kInputsPerUnit) + (size / kProductsPerUnit);
    return test.large ? cost / kGainOfPeriodicRows : cost;
  }
  if (!shape.empty()) return size;
  if (test.is_sweep()) return kF32.code_count() / test.parts / kSweptPerUnit;
  return test.aim.inputs == InputKind::every_code ? kOutputsOfSweep : kUsualOutputs;
}

}  // namespace

int64_t estimated_cost(const Case& test) {
  // Each part is built and judged once, which takes much longer than to stage it for a launch.
  const int64_t part = cost_of_part(test);
  return test.parts * (part + (test.launches * (kCostOfLaunch + (part / 16))));
}

int64_t steps_shown_by_id(const Case& test) {
  if (test.is_sweep()) return kF32.code_count() / test.parts;
  if (test.space != nullptr && operation_of(test.id).subproblems != nullptr)
    return std::llround(test.space->cost(test.shape));
  const Shape shape = test.file.empty() ? shape_in(test.id) : Shape{};
  return shape.empty() ? 0 : std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// The dearest case goes to the shard with the least work so far. Cases of one kind follow each other, so they
// are dealt out evenly, and an estimate that is wrong for a kind is wrong for all shards alike.
std::vector<size_t> positions_in(std::span<const Case> cases, Shard shard) {
  std::vector<std::tuple<int64_t, std::string_view, size_t>> queue;
  queue.reserve(cases.size());
  for (size_t i = 0; i < cases.size(); ++i)
    queue.emplace_back(estimated_cost(cases[i]), cases[i].aim.name, i);
  std::ranges::sort(queue, std::greater());

  using Load = std::pair<int64_t, int64_t>;  // cost and shard
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int64_t index = 0; index < shard.count; ++index) loads.emplace(0, index);
  std::vector<size_t> positions;
  for (const auto& [cost, kind, position] : queue) {
    const auto [load, index] = loads.top();
    loads.pop();
    loads.emplace(load + cost, index);
    if (index == shard.index) positions.push_back(position);
  }
  std::ranges::sort(positions);
  return positions;
}

}  // namespace fpconform
