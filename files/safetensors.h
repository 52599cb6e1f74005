#pragma once

#include <istream>
#include <memory>
#include <string>

#include "files/dump.h"

namespace fpconform {

// Reads and checks the header. The tensors keep the stream, and read it when they are loaded. Throws
// UsageError.
Dump read_safetensors(const std::shared_ptr<std::istream>& file);

// FP6 and FP4 are written as U8, one code a byte, which PyTorch can load.
std::string safetensors_bytes(const Dump& dump);

}  // namespace fpconform
