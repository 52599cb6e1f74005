// The known mistakes in reading the inputs. The outputs are then right for another problem. Since the checker
// judges that problem, these tests hold whatever order the kernel sums in.

#include <fmt/format.h>

#include <bitset>
#include <cmath>
#include <ranges>
#include <utility>

#include "diagnosis/causes/edits.h"
#include "framework/layout.h"
#include "framework/lists.h"
#include "operations/operation.h"
#include "references/numerics/rounding.h"

namespace fpconform::causes {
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

// Relabels an FP8 tensor. kFp8Formats is E4M3, E5M2 and then their FNUZ forms, so a flip of 1 in the index
// exchanges E4M3 and E5M2, and a flip of 2 exchanges the families.
Edit as_sibling(ptrdiff_t flip) {
  return [=](Tensor& tensor) {
    const auto* const found = std::ranges::find(kFp8Formats, &tensor.format());
    if (found != kFp8Formats.end())
      tensor = relabelled(tensor, *kFp8Formats[static_cast<size_t>((found - kFp8Formats.begin()) ^ flip)]);
  };
}

// Returns the formats of the same width that a kernel may take this one for: those with other special values
// or another bias, and for a format that few libraries have, the ones that they do have.
std::vector<const Format*> lookalikes_of(const Format& format) {
  if (&format == &kE4m3) return {find_format("e4m3ieee")};
  if (&format == &kMxInt8) return {&kI8};
  if (format.kind != FormatKind::floating || contains(kFloatFormats, &format)) return {};
  std::vector<const Format*> lookalikes;
  const auto add = [&](Specials specials, int bias) {
    const Format* const other =
        find_float_format({"", format.sign_bits, format.exponent_bits, format.fraction_bits, bias, specials});
    if (other != nullptr && other != &format) add_new(lookalikes, {other});
  };
  const int usual_bias = (1 << (format.exponent_bits - 1)) - 1;
  for (const int bias : {format.bias, usual_bias, usual_bias + 1, format.bias - 1, format.bias + 1}) {
    using enum Specials;
    for (const Specials specials : {format.specials, ieee, nan_at_all_ones, nan_at_negative_zero, none})
      add(specials, bias);
  }
  if (format.bits() == 8) add_new(lookalikes, {&kE4m3, &kE5m2});
  return lookalikes;
}

// Two formats may differ only in codes that a tensor does not hold, and then the other is not worth a
// verdict.
bool reads_alike(const Tensor& tensor, const Format& other) {
  std::bitset<256> seen;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (const Code code = tensor.code(i); code < seen.size()) {
      if (seen[code]) continue;
      seen[code] = true;
    }
    const double value = decode(other, tensor.code(i));
    if (value != tensor.value(i) && (!std::isnan(value) || !std::isnan(tensor.value(i)))) return false;
  }
  return true;
}

// Returns the sentence if the outputs are right once tensors of one format are taken for another.
Match taken_for(const Failure& failure, const Format& format, const Format& other) {
  const Edit relabel = [&](Tensor& tensor) {
    if (&tensor.format() == &format) tensor = relabelled(tensor, other);
  };
  const std::string instead = fmt::format("as {}, not as {}", other.name, format.name);
  Names inputs = names_of(failure, {Purpose::operand, Purpose::scale, Purpose::addend});
  std::erase_if(inputs, [&](const std::string& name) {
    const Tensor* const input = failure.problem.find_input(name);
    return input == nullptr || &input->format() != &format || reads_alike(*input, other);
  });
  if (Match match = first_fitting(failure, inputs, {{"{} is read " + instead, relabel}})) return match;
  if (&failure.out.format() != &format) return std::nullopt;
  // An E4M3 that saturates at 240 has more likely taken the limit of FNUZ, which other causes name.
  if (&format == &kE4m3 && failure.problem.out_encoding().overflow == Overflow::saturate) return std::nullopt;
  Outputs outputs = failure.outputs;
  Problem problem = failure.problem;
  relabel(output(outputs, "out").tensor);
  std::ranges::find(problem.outputs, "out", &TensorSpec::name)->format = &other;
  if (failure.is_right_for(problem, outputs)) return "out is written " + instead;
  std::ranges::for_each(problem.inputs, relabel);
  return !inputs.empty() && failure.is_right_for(problem, outputs) ? "all codes are taken " + instead
                                                                   : Match();
}

// This is with_values for E8M0 tensors, and leaves all others alone.
template <class ValueAt>
Edit with_bytes(ValueAt value) {
  return [edit = with_values(value)](Tensor& tensor) {
    if (&tensor.format() == &kE8m0) edit(tensor);
  };
}

