#pragma once

#include <memory>

#include "backends/gpu/blas/library.h"
#include "backends/gpu/targets.h"
#include "backends/hip/runtime.h"

namespace fpconform::hip {

// The installed hipBLASLt, which needs no headers here.
class HipblasLt final : public blas::Library {
 public:
  // Names the route to a plain `hip`, or notes why not: a gate on our own kernels must not need this library.
  static void list_if_found(const Runtime& runtime, const backend::Reply& reply);

  // Throws Unavailable if the library is missing or does not start, and Unsupported if it has no kernels for
  // the target. The runtime is proof of a device: without one, the library would end the process.
  HipblasLt(Runtime& runtime, const gpu::Target& target, const backend::Reply& reply);

  void run(const backend::Call& call, const backend::Reply& reply);
  void launch(const Choice& choice) const override;

 protected:
  blas::Offer ask(const blas::Statement& statement) const override;
  size_t version_number() const override { return version_; }
  std::string no_algorithm() const override;

 private:
  class Product;
  using Owned = std::unique_ptr<void, int (*)(void*)>;

  // Throws unless backend::Library::attempt returns HIPBLAS_STATUS_SUCCESS.
  template <class... Arguments>
  void invoke(const std::string& name, Arguments... arguments) const;
  // `kind` is the start of the names of the object's functions.
  template <class... Arguments>
  Owned create(const std::string& kind, Arguments... arguments) const;

  Owned create_handle() const;
  size_t read_version() const;
  std::string version() const;
  void require_kernels() const;

  Runtime& runtime_;
  const gpu::Target& target_;
  backend::Library library_;
  Owned handle_;
  size_t version_;
  gpu::Buffer workspace_;
};

}  // namespace fpconform::hip
