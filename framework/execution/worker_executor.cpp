#include <fmt/format.h>

#include <bit>

#include "framework/execution/deadline.h"
#include "framework/execution/executor.h"
#include "framework/execution/worker_protocol.h"
#include "framework/platform/child_process.h"

namespace fpconform {
namespace {

using namespace std::chrono_literals;

// Starting a worker and opening a device are not the kernel's time, so a short --timeout leaves them this
// long.
constexpr std::chrono::milliseconds kLeastSetUpTime = 60s;
constexpr std::chrono::milliseconds kCloseTime = 5s;
constexpr std::chrono::milliseconds kCancelCheckInterval = 20ms;

class WorkerExecutor final : public Executor {
 public:
  WorkerExecutor(ModuleSpec spec, WorkerOptions options)
      : spec_(std::move(spec)), options_(std::move(options)) {}
  WorkerExecutor(const WorkerExecutor&) = delete;
  WorkerExecutor& operator=(const WorkerExecutor&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory can make a request throw.
  ~WorkerExecutor() override {
    if (worker_) call({.kind = Request::Kind::close}, kCloseTime);
  }

  Reply open() override {
    worker_ = std::make_unique<platform::ChildProcess>(options_.command, memory_);
    Reply reply = call({.kind = Request::Kind::open, .module = spec_}, set_up_time());
    if (reply.outcome != Outcome::ok) worker_.reset();
    return reply;
  }

  std::span<std::byte> memory(size_t bytes) override {
    memory_.reserve(std::bit_ceil(std::max<size_t>(bytes, 1 << 20)));
    return memory_.bytes().first(bytes);
  }

  Reply launch(const Launch& launch) override {
    if (Reply opened = worker_ ? Reply{} : reopen(); opened.outcome != Outcome::ok) return opened;
    Reply reply = call({.kind = Request::Kind::launch, .memory = memory_.ticket(), .launch = launch},
                       options_.timeout * launch.timeout_factor);
    // An error can leave a device context unusable, and the next case must not pay for that.
    if (reply.outcome == Outcome::error) worker_.reset();
    return reply;
  }

  Reply close() override {
    if (!worker_) return {};
    Reply reply = call({.kind = Request::Kind::close}, std::max(options_.timeout, kCloseTime));
    worker_.reset();
    return reply;
  }

  void release_memory() noexcept override { memory_.drop_pages(); }

  bool allows_any_thread() const override { return true; }

 private:
  std::chrono::milliseconds set_up_time() const { return std::max(options_.timeout, kLeastSetUpTime); }

  // A backend that opened once and no longer does has broken, which is no reason to skip.
  Reply reopen() {
    Reply reply = open();
    if (reply.outcome == Outcome::ok || reply.outcome == Outcome::cancelled) return reply;
    return Reply::because(Outcome::error, "the backend could not be opened again: " + reply.value("reason"));
  }

  Reply call(const Request& request, std::chrono::milliseconds limit) {
    const std::chrono::nanoseconds used_before = worker_->processor_time();
    worker_->send(to_line(request));
    const auto start = std::chrono::steady_clock::now();
    for (;;) {
      if (const std::optional<std::string> line = worker_->receive(kCancelCheckInterval)) {
        if (std::optional<Reply> reply = parse_reply(*line)) return *std::move(reply);
        if (!line->empty()) return give_up(Outcome::crash, "the kernel's process sent a garbled reply");
        const platform::Ending ending = worker_->finish();
        return give_up(ending.on_request ? Outcome::terminated : Outcome::crash,
                       "the kernel's process " + ending.text);
      }
      if (*options_.cancelled) return give_up(Outcome::cancelled, "interrupted");
      if (is_overdue(std::chrono::steady_clock::now() - start, worker_->processor_time() - used_before,
                     limit)) {
        return give_up(Outcome::timeout, fmt::format("no answer within {} s (see --timeout)",
                                                     std::chrono::duration<double>(limit).count()));
      }
    }
  }

  Reply give_up(Outcome outcome, std::string reason) {
    worker_.reset();
    return Reply::because(outcome, std::move(reason));
  }

  ModuleSpec spec_;
  WorkerOptions options_;
  platform::SharedMemory memory_{platform::SharedMemory::Side::parent};
  std::unique_ptr<platform::ChildProcess> worker_;
};

}  // namespace

std::unique_ptr<Executor> make_worker_executor(ModuleSpec spec, WorkerOptions options) {
  return std::make_unique<WorkerExecutor>(std::move(spec), std::move(options));
}

}  // namespace fpconform
