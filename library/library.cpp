#include "fpconform/library.h"

#include <map>
#include <mutex>
#include <optional>

#include "diagnosis/diagnosis.h"
#include "engine/embedding.h"
#include "engine/gate/gate.h"
#include "engine/gate/targets.h"
#include "engine/gate/waivers.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "engine/varied/check.h"
#include "engine/varied/generic_bench.h"
#include "engine/verify/verify.h"
#include "fpconform/kernel.h"
#include "framework/error.h"
#include "library/current_run.h"
#include "reports/files.h"
#include "reports/terminal.h"

using namespace fpconform;

namespace {

// The verdicts between fpconform_begin_run and fpconform_end_run, which meet the required targets together.
class WholeRun {
 public:
  void begin() {
    const std::scoped_lock lock(mutex_);
    reports_.clear();
    targets_ = targets_of_variable();
    take_over_targets(targets_);
  }

  void hear(RunReport report) {
    const std::scoped_lock lock(mutex_);
    if (targets_.empty()) return;
    for (Result& result : report.results) result.pictures.reset();
    reports_.emplace_back(std::move(report), "");
  }

  bool has_taken_over(const std::string& target) {
    const std::scoped_lock lock(mutex_);
    return contains(targets_, target);
  }

  RunReport end() {
    const std::scoped_lock lock(mutex_);
    take_over_targets({});
    return joined(std::exchange(reports_, {}), std::exchange(targets_, {}));
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> targets_;
  std::vector<std::pair<RunReport, std::string>> reports_;
};

WholeRun& whole_run() {
  static WholeRun run;
  return run;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the name is that of the C interface.
struct fpconform_suite {
  fpconform_suite(const fpconform_backend& kernel, const Properties& settings)
      : options(options_from(settings)),
        installation(installation_of(kernel, "kernel")),
        backend("kernel", installation, options.backend, never),
        waivers(read_waiver_files(options.waiver_files), backend.info()) {
    if (!backend.info().available) throw backend::Unavailable(backend.info().reason);
    cases = select_for(backend.info(), {}, options.tier, options.reach, options.seed);
    executor = backend.take_executor();
    heading.backends = {backend.info()};
  }

  const Result& run(const Case& test) {
    std::optional<Result> result = run_case(test, options.seed, backend.info(), *executor, never);
    if (!result) throw std::runtime_error("the case was cancelled");
    if ((result->status == Status::pass || result->lost_device_midway) && known_to_run == nullptr)
      known_to_run = &test;
    waivers.apply(*result);
    diagnose({&*result, 1}, {&test, 1},
             {*executor, backend.info(), options.seed, "", never, options.shrinks});
    return results[test.id] = *std::move(result);
  }

  // One case is like a shard of its own.
  RunReport report_on(const Case& test) {
    RunReport report = heading;
    report.results = {run(test)};
    report.planned = 1;
    report.shard.count = 2;
    if (report.results.front().lacked_device && known_to_run != nullptr) {
      if (const auto loss = loss_of_device(*known_to_run, options.seed, backend.info(), *executor))
        report.faults.push_back(*loss);
    }
    return gated(std::move(report), [](const std::string& /*target*/) { return true; });
  }

  RunReport report_on_all() {
    RunReport report = heading;
    for (const Case& test : cases)
      report.results.push_back(results.contains(test.id) ? results.at(test.id) : run(test));
    report.planned = std::ssize(cases);
    // A target that this kernel does not run on may be left to the other kernels of the run.
    return gated(std::move(report),
                 [&](const std::string& target) { return !provides(backend.info(), target); });
  }

  // Holds a report to the required targets, but for those that the whole run has taken over and may keep.
  template <class Predicate>
  RunReport gated(RunReport report, Predicate may_be_left) const {
    std::vector<std::string> required = targets;
    std::erase_if(required, [&](const std::string& target) {
      return whole_run().has_taken_over(target) && may_be_left(target);
    });
    require_targets(report, required);
    decide(report);
    whole_run().hear(report);
    return report;
  }

  const std::atomic<bool> never = false;
  const std::vector<std::string> targets = targets_of_variable();
  RunOptions options;
  Installation installation;
  Backend backend;
  WaiverBook waivers;
  std::vector<Case> cases;
  std::unique_ptr<Executor> executor;
  RunReport heading;
  std::map<std::string, Result> results;
  const Case* known_to_run = nullptr;
};

namespace {

Properties properties_of(const fpconform_attribute* attributes, int32_t count) {
  Properties properties;
  for (const fpconform_attribute& each : std::span(attributes, static_cast<size_t>(count)))
    properties.emplace_back(key_of(each.key), each.value);
  return properties;
}

// Only all cases together can show that a required target has the passes that it needs.
constexpr const char* kWholeSuite = "required-targets";

void answer(const RunReport& report, const backend::Reply& reply) {
  reply.add("status", std::string(name_of(status_of_lone_result(report))));
  reply.add("text", run_failures_text(report) + full_text(report.results.front(), Spelling::cpp));
}

Syntax cpp_syntax() { return {R"({{"{}", "{}"}})", R"({"allow_weak", "true"})"}; }

RawTensor view_of(const fpconform_tensor& tensor) {
  if (tensor.rank < 0 || tensor.rank > FPCONFORM_MAX_RANK || tensor.data == nullptr)
    throw UsageError(std::string(tensor.name) + " has no data, or a rank outside 0 to 6");
  return raw_view(dtype_named(tensor.format), {tensor.shape, tensor.shape + tensor.rank},
                  {tensor.strides, tensor.strides + tensor.rank}, tensor.data);
}

Outputs outputs_of(const fpconform_problem& problem) {
  Outputs outputs;
  for (const fpconform_tensor& tensor : backend::Call(problem).tensors()) {
    const RawTensor raw = view_of(tensor);
    const TensorSpec spec{tensor.name, &parse_format(raw.dtype), raw.shape.empty() ? Shape{1} : raw.shape};
    checked_size(spec.name, spec.shape);
    if (spec.format->is_codebook())
      throw UsageError(spec.name + " is a codebook, to which nothing is rounded");
    if (find_output(outputs, spec.name) != nullptr) throw UsageError("two outputs are named " + spec.name);
    outputs.push_back({Tensor(spec, raw.load().bytes)});
  }
  if (outputs.empty()) throw UsageError("there is no output to judge");
  return outputs;
}

void answer_on_call(const RunReport& report, const backend::Reply& reply) {
  whole_run().hear(report);
  // As a status, it would satisfy a test that expects these outputs to be wrong.
  if (!report.unmet_requirements.empty() && report.exit_code != ExitCode::failed)
    throw UsageError(run_failures_text(report));
  answer(report, reply);
}

varied::GenericSubject subject_of(const fpconform_subject& given) {
  const auto call = [&given](const char* (*function)(void*, fpconform_inputs*),
                             varied::GenericInputs& inputs) {
    if (const char* const error = function(given.context, reinterpret_cast<fpconform_inputs*>(&inputs)))
      throw UsageError(error);
  };
  return {given.name, [=, &given](varied::GenericInputs& inputs) { call(given.draw, inputs); },
          [=, &given](varied::GenericInputs& inputs, NumberRun& run) {
            const CurrentRun current(run);
            call(given.reference, inputs);
          },
          given.kernel};
}

RunReport report_of_check(const fpconform_subject& subject, const Properties& settings) {
  Properties of_run;
  Properties of_call;
  std::vector<std::string> patterns;
  std::string json_file;
  for (const auto& [key, value] : settings) {
    if (key == "cases") {
      add_new(patterns, varied::fields_of(value, ';'));
    } else if (key == "json") {
      check_writable(json_file = value);
    } else {
      (contains(std::array{"tier", "seed", "budget", "shrink", "waivers"}, key) ? of_run : of_call)
          .emplace_back(key, value);
    }
  }
  std::erase(patterns, "");
  if (const LoneCall call(of_call, {}); !call.other_settings().empty()) {
    throw UsageError(
        "unknown option '" + call.other_settings().front().first +
        "': use cases, tier, seed, budget, shrink, waivers, json, ran_on, like, accumulator, declare "
        "or must_catch");
  }
  RunOptions options = options_of_whole_run(of_run);
  options.patterns = patterns;
  const std::unique_ptr<varied::Bench> bench =
      varied::make_generic_bench(subject_of(subject), of_call, options.seed);
  RunReport report = joined({{varied::check(*bench, options), ""}});
  if (!json_file.empty()) write_atomically(json_file, json_report(report));
  return report;
}

void answer_on_targets(const RunReport& report, const backend::Reply& reply) {
  reply.add("status", std::string(name_of(report.unmet_requirements.empty() ? Status::pass : Status::fail)));
  reply.add("text", run_failures_text(report));
}

}  // namespace

fpconform_status fpconform_open_suite(const fpconform_backend* backend, const fpconform_attribute* options,
                                      int32_t option_count, const fpconform_reply* reply,
                                      fpconform_suite** suite) {
  return backend::detail::guarded(reply, [&](const backend::Reply& sink) {
    *suite = new fpconform_suite(*backend, properties_of(options, option_count));
    for (const Case& test : (*suite)->cases) sink.add("case", test.id);
    if (!(*suite)->targets.empty()) sink.add("case", kWholeSuite);
  });
}

fpconform_status fpconform_run_case(fpconform_suite* suite, const char* id, const fpconform_reply* reply) {
  return backend::detail::guarded(reply, [&](const backend::Reply& sink) {
    if (id == std::string_view(kWholeSuite)) {
      const RunReport report = suite->report_on_all();
      if (report.required_targets.empty()) {
        sink.add("status", std::string(name_of(Status::skipped)));
        return sink.add("text", "this kernel runs on no required target, so the run's others must");
      }
      return answer_on_targets(report, sink);
    }
    const auto test = std::ranges::find(suite->cases, id, &Case::id);
    if (test == suite->cases.end()) throw UsageError(std::string(id) + " is no case of this suite");
    answer(suite->report_on(*test), sink);
  });
}

void fpconform_close_suite(fpconform_suite* suite) {
  const std::unique_ptr<fpconform_suite> owned(suite);
  // Only this way is an exit(0) in the kernel's close seen.
  if (owned) owned->executor->close();
}

fpconform_status fpconform_judge(const fpconform_problem* problem, const fpconform_reply* reply) {
  return backend::detail::guarded(reply, [&](const backend::Reply& sink) {
    Dump dump;
    for (const fpconform_tensor& tensor : backend::Call(*problem).tensors())
      dump.tensors[tensor.name] = view_of(tensor);
    Properties settings = properties_of(problem->attributes, problem->attribute_count);
    if (*problem->op != '\0') settings.emplace_back("op", problem->op);
    answer_on_call(report_on_tensors(dump, settings, cpp_syntax(), full_diagnostics()), sink);
  });
}

fpconform_status fpconform_judge_by_reference(const fpconform_problem* problem,
                                              int32_t (*reference)(void* context), void* context,
                                              const fpconform_reply* reply) {
  return backend::detail::guarded(reply, [&](const backend::Reply& sink) {
    const Properties settings = properties_of(problem->attributes, problem->attribute_count);
    const LoneCall call = call_with_generic_reference(settings, cpp_syntax());
    const auto run_reference = [&](NumberRun& run) {
      const CurrentRun current(run);
      if (reference(context) != 0) throw UsageError("the reference failed");
    };
    answer_on_call(
        call.report_on(result_of_generic_reference(outputs_of(*problem), run_reference, call, settings)),
        sink);
  });
}

fpconform_status fpconform_check_by_reference(const fpconform_subject* subject,
                                              const fpconform_attribute* options, int32_t option_count,
                                              const fpconform_reply* reply) {
  return backend::detail::guarded(reply, [&](const backend::Reply& sink) {
    const RunReport report = report_of_check(*subject, properties_of(options, option_count));
    whole_run().hear(report);
    sink.add("exit_code", std::to_string(static_cast<int>(report.exit_code)));
    sink.add("text", terminal_report(report, {.spelling = Spelling::cpp}));
  });
}

fpconform_status fpconform_begin_run(const fpconform_reply* reply) {
  return backend::detail::guarded(reply, [](const backend::Reply& /*sink*/) { whole_run().begin(); });
}

fpconform_status fpconform_end_run(const fpconform_reply* reply) {
  return backend::detail::guarded(
      reply, [](const backend::Reply& sink) { answer_on_targets(whole_run().end(), sink); });
}
