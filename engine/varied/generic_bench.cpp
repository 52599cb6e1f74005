#include "engine/varied/generic_bench.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <set>

#include "engine/varied/generic_launch.h"
#include "engine/verify/replayed.h"
#include "engine/verify/traced_cause.h"
#include "engine/verify/weakness.h"
#include "framework/error.h"
#include "references/numerics/portable_math.h"
#include "references/numerics/rounding.h"

namespace fpconform::varied {
namespace {

// A verdict takes about these seconds on one core.
constexpr double kCostOfVerdict = 1e-3;
constexpr double kCostOfStep = 1e-6;
constexpr double kCostOfOutput = 5e-7;
constexpr double kCostOfInput = 5e-8;

double binary_log(double size) { return size > 0 ? portable::log(size) / std::numbers::ln2 : -kInfinity; }

double largest_finite(const std::vector<double>& values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::isfinite(value) ? std::fabs(value) : 0);
  return largest;
}

// The first run of the reference on some inputs, which the verdict goes on from.
class Expectation {
 public:
  Expectation(const GenericSubject& subject, GenericInputs& inputs, const Declaration& declaration,
              NumberTrace* trace = nullptr)
      : own_(blank_outputs(inputs)), run_(own_, declaration, 0, std::nullopt) {
    for (const GenericTensor& each : inputs.tensors())
      cost_ += kCostOfInput * static_cast<double>(each.values.size());
    run_.follow_with(trace);
    subject.reference(inputs, run_);
    cost_ += kCostOfStep * static_cast<double>(run_.work());
    for (size_t output = 0; output < own_.size(); ++output) {
      Tensor& tensor = own_[output].tensor;
      for (int64_t i = 0; i < tensor.size(); ++i)
        tensor.set_code(i, rounded_code(exact(output)[i], {&tensor.format()}));
      cost_ += kCostOfOutput * static_cast<double>(tensor.size());
    }
  }

  NumberRun& run() { return run_; }
  double cost() const { return cost_; }
  // Returns the exact values, rounded to the outputs' formats.
  const Outputs& own() const { return own_; }
  const std::vector<double>& exact(size_t output) const { return run_.outputs()[output].exact; }

  std::set<std::string> special_values() const {
    std::set<std::string> found;
    for (const Output& each : own_) {
      for (int64_t i = 0; i < each.tensor.size(); ++i) {
        const double value = each.tensor.value(i);
        if (std::isnan(value)) found.insert("NaN");
        if (std::isinf(value)) found.insert(value > 0 ? "infinity" : "minus infinity");
      }
    }
    return found;
  }

 private:
  static Outputs blank_outputs(const GenericInputs& inputs) {
    Outputs outputs;
    for (const GenericTensor& each : inputs.tensors()) {
      if (each.is_output) outputs.push_back({each.codes()});
    }
    if (outputs.empty()) throw UsageError("the inputs have no output: add one with output()");
    return outputs;
  }

  Outputs own_;
  NumberRun run_;
  double cost_ = kCostOfVerdict;
};

class GenericBench final : public Bench {
 public:
  GenericBench(GenericSubject subject, Properties settings, uint64_t seed)
      : subject_(std::move(subject)),
        settings_(std::move(settings)),
        seed_(seed),
        call_(call_with_generic_reference(settings_, {})),
        call_of_hazards_(call_with_generic_reference(without_must_catch(settings_), {})),
        executor_(make_in_process_executor({}, subject_.kernel)) {
    GenericInputs first(std::nullopt, seed, 0);
    subject_.draw(first);
    parameters_ = first.parameters();
    study_of({});
    if (const Reply reply = executor_->open(); reply.outcome != Outcome::ok)
      throw UsageError("the kernel does not open: " + reply.value("reason"));
  }

  const Parameters& parameters() const override { return parameters_; }
  const Example& example(const Properties& options) override { return study_of(options).example; }
  std::string loss() const override { return ""; }
  std::string rerun_of(const std::string& id) const override {
    return fmt::format(R"(Check with the options {{{{"cases", "{}"}}, {{"seed", "{}"}}}})", id, seed_);
  }

  BackendInfo backend() override {
    BackendInfo info = call_.backend();
    info.name = subject_.name;
    const GenericInputs once = drawn(parameters_.example, 0);
    const GenericInputs again = drawn(parameters_.example, 0);
    const auto are_equal = [](const GenericTensor& one, const GenericTensor& other) {
      return std::ranges::equal(std::as_bytes(std::span(one.values)), std::as_bytes(std::span(other.values)));
    };
    if (!std::ranges::equal(once.tensors(), again.tensors(), are_equal))
      info.notes.emplace_back("The draw gives other inputs for the same seed, so a rerun has other values.");
    return info;
  }

