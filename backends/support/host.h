#pragma once

#include <cstdint>
#include <fstream>
#include <string>

#include "backends/support/call.h"

namespace fpconform::backend {

// Describes this machine's processor as the device. `instructions` is the set that the kernels use.
inline void open_host(int32_t device, const std::string& instructions, const Reply& reply) {
  if (device != 0)
    throw Unavailable("there is no device " + std::to_string(device) + ": the processor is device 0");
  std::string model = "unnamed processor";
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (!line.starts_with("model name") || line.find(": ") == std::string::npos) continue;
    model = line.substr(line.find(": ") + 2);
    break;
  }
  reply.add("target", "cpu");
  reply.add("evidence", "hardware");
  reply.add("device", model + " (" + instructions + ")");
}

}  // namespace fpconform::backend
