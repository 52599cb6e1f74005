// cuBLASLt's heuristic and matmul as its manual describes them, in the manual's own column-major terms. The
// descriptors are the real library's, which works without a GPU and checks each attribute and its size.

#include <cublasLt.h>

#include <algorithm>
#include <array>

#include "backends/cpu/codec.h"
#include "tests/modules/fake_gpu.h"

using namespace fpconform;

namespace {

constexpr int kAlgorithms = 3;

template <class Value, class Get, class Descriptor, class Attribute>
Value read(Get get, Descriptor descriptor, Attribute attribute) {
  Value value{};
  size_t written = 0;
  const std::span bytes = std::as_writable_bytes(std::span(&value, 1));
  if (get(descriptor, attribute, bytes.data(), bytes.size(), &written) != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error("");
  return value;
}

const cpu::Codec& codec_of(int type) {
  const std::map<int, std::string_view> names{{CUDA_R_32F, "f32"},      {CUDA_R_16F, "f16"},
                                              {CUDA_R_16BF, "bf16"},    {CUDA_R_8F_E4M3, "e4m3"},
                                              {CUDA_R_8F_E5M2, "e5m2"}, {CUDA_R_4F_E2M1, "e2m1"}};
  return cpu::codec_of(names.at(type));
}

// Every read and write must lie in the device's memory.
float load(const cpu::Codec& codec, const void* base, int64_t index) {
  const bool packed = codec.name == "e2m1";
  const auto* const at = static_cast<const uint8_t*>(base) + (packed ? index / 2 : index * codec.bytes);
  fake::current.chosen().check_range(at, static_cast<size_t>(codec.bytes));
  const uint8_t nibble = (*at >> (4 * (index % 2))) & 0xF;
  float value = 0;
  cpu::decode(codec, packed ? &nibble : at, &value, 1);
  return value;
}

struct Matrix {
  explicit Matrix(cublasLtMatrixLayout_t layout)
      : type(read<int32_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_TYPE)),
        rows(read<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_ROWS)),
        columns(read<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_COLS)),
        leading(read<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_LD)),
        count(read<int32_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)),
        stride(read<int64_t>(cublasLtMatrixLayoutGetAttribute, layout,
                             CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)),
        codec(codec_of(type)) {}

  int64_t index(int64_t item, int64_t row, int64_t column) const {
    return (item * stride) + (column * leading) + row;
  }
  bool is_aligned() const {
    const int64_t bits = type == CUDA_R_4F_E2M1 ? 4 : 8 * codec.bytes;
    return leading >= rows && rows * bits % 128 == 0 && leading * bits % 128 == 0 && stride * bits % 128 == 0;
  }

  int32_t type;
  int64_t rows, columns, leading;
  int32_t count;
  int64_t stride;
  const cpu::Codec& codec;
};

struct Scale {
  const void* values;
  int32_t mode;

  bool by_128() const {
    return mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F ||
           mode == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
  }

  // The operand is stored K by `outer_count`.
  float at(const Matrix& operand, int64_t k, int64_t outer) const {
    if (values == nullptr) return 1;
    const cpu::Codec& f32 = cpu::codec_of("f32");
    const auto padded = [&](int64_t width) { return (operand.rows + (4 * width) - 1) / (4 * width) * 4; };
    switch (mode) {
      case CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F: return load(f32, values, 0);
      case CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F: return load(f32, values, outer);
      case CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F:
        return load(f32, values, outer + (operand.columns * (k / 128)));
      case CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F:
        return load(f32, values, (k / 128) + (padded(128) * (outer / 128)));
      default: break;
    }
    const bool mx = mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
    const int64_t width = mx ? 32 : 16;
    const int64_t inner = k / width;
    const int64_t tile_start = ((inner & ~3) + (outer / 128 * padded(width))) * 128;
    // The library reads whole tiles.
    fake::current.chosen().check_range(static_cast<const char*>(values) + tile_start, 512);
    return load(cpu::codec_of(mx ? "e8m0" : "ue4m3"), values,
                tile_start + ((outer & 31) << 4) + (((outer >> 5) & 3) << 2) + (inner & 3));
  }
};

struct Request {
  template <class Value>
  Value get(cublasLtMatmulDescAttributes_t attribute) const {
    return read<Value>(cublasLtMatmulDescGetAttribute, operation, attribute);
  }

  cublasLtMatmulDesc_t operation;
  Matrix a, b, c, d;
  Scale scale_a{get<const void*>(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER),
                get<int32_t>(CUBLASLT_MATMUL_DESC_A_SCALE_MODE)};
  Scale scale_b{get<const void*>(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER),
                get<int32_t>(CUBLASLT_MATMUL_DESC_B_SCALE_MODE)};
  const void* scale_d = get<const void*>(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER);
  const void* bias = get<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  int32_t bias_type = get<int32_t>(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE);

  bool has_valid_shapes() const {
    return get<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T &&
           get<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_N && a.rows == b.rows &&
           d.rows == a.columns && d.columns == b.columns && c.rows == d.rows && c.columns == d.columns &&
           std::ranges::all_of(std::array{&a, &b, &c, &d},
                               [&](const Matrix* m) { return m->is_aligned() && m->count == d.count; }) &&
           (!scale_a.by_128() || (d.rows % 4 == 0 && d.columns % 4 == 0));
  }

