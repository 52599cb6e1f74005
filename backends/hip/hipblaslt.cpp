// hipBLASLt is column-major. Our row-major out = a * b^T is its D = A^T * B with A = b and B = a, so its rows
// are our columns, and its bias is ours as it stands.

#include "backends/hip/hipblaslt.h"

#include <map>

#include "backends/hip/hipblaslt_rules.h"

namespace fpconform::hip {
namespace {

using blas::Gemm;
using blas::Matrix;
using blas::ScaleLayout;

constexpr const char* kLibraryVariable = "FPCONFORM_HIPBLASLT_LIBRARY";
constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;
constexpr int kMostAlgorithms = 64;
// The heuristic compiles each of these as it lists it, and a case has a time limit.
constexpr int kMostCompiledAlgorithms = 8;

// The numbers of hipblaslt.h and hipblas-common.h. They are not those of cuBLASLt.
namespace lt {
constexpr int kInvalidValue = 3;
constexpr int kNotSupported = 7;
constexpr int kArchMismatch = 8;

constexpr int kCompute32f = 2;
constexpr int32_t kPlain = 111;
constexpr int32_t kTransposed = 112;
constexpr uint32_t kEpilogueBias = 4;

constexpr int kTransA = 0;
constexpr int kTransB = 1;
constexpr int kEpilogue = 2;
constexpr int kBiasPointer = 3;
constexpr int kBiasType = 4;
constexpr int kScaleAPointer = 5;
constexpr int kScaleBPointer = 6;
constexpr int kScaleDPointer = 8;
constexpr int kScaleAMode = 31;
constexpr int kScaleBMode = 32;
// Only in ROCm 6. Later these numbers mean the arguments of an activation.
constexpr int kVectorScaleAPointer = 102;
constexpr int kVectorScaleBPointer = 103;

constexpr int kBatchCount = 0;
constexpr int kBatchStride = 1;
constexpr int kMostWorkspace = 1;

struct HeuristicResult {
  std::array<uint64_t, 3> algorithm;  // it starts with the solution's index
  size_t workspace_bytes;
  int32_t state;
  std::array<int32_t, 5> rest;
};
static_assert(offsetof(HeuristicResult, state) == 32 && sizeof(HeuristicResult) == 56);

int type_of(std::string_view format) {
  static const std::map<std::string_view, int> types{
      {"f32", 0},   {"f16", 2},   {"bf16", 14}, {"e4m3", 28},       {"e5m2", 29},
      {"e2m3", 31}, {"e3m2", 32}, {"e2m1", 33}, {"e4m3fnuz", 1000}, {"e5m2fnuz", 1001}};
  return types.at(format);
}

int32_t mode_of(ScaleLayout layout) {
  if (layout == ScaleLayout::outer_vector) return 3;
  return layout == ScaleLayout::ue8m0_shuffled ? 1001 : 2;
}

// The library has no function for this.
std::string status_text(int status) {
  static constexpr std::array<std::string_view, 9> kNames{
      "SUCCESS",          "NOT_INITIALIZED", "ALLOC_FAILED",  "INVALID_VALUE", "MAPPING_ERROR",
      "EXECUTION_FAILED", "INTERNAL_ERROR",  "NOT_SUPPORTED", "ARCH_MISMATCH"};
  if (status < 0 || status >= std::ssize(kNames)) return "status " + std::to_string(status);
  return "HIPBLAS_STATUS_" + std::string(kNames[static_cast<size_t>(status)]);
}
}  // namespace lt

backend::Library load_beside(const Runtime& runtime) {
  backend::Library library("hipBLASLt", kLibraryVariable, platform::GpuLibrary::hipblaslt, runtime.folder());
  // Another runtime would know neither our device nor our memory.
  for (const std::string& file : platform::loaded_libraries()) {
    const void* const entry = platform::SharedLibrary(file).symbol("hipInit");
    if (entry == nullptr || platform::file_holding(entry).parent_path() == runtime.folder()) continue;
    throw backend::Unavailable("hipBLASLt uses the runtime " + platform::file_holding(entry).string() +
                               ", and not the one in " + runtime.folder().string() +
                               ": take both from one ROCm");
  }
  return library;
}

// Exact, since a bf16 is the upper half of an f32.
blas::Bytes widened(const backend::TensorView& bf16) {
  std::vector<uint32_t> codes(bf16.data<const uint16_t>(), bf16.data<const uint16_t>() + bf16.columns());
  for (uint32_t& code : codes) code <<= 16;
  return blas::bytes_of(codes);
}

// Gives the calls a bias and a C that the library takes.
void adapt_addends(blas::Statement& statement, const backend::Call& call, blas::Uploads& uploads) {
  const Gemm first = statement.gemms.front();
  if (first.bias_format == "bf16" && narrow_bias_format(first.out.format) != "bf16") {
    std::byte* const bias = uploads.add(widened(call.tensor("bias")));
    for (Gemm& gemm : statement.gemms) {
      gemm.bias = bias;
      gemm.bias_format = "f32";
    }
  }
  // Some MX kernels multiply C by a beta of 0, and the manual does not promise otherwise.
  if (statement.scaling.is_mx() && first.beta == 0) {
    const int64_t bytes = first.c.rows * first.c.columns * blas::bits_of(first.c.format) / 8;
    std::byte* const zeros = uploads.add(blas::Bytes(static_cast<size_t>(bytes)));
    for (Gemm& gemm : statement.gemms) gemm.c.data = zeros;
  }
}

}  // namespace

template <class... Arguments>
void HipblasLt::invoke(const std::string& name, Arguments... arguments) const {
  const int status = library_.attempt(name.c_str(), arguments...);
  if (status != 0) throw std::runtime_error(name + " returned " + lt::status_text(status));
}

template <class... Arguments>
HipblasLt::Owned HipblasLt::create(const std::string& kind, Arguments... arguments) const {
  const auto destroy = library_.function<int(void*)>((kind + "Destroy").c_str());
  void* object = nullptr;
  invoke(kind + "Create", &object, arguments...);
  return {object, destroy};
}

// One call in the library's descriptors.
class HipblasLt::Product {
 public:
  Product(const HipblasLt& owner, const blas::Scaling& scaling, const Gemm& gemm)
      : owner_(owner),
        gemm_(gemm),
        description_(owner.create("hipblasLtMatmulDesc", lt::kCompute32f, lt::type_of("f32"))),
        a_(describe(gemm.a)),
        b_(describe(gemm.b)),
        c_(describe(gemm.c)),
        out_(describe(gemm.out)) {
    set_epilogue();
    // The heuristic looks at the pointers too.
    set_scales(scaling);
  }

