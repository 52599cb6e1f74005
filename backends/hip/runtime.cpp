#include "backends/hip/runtime.h"

#include <array>
#include <cstring>

#include "framework/platform/process.h"

namespace fpconform::hip {
namespace {

constexpr int kOutOfMemory = 2;
constexpr int kNoDevice = 100;
constexpr int kNotFound = 500;

// The fields of hipDeviceProp_tR0600 that we read. The plain name keeps the layout of ROCm 5.
struct alignas(8) Properties {
  std::array<char, 256> name;
  std::array<std::byte, 16> uuid;
  std::array<char, 36> before_warp_size;
  int warp_size;
  std::array<char, 848> before_architecture;
  std::array<char, 256> architecture;
  std::array<char, 52> before_revision;
  int asic_revision;
};
static_assert(offsetof(Properties, warp_size) == 308 && offsetof(Properties, architecture) == 1160 &&
              offsetof(Properties, asic_revision) == 1468 && sizeof(Properties) == 1472);

std::string text_of(const std::array<char, 256>& field) {
  return {field.data(), strnlen(field.data(), field.size())};
}

}  // namespace

template <class... Arguments>
void Runtime::call(const char* name, Arguments... arguments) const {
  const int error = library_.attempt(name, arguments...);
  if (error != 0) throw std::runtime_error(name + (" returned " + error_text(error)));
}

std::string Runtime::error_text(int error) const {
  const char* const name = library_.function<const char*(int)>("hipGetErrorName")(error);
  return std::string(name == nullptr ? "an error" : name) + " (" + std::to_string(error) + ")";
}

Runtime::Runtime(int32_t device, const backend::Reply& reply)
    : library_("the HIP runtime of ROCm 6 or later", "FPCONFORM_HIP_LIBRARY", platform::GpuLibrary::hip) {
  platform::prefer_libraries_in(folder());
  int number = 0;
  version_ = library_.attempt("hipRuntimeGetVersion", &number) != 0
                 ? "unknown"
                 : std::to_string(number / 10'000'000) + "." + std::to_string(number / 100'000 % 100) + "." +
                       std::to_string(number % 100'000);
  int count = 0;
  int error = library_.attempt("hipInit", 0U);
  if (error == 0) error = library_.attempt("hipGetDeviceCount", &count);
  if (error != 0 || count == 0) {
    throw backend::Unavailable("HIP " + version_ +
                               " finds no GPU: " + error_text(error == 0 ? kNoDevice : error) +
                               "; a runtime that is older than the GPU says the same");
  }
  reply.add("devices", std::to_string(count));
  if (device >= count) {
    throw backend::Unavailable("there is no device " + std::to_string(device) + ": HIP finds " +
                               std::to_string(count) + ", numbered from 0");
  }
  call("hipSetDevice", device);
  read_properties(device, reply);
}

void Runtime::read_properties(int32_t device, const backend::Reply& reply) {
  Properties properties{};
  call("hipGetDevicePropertiesR0600", static_cast<void*>(&properties), device);
  device_name_ = text_of(properties.name);
  backend::name_board(properties.uuid, reply);
  lanes_ = properties.warp_size;
  // As in gfx942:sramecc+:xnack- or gfx1250-strict.
  const std::string architecture = text_of(properties.architecture);
  instruction_set_ = architecture.substr(0, architecture.find(':'));
  target_ = instruction_set_.substr(0, instruction_set_.find("-strict"));
  asic_revision_ = properties.asic_revision;
}

void Runtime::describe(const backend::Reply& reply) const {
  reply.add("version.hip", version_);
  reply.add("version.asic-revision", std::to_string(asic_revision_));
  reply.add("note", "The HIP runtime is " + library_.file_of("hipInit").string() + ".");
  for (const char* prefix : {"HSA_HOTSWAP_", "HSA_DISABLE_GFX12_STRICT", "HSA_OVERRIDE_GFX_VERSION"}) {
    for (const auto& [name, value] : platform::variables_starting_with(prefix))
      reply.add(("version." + name).c_str(), value);
  }
  if (target_ == "gfx1250" && asic_revision_ == 0) {
    reply.add("note",
              "This is the first stepping of gfx1250, for which the runtime may rewrite code objects. The "
              "variables HSA_HOTSWAP_* control that.");
  }
}

void Runtime::load(std::string_view code_object) {
  const int error =
      library_.attempt("hipModuleLoadData", &module_, static_cast<const void*>(code_object.data()));
  if (error == 0) return;
  // Nothing has run yet, so this says something of the runtime and the compiler, and nothing of the board.
  throw backend::Unavailable(
      "HIP " + version_ + " does not load the kernels on " + instruction_set_ + ": " + error_text(error) +
      (is_strict() ? "; with HSA_DISABLE_GFX12_STRICT=1 it takes those for gfx1250" : ""));
}

bool Runtime::has_kernel(const std::string& kernel) const {
  void* function = nullptr;
  return library_.attempt("hipModuleGetFunction", &function, module_, kernel.c_str()) != kNotFound;
}

void Runtime::synchronize() { call("hipDeviceSynchronize"); }

std::byte* Runtime::allocate(size_t bytes) {
  void* memory = nullptr;
  const int error = library_.attempt("hipMalloc", &memory, bytes);
  if (error == kOutOfMemory) gpu::throw_out_of_memory(bytes);
  if (error != 0) throw std::runtime_error("hipMalloc returned " + error_text(error));
  return static_cast<std::byte*>(memory);
}

// It fails only after an error that has been reported.
void Runtime::release(std::byte* memory) noexcept { free_(memory); }

void Runtime::upload(std::byte* to, const void* from, size_t bytes) {
  call("hipMemcpyHtoD", static_cast<void*>(to), from, bytes);
}

void Runtime::download(void* to, const std::byte* from, size_t bytes) {
  call("hipMemcpyDtoH", to, static_cast<const void*>(from), bytes);
}

void Runtime::launch(const std::string& kernel, uint32_t groups, uint32_t threads,
                     std::span<const std::byte> arguments) {
  void* function = nullptr;
  call("hipModuleGetFunction", &function, module_, kernel.c_str());
  // Each kernel has one parameter, its argument block.
  std::array<const void*, 1> parameters{arguments.data()};
  void* const default_stream = nullptr;
  const void** const no_extras = nullptr;
  call("hipModuleLaunchKernel", function, groups, 1U, 1U, threads, 1U, 1U, 0U, default_stream,
       parameters.data(), no_extras);
  synchronize();
}

}  // namespace fpconform::hip
