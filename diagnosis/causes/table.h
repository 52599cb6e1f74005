#pragma once

// The table of all causes that diagnosis can name. docs/diagnosis.md describes them to users.
//
// A cause is found in one of three ways. It is observed when the kernel runs, or it is a known mistake whose
// test in this folder predicts every output, or a fit in measure/ estimates its parameters from the errors.
// The rest of diagnosis treats a cause by the traits in its row, and never by its id.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

class Failure;

// A test returns the sentence for the report if its mistake reproduces the outputs, and otherwise nothing.
using Match = std::optional<std::string>;
using MistakeTest = Match(const Failure& failure);
using ProblemFilter = bool(const Problem& problem);

using CauseTraits = uint32_t;
// The test tries dozens of rare variants, so it gets its share of the budget after the common mistakes.
inline constexpr CauseTraits kManyVariants = 1U << 0U;
// The test would match many other mistakes too, so it runs only if no other test matches.
inline constexpr CauseTraits kLastResort = 1U << 1U;
// The test asks the checker about a changed problem. It can therefore explain a failure of the sharp tests,
// or the outputs of one zone alone.
inline constexpr CauseTraits kAsksChecker = 1U << 2U;
// The cause biases every output, as the sharp tests have found, so no further test is worth their cost.
inline constexpr CauseTraits kSettlesSharpFailure = 1U << 3U;
// The test holds under stochastic rounding too. The others suppose that an output has one right value.
inline constexpr CauseTraits kHoldsWithDraws = 1U << 4U;
// The cause says only that the errors are as large as a looser declaration allows.
inline constexpr CauseTraits kBySize = 1U << 5U;
// Terms of the sums are left out or counted wrongly, which advice of a wider bound would hide.
inline constexpr CauseTraits kMiscountsTerms = 1U << 6U;
// The fit has a parameter for each row, column or block, so it also fits many a more specific mistake.
inline constexpr CauseTraits kFlexible = 1U << 7U;
// Any other cause that fits the same outputs says more, and is named in place of this one.
inline constexpr CauseTraits kYields = 1U << 8U;
// The symptom can be an illusion: outputs that are computed from padding may equal the fillers by chance.
inline constexpr CauseTraits kMayBeStrides = 1U << 9U;
// The symptom would not account for values that are wrong, so it is the cause only if none is.
inline constexpr CauseTraits kNeedsRightValues = 1U << 10U;
// These three steps are left out where a further launch would prove nothing, or would cost a timeout.
inline constexpr CauseTraits kNoReproducer = 1U << 11U;
inline constexpr CauseTraits kNoOnsets = 1U << 12U;
inline constexpr CauseTraits kNoAdvice = 1U << 13U;
// The test only sees that the wrong outputs have an intermediate far from 1. Where the kernel can be
// launched, it must also be about right once the inputs are near 1.
inline constexpr CauseTraits kOfRange = 1U << 14U;
// Exception flags depend on a result's operands, and not on the shape of the problem.
inline constexpr CauseTraits kOfFlags = kNeedsRightValues | kNoOnsets;

struct CauseRow {
  std::string_view id;
  CauseTraits traits = 0;
  MistakeTest* test = nullptr;       // It is null unless the cause is a known mistake.
  ProblemFilter* applies = nullptr;  // It picks the problems on which the test runs.
  std::string_view text;             // An observed cause always has this sentence.
  std::optional<Symptom> symptom;    // A verdict with this symptom shows the cause by itself.
};

