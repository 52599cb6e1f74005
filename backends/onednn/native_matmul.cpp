// oneDNN's own matmul: scales and zero points as attributes, the epilogue as post-ops, one batch item at a
// time.

#include <unordered_map>
#include <vector>

#include "backends/onednn/session.h"

namespace fpconform::onednn {

#if defined(FPCONFORM_ONEDNN_HAS_FP8) && defined(FPCONFORM_ONEDNN_HAS_SCALE_GROUPS)

namespace {

using backend::TensorView;
using dnnl::memory;

// oneDNN's weights are [K, N], where the problem's b is [N, K].
class NativeMatmul {
 public:
  NativeMatmul(Session& session, const backend::Call& call, int64_t item)
      : session_(session), call_(call), item_(item) {}

  std::string run() {
    arguments_[DNNL_ARG_SRC] = matrix(call_.tensor("a"), Order::as_given);
    arguments_[DNNL_ARG_WEIGHTS] = matrix(call_.tensor("b"), Order::transposed);
    arguments_[DNNL_ARG_DST] = matrix(call_.tensor("out"), Order::as_given);
    require_native_rounding(call_);
    add_scales("a", DNNL_ARG_SRC, Order::as_given);
    add_scales("b", DNNL_ARG_WEIGHTS, Order::transposed);
    add_zero_points("a", DNNL_ARG_SRC, Order::as_given);
    add_zero_points("b", DNNL_ARG_WEIGHTS, Order::transposed);
    add_epilogue();
    // Without this, integer weights do not go with activations in floating point.
    if (call_.tensor("a").element_bytes() == 2) attributes_.set_fpmath_mode(dnnl::fpmath_mode::strict, true);

    const auto described = [&](int argument) {
      return arguments_.contains(argument) ? arguments_[argument].get_desc() : memory::desc();
    };
    const auto description = create("matmul", [&] {
      return dnnl::matmul::primitive_desc(session_.engine, described(DNNL_ARG_SRC),
                                          described(DNNL_ARG_WEIGHTS), described(DNNL_ARG_BIAS),
                                          described(DNNL_ARG_DST), attributes_);
    });
    if (std::string_view(description.impl_info_str()).starts_with("ref"))
      backend::decline_if_large(call_, "oneDNN's reference kernel, the only one for this problem,");
    return run_primitive(session_, description, arguments_);
  }

 private:
  int64_t first_row(const TensorView& tensor) const {
    return tensor.matrices() > 1 ? item_ * tensor.matrix_rows() : 0;
  }

  memory matrix(const TensorView& tensor, Order order) {
    const bool is_packed = tensor.format() == "e2m1" || tensor.format() == "i4" || tensor.format() == "u4";
    if (is_packed && (order == Order::as_given || tensor.columns() % 2 != 0))
      throw backend::Unsupported("this backend packs 4-bit operands only for weights with an even K");
    const fpconform_tensor& raw = tensor.raw();
    memory::dims shape{tensor.matrix_rows(), tensor.columns()};
    memory::dims strides{raw.rank > 1 && !is_packed ? raw.strides[raw.rank - 2] : tensor.columns(), 1};
    if (order == Order::transposed) {
      std::swap(shape[0], shape[1]);
      std::swap(strides[0], strides[1]);
    }
    const DataType type = data_type_of(tensor.format());
    if (is_packed) packed_ = dense_copy(session_, tensor, type, Order::as_given, first_row(tensor));
    return {{shape, type, strides},
            session_.engine,
            is_packed ? packed_.get_data_handle() : tensor.at(first_row(tensor))};
  }

  // The dimensions along which scales or zero points vary, and how many elements share one.
  std::pair<int, memory::dims> spread_of(const TensorView& values, const std::string& operand,
                                         Order order) const {
    constexpr int kBothDimensions = 0b11;
    constexpr int kColumnsOnly = 0b10;
    const backend::BlockShape block = call_.block("block_" + operand);
    if (values.matrix_rows() * values.columns() == 1) return {0, {}};
    if (order == Order::as_given) return {kBothDimensions, {block.rows, block.columns}};
    if (values.columns() == 1 && block.rows == 1) return {kColumnsOnly, {}};
    return {kBothDimensions, {block.columns, block.rows}};
  }

  // oneDNN takes both dense, in the order of their operand's dimensions.
  void add_scales(const std::string& operand, int argument, Order order) {
    const std::optional<TensorView> scales = call_.find("scale_" + operand);
    if (!scales) return;
    const DataType type = data_type_of(scales->format());
    arguments_[DNNL_ARG_ATTR_SCALES | argument] =
        dense_copy(session_, *scales, type, order, first_row(*scales));
    const auto [mask, groups] = spread_of(*scales, operand, order);
    attributes_.set_scales(argument, mask, groups, type);
  }

  void add_zero_points(const std::string& operand, int argument, Order order) {
    const std::optional<TensorView> zeros = call_.find("zero_" + operand);
    if (!zeros) return;
    const auto [mask, groups] = spread_of(*zeros, operand, order);
    const DataType type =
        mask == 0 && zeros->format() != "i4" ? DataType::s32 : data_type_of(zeros->format());
    arguments_[DNNL_ARG_ATTR_ZERO_POINTS | argument] =
        dense_copy(session_, *zeros, type, order, first_row(*zeros));
    attributes_.set_zero_points(argument, mask, groups, type);
  }

  void add_epilogue() {
    dnnl::post_ops steps;
    const auto multiply = [&](const char* name) {
      const std::optional<TensorView> factor = call_.find(name);
      if (factor)
        steps.append_eltwise(dnnl::algorithm::eltwise_linear, *static_cast<const float*>(factor->raw().data),
                             0);
    };
    const auto add = [&](const TensorView& tensor) {
      const memory addend = matrix(tensor, Order::as_given);
      arguments_[DNNL_ARG_ATTR_MULTIPLE_POST_OP(steps.len()) | DNNL_ARG_SRC_1] = addend;
      steps.append_binary(dnnl::algorithm::binary_add, addend.get_desc());
    };
    multiply("alpha");
    if (const std::optional<TensorView> bias = call_.find("bias")) {
      // oneDNN adds its own bias before any post-op, so alpha would multiply it.
      if (call_.find("alpha")) {
        add(*bias);
      } else {
        arguments_[DNNL_ARG_BIAS] = matrix(*bias, Order::as_given);
      }
    }
    if (const std::optional<TensorView> c = call_.find("c")) add(*c);
    multiply("scale_out");
    attributes_.set_post_ops(steps);
  }

  Session& session_;
  const backend::Call& call_;
  int64_t item_;
  dnnl::primitive_attr attributes_;
  memory packed_;
  std::unordered_map<int, memory> arguments_;
};

}  // namespace

std::string native_matmul(Session& session, const backend::Call& call) {
  std::string implementation;
  for (int64_t item = 0; item < call.tensor("out").matrices(); ++item) {
    try {
      implementation = NativeMatmul(session, call, item).run();
    } catch (const dnnl::error& error) {
      // This is oneDNN's answer to scale groups that do not divide the shape.
      if (error.status != dnnl_invalid_arguments) throw;
      throw backend::Unsupported("oneDNN cannot create this matmul here: dnnl_invalid_arguments");
    }
  }
  return implementation;
}

#else

std::string native_matmul(Session& /*session*/, const backend::Call& /*call*/) {
  throw backend::Unsupported("oneDNN " + library_version() + " has no matmul with scale groups");
}

#endif

}  // namespace fpconform::onednn
