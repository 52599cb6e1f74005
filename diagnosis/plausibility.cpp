#include "diagnosis/plausibility.h"

#include <cmath>

#include "framework/accumulator.h"
#include "framework/device_units.h"
#include "framework/error.h"
#include "framework/keys/attention.h"
#include "framework/keys/matmul.h"
#include "framework/presets.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

constexpr std::string_view kProcessor = "cpu";
// A unit that keeps fewer fraction bits takes only operands of 8 bits or fewer.
constexpr int kNarrowUnitBits = 16;
// A right kernel takes about a sixth of a sharp limit. One that takes less than this is declared too loosely.
constexpr double kLeastShare = 0.03;
// With fewer outputs, equal bits or a correlation may be chance.
constexpr int64_t kLeastOutputsCompared = 64;

Declaration with_setting(Declaration declaration, const KeyValue& setting) {
  declaration.set(setting.first, setting.second);
  return declaration;
}

// Additions in f32 or f16 need no matrix unit.
bool is_matrix_unit(const Accumulator& accumulator) { return accumulator.aligns(); }

bool is_narrow_unit(const Accumulator& accumulator) {
  return is_matrix_unit(accumulator) && accumulator.exact_bits() < kNarrowUnitBits;
}

bool takes(const Accumulator& accumulator, OperandKind operands) {
  const UnitDesign& design = accumulator.design;
  if (operands == OperandKind::wide) return false;
  if (design.engine == Engine::nvidia_fp4) return operands == OperandKind::fp4;
  if (operands != OperandKind::sixteen_bit) return true;
  // AMD's wide units have one name for all of their operands.
  return design.is_16_bit || design.engine == Engine::cdna3 || design.engine == Engine::rdna4;
}

bool can_take_probabilities(const Problem& problem, const Format& probabilities) {
  if (probabilities.bits() >= 16) return true;
  // The probabilities meet the values in the unit that has multiplied the queries by the keys.
  return operand_kind(problem) == OperandKind::fp8_attention &&
         &find_operation(problem.op).signature.operands_of(problem).back()->format() == &probabilities;
}

std::vector<const Tensor*> scales_in(const Problem& problem) {
  std::vector<const Tensor*> scales;
  for (const Tensor& input : problem.inputs) {
    if (find_operation(problem.op).signature.tensor(input.spec().name).purpose == Purpose::scale)
      scales.push_back(&input);
  }
  return scales;
}

// Returns true if rounding the operands to this format changes none of them.
bool holds_operands(const Format& format, const Problem& problem) {
  return scales_in(problem).empty() &&
         std::ranges::all_of(find_operation(problem.op).signature.operands_of(problem),
                             [&](const Tensor* each) {
                               return &each->format() == &format ||
                                      (each->format().bits() <= 8 && !each->format().is_codebook());
                             });
}

bool changes_scale_along_k(const Problem& problem) {
  return std::ranges::any_of(scales_in(problem),
                             [](const Tensor* each) { return each->spec().columns() > 1; });
}

std::string_view device_of(const Declaration& declared, std::string_view target) {
  return declared.device.empty() ? target : declared.device;
}

// A user who declares a GPU's unit for outputs in the processor's memory has copied them there.
bool ran_on_processor(const Declaration& declared, std::string_view target) {
  return device_of(declared, target) == kProcessor && !is_matrix_unit(*declared.accumulator);
}

bool is_on_device(const Accumulator& unit, OperandKind operands, const Declaration& declared,
                  std::string_view target) {
  const std::string_view device = device_of(declared, target);
  const std::optional<Accumulator> native = device_unit(device, operands);
  // A narrow unit that is declared tells the device too, since no device has two.
  if (!native)
    return !is_narrow_unit(unit) || !is_narrow_unit(*declared.accumulator) ||
           unit.name == declared.accumulator->name;
  // One wide unit stands for all those of its device, and only their bits tell them apart.
  if (declared.sums == SumCheck::bit_exact && !is_narrow_unit(unit)) return true;
  return unit.name == native->name ||
         unit.name == device_unit(device, OperandKind::sixteen_bit).value_or(*native).name;
}

// Returns the declaration that demands the bits of its unit's model, if there is one for this problem.
std::optional<Declaration> modelled(Declaration declaration, const Problem& problem) {
  const Operation& operation = find_operation(problem.op);
  const auto is_float = [](const Tensor* each) {
    return !each->format().is_integer() && !each->format().is_codebook();
  };
  // IEEE additions may come in any order, so the bits of one order show nothing.
  if (operation.compute_on_model == nullptr || !is_matrix_unit(*declaration.accumulator) ||
      !std::ranges::all_of(operation.signature.operands_of(problem), is_float))
    return std::nullopt;
  declaration.sums = SumCheck::bit_exact;
  try {
    check_declaration(declaration);
  } catch (const UsageError&) {
    return std::nullopt;
  }
  return declaration;
}

