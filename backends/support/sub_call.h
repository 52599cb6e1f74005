#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "fpconform/kernel.h"

namespace fpconform::backend {

// A call of a plainer kernel, made of the tensors of another call and of buffers of its own.
class SubCall {
 public:
  SubCall(const Call& whole, const char* op)
      : op_(op), tensors_(whole.tensors().begin(), whole.tensors().end()) {
    for (const fpconform_attribute& each :
         std::span(whole.raw().attributes, static_cast<size_t>(whole.raw().attribute_count)))
      attributes_[each.key] = each.value;
  }

  // Null if there is none.
  fpconform_tensor* find(std::string_view name) {
    const auto found =
        std::ranges::find_if(tensors_, [&](const fpconform_tensor& each) { return name == each.name; });
    return found == tensors_.end() ? nullptr : &*found;
  }
  void set_attribute(const std::string& key, std::string value) { attributes_[key] = std::move(value); }

  // Keeps `count` positions of an axis, which counts from the last.
  void narrow(std::string_view name, int from_end, int64_t first, int64_t count) {
    fpconform_tensor* const tensor = find(name);
    if (tensor == nullptr) return;
    const int axis = tensor->rank - from_end;
    tensor->data = static_cast<std::byte*>(tensor->data) +
                   (first * tensor->strides[axis] * TensorView(*tensor).element_bytes());
    tensor->shape[axis] = count;
  }

  // Gives a tensor a dense buffer of zeros in place of its data.
  TensorView replace(std::string_view name, const char* format, int64_t matrices, int64_t rows,
                     int64_t columns) {
    fpconform_tensor& tensor =
        *std::ranges::find_if(tensors_, [&](const fpconform_tensor& each) { return name == each.name; });
    tensor = {
        tensor.name, format, tensor.is_output, 3, {matrices, rows, columns}, {rows * columns, columns, 1}};
    tensor.data =
        buffers_
            .emplace_back(static_cast<size_t>(matrices * rows * columns * TensorView(tensor).element_bytes()))
            .data();
    return TensorView(tensor);
  }

  // It is valid until this object changes.
  Call call() {
    listed_.clear();
    for (const auto& [key, value] : attributes_) listed_.push_back({key.c_str(), value.c_str()});
    problem_ = {op_, tensors_.data(), listed_.data(), static_cast<int32_t>(tensors_.size()),
                static_cast<int32_t>(listed_.size())};
    return Call(problem_);
  }

 private:
  const char* op_;
  std::vector<fpconform_tensor> tensors_;
  std::map<std::string, std::string> attributes_;
  std::deque<std::vector<std::byte>> buffers_;
  std::vector<fpconform_attribute> listed_;
  fpconform_problem problem_{};
};

}  // namespace fpconform::backend
