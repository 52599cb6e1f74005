// oneDNN rounds stochastically only a matmul's output, so each row is multiplied by a 1x1 matrix of 1.

#include <cmath>

#include "backends/onednn/session.h"

namespace fpconform::onednn {

#ifdef FPCONFORM_ONEDNN_HAS_STOCHASTIC

std::string stochastic_conversion(Session& session, const backend::Call& call) {
  using dnnl::memory;
  const backend::TensorView x = call.tensor("x");
  const backend::TensorView out = call.tensor("out");
  const std::optional<backend::TensorView> seeds = call.find("seed");
  if (!seeds) throw backend::Unsupported("oneDNN takes a seed, and no random bits");
  if (x.format() != "f32" || out.format() == "e2m1" || call.attribute("overflow") != "saturate")
    throw backend::Unsupported(
        "this backend rounds stochastically from f32 to 8 or 16 bits, with saturation");
  const memory::desc from({1, x.columns()}, DataType::f32, memory::format_tag::ab);
  const memory::desc to({1, x.columns()}, data_type_of(out.format()), memory::format_tag::ab);
  const memory::desc single({1, 1}, DataType::f32, memory::format_tag::ab);
  dnnl::primitive_attr attributes;
  attributes.set_rounding_mode(DNNL_ARG_DST, dnnl::rounding_mode::stochastic);
  const auto description = create(
      "matmul", [&] { return dnnl::matmul::primitive_desc(session.engine, single, from, to, attributes); });
  float one = 1;
  for (int64_t row = 0; row < x.rows(); ++row) {
    const std::span values(reinterpret_cast<const float*>(x.at(row)), static_cast<size_t>(x.columns()));
    if (std::ranges::any_of(values, [](float value) { return value == 0 && std::signbit(value); }))
      throw backend::Unsupported("a sum cannot pass -0 on to the rounding");
    run_primitive(session, description,
                  {{DNNL_ARG_SRC, {single, session.engine, &one}},
                   {DNNL_ARG_WEIGHTS, {from, session.engine, x.at(row)}},
                   {DNNL_ARG_DST, {to, session.engine, out.at(row)}},
                   {DNNL_ARG_ATTR_ROUNDING_SEED,
                    {{{1}, DataType::s32, memory::format_tag::a}, session.engine, seeds->at(row)}}});
  }
  return description.impl_info_str();
}

#else

std::string stochastic_conversion(Session& /*session*/, const backend::Call& /*call*/) {
  throw backend::Unsupported("oneDNN " + library_version() + " has no stochastic rounding");
}

#endif

}  // namespace fpconform::onednn