// Outputs that overflow would do so under any factor that is large enough.
bool only_overflows(const Failure& failure) {
  return failure.verdict.wrong > 0 && failure.only_out_is_wrong &&
         failure.each_wrong([&](int64_t i) { return std::isinf(failure.out.value(i)); });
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

}  // namespace

Match other_fp8_family(const Failure& failure) {
  const Names inputs = names_of(failure, {Purpose::operand, Purpose::addend});
  if (fits_edit(failure, inputs, as_sibling(2)))
    return "FP8 inputs are read as the other family: OCP for FNUZ, or the reverse";
  if (!contains(kFp8Formats, &failure.out.format())) return std::nullopt;
  Outputs outputs = failure.outputs;
  Problem other = failure.problem;
  Tensor& out = output(outputs, "out").tensor;
  as_sibling(2)(out);
  std::ranges::find(other.outputs, "out", &TensorSpec::name)->format = &out.format();
  if (failure.is_right_for(other, outputs))
    return "the FP8 output is written as the other family: OCP for FNUZ, or the reverse";
  for (Tensor& input : other.inputs) as_sibling(2)(input);
  return failure.is_right_for(other, outputs)
             ? "all FP8 codes are taken as the other family: OCP for FNUZ, or the reverse"
             : Match();
}

Match other_format(const Failure& failure) {
  if (Match match = first_fitting(failure, operands_of(failure),
                                  {{"{} is read with E4M3 and E5M2 exchanged", as_sibling(1)}}))
    return match;
  // Any overflow would look like a format in which the large codes are not finite.
  if (failure.verdict.wrong == failure.out.size() &&
      failure.each_wrong([&](int64_t i) { return std::isinf(failure.out.value(i)); }))
    return std::nullopt;
  std::vector formats{&failure.out.format()};
  for (const Tensor& input : failure.problem.inputs) add_new(formats, {&input.format()});
  for (const Format* format : formats) {
    for (const Format* other : lookalikes_of(*format)) {
      if (Match match = taken_for(failure, *format, *other)) return match;
    }
  }
  return std::nullopt;
}

Match inputs_flushed(const Failure& failure) {
  return first_fitting(
      failure, operands_of(failure),
      {{"subnormal values of {} are read as zero", with_values([](const Tensor& old, int64_t i) {
          return old.format().has_zero && !old.format().is_integer() &&
                         std::fabs(old.value(i)) < power_of_two(old.format().min_exponent())
                     ? old.value(i) * 0
                     : old.value(i);
        })}});
}

Match nan_read_as_number(const Failure& failure) {
  return first_fitting(
      failure, operands_of(failure),
      {{"a NaN in {} is decoded like any other code", with_values([](const Tensor& old, int64_t i) {
          if (const double value = old.value(i); !std::isnan(value)) return value;
          const double plain = magnitude_value(old.format(), old.code(i) & old.format().magnitude_mask());
          return (old.code(i) & old.format().sign_mask()) != 0 ? -plain : plain;
        })}});
}

