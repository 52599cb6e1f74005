#include "backends/onednn/session.h"

namespace fpconform::onednn {

std::string library_version() {
  const dnnl::version_t* version = dnnl::version();
  return std::to_string(version->major) + "." + std::to_string(version->minor) + "." +
         std::to_string(version->patch);
}

DataType data_type_of(std::string_view format) {
  if (format == "f32") return DataType::f32;
  if (format == "f16") return DataType::f16;
  if (format == "bf16") return DataType::bf16;
#ifdef FPCONFORM_ONEDNN_HAS_FP8
  if (format == "e4m3") return DataType::f8_e4m3;
  if (format == "e5m2") return DataType::f8_e5m2;
#endif
#ifdef FPCONFORM_ONEDNN_HAS_E8M0
  if (format == "e8m0") return DataType::e8m0;
#endif
#ifdef FPCONFORM_ONEDNN_HAS_E2M1
  if (format == "e2m1") return DataType::f4_e2m1;
#endif
  throw backend::Unsupported("oneDNN " + library_version() + " has no data type for " + std::string(format));
}

void require_native_rounding(const backend::Call& call) {
  const std::string_view format = call.tensor("out").format();
  const std::string rounding = format == "e8m0" ? "toward-zero" : "nearest-even";
  const std::string overflow = format == "e2m1" ? "saturate" : "nonfinite";
  if (call.attribute("rounding") != rounding || call.attribute("overflow") != overflow) {
    throw backend::Unsupported(
        "oneDNN has one rounding and one overflow rule for each type, and this is another");
  }
}

dnnl::memory::desc describe(const backend::TensorView& tensor) {
  const fpconform_tensor& raw = tensor.raw();
  return {dnnl::memory::dims(raw.shape, raw.shape + raw.rank), data_type_of(tensor.format()),
          dnnl::memory::dims(raw.strides, raw.strides + raw.rank)};
}

}  // namespace fpconform::onednn
