// Explanations in which the outputs are right for another problem, or under another promise. Since the
// reference judges that problem, they hold whatever order the kernel sums in.

#include <fmt/format.h>

#include <cmath>
#include <ranges>
#include <utility>

#include "diagnosis/causes/edits.h"
#include "framework/accumulator.h"
#include "framework/layout.h"
#include "operations/operation.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

Names names_of(const Failure& failure, std::initializer_list<Purpose> purposes) {
  Names names;
  for (const Purpose purpose : purposes)
    std::ranges::move(failure.signature().names_of(purpose), std::back_inserter(names));
  return names;
}

Names operands_of(const Failure& failure) { return names_of(failure, {Purpose::operand}); }
Names scales_of(const Failure& failure) { return names_of(failure, {Purpose::scale}); }
Names factors_of(const Failure& failure) { return names_of(failure, {Purpose::factor}); }

// kFp8Formats is E4M3, E5M2 and then their FNUZ forms.
Edit as_sibling(ptrdiff_t flip) {
  return [=](Tensor& tensor) {
    const auto* const found = std::ranges::find(kFp8Formats, &tensor.format());
    if (found != kFp8Formats.end())
      tensor = relabelled(tensor, *kFp8Formats[static_cast<size_t>((found - kFp8Formats.begin()) ^ flip)]);
  };
}

Explanation other_fp8_family(const Failure& failure) {
  const Names inputs = names_of(failure, {Purpose::operand, Purpose::addend});
  if (fits_edit(failure, inputs, as_sibling(2)))
    return "FP8 inputs are read as the other family: OCP for FNUZ, or the reverse";
  if (!contains(kFp8Formats, &failure.out().format())) return std::nullopt;
  Outputs outputs = failure.outputs;
  Problem other = failure.problem;
  for (Output& each : outputs) {
    if (each.tensor.spec().name != "out") continue;
    as_sibling(2)(each.tensor);
    std::ranges::find(other.outputs, "out", &TensorSpec::name)->format = &each.tensor.format();
  }
  if (failure.is_right_for(other, outputs))
    return "the FP8 output is written as the other family: OCP for FNUZ, or the reverse";
  for (Tensor& input : other.inputs) as_sibling(2)(input);
  return failure.is_right_for(other, outputs)
             ? "all FP8 codes are taken as the other family: OCP for FNUZ, or the reverse"
             : Explanation();
}

Explanation other_format(const Failure& failure) {
  return first_fitting(failure, operands_of(failure),
                       {{"{} is read with E4M3 and E5M2 exchanged", as_sibling(1)}});
}

Explanation inputs_flushed(const Failure& failure) {
  return first_fitting(
      failure, operands_of(failure),
      {{"subnormal values of {} are read as zero", with_values([](const Tensor& old, int64_t i) {
          return old.format().has_zero && !old.format().is_integer() &&
                         std::fabs(old.value(i)) < power_of_two(old.format().min_exponent())
                     ? old.value(i) * 0
                     : old.value(i);
        })}});
}

