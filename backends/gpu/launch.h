#pragma once

// The host side of the kernels: which one takes a problem, its argument block, and its grid. Hardware and
// emulator both come through here.

#include <string>

#include "backends/gpu/device.h"
#include "backends/gpu/targets.h"

namespace fpconform::gpu {

// `name` is the one of the target's names that this device has.
void describe_device(const Target& target, const std::string& name, const std::string& device,
                     const backend::Reply& reply);
// What the kernels promise, and what they must support.
void describe_kernels(const Target& target, const backend::Reply& reply);

void run_kernels(const Target& target, Device& device, const backend::Call& call,
                 const backend::Reply& reply);

}  // namespace fpconform::gpu
