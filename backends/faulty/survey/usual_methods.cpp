#include "backends/faulty/survey/usual_methods.h"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <set>

#include "backends/faulty/survey/catalogue_cases.h"
#include "cases/values.h"
#include "engine/run/selection.h"
#include "framework/accumulator.h"
#include "framework/execution/staging.h"
#include "framework/hash.h"
#include "framework/keys/attention.h"
#include "framework/parallel.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

enum class Inputs : uint8_t { normal, small_integers };

bool hides_something(const Signature& signature, const Tensor& tensor) {
  if (signature.tensor(tensor.spec().name).purpose != Purpose::addend) return false;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.value(i) == -kInfinity) return true;
  }
  return false;
}

// All that is left of a problem once it is refilled.
std::string outline_of(const Problem& problem) {
  std::string text = problem.op;
  const auto add = [&](const TensorSpec& spec) {
    text += fmt::format(" {} {} {} {} {}", spec.name, spec.format->name, shape_text(spec.shape),
                        spec.padding.row, spec.padding.matrix);
  };
  for (const auto& [key, value] : problem.attributes) text += fmt::format(" {}={}", key, value);
  for (const Tensor& input : problem.inputs) {
    add(input.spec());
    if (hides_something(find_operation(problem.op).signature, input))
      text += std::to_string(hash_of(input.bytes(), 0));
  }
  std::ranges::for_each(problem.outputs, add);
  return text;
}

Problem refilled(const Case& test, Inputs inputs) {
  Problem problem = test.problem(1, 0);
  const Operation& operation = find_operation(problem.op);
  Random random(1, test.id, -1);
  const bool integers = inputs == Inputs::small_integers;
  for (Tensor& input : problem.inputs) {
    const Purpose purpose = operation.signature.tensor(input.spec().name).purpose;
    if (purpose == Purpose::index || purpose == Purpose::parameter || purpose == Purpose::zero_point)
      continue;
    // The factor of a softmax keeps its logits in their usual range.
    if (hides_something(operation.signature, input) ||
        (purpose == Purpose::factor && !operation.has_exact_cases)) {
      if (purpose == Purpose::factor) store(input, 0, 1 / std::sqrt(problem.inputs.front().spec().columns()));
      continue;
    }
    const bool is_factor = purpose == Purpose::scale || purpose == Purpose::factor ||
                           (input.format().sign_bits == 0 && !input.format().is_integer());
    for (int64_t i = 0; i < input.size(); ++i) {
      if (input.format().is_codebook()) {
        input.set_code(i, static_cast<Code>(random.below(16)));
      } else if (is_factor) {
        store(input, i, integers ? random.between(1, 2) : 0.5 + random.uniform());
      } else {
        store(input, i, integers ? random.between(-3, 3) : random.normal());
      }
    }
  }
  return problem;
}

// The least t for which allclose passes with rtol = t, and atol = t times the reference's root mean square.
double tolerance_needed(const Tensor& got, const Tensor& right) {
  if (std::ranges::equal(got.bytes(), right.bytes())) return 0;
  double squares = 0;
  for (int64_t i = 0; i < right.size(); ++i)
    squares += std::isfinite(right.value(i)) ? right.value(i) * right.value(i) : 0;
  const double usual = std::sqrt(squares / static_cast<double>(right.size()));
  double needed = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double value = right.value(i);
    if (got.value(i) == value || (std::isnan(value) && std::isnan(got.value(i)))) continue;
    if (!std::isfinite(got.value(i) + value)) return kInfinity;
    needed = std::max(needed, std::fabs(got.value(i) - value) / (usual + std::fabs(value)));
  }
  return needed;
}

// One test of a usual method.
struct UsualTest {
  Case source;
  Inputs inputs;
  Problem problem;
  Outputs reference;  // empty if there is none, as for a stochastic rounding

  // Nothing if the kernel declines it.
  std::optional<double> needed_by(Executor& kernel) const {
    if (reference.empty()) return std::nullopt;
    const Observation launch = observe(kernel, problem, Filler::nan);
    if (launch.reply.outcome == Outcome::unsupported) return std::nullopt;
    double needed = launch.reply.outcome == Outcome::ok ? 0 : kInfinity;
    for (size_t i = 0; i < launch.outputs.size(); ++i)
      needed = std::max(needed, tolerance_needed(launch.outputs[i].tensor, reference[i].tensor));
    return needed;
  }

  // Tests of one kind share a tolerance.
  std::string kind(const Declaration& declared) const {
    return fmt::format("{} {} {} {} {}", problem.op, problem.out_encoding().format->name,
                       static_cast<int>(inputs), declared.accumulator->name,
                       declared.attention->probabilities->name);
  }
};