  bool has_valid_types() const {
    const bool narrow_d = d.codec.bytes == 1;
    const bool any_e5m2 = a.type == CUDA_R_8F_E5M2 || b.type == CUDA_R_8F_E5M2;
    return (a.type != CUDA_R_8F_E5M2 || b.type != CUDA_R_8F_E5M2) &&
           (narrow_d ? c.codec.bytes == 2 : c.type == d.type) && (d.type != CUDA_R_8F_E5M2 || any_e5m2) &&
           (narrow_d || scale_d == nullptr) &&
           (!narrow_d || scale_a.mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F) &&
           (bias != nullptr) == (get<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_BIAS) &&
           (bias == nullptr || bias_type == (c.type == CUDA_R_16F ? CUDA_R_16F : CUDA_R_16BF));
  }

  bool has_valid_scales() const {
    const bool fp4 = a.type == CUDA_R_4F_E2M1;
    const bool paired = scale_a.by_128() ? scale_b.by_128() && std::min(scale_a.mode, scale_b.mode) ==
                                                                   CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F
                                         : scale_a.mode == scale_b.mode;
    return paired && fp4 == (scale_a.mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3) &&
           (scale_a.mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F ||
            (scale_a.values != nullptr && scale_b.values != nullptr)) &&
           (get<int8_t>(CUBLASLT_MATMUL_DESC_FAST_ACCUM) == 0 || (!fp4 && !scale_a.by_128()));
  }

  bool suits_device() const {
    const int capability = std::stoi(fake::current.name.substr(3));
    if (scale_a.mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F)
      return capability > 89 || cublasLtGetVersion() >= 120103;
    return scale_a.mode >= CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F ? capability == 90 : capability >= 100;
  }
};

// One batch item, scaled, with K running fastest.
std::vector<double> scaled(const Matrix& operand, const Scale& scale, const void* data, int64_t item) {
  std::vector<double> values;
  for (int64_t outer = 0; outer < operand.columns; ++outer) {
    double factor = 0;
    for (int64_t k = 0; k < operand.rows; ++k) {
      if (k % 16 == 0) factor = scale.at(operand, k, outer);
      values.push_back(load(operand.codec, data, operand.index(item, k, outer)) * factor);
    }
  }
  return values;
}

struct Pointers {
  const void* a;
  const void* b;
  const void* c;
  void* d;
};

void multiply(const Request& r, float alpha, float beta, const Pointers& data, int64_t item, int64_t depth) {
  const std::vector<double> a = scaled(r.a, r.scale_a, data.a, item);
  const std::vector<double> b = scaled(r.b, r.scale_b, data.b, item);
  const double scale_d = r.scale_d == nullptr ? 1 : load(cpu::codec_of("f32"), r.scale_d, 0);
  std::vector<float> column(static_cast<size_t>(r.d.rows));
  for (int64_t n = 0; n < r.d.columns; ++n) {
    for (int64_t m = 0; m < r.d.rows; ++m) {
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += a[(m * r.a.rows) + k] * b[(n * r.b.rows) + k];
      sum *= alpha;
      if (beta != 0) sum += beta * load(r.c.codec, data.c, r.c.index(item, m, n));
      if (r.bias != nullptr) sum += load(codec_of(r.bias_type), r.bias, m);
      column[m] = static_cast<float>(scale_d * sum);
    }
    void* const to = static_cast<char*>(data.d) + (r.d.index(item, 0, n) * r.d.codec.bytes);
    fake::current.chosen().check_range(to, column.size() * r.d.codec.bytes);
    cpu::encode({r.d.codec, cpu::Round::nearest_even, r.d.codec.bytes == 1}, column.data(), to, r.d.rows);
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cublasLt.h has its own style.
size_t cublasLtGetVersion() {
  const std::string chosen = fake::setting("FAKE_CUBLASLT_VERSION");
  return chosen.empty() ? 130100 : std::stoul(chosen);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(&fake::current);
  return fake::current.device ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t /*handle*/) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t /*preference*/, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  const Request request{operation, Matrix(a), Matrix(b), Matrix(c), Matrix(d)};
  // The real library would decline, which could hide a wrong descriptor among the unsupported cases.
  if (!request.has_valid_shapes() || !request.has_valid_types() || !request.has_valid_scales())
    return CUBLAS_STATUS_INTERNAL_ERROR;
  if (!request.suits_device()) return CUBLAS_STATUS_NOT_SUPPORTED;
  *count = std::min(wanted, kAlgorithms);
  for (int i = 0; i < *count; ++i) {
    results[i] = {};
    const uint32_t tile = CUBLASLT_MATMUL_TILE_64x64 + i;
    cublasLtMatmulAlgoConfigSetAttribute(&results[i].algo, CUBLASLT_ALGO_CONFIG_TILE_ID, &tile, sizeof tile);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t /*stream*/) {
  return fake::unless_thrown(CUBLAS_STATUS_EXECUTION_FAILED, [&] {
    const Request request{operation, Matrix(a_layout), Matrix(b_layout), Matrix(c_layout), Matrix(d_layout)};
    fake::current.chosen().check_range(workspace, workspace_bytes);
    const auto tile =
        read<uint32_t>(cublasLtMatmulAlgoConfigGetAttribute, algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID);
    const bool drops_tail = std::to_string(tile) == fake::setting("FAKE_WRONG_TILE");
    for (int64_t item = 0; item < request.d.count; ++item) {
      multiply(request, *static_cast<const float*>(alpha), *static_cast<const float*>(beta), {a, b, c, d},
               item, request.a.rows - (drops_tail ? 16 : 0));
    }
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
