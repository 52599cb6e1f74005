#pragma once

// A C++20 view of fpconform/backend.h, for wrapping a kernel. It is header-only, and knows nothing about
// numbers. docs/own-kernel.md is its manual.

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fpconform/backend.h"

namespace fpconform::backend {

// Throw it to decline a problem, or an argument of --backend.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throw one of these in its place to say whose shortcoming it is, which the reports count apart. The chip has
// no instruction for the problem, or it may have one and the backend has no kernel that uses it.
struct NoHardware : Unsupported {
  using Unsupported::Unsupported;
};
struct NoKernel : Unsupported {
  using Unsupported::Unsupported;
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
  int64_t matrices() const { return extent(4) * extent(3); }
  int64_t rows() const { return matrices() * matrix_rows(); }

  int64_t row_stride() const { return tensor_->rank < 2 ? columns() : stride(2); }
  int64_t batch_stride() const { return stride(3); }

  // Returns the width of a code. A float's name begins with eXmY or ueXmY, and any other ends with its width.
  int element_bits() const {
    const char* letter = tensor_->format;
    const int sign_bits = *letter == 'u' || format() == "e8m0" ? 0 : 1;
    if (*letter == 'u') ++letter;
    const bool has_fields = *letter == 'e';
    const auto next_number = [&letter] {
      while (*letter > '9') ++letter;
      int number = 0;
      for (; *letter >= '0' && *letter <= '9'; ++letter) number = (10 * number) + (*letter - '0');
      return number;
    };
    const int first = next_number();
    return has_fields ? sign_bits + first + next_number() : first;
  }
  int64_t element_bytes() const { return (element_bits() + 7) / 8; }

  std::byte* at(int64_t row, int64_t column = 0) const {
    const int64_t offset = (row / matrix_rows() * stride(3)) + (row % matrix_rows() * stride(2)) + column;
    return static_cast<std::byte*>(tensor_->data) + (offset * element_bytes());
  }

  template <class Element>
  Element* data() const {
    return static_cast<Element*>(tensor_->data);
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

  const fpconform_problem& raw() const { return *problem_; }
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
    if (variant >= count)
      throw std::runtime_error("the number of kernels for this problem changed between launches");
    return variant;
  }

  BlockShape block(std::string_view key) const {
    const std::string text = attribute(key);
    return {std::stoll(text), std::stoll(text.substr(text.find('x') + 1))};
  }

 private:
  const fpconform_problem* problem_;
};

namespace detail {

template <class Action>
fpconform_status guarded(const fpconform_reply* reply, Action action) noexcept {
  const auto because = [&](fpconform_status status, const char* reason) {
    reply->add(reply->context, "reason", reason);
    return status;
  };
  try {
    action(Reply(*reply));
    return FPCONFORM_OK;
  } catch (const NoHardware& error) {
    reply->add(reply->context, "lacks", "hardware");
    return because(FPCONFORM_UNSUPPORTED, error.what());
  } catch (const NoKernel& error) {
    reply->add(reply->context, "lacks", "kernel");
    return because(FPCONFORM_UNSUPPORTED, error.what());
  } catch (const Unsupported& error) {
    return because(FPCONFORM_UNSUPPORTED, error.what());
  } catch (const Unavailable& error) {
    return because(FPCONFORM_UNAVAILABLE, error.what());
  } catch (const std::exception& error) {
    return because(FPCONFORM_ERROR, error.what());
  }
}

}  // namespace detail

// The C interface of a class with a constructor (argument, device, reply) and a method run(call, reply).
template <class Kernels>
inline constexpr fpconform_backend kBackendOf{
    FPCONFORM_ABI_VERSION,
    [](const char* argument, int32_t device, const fpconform_reply* sink, void** state) {
      return detail::guarded(sink,
                             [&](const Reply& reply) { *state = new Kernels(argument, device, reply); });
    },
    [](void* state, const fpconform_problem* problem, const fpconform_reply* sink) {
      return detail::guarded(
          sink, [&](const Reply& reply) { static_cast<Kernels*>(state)->run(Call(*problem), reply); });
    },
    [](void* state) { delete static_cast<Kernels*>(state); }};

// The problems that a kernel takes. The suite fits its shapes to these, and withholds the rest.
struct Limits {
  std::vector<std::string> cases;  // patterns; none stands for all
  // Multiples. Outside matmul, m is that of the rows and k that of the last dimension.
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t alignment = 1;  // of every row of an operand or of the output, in bytes
  // Any of alpha, c, bias, scale_out, batches and strides. A kernel gets none that it does not name.
  std::vector<std::string> features;
  // More keys for the reply to `open`, such as {"declare.accumulator", "hopper-fp8:128"}.
  std::vector<std::pair<std::string, std::string>> facts;

  void describe(const Reply& reply) const {
    for (const std::string& pattern : cases) reply.add("takes", pattern);
    reply.add("multiple.m", std::to_string(m));
    reply.add("multiple.n", std::to_string(n));
    reply.add("multiple.k", std::to_string(k));
    reply.add("alignment", std::to_string(alignment));
    std::string list;
    for (const std::string& feature : features) list += feature + ",";
    reply.add("features", list);
    for (const auto& [key, value] : facts) reply.add(key.c_str(), value);
  }
};

// One callable as a backend. It must stay where it is while it is in use.
class Kernel : public fpconform_backend {
 public:
  Kernel(Limits limits, std::function<void(const Call&)> function)
      : fpconform_backend{FPCONFORM_ABI_VERSION, open_kernel, run_kernel, nullptr},
        limits_(std::move(limits)),
        function_(std::move(function)) {}

 private:
  static const Kernel& self(void* state) {
    return *static_cast<Kernel*>(static_cast<fpconform_backend*>(state));
  }

  static fpconform_status open_kernel(const char* /*argument*/, int32_t /*device*/,
                                      const fpconform_reply* sink, void** state) {
    return detail::guarded(sink, [&](const Reply& reply) { self(*state).limits_.describe(reply); });
  }
  static fpconform_status run_kernel(void* state, const fpconform_problem* problem,
                                     const fpconform_reply* sink) {
    return detail::guarded(sink, [&](const Reply&) { self(state).function_(Call(*problem)); });
  }

  Limits limits_;
  std::function<void(const Call&)> function_;
};

}  // namespace fpconform::backend

// FPCONFORM_PLUGIN(limits, callable) makes a shared library a module for --backend.
#define FPCONFORM_PLUGIN(...)                                    \
  const fpconform_backend* fpconform_get_backend() {             \
    static const fpconform::backend::Kernel kernel(__VA_ARGS__); \
    return &kernel;                                              \
  }
