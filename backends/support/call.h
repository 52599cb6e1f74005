#pragma once

// A C++ view of the C interface, for the backends in this tree. It knows nothing about numbers.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "fpconform/backend.h"

namespace fpconform::backend {

// Throw it to decline a problem, or an argument of --backend.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throw it when there is no device or runtime.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A tensor as a batch of matrices, whose rows count on through the batch.
class TensorView {
 public:
  explicit TensorView(const fpconform_tensor& tensor) : tensor_(&tensor) {}

  const fpconform_tensor& raw() const { return *tensor_; }
  std::string_view format() const { return tensor_->format; }
  int64_t columns() const { return extent(1); }
  int64_t matrix_rows() const { return extent(2); }
  int64_t matrices() const { return extent(3); }
  int64_t rows() const { return matrices() * matrix_rows(); }

  int64_t row_stride() const { return tensor_->rank < 2 ? columns() : stride(2); }
  int64_t batch_stride() const { return stride(3); }

  int64_t element_bytes() const {
    if (format() == "f32") return 4;
    return format() == "f16" || format() == "bf16" ? 2 : 1;
  }

  std::byte* at(int64_t row, int64_t column = 0) const {
    const int64_t offset = (row / matrix_rows() * stride(3)) + (row % matrix_rows() * stride(2)) + column;
    return static_cast<std::byte*>(tensor_->data) + (offset * element_bytes());
  }

 private:
  int64_t extent(int from_end) const {
    return tensor_->rank < from_end ? 1 : tensor_->shape[tensor_->rank - from_end];
  }
  int64_t stride(int from_end) const {
    return tensor_->rank < from_end ? 0 : tensor_->strides[tensor_->rank - from_end];
  }

  const fpconform_tensor* tensor_;
};

struct BlockShape {
  int64_t rows;
  int64_t columns;
};

class Reply {
 public:
  explicit Reply(const fpconform_reply& reply) : reply_(&reply) {}
  void add(const char* key, const std::string& value) const {
    reply_->add(reply_->context, key, value.c_str());
  }

 private:
  const fpconform_reply* reply_;
};

class Call {
 public:
  explicit Call(const fpconform_problem& problem) : problem_(&problem) {}

  std::string_view op() const { return problem_->op; }

  std::span<const fpconform_tensor> tensors() const {
    return {problem_->tensors, static_cast<size_t>(problem_->tensor_count)};
  }

  std::optional<TensorView> find(std::string_view name) const {
    for (const fpconform_tensor& tensor : tensors()) {
      if (name == tensor.name) return TensorView(tensor);
    }
    return std::nullopt;
  }

  TensorView tensor(std::string_view name) const {
    const std::optional<TensorView> found = find(name);
    if (!found) throw std::invalid_argument("the problem has no tensor " + std::string(name));
    return *found;
  }

  std::string attribute(std::string_view key) const {
    for (int32_t i = 0; i < problem_->attribute_count; ++i) {
      if (key == problem_->attributes[i].key) return problem_->attributes[i].value;
    }
    throw std::invalid_argument("the problem has no attribute " + std::string(key));
  }

  // Which of its `count` kernels for this problem the backend must run now. The runner asks for each in turn.
  size_t choose_variant(size_t count, const Reply& reply) const {
    reply.add("variants", std::to_string(count));
    const size_t variant = std::stoul(attribute("variant"));
    if (variant >= count) throw std::runtime_error("the number of kernels for this problem changed between launches");
    return variant;
  }

  BlockShape block(std::string_view key) const {
    const std::string text = attribute(key);
    return {std::stoll(text), std::stoll(text.substr(text.find('x') + 1))};
  }

 private:
  const fpconform_problem* problem_;
};

// The place of an elementwise operation in this list, which the backends' enumerations follow.
inline std::optional<size_t> find_elementwise(std::string_view op) {
  static constexpr std::array<std::string_view, 16> kNames{"add", "sub", "mul", "div", "sqrt", "fma", "min", "max", "neg",
      "abs", "relu", "exp", "tanh", "silu", "gelu-erf", "gelu-tanh"};
  const auto* const found = std::ranges::find(kNames, op);
  return found == kNames.end() ? std::nullopt : std::optional<size_t>(found - kNames.begin());
}

// For a backend whose device is there, but not its compiler or library. It opens all the same and then throws
// this for each problem, so that the results count against the target.
template <class Prepare>
std::exception_ptr refusal_of(const Reply& reply, Prepare prepare) {
  const auto noted = [&](const std::exception& reason) {
    reply.add("note", std::string("Nothing can run: ") + reason.what());
    return std::current_exception();
  };
  try {
    prepare();
    return nullptr;
  } catch (const Unsupported& reason) {
    return noted(reason);
  } catch (const Unavailable& reason) {
    return noted(reason);
  }
}

template <class Action>
fpconform_status guarded(const fpconform_reply* reply, Action action) noexcept {
  const auto because = [&](fpconform_status status, const char* reason) {
    reply->add(reply->context, "reason", reason);
    return status;
  };
  try {
    action(Reply(*reply));
    return FPCONFORM_OK;
  } catch (const Unsupported& error) {
    return because(FPCONFORM_UNSUPPORTED, error.what());
  } catch (const Unavailable& error) {
    return because(FPCONFORM_UNAVAILABLE, error.what());
  } catch (const std::exception& error) {
    return because(FPCONFORM_ERROR, error.what());
  }
}

// The C interface of a class with a constructor (argument, device, reply) and a method run(call, reply).
template <class Kernels>
inline constexpr fpconform_backend kBackendOf{
    FPCONFORM_ABI_VERSION,
    [](const char* argument, int32_t device, const fpconform_reply* sink, void** state) {
      return guarded(sink, [&](const Reply& reply) { *state = new Kernels(argument, device, reply); });
    },
    [](void* state, const fpconform_problem* problem, const fpconform_reply* sink) {
      return guarded(sink,
                     [&](const Reply& reply) { static_cast<Kernels*>(state)->run(Call(*problem), reply); });
    },
    [](void* state) { delete static_cast<Kernels*>(state); }};

}  // namespace fpconform::backend
