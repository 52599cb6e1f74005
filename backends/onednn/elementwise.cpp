#include <map>

#include "backends/onednn/session.h"

namespace fpconform::onednn {

#ifdef FPCONFORM_ONEDNN_HAS_FP8

namespace {

using dnnl::algorithm;

struct Algorithm {
  algorithm kind;
  float alpha = 0;
  float beta = 0;
};

Algorithm algorithm_for(std::string_view op) {
  static const std::map<std::string_view, Algorithm> algorithms{
      {"add", {algorithm::binary_add}},
      {"sub", {algorithm::binary_sub}},
      {"mul", {algorithm::binary_mul}},
      {"div", {algorithm::binary_div}},
      {"min", {algorithm::binary_min}},
      {"max", {algorithm::binary_max}},
      {"sqrt", {algorithm::eltwise_sqrt}},
      {"neg", {algorithm::eltwise_linear, -1, -0.0F}},  // adding -0 changes no sign
      {"abs", {algorithm::eltwise_abs}},
      {"relu", {algorithm::eltwise_relu}},
      {"exp", {algorithm::eltwise_exp}},
      {"tanh", {algorithm::eltwise_tanh}},
      {"silu", {algorithm::eltwise_swish, 1}},
      {"gelu-erf", {algorithm::eltwise_gelu_erf}},
      {"gelu-tanh", {algorithm::eltwise_gelu_tanh}},
  };
  const auto found = algorithms.find(op);
  if (found == algorithms.end()) throw backend::Unsupported("oneDNN has no primitive for " + std::string(op));
  return found->second;
}

}  // namespace

std::string elementwise(Session& session, const backend::Call& call) {
  const Algorithm chosen = algorithm_for(call.op());
  const auto memory = [&](const char* name) {
    return dnnl::memory(describe(call.tensor(name)), session.engine, call.tensor(name).raw().data);
  };
  const dnnl::memory out = memory("out");
  require_native_rounding(call);

  if (call.find("x")) {
    const dnnl::memory x = memory("x");
    const auto description = create("eltwise", [&] {
      return dnnl::eltwise_forward::primitive_desc(session.engine, dnnl::prop_kind::forward_inference,
                                                   chosen.kind, x.get_desc(), out.get_desc(), chosen.alpha,
                                                   chosen.beta);
    });
    return run_primitive(session, description, {{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, out}});
  }
  const dnnl::memory a = memory("a");
  const dnnl::memory b = memory("b");
  const auto description = create("binary", [&] {
    return dnnl::binary::primitive_desc(session.engine, chosen.kind, a.get_desc(), b.get_desc(),
                                        out.get_desc());
  });
  return run_primitive(session, description, {{DNNL_ARG_SRC_0, a}, {DNNL_ARG_SRC_1, b}, {DNNL_ARG_DST, out}});
}

#else

std::string elementwise(Session& /*session*/, const backend::Call& /*call*/) {
  throw backend::Unsupported("oneDNN " + library_version() + " has no FP8 data types");
}

#endif

}  // namespace fpconform::onednn
