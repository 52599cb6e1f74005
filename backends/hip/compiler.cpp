#include "backends/hip/compiler.h"

#include <array>

#include "backends/gpu/embedded.h"
#include "framework/platform/process.h"

namespace fpconform::hip {
namespace {

constexpr size_t kMostLogBytes = 2000;

class Program {
 public:
  Program(const backend::Library& library, const std::string& source) : library_(library) {
    const char* const* const no_headers = nullptr;
    call("hiprtcCreateProgram", &program_, source.c_str(), static_cast<const char*>("kernels.hip"), 0,
         no_headers, no_headers);
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { destroy_(&program_); }

  std::string compile(const std::string& target) const {
    const std::string architecture = "--offload-arch=" + target;
    const std::array<const char*, 3> options{architecture.c_str(), "-std=c++17", "-O2"};
    const int error =
        library_.attempt("hiprtcCompileProgram", program_, static_cast<int>(options.size()), options.data());
    if (error != 0) {
      const std::string log = fetch("hiprtcGetProgramLogSize", "hiprtcGetProgramLog");
      throw std::runtime_error("hiprtcCompileProgram returned " + std::to_string(error) + ": " +
                               log.substr(0, std::min(log.find('\0'), kMostLogBytes)));
    }
    return fetch("hiprtcGetCodeSize", "hiprtcGetCode");
  }

 private:
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const int error = library_.attempt(name, arguments...);
    if (error != 0) throw std::runtime_error(name + (" returned " + std::to_string(error)));
  }

  std::string fetch(const char* size_function, const char* data_function) const {
    size_t size = 0;
    call(size_function, program_, &size);
    std::string bytes(size, '\0');
    if (size != 0) call(data_function, program_, bytes.data());
    return bytes;
  }

  const backend::Library& library_;
  int (*destroy_)(void**) = library_.function<int(void**)>("hiprtcDestroyProgram");
  void* program_ = nullptr;
};

}  // namespace

Compiler::Compiler(const std::filesystem::path& runtime_folder)
    : library_("hiprtc", "FPCONFORM_HIPRTC_LIBRARY", platform::GpuLibrary::hiprtc, runtime_folder) {
  // hiprtcVersion says 9.0 in every release.
  version_ = platform::release_in_name(library_.file_of("hiprtcCompileProgram"));
  if (version_.empty()) version_ = "unknown";
}

// hiprtc 6.3 does not refuse a newer target but crashes on it, so a child process does the asking.
bool Compiler::knows(const std::string& target) const {
  return platform::succeeds_in_a_copy([&] {
    try {
      compile(gpu::embedded_file("probe.hip"), target);
      return true;
    } catch (const std::exception& error) {
      // hiprtc has one status for all that does not compile, so only its log can tell. Any other failure is
      // left to the real compilation, which reports it.
      const std::string_view log = error.what();
      return std::ranges::none_of(
          std::array{"too old", "target ID", "gpu architecture"},
          [&](const char* words) { return log.find(words) != std::string_view::npos; });
    }
  });
}

std::string Compiler::compile(std::string_view source, const std::string& target) const {
  return Program(library_, std::string(source)).compile(target);
}

}  // namespace fpconform::hip
