#pragma once

// The generated inputs of a check by a C++ reference: how a test draws them, and how its reference reads
// them. docs/own-kernel.md is the manual.

#include <exception>
#include <functional>
#include <span>

#include "fpconform/input_steps.h"
#include "fpconform/real.h"

namespace fpconform::generic {

// What the kernel's contract says of one tensor.
struct Contract {
  bool fixed = false;      // The kernel relies on more than the sign of its values, so they are not varied.
  bool strided = false;    // The kernel follows its row_stride() and batch_stride().
  bool unaligned = false;  // It need not be aligned beyond one element.
  // An output may be the input that the first of these names, and always is the one that the second does.
  const char* may_overwrite = nullptr;
  const char* overwrites = nullptr;
};

// A test's function gets one, asks it for the sizes and the options, and gives it the tensors.
class Draw {
 public:
  explicit Draw(fpconform_inputs* inputs) : inputs_(inputs) {}

  // Returns this case's size of the axis.
  int64_t axis(const char* name, int64_t example, int64_t multiple = 1) {
    int64_t size = 0;
    detail::check(fpconform_inputs_axis(inputs_, name, example, multiple, &size));
    return size;
  }

  // Returns this case's value of the option. The example has the first.
  std::string option(const char* name, const std::vector<const char*>& values) {
    int32_t chosen = 0;
    detail::check(
        fpconform_inputs_option(inputs_, name, values.data(), static_cast<int32_t>(values.size()), &chosen));
    return values[static_cast<size_t>(chosen)];
  }

  // These depend on the seed and the case alone, and are the same on every system.
  double uniform() { return fpconform_inputs_draw(inputs_, FPCONFORM_DRAW_UNIFORM); }
  double normal() { return fpconform_inputs_draw(inputs_, FPCONFORM_DRAW_NORMAL); }
  int64_t below(int64_t count) { return static_cast<int64_t>(uniform() * static_cast<double>(count)); }

  // `value` gets each row-major index in order. Its results are rounded to the format.
  void input(const char* name, const std::string& format, const std::vector<int64_t>& shape,
             const std::function<double(int64_t)>& value, const Contract& contract = {}) {
    Values values{value, nullptr};
    add(name, format, shape, &values, contract);
    if (values.thrown) std::rethrow_exception(values.thrown);
  }

  void normal_input(const char* name, const std::string& format, const std::vector<int64_t>& shape,
                    const Contract& contract = {}) {
    input(name, format, shape, [this](int64_t) { return normal(); }, contract);
  }

  // The reference returns the outputs in the order of these calls.
  void output(const char* name, const std::string& format, const std::vector<int64_t>& shape,
              const Contract& contract = {}) {
    add(name, format, shape, nullptr, contract);
  }

 private:
  // No exception may pass through the library, which can have another C++ runtime.
  struct Values {
    const std::function<double(int64_t)>& at;
    std::exception_ptr thrown;
  };

  static double value_at(void* context, int64_t index) noexcept {
    Values& values = *static_cast<Values*>(context);
    try {
      return values.thrown ? 0 : values.at(index);
    } catch (...) {
      values.thrown = std::current_exception();
      return 0;
    }
  }

  void add(const char* name, const std::string& format, const std::vector<int64_t>& shape, Values* values,
           const Contract& contract) {
    const auto flag = [](bool is_set, fpconform_input_flags bit) {
      return is_set ? static_cast<uint32_t>(bit) : 0;
    };
    const bool overwrites = contract.overwrites != nullptr;
    const fpconform_input_description tensor{name,
                                             format.c_str(),
                                             shape.data(),
                                             static_cast<int32_t>(shape.size()),
                                             flag(contract.fixed, FPCONFORM_INPUT_FIXED) |
                                                 flag(contract.strided, FPCONFORM_INPUT_STRIDED) |
                                                 flag(contract.unaligned, FPCONFORM_INPUT_UNALIGNED) |
                                                 flag(overwrites, FPCONFORM_INPUT_ALWAYS_SHARED),
                                             overwrites ? contract.overwrites : contract.may_overwrite,
                                             values == nullptr ? nullptr : value_at,
                                             values};
    detail::check(fpconform_inputs_add(inputs_, &tensor));
  }

  fpconform_inputs* inputs_;
};

// One input as the reference sees it. An element that the reference does not read may hold NaN for the
// kernel.
class Input {
 public:
  Input(fpconform_inputs* inputs, const char* name) {
    const int64_t* extents = nullptr;
    int32_t rank = 0;
    detail::check(fpconform_inputs_find(inputs, name, &input_, &extents, &rank));
    shape_ = {extents, static_cast<size_t>(rank)};
  }

  std::span<const int64_t> shape() const { return shape_; }

  // Takes a row-major index.
  Real operator[](int64_t index) const {
    Real element;
    detail::check(fpconform_input_read(input_, index, element.state()));
    return element;
  }
  // Rows count on through the batch.
  Real operator()(int64_t row, int64_t column) const { return (*this)[(row * shape_.back()) + column]; }
  // Reads a length or an index.
  int64_t integer(int64_t index) const { return static_cast<int64_t>(exact_value((*this)[index])); }

 private:
  fpconform_input* input_ = nullptr;
  std::span<const int64_t> shape_;
};

class Inputs {
 public:
  explicit Inputs(fpconform_inputs* inputs) : inputs_(inputs) {}

  Input operator[](const char* name) const { return {inputs_, name}; }
  int64_t axis(const char* name) const { return std::stoll(option(name)); }
  std::string option(const char* name) const {
    const char* value = nullptr;
    detail::check(fpconform_inputs_attribute(inputs_, name, &value));
    return value;
  }

 private:
  fpconform_inputs* inputs_;
};

}  // namespace fpconform::generic
