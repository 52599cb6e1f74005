// Explanations in which the outputs are right for another problem, or under another promise. Since the
// reference judges that problem, they hold whatever order the kernel sums in.

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "engine/causes.h"
#include "references/attention.h"
#include "references/compute.h"
#include "references/elementwise.h"

namespace fpconform {
namespace {

using Names = std::vector<std::string>;
using Edit = std::function<void(Tensor& tensor)>;

const Names kElements{"x", "a", "b", "q", "k", "v"};
const Names kScales{"scale_a", "scale_b", "scale", "scale_q", "scale_k", "scale_v"};

Tensor relabelled(const Tensor& tensor, const Format& format) {
  Tensor other({tensor.spec().name, &format, tensor.spec().shape});
  std::ranges::copy(tensor.bytes(), other.bytes().begin());
  return other;
}

// The new values are kept in f32, unless the tensor's own format holds them all.
template <class ValueAt>
Edit with_values(ValueAt value) {
  return [=](Tensor& tensor) {
    Tensor wide({tensor.spec().name, &kF32, tensor.spec().shape});
    Tensor narrow = tensor;
    bool holds = true;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const double changed = value(tensor, i);
      wide.set_code(i, rounded_code(changed, {&kF32}));
      if (changed == tensor.value(i) || (std::isnan(changed) && std::isnan(tensor.value(i)))) continue;
      narrow.set_code(i, rounded_code(changed, {&tensor.format()}));
      holds = holds && (narrow.value(i) == changed || (std::isnan(changed) && std::isnan(narrow.value(i))));
    }
    tensor = holds ? std::move(narrow) : std::move(wide);
  };
}

template <class Change>
Edit mapping(Change change) {
  return with_values([=](const Tensor& old, int64_t i) { return change(old.value(i)); });
}

// Each element is read from another place along one axis, counted from the last. A place outside stays.
Edit moving(size_t from_end, const std::function<int64_t(int64_t)>& source) {
  return [=](Tensor& tensor) {
    const Tensor old = tensor;
    const Shape& shape = old.spec().shape;
    if (shape.size() <= from_end) return;
    int64_t stride = 1;
    for (size_t axis = 0; axis < from_end; ++axis) stride *= shape[shape.size() - 1 - axis];
    const int64_t extent = shape[shape.size() - 1 - from_end];
    for (int64_t i = 0; i < old.size(); ++i) {
      const int64_t here = i / stride % extent;
      const int64_t there = source(here);
      if (there >= 0 && there < extent) tensor.set_code(i, old.code(i + ((there - here) * stride)));
    }
  };
}

bool fits_edit(const Failure& failure, const Names& names, const Edit& edit) {
  Problem other = failure.problem;
  bool changed = false;
  for (Tensor& input : other.inputs) {
    if (!contains(names, input.spec().name)) continue;
    edit(input);
    const Tensor& old = failure.problem.input(input.spec().name);
    changed = changed || &old.format() != &input.format() || !std::ranges::equal(old.bytes(), input.bytes());
  }
  return changed && failure.is_right_for(other);
}

// The tensor, or all of them together, on which the edit fits.
std::optional<std::string> fitting(const Failure& failure, Names names, const Edit& edit) {
  std::erase_if(names, [&](const std::string& name) { return failure.problem.find_input(name) == nullptr; });
  if (names.size() > 1 && fits_edit(failure, names, edit)) return join(names, " and ");
  const auto found =
      std::ranges::find_if(names, [&](const std::string& name) { return fits_edit(failure, {name}, edit); });
  return found == names.end() ? std::nullopt : std::optional(*found);
}

// `text` has {} for the tensor.
Explanation first_fitting(const Failure& failure, const Names& names,
                          const std::vector<std::pair<std::string, Edit>>& edits) {
  for (const auto& [text, edit] : edits) {
    if (const std::optional<std::string> name = fitting(failure, names, edit))
      return fmt::format(fmt::runtime(text), *name);
  }
  return std::nullopt;
}

bool is_matmul(const Failure& failure) { return failure.problem.op == "matmul"; }

// kFp8Formats is E4M3, E5M2 and then their FNUZ forms.
Edit as_sibling(ptrdiff_t flip) {
  return [=](Tensor& tensor) {
    const auto* const found = std::ranges::find(kFp8Formats, &tensor.format());
    if (found != kFp8Formats.end())
      tensor = relabelled(tensor, *kFp8Formats[static_cast<size_t>((found - kFp8Formats.begin()) ^ flip)]);
  };
}

Explanation other_fp8_family(const Failure& failure) {
  const Names inputs{"x", "a", "b", "c", "q", "k", "v"};
  if (fits_edit(failure, inputs, as_sibling(2)))
    return "FP8 inputs are read as the other family: OCP for FNUZ, or the reverse";
  if (!contains(kFp8Formats, &failure.out().format())) return std::nullopt;
  Outputs outputs = failure.outputs;
  Problem other = failure.problem;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].tensor.spec().name != "out") continue;
    as_sibling(2)(outputs[i].tensor);
    std::ranges::find(other.outputs, "out", &TensorSpec::name)->format = &outputs[i].tensor.format();
  }
  if (failure.is_right_for(other, outputs))
    return "the FP8 output is written as the other family: OCP for FNUZ, or the reverse";
  for (Tensor& input : other.inputs) as_sibling(2)(input);
  return failure.is_right_for(other, outputs)
             ? "all FP8 codes are taken as the other family: OCP for FNUZ, or the reverse"
             : Explanation();
}

