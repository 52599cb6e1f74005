#include "engine/verify/replayed.h"

#include <fmt/format.h>

#include "engine/folding.h"
#include "engine/verify/weakness.h"
#include "framework/error.h"
#include "framework/keys/matmul.h"

namespace fpconform {
namespace {

// Replays follow these keys and the accumulator's. The others describe what a reference spells out itself.
constexpr std::array kReplayedKeys{"accumulator",       "like",          "intermediate", "function_ulps",
                                   "tanh_ulps",         "division_ulps", "operands",     "products",
                                   "split_sums",        "splits",        "logits",       "probabilities",
                                   "probability_scale", "masked_row",    "must_catch"};

}  // namespace

LoneCall call_with_reference(const Properties& settings, const Syntax& syntax) {
  LoneCall call(settings, syntax);
  if (!call.other_settings().empty()) {
    throw UsageError(call.other_settings().front().first +
                     " has no meaning beside a reference, which has its own inputs");
  }
  const Declaration& declared = call.backend().declaration;
  if (declared.sums != SumCheck::bounded) {
    throw UsageError(
        fmt::format("{} sums need one of fpconform's own operations: a reference has no proven bound",
                    name_of(declared.sums)));
  }
  if (declared.matmul->activations.format != nullptr)
    throw UsageError("activations has no meaning beside a reference: quantize them in the reference");
  return call;
}

Result result_of_replays(ReplayedCall& replayed, const LoneCall& call) {
  const Declaration& declared = call.backend().declaration;
  Result result{.id = "reference",
                .target = call.backend().target,
                .checks = {"values"},
                .verdict = replayed.verdict(),
                .digest = digest_of(replayed.got()).text()};
  Verdict& verdict = result.verdict;
  note_trivial_outputs(replayed.got(), result);
  verdict.demand_strength(declared.must_catch);
  result.status = status_of(verdict);
  if (result.status == Status::weak) result.reason = verdict.weakness();
  result.assumptions.push_back(
      replayed.replays() == 0
          ? "proven: no step of the reference can err, so each output has one right value"
          : fmt::format("statistical: the limits come from {} replays of the reference", replayed.replays()));
  std::vector<std::string> unused;
  for (const auto& [key, value] : declared.users_keys) {
    if (!key.starts_with("accumulator.") && !contains(kReplayedKeys, key)) unused.push_back(key);
  }
  if (!unused.empty())
    verdict.notes.push_back("a reference says that itself, so these keys were not applied: " +
                            join(unused, ", "));
  return result;
}

}  // namespace fpconform
