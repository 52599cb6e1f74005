#include "files/interpret.h"

#include <fmt/format.h>

#include "files/interpret_attention.h"
#include "files/scale_shapes.h"
#include "framework/error.h"
#include "references/elementwise.h"

namespace fpconform {
namespace {

bool is_narrow(const Format* format) { return format == nullptr || format->bits() <= 8; }

// At most three axes: any before the last two become one batch.
Shape as_batch(const TensorSpec& spec) {
  return spec.shape.size() > 2 ? Shape{spec.matrices(), spec.rows(), spec.columns()}
                               : Shape{spec.rows(), spec.columns()};
}

class Interpreter {
 public:
  Interpreter(const Dump& dump, const Hints& hints)
      : reader_(dump, hints), is_ours_(!dump.value("fpconform_format").empty()) {
    if (is_ours_ && normalized(dump.value("fpconform_format")) != "1") {
      throw UsageError(fmt::format("it has fpconform_format {}, and this fpconform reads 1: use a newer one",
                                   dump.value("fpconform_format")));
    }
  }

  Interpretation run() && {
    problem_.op = operation();
    out_ = reader_.load("out");
    if (problem_.op == "matmul") {
      matmul();
    } else if (problem_.op == "quantize" || problem_.op == "dequantize") {
      scaled_conversion();
    } else if (problem_.op == "attention") {
      out_ = read_attention(reader_, std::move(out_), problem_);
    } else {
      pointwise();
    }
    const bool open = add_out();
    outputs_.push_back(std::move(out_));
    return {std::move(problem_), std::move(outputs_), reader_.assumptions(), open};
  }

 private:
  [[noreturn]] void ask(std::string_view doubt, std::string_view key,
                        const std::vector<std::string>& values) const {
    std::vector<std::string> choices;
    choices.reserve(values.size());
    for (const std::string& value : values) choices.push_back(reader_.advice(key, value));
    throw UsageError(fmt::format("{}: give {}", doubt, join(choices, " or ")));
  }

  std::string operation() {
    std::vector<std::string> names{"convert", "quantize", "dequantize", "matmul", "attention"};
    names.insert(names.end(), kNames<Function>.begin(), kNames<Function>.end());
    std::string named = reader_.setting("op");
    std::ranges::replace(named, '_', '-');
    if (contains(std::array{"gemm", "mm", "bmm", "scaled-mm", "-scaled-mm"}, named)) return "matmul";
    if (named == "sdpa") return "attention";
    if (named == "cast") return "convert";
    if (named == "gelu") ask("there are two gelus", "op", {"gelu-erf", "gelu-tanh"});
    // Another program's metadata may have an op of its own.
    if (contains(names, named) || is_ours_ || reader_.is_hint("op"))
      return names[parse_choice("op", named, names)];
    std::string inferred = infer_operation();
    reader_.assume("op is " + inferred +
                   (named.empty() ? "" : ", whatever the metadata's '" + named + "' means"));
    return inferred;
  }

  std::string infer_operation() const {
    const Format* const out = reader_.format_of("out");
    if (reader_.has("q") && reader_.has("k") && reader_.has("v")) return "attention";
    if (reader_.has("a") || reader_.has("b")) {
      const bool could_be_elementwise = reader_.shape_of("a") == reader_.shape_of("b") &&
                                        reader_.shape_of("a") == reader_.shape_of("out") && is_narrow(out) &&
                                        !reader_.has("scale_a") && !reader_.has("scale_b");
      if (could_be_elementwise)
        ask("a, b and out have one shape, so the operation is in doubt", "op", {"matmul", "mul", "add"});
      return "matmul";
    }
    if (!reader_.has("x"))
      throw UsageError("it has neither a and b nor x, nor q, k and v: name them, as in " +
                       reader_.advice("a", "NAME"));
    const Format* const x = reader_.format_of("x");
    if (reader_.has("scale")) return is_narrow(x) && !is_narrow(out) ? "dequantize" : "quantize";
    if (x == out && x != nullptr)
      ask("x and out have one format, so the operation is in doubt", "op", {"convert", "exp", "relu"});
    return "convert";
  }

