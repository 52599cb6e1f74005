#pragma once

#include <cstddef>

#include "framework/execution/executor.h"

namespace fpconform {

// A module of any earlier version of the interface keeps working.
constexpr bool can_load(uint32_t modules_version, uint32_t hosts_version = FPCONFORM_ABI_VERSION) {
  return modules_version >= 1 && modules_version <= hosts_version;
}

// A backend in this process: the only code that speaks the C interface.
class Module {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module() { close(); }

  Reply open(const ModuleSpec& spec, const fpconform_backend* embedded);
  Reply run(const Launch& launch, std::byte* memory);
  void close();

 private:
  const fpconform_backend* backend_ = nullptr;  // set while it is open
  void* state_ = nullptr;
};

}  // namespace fpconform
