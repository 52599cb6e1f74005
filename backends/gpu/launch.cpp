#include "backends/gpu/launch.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "backends/cpu/codebooks.h"
#include "backends/gpu/kernels/arguments.h"

namespace fpconform::gpu {
namespace {

using backend::NoHardware;
using backend::TensorView;
using backend::Unsupported;

constexpr int kTileRows = 16;

int64_t blocks_of(int64_t size, int64_t block) { return (size + block - 1) / block; }

bool is_fp8(Type type) { return type == Type::fp8 || type == Type::bf8; }
bool is_fp6_or_fp4(Type type) { return type >= Type::e2m3 && type <= Type::e2m1; }

// As AMD names the types, in the names of kernels.
std::string suffix_of(Type type) {
  switch (type) {
    case Type::fp8: return "_fp8";
    case Type::bf8: return "_bf8";
    case Type::e2m3: return "_fp6";
    case Type::e3m2: return "_bf6";
    default: return "_fp4";
  }
}

// The exponent and the f32 fraction bits of a format's largest value, and how many of those bits it has.
struct Largest {
  int exponent;
  Word fraction;
  int fraction_bits;
};

Largest largest_of(Type type) {
  switch (type) {
    case Type::fp8: return {8, 0x600000, 3};
    case Type::bf8: return {15, 0x600000, 2};
    case Type::e2m3: return {2, 0x700000, 3};
    case Type::e3m2: return {4, 0x600000, 2};
    default: return {2, 0x400000, 1};
  }
}

// What makes the exponent of a block's maximum step exactly where the rule's scale does.
Word carry_of(const std::string& rule, const Largest& largest) {
  constexpr Word kWholeFraction = 0x7FFFFF;
  if (rule == "floor") return 0;
  if (rule == "ceil") return kWholeFraction;
  if (rule == "rceil") return kWholeFraction - largest.fraction;
  if (rule == "even") return Word{1} << (22 - largest.fraction_bits);
  throw Unsupported("the MX quantizer lacks the scale rule " + rule);
}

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
    const Type from = converted_type("x");
    const Type to = converted_type("out");
    if (std::max(from, to) <= Type::bf16)
      throw Unsupported("the kernels convert only to or from 8 bits or fewer");
    if (call_.attribute("rounding") == "stochastic") return convert_stochastically(to);
    // On AMD's GPUs, saturation is a clamp in software or a mode of the wave.
    const bool has_mode = target_.vendor == Vendor::amd && is_fp8(to) && narrowing().saturate;
    pointwise(has_mode && call_.choose_variant(2, reply_) == 1 ? "convert_fp16_ovfl" : "convert", "x", {});
  }

  void quantize() const {
    const Type to = type_of("out");
    const TensorView x = call_.tensor("x");
    const backend::BlockShape block = call_.block("block");
    if (!target_.mx_quantizer) throw Unsupported("no kernel of this target quantizes");
    if (type_of("scale") != Type::e8m0 || block.rows != 1 || block.columns != kMxBlock || x.matrices() > 1 ||
        type_of("x") > Type::bf16 || !(is_fp8(to) || is_fp6_or_fp4(to)) || !narrowing().saturate)
      throw Unsupported("the quantizer takes one matrix to a saturating MX format");
    const Largest largest = largest_of(to);
    const Word carry = carry_of(call_.attribute("scale_rule"), largest);
    const DeviceCopy copy(device_, call_);
    launch("quantize_mx", blocks_of(x.rows() * blocks_of(x.columns(), kMxBlock), kPointwiseThreads),
           kPointwiseThreads,
           QuantizeArguments{matrix(copy, "x"), matrix(copy, "scale"), matrix(copy, "out"), x.rows(),
                             x.columns(), carry, largest.exponent});
    copy.copy_back();
  }

  void elementwise(Function function) const {
    if (!is_fp8(type_of("out"))) throw Unsupported("the elementwise kernel takes FP8");
    pointwise("elementwise", call_.find("x") ? "x" : "a", function);
  }

  void matmul() const {
    const Type type_a = type_of("a");
    const Type type_b = type_of("b");
    const TensorView out = call_.tensor("out");
    const int depth = extent(call_.tensor("a").columns());
    MatmulArguments arguments{.scale_a = scales("a"),
                              .scale_b = scales("b"),
                              .m = extent(out.matrix_rows()),
                              .n = extent(out.columns()),
                              .k = depth,
                              .chain = target_.promote_every == 0 ? depth : target_.promote_every,
                              .narrowing = narrowing()};
    arguments.group = std::gcd(arguments.scale_a.block_columns, arguments.scale_b.block_columns);
    check_addends();

    std::vector<MatrixInstruction> fitting;
    std::ranges::copy_if(target_.instructions, std::back_inserter(fitting), [&](const auto& instruction) {
      return takes(instruction, "a") && takes(instruction, "b");
    });
    if (fitting.empty()) throw Unsupported("no matrix kernel of this target takes these operands and scales");
    const MatrixInstruction& instruction = fitting[call_.choose_variant(fitting.size(), reply_)];
    if (instruction.scale_block != 0) reply_.add("declare.scale_order", "product");
    if (!instruction.accumulator.empty())
      reply_.add("declare.accumulator", std::string(instruction.accumulator));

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
    // One kernel takes all types of a scaled instruction.
    const std::string name = std::string(instruction.kernel) + suffix_of(type_a) + suffix_of(type_b);
    launch_in_pieces(
        instruction.scale_block == 0 ? name : std::string(instruction.kernel),
        out.matrices() * blocks_of(arguments.m, kTileRows) * blocks_of(arguments.n, instruction.tile_columns),
        target_.lanes, int64_t{kTileRows} * instruction.tile_columns * depth, arguments, name);
    copy.copy_back();
  }

