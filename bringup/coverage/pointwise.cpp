// Counts the operations that round each output once. Which bins are reachable is found by trying every input,
// where there are few enough, and else from the range of the formats.

#include <fmt/format.h>

#include <map>
#include <mutex>

#include "bringup/coverage/counters.h"
#include "bringup/coverage/points.h"
#include "bringup/coverage/quantizers.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// Only the sweeps of all f32 codes, and tensors of real layers, have more outputs in one problem.
constexpr int64_t kMostExamined = 1 << 18;
constexpr int64_t kMostEnumerated = 1 << 16;

// The points of one problem. An input has a point if each output has one element of it.
struct PointwisePoints {
  std::vector<std::pair<std::string, ValuePoint>> inputs;
  ResultPoints results;

  void allow(const PointwisePoints& other) {
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].second.allow(other.inputs[i].second);
    results.allow(other.results);
  }
};

std::vector<const Tensor*> covered_inputs(const Problem& problem) {
  const Signature& signature = find_operation(problem.op).signature;
  std::vector<const Tensor*> inputs;
  for (const Tensor& input : problem.inputs) {
    const TensorRole& role = signature.tensor(input.spec().name);
    const bool lies_as_out = role.purpose == Purpose::operand && !signature.is_transposed(role.name) &&
                             input.size() == problem.find_output("out")->size();
    if (lies_as_out || (role.purpose == Purpose::scale && !role.block.empty())) inputs.push_back(&input);
  }
  return inputs;
}

PointwisePoints empty_points(const Problem& problem) {
  PointwisePoints points;
  for (const Tensor* input : covered_inputs(problem))
    points.inputs.emplace_back(input->spec().name, ValuePoint{});
  return points;
}

int64_t meet_outputs(const Problem& problem, const OutputReference& out, bool is_stochastic,
                     PointwisePoints& points) {
  const std::vector<const Tensor*> inputs = covered_inputs(problem);
  const Block block = problem.attributes.contains("block") ? problem.block("block") : Block{};
  const int64_t size = out.spec.size();
  const int64_t columns = out.spec.columns();
  return visit_sample(out, kMostExamined, [&](int64_t matrix, const Region& run, Expectations& expectations) {
    for (int64_t j = 0; j < run.width(); ++j) {
      const Expectation expected = expectations.expect(0, j);
      points.results.meet(expected, out.encoding, is_stochastic);
      const int64_t index = out.index_of(matrix, run.rows.front(), run.columns[j]);
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Tensor& input = *inputs[i];
        const int64_t at =
            input.size() == size ? index : block.scale_index(out.spec, index / columns, index % columns);
        points.inputs[i].second.meet(classes_of(input.format(), input.code(at)),
                                     is_judged(expected, *out.spec.format));
      }
    }
  });
}

// Returns every code of a format of up to 16 bits. A wider one meets whatever it can meet at the codes around
// the landmarks of the result's format.
std::vector<Code> codes_to_try(const Format& format, const Format& result) {
  std::vector<Code> codes;
  if (format.bits() <= 16) {
    for (Code code = 0; code < format.code_count(); ++code) codes.push_back(code);
    return codes;
  }
  codes = codes_of_each_class(format);
  for (const double value : landmarks_of(result)) {
    const Code nearest = nearest_code(value, format);
    codes.insert(codes.end(), {nearest - 1, nearest, nearest + 1});
  }
  return codes;
}

// Returns the problem of every combination of the inputs' codes, unless that is too large.
std::optional<Problem> with_every_input(const Problem& problem) {
  const Operation& operation = find_operation(problem.op);
  if (operation.quantized_values != nullptr) return std::nullopt;
  const Format& result = *problem.find_output("out")->format;
  std::vector<std::pair<const Tensor*, std::vector<Code>>> inputs;
  int64_t size = 1;
  for (const Tensor& input : problem.inputs) {
    if (operation.signature.tensor(input.spec().name).purpose == Purpose::draws) continue;
    size *= std::ssize(inputs.emplace_back(&input, codes_to_try(input.format(), result)).second);
    const bool is_complete = input.format().bits() <= 16 && inputs.front().first->format().bits() <= 16;
    if (inputs.size() > 1 && (size > kMostEnumerated || !is_complete)) return std::nullopt;
  }
  if (inputs.size() != covered_inputs(problem).size()) return std::nullopt;
  Problem every{problem.op, problem.attributes};
  if (every.attributes.contains("block")) every.attributes["block"] = Block{}.text();
  every.add_out(problem.out_encoding(), {1, size});
  int64_t period = 1;
  for (const auto& [original, codes] : inputs) {
    Tensor& input = every.add_input(original->spec().name, original->format(), {1, size});
    for (int64_t i = 0; i < size; ++i) input.set_code(i, codes[i / period % std::ssize(codes)]);
    period *= std::ssize(codes);
  }
  return every;
}

PointwisePoints find_reachable(const Problem& problem, const Declaration& declaration) {
  const Operation& operation = find_operation(problem.op);
  PointwisePoints points = empty_points(problem);
  if (const std::optional<Problem> every = with_every_input(problem)) {
    const Outputs unused;
    const Reference reference = operation.reference(*every, unused, declaration);
    const Way way = reference.way(0);
    meet_outputs(*every, *reference_of_output(way, "out"), problem.is_stochastic(), points);
    return points;
  }
  for (auto& [name, point] : points.inputs) point = every_class_of(problem.input(name).format());
  if (operation.quantized_values != nullptr) {
    points.results = corners_of_quotients(problem);
    // A NaN or an infinity is judged by the scale of its block, which is counted with the blocks.
    if (problem.find_output("scale") == nullptr) return points;
    for (auto& input : points.inputs) input.second.leave_unjudged({ValueClass::infinity, ValueClass::nan});
    return points;
  }
  ValueRange range;
  for (const Tensor& input : problem.inputs) range.combine_with(input.format());
  points.results.allow(range, problem.out_encoding());
  return points;
}

// Trying every input costs more than most cases do, and the cases of a family share the answer.
PointwisePoints reachable_points(const Problem& problem, const Declaration& declaration) {
  std::string key =
      fmt::format("{} {} {} {}", problem.op, join(pair_texts(problem.attributes, "="), " "),
                  join(pair_texts(declaration.entries(), "="), " "), covered_inputs(problem).size());
  for (const Tensor& input : problem.inputs)
    key += fmt::format(" {}:{}", input.spec().name, input.format().name);
  for (const TensorSpec& output : problem.outputs)
    key += fmt::format(" {}:{}", output.name, output.format->name);
  static std::mutex mutex;
  static std::map<std::string, PointwisePoints> known;
  std::unique_lock lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  lock.unlock();
  PointwisePoints points = find_reachable(problem, declaration);
  lock.lock();
  return known[key] = std::move(points);
}

}  // namespace

void count_pointwise(const Problem& problem, const Outputs& outputs, const Declaration& declaration,
                     CoverGroup& group) {
  const Operation& operation = find_operation(problem.op);
  const Reference reference = operation.reference(problem, outputs, declaration);
  const Way way = reference.way(0);
  PointwisePoints points = empty_points(problem);
  group.examined = meet_outputs(problem, *reference_of_output(way, "out"), problem.is_stochastic(), points);
  points.allow(reachable_points(problem, declaration));
  for (const auto& [name, point] : points.inputs) point.append_to(group.bins, name);
  if (operation.quantized_values != nullptr) count_blocks(problem, way, declaration, group.bins);
  points.results.rounding.append_to(group.bins, "rounding");
  points.results.result.append_to(group.bins, "result");
}

}  // namespace fpconform
