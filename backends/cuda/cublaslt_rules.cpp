#include "backends/cuda/cublaslt_rules.h"

#include <array>

#include "fpconform/layouts.h"

namespace fpconform::cuda {
namespace {

using backend::TensorView;
using enum ScaleLayout;

constexpr std::string_view kAda = "compute capability 8.9 with CUDA 12.1 update 1, or 9.0 and later";
constexpr std::string_view kHopper = "compute capability 9.0 and CUDA 12.9";
constexpr std::string_view kBlackwell = "compute capability 10.0 or later and CUDA 12.8 (GeForce: update 1)";

constexpr std::array<LibraryScaling, 8> kScalings{{
    {"unscaled", none, none, 0, kAda},
    {"tensor", scalar, scalar, 0, kAda},
    {"row", outer_vector, outer_vector, 120900, kHopper},
    {"1x128", vector_128, vector_128, 120900, kHopper},
    {"1x128-128x128", vector_128, block_128, 120900, kHopper},
    {"128x128-1x128", block_128, vector_128, 120900, kHopper},
    {"mx32", ue8m0_tiles, ue8m0_tiles, 120800, kBlackwell},
    {"nvfp4", ue4m3_tiles, ue4m3_tiles, 120800, kBlackwell},
}};

bool describes(ScaleLayout layout, const backend::Call& call, const std::string& name) {
  const TensorView operand = call.tensor(name);
  const bool is_fp8 = operand.format() == "e4m3" || operand.format() == "e5m2";
  if (layout == ue4m3_tiles ? operand.format() != "e2m1" : !is_fp8) return false;
  const std::optional<TensorView> scales = call.find("scale_" + name);
  if (!scales) return layout == none;
  const auto is = [&](std::string_view format, int64_t rows, int64_t columns) {
    const backend::BlockShape block = call.block("block_" + name);
    return scales->format() == format && block.rows == rows && block.columns == columns;
  };
  switch (layout) {
    case none: return false;
    case scalar: return is("f32", operand.matrix_rows(), operand.columns());
    case outer_vector: return is("f32", 1, operand.columns());
    case vector_128: return is("f32", 1, 128);
    case block_128: return is("f32", 128, 128);
    case ue8m0_tiles: return is("e8m0", 1, 32);
    case ue4m3_tiles: return is("ue4m3", 1, 16);
  }
  return false;
}

bool is_aligned(const TensorView& tensor) {
  const int64_t bits = tensor.format() == "e2m1" ? 4 : 8 * tensor.element_bytes();
  const auto fits = [&](int64_t elements) { return elements * bits % 128 == 0; };
  return fits(tensor.columns()) && fits(tensor.row_stride()) && fits(tensor.batch_stride());
}

// The first rule that the problem breaks whatever its scales are, or "".
std::string_view broken_rule(const backend::Call& call) {
  const TensorView out = call.tensor("out");
  const std::optional<TensorView> c = call.find("c");
  const std::optional<TensorView> bias = call.find("bias");
  const int e5m2_operands =
      (call.tensor("a").format() == "e5m2" ? 1 : 0) + (call.tensor("b").format() == "e5m2" ? 1 : 0);
  const bool fp8_out = out.element_bytes() == 1;
  std::string_view c_format = fp8_out ? "bf16" : out.format();
  if (c && fp8_out && c->format() == "f16") c_format = "f16";

  if (e5m2_operands == 2) return "takes no two e5m2 operands";
  if (fp8_out && out.format() != "e4m3" && (out.format() != "e5m2" || e5m2_operands == 0))
    return "gives FP8 results in e4m3, or in e5m2 from an e5m2 operand";
  if (call.attribute("rounding") != "nearest-even" || (call.attribute("overflow") == "saturate") != fp8_out)
    return "rounds to nearest-even, and saturates FP8 results and no others";
  if (call.find("scale_out") && !fp8_out) return "has an output scale only for FP8 results";
  if (c && c->format() != c_format)
    return "takes c in the format of the result, or in 16 bits for an FP8 result";
  if (bias && bias->format() != (c_format == "f16" ? "f16" : "bf16"))
    return "takes an f16 bias with f16, and else bf16";
  if (!is_aligned(call.tensor("a")) || !is_aligned(call.tensor("b")) || !is_aligned(out) ||
      (c && !is_aligned(*c)))
    return "needs rows and strides that are multiples of 16 bytes";
  return {};
}

std::string_view broken_rule(const backend::Call& call, const LibraryScaling& scaling,
                             Accumulation accumulation) {
  const TensorView out = call.tensor("out");
  const bool by_128 = scaling.a == vector_128 || scaling.a == block_128;
  if (out.element_bytes() == 1 && scaling.a != none && scaling.a != scalar)
    return "gives FP8 results under one output scale only from per-tensor scales";
  if (by_128 && (out.matrix_rows() % 4 != 0 || out.columns() % 4 != 0))
    return "needs M and N to be multiples of 4 with scales per 128 elements";
  if (accumulation == Accumulation::fast && (by_128 || scaling.a == ue4m3_tiles))
    return "has no fast accumulation for FP4 or for scales per 128 elements";
  return {};
}

}  // namespace

std::vector<LibraryScaling> library_scalings(const backend::Call& call, Accumulation accumulation) {
  std::string_view rule = "has no mode for these operands and scales";
  std::vector<LibraryScaling> fitting;
  for (const LibraryScaling& scaling : kScalings) {
    if (!describes(scaling.a, call, "a") || !describes(scaling.b, call, "b")) continue;
    rule = broken_rule(call);
    if (rule.empty()) rule = broken_rule(call, scaling, accumulation);
    if (rule.empty()) fitting.push_back(scaling);
  }
  if (fitting.empty()) throw backend::Unsupported("cuBLASLt " + std::string(rule));
  return fitting;
}

std::vector<std::byte> pack_scales(const TensorView& scales, int64_t item, ScaleLayout layout) {
  if (layout == ue8m0_tiles || layout == ue4m3_tiles) return backend::tiled_scales(scales, item);
  return layout == block_128 ? backend::row_major(scales, item, 4) : backend::column_major(scales, item);
}

}  // namespace fpconform::cuda
