// cuBLASLt is column-major and wants its first operand transposed. Our row-major out = a * b^T is its
// D = A^T * B with A = b and B = a, so its rows are our columns, and its bias is ours as it stands.

#include "backends/cuda/cublaslt.h"

#include <array>
#include <bit>
#include <map>

#include "backends/cuda/cublaslt_grouped.h"
#include "backends/cuda/cublaslt_quantize.h"

#define FPCONFORM_CALL(owner, name, ...) \
  (owner).check(#name, FPCONFORM_LOAD((owner).library_, name)(__VA_ARGS__))

namespace fpconform::cuda {
namespace {

using blas::Gemm;
using blas::Matrix;
using blas::ScaleLayout;

// What NVIDIA recommends for Hopper and Blackwell.
constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;
constexpr int kMostAlgorithms = 64;
// Up to this version, MXFP8 problems share their entries in the heuristic's cache with unscaled ones.
constexpr size_t kLastWithCacheBug = 120803;

// For grouped matmul, which the headers of CUDA 13.0 and earlier lack.
using CreateGroupedLayout = cublasStatus_t(cublasLtMatrixLayout_t* layout, cudaDataType type, int groups,
                                           const void* rows, const void* columns, const void* leading);
constexpr int32_t kScalarPerGroup = 6;
constexpr auto kAlphaStride = static_cast<cublasLtMatmulDescAttributes_t>(39);
constexpr auto kBetaStride = static_cast<cublasLtMatmulDescAttributes_t>(40);
// The header calls these uint32_t, but the library takes only 64 bits.
constexpr auto kMeanDepth = static_cast<cublasLtMatmulPreferenceAttributes_t>(13);
constexpr auto kMeanRows = static_cast<cublasLtMatmulPreferenceAttributes_t>(14);
constexpr auto kMeanColumns = static_cast<cublasLtMatmulPreferenceAttributes_t>(15);

cudaDataType type_of(std::string_view format) {
  static const std::map<std::string_view, cudaDataType> types{
      {"f32", CUDA_R_32F},      {"f16", CUDA_R_16F},      {"bf16", CUDA_R_16BF},
      {"e4m3", CUDA_R_8F_E4M3}, {"e5m2", CUDA_R_8F_E5M2}, {"e2m1", CUDA_R_4F_E2M1}};
  return types.at(format);
}

// One scalar for the whole call is the default, and is never set.
int32_t mode_of(ScaleLayout layout) {
  switch (layout) {
    case ScaleLayout::outer_vector: return CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    case ScaleLayout::vector_128: return CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    case ScaleLayout::block_128: return CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
    case ScaleLayout::ue8m0_tiles: return CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
    case ScaleLayout::ue4m3_tiles: return CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3;
    default: return kScalarPerGroup;
  }
}

// Returns the alignment that every item's first element has. The heuristic assumes 256 bytes unless it is
// told.
uint32_t alignment_of(const Matrix& matrix) {
  const int64_t strides = matrix.batch_stride | (matrix.groups ? matrix.row_stride : 0);
  const int64_t bytes = strides * blas::bits_of(matrix.format) / 8;
  return uint32_t{1} << std::countr_zero(static_cast<uint64_t>(bytes) | 256);
}

// The header lets the library call these invalid for any formats that it has no kernel for, even at the
// launch.
bool has_further_outputs(const Gemm& gemm) { return gemm.amax != nullptr || gemm.block_scales != nullptr; }

blas::Statement state_ungrouped(const backend::Call& call, const blas::Scaling& scaling,
                                blas::Operands& operands) {
  blas::Statement statement = blas::state_matmul(call, scaling, operands);
  for (Gemm& gemm : statement.gemms) {
    // C cannot have the type of an FP8 result.
    if (blas::bits_of(gemm.c.format) != 8) continue;
    gemm.c.format = "bf16";
    gemm.c.data = nullptr;
  }
  return statement;
}

}  // namespace

// One call in the library's descriptors.
class CublasLt::Product {
 public:
  Product(const CublasLt& lt, const blas::Scaling& scaling, const Gemm& gemm)
      : lt_(lt),
        gemm_(gemm),
        description_(describe_operation()),
        a_(describe(gemm.a)),
        b_(describe(gemm.b)),
        c_(gemm.c.data == gemm.out.data ? Layout(nullptr, nullptr) : describe(gemm.c)),
        out_(describe(gemm.out)) {
    set_epilogue();
    // The heuristic looks at the pointers too.
    set_scales(scaling);
    set_further_outputs(scaling);
  }

  cublasStatus_t find_algorithms(std::vector<blas::Algorithm>& found) const {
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
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm_.b));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm_.a));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(gemm_.c));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(gemm_.out));
    if (gemm_.out.groups) {
      prefer(kMeanDepth, gemm_.a.columns);
      prefer(kMeanRows, gemm_.out.columns);
      prefer(kMeanColumns, gemm_.out.rows);
    }

    std::array<cublasLtMatmulHeuristicResult_t, kMostAlgorithms> results{};
    int count = 0;
    const cublasStatus_t status = FPCONFORM_LOAD(lt_.library_, cublasLtMatmulAlgoGetHeuristic)(
        lt_.handle_.get(), description_.get(), b_.get(), a_.get(), c_layout(), out_.get(), created,
        kMostAlgorithms, results.data(), &count);
    for (int i = 0; status == CUBLAS_STATUS_SUCCESS && i < count; ++i) {
      if (results[i].state != CUBLAS_STATUS_SUCCESS) continue;
      found.push_back({name_of(results[i].algo), std::to_array(results[i].algo.data)});
    }
    return status;
  }

  cublasStatus_t start(const blas::Algorithm& chosen) const {
    const auto algorithm = std::bit_cast<cublasLtMatmulAlgo_t>(chosen.opaque);
    const void* const alpha = gemm_.alphas == nullptr ? static_cast<const void*>(&gemm_.alpha) : gemm_.alphas;
    const void* const beta = gemm_.betas == nullptr ? static_cast<const void*>(&gemm_.beta) : gemm_.betas;
    return FPCONFORM_LOAD(lt_.library_, cublasLtMatmul)(
        lt_.handle_.get(), description_.get(), alpha, gemm_.b.data, b_.get(), gemm_.a.data, a_.get(), beta,
        gemm_.c.data, c_layout(), gemm_.out.data, out_.get(), &algorithm, lt_.workspace_.data(),
        kWorkspaceBytes, nullptr);
  }

 private:
  using Layout = Owned<cublasLtMatrixLayoutOpaque_t>;

  // Everything that tells two of the heuristic's algorithms apart.
  std::string name_of(const cublasLtMatmulAlgo_t& algorithm) const {
    const auto field = [&](const char* label, cublasLtMatmulAlgoConfigAttributes_t attribute, auto value) {
      size_t written = 0;
      FPCONFORM_CALL(lt_, cublasLtMatmulAlgoConfigGetAttribute, &algorithm, attribute, &value, sizeof value,
                     &written);
      return label + std::to_string(value);
    };
    return field("algo", CUBLASLT_ALGO_CONFIG_ID, int32_t{}) +
           field("-tile", CUBLASLT_ALGO_CONFIG_TILE_ID, uint32_t{}) +
           field("-stages", CUBLASLT_ALGO_CONFIG_STAGES_ID, uint32_t{}) +
           field("-cluster", CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, uint16_t{}) +
           field("-inner", CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, uint16_t{}) +
           field("-split", CUBLASLT_ALGO_CONFIG_SPLITK_NUM, int32_t{}) +
           field("-swizzle", CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, uint32_t{}) +
           field("-option", CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, uint32_t{});
  }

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

  Layout describe_groups(std::string_view format, const blas::GroupShapes& shapes) const {
    constexpr const char* kCreate = "cublasLtGroupedMatrixLayoutCreate";
    cublasLtMatrixLayout_t created = nullptr;
    lt_.check(kCreate, lt_.library_.function<CreateGroupedLayout>(kCreate)(
                           &created, type_of(format), static_cast<int>(gemm_.items), shapes.columns,
                           shapes.rows, shapes.row_strides));
    return {created, FPCONFORM_LOAD(lt_.library_, cublasLtMatrixLayoutDestroy)};
  }

  Layout describe(const Matrix& matrix) const {
    if (matrix.groups) return describe_groups(matrix.format, *matrix.groups);
    cublasLtMatrixLayout_t created = nullptr;
    FPCONFORM_CALL(lt_, cublasLtMatrixLayoutCreate, &created, type_of(matrix.format), matrix.columns,
                   matrix.rows, matrix.row_stride);
    Layout layout(created, FPCONFORM_LOAD(lt_.library_, cublasLtMatrixLayoutDestroy));
    const auto set_layout = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      FPCONFORM_CALL(lt_, cublasLtMatrixLayoutSetAttribute, created, attribute, &value, sizeof value);
    };
    if (gemm_.items > 1) {
      set_layout(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(gemm_.items));
      set_layout(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
    }
    return layout;
  }

  // C may be D only under the very same descriptor.
  cublasLtMatrixLayout_t c_layout() const { return c_ ? c_.get() : out_.get(); }

  void set_epilogue() const {
    set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
    set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{CUBLAS_OP_N});
    set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(lt_.accumulation_ == Accumulation::fast));
    if (gemm_.bias != nullptr) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
      set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, static_cast<int32_t>(type_of(gemm_.bias_format)));
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm_.bias);
    }
    if (gemm_.scale_out != nullptr) set(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, gemm_.scale_out);
    if (gemm_.alphas != nullptr) {
      set(CUBLASLT_MATMUL_DESC_POINTER_MODE, int32_t{CUBLASLT_POINTER_MODE_DEVICE});
      set(kAlphaStride, int64_t{1});
      set(kBetaStride, int64_t{1});
    }
  }

  void set_further_outputs(const blas::Scaling& scaling) const {
    if (gemm_.amax != nullptr) set(CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, gemm_.amax);
    if (gemm_.block_scales == nullptr) return;
    set(CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER, gemm_.block_scales);
    set(CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE, mode_of(scaling.a));
  }

  void set_scales(const blas::Scaling& scaling) const {
    if (scaling.a == ScaleLayout::none) return;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm_.scale_b);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm_.scale_a);
    // Scalars are the default, and libraries before 12.8 know no modes.
    if (scaling.a == ScaleLayout::scalar && !gemm_.out.groups) return;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode_of(scaling.b));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode_of(scaling.a));
  }

  const CublasLt& lt_;
  Gemm gemm_;
  Owned<cublasLtMatmulDescOpaque_t> description_;
  Layout a_;
  Layout b_;
  Layout c_;
  Layout out_;
};

