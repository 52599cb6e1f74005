#include "engine/room.h"

#include <fmt/format.h>

#include "framework/free_memory.h"

namespace fpconform {
namespace {

// For the references' tiles, and a little for the kernel.
constexpr int64_t kWorkingBytes = int64_t{256} << 20;

std::string lacking(int64_t needed, int64_t free, std::string_view what) {
  const auto gibibytes = [](int64_t bytes) { return static_cast<double>(bytes) * 0x1p-30; };
  return needed <= free ? ""
                        : fmt::format("it needs {:.2f} GiB of {}, and {:.2f} GiB are free", gibibytes(needed),
                                      what, gibibytes(free));
}

}  // namespace

Room::Room(const Case& test, Executor& executor) : executor_(executor) {
  if (!test.large) return;
  static std::mutex mutex;
  turn_ = std::unique_lock(mutex);
  const auto [inputs, outputs] = *test.large;
  // The kernel gets a copy of each tensor, and the outputs of two launches may be kept.
  shortage_ = lacking((2 * inputs) + (3 * outputs) + kWorkingBytes, free_memory(), "memory");
  // Guard zones add a little.
  if (shortage_.empty())
    shortage_ = lacking((inputs + outputs) * 17 / 16, executor.most_memory(), "/dev/shm");
}

Room::~Room() {
  if (turn_) executor_.release_memory();
}

}  // namespace fpconform