  std::optional<Magnitudes> magnitudes_in(const Case& test) override {
    try {
      GenericInputs inputs = inputs_of(test, 0);
      NumberTrace trace = inputs.new_trace();
      return magnitudes_of(Expectation(subject_, inputs, declaration(), &trace), trace);
    } catch (const UsageError&) {
      return std::nullopt;
    }
  }

  bool has_unread(const Setup& setup) override {
    try {
      GenericInputs inputs = inputs_of(Case::ordinary(setup), 0);
      return poison(inputs, {kAll, kUnread}, setup);
    } catch (const UsageError&) {
      // The case will meet the same error, and report it.
      return true;
    }
  }

  Attempt attempt(const Case& test, int turn) override {
    try {
      return attempt_on(test, std::make_shared<GenericInputs>(inputs_of(test, turn)));
    } catch (const UsageError& error) {
      if (is_example(test)) throw;
      return {test,
              {.status = Status::unsupported,
               .reason = fmt::format("the inputs or the reference: {}", error.what())}};
    }
  }

 private:
  // What the example shows under one choice of the options.
  struct Study {
    Example example;
    std::set<std::string> special_values;
  };

  // Hazards give up strength on purpose, so the user's demand for it holds for the user's data.
  static Properties without_must_catch(Properties settings) {
    std::erase_if(settings, [](const auto& each) { return each.first.ends_with("must_catch"); });
    return settings;
  }

  static Magnitudes magnitudes_of(const Expectation& expectation, const NumberTrace& trace) {
    Magnitudes found{.output = -kInfinity};
    const auto add = [&](const std::string& key, std::string text, double size, const Format& format,
                         bool is_exponent) {
      if (size > 0 && format.bits() > 8 && !format.is_integer())
        found.intermediates.push_back(
            {key, std::move(text), binary_log(size), binary_log(max_value(format)), is_exponent});
    };
    for (const TracedFormula& each : trace.formulas()) {
      add(each.key, each.text, each.largest, *each.format, false);
      add(each.key + " operand", "the operand of " + each.text, each.largest_exponent, kF32, true);
    }
    for (size_t output = 0; output < expectation.own().size(); ++output) {
      const TensorSpec& spec = expectation.own()[output].tensor.spec();
      const double largest = largest_finite(expectation.exact(output));
      add(spec.name, spec.name, largest, *spec.format, false);
      if (!spec.format->is_integer()) found.output = std::max(found.output, binary_log(largest));
    }
    return found;
  }

  const Declaration& declaration() const { return call_.backend().declaration; }
  bool is_example(const Case& test) const { return test.edits.empty() && test.setup == parameters_.example; }

  GenericInputs drawn(const Setup& setup, int turn) const {
    GenericInputs inputs(setup, seed_, turn);
    subject_.draw(inputs);
    return inputs;
  }

  // A softmax does not change when its logits move together, and their log-sum-exp moves with them.
  bool are_logits(GenericInputs inputs, const std::string& name, const Expectation& usual) const {
    for (double& value : inputs.input(name).values) value += 1;
    const Expectation moved(subject_, inputs, declaration());
    for (size_t output = 0; output < usual.own().size(); ++output) {
      const double tolerance = 1e-9 * (1 + largest_finite(usual.exact(output)));
      const auto follows = [&](double now, double before) {
        return !(std::min(std::fabs(now - before), std::fabs(now - before - 1)) > tolerance);
      };
      if (!std::ranges::equal(moved.exact(output), usual.exact(output), follows)) return false;
    }
    return true;
  }

  const Study& study_of(const Properties& options) {
    if (const auto known = studies_.find(options); known != studies_.end()) return known->second;
    GenericInputs inputs = drawn({parameters_.example.axes, options}, 0);
    NumberTrace trace = inputs.new_trace();
    const Expectation usual(subject_, inputs, declaration(), &trace);
    const bool has_exponential = std::ranges::any_of(
        trace.formulas(), [](const TracedFormula& each) { return each.largest_exponent > 0; });
    std::vector<Argument> arguments;
    for (const GenericTensor& tensor : inputs.tensors()) {
      Argument& argument = arguments.emplace_back(
          Argument{.name = tensor.spec.name, .shape = tensor.spec.shape, .layouts = layouts_for(tensor)});
      if (!tensor.holds_floats() || tensor.is_fixed) continue;
      const Format& format = *tensor.spec.format;
      argument.traits = Traits::of(tensor.values, {max_value(format), power_of_two(format.min_exponent()),
                                                   power_of_two(-format.fraction_bits)});
      if (contains(tensor.was_read, true))
        argument.role =
            has_exponential && are_logits(inputs, argument.name, usual) ? Role::logits : Role::varied;
    }
    return studies_.emplace(options, Study{Example(std::move(arguments)), usual.special_values()})
        .first->second;
  }

  bool poison(GenericInputs& inputs, const Edit& edit, const Setup& setup) {
    const Expectation marks_what_is_read(subject_, inputs, declaration());
    return inputs.poison(edit, example(setup.options));
  }

