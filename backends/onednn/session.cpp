#include "backends/onednn/session.h"

#include <algorithm>
#include <cstring>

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
  if (format == "i8") return DataType::s8;
  if (format == "u8") return DataType::u8;
  if (format == "i32") return DataType::s32;
#ifdef FPCONFORM_ONEDNN_HAS_INT4
  if (format == "i4") return DataType::s4;
  if (format == "u4") return DataType::u4;
#endif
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
  if (format == "i32") return;
  const std::string rounding = format == "e8m0" ? "toward-zero" : "nearest-even";
  const std::string overflow = format == "e2m1" ? "saturate" : "nonfinite";
  if (call.attribute("rounding") != rounding || call.attribute("overflow") != overflow) {
    throw backend::Unsupported(
        "oneDNN has one rounding and one overflow rule for each type, and this is another");
  }
}

dnnl::memory dense_copy(Session& session, const backend::TensorView& tensor, DataType type, Order order,
                        int64_t first_row) {
  const int64_t rows = tensor.matrix_rows();
  const int64_t columns = tensor.columns();
  const std::string_view format = tensor.format();
  const bool packs = (format == "e2m1" || format.ends_with('4')) && type != DataType::s32;
  const dnnl::memory dense(
      {{(rows * columns) + (packs ? rows * columns % 2 : 0)}, type, dnnl::memory::format_tag::a},
      session.engine);
  auto* const bytes = static_cast<std::byte*>(dense.get_data_handle());
  std::fill_n(bytes, dense.get_desc().get_size(), std::byte{0});
  for (int64_t i = 0; i < rows * columns; ++i) {
    const std::byte* const from = tensor.at(first_row + (i / columns), i % columns);
    const int64_t at = order == Order::as_given ? i : (i % columns * rows) + (i / columns);
    if (packs) {
      bytes[at / 2] |= *from << (at % 2 * 4);
    } else if (type == DataType::s32 && format != "i32") {
      const int32_t value = format == "i8" ? std::to_integer<int8_t>(*from) : std::to_integer<uint8_t>(*from);
      std::memcpy(bytes + (at * 4), &value, sizeof value);
    } else {
      std::copy_n(from, tensor.element_bytes(), bytes + (at * tensor.element_bytes()));
    }
  }
  return dense;
}

std::string run_primitive(Session& session, const dnnl::primitive_desc_base& description,
                          const std::unordered_map<int, dnnl::memory>& arguments) {
  dnnl::primitive(description.get()).execute(session.stream, arguments);
  session.stream.wait();
  return description.impl_info_str();
}

dnnl::memory::desc describe(const backend::TensorView& tensor) {
  const fpconform_tensor& raw = tensor.raw();
  return {dnnl::memory::dims(raw.shape, raw.shape + raw.rank), data_type_of(tensor.format()),
          dnnl::memory::dims(raw.strides, raw.strides + raw.rank)};
}

}  // namespace fpconform::onednn