Explanation other_format(const Failure& failure) {
  return first_fitting(failure, kElements, {{"{} is read with E4M3 and E5M2 exchanged", as_sibling(1)}});
}

Explanation inputs_flushed(const Failure& failure) {
  return first_fitting(
      failure, kElements,
      {{"subnormal values of {} are read as zero", with_values([](const Tensor& old, int64_t i) {
          return old.format().has_zero && std::fabs(old.value(i)) < power_of_two(old.format().min_exponent())
                     ? old.value(i) * 0
                     : old.value(i);
        })}});
}

Explanation nan_read_as_number(const Failure& failure) {
  if (!is_matmul(failure)) return std::nullopt;
  return first_fitting(
      failure, kElements,
      {{"a NaN in {} is decoded like any other code", with_values([](const Tensor& old, int64_t i) {
          const double plain = magnitude_value(old.format(), old.code(i) & old.format().magnitude_mask());
          if (!std::isnan(old.value(i))) return old.value(i);
          return (old.code(i) & old.format().sign_mask()) != 0 ? -plain : plain;
        })}});
}

// For E8M0 tensors alone.
template <class ValueAt>
Edit with_bytes(ValueAt value) {
  return [edit = with_values(value)](Tensor& tensor) {
    if (&tensor.format() == &kE8m0) edit(tensor);
  };
}

Explanation scale_sign_extended(const Failure& failure) {
  const auto spilling = [](int64_t word) {
    return with_bytes([=](const Tensor& old, int64_t i) {
      for (int64_t lower = i - (i % old.spec().columns() % word); lower < i; ++lower) {
        if (old.code(lower) >= 128) return kNan;
      }
      return old.value(i);
    });
  };
  return first_fitting(
      failure, kScales,
      {{"bytes of {} from 128 up are read as negative",
        with_bytes([](const Tensor& old, int64_t i) { return old.code(i) < 128 ? old.value(i) : 0; })},
       {"bytes of {} from 128 up are read as negative, but for NaN",
        with_bytes([](const Tensor& old, int64_t i) { return old.value(i) > 1 ? 0 : old.value(i); })},
       {"a byte of {} is sign-extended over those above it in a word of four", spilling(4)},
       {"a byte of {} is sign-extended over those above it in a word of eight", spilling(8)}});
}

Explanation e8m0_shifted(const Failure& failure) {
  const auto shifting = [](bool lowest, bool highest) {
    return with_bytes([=](const Tensor& old, int64_t i) {
      if (highest && old.code(i) == 255) return kInfinity;
      return lowest && old.code(i) == 0 ? 0 : old.value(i);
    });
  };
  return first_fitting(failure, {"x", "scale", "scale_a", "scale_b"},
                       {{"byte 0x00 of {} is read as zero, not as 2^-127", shifting(true, false)},
                        {"byte 0xFF of {} is read as infinity, not as NaN", shifting(false, true)},
                        {"bytes of {} are shifted into an f32's exponent, so 0x00 is zero and 0xFF infinity",
                         shifting(true, true)}});
}

