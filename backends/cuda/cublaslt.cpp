// cuBLASLt is column-major and wants its first operand transposed. Our row-major out = a * b^T is its
// D = A^T * B with A = b and B = a, so its rows are our columns, and its bias is ours as it stands.

#include "backends/cuda/cublaslt.h"

#include <array>
#include <bit>
#include <deque>
#include <map>

#define FPCONFORM_CALL(owner, name, ...) \
  (owner).check(#name, FPCONFORM_LOAD((owner).library_, name)(__VA_ARGS__))

namespace fpconform::cuda {
namespace {

using backend::TensorView;

// What NVIDIA recommends for Hopper and Blackwell.
constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;
constexpr int kMostAlgorithms = 64;
// Up to this version, MXFP8 problems share their entries in the heuristic's cache with unscaled ones.
constexpr size_t kLastWithCacheBug = 120803;

cudaDataType type_of(std::string_view format) {
  static const std::map<std::string_view, cudaDataType> types{
      {"f32", CUDA_R_32F},      {"f16", CUDA_R_16F},      {"bf16", CUDA_R_16BF},
      {"e4m3", CUDA_R_8F_E4M3}, {"e5m2", CUDA_R_8F_E5M2}, {"e2m1", CUDA_R_4F_E2M1}};
  return types.at(format);
}

int32_t mode_of(ScaleLayout layout) {
  switch (layout) {
    case ScaleLayout::outer_vector: return CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    case ScaleLayout::vector_128: return CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    case ScaleLayout::block_128: return CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
    case ScaleLayout::ue8m0_tiles: return CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
    case ScaleLayout::ue4m3_tiles: return CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3;
    default: return CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
  }
}

}  // namespace

// One problem under one pair of scale modes. A strided batch has one scale for all items, so only a problem
// without scales is one call; others take a call for each item.
class CublasLt::Product {
 public:
  Product(const CublasLt& lt, const backend::Call& call, const gpu::DeviceCopy& copy,
          const LibraryScaling& scaling)
      : lt_(lt),
        call_(call),
        copy_(copy),
        scaling_(scaling),
        out_(call.tensor("out")),
        items_per_call_(scaling.a == ScaleLayout::none ? out_.matrices() : 1),
        description_(describe_operation()),
        a_(describe(call.tensor("a"))),
        b_(describe(call.tensor("b"))),
        c_(describe_c()),
        out_layout_(describe(out_)) {
    set_epilogue();
    // The heuristic looks at the pointers too.
    set_scales(0);
  }

  // Empty, with the status in `refusal`, if the library has none.
  std::vector<cublasLtMatmulAlgo_t> algorithms(std::string& refusal) const {
    cublasLtMatmulPreference_t created = nullptr;
    FPCONFORM_CALL(lt_, cublasLtMatmulPreferenceCreate, &created);
    const Owned<cublasLtMatmulPreferenceOpaque_t> preference(
        created, FPCONFORM_LOAD(lt_.library_, cublasLtMatmulPreferenceDestroy));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      FPCONFORM_CALL(lt_, cublasLtMatmulPreferenceSetAttribute, created, attribute, &value, sizeof value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
    // Splits of K must be joined in f32: no declared accumulator rounds them to the output's format.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of("b"));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of("a"));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(call_.find("c") ? "c" : "out"));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of("out"));

    std::array<cublasLtMatmulHeuristicResult_t, kMostAlgorithms> results{};
    int count = 0;
    const cublasStatus_t status = FPCONFORM_LOAD(lt_.library_, cublasLtMatmulAlgoGetHeuristic)(
        lt_.handle_.get(), description_.get(), b_.get(), a_.get(), c_layout(), out_layout_.get(), created,
        kMostAlgorithms, results.data(), &count);
    // A scale mode of another architecture may be called invalid. Without one, that would be our mistake.
    const bool declined = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH ||
                          (status == CUBLAS_STATUS_INVALID_VALUE && scaling_.a > ScaleLayout::scalar);
    if (!declined) lt_.check("cublasLtMatmulAlgoGetHeuristic", status);
    std::vector<cublasLtMatmulAlgo_t> found;
    for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; ++i) {
      if (results[i].state == CUBLAS_STATUS_SUCCESS) found.push_back(results[i].algo);
    }
    refusal = lt_.status_text(status);
    return found;
  }

  // Everything that tells two of the heuristic's algorithms apart.
  std::string name_of(const cublasLtMatmulAlgo_t& algorithm) const {
    const auto field = [&](const char* label, cublasLtMatmulAlgoConfigAttributes_t attribute, auto value) {
      size_t written = 0;
      FPCONFORM_CALL(lt_, cublasLtMatmulAlgoConfigGetAttribute, &algorithm, attribute, &value, sizeof value,
                     &written);
      return label + std::to_string(value);
    };
    const char* const batching = items_per_call_ > 1 ? "-strided" : "-per-item";
    return std::string(scaling_.name) + (out_.matrices() > 1 ? batching : "") +
           field(":algo", CUBLASLT_ALGO_CONFIG_ID, int32_t{}) +
           field("-tile", CUBLASLT_ALGO_CONFIG_TILE_ID, uint32_t{}) +
           field("-stages", CUBLASLT_ALGO_CONFIG_STAGES_ID, uint32_t{}) +
           field("-cluster", CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, uint16_t{}) +
           field("-inner", CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, uint16_t{}) +
           field("-split", CUBLASLT_ALGO_CONFIG_SPLITK_NUM, int32_t{}) +
           field("-swizzle", CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, uint32_t{}) +
           field("-option", CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, uint32_t{});
  }

  void run(const cublasLtMatmulAlgo_t& algorithm) {
    const std::optional<TensorView> given_alpha = call_.find("alpha");
    const float alpha = given_alpha ? *static_cast<const float*>(given_alpha->raw().data) : 1;
    const float beta = call_.find("c") ? 1 : 0;
    for (int64_t item = 0; item < out_.matrices(); item += items_per_call_) {
      if (item > 0) set_scales(item);
      auto* const out = address("out", item);
      // With beta = 0, C is not read. Where it can have D's type, it is given as D.
      const std::byte* c = out_.element_bytes() == 1 ? nullptr : out;
      if (beta != 0) c = address("c", item);
      FPCONFORM_CALL(lt_, cublasLtMatmul, lt_.handle_.get(), description_.get(), &alpha, address("b", item),
                     b_.get(), address("a", item), a_.get(), &beta, c, c_layout(), out, out_layout_.get(),
                     &algorithm, lt_.workspace_.data(), kWorkspaceBytes, nullptr);
    }
    lt_.driver_.synchronize();
  }

  bool has_repacked() const { return !packed_.empty(); }

 private:
  using Layout = Owned<cublasLtMatrixLayoutOpaque_t>;

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) const {
    const std::span bytes = std::as_bytes(std::span(&value, 1));
    FPCONFORM_CALL(lt_, cublasLtMatmulDescSetAttribute, description_.get(), attribute, bytes.data(),
                   bytes.size());
  }

  Owned<cublasLtMatmulDescOpaque_t> describe_operation() const {
    cublasLtMatmulDesc_t created = nullptr;
    FPCONFORM_CALL(lt_, cublasLtMatmulDescCreate, &created, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    return {created, FPCONFORM_LOAD(lt_.library_, cublasLtMatmulDescDestroy)};
  }

  Layout describe(const TensorView& tensor, std::string_view format = {}) const {
    cublasLtMatrixLayout_t created = nullptr;
    FPCONFORM_CALL(lt_, cublasLtMatrixLayoutCreate, &created,
                   type_of(format.empty() ? tensor.format() : format), tensor.columns(), tensor.matrix_rows(),
                   tensor.row_stride());
    Layout layout(created, FPCONFORM_LOAD(lt_.library_, cublasLtMatrixLayoutDestroy));
    const auto set_layout = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      FPCONFORM_CALL(lt_, cublasLtMatrixLayoutSetAttribute, created, attribute, &value, sizeof value);
    };
    if (items_per_call_ > 1) {
      set_layout(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(items_per_call_));
      set_layout(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, tensor.batch_stride());
    }
    return layout;
  }

  Layout describe_c() const {
    if (const std::optional<TensorView> c = call_.find("c")) return describe(*c);
    return out_.element_bytes() == 1 ? describe(out_, "bf16") : Layout(nullptr, nullptr);
  }

  // C may be D only under the very same descriptor.
  cublasLtMatrixLayout_t c_layout() const { return c_ ? c_.get() : out_layout_.get(); }

  void set_epilogue() const {
    set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
    set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{CUBLAS_OP_N});
    set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(lt_.accumulation_ == Accumulation::fast));
    if (const std::optional<TensorView> bias = call_.find("bias")) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
      set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, static_cast<int32_t>(type_of(bias->format())));
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, copy_.address("bias"));
    }
    if (call_.find("scale_out")) set(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, copy_.address("scale_out"));
  }

  void set_scales(int64_t item) {
    if (scaling_.a == ScaleLayout::none) return;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, upload(pack_scales(call_.tensor("scale_b"), item, scaling_.b)));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, upload(pack_scales(call_.tensor("scale_a"), item, scaling_.a)));
    // Scalars are the default, and libraries before 12.8 know no modes.
    if (scaling_.a == ScaleLayout::scalar) return;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode_of(scaling_.b));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode_of(scaling_.a));
  }

  // Between zones of a byte that is NaN in every scale format, so that a read beside the scales shows.
  std::byte* upload(std::vector<std::byte> scales) {
    constexpr size_t kGuardBytes = 4096;
    scales.insert(scales.begin(), kGuardBytes, std::byte{0xFF});
    scales.insert(scales.end(), kGuardBytes, std::byte{0xFF});
    return packed_.emplace_back(lt_.driver_, scales).data() + kGuardBytes;
  }

  // Two codes to a byte, with the padding and the guard zones. The first element stays aligned to 256 bytes.
  std::byte* upload_fp4(const TensorView& tensor, int64_t item) {
    const auto* const codes = static_cast<const std::byte*>(tensor.raw().allocation);
    const auto before = static_cast<size_t>(tensor.at(0) - codes) / 2;
    std::vector<std::byte> bytes(before);
    for (size_t i = 0; i < tensor.raw().allocation_bytes; i += 2)
      bytes.push_back(codes[i] | (codes[i + 1] << 4));
    return packed_.emplace_back(lt_.driver_, bytes).data() + (2 * before) +
           (item * tensor.batch_stride() / 2);
  }

  std::byte* address(std::string_view name, int64_t item) {
    const TensorView tensor = call_.tensor(name);
    if (tensor.format() == "e2m1") return upload_fp4(tensor, item);
    return copy_.address(name) + (item * tensor.batch_stride() * tensor.element_bytes());
  }

  // Of every item's first element. The heuristic assumes 256 bytes unless it is told.
  uint32_t alignment_of(std::string_view name) const {
    const TensorView tensor = call_.tensor(name);
    const int64_t bytes =
        tensor.batch_stride() * tensor.element_bytes() / (tensor.format() == "e2m1" ? 2 : 1);
    return uint32_t{1} << std::countr_zero(static_cast<uint64_t>(bytes) | 256);
  }

  const CublasLt& lt_;
  const backend::Call& call_;
  const gpu::DeviceCopy& copy_;
  LibraryScaling scaling_;
  TensorView out_;
  int64_t items_per_call_;
  Owned<cublasLtMatmulDescOpaque_t> description_;
  Layout a_;
  Layout b_;
  Layout c_;
  Layout out_layout_;
  std::deque<gpu::Buffer> packed_;  // they live until the calls that read them have finished
};