  void multiply_weights(const cpu::Codebook& codebook) const {
    const TensorView b = call_.tensor("b");
    const backend::BlockShape block = call_.find("scale_b") ? call_.block("block_b") : backend::BlockShape{};
    const bool has_more =
        call_.find("scale_a") || call_.find("alpha") || call_.find("c") || call_.find("scale_out");
    if (call_.tensor("a").element_bytes() != 2 || b.matrices() != 1 || block.rows != 1 ||
        block.columns % 2 != 0 || has_more || !is_read_in_software("scale_b"))
      throw Unsupported(
          "the kernel for 4-bit weights takes one 16-bit matrix, scales for even blocks of a row, and a "
          "bias");
    check_addends();
    // Neither kernel uses the matrix unit.
    if (!target_.weights_by_dot2) reply_.add("declare.accumulator", "fp32");
    reply_.add("declare.accumulator.weights", target_.weights_by_dot2 ? "rounded" : "exact");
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
    launch_in_pieces(target_.weights_by_dot2 ? "weights_dot2" : "weights_fma",
                     blocks_of(blocks_of(arguments.m, kWeightRows) * arguments.n, kPointwiseThreads),
                     kPointwiseThreads, int64_t{kWeightRows} * kPointwiseThreads * arguments.k, arguments);
    copy.copy_back();
  }

 private:
  [[noreturn]] void decline_format_of(std::string_view tensor) const {
    throw Unsupported("the kernels for " + std::string(target_.family) + " do not take " +
                      std::string(tensor) + " as " + std::string(call_.tensor(tensor).format()));
  }

  // Random words are loaded as the bits of an f32.
  Type type_of(std::string_view tensor) const {
    const std::string_view format = call_.tensor(tensor).format();
    const std::array<std::string, 10> formats{"f32",  "f16",  "bf16", target_.fp8(), target_.bf8(),
                                              "e8m0", "e2m3", "e3m2", "e2m1",        "ue4m3"};
    const auto* const found = std::ranges::find(formats, format == "u32" ? "f32" : format);
    if (found == formats.end()) decline_format_of(tensor);
    return static_cast<Type>(found - formats.begin());
  }

  // Returns the type of a tensor that goes through the conversion instructions.
  Type converted_type(std::string_view tensor) const {
    const Type type = type_of(tensor);
    if (type > (target_.mx_converts ? Type::e2m1 : Type::bf8)) decline_format_of(tensor);
    return type;
  }

  // Any target can read an E8M0 scale in software, which takes only a shift.
  bool is_read_in_software(const std::string& tensor) const {
    return !call_.find(tensor) || type_of(tensor) <= Type::bf16 || type_of(tensor) == Type::e8m0;
  }

  void check_addends() const {
    for (const char* tensor : {"c", "bias"}) {
      if (!is_read_in_software(tensor)) decline_format_of(tensor);
    }
    converted_type("out");
  }

  void convert_stochastically(Type to) const {
    const bool saturate = call_.attribute("overflow") == "saturate";
    const bool is_given = call_.find("random").has_value();
    if (!is_fp8(to) && !is_fp6_or_fp4(to))
      throw Unsupported("no kernel of this target rounds stochastically to this format");
    if (target_.stochastic == Stochastic::none)
      throw NoHardware("no instruction of this target rounds stochastically to this format");
    if (target_.stochastic == Stochastic::seeded && (is_given || !saturate))
      throw Unsupported(
          "the instruction always saturates, and does not say which random bits an element gets");
    const DeviceCopy copy(device_, call_);
    PointwiseArguments tensors = pointwise_arguments(copy, "x", {to, saturate, false});
    tensors.b = matrix(copy, "random");
    tensors.c = matrix(copy, "seed");
    launch("convert_stochastic", groups_for(tensors), kPointwiseThreads,
           StochasticArguments{tensors, is_given ? std::stoi(call_.attribute("random_bits")) : 0});
    copy.copy_back();
  }

