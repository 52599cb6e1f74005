#include "fpconform/library.h"

#include <map>

#include "diagnosis/diagnosis.h"
#include "engine/embedding.h"
#include "engine/gate/gate.h"
#include "engine/gate/waivers.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "engine/verify/verify.h"
#include "fpconform/kernel.h"
#include "framework/error.h"
#include "reports/wording.h"

using namespace fpconform;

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
    require_targets(heading, {});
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
    decide(report);
    return report;
  }

  RunReport report_on_all() {
    RunReport report = heading;
    for (const Case& test : cases)
      report.results.push_back(results.contains(test.id) ? results.at(test.id) : run(test));
    report.planned = std::ssize(cases);
    decide(report);
    return report;
  }

  const std::atomic<bool> never = false;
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
  const Result& result = report.results.front();
  const bool is_red = report.exit_code != ExitCode::passed && report.exit_code != ExitCode::nothing_judged;
  reply.add("status", std::string(name_of(is_red ? Status::fail : result.status)));
  reply.add("text", run_failures_text(report) + full_text(result, Spelling::cpp));
}

}  // namespace

fpconform_status fpconform_open_suite(const fpconform_backend* backend, const fpconform_attribute* options,
                                      int32_t option_count, const fpconform_reply* reply,
                                      fpconform_suite** suite) {
  return backend::detail::guarded(reply, [&](const backend::Reply& sink) {
    *suite = new fpconform_suite(*backend, properties_of(options, option_count));
    for (const Case& test : (*suite)->cases) sink.add("case", test.id);
    if (!(*suite)->heading.required_targets.empty()) sink.add("case", kWholeSuite);
  });
}

fpconform_status fpconform_run_case(fpconform_suite* suite, const char* id, const fpconform_reply* reply) {
  return backend::detail::guarded(reply, [&](const backend::Reply& sink) {
    if (id == std::string_view(kWholeSuite)) {
      const RunReport report = suite->report_on_all();
      sink.add("status",
               std::string(name_of(report.unmet_requirements.empty() ? Status::pass : Status::fail)));
      return sink.add("text", run_failures_text(report));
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
    for (const fpconform_tensor& tensor : backend::Call(*problem).tensors()) {
      if (tensor.rank < 0 || tensor.rank > FPCONFORM_MAX_RANK || tensor.data == nullptr)
        throw UsageError(std::string(tensor.name) + " has no data, or a rank outside 0 to 6");
      dump.tensors[tensor.name] =
          raw_view(dtype_named(tensor.format), {tensor.shape, tensor.shape + tensor.rank},
                   {tensor.strides, tensor.strides + tensor.rank}, tensor.data);
    }
    Properties settings = properties_of(problem->attributes, problem->attribute_count);
    if (*problem->op != '\0') settings.emplace_back("op", problem->op);
    const RunReport report = judge_in_memory(dump, settings, R"({{"{}", "{}"}})", full_diagnostics());
    // As a status, it would satisfy a test that expects these outputs to be wrong.
    if (!report.unmet_requirements.empty() && report.exit_code != ExitCode::failed)
      throw UsageError(run_failures_text(report));
    answer(report, sink);
  });
}
