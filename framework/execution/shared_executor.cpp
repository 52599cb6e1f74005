#include "framework/execution/shared_executor.h"

#include <stdexcept>

namespace fpconform {

class SharedExecutor::Slot final : public Executor {
 public:
  Slot(SharedExecutor& shared, int64_t job, int64_t slot) : shared_(shared), job_(job), slot_(slot) {}

  Reply open() override { throw std::logic_error("a shared executor is open already"); }
  Reply close() override { throw std::logic_error("a shared executor is closed by its owner"); }
  void release_memory() noexcept override {}

  std::span<std::byte> memory(size_t bytes) override {
    // To grow later would move the memory under the other threads.
    std::call_once(shared_.has_memory_, [&] {
      constexpr int64_t kPageBytes = 4096;
      const int64_t of_each = round_up(static_cast<int64_t>(bytes), kPageBytes);
      shared_.memory_ = shared_.executor_.memory(static_cast<size_t>(shared_.slots_ * of_each));
    });
    if (bytes > size()) throw std::logic_error("a job needs more memory than the first did");
    return shared_.memory_.subspan(offset(), bytes);
  }

  Reply launch(const Launch& launch) override {
    Launch moved = launch;
    for (Placement& tensor : moved.tensors) {
      tensor.offset += offset();
      tensor.data_offset += offset();
    }
    const std::scoped_lock lock(shared_.launching_);
    if (job_ > shared_.first_failed_job_) return {Outcome::cancelled};
    Reply reply = shared_.executor_.launch(moved);
    if (reply.outcome != Outcome::ok) shared_.first_failed_job_ = job_;
    return reply;
  }

 private:
  size_t size() const { return shared_.memory_.size() / static_cast<size_t>(shared_.slots_); }
  size_t offset() const { return static_cast<size_t>(slot_) * size(); }

  SharedExecutor& shared_;
  int64_t job_;
  int64_t slot_;
};

std::unique_ptr<Executor> SharedExecutor::for_job(int64_t job, int64_t slot) {
  return std::make_unique<Slot>(*this, job, slot);
}

}  // namespace fpconform
