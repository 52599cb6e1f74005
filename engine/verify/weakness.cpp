#include "engine/verify/weakness.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "framework/accumulator.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

constexpr const char* kTrivialOutputs = "every output is zero or not finite, which proves nothing";

bool is_trivial(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.value(i) != 0 && std::isfinite(tensor.value(i))) return false;
  }
  return true;
}

struct Tightening {
  std::string text;
  Declaration declaration;
};

// Each takes back one thing that the declaration grants.
std::vector<Tightening> tightenings_of(const Declaration& declared, bool has_sums) {
  std::vector<Tightening> all;
  const auto add = [&](std::string text, const std::string& key, const std::string& value) {
    all.push_back({std::move(text), declared});
    all.back().declaration.set(key, value);
  };
  if (has_sums && declared.sums == SumCheck::worst_case)
    add("drop worst_case, which turns the sharp tests off", "sums", "bounded");
  if (declared.sums == SumCheck::bit_exact) add("drop the demand for bit-exact sums", "sums", "bounded");
  const Accumulator& unit = *declared.accumulator;
  if (has_sums && declared.sums != SumCheck::bit_exact && unit.exact_bits() < kF32.fraction_bits) {
    const std::string loss = fmt::format("the accumulator {} keeps {} bits", unit.name, unit.exact_bits());
    if (unit.promote_every == 0) {
      add(loss +
              ": if the kernel moves its sum to f32 every 128 terms, declare accumulator.promote_every=128",
          "accumulator.promote_every", "128");
    }
    add(loss + ": if the kernel adds in f32, declare accumulator=fp32", "accumulator", "fp32");
  }
  const Declaration usual;
  for (const char* key : {"split_sums", "operands", "products", "logits", "probabilities", "intermediate"}) {
    if (const std::string format = declared.value_of(key); format != usual.value_of(key))
      add(fmt::format("drop {}={}, if the kernel does not round there", key, format), key,
          usual.value_of(key));
  }
  for (const char* key : {"function_ulps", "tanh_ulps", "division_ulps"}) {
    if (const int ulps = std::stoi(declared.value_of(key)); ulps > std::stoi(usual.value_of(key)))
      add(fmt::format("declare less than {}={}", key, ulps), key, usual.value_of(key));
  }
  return all;
}

std::string better_inputs(const Verdict& verdict, bool has_sums) {
  const Strength& strength = verdict.strength.is_weak() || verdict.weak_parts.empty()
                                 ? verdict.strength
                                 : verdict.weak_parts.front().strength;
  if (strength.outputs == 0 && strength.padding == strength.unjudged)
    return "give lengths or offsets under which some outputs have a value";
  if (strength.is_mostly_unjudged())
    return "give finite inputs whose results stay in range, also where a mask hides them. For a query that "
           "sees no key, give a boolean mask or minus infinity, and not the lowest finite value";
  return has_sums ? "the results are small beside the terms that add up to them: use shorter sums, or inputs "
                    "that cancel less, such as ones of one sign"
                  : "the results are small beside the error that is allowed: use inputs with larger results";
}

}  // namespace

void note_trivial_values(const Problem& problem, const Outputs& outputs, Result& result) {
  Verdict& verdict = result.verdict;
  if (verdict.is_weak()) return;
  // The generated cases try negative inputs on purpose. A user's are a mistake, or hide one.
  const Format& format = output(outputs, "out").tensor.format();
  if (format.sign_bits == 0 && !format.is_integer() && verdict.strength.unjudged > verdict.strength.outputs) {
    verdict.strength.padding = 0;
    return;
  }
  if (is_trivial(output(outputs, "out").tensor)) {
    verdict.why_weak = kTrivialOutputs;
  } else if (std::ranges::all_of(find_operation(problem.op).signature.operands_of(problem),
                                 [](const Tensor* operand) { return is_trivial(*operand); })) {
    verdict.why_weak = "every input is zero or not finite, which proves nothing";
  }
  result.has_trivial_values = verdict.is_weak();
}

void note_trivial_outputs(const Outputs& outputs, Result& result) {
  if (result.verdict.is_weak() ||
      !std::ranges::all_of(outputs, [](const Output& each) { return is_trivial(each.tensor); }))
    return;
  result.verdict.why_weak = kTrivialOutputs;
  result.has_trivial_values = true;
}

bool lets_gross_errors_pass(const Result& result) {
  return !result.verdict.failed() && result.verdict.is_weak() && !result.has_trivial_values;
}

std::vector<std::string> ways_to_strengthen(const Problem& problem, const Outputs& outputs,
                                            const Declaration& declaration, const Verdict& verdict) {
  const Operation& operation = find_operation(problem.op);
  std::vector<std::string> ways;
  for (const auto& [text, tighter] : tightenings_of(declaration, operation.uses_accumulator)) {
    const Verdict other = judge(problem, outputs, tighter);
    if (other.failed()) {
      ways.push_back(text + "; these outputs then fail");
    } else if (!other.is_weak()) {
      ways.push_back(text + "; these outputs then pass");
    }
  }
  if (verdict.why_weak.empty() || ways.empty())
    ways.push_back(better_inputs(verdict, operation.uses_accumulator));
  for (std::string& way : ways) way.insert(0, &way == ways.data() ? "for a stronger check: " : "or: ");
  return ways;
}

void fail_as_too_weak(Result& result, std::string_view opt_out) {
  result.reason = "this check is too weak to trust: " + result.verdict.weakness();
  ++result.verdict.findings[{Symptom::too_weak}];
  result.verdict.notes.push_back(fmt::format("{} accepts a weak verdict", opt_out));
  result.status = Status::fail;
}

}  // namespace fpconform