// A unit cuts each term toward zero, in whatever order it adds them. So its errors go with those of its
// model: by 0.2 or more even in another order, in splits, or beneath a rounding to bf16. Other errors do not.
bool errs_unlike_model(const Failure& failure, const Declaration& unit) {
  constexpr double kLeastCorrelation = 0.2;
  // Smaller errors of the model drown in the output's rounding, and their absence shows nothing.
  constexpr double kLeastVisibleShare = 0.3;
  // The model is slow, and two thousand outputs measure a correlation to within 0.05.
  Slice corner = crop({failure.problem}, {{AxisKind::batch, 1}, {AxisKind::m, 32}, {AxisKind::n, 64}});
  corner.problem.outputs.front().format = &kF32;
  if (!failure.budget.spend(costs_of(corner.problem, unit).slow_proof * 2)) return false;
  const Tensor model = output(compute_on_model(corner.problem, unit), "out").tensor;
  double count = 0;
  double along = 0;
  double error_squares = 0;
  double model_squares = 0;
  for (int64_t i = 0; i < model.size(); ++i) {
    const int64_t index = index_in(failure.out.spec(), position_in(model.spec(), i));
    // The bound takes the scales out, so that each output counts alike.
    const Expectation& due = failure.expected[index];
    const double error = (failure.out.value(index) - due.exact) / due.bound;
    const double modelled_error = (model.value(i) - due.exact) / due.bound;
    if (!std::isfinite(error + modelled_error)) continue;
    ++count;
    along += error * modelled_error;
    error_squares += error * error;
    model_squares += modelled_error * modelled_error;
  }
  if (count < kLeastOutputsCompared ||
      model_squares < kLeastVisibleShare * kLeastVisibleShare * error_squares)
    return false;
  // The margin is two standard deviations.
  return (along / std::sqrt(error_squares * model_squares)) + (2 / std::sqrt(count)) < kLeastCorrelation;
}

// Returns those keys of the setting, or of its preset, that change the declaration.
std::vector<std::string> keys_changed_by(const KeyValue& setting, const Declaration& declared) {
  std::vector<std::string> keys;
  const Properties before = without_idle_keys(declared).entries();
  for (const KeyValue& each :
       setting.first == "like" ? find_preset(setting.second).keys : Properties{setting}) {
    if (without_idle_keys(with_setting(declared, each)).entries() != before) keys.push_back(each.first);
  }
  return keys;
}

}  // namespace

Declaration without_idle_keys(Declaration declaration) {
  if (declaration.sums != SumCheck::bit_exact &&
      contains(std::array{ScaleOrder::a_first, ScaleOrder::b_first}, declaration.matmul->scale_order))
    declaration.matmul->scale_order = ScaleOrder::product;
  return declaration;
}

bool only_widens(const KeyValue& setting, const Declaration& declared) {
  constexpr std::array kWidening{"accumulator", "split_sums",    "products",
                                 "logits",      "probabilities", "probability_scale"};
  constexpr std::array kOfFormulas{"operands", "scale_order", "bias", "lse"};
  const std::vector<std::string> keys = keys_changed_by(setting, declared);
  return declared.sums != SumCheck::bit_exact && std::ranges::find_first_of(keys, kWidening) != keys.end() &&
         std::ranges::find_first_of(keys, kOfFormulas) == keys.end();
}

bool fits_kernel(const KeyValue& setting, const Problem& problem, const Declaration& declared,
                 std::string_view target) {
  if (!find_operation(problem.op).uses_accumulator) return true;
  const Declaration other = with_setting(declared, setting);
  // Splits are joined where the result is stored.
  if (other.matmul->split_sums != declared.matmul->split_sums &&
      other.matmul->split_sums != problem.out_encoding().format)
    return false;
  // A matrix unit does not round products. Code that does multiplies in the format of its operands.
  if (other.matmul->products != declared.matmul->products &&
      other.matmul->products != &problem.inputs.front().format() &&
      other.matmul->products != declared.matmul->operands)
    return false;
  if (other.attention->lse != declared.attention->lse &&
      find_operation(problem.op).signature.find_tensor("lse") == nullptr)
    return false;
  if (other.matmul->bias != declared.matmul->bias && problem.find_input("bias") == nullptr &&
      other.matmul->scale_order == declared.matmul->scale_order)
    return false;
  // Only kernels for 16-bit activations keep a sum in that format before they scale it.
  if (other.matmul->scale_order == ScaleOrder::after_rounding &&
      problem.inputs.front().format().bits() != 16 &&
      declared.matmul->scale_order != other.matmul->scale_order)
    return false;
  if (setting.first == "scale_order" && scales_in(problem).empty()) return false;
  if (other.matmul->operands != declared.matmul->operands && holds_operands(*other.matmul->operands, problem))
    return false;
  if (other.matmul->scale_order == ScaleOrder::ratio && declared.matmul->scale_order != ScaleOrder::ratio &&
      !changes_scale_along_k(problem))
    return false;
  if (other.attention->probabilities != declared.attention->probabilities &&
      !can_take_probabilities(problem, *other.attention->probabilities))
    return false;
  if (!is_matrix_unit(*other.accumulator) || other.accumulator->name == declared.accumulator->name)
    return true;
  const OperandKind operands =
      other.matmul->operands == &kF32 ? operand_kind(problem) : OperandKind::sixteen_bit;
  return takes(*other.accumulator, operands) && is_on_device(*other.accumulator, operands, declared, target);
}

