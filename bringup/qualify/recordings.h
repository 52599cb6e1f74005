#pragma once

// Raw inner products of a board's matrix instructions. docs/qualifying.md gives the format.

#include "engine/run/backends.h"

namespace fpconform {

struct Recording {
  std::string name;   // its file's, without the extension
  std::string bytes;  // safetensors
  int64_t samples = 0;
  std::string model;     // the declared unit's, or empty if that has none
  int64_t matching = 0;  // the samples whose bits are the model's
};

// One for each kernel and pair of formats, but for the kernels that are `left_out`.
std::vector<Recording> record_inner_products(const Backend& backend, Executor& executor,
                                             const std::vector<std::string>& left_out,
                                             const std::atomic<bool>& cancelled);

}  // namespace fpconform
