#pragma once

#include <cublasLt.h>

#include <memory>
#include <string>

#include "backends/cuda/cublaslt_rules.h"
#include "backends/cuda/driver.h"

namespace fpconform::cuda {

// The installed cuBLASLt. Each algorithm that its heuristic offers for a problem is one variant.
class CublasLt {
 public:
  // Throws Unavailable if the library is missing or does not start.
  CublasLt(Driver& driver, Accumulation accumulation);

  std::string version() const;
  void matmul(const backend::Call& call, const backend::Reply& reply);

 private:
  class Product;

  template <class Object>
  using Owned = std::unique_ptr<Object, cublasStatus_t (*)(Object*)>;

  std::string status_text(cublasStatus_t status) const;
  void check(const char* name, cublasStatus_t status) const;
  Owned<cublasLtContext> create_handle() const;

  Driver& driver_;
  Accumulation accumulation_;
  backend::Library library_;
  size_t version_;
  Owned<cublasLtContext> handle_;
  gpu::Buffer workspace_;
};

}  // namespace fpconform::cuda
