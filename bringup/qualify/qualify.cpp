#include "bringup/qualify/qualify.h"

#include <fmt/format.h>

#include <set>

#include "bringup/coverage/coverage.h"
#include "engine/gate/gate.h"
#include "engine/gate/targets.h"
#include "engine/run/selection.h"
#include "framework/accumulator.h"

namespace fpconform {
namespace {

// A machine with one vendor's GPUs lacks the other's runtime, and a processor's own graphics is no board to
// qualify. A backend that was named stays, and so does one whose opening failed.
void keep_what_is_there(const std::vector<Backend>& found, bool were_named, RunOptions& options) {
  const auto is_there = [](const Backend& backend) { return backend.outcome() != Outcome::unavailable; };
  if (!were_named) {
    std::erase_if(options.backends, [&](const std::string& family) {
      return std::ranges::none_of(found, [&](const Backend& backend) {
        return is_there(backend) && backend.info().name.starts_with(family);
      });
    });
  }
  std::set<int> devices;
  for (const Backend& backend : found) {
    if (is_there(backend)) devices.insert(backend.info().device_number);
  }
  if (devices.size() != 1) return;
  options.backend.all_devices = false;
  options.backend.device = *devices.begin();
}

// Returns the families, such as matmul/e4m3-e4m3-f32, that the probe keeps to, or none if it may take any.
std::vector<std::string> families_to_probe(const BackendInfo& backend, const RunOptions& options) {
  std::vector<std::string> families;
  if (options.patterns.empty()) return families;
  for (const Case& test : select_for(backend, options.patterns, options.tier)) {
    if (test.file.empty()) add_new(families, {test.id.substr(0, test.id.find('/', test.id.find('/') + 1))});
  }
  return families;
}

// `records` is false if another route has run the same kernels on this kind of board.
RouteStudy study(Backend& backend, const std::vector<std::string>& families, bool records,
                 const std::atomic<bool>& cancelled) {
  RouteStudy route{backend.info()};
  if (const std::unique_ptr<Executor> executor = backend.take_executor()) {
    std::vector<std::string> unsound;
    if (runs_bundled_kernels(backend)) {
      const LayoutCheck& check = route.layouts.emplace(check_layouts(backend.info(), *executor, cancelled));
      for (const auto& [kernel, id] : check.failures) unsound.push_back(kernel);
    }
    if (records) route.recordings = record_inner_products(backend, *executor, unsound, cancelled);
    try {
      route.probe = probe(backend.info(), *executor, families);
    } catch (const std::runtime_error& error) {
      // The suite meets the same failure, and reports it.
      route.probe.rows.push_back({"not probed", error.what()});
    }
  }
  return route;
}

// A route of which nothing was measured must not look like one that agrees.
std::vector<ProbeRow> rows_of(const RouteStudy& route) {
  std::vector<ProbeRow> rows = route.probe.rows;
  if (rows.empty())
    rows.push_back({"arithmetic", "nothing could be measured", route.backend.declaration.accumulator->name});
  if (route.blamed.empty()) return rows;
  // What a kernel with a wrong layout measures says nothing about the board.
  for (ProbeRow& row : rows) row.agreement = Agreement::cannot_tell;
  return rows;
}

// Some questions are answered by a case of the suite. A waiver of that case has accepted the difference,
// which then stands among the backend's notes.
void excuse_waived_rows(const ProbeReport& probed, const std::vector<Result>& results, BackendInfo& backend) {
  for (const auto& asked : probed.cases_of_questions) {
    const auto row = std::ranges::find(backend.probed, asked.first, &ProbeRow::question);
    const auto waived = std::ranges::find_if(results, [&](const Result& result) {
      return result.status == Status::waived && result.backend == backend.name && result.id == asked.second;
    });
    if (row == backend.probed.end() || row->agreement != Agreement::differs || waived == results.end())
      continue;
    backend.notes.push_back(fmt::format("The waiver {} excuses a difference in {}: measured {}, declared {}.",
                                        join(waived->waivers, " and "), row->question, row->measured,
                                        row->declared));
    backend.probed.erase(row);
  }
}

void mark_as_qualification(RunReport& report, const std::vector<RouteStudy>& routes) {
  report.is_qualification = true;
  for (const RouteStudy& route : routes) {
    const auto backend = std::ranges::find(report.backends, route.backend.name, &BackendInfo::name);
    if (backend == report.backends.end()) continue;
    backend->probed = rows_of(route);
    excuse_waived_rows(route.probe, report.results, *backend);
  }
}

void assign_blame(Qualification& found) {
  for (RouteStudy& route : found.routes) {
    std::vector<std::string> libraries;
    for (const RouteStudy& other : found.routes) {
      if (!other.layouts && other.backend.device_number == route.backend.device_number &&
          other.backend.target == route.backend.target)
        libraries.push_back(other.backend.name);
    }
    if (const auto& layouts = route.layouts)
      route.blamed = blame_bundled_kernels(*layouts, route.backend, libraries, found.report);
  }
}

}  // namespace

bool is_required_as_emulated(const BackendInfo& backend, const std::vector<std::string>& targets) {
  RunReport report;
  require_targets(report, targets);
  return std::ranges::any_of(report.required_targets, [&](const std::string& target) {
    return requirement_of(target).may_be_emulated && provides(backend, target);
  });
}

ExitCode Qualification::exit_code() const {
  const bool is_our_fault =
      std::ranges::any_of(routes, [](const RouteStudy& route) { return !route.blamed.empty(); });
  const bool has_worse = report.exit_code == ExitCode::failed || report.exit_code == ExitCode::interrupted;
  return is_our_fault && !has_worse ? ExitCode::internal_error : report.exit_code;
}

Qualification qualify(RunOptions options, const Installation& installation,
                      const std::atomic<bool>& cancelled,
                      const std::function<void(const std::string& step)>& announce, const Progress& progress,
                      const Checkpoints& checkpoints) {
  Qualification found;
  const bool were_named = !options.backends.empty();
  if (!were_named) options.backends = {"hip", "cuda"};
  const BackendOptions everywhere = options.backend;
  {
    const std::vector<Backend> backends =
        open_backends(options.backends, installation, everywhere, cancelled);
    for (const Backend& backend : backends) {
      if (!backend.info().available) found.absent.push_back(backend.info());
    }
    if (std::ranges::count(backends, Outcome::unavailable, &Backend::outcome) == std::ssize(backends)) {
      require_targets(found.report, options.required_targets);
      found.report.cut_short = cancelled;
      decide(found.report);
      return found;
    }
    keep_what_is_there(backends, were_named, options);
  }

  std::set<std::string> recorded;
  for (Backend& backend : open_backends(options.backends, installation, options.backend, cancelled)) {
    const BackendInfo& info = backend.info();
    if (!info.available || cancelled) continue;
    // Before anything slow, so that a mistyped pattern is refused at once.
    const std::vector<std::string> families = families_to_probe(info, options);
    announce("checking and probing " + info.name);
    const std::string kernels = info.target + (runs_bundled_kernels(backend) ? "" : info.plain_name());
    // Captures serve to make a model, and prove nothing, so a budget has no time for them.
    const bool records = !recorded.contains(kernels) && options.budget.count() == 0;
    const RouteStudy& route = found.routes.emplace_back(study(backend, families, records, cancelled));
    if (!route.recordings.empty()) recorded.insert(kernels);
    if (!is_required_as_emulated(info, options.required_targets))
      options.required_targets.push_back(info.target);
  }

  announce("running the " + std::string(name_of(options.tier)) + " tier");
  options.diagnostics.cover = count_corners;
  // The journal holds what was measured too, or a report made from it would pass a board that differs.
  Checkpoints with_probes = checkpoints;
  if (checkpoints.resume) {
    with_probes.resume = [&](RunReport plan) {
      mark_as_qualification(plan, found.routes);
      return checkpoints.resume(plan);
    };
  }
  found.report = run(options, installation, cancelled, progress, with_probes);
  for (const Result& result : found.report.results) {
    if (result.reproducer && !result.reproducer->file.empty() &&
        !contains(found.reproducer_files, result.reproducer->file))
      found.reproducer_files.push_back(result.reproducer->file);
  }
  assign_blame(found);
  mark_as_qualification(found.report, found.routes);
  decide(found.report);
  return found;
}

}  // namespace fpconform