  int find_algorithms(int most, std::vector<blas::Algorithm>& found) const {
    const Owned preference = owner_.create("hipblasLtMatmulPreference");
    set("hipblasLtMatmulPreference", preference, lt::kMostWorkspace, kWorkspaceBytes);
    std::array<lt::HeuristicResult, kMostAlgorithms> results{};
    int count = 0;
    const int status = owner_.library_.attempt(
        "hipblasLtMatmulAlgoGetHeuristic", owner_.handle_.get(), description_.get(), b_.get(), a_.get(),
        c_.get(), out_.get(), preference.get(), most, static_cast<void*>(results.data()), &count);
    for (int i = 0; status == 0 && i < count; ++i) {
      if (results[i].state != 0) continue;
      const auto index = static_cast<int32_t>(results[i].algorithm[0]);
      blas::Algorithm& algorithm = found.emplace_back(blas::Algorithm{"solution" + std::to_string(index)});
      std::ranges::copy(results[i].algorithm, algorithm.opaque.begin());
    }
    return status;
  }

  int start(const blas::Algorithm& algorithm) const {
    const auto pointer = [](const void* address) { return address; };
    return owner_.library_.attempt("hipblasLtMatmul", owner_.handle_.get(), description_.get(),
                                   pointer(&gemm_.alpha), pointer(gemm_.b.data), b_.get(),
                                   pointer(gemm_.a.data), a_.get(), pointer(&gemm_.beta),
                                   pointer(gemm_.c.data), c_.get(), pointer(gemm_.out.data), out_.get(),
                                   pointer(algorithm.opaque.data()), pointer(owner_.workspace_.data()),
                                   size_t{kWorkspaceBytes}, pointer(nullptr));
  }

