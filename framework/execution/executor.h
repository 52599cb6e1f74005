#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fpconform/backend.h"
#include "framework/declaration.h"
#include "framework/tensor.h"

namespace fpconform {

// Where a tensor lies in an executor's memory.
struct Placement {
  std::string name;
  std::string format;
  bool is_output = false;
  Shape shape;
  Shape strides;
  uint64_t offset = 0;  // where the allocation starts
  uint64_t bytes = 0;
  uint64_t data_offset = 0;
};

struct Launch {
  std::string op;
  Properties attributes;
  std::vector<Placement> tensors;
  int64_t timeout_factor = 1;  // it may take this many times the timeout
};

// The first four are the statuses of the C interface.
enum class Outcome : uint8_t {
  ok,
  unsupported,
  unavailable,
  error,
  not_loaded,
  withheld,  // the backend does not understand a word of the problem, and never saw it
  crash,
  terminated,  // the worker was asked to end, by a scheduler or a shutdown
  timeout,
  cancelled,
};

struct Reply {
  Outcome outcome = Outcome::ok;
  Properties properties;

  static Reply because(Outcome outcome, std::string reason) {
    return {outcome, {{"reason", std::move(reason)}}};
  }
  // The first value under `key`, or "".
  std::string value(std::string_view key) const;
  // Its keys declare.KEY, as KEY.
  Properties declared() const;
};

struct ModuleSpec {
  std::string path;  // empty for the backend that is linked into the program
  std::string argument;
  int device = 0;
};

// The key under which the reply to `open` has a digest of the libraries that the backend brought with it.
inline constexpr std::string_view kLibrariesKey = "fpconform.libraries";

// Runs one backend's kernels. Use one executor from one thread at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual Reply open() = 0;
  // Memory that the kernel can see, aligned to 256 bytes. Ask for it again before each launch.
  virtual std::span<std::byte> memory(size_t bytes) = 0;
  virtual Reply launch(const Launch& launch) = 0;
  // Anything but ok is the backend's failure. An executor that is destroyed closes too, but tells nobody.
  virtual Reply close() = 0;

  // The next launch after it may come a little later.
  virtual void release_memory() noexcept = 0;

  // Returns true if the backend cannot tell which thread calls this executor.
  virtual bool allows_any_thread() const { return false; }
};

// Calls the kernel directly, which suits a debugger. A crash or a hang is the caller's too.
// `embedded` serves a spec without a path.
std::unique_ptr<Executor> make_in_process_executor(ModuleSpec spec, const fpconform_backend* embedded);

struct WorkerOptions {
  std::vector<std::string> command;  // a program that calls serve_worker
  std::chrono::milliseconds timeout;
  const std::atomic<bool>* cancelled;
};

// Calls the kernel in a long-lived child process, and starts a new one after a crash, a hang or an error.
std::unique_ptr<Executor> make_worker_executor(ModuleSpec spec, WorkerOptions options);

// The child's side: answers on standard input and output until the parent closes them or dies.
[[noreturn]] void serve_worker(const fpconform_backend* embedded);

}  // namespace fpconform
