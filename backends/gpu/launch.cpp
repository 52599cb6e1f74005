#include "backends/gpu/launch.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "backends/cpu/codebooks.h"
#include "backends/gpu/kernels/arguments.h"

namespace fpconform::gpu {
namespace {

using backend::TensorView;
using backend::Unsupported;

constexpr int kTileRows = 16;

int64_t blocks_of(int64_t size, int64_t block) { return (size + block - 1) / block; }

bool is_fp8(Type type) { return type == Type::fp8 || type == Type::bf8; }

// With room for the kernels to step past the end.
int extent(int64_t size) {
  if (size > 1 << 30) throw Unsupported("the kernels take extents up to 2^30");
  return static_cast<int>(size);
}

class Launcher {
 public:
  Launcher(const Target& target, Device& device, const backend::Call& call, const backend::Reply& reply)
      : target_(target), device_(device), call_(call), reply_(reply) {}

  void convert() const {
    const Type from = type_of("x");
    const Type to = type_of("out");
    if (std::max(from, to) <= Type::bf16)
      throw Unsupported("the kernels convert only to or from 8 bits or fewer");
    pointwise("convert", "x", {});
  }

  void elementwise(Function function) const {
    if (!is_fp8(type_of("out"))) throw Unsupported("the elementwise kernel takes FP8");
    pointwise("elementwise", call_.find("x") ? "x" : "a", function);
  }

  void matmul() const {
    const Type type_a = type_of("a");
    const Type type_b = type_of("b");
    if (!is_fp8(type_a) || !is_fp8(type_b)) throw Unsupported("the matmul kernels take FP8 operands");
    const TensorView out = call_.tensor("out");
    MatmulArguments arguments{.scale_a = scales("a"),
                              .scale_b = scales("b"),
                              .m = extent(out.matrix_rows()),
                              .n = extent(out.columns()),
                              .k = extent(call_.tensor("a").columns()),
                              .narrowing = narrowing()};
    arguments.group = std::gcd(arguments.scale_a.block_columns, arguments.scale_b.block_columns);

    std::vector<MatrixInstruction> fitting;
    std::ranges::copy_if(target_.instructions, std::back_inserter(fitting), [&](const auto& instruction) {
      return takes(instruction, arguments.scale_a) && takes(instruction, arguments.scale_b);
    });
    const MatrixInstruction& instruction = fitting[call_.choose_variant(fitting.size(), reply_)];

    const DeviceCopy copy(device_, call_);
    arguments.a = matrix(copy, "a");
    arguments.b = matrix(copy, "b");
    arguments.scale_a.values = matrix(copy, "scale_a");
    arguments.scale_b.values = matrix(copy, "scale_b");
    arguments.alpha = scalar(copy, "alpha");
    arguments.c = matrix(copy, "c");
    arguments.bias = matrix(copy, "bias");
    arguments.scale_out = scalar(copy, "scale_out");
    arguments.out = matrix(copy, "out");
    const auto suffix = [](Type type) { return type == Type::fp8 ? "_fp8" : "_bf8"; };
    launch(
        std::string(instruction.kernel) + suffix(type_a) + suffix(type_b),
        out.matrices() * blocks_of(arguments.m, kTileRows) * blocks_of(arguments.n, instruction.tile_columns),
        target_.lanes, arguments);
    copy.copy_back();
  }

  void multiply_weights(const cpu::Codebook& codebook) const {
    const TensorView b = call_.tensor("b");
    const backend::BlockShape block = call_.find("scale_b") ? call_.block("block_b") : backend::BlockShape{};
    const bool has_more =
        call_.find("scale_a") || call_.find("alpha") || call_.find("c") || call_.find("scale_out");
    if (call_.tensor("a").element_bytes() != 2 || b.matrices() != 1 || block.rows != 1 ||
        block.columns % 2 != 0 || has_more)
      throw Unsupported(
          "the kernel for 4-bit weights takes one 16-bit matrix, scales for even blocks of a row, and a "
          "bias");
    const int64_t row_bytes = blocks_of(b.columns(), 2);
    std::vector<std::byte> pairs(static_cast<size_t>(b.rows() * row_bytes));
    for (int64_t row = 0; row < b.rows(); ++row) {
      for (int64_t k = 0; k < b.columns(); ++k)
        pairs[(row * row_bytes) + (k / 2)] |= *b.at(row, k) << (k % 2 == 0 ? 4 : 0);
    }
    const Buffer packed(device_, pairs);
    backend::works_on_copies(reply_);
    const Buffer entries(device_, std::as_bytes(std::span(codebook)));
    const DeviceCopy copy(device_, call_);
    const WeightArguments arguments{matrix(copy, "a"),
                                    reinterpret_cast<const unsigned char*>(packed.data()),
                                    reinterpret_cast<const float*>(entries.data()),
                                    matrix(copy, "scale_b"),
                                    matrix(copy, "bias"),
                                    matrix(copy, "out"),
                                    extent(call_.tensor("a").rows()),
                                    extent(b.rows()),
                                    extent(b.columns()),
                                    extent(block.columns),
                                    narrowing()};
    launch(target_.weights_by_dot2 ? "weights_dot2" : "weights_fma",
           blocks_of(blocks_of(arguments.m, kWeightRows) * arguments.n, kPointwiseThreads), kPointwiseThreads,
           arguments);
    copy.copy_back();
  }

