#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include <string>
#include <string_view>
#include <unordered_map>

#include "backends/support/call.h"

namespace fpconform::onednn {

using DataType = dnnl::memory::data_type;

struct Session {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
};

// Each runs one problem and returns the name of the implementation that oneDNN chose.
std::string reorder(Session& session, const backend::Call& call);
std::string integer_reorder(Session& session, const backend::Call& call);
std::string elementwise(Session& session, const backend::Call& call);
std::string native_matmul(Session& session, const backend::Call& call);
std::string widened_matmul(Session& session, const backend::Call& call);
std::string brgemm_matmul(const backend::Call& call);
std::string attention(Session& session, const backend::Call& call);
std::string stochastic_conversion(Session& session, const backend::Call& call);

std::string library_version();

// These throw Unsupported for what this build of oneDNN has no word for.
DataType data_type_of(std::string_view format);
void require_native_rounding(const backend::Call& call);

// The tensor as it lies, strides included.
dnnl::memory::desc describe(const backend::TensorView& tensor);

enum class Order : uint8_t { as_given, transposed };

// One matrix of a tensor as a list, in its own type, or for integers in `type`. Those of 4 bits go two to a
// byte.
dnnl::memory dense_copy(Session& session, const backend::TensorView& tensor, DataType type,
                        Order order = Order::as_given, int64_t first_row = 0);

// Runs a primitive to its end, and returns the name of its implementation.
std::string run_primitive(Session& session, const dnnl::primitive_desc_base& description,
                          const std::unordered_map<int, dnnl::memory>& arguments);

// Returns make(), or declines with oneDNN's own status if the library has no implementation.
template <class Make>
auto create(std::string_view primitive, Make make) {
  try {
    return make();
  } catch (const dnnl::error& error) {
    if (error.status != dnnl_unimplemented) throw;
    throw backend::Unsupported("oneDNN cannot create this " + std::string(primitive) +
                               " here: dnnl_unimplemented");
  }
}

}  // namespace fpconform::onednn
