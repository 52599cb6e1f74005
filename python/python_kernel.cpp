#include "python/python_kernel.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace fpconform {
namespace {

namespace nb = nanobind;

PythonKernel& self(void* state) {
  return *static_cast<PythonKernel*>(static_cast<fpconform_backend*>(state));
}

// Python's text may hold lone surrogates, as from a file name that is not UTF-8, and NUL, which ends C's.
std::string c_text(const nb::str& text) {
  const auto bytes = nb::cast<nb::bytes>(
      text.attr("replace")(nb::str("\0", 1), "\\x00").attr("encode")("utf-8", "backslashreplace"));
  return {bytes.c_str(), bytes.size()};
}

}  // namespace

// `call` returns a status and the keys of the reply.
template <class Call>
fpconform_status PythonKernel::answer(const fpconform_reply& reply, Call call) {
  try {
    using Keys = std::vector<std::pair<std::string, nb::str>>;
    const auto [status, keys] = nb::cast<std::pair<fpconform_status, Keys>>(call());
    for (const auto& [key, value] : keys) reply.add(reply.context, key.c_str(), c_text(value).c_str());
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
