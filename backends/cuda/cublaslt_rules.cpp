#include "backends/cuda/cublaslt_rules.h"

#include <array>

#include "backends/cuda/cublaslt_grouped.h"
#include "backends/gpu/blas/statement.h"

namespace fpconform::cuda {
namespace {

using backend::TensorView;
using blas::Scaling;
using enum blas::ScaleLayout;

constexpr std::string_view kAda = "compute capability 8.9 with CUDA 12.1 update 1, or 9.0 and later";
constexpr std::string_view kHopper = "compute capability 9.0 and CUDA 12.9";
constexpr std::string_view kBlackwell = "compute capability 10.0 or later and CUDA 12.8 (GeForce: update 1)";

constexpr std::array<Scaling, 8> kScalings{{
    {"unscaled", none, none, 0, kAda},
    {"tensor", scalar, scalar, 0, kAda},
    {"row", outer_vector, outer_vector, 120900, kHopper},
    {"1x128", vector_128, vector_128, 120900, kHopper},
    {"1x128-128x128", vector_128, block_128, 120900, kHopper},
    {"128x128-1x128", block_128, vector_128, 120900, kHopper},
    {"mx32", ue8m0_tiles, ue8m0_tiles, 120800, kBlackwell},
    {"nvfp4", ue4m3_tiles, ue4m3_tiles, 120800, kBlackwell},
}};

// The versions are those from which NVIDIA's Transformer Engine uses each mode.
constexpr std::array<Scaling, 3> kGroupedOnHopper{{
    {"tensor", scalar, scalar, 130500, "cuBLASLt 13.5", "-grouped"},
    {"1x128", vector_128, vector_128, 130400, "cuBLASLt 13.4", "-grouped"},
    {"1x128-128x128", vector_128, block_128, 130400, "cuBLASLt 13.4", "-grouped"},
}};
constexpr std::array<Scaling, 3> kGroupedOnBlackwell{{
    {"tensor", scalar, scalar, 130300, "cuBLASLt 13.3", "-grouped"},
    {"mx32", ue8m0_tiles, ue8m0_tiles, 130300, "cuBLASLt 13.3", "-grouped"},
    {"nvfp4", ue4m3_tiles, ue4m3_tiles, 130400, "cuBLASLt 13.4", "-grouped"},
}};

constexpr Scaling kAmaxOutput{"tensor", none, none, 0, kAda, "-amax"};
constexpr Scaling kScaledOutput{"tensor-given", none, none, 0, kAda, "-output"};
constexpr Scaling kMxOutput{"mx32-rceil", ue8m0_tiles, ue8m0_tiles, 120800, kBlackwell, "-output"};
constexpr Scaling kNvfp4Output{"nvfp4-given", ue4m3_tiles, ue4m3_tiles, 120800, kBlackwell, "-output"};

constexpr std::string_view kAlignmentRule = "needs rows and strides that are multiples of 16 bytes";
constexpr int64_t kAlignmentBytes = 16;

bool is_aligned(const TensorView& tensor) {
  const auto fits = [&](int64_t elements) {
    return elements * blas::bits_of(tensor.format()) % (8 * kAlignmentBytes) == 0;
  };
  return fits(tensor.columns()) && fits(tensor.row_stride()) && fits(tensor.batch_stride());
}

bool takes_operands(const backend::Call& call, const Scaling& scaling) {
  return std::ranges::all_of(std::array{"a", "b"}, [&](const char* name) {
    const std::string_view format = call.tensor(name).format();
    return scaling.a == ue4m3_tiles ? format == "e2m1" : format == "e4m3" || format == "e5m2";
  });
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
  if (!blas::has_library_rounding(call)) return blas::kRoundingRule;
  if (call.find("scale_out") && !fp8_out) return "has an output scale only for FP8 results";
  if (c && c->format() != c_format)
    return "takes c in the format of the result, or in 16 bits for an FP8 result";
  if (bias && bias->format() != (c_format == "f16" ? "f16" : "bf16"))
    return "takes an f16 bias with f16, and else bf16";
  if (!is_aligned(call.tensor("a")) || !is_aligned(call.tensor("b")) || !is_aligned(out) ||
      (c && !is_aligned(*c)))
    return kAlignmentRule;
  return {};
}

std::string_view broken_rule(const backend::Call& call, const Scaling& scaling, Accumulation accumulation) {
  if (!takes_operands(call, scaling)) return blas::kNoMode;
  if (const std::string_view rule = broken_rule(call); !rule.empty()) return rule;
  const TensorView out = call.tensor("out");
  if (out.element_bytes() == 1 && scaling.a != none && scaling.a != scalar)
    return "gives FP8 results under one output scale only from per-tensor scales";
  const auto is_ragged = [](const Group& group) { return group.rows % 4 != 0; };
  const bool has_ragged_rows =
      call.op() == "matmul" ? out.matrix_rows() % 4 != 0 : std::ranges::any_of(groups_of(call), is_ragged);
  if (scaling.is_by_128() && (has_ragged_rows || out.columns() % 4 != 0))
    return "needs M and N to be multiples of 4 with scales per 128 elements";
  if (accumulation == Accumulation::fast && (scaling.is_by_128() || scaling.a == ue4m3_tiles))
    return "has no fast accumulation for FP4 or for scales per 128 elements";
  return {};
}

std::string_view broken_group_rule(const backend::Call& call, bool is_hopper) {
  const std::optional<TensorView> alpha = call.find("alpha");
  if (call.tensor("out").element_bytes() == 1) return "gives no FP8 results for groups";
  if (call.find("bias")) return "does not document the layout of a bias for each group";
  if (is_hopper && alpha && alpha->columns() > 1)
    return "takes one alpha for all groups on compute capability 9.0";
  return {};
}

std::optional<Scaling> output_mode(const backend::Call& call) {
  const TensorView out = call.tensor("out");
  const bool is_fp8 = out.format() == "e4m3" || out.format() == "e5m2";
  const auto is = [&](std::string_view rule, std::string_view format, int64_t rows, int64_t columns) {
    const backend::BlockShape block = call.block("block");
    return call.attribute("scale_rule") == rule && call.tensor("scale").format() == format &&
           block.rows == rows && block.columns == columns;
  };
  if (const std::optional<TensorView> second_level = call.find("tensor_scale")) {
    const bool fits =
        second_level->raw().is_output == 0 && out.format() == "e2m1" && is("amax", "ue4m3", 1, 16);
    return fits ? std::optional(kNvfp4Output) : std::nullopt;
  }
  if (is_fp8 && is("rceil", "e8m0", 1, 32)) return kMxOutput;
  if (is_fp8 && is("amax", "f32", out.rows(), out.columns())) return kAmaxOutput;
  if (is_fp8 && is("given", "f32", out.rows(), out.columns())) return kScaledOutput;
  return std::nullopt;
}

std::string_view broken_quantize_rule(const backend::Call& call) {
  const TensorView x = call.tensor("x");
  if (x.element_bytes() != 2 || x.matrices() != 1)
    return "takes x as one matrix C, which has 16 bits for a narrow result";
  if (!blas::has_library_rounding(call)) return blas::kRoundingRule;
  return is_aligned(x) && is_aligned(call.tensor("out")) ? "" : kAlignmentRule;
}

[[noreturn]] void decline(std::string_view rule) {
  throw backend::Unsupported("cuBLASLt " + std::string(rule));
}

}  // namespace

void describe_cublaslt(const gpu::Target& target, Accumulation accumulation, const backend::Reply& reply) {
  const bool fast = accumulation == Accumulation::fast;
  // A device's default accumulator is that of its vendor's library, so only the fast mode declares anything.
  if (fast) reply.add("declare.accumulator.promote_every", "0");
  reply.add("understands", "grouped-matmul,counts,experts,routing_weights,k_offsets");
  // That makes N a multiple of 4 too.
  reply.add("alignment", std::to_string(kAlignmentBytes));
  for (const std::string_view each : target.library_scalings) {
    const std::string scaling(each);
    if (fast && scaling != "tensor") continue;
    if (scaling.starts_with("1x128")) reply.add(("multiple.m." + scaling).c_str(), "4");
    const std::string family =
        (scaling == "nvfp4" ? "matmul/e2m1-e2m1-bf16/" : "matmul/e4m3-e4m3-bf16/") + scaling;
    reply.add("documented", family + "/code-pairs/*");
    reply.add("documented", family + "/repeated/128x128x256*");
  }
  for (const std::string kind : {"bf16/tensor/bias/16x32x128", "bf16/tensor/c/16x32x128",
                                 "bf16/unscaled/batched/3x16x32x256", "f16/tensor/repeated/128x128x256",
                                 "f32/tensor/repeated/128x128x256", "e4m3/tensor/repeated/128x128x256"})
    reply.add("documented", "matmul/e4m3-e4m3-" + kind + "*");
  reply.add("note", "Algorithms that join splits of K in the output's format are not tried.");
}

bool is_documented(const gpu::Target& target, const Scaling& scaling) {
  return scaling.a == none || std::ranges::count(target.library_scalings, scaling.scheme) != 0;
}

std::vector<Scaling> matmul_scalings(const backend::Call& call, Accumulation accumulation) {
  return blas::fitting_scalings("cuBLASLt", kScalings, call, [&](const Scaling& scaling) {
    return broken_rule(call, scaling, accumulation);
  });
}

std::vector<Scaling> grouped_scalings(const gpu::Target& target, const backend::Call& call,
                                      Accumulation accumulation) {
  const bool is_hopper = target.names.front() == "sm_90";
  if (!is_hopper && target.names.front() != "sm_100")
    decline("takes groups only on compute capability 9.0 and 10.x");
  if (!call.find("offsets") && !call.find("counts")) decline("is given groups only by offsets or counts");
  // The library cannot check the shapes of groups, so whatever breaks a rule must be stopped here.
  return blas::fitting_scalings("cuBLASLt", is_hopper ? kGroupedOnHopper : kGroupedOnBlackwell, call,
                                [&](const Scaling& scaling) {
                                  const std::string_view rule = broken_rule(call, scaling, accumulation);
                                  return rule.empty() ? broken_group_rule(call, is_hopper) : rule;
                                });
}

Scaling quantize_scaling(const backend::Call& call, Accumulation accumulation) {
  if (accumulation == Accumulation::fast) decline("quantizes on the route without fast accumulation");
  const std::optional<Scaling> mode = output_mode(call);
  if (!mode)
    decline("quantizes only to FP8 per tensor, to MXFP8 by rceil, and to NVFP4 under a given tensor scale");
  if (const std::string_view rule = broken_quantize_rule(call); !rule.empty()) decline(rule);
  return *mode;
}

}  // namespace fpconform::cuda