  GenericInputs inputs_of(const Case& test, int turn) {
    GenericInputs inputs = drawn(test.setup, turn);
    inputs.edit(test, example(test.setup.options), seed_, turn);
    for (const Edit& edit : test.edits) {
      if (edit.name == kUnread) poison(inputs, edit, test.setup);
    }
    return inputs;
  }

  // Every launch has its tensors at the same addresses, so another draw is all that this history needs.
  void make_earlier_calls(const Case& test) {
    std::vector<Setup> setups = test.earlier_calls();
    if (test.has(kSameAddresses)) setups.push_back(test.setup);
    for (const Setup& setup : setups) {
      try {
        launches_on(*executor_, drawn(setup, 1), Case::ordinary(setup));
      } catch (const UsageError&) {
        continue;
      }
    }
  }

  NumberReference reference_on(GenericInputs& inputs) const {
    return [this, &inputs](NumberRun& run) { subject_.reference(inputs, run); };
  }

  Result judged(const Case& test, GenericInputs& inputs, const Outputs& got, NumberRun* first_run) const {
    NumberTrial trial(got, reference_on(inputs), declaration(), NumberTrial::Turns::taken, first_run);
    return result_of_replays(trial.call(), is_example(test) ? call_ : call_of_hazards_);
  }

  // Returns why a failure on these inputs would say nothing about the kernel.
  std::string excuse(const Case& test, GenericInputs& inputs, const Expectation& expectation) const {
    const Result own = judged(test, inputs, expectation.own(), nullptr);
    if (own.verdict.failed()) return "the reference's own output fails on these inputs";
    return lets_gross_errors_pass(own) ? "the reference is ill-conditioned on these inputs" : "";
  }

  Result result_of_launch(const Case& test, const Observation& launch) const {
    const std::string reason = launch.reply.value("reason");
    if (launch.reply.outcome == Outcome::ok)
      return {.status = Status::fail,
              .reason = "the kernel changed memory that is no output",
              .verdict = launch.memory};
    if (launch.reply.outcome == Outcome::unavailable) return {.status = Status::skipped, .reason = reason};
    if (launch.reply.outcome != Outcome::unsupported) return failure_of(Symptom::error, reason);
    if (is_example(test)) return failure_of(Symptom::error, "the kernel declines the example: " + reason);
    return {.status = Status::unsupported, .reason = "the kernel declines: " + reason};
  }

  Attempt attempt_on(const Case& test, const std::shared_ptr<GenericInputs>& inputs) {
    Expectation expectation(subject_, *inputs, declaration());
    Attempt attempt{test, {.status = Status::weak}, expectation.cost()};
    for (const std::string& special : expectation.special_values()) {
      if (!test.may_give(special) && !study_of(test.setup.options).special_values.contains(special))
        attempt.result.reason = fmt::format("the reference itself gives {} on these inputs", special);
    }
    if (!attempt.result.reason.empty()) return attempt;
    make_earlier_calls(test);
    NumberRun* first_run = &expectation.run();
    for (const Observation& launch : launches_on(*executor_, *inputs, test)) {
      if (launch.reply.outcome != Outcome::ok || launch.memory.failed()) {
        attempt.result = result_of_launch(test, launch);
        break;
      }
      attempt.result = judged(test, *inputs, launch.outputs, std::exchange(first_run, nullptr));
      if (!attempt.has_failed()) continue;
      if (const std::string reason = is_example(test) ? "" : excuse(test, *inputs, expectation);
          !reason.empty())
        return {test, {.status = Status::weak, .reason = reason}, attempt.cost};
      attempt.explained = [this, inputs, got = launch.outputs] { return explained(*inputs, got); };
      break;
    }
    if (attempt.has_failed())
      attempt.fails_again = [this, test, inputs] { return attempt_on(test, inputs).has_failed(); };
    return attempt;
  }

  Result explained(GenericInputs& inputs, const Outputs& got) const {
    Result result = result_of_generic_reference(got, reference_on(inputs), call_of_hazards_, settings_);
    result.cause = cause_by_trace(got, reference_on(inputs), declaration(), inputs.new_trace());
    if (result.cause.id == "unknown" && !result.passes_with.empty())
      result.cause = {"rounds-more", "the kernel loses more than the reference allows"};
    return result;
  }

  GenericSubject subject_;
  Properties settings_;
  uint64_t seed_;
  LoneCall call_;
  LoneCall call_of_hazards_;
  std::unique_ptr<Executor> executor_;
  Parameters parameters_;
  std::map<Properties, Study> studies_;
};

}  // namespace

std::unique_ptr<Bench> make_generic_bench(GenericSubject subject, Properties settings, uint64_t seed) {
  return std::make_unique<GenericBench>(std::move(subject), std::move(settings), seed);
}

}  // namespace fpconform::varied