CublasLt::CublasLt(Driver& driver, const gpu::Target& target, Accumulation accumulation)
    : driver_(driver),
      target_(target),
      accumulation_(accumulation),
      // A library of a newer major version than the driver does not start.
      library_("cuBLASLt", "FPCONFORM_CUBLASLT_LIBRARY", platform::GpuLibrary::cublaslt, {},
               std::to_string(std::stoi(driver.version()))),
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

std::string CublasLt::no_algorithm() const {
  return "cuBLASLt " + version() + " has no algorithm on compute capability " + driver_.capability();
}

blas::Offer CublasLt::ask(const blas::Statement& statement) const {
  blas::Offer offer;
  const Gemm& gemm = statement.gemms.front();
  const cublasStatus_t status = Product(*this, statement.scaling, gemm).find_algorithms(offer.algorithms);
  // What the manual does not promise for this architecture may be called invalid. Groups are experimental.
  const bool is_promised =
      is_documented(target_, statement.scaling) && !gemm.out.groups && !has_further_outputs(gemm);
  const bool declined = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH ||
                        (status == CUBLAS_STATUS_INVALID_VALUE && !is_promised);
  if (!declined) check("cublasLtMatmulAlgoGetHeuristic", status);
  offer.status = status_text(status);
  return offer;
}

