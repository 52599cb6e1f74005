#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "framework/execution/executor.h"
#include "framework/result.h"

namespace fpconform {

// What the front end knows about where it is installed.
struct Installation {
  struct BuiltIn {
    std::string name;
    std::string why_missing;                  // empty if it was built
    bool stand_in = false;                    // it models a device, so "all" leaves it out
    std::vector<std::string> worker_command;  // starts the program that holds it, if it is no module
  };

  std::vector<std::string> worker_command;
  std::string module_folder;
  std::string module_suffix;
  const fpconform_backend* embedded = nullptr;  // the first of built_ins
  std::vector<BuiltIn> built_ins;
};

struct BackendOptions {
  int device = 0;
  bool all_devices = false;
  bool in_process = false;
  std::chrono::milliseconds timeout = std::chrono::minutes(1);
  Properties declared;  // applied over what the backend declares itself
};

// A backend as --backend names it.
class Backend {
 public:
  // Throws UsageError for an unknown name, and for a module or an argument that cannot work.
  Backend(const std::string& name, const Installation& installation, const BackendOptions& options,
          const std::atomic<bool>& cancelled)
      : Backend(name, options.device, installation, options, cancelled) {}
  Backend(const std::string& name, int device, const Installation& installation,
          const BackendOptions& options, const std::atomic<bool>& cancelled);

  // Makes its name "NAME@N", for a run on several devices.
  void name_after_device() { info_.name += "@" + std::to_string(info_.device_number); }
  void add_notes(const std::vector<std::string>& notes) {
    info_.notes.insert(info_.notes.end(), notes.begin(), notes.end());
  }

  const BackendInfo& info() const { return info_; }
  const Reply& description() const { return description_; }
  // How opening went. Anything but ok or unavailable is the backend's failure.
  Outcome outcome() const { return outcome_; }
  // The waiver file that ships with it, or "".
  const std::string& shipped_waivers() const { return shipped_waivers_; }

  // Closes a device other than the processor until an executor is taken, so that another backend can have it.
  void let_go_of_device();
  // The executor that was opened first, and then new ones, which are null if they do not open.
  std::unique_ptr<Executor> take_executor();

 private:
  void resolve(const std::string& name);
  std::unique_ptr<Executor> make_executor() const;
  void read_description(const Reply& reply);

  const Installation* installation_;
  const BackendOptions* options_;
  const std::atomic<bool>* cancelled_;
  ModuleSpec spec_;
  std::vector<std::string> worker_command_;
  bool built_in_ = false;
  std::string shipped_waivers_;
  BackendInfo info_;
  Reply description_;
  Outcome outcome_ = Outcome::unavailable;
  std::unique_ptr<Executor> first_;
  bool has_let_go_ = false;
};

// A simulator behind a vendor's interface looks like a board, so only its user can tell.
bool is_simulated();

// Opens each named backend once, or in its place each of its routes. "all" stands for every built-in one
// that is no stand-in, and no name for the embedded one. With `all_devices`, each is opened on each device.
std::vector<Backend> open_backends(const std::vector<std::string>& names, const Installation& installation,
                                   const BackendOptions& options, const std::atomic<bool>& cancelled);

}  // namespace fpconform