Explanation input_dropped(const Failure& failure) {
  const Edit one = mapping([](double) { return 1.0; });
  for (const Names& factors : {kScales, Names{"alpha", "scale_out", "tensor_scale"}}) {
    if (Explanation text = first_fitting(failure, factors, {{"{} is not applied", one}})) return text;
  }
  return is_matmul(failure) ? first_fitting(failure, {"c", "bias"},
                                            {{"{} is not added", mapping([](double) { return 0.0; })}})
                            : std::nullopt;
}

Explanation scale_inverted(const Failure& failure) {
  const std::vector<std::pair<std::string, Edit>> inverting{
      {"{} is applied as its reciprocal", mapping([](double value) { return 1 / value; })}};
  const Explanation text = first_fitting(failure, kScales, inverting);
  return text ? text : first_fitting(failure, {"alpha", "scale_out", "tensor_scale"}, inverting);
}

Explanation narrow_scales(const Failure& failure) {
  std::vector<std::pair<std::string, Edit>> edits;
  for (const Format* format : {&kBf16, &kF16}) {
    for (const Rounding rounding : {Rounding::nearest_even, Rounding::toward_zero}) {
      edits.emplace_back(fmt::format("{{}} is held in {}", format->name), mapping([=](double value) {
                           return decode(*format, rounded_code(value, {format, rounding}));
                         }));
    }
  }
  return first_fitting(failure, kScales, edits);
}

Explanation epilogue_order(const Failure& failure) {
  const auto times = [](double factor) { return mapping([=](double value) { return value * factor; }); };
  if (const Tensor* alpha = failure.problem.find_input("alpha")) {
    if (Explanation text =
            first_fitting(failure, {"c", "bias"}, {{"alpha multiplies {} too", times(alpha->value(0))}}))
      return text;
  }
  const Tensor* const scale_out = failure.problem.find_input("scale_out");
  if (scale_out == nullptr) return std::nullopt;
  for (const Names& late : {Names{"c", "bias"}, Names{"c"}, Names{"bias"}}) {
    // Dividing these by scale_out would round, so all else is multiplied by it.
    Problem other = failure.problem;
    if (!std::ranges::all_of(late,
                             [&](const std::string& name) { return other.find_input(name) != nullptr; }))
      continue;
    if (other.find_input("alpha") == nullptr)
      other.add_input("alpha", kF32, {1}).set_code(0, rounded_code(1, {&kF32}));
    for (Tensor& input : other.inputs) {
      const std::string name = input.spec().name;
      if (name == "scale_out") mapping([](double) { return 1.0; })(input);
      if (contains(Names{"alpha", "c", "bias"}, name) && !contains(late, name))
        times(scale_out->value(0))(input);
    }
    if (failure.is_right_for(other)) return fmt::format("{} is added after scale_out", join(late, " and "));
  }
  return std::nullopt;
}

Explanation wrong_scale(const Failure& failure) {
  std::vector<std::pair<std::string, Edit>> edits;
  for (const auto& [from_end, what] : {std::pair<size_t, const char*>{0, "block along K"}, {1, "row"}}) {
    for (const int64_t step : {-1, 1})
      edits.emplace_back(fmt::format("{{}} is that of the {} {}", what, step < 0 ? "before" : "after"),
                         moving(from_end, [=](int64_t at) { return at + step; }));
    edits.emplace_back(fmt::format("{{}} is always that of the first {}", what),
                       moving(from_end, [](int64_t) { return 0; }));
    for (int64_t period = 2; period <= 256; period *= 2)
      edits.emplace_back(fmt::format("{{}} is indexed by its {} modulo {}", what, period),
                         moving(from_end, [=](int64_t at) { return at % period; }));
    for (const int64_t mask : {1, 2, 3, 7})
      edits.emplace_back(fmt::format("{{}} is indexed by its {} XOR {}", what, mask),
                         moving(from_end, [=](int64_t at) { return at ^ mask; }));
  }
  return first_fitting(failure, kScales, edits);
}

