#include "engine/run/backends.h"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <utility>

#include "engine/declaring.h"
#include "framework/error.h"
#include "framework/hash.h"
#include "operations/operation.h"

namespace fpconform {

namespace fs = std::filesystem;

namespace {

constexpr int kMostDevices = 128;

// A backend gives its count with a refusal too, so asking first for a device that no machine has takes none.
int count_devices(const std::string& name, const Installation& installation, const BackendOptions& options,
                  const std::atomic<bool>& cancelled) {
  for (const int device : {kMostDevices, 0}) {
    const Backend backend(name, device, installation, options, cancelled);
    if (const std::string stated = backend.description().value("devices"); !stated.empty())
      return std::max(static_cast<int>(parse_integer("devices of " + name, stated, 0, kMostDevices)), 1);
    const bool ignores_number = device == kMostDevices && backend.info().available;
    if (ignores_number || (device == 0 && !backend.info().available)) return 1;
  }
  throw UsageError(
      fmt::format("{} does not say how many devices it has: give --device N, or have it reply to open with "
                  "devices = COUNT",
                  name));
}

}  // namespace

bool is_simulated() {
  const char* const variable = std::getenv("FPCONFORM_EMULATED");
  return variable != nullptr && *variable != '\0' &&
         parse_choice("FPCONFORM_EMULATED", variable, {"0", "1"}) == 1;
}

Backend::Backend(const std::string& name, int device, const Installation& installation,
                 const BackendOptions& options, const std::atomic<bool>& cancelled)
    : installation_(&installation),
      options_(&options),
      cancelled_(&cancelled),
      spec_{.device = device},
      worker_command_(installation.worker_command) {
  resolve(name);
  info_.device_number = device;
  info_.declaration = declaration_of(options.declared);
  if (info_.reason.empty()) {
    first_ = make_executor();
    const Reply reply = first_->open();
    outcome_ = reply.outcome;
    info_.reason = reply.value("reason");
    // A built-in module that does not load lacks a vendor's library, which is the machine's state and no
    // mistake.
    if (outcome_ == Outcome::not_loaded && built_in_) outcome_ = Outcome::unavailable;
    if (outcome_ == Outcome::not_loaded || outcome_ == Outcome::unsupported) {
      throw UsageError(fmt::format("cannot use the backend {}: {}", info_.name, info_.reason));
    }
    info_.available = outcome_ == Outcome::ok;
    description_ = reply;
    if (info_.available) at_origin("the backend " + info_.name, [&] { read_description(reply); });
  }
  if (info_.available && info_.routes.empty())
    at_origin(info_.name, [&] { check_declaration(info_.declaration); });
}

void Backend::resolve(const std::string& name) {
  const size_t colon = name.find(':');
  const std::string base = normalized(name.substr(0, colon));
  const std::vector<Installation::BuiltIn>& built_ins = installation_->built_ins;
  if (const auto found = std::ranges::find(built_ins, base, &Installation::BuiltIn::name);
      found != built_ins.end()) {
    built_in_ = true;
    info_.name = normalized(name);
    if (info_.name.ends_with(':')) info_.name.pop_back();
    info_.reason = found->why_missing;
    if (colon != std::string::npos) spec_.argument = normalized(name.substr(colon + 1));
    const fs::path stem = fs::path(installation_->module_folder) / base;
    if (!found->worker_command.empty()) {
      if (options_->in_process)
        throw UsageError(fmt::format("{} runs in a process of its own: drop --in-process", base));
      worker_command_ = found->worker_command;
    } else if (found != built_ins.begin()) {
      spec_.path = stem.string() + installation_->module_suffix;
    }
    if (const std::string waivers = stem.string() + ".waivers.toml";
        !stem.parent_path().empty() && fs::exists(waivers))
      shipped_waivers_ = waivers;
    return;
  }

  // A path may hold colons of its own: it is the longest start of the name that is a file.
  info_.name = name;
  for (size_t end = name.size(); end != std::string::npos && end > 0; end = name.rfind(':', end - 1)) {
    std::error_code unreadable;
    if (!fs::is_regular_file(name.substr(0, end), unreadable)) continue;
    spec_.path = fs::absolute(name.substr(0, end)).string();
    if (end < name.size()) spec_.argument = name.substr(end + 1);
    return;
  }
  const std::vector<std::string> known = texts_of(built_ins, &Installation::BuiltIn::name);
  throw UsageError(fmt::format("'{}' is neither a backend nor a file: use {}, all, or the path of a module",
                               name, join(known, ", ")));
}

std::unique_ptr<Executor> Backend::make_executor() const {
  if (options_->in_process) return make_in_process_executor(spec_, installation_->embedded);
  return make_worker_executor(spec_, {worker_command_, options_->timeout, cancelled_});
}

void Backend::let_go_of_device() {
  if (!first_ || has_let_go_ || !info_.available || info_.target == "cpu" || options_->in_process) return;
  // A close that fails does so again when the run ends, and counts then.
  first_->close();
  has_let_go_ = true;
}

std::unique_ptr<Executor> Backend::take_executor() {
  // If that fails, each launch tries again and says why.
  if (std::exchange(has_let_go_, false)) first_->open();
  if (first_) return std::move(first_);
  std::unique_ptr<Executor> executor = make_executor();
  return executor->open().outcome == Outcome::ok ? std::move(executor) : nullptr;
}

// Keys that this version does not know are left alone, so that a newer module still runs.
void Backend::read_description(const Reply& reply) {
  constexpr std::string_view kVersion = "version.";
  if (!spec_.path.empty() || !worker_command_.empty())
    info_.build =
        fmt::format("{:016x}", hash_of_file(spec_.path.empty() ? worker_command_.front() : spec_.path));
  info_.target = "unnamed";
  // Only a backend's own word makes a result count as run on hardware.
  info_.evidence = Evidence::emulated;
  for (const auto& [key, value] : reply.properties) {
    if (key == "target") info_.target = value;
    if (key == "device") info_.device = value;
    if (key == "board") info_.board = value;
    if (key == kLibrariesKey) info_.libraries = value;
    if (key == "evidence")
      info_.evidence = static_cast<Evidence>(parse_choice(key, value, {"hardware", "emulated"}));
    info_.limits.set(key, value);
    if (key == "note") info_.notes.push_back(value);
    if (key == "route" && spec_.argument.empty()) info_.routes.push_back(info_.name + ":" + value);
    if (key == "documented") info_.documented.push_back(value);
    if (key == "lacks.hardware") info_.lacks.emplace_back(value, Lack::hardware);
    if (key == "lacks.kernel") info_.lacks.emplace_back(value, Lack::kernel);
    if (key.starts_with(kVersion)) info_.versions.emplace_back(key.substr(kVersion.size()), value);
  }
  info_.declaration = declaration_of(options_->declared, info_.target, reply.declared());
  if (is_simulated()) info_.evidence = Evidence::emulated;
}

std::vector<Backend> open_backends(const std::vector<std::string>& names, const Installation& installation,
                                   const BackendOptions& options, const std::atomic<bool>& cancelled) {
  std::vector<Backend> backends;
  const auto add = [&](Backend backend, int devices) {
    if (devices > 1) backend.name_after_device();
    const auto same = [&](const Backend& other) { return other.info().name == backend.info().name; };
    if (std::ranges::none_of(backends, same)) backends.push_back(std::move(backend));
  };
  // A GPU in exclusive-process mode admits one context, so only one backend at a time stays open.
  const auto make_room = [&] {
    for (Backend& backend : backends) backend.let_go_of_device();
  };
  const auto open = [&](const std::string& name) {
    make_room();
    const int devices = options.all_devices ? count_devices(name, installation, options, cancelled) : 1;
    for (int device = options.device; device < options.device + devices; ++device) {
      std::vector<std::string> routes;
      std::vector<std::string> notes;
      {
        Backend backend(name, device, installation, options, cancelled);
        routes = backend.info().routes;
        notes = backend.info().notes;
        if (routes.empty()) add(std::move(backend), devices);
      }
      for (const std::string& route : routes) {
        make_room();
        Backend backend(route, device, installation, options, cancelled);
        // The reports know only routes, so the first one carries what was said of them all.
        backend.add_notes(std::exchange(notes, {}));
        add(std::move(backend), devices);
      }
    }
  };
  if (names.empty()) open(installation.built_ins.front().name);
  for (const std::string& name : names) {
    if (normalized(name) != "all") {
      open(name);
      continue;
    }
    for (const Installation::BuiltIn& built_in : installation.built_ins) {
      if (!built_in.stand_in) open(built_in.name);
    }
  }
  if (backends.size() > 1) make_room();
  return backends;
}

}  // namespace fpconform