  static void require_shape(const Tensor& tensor, const Shape& shape, std::string_view reason) {
    if (tensor.spec().shape == shape) return;
    throw UsageError(fmt::format("{} is {}, but {} needs {}", tensor.spec().name,
                                 bracketed(tensor.spec().shape), reason, bracketed(shape)));
  }

  const Tensor& add(Tensor tensor, Shape shape) {
    return problem_.inputs.emplace_back(reshaped({std::move(tensor), {}}, std::move(shape)).tensor);
  }

  void add_scalar(const std::string& role) {
    if (!reader_.has(role)) return;
    Tensor scalar = reader_.input(role);
    if (scalar.size() != 1) require_shape(scalar, {1}, "one number");
    add(std::move(scalar), {1});
  }

  void pointwise() {
    const bool converts = problem_.op == "convert";
    for (const std::string& role :
         converts ? std::vector<std::string>{"x"} : operand_names(parse<Function>("op", problem_.op))) {
      require_shape(problem_.inputs.emplace_back(reader_.input(role)), out_.tensor.spec().shape,
                    "the shape of out");
    }
  }

  // Bytes are E8M0, unless they could be NVFP4's.
  Output scales_of(const TensorSpec& data, const Format& element, const std::string& role,
                   const std::string& block_key, bool transposed, bool is_output) {
    Output stored = is_output ? reader_.load(role, &kE8m0) : Output{reader_.input(role, &kE8m0), {}};
    // It keeps their scales as one list too.
    if (element.codebook != nullptr && stored.tensor.spec().shape.size() == 1 &&
        stored.tensor.size() % data.rows() == 0) {
      const Shape shape{data.rows(), stored.tensor.size() / data.rows()};
      stored = reshaped(std::move(stored), shape);
    }
    Output scales = read_scales(reader_, std::move(stored), data, block_key, transposed, problem_);
    if (reader_.format_of(role) == nullptr && &element == &kE2m1 && problem_.block(block_key).columns == 16)
      ask(role + " holds bare bytes for blocks of 16", role + "_format", {"ue4m3", "e8m0"});
    return scales;
  }

  void scaled_conversion() {
    const bool quantizes = problem_.op == "quantize";
    Tensor stored = reader_.input("x");
    require_shape(stored, out_.tensor.spec().shape, "the shape of out");
    const Shape shape = as_batch(stored.spec());
    const Tensor& x = add(std::move(stored), shape);
    out_ = reshaped(std::move(out_), shape);
    const Format& element = quantizes ? out_.tensor.format() : x.format();
    if (element.bits() > 8 || element.sign_bits == 0)
      throw UsageError(fmt::format("{} is {}, but {} needs FP8, FP6 or FP4 there", quantizes ? "out" : "x",
                                   element.name, problem_.op));

    const std::string rule = reader_.setting("scale_rule");
    if (quantizes && rule.empty()) {
      ask("how the scales were chosen is not known", "scale_rule",
          {"amax", "floor", "ceil", "rceil", "even", "given"});
    }
    const ScaleRule chosen = quantizes ? parse<ScaleRule>("scale_rule", rule) : ScaleRule::given;
    if (quantizes) problem_.attributes["scale_rule"] = name_of(chosen);
    Output scales = scales_of(x.spec(), element, "scale", "block", false, chosen != ScaleRule::given);
    if (chosen == ScaleRule::given) {
      problem_.inputs.push_back(std::move(scales.tensor));
    } else {
      add_chosen_scales(std::move(scales), chosen);
    }
    if (quantizes && contains(split(reader_.setting("outputs"), ','), "tensor_scale")) {
      Output chosen_scale = reader_.load("tensor_scale");
      if (chosen_scale.tensor.size() != 1 || &chosen_scale.tensor.format() != &kF32)
        throw UsageError("tensor_scale must be one f32");
      add_output(reshaped(std::move(chosen_scale), {1}));
    } else {
      add_scalar("tensor_scale");
    }
  }

