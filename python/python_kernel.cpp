#include "python/python_kernel.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <span>

#include "framework/declaration.h"

namespace fpconform {
namespace {

namespace nb = nanobind;

PythonKernel& self(void* state) {
  return *static_cast<PythonKernel*>(static_cast<fpconform_backend*>(state));
}

}  // namespace

// `call` returns a status and the keys of the reply.
template <class Call>
fpconform_status PythonKernel::answer(const fpconform_reply& reply, Call call) {
  try {
    const auto [status, properties] = nb::cast<std::pair<fpconform_status, Properties>>(call());
    for (const auto& [key, value] : properties) reply.add(reply.context, key.c_str(), value.c_str());
    return status;
  } catch (const std::exception& error) {
    reply.add(reply.context, "reason", error.what());
    cause_ = std::current_exception();
    cancelled_ = true;
    return FPCONFORM_ERROR;
  }
}

PythonKernel::PythonKernel(nb::object adapter)
    : fpconform_backend{FPCONFORM_ABI_VERSION,
                        [](const char* argument, int32_t device, const fpconform_reply* reply, void** state) {
                          PythonKernel& kernel = self(*state);
                          return kernel.answer(
                              *reply, [&] { return kernel.adapter_.attr("open")(argument, device); });
                        },
                        [](void* state, const fpconform_problem* problem, const fpconform_reply* reply) {
                          return self(state).answer(*reply, [&] { return self(state).launch(*problem); });
                        },
                        nullptr},
      adapter_(std::move(adapter)) {}

// Python gets copies, so that an array which a kernel keeps never points into our memory.
nb::object PythonKernel::launch(const fpconform_problem& problem) const {
  nb::dict attributes;
  for (const fpconform_attribute& each :
       std::span(problem.attributes, static_cast<size_t>(problem.attribute_count)))
    attributes[each.key] = each.value;
  const std::span tensors(problem.tensors, static_cast<size_t>(problem.tensor_count));
  std::vector<nb::bytearray> copies;
  nb::list staged;
  for (const fpconform_tensor& tensor : tensors) {
    staged.append(nb::make_tuple(tensor.name, tensor.format, tensor.is_output != 0,
                                 std::vector(tensor.shape, tensor.shape + tensor.rank),
                                 std::vector(tensor.strides, tensor.strides + tensor.rank),
                                 static_cast<char*>(tensor.data) - static_cast<char*>(tensor.allocation),
                                 copies.emplace_back(tensor.allocation, tensor.allocation_bytes)));
  }
  nb::object outcome = adapter_.attr("run")(problem.op, attributes, staged);
  for (size_t i = 0; i < tensors.size(); ++i)
    std::memcpy(tensors[i].allocation, copies[i].data(),
                std::min<size_t>(copies[i].size(), tensors[i].allocation_bytes));
  return outcome;
}

void PythonKernel::check_signals() {
  if (cancelled_ || PyErr_CheckSignals() == 0) return;
  cause_ = std::make_exception_ptr(nb::python_error());
  cancelled_ = true;
}

void PythonKernel::rethrow_if_cancelled() const {
  if (cause_) std::rethrow_exception(cause_);
}

}  // namespace fpconform
