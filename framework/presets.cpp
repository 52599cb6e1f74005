#include "framework/presets.h"

namespace fpconform {

std::span<const Preset> presets() {
  static const std::vector<Preset> table{
      {"cublaslt",
       "FP8 matmul of cuBLASLt, and per-tensor _scaled_mm, on Hopper",
       {{"accumulator", "hopper-fp8:128"}},
       "astding/mmaemu, which measured cuBLASLt 12.8; NVIDIA does not state the interval"},
      {"cublaslt-fast", "the same with fast accumulation", {{"accumulator", "hopper-fp8"}}, "astding/mmaemu"},
      {"torch-rowwise",
       "row-wise _scaled_mm on Hopper",
       {{"accumulator", "hopper-fp8:128"}, {"scale_order", "b-first"}},
       "pytorch/pytorch, aten/src/ATen/native/cuda/RowwiseScaledMM.cu"},
      {"torch-rowwise-fast",
       "the same with use_fast_accum",
       {{"accumulator", "hopper-fp8"}, {"scale_order", "b-first"}},
       "pytorch/pytorch, aten/src/ATen/native/cuda/RowwiseScaledMM.cu"},
      {"deepgemm",
       "DeepGEMM's matmul on Hopper, and its per_token_cast_to_fp8",
       {{"accumulator", "hopper-fp8:128"}, {"amax_floor", "1e-4"}},
       "deepseek-ai/DeepGEMM, deep_gemm/include/deep_gemm/impls/sm90_fp8_gemm_1d2d.cuh and "
       "deep_gemm/utils/math.py"},
      {"cutlass-blockwise",
       "CUTLASS's matmul with scale blocks of 128 on Hopper",
       {{"accumulator", "hopper-fp8:128"}},
       "NVIDIA/cutlass, include/cutlass/gemm/collective/sm90_mma_*_fp8*.hpp"},
      {"triton-dot",
       "tl.dot on FP8 on Hopper, with the default max_num_imprecise_acc",
       {{"accumulator", "hopper-fp8"}},
       "triton-lang/triton 3.9, triton/backends/nvidia/compiler.py"},
      {"fbgemm-blockwise",
       "FBGEMM's blockwise Triton matmul with fast accumulation on Hopper",
       {{"accumulator", "hopper-fp8"}, {"scale_order", "ratio"}},
       "pytorch/FBGEMM, fbgemm_gpu/experimental/gemm/triton_gemm/fp8_gemm.py"},
      {"flash-attention-3",
       "FlashAttention-3 on FP8",
       {{"accumulator", "hopper-fp8"}, {"probabilities", "e4m3"}, {"probability_scale", "256"}},
       "Dao-AILab/flash-attention, hopper/softmax.h and hopper/mainloop_fwd_sm90_tma_gmma_ws.hpp"},
      {"dequantize-to-bf16",
       "a fallback that dequantizes operands or the KV cache, and then runs a bf16 kernel",
       {{"accumulator", "ampere"}, {"operands", "bf16"}, {"probabilities", "bf16"}},
       "vLLM 0.35, vllm/v1/attention/ops/triton_unified_attention.py"},
      {"dequantize-to-f16",
       "the same in f16",
       {{"accumulator", "ampere"}, {"operands", "f16"}, {"probabilities", "f16"}},
       "vLLM 0.35, vllm/v1/attention/ops/triton_unified_attention.py"},
      {"splits-in-bf16",
       "splits of K, or of the keys, that are joined in bf16, as by atomic additions",
       {{"split_sums", "bf16"}},
       "cuBLASLt's CUBLASLT_REDUCTION_SCHEME_INPLACE and CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE"},
      {"splits-in-f16",
       "the same in f16",
       {{"split_sums", "f16"}},
       "cuBLASLt's CUBLASLT_REDUCTION_SCHEME_INPLACE and CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE"},
      {"marlin",
       "Marlin, which adds the bias to the rounded sum",
       {{"accumulator", "ampere"}, {"bias", "after-rounding"}},
       "vllm-project/vllm, csrc/quantization/marlin/marlin_template.h"},
      {"vllm-group-quant",
       "vLLM's per_token_group_quant_fp8 in Triton",
       {{"amax_floor", "1e-10"}, {"rceil", "f32"}, {"e4m3fnuz_max", "224"}},
       "vLLM 0.35, vllm/model_executor/layers/quantization/utils/fp8_utils.py"},
      {"sglang-group-quant",
       "SGLang's group quantizer",
       {{"amax_floor", "1e-10"}},
       "sgl-project/sglang 1.0.1, sglang/kernels/ops/quantization/fp8_kernel.py"},
      {"aiter-group-quant",
       "AITER's group quantizer",
       {{"amax_floor", "1e-10"}},
       "ROCm/aiter, aiter/ops/triton/_triton_kernels/quant/fused_fp8_quant.py"},
      {"torchao-nvfp4",
       "torchao's NVFP4 quantizer, whose block scales lie from 2^-6 to 448",
       {{"zero_block", "any"}},
       "pytorch/ao 0.18, torchao/prototype/mx_formats/nvfp4_tensor.py"},
      {"gpu-fast-math",
       "tanh.approx, and division through an approximate reciprocal",
       {{"tanh_ulps", "4096"}, {"division_ulps", "2"}},
       "NVIDIA's PTX instructions tanh.approx.f32 (2^-11) and div.approx.f32 (2 units)"},
  };
  return table;
}

const Preset& find_preset(std::string_view name) {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) names.emplace_back(preset.name);
  return presets()[parse_choice("preset", name, names)];
}

}  // namespace fpconform
