#include <fmt/format.h>

#include <bit>
#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/shared_memory_object.hpp>
#include <random>

#include "framework/child_process.h"
#include "framework/executor.h"
#include "framework/free_memory.h"
#include "framework/platform.h"
#include "framework/worker_protocol.h"

namespace fpconform {
namespace {

namespace ipc = boost::interprocess;
using namespace std::chrono_literals;

// Starting a worker and opening a device are not the kernel's time, so a short --timeout leaves them this
// long.
constexpr std::chrono::milliseconds kLeastSetUpTime = 60s;
constexpr std::chrono::milliseconds kCloseTime = 5s;
constexpr std::chrono::milliseconds kCancelCheckInterval = 20ms;

// A name for shared memory, removed as soon as both sides have mapped it so that nothing outlives the run.
class TemporaryName {
 public:
  TemporaryName() {
    std::random_device entropy;
    text_ = fmt::format("fpconform-{:08x}{:08x}", entropy(), entropy());
  }
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;
  ~TemporaryName() { ipc::shared_memory_object::remove(text_.c_str()); }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

class WorkerExecutor final : public Executor {
 public:
  WorkerExecutor(ModuleSpec spec, WorkerOptions options)
      : spec_(std::move(spec)), options_(std::move(options)) {}
  WorkerExecutor(const WorkerExecutor&) = delete;
  WorkerExecutor& operator=(const WorkerExecutor&) = delete;

  ~WorkerExecutor() override {
    if (!worker_) return;
    worker_->send(to_line(Request{.kind = Request::Kind::close}));
    worker_->receive(kCloseTime);
  }

  Reply open() override {
    worker_ = std::make_unique<ChildProcess>(options_.command);
    mapped_by_worker_ = false;
    Reply reply = call({.kind = Request::Kind::open, .module = spec_}, set_up_time());
    if (reply.outcome != Outcome::ok) worker_.reset();
    return reply;
  }

  std::span<std::byte> memory(size_t bytes) override {
    set_up_ = worker_ ? Reply{} : reopen();
    if (!mapped_by_worker_ || bytes > region_.get_size())
      share(std::bit_ceil(std::max<size_t>(bytes, 1 << 20)));
    return {static_cast<std::byte*>(region_.get_address()), bytes};
  }

  Reply launch(const Launch& launch) override {
    if (set_up_.outcome != Outcome::ok) return set_up_;
    Reply reply = call({.kind = Request::Kind::launch, .launch = launch}, options_.timeout * launch.patience);
    // An error can leave a device context unusable, and the next case must not pay for that.
    if (reply.outcome == Outcome::error) worker_.reset();
    return reply;
  }

  int64_t most_memory() const override { return free_shared_memory(); }

  // The worker maps the region too, so its pages are dropped in place.
  void release_memory() noexcept override { drop_shared_pages(region_.get_address(), region_.get_size()); }

 private:
  std::chrono::milliseconds set_up_time() const { return std::max(options_.timeout, kLeastSetUpTime); }

  // A backend that opened once and no longer does has broken, which is no reason to skip.
  Reply reopen() {
    Reply reply = open();
    if (reply.outcome == Outcome::ok || reply.outcome == Outcome::cancelled) return reply;
    return Reply::because(Outcome::error, "the backend could not be opened again: " + reply.value("reason"));
  }

  void share(size_t bytes) {
    const TemporaryName name;
    ipc::shared_memory_object object(ipc::create_only, name.text().c_str(), ipc::read_write,
                                     ipc::permissions(0600));
    object.truncate(static_cast<ipc::offset_t>(bytes));
    region_ = ipc::mapped_region(object, ipc::read_write);
    if (!worker_) return;
    set_up_ = call({.kind = Request::Kind::map, .memory_name = name.text()}, set_up_time());
    mapped_by_worker_ = set_up_.outcome == Outcome::ok;
  }

  Reply call(const Request& request, std::chrono::milliseconds limit) {
    worker_->send(to_line(request));
    const auto deadline = std::chrono::steady_clock::now() + limit;
    for (;;) {
      if (const std::optional<std::string> line = worker_->receive(kCancelCheckInterval)) {
        if (std::optional<Reply> reply = parse_reply(*line)) return *std::move(reply);
        return give_up(Outcome::crash, line->empty() ? "the kernel's process " + worker_->finish()
                                                     : "the kernel's process sent a garbled reply");
      }
      if (*options_.cancelled) return give_up(Outcome::cancelled, "interrupted");
      if (std::chrono::steady_clock::now() >= deadline) {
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
  std::unique_ptr<ChildProcess> worker_;
  ipc::mapped_region region_;
  bool mapped_by_worker_ = false;
  Reply set_up_;  // what went wrong while preparing for the next launch
};

}  // namespace

std::unique_ptr<Executor> make_worker_executor(ModuleSpec spec, WorkerOptions options) {
  return std::make_unique<WorkerExecutor>(std::move(spec), std::move(options));
}

}  // namespace fpconform