 private:
  template <class Value>
  void set(const std::string& kind, const Owned& object, int attribute, Value value) const {
    const std::span bytes = std::as_bytes(std::span(&value, 1));
    owner_.invoke(kind + "SetAttribute", object.get(), attribute, static_cast<const void*>(bytes.data()),
                  bytes.size());
  }
  template <class Value>
  void set(int attribute, Value value) const {
    set("hipblasLtMatmulDesc", description_, attribute, value);
  }

  Owned describe(const Matrix& matrix) const {
    const std::string kind = "hipblasLtMatrixLayout";
    Owned layout = owner_.create(kind, lt::type_of(matrix.format), static_cast<uint64_t>(matrix.columns),
                                 static_cast<uint64_t>(matrix.rows), matrix.row_stride);
    if (gemm_.items > 1) {
      set(kind, layout, lt::kBatchCount, static_cast<int32_t>(gemm_.items));
      set(kind, layout, lt::kBatchStride, matrix.batch_stride);
    }
    return layout;
  }

  void set_epilogue() const {
    set(lt::kTransA, lt::kTransposed);
    set(lt::kTransB, lt::kPlain);
    if (gemm_.bias != nullptr) {
      set(lt::kEpilogue, lt::kEpilogueBias);
      set(lt::kBiasType, lt::type_of(gemm_.bias_format));
      set(lt::kBiasPointer, gemm_.bias);
    }
    if (gemm_.scale_out != nullptr) set(lt::kScaleDPointer, gemm_.scale_out);
  }

  void set_scales(const blas::Scaling& scaling) const {
    if (scaling.a == ScaleLayout::none) return;
    const bool has_modes = owner_.version_ >= hipblaslt_version(1, 0);
    const bool by_vector_attributes = scaling.a == ScaleLayout::outer_vector && !has_modes;
    set(by_vector_attributes ? lt::kVectorScaleAPointer : lt::kScaleAPointer, gemm_.scale_b);
    set(by_vector_attributes ? lt::kVectorScaleBPointer : lt::kScaleBPointer, gemm_.scale_a);
    if (scaling.a == ScaleLayout::scalar || !has_modes) return;
    set(lt::kScaleAMode, lt::mode_of(scaling.b));
    set(lt::kScaleBMode, lt::mode_of(scaling.a));
  }