CublasLt::CublasLt(Driver& driver, Accumulation accumulation)
    : driver_(driver),
      accumulation_(accumulation),
      // A library of a newer major version than the driver does not start.
      library_("cuBLASLt (libcublasLt)", "FPCONFORM_CUBLASLT_LIBRARY",
               {"libcublasLt.so." + std::to_string(std::stoi(driver.version())), "libcublasLt.so.13",
                "libcublasLt.so.12", "libcublasLt.so", "/usr/local/cuda/lib64/libcublasLt.so"}),
      version_(FPCONFORM_LOAD(library_, cublasLtGetVersion)()),
      handle_(create_handle()),
      workspace_(driver, kWorkspaceBytes) {
  if (version_ >= 120800 && version_ <= kLastWithCacheBug)
    FPCONFORM_CALL(*this, cublasLtHeuristicsCacheSetCapacity, 0);
}

CublasLt::Owned<cublasLtContext> CublasLt::create_handle() const {
  cublasLtHandle_t handle = nullptr;
  const cublasStatus_t status = FPCONFORM_LOAD(library_, cublasLtCreate)(&handle);
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw backend::Unavailable("cuBLASLt " + version() + " does not start on a driver for CUDA " +
                               driver_.version() + ": " + status_text(status));
  }
  return {handle, FPCONFORM_LOAD(library_, cublasLtDestroy)};
}