Explanation wrong_batch_item(const Failure& failure) {
  const std::vector<std::pair<std::string, Edit>> first{
      {"{} is always that of the first batch item", moving(2, [](int64_t) { return 0; })}};
  for (const Names& names : {kScales, Names{"a", "scale_a"}, Names{"b", "scale_b"}, Names{"c"}, Names{"mask"}}) {
    if (Explanation text = first_fitting(failure, names, first)) return text;
  }
  return std::nullopt;
}

Explanation k_order(const Failure& failure) {
  std::vector<std::pair<std::string, Edit>> edits;
  for (int64_t run = 1; run <= 64; run *= 2)
    edits.emplace_back(fmt::format("neighbouring runs of {} element(s) of {{}} are exchanged", run),
                       moving(0, [=](int64_t at) { return at ^ run; }));
  return first_fitting(failure, kElements, edits);
}

Explanation k_tail_dropped(const Failure& failure) {
  const int64_t depth = is_matmul(failure) ? failure.problem.input("a").spec().columns() : 0;
  int64_t tried = depth;
  for (int64_t tile = 2; tile <= std::max<int64_t>(depth, 256); tile *= 2) {
    const int64_t kept = depth / tile * tile;
    if (std::exchange(tried, kept) == kept) continue;
    if (fits_edit(failure, {"a", "b"}, with_values([&](const Tensor& old, int64_t i) {
                    return i % depth < kept ? old.value(i) : 0;
                  })))
      return fmt::format("the last {} of {} K positions are dropped", depth - kept, depth);
  }
  return std::nullopt;
}

Explanation other_scale_rule(const Failure& failure) {
  const Output* const scale = find_output(failure.outputs, "scale");
  if (scale == nullptr || &scale->tensor.format() != &kE8m0) return std::nullopt;
  Problem other = failure.problem;
  for (const char* rule : {"floor", "ceil", "rceil", "even"}) {
    other.attributes["scale_rule"] = rule;
    if (failure.is_right_for(other))
      return fmt::format("the scales follow the rule {}, not {}", rule,
                         failure.problem.attribute("scale_rule"));
  }
  return std::nullopt;
}

bool is_elementwise(const Failure& failure) { return contains(kNames<Function>, failure.problem.op); }

Explanation other_function(const Failure& failure) {
  if (!is_elementwise(failure)) return std::nullopt;
  Problem other = failure.problem;
  for (const char* name : kNames<Function>) {
    other.op = name;
    if (operand_names(parse<Function>("op", name)).size() == other.inputs.size() &&
        failure.is_right_for(other))
      return fmt::format("it computes {}, not {}", name, failure.problem.op);
  }
  return std::nullopt;
}

Explanation product_rounded(const Failure& failure) {
  if (failure.problem.op != "fma") return std::nullopt;
  for (const Overflow overflow : {Overflow::saturate, Overflow::nonfinite}) {
    Problem other{.op = "add", .attributes = failure.problem.attributes, .outputs = failure.problem.outputs};
    const Tensor& a = failure.problem.input("a");
    const Tensor& c = failure.problem.input("c");
    Tensor& product = other.add_input("a", a.format(), a.spec().shape);
    const Tensor& b = failure.problem.input("b");
    for (int64_t i = 0; i < a.size(); ++i)
      product.set_code(
          i, rounded_code(a.value(i) * b.value(i), {&a.format(), Rounding::nearest_even, overflow}));
    std::ranges::copy(c.bytes(), other.add_input("b", c.format(), c.spec().shape).bytes().begin());
    if (failure.is_right_for(other)) return "the product is rounded to FP8 before the addition";
  }
  return std::nullopt;
}

Explanation narrow_intermediate(const Failure& failure) {
  Declaration other = failure.declaration;
  other.function_ulps = 1;
  for (const Format* format : {&kF16, &kBf16}) {
    other.intermediate = format;
    if (is_elementwise(failure) && failure.is_right_under(other))
      return fmt::format("the errors are those of computing in {}", format->name);
  }
  return std::nullopt;
}