 private:
  Type type_of(std::string_view tensor) const {
    const std::string_view format = call_.tensor(tensor).format();
    const std::array<std::string, 9> formats{"f32",  "f16",  "bf16", target_.fp8(), target_.bf8(),
                                             "e8m0", "e2m3", "e3m2", "e2m1"};
    const auto type = static_cast<Type>(std::ranges::find(formats, format) - formats.begin());
    Type last = target_.mx_converts ? Type::e2m1 : Type::bf8;
    // Any target can read an E8M0 scale, which takes only a shift.
    if (tensor.starts_with("scale_")) last = Type::e8m0;
    const bool is_addend_or_scale =
        tensor.starts_with("scale_") || (call_.op() == "matmul" && (tensor == "c" || tensor == "bias"));
    if (type > last || (is_addend_or_scale && is_fp8(type))) {
      throw Unsupported("the kernels for " + std::string(target_.family) + " do not take " +
                        std::string(format));
    }
    return type;
  }

  Narrowing narrowing() const {
    const Type type = type_of("out");
    const std::string rounding = call_.attribute("rounding");
    const bool saturate = call_.attribute("overflow") == "saturate";
    const bool has_mode =
        type == Type::e8m0 ? rounding == "up" || rounding == "toward-zero" : rounding == "nearest-even";
    if (!has_mode) throw Unsupported("the conversion instructions lack this rounding");
    if (saturate && type == Type::f32) throw Unsupported("no kernel saturates to f32");
    return {type, saturate, rounding == "up"};
  }

  Matrix matrix(const DeviceCopy& copy, std::string_view name) const {
    const std::optional<TensorView> tensor = call_.find(name);
    if (!tensor) return {};
    return {copy.address(name), tensor->row_stride(), tensor->batch_stride(), type_of(name)};
  }

  const float* scalar(const DeviceCopy& copy, std::string_view name) const {
    if (call_.find(name) && type_of(name) != Type::f32) throw Unsupported(std::string(name) + " must be f32");
    return reinterpret_cast<const float*>(copy.address(name));
  }

  // Without its address. An operand that has no scales is one block.
  Scales scales(const std::string& operand) const {
    if (!call_.find("scale_" + operand)) return {{}, 1, extent(call_.tensor(operand).columns())};
    const backend::BlockShape block = call_.block("block_" + operand);
    return {{.type = type_of("scale_" + operand)}, extent(block.rows), extent(block.columns)};
  }

  static bool takes(const MatrixInstruction& instruction, const Scales& scales) {
    return instruction.scale_block == 0 || (scales.values.type == Type::e8m0 && scales.block_rows == 1 &&
                                            scales.block_columns == instruction.scale_block);
  }

  void pointwise(const std::string& kernel, std::string_view first, Function function) const {
    const TensorView out = call_.tensor("out");
    if (out.matrices() > 1) throw Unsupported("the pointwise kernels take one matrix");
    const Narrowing to = narrowing();
    const DeviceCopy copy(device_, call_);
    const PointwiseArguments arguments{matrix(copy, first),
                                       matrix(copy, "b"),
                                       matrix(copy, "c"),
                                       matrix(copy, "out"),
                                       out.rows(),
                                       out.columns(),
                                       to,
                                       function};
    launch(kernel, blocks_of(out.rows() * blocks_of(out.columns(), kQuad), kPointwiseThreads),
           kPointwiseThreads, arguments);
    copy.copy_back();
  }

  template <class Arguments>
  void launch(const std::string& kernel, int64_t groups, int threads, const Arguments& arguments) const {
    // HIP counts a grid's threads in 32 bits.
    if (groups * threads > std::numeric_limits<uint32_t>::max()) throw Unsupported("the grid is too large");
    reply_.add("implementation", kernel);
    device_.launch(kernel, static_cast<uint32_t>(groups), static_cast<uint32_t>(threads),
                   std::as_bytes(std::span(&arguments, 1)));
  }

  const Target& target_;
  Device& device_;
  const backend::Call& call_;
  const backend::Reply& reply_;
};

}  // namespace

void describe_device(const Target& target, const std::string& name, const std::string& device,
                     const backend::Reply& reply) {
  reply.add("target", name);
  reply.add("device", device + " (" + std::string(target.family) + ", " + std::to_string(target.lanes) +
                          " lanes, " + (target.fnuz ? "FNUZ" : "OCP") + " FP8" +
                          (target.dot2 ? ", dot2)" : ")"));
}

void describe_kernels(const Target& target, const backend::Reply& reply) {
  for (const std::string& pattern : documented_cases(target)) reply.add("documented", pattern);
  reply.add("declare.accumulator", std::string(target.accumulator));
  reply.add("declare.accumulator.weights", target.weights_by_dot2 ? "rounded" : "exact");
  if (!target.assumption.empty()) reply.add("note", std::string(target.assumption));
  reply.add("declare.saturated_infinity", "max");
  reply.add("declare.min_max_nan", "propagate");
  reply.add("declare.min_max_zero", "ordered");
  reply.add("declare.activation_limit", "nan");
  if (target.mx_converts) reply.add("declare.unrepresentable_nan", "max");
}

void run_kernels(const Target& target, Device& device, const backend::Call& call,
                 const backend::Reply& reply) {
  const Launcher launcher(target, device, call, reply);
  if (const std::optional<size_t> function = backend::find_elementwise(call.op())) {
    launcher.elementwise(static_cast<Function>(*function));
  } else if (call.op() == "convert") {
    launcher.convert();
  } else if (call.op() == "matmul") {
    const cpu::Codebook* const codebook = cpu::codebook_of(call.tensor("b").format());
    if (codebook == nullptr) return launcher.matmul();
    launcher.multiply_weights(*codebook);
  } else {
    throw Unsupported("this backend has no " + std::string(call.op()) + " kernel");
  }
}

}  // namespace fpconform::gpu
