#include "framework/execution/module.h"

#include <fmt/format.h>

#include <utility>

#include "framework/hash.h"
#include "framework/platform/shared_library.h"

namespace fpconform {
namespace {

// Calls into the backend with a reply for it to fill.
template <class Call>
Reply ask(Call call) {
  Reply reply;
  const fpconform_reply sink{&reply, [](void* context, const char* key, const char* value) {
                               if (key == nullptr || value == nullptr) return;
                               static_cast<Reply*>(context)->properties.emplace_back(key, value);
                             }};
  const fpconform_status status = call(&sink);
  if (status < FPCONFORM_OK || status > FPCONFORM_ERROR) {
    return Reply::because(Outcome::error, fmt::format("the backend returned the unknown status {}", status));
  }
  reply.outcome = static_cast<Outcome>(status);
  if (status != FPCONFORM_OK && reply.value("reason").empty()) {
    reply.properties.insert(reply.properties.begin(), {"reason", "the backend gave no reason"});
  }
  return reply;
}

// Vendors' libraries are huge, and the linker puts the id of a build near the start. A sum takes no order.
std::string digest_of_libraries_beyond(const std::vector<std::string>& known) {
  constexpr uint64_t kHashedBytes = 16 << 20;
  uint64_t sum = 0;
  for (const std::string& file : platform::loaded_libraries())
    sum += contains(known, file) ? 0 : hash_of_file(file, kHashedBytes);
  return fmt::format("{:016x}", sum);
}

}  // namespace

std::string Reply::value(std::string_view key) const {
  const auto found = std::ranges::find(properties, key, &Properties::value_type::first);
  return found == properties.end() ? "" : found->second;
}

Properties Reply::declared() const {
  constexpr std::string_view kPrefix = "declare.";
  Properties keys;
  for (const auto& [key, value] : properties) {
    if (key.starts_with(kPrefix)) keys.emplace_back(key.substr(kPrefix.size()), value);
  }
  return keys;
}

void Module::close() {
  const fpconform_backend* const backend = std::exchange(backend_, nullptr);
  if (backend != nullptr && backend->close != nullptr) backend->close(state_);
}

Reply Module::open(const ModuleSpec& spec, const fpconform_backend* embedded) {
  const std::vector<std::string> loaded_before = platform::loaded_libraries();
  const fpconform_backend* backend = embedded;
  if (!spec.path.empty()) {
    const platform::SharedLibrary library(spec.path);
    if (!library.is_loaded()) return Reply::because(Outcome::not_loaded, library.error());
    void* const entry = library.symbol("fpconform_get_backend");
    if (entry == nullptr) {
      return Reply::because(Outcome::not_loaded,
                            "it does not export fpconform_get_backend: see docs/backends.md");
    }
    backend = reinterpret_cast<decltype(&fpconform_get_backend)>(entry)();
  }
  if (backend != nullptr && !can_load(backend->abi_version)) {
    return Reply::because(
        Outcome::not_loaded,
        fmt::format("it has ABI version {}: rebuild it against fpconform/backend.h of version {}",
                    backend->abi_version, FPCONFORM_ABI_VERSION));
  }
  if (backend == nullptr || backend->open == nullptr || backend->run == nullptr) {
    return Reply::because(Outcome::not_loaded,
                          "fpconform_get_backend must return a backend with open and run");
  }
  state_ = const_cast<fpconform_backend*>(backend);
  Reply reply = ask([&](const fpconform_reply* sink) {
    return backend->open(spec.argument.c_str(), spec.device, sink, &state_);
  });
  if (reply.outcome != Outcome::ok) return reply;
  backend_ = backend;
  if (!spec.path.empty())
    reply.properties.emplace_back(kLibrariesKey, digest_of_libraries_beyond(loaded_before));
  return reply;
}

Reply Module::run(const Launch& launch, std::byte* memory) {
  if (backend_ == nullptr) return Reply::because(Outcome::error, "the backend is not open");
  std::vector<fpconform_tensor> tensors;
  for (const Placement& placement : launch.tensors) {
    fpconform_tensor tensor{.name = placement.name.c_str(),
                            .format = placement.format.c_str(),
                            .is_output = placement.is_output ? 1 : 0,
                            .rank = static_cast<int32_t>(placement.shape.size()),
                            .data = memory + placement.data_offset,
                            .allocation = memory + placement.offset,
                            .allocation_bytes = placement.bytes};
    std::ranges::copy(placement.shape, tensor.shape);
    std::ranges::copy(placement.strides, tensor.strides);
    tensors.push_back(tensor);
  }
  std::vector<fpconform_attribute> attributes;
  attributes.reserve(launch.attributes.size());
  for (const auto& [key, value] : launch.attributes) attributes.push_back({key.c_str(), value.c_str()});
  const fpconform_problem problem{launch.op.c_str(), tensors.data(), attributes.data(),
                                  static_cast<int32_t>(tensors.size()),
                                  static_cast<int32_t>(attributes.size())};
  return ask([&](const fpconform_reply* sink) { return backend_->run(state_, &problem, sink); });
}

}  // namespace fpconform