namespace causes {

ProblemFilter always, has_exact_cases, has_indices, has_integers, sums_along_k, is_convert, is_elementwise,
    is_fused, is_matmul, is_attention, is_matmul_or_attention, has_softmax;

// Each declaration has the tests of one file.
MistakeTest reads_outside, wrong_expert, wrong_group_bounds, empty_group, wrong_routing, wrong_length,
    wrong_page, wrong_window, other_logarithm;
MistakeTest nan_lost, rounds_twice, other_rounding, subnormals_misrounded, outputs_flushed,
    other_overflow_rule, overflows_early, clamps_early, zero_sign, negative_zero_is_nan;
MistakeTest low_bits_ignored, high_bits_ignored, infinity_rounded;
MistakeTest maximum_of_some, narrow_maximum, zero_scale, other_scale_rule, wrong_epsilon, wrong_weight,
    wrong_halves, other_fused_roundings;
MistakeTest int16_saturation, sums_through_f32, wrong_zero_point, other_signedness;
MistakeTest other_fp8_family, other_format, inputs_flushed, nan_read_as_number, scale_sign_extended,
    e8m0_shifted, input_dropped, scale_inverted, narrow_scales, epilogue_order, wrong_scale, wrong_layout,
    operand_transposed, wrong_addend, scale_repeated, narrow_operands, wrong_batch_item, k_order,
    k_tail_dropped;
MistakeTest other_function, product_rounded, narrow_intermediate;
MistakeTest unit_parameter, narrow_accumulator, wrong_codebook_entry, weights_rounded, quantized_activations;
MistakeTest key_tail_dropped, narrow_probabilities, probabilities_underflow;
MistakeTest f16_overflow, softmax_range, narrow_logits;

constexpr CauseRow observed(std::string_view id, std::optional<Symptom> symptom, std::string_view text,
                            CauseTraits traits = 0) {
  return {.id = id, .traits = traits, .text = text, .symptom = symptom};
}

constexpr CauseRow mistake(std::string_view id, MistakeTest* test, ProblemFilter* applies,
                           CauseTraits traits = 0) {
  return {id, traits, test, applies};
}

// Of several symptoms the first names the cause, and the budget reaches the tests in this order.
inline constexpr auto kTable = std::to_array<CauseRow>({
    observed("crash", Symptom::crash, "the kernel's process dies", kNoReproducer),
    observed("hang", Symptom::timeout, "the kernel does not return", kNoReproducer | kNoOnsets),
    observed("error", Symptom::error, "the backend reports an error", kNoReproducer),
    observed("stray-write", Symptom::out_of_bounds_write, "the kernel writes outside its outputs"),
    observed("input-changed", Symptom::input_changed, "the kernel writes to an input"),
    observed("unwritten", Symptom::unwritten, "the kernel leaves outputs unwritten", kMayBeStrides),
    observed("seed-ignored", Symptom::seed_ignored, "another seed gives the same draws", kNoReproducer),
    observed("biased-draws", Symptom::biased, "the draws do not follow the discarded fraction",
             kNeedsRightValues | kNoReproducer),
    observed("too-weak", Symptom::too_weak,
             "no output is known to be wrong, but the verdict proves less than is demanded",
             kNoReproducer | kNoOnsets),
    observed("invalid-flag", Symptom::invalid_flag, "the invalid flag is wrong", kOfFlags),
    observed("divide-by-zero-flag", Symptom::divide_by_zero_flag, "the divide-by-zero flag is wrong",
             kOfFlags),
    observed("overflow-flag", Symptom::overflow_flag, "the overflow flag is wrong", kOfFlags),
    observed("inexact-flag", Symptom::inexact_flag, "the inexact flag is wrong", kOfFlags),
    observed("underflow-flag", Symptom::underflow_flag, "the underflow flag is wrong", kOfFlags),
    observed("wrong-flags", Symptom::wrong_flags, "the output flags holds more than the five flags",
             kOfFlags),
    observed("race", {}, "the same launch on the same memory gives different outputs",
             kNoReproducer | kNoOnsets),
    observed("strides", {},
             "it is right once the rows have no padding: a stride is ignored, or padding is read"),
    observed("reads-stale-memory", {},
             "the outputs depend on what lies beside the inputs, or in the output beforehand"),
    observed("earlier-call", {},
             "it is wrong after another call, and right when it is repeated: something of that call is kept",
             kNoReproducer | kNoOnsets | kNoAdvice),
    observed("needs-size", {},
             "the same rows and columns are right as a small problem of their own: the fault lies in tiling, "
             "batching or offsets, or is a race",
             kNoReproducer),
    observed("unexamined", {}, "the run has too many failures to examine them all: rerun this one alone",
             kNoReproducer | kNoOnsets | kNoAdvice),

    // Mistakes in indices come first, since the other tests have far larger tensors to change.
    mistake("reads-outside", reads_outside, has_indices),
    mistake("wrong-expert", wrong_expert, has_indices),
    mistake("wrong-group-bounds", wrong_group_bounds, has_indices),
    mistake("empty-group", empty_group, has_indices),
    mistake("wrong-routing", wrong_routing, has_indices),
    mistake("wrong-length", wrong_length, has_indices),
    mistake("wrong-page", wrong_page, has_indices),
    mistake("wrong-window", wrong_window, has_indices),
    mistake("other-logarithm", other_logarithm, has_indices),
    mistake("unit-parameter", unit_parameter, is_matmul),
    mistake("nan-lost", nan_lost, always, kHoldsWithDraws),
    mistake("rounds-twice", rounds_twice, has_exact_cases),
    mistake("other-rounding", other_rounding, always, kAsksChecker | kSettlesSharpFailure),
    mistake("subnormals-misrounded", subnormals_misrounded, has_exact_cases),
    mistake("outputs-flushed", outputs_flushed, has_exact_cases, kHoldsWithDraws),
    mistake("other-overflow-rule", other_overflow_rule, has_exact_cases),
    mistake("overflows-early", overflows_early, has_exact_cases),
    mistake("clamps-early", clamps_early, always),
    mistake("zero-sign", zero_sign, has_exact_cases, kHoldsWithDraws),
    mistake("negative-zero-is-nan", negative_zero_is_nan, has_exact_cases),
    mistake("low-bits-ignored", low_bits_ignored, is_convert),
    mistake("high-bits-ignored", high_bits_ignored, is_convert),
    mistake("infinity-rounded", infinity_rounded, is_convert),
    mistake("maximum-of-some", maximum_of_some, always),
    mistake("narrow-maximum", narrow_maximum, always),
    mistake("zero-scale", zero_scale, always),
    mistake("other-scale-rule", other_scale_rule, always, kAsksChecker),
    mistake("wrong-epsilon", wrong_epsilon, is_fused),
    mistake("wrong-weight", wrong_weight, is_fused, kManyVariants),
    mistake("wrong-halves", wrong_halves, is_fused),
    mistake("other-fused-roundings", other_fused_roundings, is_fused),
    mistake("int16-saturation", int16_saturation, has_integers),
    mistake("sums-through-f32", sums_through_f32, has_integers),
    mistake("wrong-zero-point", wrong_zero_point, has_integers, kManyVariants),
    mistake("other-signedness", other_signedness, has_integers),
    mistake("key-tail-dropped", key_tail_dropped, is_attention, kAsksChecker | kMiscountsTerms),
    mistake("other-fp8-family", other_fp8_family, always, kAsksChecker),
    mistake("other-format", other_format, always, kAsksChecker),
    mistake("inputs-flushed", inputs_flushed, always, kAsksChecker),
    mistake("nan-read-as-number", nan_read_as_number, sums_along_k, kAsksChecker),
    mistake("scale-sign-extended", scale_sign_extended, always, kAsksChecker),
    mistake("e8m0-shifted", e8m0_shifted, always, kAsksChecker),
    mistake("input-dropped", input_dropped, always, kAsksChecker),
    mistake("scale-inverted", scale_inverted, always, kAsksChecker),
    mistake("narrow-scales", narrow_scales, always, kAsksChecker),
    mistake("epilogue-order", epilogue_order, always, kAsksChecker),
    mistake("wrong-scale", wrong_scale, always, kAsksChecker | kManyVariants),
    mistake("wrong-layout", wrong_layout, always, kAsksChecker),
    mistake("operand-transposed", operand_transposed, sums_along_k, kAsksChecker),
    mistake("wrong-addend", wrong_addend, sums_along_k, kAsksChecker | kManyVariants),
    mistake("scale-repeated", scale_repeated, always, kAsksChecker),
    mistake("narrow-operands", narrow_operands, always, kAsksChecker),
    mistake("wrong-batch-item", wrong_batch_item, always, kAsksChecker),
    mistake("k-order", k_order, always, kAsksChecker | kManyVariants),
    mistake("k-tail-dropped", k_tail_dropped, sums_along_k, kAsksChecker | kMiscountsTerms),
    // Advice that passes can name it too, whichever step is rounded.
    mistake("narrow-logits", narrow_logits, has_softmax, kAsksChecker | kBySize),
    mistake("softmax-range", softmax_range, has_softmax, kOfRange),
    mistake("f16-overflow", f16_overflow, always, kOfRange | kYields),
    mistake("other-function", other_function, is_elementwise),
    mistake("product-rounded", product_rounded, is_elementwise),
    mistake("narrow-intermediate", narrow_intermediate, is_elementwise, kLastResort | kBySize),
    // Exact ties leave so many codes open that small errors of any kind fit, so a plainer cause goes first.
    mistake("quantized-activations", quantized_activations, sums_along_k,
            kAsksChecker | kLastResort | kYields),
    mistake("narrow-accumulator", narrow_accumulator, is_matmul_or_attention,
            kAsksChecker | kLastResort | kBySize),
    mistake("wrong-codebook-entry", wrong_codebook_entry, is_matmul, kLastResort),
    mistake("weights-rounded", weights_rounded, is_matmul),
    mistake("narrow-probabilities", narrow_probabilities, is_attention, kAsksChecker | kLastResort | kBySize),
    mistake("probabilities-underflow", probabilities_underflow, is_attention,
            kAsksChecker | kLastResort | kBySize),

    // Only the advice that passes can name this.
    {"narrow-products", kBySize},

    // The fits in measure/ find the rest.
    {"all-zero"},
    {"zeros"},
    {"constant"},
    {"off-by-factor"},
    {"scale-off-by-factor"},
    {"offset"},
    {"wrong-factors", kFlexible},
    {"wrong-offsets", kFlexible},
    {"misplaced"},
    {"k-terms-dropped", kMiscountsTerms},
    {"k-terms-weighted", kMiscountsTerms},
    {"k-overrun", kMiscountsTerms},
    {"addend-weighted"},
    {"wrong-mask", kMiscountsTerms},
    {"wrong-kv-head"},
    {"keys-dropped", kMiscountsTerms},
    {"keys-repeated"},
    {"keys-padded"},
    {"key-block-weights", kFlexible | kYields},
    {"logit-scale"},
    {"depth-tail-dropped"},
});

}  // namespace causes

// A reference to one row of the table. An id that the table lacks does not compile.
class CauseId {
 public:
  consteval CauseId(const char* id) {
    while (causes::kTable.at(index_).id != id) ++index_;
  }
  explicit CauseId(const CauseRow& row) : index_(static_cast<size_t>(&row - causes::kTable.data())) {}

  const CauseRow& row() const { return causes::kTable[index_]; }
  bool has(CauseTraits traits) const { return (row().traits & traits) != 0; }

  bool operator==(const CauseId&) const = default;
  bool operator<(const CauseId& other) const { return row().id < other.row().id; }

 private:
  size_t index_ = 0;
};

}  // namespace fpconform