Explanation narrow_accumulator(const Failure& failure) {
  if (!is_matmul(failure)) return std::nullopt;
  Declaration other = failure.declaration;
  if (std::exchange(other.sums, SumCheck::bounded) == SumCheck::bit_exact && failure.is_right_under(other))
    return "the sums are within the accumulator's bound, but are not its model's bits";
  if (std::exchange(other.accumulator.promote_every, 0) != 0 && failure.is_right_under(other))
    return "the errors are those of a running sum that is never promoted to f32";
  for (int bits = other.accumulator.exact_bits() - 1; bits >= kF16.fraction_bits; --bits) {
    other.accumulator = {"fp32", 32, bits, bits, &kF32, Rounding::toward_zero};
    if (failure.is_right_under(other))
      return fmt::format("the errors are those of an accumulator of {} fraction bits or fewer", bits);
  }
  other.accumulator = parse_accumulator("fp16");
  return failure.is_right_under(other) ? "the errors are those of sums that are held in f16" : Explanation();
}

bool has_codebook(const Failure& failure) { return is_matmul(failure) && failure.problem.input("b").format().codebook != nullptr; }

// Only outputs of one term can tell. Their values give the entry, and all must agree with that.
Explanation wrong_codebook_entry(const Failure& failure) {
  if (!has_codebook(failure)) return std::nullopt;
  const Tensor& a = failure.problem.input("a");
  const Tensor& b = failure.problem.input("b");
  const int64_t n = b.spec().rows();
  const int64_t depth = b.spec().columns();
  std::map<Code, std::vector<int64_t>> outputs_of;
  for (int64_t row = 0; row < a.spec().rows() && a.spec().matrices() == 1; ++row) {
    std::vector<int64_t> used;
    for (int64_t k = 0; k < depth; ++k) {
      if (a.value((row * depth) + k) != 0) used.push_back(k);
    }
    if (used.size() != 1) return std::nullopt;
    for (int64_t j = 0; j < n; ++j) outputs_of[b.code((j * depth) + used[0])].push_back((row * n) + j);
  }
  for (const auto& [code, outputs] : outputs_of) {
    if (std::ranges::count_if(outputs, [&](int64_t i) { return failure.is_wrong(i); }) != failure.verdict.wrong) continue;
    std::vector<double> ratios;
    for (const int64_t i : outputs) ratios.push_back(failure.out().value(i) / failure.expected[static_cast<size_t>(i)].exact);
    const auto [least, most] = std::ranges::minmax(ratios);
    const double entry = decode(b.format(), code);
    // The weight and the output are rounded, each by at most 2^-8.
    if (most - least <= 0x1p-6 * std::fabs(most)) return fmt::format("entry {} of the codebook is about {:.3g}, not {:.4g}", code, entry * (least + most) / 2, entry);
  }
  return std::nullopt;
}

Explanation weights_rounded(const Failure& failure) {
  Declaration other = failure.declaration;
  if (!has_codebook(failure) || std::exchange(other.accumulator.weights, Weights::any) == Weights::any || !failure.is_right_under(other)) return std::nullopt;
  return "the weights are rounded in another way than accumulator.weights declares";
}

bool is_attention(const Failure& failure) { return failure.problem.op == "attention"; }

// The problem with a mask that also hides the keys that `hides` picks.
Problem hiding(Problem problem, const std::function<bool(int64_t query, int64_t key)>& hides) {
  const int64_t queries = problem.input("q").spec().rows();
  const int64_t keys = problem.input("k").spec().rows();
  if (problem.find_input("mask") == nullptr) problem.add_input("mask", kF32, {1, queries, keys});
  with_values([&](const Tensor& old, int64_t i) { return hides(i / keys % queries, i % keys) ? -kInfinity : old.value(i); })(
      *std::ranges::find_if(problem.inputs, [](const Tensor& each) { return each.spec().name == "mask"; }));
  return problem;
}

