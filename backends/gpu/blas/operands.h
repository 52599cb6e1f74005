#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "backends/gpu/device.h"

namespace fpconform::blas {

using Bytes = std::vector<std::byte>;

template <class Value>
Bytes bytes_of(const std::vector<Value>& values) {
  const std::span bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

// Returns the bits of an element as the libraries take it: FP6 and FP4 are packed.
int64_t bits_of(std::string_view format);

// Arrays on the device, with an i32 for each group.
struct GroupShapes {
  std::byte* rows = nullptr;
  std::byte* columns = nullptr;
  std::byte* row_strides = nullptr;
};

// Row-major, on the device. The strides count elements.
struct Matrix {
  std::string_view format;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t batch_stride = 0;
  std::byte* data = nullptr;
  // With these, `data` is an array of each group's address, and `rows` is their mean.
  std::optional<GroupShapes> groups;

  Matrix from(int64_t item, int64_t row = 0) const;
};

// Device memory that lives until the calls that use it have finished.
class Uploads {
 public:
  explicit Uploads(gpu::Device& device) : device_(device) {}

  // Each is aligned to 256 bytes. Around them lies a byte that is NaN in every format of a scale or a bias,
  // so that a read beside them shows.
  std::vector<std::byte*> add_each(const std::vector<Bytes>& pieces);
  std::byte* add(Bytes piece) { return add_each({std::move(piece)}).front(); }

  bool empty() const { return buffers_.empty(); }

 private:
  gpu::Device& device_;
  std::deque<gpu::Buffer> buffers_;
};

// A problem's tensors on the device, and the copies of them that a library needs.
class Operands {
 public:
  Operands(gpu::Device& device, const backend::Call& call)
      : call_(call), copy_(device, call), copies_(device) {}

  Matrix matrix(std::string_view name);
  // Null if the problem has no such tensor.
  std::byte* address(std::string_view name) const { return copy_.address(name); }
  Uploads& copies() { return copies_; }

  // Brings the tensors back from the device.
  void finish(const backend::Reply& reply) const;

 private:
  const backend::Call& call_;
  gpu::DeviceCopy copy_;
  Uploads copies_;
  std::map<std::string_view, std::byte*> packed_;
};

}  // namespace fpconform::blas
