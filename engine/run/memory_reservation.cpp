#include "engine/run/memory_reservation.h"

#include <fmt/format.h>

#include "framework/platform/memory.h"

namespace fpconform {
namespace {

// For the references' tiles, and a little for the kernel.
constexpr int64_t kWorkingBytes = int64_t{256} << 20;

double gibibytes(int64_t bytes) { return static_cast<double>(bytes) * 0x1p-30; }

}  // namespace

MemoryReservation::MemoryReservation(const Case& test, Executor& executor) : executor_(executor) {
  if (!test.large) return;
  static std::mutex mutex;
  turn_ = std::unique_lock(mutex);
  const auto [inputs, outputs] = *test.large;
  // The kernel gets a copy of each tensor, and the outputs of two launches may be kept.
  const int64_t needed = (2 * inputs) + (3 * outputs) + kWorkingBytes;
  const int64_t free = platform::free_memory();
  if (needed > free)
    shortage_ = fmt::format("it needs {:.2f} GiB of memory, and {:.2f} GiB are free", gibibytes(needed),
                            gibibytes(free));
}

MemoryReservation::~MemoryReservation() {
  if (turn_) executor_.release_memory();
}

}  // namespace fpconform