Match scale_sign_extended(const Failure& failure) {
  // Outputs that are all NaN fit any mistake that brings a NaN.
  if (std::ranges::all_of(std::views::iota(int64_t{0}, failure.out.size()),
                          [&](int64_t i) { return std::isnan(failure.out.value(i)); }))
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
Match wrong_layout(const Failure& failure) {
  Variants edits;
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

Match e8m0_shifted(const Failure& failure) {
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

// An input is dropped if the outputs are right for the value at which it has no effect.
Match input_dropped(const Failure& failure) {
  if (only_overflows(failure)) return std::nullopt;
  const Names addends =
      sums_along_k(failure.problem) ? names_of(failure, {Purpose::addend}) : Names{"residual"};
  // The sink is finite, since with -Inf a sequence without keys would have no right output.
  const std::array<std::tuple<Names, double, const char*>, 5> inputs{
      {{{"softcap"}, 0, "{} is not applied"},
       {{"sinks"}, -1e4, "{} are not applied"},
       {scales_of(failure), 1, "{} is not applied"},
       {factors_of(failure), 1, "{} is not applied"},
       {addends, 0, "{} is not added"}}};
  for (const auto& [names, neutral, text] : inputs) {
    if (Match match = first_fitting(failure, names, {{text, filled_with(neutral)}})) return match;
  }
  return std::nullopt;
}

Match scale_inverted(const Failure& failure) {
  if (only_overflows(failure)) return std::nullopt;
  const Variants inverting{
      {"{} is applied as its reciprocal", mapping([](double value) { return 1 / value; })}};
  const Match text = first_fitting(failure, scales_of(failure), inverting);
  return text ? text : first_fitting(failure, factors_of(failure), inverting);
}

Match narrow_scales(const Failure& failure) {
  Variants edits;
  for (const Format* format : {&kBf16, &kF16}) {
    for (const Rounding rounding : {Rounding::nearest_even, Rounding::toward_zero}) {
      edits.emplace_back(fmt::format("{{}} is held in {}", format->name), mapping([=](double value) {
                           return decode(*format, rounded_code(value, {format, rounding}));
                         }));
    }
  }
  return first_fitting(failure, scales_of(failure), edits);
}

Match epilogue_order(const Failure& failure) {
  const auto times = [](double factor) { return mapping([=](double value) { return value * factor; }); };
  if (const Tensor* alpha = failure.problem.find_input("alpha")) {
    if (Match text =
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
      if (name == "scale_out") filled_with(1)(input);
      if (contains(Names{"alpha", "c", "bias"}, name) && !contains(late, name))
        times(scale_out->value(0))(input);
    }
    if (failure.is_right_for(other)) return fmt::format("{} is added after scale_out", join(late, " and "));
  }
  return std::nullopt;
}

Match wrong_scale(const Failure& failure) {
  // The scale and the zero point of another group come together.
  if ((failure.problem.find_input("zero_b") != nullptr ||
       failure.problem.find_input("offset_b") != nullptr) &&
      fits_edit(failure, {"scale_b", "zero_b", "offset_b"}, moving(0, [](int64_t) { return 0; })))
    return "each row of b has the scale and zero point of its first group";
  for (const auto& [from_end, axis] : {std::pair<size_t, const char*>{0, "block"}, {1, "row"}}) {
    if (Match text = slipped(failure, scales_of(failure), from_end, axis)) return text;
  }
  const Variants edits{{"{} is read transposed", laid_otherwise(place_if_transposed)},
                       {"{} is read with a row stride that is one too short",
                        laid_otherwise([](int64_t row, int64_t column, const TensorSpec& spec) {
                          return (row * (spec.columns() - 1)) + column;
                        })},
                       {"only the first value of {} is used",
                        laid_otherwise([](int64_t, int64_t, const TensorSpec&) { return 0; })}};
  return first_fitting(failure, scales_of(failure), edits);
}

Match operand_transposed(const Failure& failure) {
  return first_fitting(failure, operands_of(failure),
                       {{"{} is read transposed", laid_otherwise(place_if_transposed)}});
}

Match wrong_addend(const Failure& failure) {
  return slipped(failure, names_of(failure, {Purpose::addend}), 0, "column");
}

// Only one tensor at a time is tried, since several together would fit any factor near their product.
Match scale_repeated(const Failure& failure) {
  Names fitting_alone = names_of(failure, {Purpose::scale, Purpose::factor});
  std::erase_if(fitting_alone, [&](const std::string& name) {
    return !fits_edit(failure, {name}, mapping([](double value) { return value * value; }));
  });
  return fitting_alone.empty() ? Match() : join(fitting_alone, " or ") + " is applied twice";
}

Match narrow_operands(const Failure& failure) {
  if (!find_operation(failure.problem.op).uses_accumulator && !failure.problem.attributes.contains("block"))
    return std::nullopt;
  // A few elements can have the same codes either way, and then only their maximum is known to be rounded.
  if (narrow_maximum(failure)) return std::nullopt;
  Variants edits;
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

Match wrong_batch_item(const Failure& failure) {
  const Variants first{{failure.signature().has_indices() ? "{} is always that of the first group"
                                                          : "{} is always that of the first batch item",
                        moving(2, [](int64_t) { return 0; })}};
  for (const Names& names :
       {scales_of(failure), Names{"a", "scale_a"}, Names{"b", "scale_b"}, Names{"c"}, Names{"mask"}}) {
    if (Match text = first_fitting(failure, names, first)) return text;
  }
  return std::nullopt;
}

Match k_order(const Failure& failure) {
  Variants edits;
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

Match k_tail_dropped(const Failure& failure) {
  const int64_t depth = failure.problem.inputs.front().spec().columns();
  for (const int64_t end : early_ends(depth)) {
    const Edit edit =
        with_values([&](const Tensor& old, int64_t i) { return i % depth < end ? old.value(i) : 0; });
    if (fits_edit(failure, operands_of(failure), edit))
      return fmt::format("the last {} of {} K positions are dropped", depth - end, depth);
  }
  return std::nullopt;
}

}  // namespace fpconform::causes