std::string CublasLt::version() const {
  return std::to_string(version_ / 10000) + "." + std::to_string(version_ / 100 % 100) + "." +
         std::to_string(version_ % 100);
}

std::string CublasLt::status_text(cublasStatus_t status) const {
  return FPCONFORM_LOAD(library_, cublasLtGetStatusName)(status);
}

void CublasLt::check(const char* name, cublasStatus_t status) const {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(name + (" returned " + status_text(status)));
}

void CublasLt::matmul(const backend::Call& call, const backend::Reply& reply) {
  const std::vector<LibraryScaling> scalings = library_scalings(call, accumulation_);
  const gpu::DeviceCopy copy(driver_, call);
  std::deque<Product> products;
  std::vector<std::pair<Product*, cublasLtMatmulAlgo_t>> variants;
  std::string refusal;
  for (const LibraryScaling& scaling : scalings) {
    // An older library accepts a mode that it does not know, so it cannot be asked.
    refusal = "it is too old to be asked";
    if (version_ < scaling.least_version) continue;
    Product& product = products.emplace_back(*this, call, copy, scaling);
    for (const cublasLtMatmulAlgo_t& algorithm : product.algorithms(refusal))
      variants.emplace_back(&product, algorithm);
  }
  if (variants.empty()) {
    throw backend::Unsupported(
        "cuBLASLt " + version() + " has no algorithm on compute capability " + driver_.capability() + " (" +
        refusal + "): " + std::string(scalings.back().name) + " needs " + std::string(scalings.back().needs));
  }
  const auto& [product, algorithm] = variants[call.choose_variant(variants.size(), reply)];
  reply.add("implementation", product->name_of(algorithm));
  product->run(algorithm);
  if (product->has_repacked()) backend::works_on_copies(reply);
  copy.copy_back();
}

}  // namespace fpconform::cuda