void CublasLt::launch(const Choice& choice) const {
  for (const Gemm& gemm : choice.statement.gemms) {
    const cublasStatus_t status = Product(*this, choice.statement.scaling, gemm).start(choice.algorithm);
    if (status == CUBLAS_STATUS_INVALID_VALUE && has_further_outputs(gemm))
      throw backend::Unsupported("cuBLASLt " + version() +
                                 " gives no amax or block scales for these formats");
    check("cublasLtMatmul", status);
  }
  driver_.synchronize();
}

void CublasLt::run(const backend::Call& call, const backend::Reply& reply) {
  if (call.op() == "quantize")
    return quantize_in_epilogue(*this, driver_, quantize_scaling(call, accumulation_), call, reply);
  const bool is_grouped = call.op() == "grouped-matmul";
  if (!is_grouped && call.op() != "matmul")
    throw backend::Unsupported("cuBLASLt has only matmul, grouped-matmul and quantize");
  const std::vector<blas::Scaling> scalings =
      is_grouped ? grouped_scalings(target_, call, accumulation_) : matmul_scalings(call, accumulation_);
  blas::Operands operands(driver_, call);
  std::vector<blas::Statement> statements;
  statements.reserve(scalings.size());
  for (const blas::Scaling& scaling : scalings) {
    statements.push_back(is_grouped ? state_grouped(call, scaling, operands)
                                    : state_ungrouped(call, scaling, operands));
  }
  launch(choose(statements, call, reply));
  operands.finish(reply);
}

}  // namespace fpconform::cuda
