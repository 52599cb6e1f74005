// Quantizing to 8-bit integers with given scales, and back, as oneDNN's reorder does it.

#include <unordered_map>

#include "backends/onednn/session.h"

namespace fpconform::onednn {

#if DNNL_VERSION_MAJOR >= 3

std::string integer_reorder(Session& session, const backend::Call& call) {
  const bool quantizes = call.op() == "quantize";
  const backend::TensorView x = call.tensor("x");
  const backend::TensorView out = call.tensor("out");
  const backend::TensorView scale = call.tensor("scale");
  const std::string_view integers = (quantizes ? out : x).format();
  if ((integers != "i8" && integers != "u8") || scale.raw().is_output != 0 || scale.format() != "f32" ||
      scale.rows() * scale.columns() != 1)
    throw backend::Unsupported("this backend has a " + std::string(call.op()) +
                               " kernel for 8-bit integers with one given scale");

  // The scale and the zero point belong to the integers.
  const int side = quantizes ? DNNL_ARG_DST : DNNL_ARG_SRC;
  std::unordered_map<int, dnnl::memory> arguments{{DNNL_ARG_SRC, {describe(x), session.engine, x.at(0)}},
                                                  {DNNL_ARG_DST, {describe(out), session.engine, out.at(0)}}};
  dnnl::primitive_attr attributes;
  attributes.set_scales_mask(side, 0);
  arguments[DNNL_ARG_ATTR_SCALES | side] = {
      {{1}, DataType::f32, dnnl::memory::format_tag::a}, session.engine, scale.at(0)};
  if (const std::optional<backend::TensorView> zero = call.find("zero")) {
    attributes.set_zero_points_mask(side, 0);
    arguments[DNNL_ARG_ATTR_ZERO_POINTS | side] = dense_copy(session, *zero, DataType::s32);
  }
  const auto description = create("reorder", [&] {
    return dnnl::reorder::primitive_desc(session.engine, describe(x), session.engine, describe(out),
                                         attributes);
  });
  return run_primitive(session, description, arguments);
}

#else

std::string integer_reorder(Session& /*session*/, const backend::Call& /*call*/) {
  throw backend::Unsupported("oneDNN " + library_version() + " has no reorder with scales as arguments");
}

#endif

}  // namespace fpconform::onednn
