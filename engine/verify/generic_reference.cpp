#include "engine/verify/generic_reference.h"

#include "engine/verify/replayed.h"
#include "framework/accumulator.h"
#include "framework/error.h"

namespace fpconform {
namespace {

// The keys that allow the least come first.
Properties looser_keys(const NumberTrial& trial) {
  Properties keys{{"division_ulps", "16"}, {"tanh_ulps", "8192"}};
  if (trial.has_used_unit()) {
    keys.insert(keys.end(), {{"accumulator", "ampere"}, {"operands", "f16"}, {"operands", "bf16"}});
    for (const char* unit : {"blackwell-fp8", "hopper-fp8:128", "hopper-fp8"})
      keys.emplace_back("accumulator", unit);
  }
  keys.insert(keys.end(), {{"intermediate", "f16"}, {"intermediate", "bf16"}});
  return keys;
}

// Returns nothing if the user's own settings contradict the key.
std::optional<LoneCall> call_with_key(Properties settings, const std::string& key, const std::string& value) {
  settings.emplace_back(key == "accumulator" ? key : "declare." + key, value);
  try {
    return call_with_reference(settings, {});
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

Properties keys_that_pass(const Properties& keys, const Outputs& got, const NumberReference& reference,
                          const Properties& settings) {
  Properties passing;
  for (const auto& [key, value] : keys) {
    const std::optional<LoneCall> call = call_with_key(settings, key, value);
    if (!call) continue;
    NumberTrial trial(got, reference, call->backend().declaration, NumberTrial::Turns::left_out);
    if (trial.call().verdict().failed() || trial.call().verdict().is_weak()) continue;
    passing.emplace_back(key, value);
    // A coarse tanh errs about as much as a rounding to f16, so the user is told of both.
    if (key != "tanh_ulps") break;
  }
  return passing;
}

}  // namespace

LoneCall call_with_generic_reference(const Properties& settings, const Syntax& syntax) {
  LoneCall call = call_with_reference(settings, syntax);
  for (const std::string key : {"logits", "probabilities"}) {
    if (call.backend().declaration.value_of(key) != "f32")
      throw UsageError(key + " has no meaning beside a C++ reference: say it there, with may_round or cast");
  }
  return call;
}

Result result_of_generic_reference(const Outputs& got, const NumberReference& reference, const LoneCall& call,
                                   const Properties& settings) {
  const Declaration& declaration = call.backend().declaration;
  NumberTrial trial(got, reference, declaration, NumberTrial::Turns::taken);
  Result result = result_of_replays(trial.call(), call);
  if (!result.verdict.failed()) return result;
  std::vector<std::string>& notes = result.verdict.notes;
  if (trial.has_open_choices()) {
    notes.emplace_back(
        "errors leave some of the reference's comparisons open, and the other ways that were tried do not "
        "explain the outputs");
  }
  if (declaration.accumulator->aligns() && !trial.has_used_unit())
    notes.emplace_back("only dot runs on the declared unit, and the reference does not call it");
  if (trial.call().replays() > 0)
    result.passes_with = keys_that_pass(looser_keys(trial), got, reference, settings);
  return result;
}

}  // namespace fpconform
