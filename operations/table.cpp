#include <fmt/format.h>

#include "framework/error.h"
#include "framework/float_environment.h"
#include "framework/keys/matmul.h"
#include "framework/platform/memory.h"
#include "operations/descriptions.h"
#include "references/check/checker.h"
#include "references/check/flag_check.h"
#include "references/matmul/matmul.h"
#include "references/matmul/model.h"

namespace fpconform {
namespace {

constexpr const char* kActivationsHaveNoModel =
    "a kernel that quantizes its activations has no bit-exact model: give the quantized a and its scales "
    "instead";

// Says so where an operation with sums does not take the key `activations` as it reads.
void add_note_on_activations(const Problem& problem, const Activations& activations, Verdict& verdict) {
  const Operation& operation = find_operation(problem.op);
  if (activations.format == nullptr || !operation.uses_accumulator) return;
  if (const std::string obstacle = activations.obstacle_in(problem); !obstacle.empty()) {
    verdict.notes.push_back(
        fmt::format("activations={} was not applied, since {}", activations.text(), obstacle));
  } else if (operation.subproblems != nullptr && activations.span_rows()) {
    verdict.notes.push_back(
        fmt::format("activations={} was applied to the rows of each group apart", activations.text()));
  }
}

// Says so where a verdict on sums does not follow a key of the accumulator.
void add_notes_on_unit(const Problem& problem, const Declaration& declaration, Verdict& verdict) {
  const Operation& operation = find_operation(problem.op);
  const Accumulator& unit = *declaration.accumulator;
  if (!operation.uses_accumulator) return;
  if (!operation.signature.sums_along_k() && (unit.flushes_inputs() || unit.may_saturate()))
    verdict.notes.emplace_back(
        "attention was judged as if the unit kept subnormal inputs and did not saturate");
  if (declaration.sums == SumCheck::bit_exact) return;
  constexpr std::array kKeysOfBits{"accumulator.c", "accumulator.scales", "accumulator.zero"};
  if (std::ranges::any_of(declaration.users_keys,
                          [&](const auto& entry) { return contains(kKeysOfBits, entry.first); }))
    verdict.notes.emplace_back(
        "accumulator.c, accumulator.scales and accumulator.zero are judged only under --bit-exact");
}

}  // namespace

// A new operation goes last, so that the released cases keep their order.
std::span<const Operation> operations() {
  static const std::vector<Operation> table = [] {
    std::vector rows{describe_convert(), describe_quantize(), describe_dequantize(), describe_matmul(),
                     describe_attention()};
    for (size_t i = 0; i < kNames<Function>.size(); ++i)
      rows.push_back(describe_elementwise(static_cast<Function>(i)));
    rows.insert(rows.end(),
                {describe_transpose_quantize(), describe_grouped_matmul(), describe_paged_attention(),
                 describe_rmsnorm_quantize(), describe_silu_mul_quantize()});
    return rows;
  }();
  return table;
}

const Operation& find_operation(std::string_view name, std::string_view what) {
  const std::span table = operations();
  if (const auto found = std::ranges::find(table, name, &Operation::name); found != table.end())
    return *found;
  std::vector<std::string> names;
  for (const Operation& operation : table) names.emplace_back(operation.name());
  return table[parse_choice(what, name, names)];
}

const Operation& operation_of(std::string_view id) { return find_operation(id.substr(0, id.find('/'))); }

Verdict judge(const Problem& problem, const Outputs& outputs, const Declaration& declaration,
              const CheckOptions& options) {
  const Operation& operation = find_operation(problem.op);
  Verdict verdict = check(operation.reference, problem, outputs, declaration, options);
  // Diagnosis sets these options when it asks whether a mistake explains the values.
  const bool is_whole = !options.stops_at_first_wrong && options.ignored == nullptr;
  if (is_whole && find_output(outputs, "flags") != nullptr)
    check_flags(operation.flags(problem, declaration), operation.reference, problem, outputs, declaration,
                verdict);
  add_note_on_activations(problem, declaration.matmul->activations, verdict);
  add_notes_on_unit(problem, declaration, verdict);
  return verdict;
}

std::vector<Expectation> expectations(const Problem& problem, const Outputs& outputs,
                                      const Declaration& declaration, std::string_view output) {
  return expectations_of(find_operation(problem.op).reference, problem, outputs, declaration, output);
}

Outputs compute(const Problem& problem) {
  const DefaultFloatEnvironment environment;
  const auto fill = find_operation(problem.op).compute;
  if (fill == nullptr) throw UsageError("the reference of " + problem.op + " gives sets of values, not one");
  Outputs outputs;
  for (const TensorSpec& spec : problem.outputs) outputs.push_back({Tensor(spec)});
  fill(problem, outputs);
  return outputs;
}

Outputs compute_on_model(const Problem& problem, const Declaration& declaration) {
  const DefaultFloatEnvironment environment;
  const auto fill = find_operation(problem.op).compute_on_model;
  if (fill == nullptr) throw UsageError(problem.op + " has no bit-exact model");
  if (declaration.matmul->activations.apply_to(problem)) throw UsageError(kActivationsHaveNoModel);
  Outputs outputs;
  for (const TensorSpec& spec : problem.outputs) outputs.push_back({Tensor(spec)});
  fill(problem, declaration, outputs);
  return outputs;
}

void check_declaration(const Declaration& declaration) {
  if (declaration.sums != SumCheck::bit_exact) return;
  if (declaration.matmul->activations.format != nullptr) throw UsageError(kActivationsHaveNoModel);
  check_modelled(declaration);
}

void tune_process() { platform::keep_freed_memory(); }

}  // namespace fpconform