Explanation wrong_mask(const Failure& failure) {
  if (!is_attention(failure)) return std::nullopt;
  if (fits_edit(failure, {"mask"}, mapping([](double) { return 0.0; }))) return "the mask is not applied";
  const std::string& causal = failure.problem.attribute("causal");
  if (causal == "none") return std::nullopt;
  Problem other = failure.problem;
  for (const char* name : kNames<Causal>) {
    other.attributes["causal"] = name;
    if (name != causal && failure.is_right_for(other)) return fmt::format("causal is taken as {}, not {}", name, causal);
  }
  other.attributes["causal"] = "none";
  const int64_t ahead = causal == "top-left" ? 0 : other.input("k").spec().rows() - other.input("q").spec().rows();
  for (const int64_t step : {-1, 1}) {
    if (failure.is_right_for(hiding(other, [&](int64_t query, int64_t key) { return key > query + ahead + step; })))
      return fmt::format("each query sees one key too {}", step < 0 ? "few" : "many");
  }
  return std::nullopt;
}

Explanation wrong_kv_head(const Failure& failure) {
  if (!is_attention(failure)) return std::nullopt;
  const int64_t heads = failure.out().spec().matrices();
  const Edit in_turn = [&](Tensor& tensor) {
    Tensor repeated({tensor.spec().name, &tensor.format(), {heads, tensor.spec().rows(), tensor.spec().columns()}});
    for (int64_t i = 0; i < repeated.size(); ++i) repeated.set_code(i, tensor.code(i % tensor.size()));
    tensor = std::move(repeated);
  };
  return fits_edit(failure, {"k", "v", "scale_k", "scale_v"}, in_turn) ? "query heads take the heads of K and V in turn, not in groups" : Explanation();
}

Explanation key_tail_dropped(const Failure& failure) {
  const int64_t keys = is_attention(failure) ? failure.problem.input("k").spec().rows() : 0;
  for (int64_t tile = 8; tile <= 256; tile *= 2) {
    const int64_t kept = keys / tile * tile;
    if (kept != keys && failure.is_right_for(hiding(failure.problem, [&](int64_t, int64_t key) { return key >= kept; })))
      return fmt::format("the last {} of {} keys are dropped", keys - kept, keys);
  }
  return std::nullopt;
}

Explanation narrow_probabilities(const Failure& failure) {
  Declaration other = failure.declaration;
  for (const Format* format : {&kF16, &kBf16, &kE4m3}) {
    other.probabilities = format;
    if (is_attention(failure) && failure.declaration.probabilities->bits() > 8 && failure.is_right_under(other))
      return fmt::format("the errors are those of probabilities = \"{}\", which is not declared", format->name);
  }
  return std::nullopt;
}

Explanation probabilities_underflow(const Failure& failure) {
  Declaration other = failure.declaration;
  other.probability_scale = 1;
  if (!is_attention(failure) || other.probabilities->bits() > 8 || !failure.is_right_under(other)) return std::nullopt;
  return "the errors are those of probabilities that are cast without being scaled up";
}

}  // namespace

std::span<const Explainer> explainers_of_inputs() {
  static constexpr std::array<Explainer, 26> kExplainers{{
      {"other-fp8-family", other_fp8_family},
      {"other-format", other_format},
      {"inputs-flushed", inputs_flushed},
      {"nan-read-as-number", nan_read_as_number},
      {"scale-sign-extended", scale_sign_extended},
      {"e8m0-shifted", e8m0_shifted},
      {"input-dropped", input_dropped},
      {"scale-inverted", scale_inverted},
      {"narrow-scales", narrow_scales},
      {"epilogue-order", epilogue_order},
      {"wrong-scale", wrong_scale},
      {"wrong-batch-item", wrong_batch_item},
      {"k-order", k_order},
      {"k-tail-dropped", k_tail_dropped},
      {"other-scale-rule", other_scale_rule},
      {"other-function", other_function},
      {"product-rounded", product_rounded},
      {"wrong-codebook-entry", wrong_codebook_entry, true},
      {"weights-rounded", weights_rounded},
      {"wrong-mask", wrong_mask},
      {"wrong-kv-head", wrong_kv_head},
      {"key-tail-dropped", key_tail_dropped},
      {"narrow-probabilities", narrow_probabilities, true},
      {"probabilities-underflow", probabilities_underflow, true},
      {"narrow-intermediate", narrow_intermediate, true},
      {"narrow-accumulator", narrow_accumulator, true},
  }};
  return kExplainers;
}

}  // namespace fpconform
