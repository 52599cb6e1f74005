#pragma once

#include <cstdint>
#include <string>

#include "backends/support/call.h"
#include "framework/platform/machine.h"

namespace fpconform::backend {

// Describes this machine's processor as the device. `instructions` is the set that the kernels use.
inline void open_host(int32_t device, const std::string& instructions, const Reply& reply) {
  require_only_device(device, "the processor", reply);
  reply.add("target", "cpu");
  reply.add("evidence", "hardware");
  reply.add("device", platform::processor_name() + " (" + instructions + ")");
}

}  // namespace fpconform::backend