  void add_chosen_scales(Output scales, ScaleRule rule) {
    if (&scales.tensor.format() == &kE4m3) {
      Tensor relabelled({"scale", &kUe4m3, scales.tensor.spec().shape});
      std::ranges::copy(scales.tensor.bytes(), relabelled.bytes().begin());
      scales.tensor = std::move(relabelled);
    }
    if ((rule != ScaleRule::amax) != (&scales.tensor.format() == &kE8m0)) {
      throw UsageError(fmt::format(
          "scale is {}, which the rule {} does not give: E8M0 goes with floor, ceil, rceil and even",
          scales.tensor.format().name, name_of(rule)));
    }
    add_output(std::move(scales));
  }

  void add_output(Output output) {
    problem_.outputs.push_back(output.tensor.spec());
    outputs_.push_back(std::move(output));
  }

  // With N = K, only a hint, our own keys or the shape of b's scales can tell.
  bool b_has_k_first(const TensorSpec& b, int64_t n, int64_t k, int64_t batch) {
    const bool fits_nk = b.rows() == n && b.columns() == k;
    const bool fits_kn = b.rows() == k && b.columns() == n;
    const std::string named = reader_.setting("b_layout");
    bool k_first = !fits_nk;
    if (!named.empty()) k_first = parse_choice("b_layout", named, {"nk", "kn"}) == 1;
    if (k_first ? !fits_kn : !fits_nk) {
      throw UsageError(fmt::format("b is {}, but a and out need {}", bracketed(b.shape),
                                   named.empty() ? bracketed({n, k}) + " or " + bracketed({k, n})
                                                 : bracketed(k_first ? Shape{k, n} : Shape{n, k})));
    }
    if (!named.empty() || ((is_ours_ || b.format->codebook != nullptr) && !k_first) ||
        b.rows() * b.columns() == 1)
      return k_first;
    if (fits_nk && fits_kn) {
      const TensorSpec scales{.shape = reader_.has("scale_b") && reader_.shape_of("scale_b").size() > 1
                                           ? reader_.shape_of("scale_b")
                                           : Shape{1}};
      const std::optional<Block> block = named_block(reader_, "block_b");
      const std::vector<ScaleReading> readings =
          scale_readings(scales.shape, {.shape = {batch, n, k}}, block, false);
      const bool telling = scales.rows() > 1 && scales.columns() > 1 && scales.rows() != scales.columns() &&
                           readings.size() == 1;
      if (!telling && !block)
        ask(fmt::format("b is {}, which could be [N,K] or [K,N]", bracketed(b.shape)), "b_layout",
            {"nk", "kn"});
      k_first = telling && readings[0].transposed;
    }
    reader_.assume(k_first ? "b is [K,N]" : "b is [N,K]");
    return k_first;
  }

