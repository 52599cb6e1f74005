#pragma once

#include <chrono>

namespace fpconform {

// On a busy machine a kernel waits for a processor, and that is no hang. So once `limit` has passed, a call
// goes on until it has had that much processor time too, as long as it is at work. One that sleeps or is
// blocked has used next to none, and one that spins has used it all.
constexpr bool is_overdue(std::chrono::nanoseconds elapsed, std::chrono::nanoseconds processor_time,
                          std::chrono::nanoseconds limit) {
  constexpr int kMostSlowdown = 20;
  return elapsed >= limit && (processor_time >= limit || kMostSlowdown * processor_time < elapsed);
}

}  // namespace fpconform