class UsualMethods {
 public:
  UsualMethods(const RunOptions& options, const Installation& installation,
               const std::atomic<bool>& cancelled)
      : options_(options), installation_(installation), cancelled_(cancelled) {}

  Backend open(const std::string& name) const { return {name, installation_, options_.backend, cancelled_}; }

  // Each outline once.
  std::vector<const UsualTest*> tests_for(const BackendInfo& fault, Executor& reference) {
    std::vector<const UsualTest*> tests;
    std::set<std::string> seen;
    for (const Case& test : catalogue_cases(fault.limits.cases, options_.tier, {})) {
      if (test.large || test.is_sweep()) continue;
      std::string& outline = outlines_[test.id];
      if (outline.empty()) outline = outline_of(test.problem(1, 0));
      if (!seen.insert(outline).second) continue;
      for (const Inputs inputs : {Inputs::normal, Inputs::small_integers}) {
        const auto [place, is_new] = tests_.try_emplace({outline, inputs}, UsualTest{test, inputs});
        UsualTest& usual = place->second;
        if (is_new) {
          usual.problem = refilled(test, inputs);
          usual.reference = observe(reference, usual.problem, Filler::nan).outputs;
        }
        tests.push_back(&usual);
        kinds_.insert(usual.kind(fault.declaration));
      }
    }
    return tests;
  }

  // A kernel on plain f32 is right for every declaration, and any other for its usual.
  void admit(const std::vector<std::string>& right) {
    std::vector<std::map<std::string, double>> needs(right.size());
    in_parallel(std::ssize(right), options_.jobs, [&](int64_t i, int64_t) {
      Backend backend = open(right[i]);
      const std::unique_ptr<Executor> kernel = backend.take_executor();
      for (const auto& [key, test] : tests_) {
        const std::string kind = test.kind(backend.info().declaration);
        const bool is_wanted = kind == test.kind({}) || kinds_.contains(kind);
        if (is_wanted && takes(backend.info(), test.source.id))
          needs[i][kind] = std::max(needs[i][kind], test.needed_by(*kernel).value_or(0));
      }
    });
    for (const std::map<std::string, double>& each : needs) {
      for (const auto& [kind, needed] : each) tolerances_[kind] = std::max(tolerances_[kind], needed);
    }
  }

  std::optional<bool> catches(const std::vector<const UsualTest*>& tests, Inputs inputs,
                              Backend& fault) const {
    const std::unique_ptr<Executor> kernel = fault.take_executor();
    const auto tolerance_of = [&](const std::string& kind) {
      return tolerances_.contains(kind) ? tolerances_.at(kind) : 0;
    };
    std::optional<bool> caught;
    for (const UsualTest* test : tests) {
      const std::optional<double> needed = test->inputs == inputs ? test->needed_by(*kernel) : std::nullopt;
      if (!needed) continue;
      if (*needed >
          std::max(tolerance_of(test->kind({})), tolerance_of(test->kind(fault.info().declaration))))
        return true;
      caught = false;
    }
    return caught;
  }

 private:
  const RunOptions& options_;
  const Installation& installation_;
  const std::atomic<bool>& cancelled_;
  std::map<std::string, std::string> outlines_;  // by case
  std::map<std::pair<std::string, Inputs>, UsualTest> tests_;
  std::set<std::string> kinds_;  // that some fault is held to
  std::map<std::string, double> tolerances_;
};

}  // namespace

void compare_usual_methods(std::span<FaultRow> rows, const std::string& catalogue,
                           const std::vector<std::string>& right, const RunOptions& options,
                           const Installation& installation, const std::atomic<bool>& cancelled) {
  UsualMethods methods(options, installation, cancelled);
  const std::unique_ptr<Executor> reference = methods.open(right.front()).take_executor();
  std::vector<std::vector<const UsualTest*>> tests(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    if (!rows[i].kind.empty() && rows[i].was_tried())
      tests[i] = methods.tests_for(methods.open(catalogue + ":" + rows[i].name).info(), *reference);
  }
  methods.admit(right);
  in_parallel(std::ssize(rows), options.jobs, [&](int64_t i, int64_t) {
    if (tests[i].empty()) return;
    Backend fault = methods.open(catalogue + ":" + rows[i].name);
    rows[i].caught_by_tolerance = methods.catches(tests[i], Inputs::normal, fault);
    rows[i].caught_by_integers = methods.catches(tests[i], Inputs::small_integers, fault);
  });
}

}  // namespace fpconform