  void matmul() {
    Tensor a = reader_.input("a");
    Output b{reader_.input("b"), {}};
    const TensorSpec out = out_.tensor.spec();
    const bool has_codebook = b.tensor.format().codebook != nullptr;
    if (has_codebook && a.format().bits() < 16)
      throw UsageError("with 4-bit weights, a must be bf16, f16 or f32");
    // bitsandbytes keeps its weights as one list, and always as [N,K].
    const Shape weights{out.columns(), a.spec().columns()};
    if (has_codebook && b.tensor.spec().columns() <= 2 && b.tensor.size() == weights[0] * weights[1])
      b = reshaped(std::move(b), weights);
    const int64_t batch = std::max(a.spec().matrices(), b.tensor.spec().matrices());
    const int64_t m = a.spec().rows();
    const int64_t n = out.columns();
    const int64_t k = a.spec().columns();
    const auto batched = [&](int64_t rows, int64_t columns) {
      return out.shape.size() > 2 ? Shape{batch, rows, columns} : Shape{rows, columns};
    };
    const auto spreads = [&](const TensorSpec& spec) {
      return spec.matrices() == 1 || spec.matrices() == batch;
    };
    if (!spreads(a.spec()) || !spreads(b.tensor.spec()) || out.matrices() != batch || out.rows() != m) {
      throw UsageError(fmt::format("a is {}, b {} and out {}, which is no matmul of [M,K] to [M,N]",
                                   bracketed(a.spec().shape), bracketed(b.tensor.spec().shape),
                                   bracketed(out.shape)));
    }
    const bool k_first = b_has_k_first(b.tensor.spec(), n, k, batch);
    out_ = reshaped(std::move(out_), batched(m, n));
    add(std::move(a), batched(m, k));
    add(k_first ? transposed(b).tensor : std::move(b.tensor), batched(n, k));
    for (const std::string operand : {"a", "b"}) {
      if (!reader_.has("scale_" + operand)) continue;
      const Tensor& data = problem_.input(operand);
      problem_.inputs.push_back(scales_of(data.spec(), data.format(), "scale_" + operand, "block_" + operand,
                                          operand == "b" && k_first, false)
                                    .tensor);
    }
    add_scalar("alpha");
    if (reader_.has("c")) {
      Tensor c = reader_.input("c");
      if (!spreads(c.spec()) || c.spec().rows() != m || c.spec().columns() != n)
        require_shape(c, out.shape, "the shape of out");
      add(std::move(c), batched(m, n));
    }
    if (reader_.has("bias")) {
      Tensor bias = reader_.input("bias");
      if (bias.size() != n || bias.spec().columns() != n)
        require_shape(bias, {n}, "one value for each column");
      add(std::move(bias), {n});
    }
    add_scalar("scale_out");
  }

  void add_randomness() {
    const TensorSpec& out = out_.tensor.spec();
    if (problem_.op != "convert" || out.format->sign_bits == 0 || out.format == &kF32)
      throw UsageError("only a conversion to a signed format narrower than f32 can be stochastic");
    problem_.attributes["rounding"] = kStochastic;
    const auto integers = [&](const std::string& role) {
      Tensor tensor = reader_.input(role, &kU32);
      if (&tensor.format() != &kU32) throw UsageError(role + " must hold 32-bit integers");
      return tensor;
    };
    if (reader_.has("random")) {
      if (reader_.setting("random_bits").empty())
        ask("how many low bits of random count is not known", "random_bits", {"N"});
      problem_.attributes["random_bits"] =
          std::to_string(parse_integer("random_bits", reader_.setting("random_bits"), 1, 32));
      require_shape(problem_.inputs.emplace_back(integers("random")), out.shape, "the shape of out");
    } else if (reader_.has("seed")) {
      Tensor seed = integers("seed");
      const Shape shape{out.size() / out.columns(), 1};
      if (seed.size() != 1 && seed.size() != shape[0]) require_shape(seed, shape, "one seed for each row");
      add(std::move(seed), shape);
    }
  }

  // Returns whether the overflow rule is open.
  bool add_out() {
    const Format& format = out_.tensor.format();
    if (format.sign_bits == 0 && problem_.op != "convert")
      throw UsageError(fmt::format("out is {}, which only convert gives", format.name));
    const std::string rounding = reader_.setting("rounding");
    const std::string overflow = reader_.setting("overflow");
    Encoding encoding{&format};
    if (!rounding.empty() && rounding != kStochastic)
      encoding.rounding = parse<Rounding>("rounding", rounding);
    if (!overflow.empty()) encoding.overflow = parse<Overflow>("overflow", overflow);
    if (rounding.empty()) reader_.assume("rounding is nearest-even");
    problem_.add_out(encoding, out_.tensor.spec().shape);
    if (rounding == kStochastic) add_randomness();
    return overflow.empty() && format.bits() <= 8 && format.has_nan();
  }

  DumpReader reader_;
  bool is_ours_;
  Problem problem_;
  Outputs outputs_;
  Output out_{Tensor({"out", &kF32, {1}}), {}};
};

}  // namespace

bool has_output(const Dump& dump, const Hints& hints) { return DumpReader(dump, hints).has("out"); }

Interpretation interpret(const Dump& dump, const Hints& hints) { return Interpreter(dump, hints).run(); }

}  // namespace fpconform