bool is_coarse(const KeyValue& setting, const Declaration& declared) {
  const Declaration other = with_setting(declared, setting);
  return other.accumulator->format != declared.accumulator->format ||
         other.matmul->split_sums != declared.matmul->split_sums ||
         other.matmul->products != declared.matmul->products ||
         other.attention->probabilities->bits() < std::min(declared.attention->probabilities->bits(), 16);
}

bool names_other_unit(const KeyValue& setting, const Declaration& declared) {
  const Accumulator unit = *with_setting(declared, setting).accumulator;
  return is_matrix_unit(unit) && contains(keys_changed_by(setting, declared), "accumulator") &&
         (is_narrow_unit(unit) || only_widens(setting, declared));
}

void Plausibility::keep_matching_unit(Properties& candidates) {
  // A slice that is right has the bits of any unit that is exact enough.
  if (declared_.sums == SumCheck::bit_exact || failure_.narrowest_failing() != failure_.narrow()) return;
  const auto matching = std::ranges::find_if(candidates, [&](const KeyValue& each) {
    return each.first == "accumulator" && names_other_unit(each, declared_) && has_bits_of(each);
  });
  if (matching == candidates.end()) return;
  const Accumulator unit = *with_setting(declared_, *matching).accumulator;
  std::erase_if(candidates, [&](const KeyValue& each) {
    const Accumulator other = *with_setting(declared_, each).accumulator;
    return other.name != unit.name || other.promote_every != unit.promote_every;
  });
}

bool Plausibility::has_bits_of(const KeyValue& setting) {
  const Failure* const narrow = failure_.narrow();
  if (narrow == nullptr) return false;
  const std::optional<Declaration> other = modelled(with_setting(declared_, setting), narrow->problem);
  if (!other) return false;
  const auto [known, is_new] = has_bits_.try_emplace(other->entries());
  if (!is_new) return known->second;
  const std::optional<Verdict> verdict = narrow->budget.verdict_on(
      narrow->problem, narrow->outputs, *other, {.stops_at_first_wrong = true}, narrow->costs);
  known->second = verdict && !verdict->failed() && !verdict->is_weak();
  return known->second;
}

bool Plausibility::errors_look_like(const KeyValue& setting) {
  if (!find_operation(failure_.whole.problem.op).uses_accumulator || declared_.sums == SumCheck::bit_exact)
    return true;
  const Failure* const wide = failure_.wide();
  if (wide == nullptr) return true;
  // A NaN that a narrower format excuses is excused along with any other value.
  if (wide->verdict.shows(Symptom::unexpected_nan)) return setting.second == "any";
  if (!names_other_unit(setting, declared_)) return true;
  // Outputs may have been copied from a GPU, and then only the very bits of its unit show that.
  if (ran_on_processor(declared_, target_))
    return failure_.narrow()->out.size() >= kLeastOutputsCompared && has_bits_of(setting);
  const std::optional<Declaration> other = modelled(with_setting(declared_, setting), wide->problem);
  if (!other || !is_narrow_unit(*other->accumulator) ||
      other->accumulator->rounding != StepRounding::toward_zero)
    return true;
  const auto [known, is_new] = errs_unlike_.try_emplace(other->entries());
  if (is_new) known->second = errs_unlike_model(*wide, *other);
  return !known->second;
}

bool Plausibility::is_too_loose(const KeyValue& setting, std::optional<double> sharp_share) {
  return sharp_share && *sharp_share < kLeastShare && only_widens(setting, declared_) &&
         !(names_other_unit(setting, declared_) && has_bits_of(setting));
}

}  // namespace fpconform