  Narrowing narrowing() const {
    const Type type = type_of("out");
    const std::string rounding = call_.attribute("rounding");
    const bool saturate = call_.attribute("overflow") == "saturate";
    const bool has_mode =
        type == Type::e8m0 ? rounding == "up" || rounding == "toward-zero" : rounding == "nearest-even";
    if (!has_mode && type <= Type::bf16)
      throw Unsupported("the kernels round to this format only to nearest-even");
    if (!has_mode) throw NoHardware("the conversion instructions lack this rounding");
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

  bool takes(const MatrixInstruction& instruction, const std::string& operand) const {
    const Type type = type_of(operand);
    const std::string scale = "scale_" + operand;
    if (instruction.scale_block == 0) return is_fp8(type) && is_read_in_software(scale);
    const bool has_type =
        instruction.operands == Operands::fp4 ? type == Type::e2m1 : is_fp8(type) || is_fp6_or_fp4(type);
    if (!has_type || !call_.find(scale)) return false;
    const backend::BlockShape block = call_.block("block_" + operand);
    return call_.tensor(scale).format() == instruction.scales && block.rows == 1 &&
           block.columns == instruction.scale_block;
  }

  PointwiseArguments pointwise_arguments(const DeviceCopy& copy, std::string_view first,
                                         const Narrowing& to) const {
    const TensorView out = call_.tensor("out");
    if (out.matrices() > 1) throw Unsupported("the pointwise kernels take one matrix");
    return {matrix(copy, first),
            matrix(copy, "b"),
            matrix(copy, "c"),
            matrix(copy, "out"),
            out.rows(),
            out.columns(),
            to};
  }

  static int64_t groups_for(const PointwiseArguments& arguments) {
    return blocks_of(arguments.rows * blocks_of(arguments.columns, kQuad), kPointwiseThreads);
  }

  void pointwise(const std::string& kernel, std::string_view first, Function function) const {
    const Narrowing to = narrowing();
    const DeviceCopy copy(device_, call_);
    PointwiseArguments arguments = pointwise_arguments(copy, first, to);
    arguments.function = function;
    launch(kernel, groups_for(arguments), kPointwiseThreads, arguments);
    copy.copy_back();
  }

  template <class Arguments>
  void start(const std::string& kernel, int64_t groups, int threads, const Arguments& arguments) const {
    // HIP counts a grid's threads in 32 bits.
    if (groups * threads > std::numeric_limits<uint32_t>::max()) throw Unsupported("the grid is too large");
    device_.launch(kernel, static_cast<uint32_t>(groups), static_cast<uint32_t>(threads),
                   std::as_bytes(std::span(&arguments, 1)));
  }

  template <class Arguments>
  void launch(const std::string& kernel, int64_t groups, int threads, const Arguments& arguments) const {
    reply_.add("implementation", kernel);
    start(kernel, groups, threads, arguments);
  }

  // Windows resets a GPU that is busy with one launch for two seconds. `reported` is the kernel's name in the
  // results, if that says more.
  template <class Arguments>
  void launch_in_pieces(const std::string& kernel, int64_t groups, int threads, int64_t products_of_group,
                        Arguments arguments, const std::string& reported = "") const {
    constexpr int64_t kMostProducts = int64_t{1} << 30;
    constexpr int64_t kMostGroups = 2048;
    const int64_t piece = std::clamp<int64_t>(kMostProducts / products_of_group, 1, kMostGroups);
    reply_.add("implementation", reported.empty() ? kernel : reported);
    for (int64_t first = 0; first < extent(groups); first += piece) {
      arguments.first_group = static_cast<int>(first);
      start(kernel, std::min(piece, groups - first), threads, arguments);
    }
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
  for (const std::string& pattern : cases_beyond_hardware(target)) reply.add("lacks.hardware", pattern);
  // Whatever else a route declines, it has no kernel for. That makes no claim about the chip.
  reply.add("lacks.kernel", "*");
}

void describe_kernels(const Target& target, const backend::Reply& reply) {
  for (const std::string& pattern : documented_cases(target)) reply.add("documented", pattern);
  const std::string promotion = target.promote_every == 0 ? "" : ":" + std::to_string(target.promote_every);
  reply.add("declare.accumulator", std::string(target.accumulator) + promotion);
  reply.add("declare.scale_order", "a-first");
  reply.add("fpconform.own_kernels", "true");
  if (!target.assumption.empty()) reply.add("note", std::string(target.assumption));
  if (target.stochastic == Stochastic::any_bits) {
    reply.add("note",
              "How AMD's stochastic conversion uses its random bits below the normal range is an assumption. "
              "If only "
              "such inputs fail, suspect fpconform before the board.");
  }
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
  } else if (call.op() == "quantize") {
    launcher.quantize();
  } else if (call.op() == "matmul") {
    const cpu::Codebook* const codebook = cpu::codebook_of(call.tensor("b").format());
    if (codebook == nullptr) return launcher.matmul();
    launcher.multiply_weights(*codebook);
  } else {
    throw Unsupported("this backend has no " + std::string(call.op()) + " kernel");
  }
}

}  // namespace fpconform::gpu