Explanation nan_read_as_number(const Failure& failure) {
  if (!failure.signature().sums_along_k()) return std::nullopt;
  return first_fitting(
      failure, operands_of(failure),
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
  // Outputs that are all NaN fit any mistake that brings a NaN.
  if (std::ranges::all_of(std::views::iota(int64_t{0}, failure.out().size()),
                          [&](int64_t i) { return std::isnan(failure.out().value(i)); }))
    return std::nullopt;
  const auto spilling = [](int64_t word) {
    return with_bytes([=](const Tensor& old, int64_t i) {
      for (int64_t lower = i - (i % old.spec().columns() % word); lower < i; ++lower) {
        if (old.code(lower) >= 128) return kNan;
      }
      return old.value(i);
    });
  };
  return first_fitting(
      failure, scales_of(failure),
      {{"bytes of {} from 128 up are read as negative",
        with_bytes([](const Tensor& old, int64_t i) { return old.code(i) < 128 ? old.value(i) : 0; })},
       {"bytes of {} from 128 up are read as negative, but for NaN",
        with_bytes([](const Tensor& old, int64_t i) { return old.value(i) > 1 ? 0 : old.value(i); })},
       {"a byte of {} is sign-extended over those above it in a word of four", spilling(4)},
       {"a byte of {} is sign-extended over those above it in a word of eight", spilling(8)}});
}

// Scales in one order are read as if they were in another. Only whole tiles can be mistaken so.
Explanation wrong_layout(const Failure& failure) {
  std::vector<std::pair<std::string, Edit>> edits;
  for (const Layout layout : {Layout::tiled_128x4, Layout::shuffled_32x8}) {
    for (const bool is_read_so : {true, false}) {
      edits.emplace_back(fmt::format("{{}} is read as {}, and lies {}", is_read_so ? name_of(layout) : "rows",
                                     is_read_so ? "in rows" : fmt::format("as {}", name_of(layout))),
                         [=](Tensor& scales) {
                           TensorSpec spec = scales.spec();
                           spec.layout = layout;
                           if (!suits(layout, spec) || laid_out_bytes(spec) != std::ssize(scales.bytes()))
                             return;
                           Tensor other(spec);
                           std::ranges::copy(scales.bytes(), other.bytes().begin());
                           std::ranges::copy(
                               (is_read_so ? from_layout(spec, scales.bytes()) : laid_out(other, 0)).bytes(),
                               scales.bytes().begin());
                         });
    }
  }
  return first_fitting(failure, scales_of(failure), edits);
}

Explanation e8m0_shifted(const Failure& failure) {
  const auto shifting = [](bool lowest, bool highest) {
    return with_bytes([=](const Tensor& old, int64_t i) {
      if (highest && old.code(i) == 255) return kInfinity;
      return lowest && old.code(i) == 0 ? 0 : old.value(i);
    });
  };
  return first_fitting(failure, names_of(failure, {Purpose::operand, Purpose::scale}),
                       {{"byte 0x00 of {} is read as zero, not as 2^-127", shifting(true, false)},
                        {"byte 0xFF of {} is read as infinity, not as NaN", shifting(false, true)},
                        {"bytes of {} are shifted into an f32's exponent, so 0x00 is zero and 0xFF infinity",
                         shifting(true, true)}});
}

// Outputs that overflow would do so under any factor that is large enough.
bool only_overflows(const Failure& failure) {
  for (int64_t i = 0; i < failure.out().size(); ++i) {
    if (failure.is_wrong(i) && !std::isinf(failure.out().value(i))) return false;
  }
  return failure.verdict.wrong > 0 && failure.only_out_is_wrong;
}

Explanation input_dropped(const Failure& failure) {
  if (only_overflows(failure)) return std::nullopt;
  const Edit one = mapping([](double) { return 1.0; });
  for (const Names& factors : {scales_of(failure), factors_of(failure)}) {
    if (Explanation text = first_fitting(failure, factors, {{"{} is not applied", one}})) return text;
  }
  return failure.signature().sums_along_k()
             ? first_fitting(failure, names_of(failure, {Purpose::addend}),
                             {{"{} is not added", mapping([](double) { return 0.0; })}})
             : std::nullopt;
}

Explanation scale_inverted(const Failure& failure) {
  if (only_overflows(failure)) return std::nullopt;
  const std::vector<std::pair<std::string, Edit>> inverting{
      {"{} is applied as its reciprocal", mapping([](double value) { return 1 / value; })}};
  const Explanation text = first_fitting(failure, scales_of(failure), inverting);
  return text ? text : first_fitting(failure, factors_of(failure), inverting);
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
  return first_fitting(failure, scales_of(failure), edits);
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

// Each matrix is read as if it lay otherwise. `place` gives where an element would then be.
Edit laid_otherwise(
    const std::function<int64_t(int64_t row, int64_t column, const TensorSpec& spec)>& place) {
  return [=](Tensor& tensor) {
    const Tensor old = tensor;
    const TensorSpec& spec = old.spec();
    for (int64_t i = 0; i < old.size(); ++i) {
      const Position at = position_in(spec, i);
      const int64_t there = index_in(spec, {at.item, 0, 0}) + place(at.row, at.column, spec);
      if (there < old.size()) tensor.set_code(i, old.code(there));
    }
  };
}

int64_t place_if_transposed(int64_t row, int64_t column, const TensorSpec& spec) {
  return (column * spec.rows()) + row;
}

Explanation wrong_scale(const Failure& failure) {
  for (const auto& [from_end, axis] : {std::pair<size_t, const char*>{0, "block"}, {1, "row"}}) {
    if (Explanation text = slipped(failure, scales_of(failure), from_end, axis)) return text;
  }
  const std::vector<std::pair<std::string, Edit>> edits{
      {"{} is read transposed", laid_otherwise(place_if_transposed)},
      {"{} is read with a row stride that is one too short",
       laid_otherwise([](int64_t row, int64_t column, const TensorSpec& spec) {
         return (row * (spec.columns() - 1)) + column;
       })},
      {"only the first value of {} is used",
       laid_otherwise([](int64_t, int64_t, const TensorSpec&) { return 0; })}};
  return first_fitting(failure, scales_of(failure), edits);
}

Explanation operand_transposed(const Failure& failure) {
  if (!failure.signature().sums_along_k()) return std::nullopt;
  return first_fitting(failure, operands_of(failure),
                       {{"{} is read transposed", laid_otherwise(place_if_transposed)}});
}

Explanation wrong_addend(const Failure& failure) {
  if (!failure.signature().sums_along_k()) return std::nullopt;
  return slipped(failure, names_of(failure, {Purpose::addend}), 0, "column");
}

// Several together would fit any factor near their product.
Explanation scale_repeated(const Failure& failure) {
  Names fitting_alone = names_of(failure, {Purpose::scale, Purpose::factor});
  std::erase_if(fitting_alone, [&](const std::string& name) {
    return !fits_edit(failure, {name}, mapping([](double value) { return value * value; }));
  });
  return fitting_alone.empty() ? Explanation() : join(fitting_alone, " or ") + " is applied twice";
}

Explanation narrow_operands(const Failure& failure) {
  if (!find_operation(failure.problem.op).uses_accumulator && !failure.problem.attributes.contains("block"))
    return std::nullopt;
  std::vector<std::pair<std::string, Edit>> edits;
  for (const Format* format : {&kF16, &kBf16}) {
    for (const Overflow overflow : {Overflow::nonfinite, Overflow::saturate}) {
      const Edit edit = mapping([=](double value) {
        return decode(*format, rounded_code(value, {format, Rounding::nearest_even, overflow}));
      });
      edits.emplace_back(fmt::format("{{}} passes through {}", format->name), [=](Tensor& tensor) {
        if (tensor.format().bits() >= 16) edit(tensor);
      });
    }
  }
  return first_fitting(failure, operands_of(failure), edits);
}

Explanation wrong_batch_item(const Failure& failure) {
  const std::vector<std::pair<std::string, Edit>> first{{failure.signature().has_indices()
                                                             ? "{} is always that of the first group"
                                                             : "{} is always that of the first batch item",
                                                         moving(2, [](int64_t) { return 0; })}};
  for (const Names& names :
       {scales_of(failure), Names{"a", "scale_a"}, Names{"b", "scale_b"}, Names{"c"}, Names{"mask"}}) {
    if (Explanation text = first_fitting(failure, names, first)) return text;
  }
  return std::nullopt;
}

Explanation k_order(const Failure& failure) {
  std::vector<std::pair<std::string, Edit>> edits;
  for (int64_t run = 1; run <= 64; run *= 2)
    edits.emplace_back(fmt::format("neighbouring runs of {} element(s) of {{}} are exchanged", run),
                       moving(0, [=](int64_t at) { return at ^ run; }));
  // Packed formats keep the two halves of a block in the two halves of each byte, or the reverse.
  for (int64_t block = 4; block <= 128; block *= 2) {
    const int64_t half = block / 2;
    edits.emplace_back(
        fmt::format("the halves of each {} elements of {{}} are interleaved", block),
        moving(0, [=](int64_t at) { return (at / block * block) + (at % block / 2) + (at % 2 * half); }));
    edits.emplace_back(
        fmt::format("of each {} elements of {{}}, the even ones come first", block),
        moving(0, [=](int64_t at) { return (at / block * block) + (at % half * 2) + (at % block / half); }));
  }
  return first_fitting(failure, operands_of(failure), edits);
}

Explanation k_tail_dropped(const Failure& failure) {
  const int64_t depth =
      failure.signature().sums_along_k() ? failure.problem.inputs.front().spec().columns() : 0;
  int64_t tried = depth;
  for (int64_t tile = 2; tile <= std::max<int64_t>(depth, 256); tile *= 2) {
    const int64_t kept = depth / tile * tile;
    if (std::exchange(tried, kept) == kept) continue;
    if (fits_edit(failure, operands_of(failure), with_values([&](const Tensor& old, int64_t i) {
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

}  // namespace

Explanation never_promoted(const Failure& failure) {
  Declaration other = failure.declaration;
  if (other.sums == SumCheck::bit_exact) other.sums = SumCheck::bounded;
  if (std::exchange(other.accumulator->promote_every, 0) == 0 || !failure.is_right_under(other))
    return std::nullopt;
  return "the errors are those of a running sum that is never promoted to f32";
}

std::span<const Explainer> explainers_of_inputs(const Problem& /*problem*/) {
  static constexpr std::array<Explainer, 20> kExplainers{{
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
      {"wrong-scale", wrong_scale, Turn::search},
      {"wrong-layout", wrong_layout},
      {"operand-transposed", operand_transposed},
      {"wrong-addend", wrong_addend, Turn::search},
      {"scale-repeated", scale_repeated},
      {"narrow-operands", narrow_operands},
      {"wrong-batch-item", wrong_batch_item},
      {"k-order", k_order, Turn::search},
      {"k-tail-dropped", k_tail_dropped},
      {"other-scale-rule", other_scale_rule},
  }};
  return kExplainers;
}

}  // namespace fpconform