  const HipblasLt& owner_;
  Gemm gemm_;
  Owned description_;
  Owned a_;
  Owned b_;
  Owned c_;
  Owned out_;
};

void HipblasLt::list_if_found(const Runtime& runtime, const backend::Reply& reply) {
  // Whoever names a file wants it tested, and must learn if it does not load.
  const char* const named = std::getenv(kLibraryVariable);
  try {
    if (named == nullptr || *named == '\0') load_beside(runtime);
    reply.add("route", "hipblaslt");
  } catch (const backend::Unavailable& reason) {
    reply.add("note", std::string("hip:hipblaslt is left out: ") + reason.what());
  }
}

HipblasLt::HipblasLt(Runtime& runtime, const gpu::Target& target, const backend::Reply& reply)
    : runtime_(runtime),
      target_(target),
      library_(load_beside(runtime)),
      handle_(create_handle()),
      version_(read_version()),
      workspace_(runtime, kWorkspaceBytes) {
  reply.add("version.hipblaslt", version());
  require_kernels();
  describe_hipblaslt(target, version_, reply);
}

HipblasLt::Owned HipblasLt::create_handle() const {
  try {
    return create("hipblasLt");
  } catch (const std::runtime_error& error) {
    throw backend::Unavailable(std::string("hipBLASLt does not start: ") + error.what());
  }
}

size_t HipblasLt::read_version() const {
  int number = 0;
  invoke("hipblasLtGetVersion", handle_.get(), &number);
  return static_cast<size_t>(number);
}

std::string HipblasLt::version() const {
  return std::to_string(version_ / 100'000) + "." + std::to_string(version_ / 100 % 1000) + "." +
         std::to_string(version_ % 100);
}

// A library that was built without this target starts all the same, and then calls every problem invalid.
void HipblasLt::require_kernels() const {
  constexpr int64_t kSide = 256;
  const std::string fp8 = target_.fp8();
  const Matrix operand{fp8, kSide, kSide, kSide};
  const Matrix result{"bf16", kSide, kSide, kSide};
  const Gemm plainest{operand, operand, result, result, 1, 1, 0, workspace_.data(), workspace_.data()};
  std::vector<blas::Algorithm> found;
  const int status = Product(*this, per_tensor_scaling(), plainest).find_algorithms(1, found);
  if (found.empty()) {
    throw backend::Unsupported("hipBLASLt " + version() + " has no FP8 kernels for " + runtime_.target() +
                               " (" + lt::status_text(status) + ")");
  }
}

std::string HipblasLt::no_algorithm() const {
  return "hipBLASLt " + version() + " has no algorithm on " + runtime_.target();
}

blas::Offer HipblasLt::ask(const blas::Statement& statement) const {
  const blas::Scaling& scaling = statement.scaling;
  const bool compiles = scaling.a == ScaleLayout::ue8m0_rows;
  blas::Offer offer;
  const int status =
      Product(*this, scaling, statement.gemms.front())
          .find_algorithms(compiles ? kMostCompiledAlgorithms : kMostAlgorithms, offer.algorithms);
  // The generator of MX kernels calls invalid whatever it cannot make.
  const bool declined = status == lt::kNotSupported || status == lt::kArchMismatch ||
                        (status == lt::kInvalidValue && scaling.is_mx());
  if (status != 0 && !declined)
    throw std::runtime_error("hipblasLtMatmulAlgoGetHeuristic returned " + lt::status_text(status));
  offer.status = status == 0 ? "its heuristic lists none" : lt::status_text(status);
  return offer;
}

void HipblasLt::launch(const Choice& choice) const {
  for (const Gemm& gemm : choice.statement.gemms) {
    const int status = Product(*this, choice.statement.scaling, gemm).start(choice.algorithm);
    // The heuristic assumes an alpha of 1, and the manual lets a hand-written kernel refuse any other.
    if (status == lt::kInvalidValue && gemm.alpha != 1 && version_ >= hipblaslt_version(1, 5))
      throw backend::Unsupported("hipBLASLt offers an algorithm that takes only an alpha of 1");
    if (status != 0) throw std::runtime_error("hipblasLtMatmul returned " + lt::status_text(status));
  }
  runtime_.synchronize();
}

void HipblasLt::run(const backend::Call& call, const backend::Reply& reply) {
  if (call.op() != "matmul") throw backend::Unsupported("hipBLASLt has only matmul");
  const std::vector<blas::Scaling> scalings = matmul_scalings(target_, call);
  blas::Operands operands(runtime_, call);
  std::vector<blas::Statement> statements;
  for (const blas::Scaling& scaling : scalings)
    adapt_addends(statements.emplace_back(blas::state_matmul(call, scaling, operands)), call,
                  operands.copies());
  launch(choose(statements, call, reply));
  operands.finish(reply);
}

}  // namespace fpconform::hip
