#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <exception>

#include "fpconform/backend.h"

namespace fpconform {

// An object of fpconform._kernel.Adapter as a backend. It is called with the interpreter's lock held.
class PythonKernel : public fpconform_backend {
 public:
  explicit PythonKernel(nanobind::object adapter);

  // Set once something such as KeyboardInterrupt has been raised, which is no kernel's fault.
  const std::atomic<bool>& cancelled() const { return cancelled_; }
  void check_signals();
  void rethrow_if_cancelled() const;

 private:
  template <class Call>
  fpconform_status answer(const fpconform_reply& reply, Call call);
  nanobind::object launch(const fpconform_problem& problem) const;

  nanobind::object adapter_;
  std::atomic<bool> cancelled_ = false;
  std::exception_ptr cause_;
};

}  // namespace fpconform
