#pragma once

#include <cstddef>
#include <memory>

#include "framework/executor.h"

namespace boost::dll {
class shared_library;
}

namespace fpconform {

// A backend in this process: the only code that speaks the C interface.
class Module {
 public:
  Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  Reply open(const ModuleSpec& spec, const fpconform_backend* embedded);
  Reply run(const Launch& launch, std::byte* memory);

 private:
  std::unique_ptr<boost::dll::shared_library> library_;
  const fpconform_backend* backend_ = nullptr;  // set while it is open
  void* state_ = nullptr;
};

}  // namespace fpconform
