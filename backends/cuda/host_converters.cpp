// The backend cuda-host: the software paths of NVIDIA's conversion headers, which need no GPU and no library.

#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>
#include <cuda_runtime_api.h>

#include <cstring>

#include "backends/support/host.h"

namespace fpconform::cuda {
namespace {

using backend::TensorView;
using backend::Unsupported;

template <class From, class To, class Convert>
void convert_each(const TensorView& x, const TensorView& out, Convert convert) {
  for (int64_t row = 0; row < x.rows(); ++row) {
    const auto* const from = reinterpret_cast<const From*>(x.at(row));
    auto* const to = reinterpret_cast<To*>(out.at(row));
    for (int64_t column = 0; column < x.columns(); ++column) to[column] = convert(from[column]);
  }
}

// Each target has one function for each source.
template <class FromFloat, class FromHalf, class FromBfloat, class... Modes>
std::string narrow_with(const TensorView& x, const TensorView& out, FromFloat from_float, FromHalf from_half,
                        FromBfloat from_bfloat, Modes... modes) {
  if (x.format() == "f32") {
    convert_each<float, uint8_t>(x, out, [&](float value) { return from_float(value, modes...); });
    return "float";
  }
  if (x.format() == "bf16") {
    convert_each<__nv_bfloat16_raw, uint8_t>(x, out,
                                             [&](auto value) { return from_bfloat(value, modes...); });
    return "bfloat16raw";
  }
  if constexpr (!std::is_null_pointer_v<FromHalf>) {
    if (x.format() == "f16") {
      convert_each<__half_raw, uint8_t>(x, out, [&](auto value) { return from_half(value, modes...); });
      return "halfraw";
    }
  }
  throw Unsupported("the headers have no function for this pair of formats");
}

std::string narrow(const backend::Call& call, const TensorView& x, const TensorView& out) {
  const std::string_view to = out.format();
  const std::string rounding = call.attribute("rounding");
  const __nv_saturation_t saturation = call.attribute("overflow") == "saturate" ? __NV_SATFINITE : __NV_NOSAT;
  const bool nearest = rounding == "nearest-even";
  const bool truncates = rounding == "toward-zero";
  if ((to == "e4m3" || to == "e5m2") && nearest) {
    return narrow_with(x, out, __nv_cvt_float_to_fp8, __nv_cvt_halfraw_to_fp8, __nv_cvt_bfloat16raw_to_fp8,
                       saturation, to == "e4m3" ? __NV_E4M3 : __NV_E5M2) +
           "_to_fp8";
  }
  const cudaRoundMode mode = nearest ? cudaRoundNearest : cudaRoundZero;
  if ((to == "e2m3" || to == "e3m2") && (nearest || truncates)) {
    return narrow_with(x, out, __nv_cvt_float_to_fp6, __nv_cvt_halfraw_to_fp6, __nv_cvt_bfloat16raw_to_fp6,
                       to == "e2m3" ? __NV_E2M3 : __NV_E3M2, mode) +
           "_to_fp6";
  }
  if (to == "e2m1" && (nearest || truncates)) {
    return narrow_with(x, out, __nv_cvt_float_to_fp4, __nv_cvt_halfraw_to_fp4, __nv_cvt_bfloat16raw_to_fp4,
                       __NV_E2M1, mode) +
           "_to_fp4";
  }
  // Any other mode aborts the process.
  if (to == "e8m0" && (truncates || rounding == "up")) {
    return narrow_with(x, out, __nv_cvt_float_to_e8m0, nullptr, __nv_cvt_bfloat16raw_to_e8m0, saturation,
                       truncates ? cudaRoundZero : cudaRoundPosInf) +
           "_to_e8m0";
  }
  throw Unsupported("the headers have no function for this format and rounding");
}

// The headers widen to 16 bits, from where their own functions go on to f32.
template <class Raw, class Convert>
void widen_with(const TensorView& x, const TensorView& out, Convert convert) {
  constexpr bool kIsHalf = std::is_same_v<Raw, __half_raw>;
  using Number = std::conditional_t<kIsHalf, __half, __nv_bfloat16>;
  if (out.format() == "f32") {
    convert_each<uint8_t, float>(x, out,
                                 [&](uint8_t code) { return static_cast<float>(Number(convert(code))); });
  } else if (out.format() == (kIsHalf ? "f16" : "bf16")) {
    convert_each<uint8_t, Raw>(x, out, convert);
  } else {
    throw Unsupported("the headers have no function for this pair of formats");
  }
}

std::string widen(const TensorView& x, const TensorView& out) {
  const std::string_view from = x.format();
  if (from == "e4m3" || from == "e5m2") {
    const __nv_fp8_interpretation_t kind = from == "e4m3" ? __NV_E4M3 : __NV_E5M2;
    widen_with<__half_raw>(x, out, [&](uint8_t code) { return __nv_cvt_fp8_to_halfraw(code, kind); });
    return "fp8_to_halfraw";
  }
  if (from == "e2m3" || from == "e3m2") {
    const __nv_fp6_interpretation_t kind = from == "e2m3" ? __NV_E2M3 : __NV_E3M2;
    widen_with<__half_raw>(x, out, [&](uint8_t code) { return __nv_cvt_fp6_to_halfraw(code, kind); });
    return "fp6_to_halfraw";
  }
  if (from == "e2m1") {
    widen_with<__half_raw>(x, out, [](uint8_t code) { return __nv_cvt_fp4_to_halfraw(code, __NV_E2M1); });
    return "fp4_to_halfraw";
  }
  if (from != "e8m0") throw Unsupported("the headers have no function for this pair of formats");
  widen_with<__nv_bfloat16_raw>(x, out, __nv_cvt_e8m0_to_bf16raw);
  return "e8m0_to_bf16raw";
}

class Kernels {
 public:
  Kernels(const std::string& argument, int32_t device, const backend::Reply& reply) {
    if (!argument.empty()) throw Unsupported("it takes no argument: use cuda-host");
    backend::open_host(device, "NVIDIA's headers in software", reply);
    reply.add("version.cuda",
              std::to_string(CUDART_VERSION / 1000) + "." + std::to_string(CUDART_VERSION % 1000 / 10));
    reply.add("documented", "convert/f32-e4m3/rne-*");
    reply.add("documented", "convert/f32-e5m2/rne-*");
    reply.add("declare.saturated_infinity", "max");
    reply.add("declare.unrepresentable_nan", "max");
    reply.add("declare.negative_to_unsigned", "magnitude");
    reply.add("declare.e8m0_underflow", "smallest");
  }

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): kBackendOf calls it on an object.
  void run(const backend::Call& call, const backend::Reply& reply) {
    if (call.op() != "convert") throw Unsupported("the headers have only conversions");
    const TensorView x = call.tensor("x");
    const TensorView out = call.tensor("out");
    reply.add("implementation",
              "__nv_cvt_" + (out.element_bytes() == 1 ? narrow(call, x, out) : widen(x, out)));
  }
};

}  // namespace
}  // namespace fpconform::cuda

const fpconform_backend* fpconform_get_backend() {
  return &fpconform::backend::kBackendOf<fpconform::cuda::Kernels>;
}
