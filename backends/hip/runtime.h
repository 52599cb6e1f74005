#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "backends/gpu/device.h"
#include "backends/support/library.h"

namespace fpconform::hip {

// One AMD GPU through the installed HIP runtime, which needs no headers here.
class Runtime final : public gpu::Device {
 public:
  // Throws Unavailable without a runtime or without that device. Tells the reply what it learns of the
  // devices.
  Runtime(int32_t device, const backend::Reply& reply);

  const std::string& device_name() const { return device_name_; }
  const std::string& target() const { return target_; }
  // The first stepping of gfx1250 may name an instruction set of its own, which has fewer instructions.
  const std::string& instruction_set() const { return instruction_set_; }
  bool is_strict() const { return instruction_set_ != target_; }
  int lanes() const { return lanes_; }
  std::filesystem::path folder() const { return library_.file_of("hipInit").parent_path(); }

  // Its file, its version, and what else decides which code the GPU runs.
  void describe(const backend::Reply& reply) const;

  // The runtime may keep pointing into `code_object`. Throws Unavailable if it refuses it.
  void load(std::string_view code_object);
  bool has_kernel(const std::string& kernel) const;
  void synchronize();

  std::byte* allocate(size_t bytes) override;
  void release(std::byte* memory) noexcept override;
  void upload(std::byte* to, const void* from, size_t bytes) override;
  void download(void* to, const std::byte* from, size_t bytes) override;
  void launch(const std::string& kernel, uint32_t groups, uint32_t threads,
              std::span<const std::byte> arguments) override;

 private:
  // Throws unless Library::attempt returns hipSuccess.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const;
  std::string error_text(int error) const;
  void read_properties(int32_t device, const backend::Reply& reply);

  backend::Library library_;
  int (*free_)(void*) = library_.function<int(void*)>("hipFree");
  std::string version_;
  std::string device_name_;
  std::string target_;
  std::string instruction_set_;
  int asic_revision_ = 0;
  int lanes_ = 0;
  void* module_ = nullptr;
};

}  // namespace fpconform::hip
