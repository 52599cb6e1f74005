#include "fpconform/library.h"

#include "diagnosis/diagnosis.h"
#include "engine/embedding.h"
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
    cases = select_for(backend.info(), {}, options.tier);
    executor = backend.take_executor();
  }

  const std::atomic<bool> never = false;
  RunOptions options;
  Installation installation;
  Backend backend;
  WaiverBook waivers;
  std::vector<Case> cases;
  std::unique_ptr<Executor> executor;
};

namespace {

Properties properties_of(const fpconform_attribute* attributes, int32_t count) {
  Properties properties;
  for (const fpconform_attribute& each : std::span(attributes, static_cast<size_t>(count)))
    properties.emplace_back(key_of(each.key), each.value);
  return properties;
}

void answer(const Result& result, const backend::Reply& reply) {
  reply.add("status", std::string(name_of(result.status)));
  reply.add("text", full_text(result));
}

}  // namespace

fpconform_status fpconform_open_suite(const fpconform_backend* backend, const fpconform_attribute* options,
                                      int32_t option_count, const fpconform_reply* reply,
                                      fpconform_suite** suite) {
  return backend::detail::guarded(reply, [&](const backend::Reply& sink) {
    *suite = new fpconform_suite(*backend, properties_of(options, option_count));
    for (const Case& test : (*suite)->cases) sink.add("case", test.id);
  });
}

fpconform_status fpconform_run_case(fpconform_suite* suite, const char* id, const fpconform_reply* reply) {
  return backend::detail::guarded(reply, [&](const backend::Reply& sink) {
    const auto test = std::ranges::find(suite->cases, id, &Case::id);
    if (test == suite->cases.end()) throw UsageError(std::string(id) + " is no case of this suite");
    std::optional<Result> result =
        run_case(*test, suite->options.seed, suite->backend.info(), *suite->executor, suite->never);
    if (!result) throw std::runtime_error("the case was cancelled");
    suite->waivers.apply(*result);
    diagnose({&*result, 1}, {&*test, 1},
             {*suite->executor, suite->backend.info(), suite->options.seed, "", suite->never});
    answer(*result, sink);
  });
}

void fpconform_close_suite(fpconform_suite* suite) { delete suite; }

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
    answer(judge_in_memory(dump, settings, R"({{"{}", "{}"}})", full_diagnostics()), sink);
  });
}
