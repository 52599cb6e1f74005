#include "bringup/qualify/qualify.h"

#include <set>

#include "engine/gate/gate.h"
#include "engine/run/selection.h"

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

// `records` is false if another route has run the same kernels on this kind of board.
RouteStudy study(Backend& backend, bool records, const std::atomic<bool>& cancelled) {
  RouteStudy route{backend.info()};
  if (const std::unique_ptr<Executor> executor = backend.take_executor()) {
    std::vector<std::string> unsound;
    if (runs_bundled_kernels(backend)) {
      const LayoutCheck& check = route.layouts.emplace(check_layouts(backend.info(), *executor, cancelled));
      for (const auto& [kernel, id] : check.failures) unsound.push_back(kernel);
    }
    if (records) route.recordings = record_inner_products(backend, *executor, unsound, cancelled);
    try {
      route.probe = probe(backend.info(), *executor);
    } catch (const std::runtime_error& error) {
      // The suite meets the same failure, and reports it.
      route.probe.rows.push_back({"not probed", error.what()});
    }
  }
  return route;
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
  decide(found.report);
}

}  // namespace

ExitCode Qualification::exit_code() const {
  const bool is_our_fault =
      std::ranges::any_of(routes, [](const RouteStudy& route) { return !route.blamed.empty(); });
  const bool has_worse = report.exit_code == ExitCode::failed || report.exit_code == ExitCode::interrupted;
  return is_our_fault && !has_worse ? ExitCode::internal_error : report.exit_code;
}

Qualification qualify(RunOptions options, const Installation& installation,
                      const std::atomic<bool>& cancelled,
                      const std::function<void(const std::string& step)>& announce,
                      const Progress& progress) {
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
    select_for(info, options.patterns, options.tier);
    announce("checking and probing " + info.name);
    const std::string kernels = info.target + (runs_bundled_kernels(backend) ? "" : info.plain_name());
    const RouteStudy& route =
        found.routes.emplace_back(study(backend, !recorded.contains(kernels), cancelled));
    if (!route.recordings.empty()) recorded.insert(kernels);
    options.required_targets.push_back(info.target);
  }

  announce("running the " + std::string(name_of(options.tier)) + " tier");
  found.report = run(options, installation, cancelled, progress);
  for (const Result& result : found.report.results) {
    if (result.reproducer && !result.reproducer->file.empty() &&
        !contains(found.reproducer_files, result.reproducer->file))
      found.reproducer_files.push_back(result.reproducer->file);
  }
  assign_blame(found);
  return found;
}

}  // namespace fpconform
