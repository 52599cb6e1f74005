#include "diagnosis/own_outputs.h"

#include <fmt/format.h>

#include <ranges>

#include "diagnosis/advice.h"
#include "diagnosis/causes/causes.h"
#include "diagnosis/shrink.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

constexpr int64_t kMostTermsReplayed = 1 << 20;
constexpr int64_t kMostTermsExplained = 1 << 26;
constexpr int64_t kMostInputsExplained = 1 << 21;
constexpr int64_t kMostOutputsMeasured = 1 << 20;
constexpr int64_t kMostTermsMeasured = int64_t{1} << 30;

int64_t terms_of_each(const Problem& problem) {
  const Signature& signature = find_operation(problem.op).signature;
  int64_t terms = 1;
  for (const Tensor* operand : signature.operands_of(problem))
    terms =
        std::max({terms, operand->spec().columns(), signature.sums_along_k() ? 1 : operand->spec().rows()});
  return terms;
}

// The products behind all outputs, or 0 for an operation without sums.
int64_t terms_of(const Problem& problem, const Verdict& verdict) {
  const Operation& operation = find_operation(problem.op);
  int64_t terms = terms_of_each(problem);
  if (operation.pieces != nullptr) {
    operation.pieces(problem, [&](const Piece& piece) {
      terms = std::max(terms, terms_of_each(piece.problem));
      return true;
    });
  }
  // With few rows, reading the operands again costs more than their products.
  constexpr int64_t kTermsOfInput = 32;
  const int64_t reading = size_of(problem) > kMostInputsExplained ? kTermsOfInput * size_of(problem) : 0;
  return operation.uses_accumulator ? std::max(verdict.strength.outputs * terms, reading) : 0;
}

// False if no piece fails by itself.
// NOLINTNEXTLINE(misc-no-recursion): a piece has no pieces.
bool explain_first_wrong_piece(const Problem& problem, const Outputs& outputs, const Declaration& declaration,
                               Result& result) {
  ForEachPiece* const pieces = find_operation(problem.op).pieces;
  if (pieces == nullptr) return false;
  Result own;
  pieces(problem, [&](const Piece& piece) {
    Outputs part = piece.outputs_from(outputs);
    own.verdict = find_operation(piece.problem.op).judge(piece.problem, part, declaration);
    if (!own.verdict.failed()) return true;
    explain_outputs(Problem(piece.problem), std::move(part), declaration, own);
    result.cause = own.cause;
    result.cause.text = "within " + piece.name + ", " + own.cause.text;
    // What excuses one piece must excuse all.
    Outputs all = outputs;
    result.passes_with = declarations_that_pass(own.passes_with, problem, all, declaration);
    return false;
  });
  return own.verdict.failed();
}

struct Window {
  Problem problem;
  Outputs outputs;
};

// Among the inputs, the output is cut like them. The arguments are left as they were.
Window window_around_first_wrong(Problem& problem, Outputs& outputs, const Verdict& verdict, int64_t side) {
  Tensor& out = output(outputs, "out").tensor;
  problem.inputs.push_back(std::move(out));
  Window window{window_of(problem, verdict, {}, side)};
  out = std::move(problem.inputs.back());
  problem.inputs.pop_back();
  window.outputs.push_back({window.problem.inputs.back()});
  window.problem.inputs.pop_back();
  return window;
}

// For an operation whose rows stand alone. False if these do not, or are right by themselves.
// NOLINTNEXTLINE(misc-no-recursion): a window is too small to have one.
bool explain_from_few_rows(Problem& problem, Outputs& outputs, const Declaration& declaration,
                           Result& result) {
  constexpr int64_t kOutputsOfWindow = 1 << 15;
  const TensorSpec out = output(outputs, "out").tensor.spec();
  const int64_t count = std::max<int64_t>(kOutputsOfWindow / (out.size() / out.rows()), kSmallWindow);
  // Among the inputs, the outputs are cut like them.
  for (Output& each : outputs) problem.inputs.push_back(std::move(each.tensor));
  std::optional<Problem> window =
      rows_around(problem, result.verdict,
                  find_operation(problem.op).uses_accumulator ? std::min<int64_t>(count, 32) : count);
  Outputs part;
  for (Output& each : std::views::reverse(outputs)) {
    each.tensor = std::move(problem.inputs.back());
    problem.inputs.pop_back();
    if (!window) continue;
    part.insert(part.begin(), {std::move(window->inputs.back())});
    window->inputs.pop_back();
  }
  if (!window) return false;
  Result own{.verdict = find_operation(problem.op).judge(*window, part, declaration)};
  if (own.verdict.wrong < Errors::kLeastErring && own.verdict.wrong < result.verdict.wrong) return false;
  const std::string shape = shape_text(output(part, "out").tensor.spec().shape);
  explain_outputs(*std::move(window), std::move(part), declaration, own);
  result.cause = own.cause;
  result.cause.facts.push_back(fmt::format(
      "places count within the {} outputs around the first wrong one, which were examined", shape));
  // What excuses these rows must excuse all.
  result.passes_with =
      declarations_that_pass(most_telling(own.passes_with, 1, 1), problem, outputs, declaration);
  return true;
}

// Measuring costs one more verdict, so it can take far more outputs than the explanations can.
Cause measured_cause(Problem& problem, Outputs& outputs, const Verdict& verdict,
                     const Declaration& declaration) {
  constexpr int64_t kSide = 256;
  const bool is_whole =
      !find_operation(problem.op).signature.sums_along_k() ||
      (verdict.strength.outputs <= kMostOutputsMeasured && terms_of(problem, verdict) <= kMostTermsMeasured &&
       size_of(problem) <= 4 * kMostInputsExplained);
  const Window part = is_whole ? Window{} : window_around_first_wrong(problem, outputs, verdict, kSide);
  Declaration proof = declaration;
  if (proof.sums == SumCheck::bounded) proof.sums = SumCheck::worst_case;
  Failure failure(is_whole ? problem : part.problem, is_whole ? outputs : part.outputs, proof);
  Cause cause = sole_cause(failure.measurement().causes());
  failure.measurement().add_facts(cause);
  if (!is_whole)
    cause.facts.push_back(fmt::format(
        "places count within the {0}x{0} outputs around the first wrong one, which were measured", kSide));
  return cause;
}

}  // namespace

Cause cause_in_window(Problem& problem, Outputs& outputs, const Verdict& verdict,
                      const Declaration& declaration) {
  Cause measured = measured_cause(problem, outputs, verdict, declaration);
  Window window = window_around_first_wrong(problem, outputs, verdict, kSmallWindow);
  Failure failure(window.problem, std::move(window.outputs), declaration);
  Cause tried = sole_cause(causes_of(failure));
  // What fits the window alone may do so by chance, or by the size of its errors.
  const bool says_more = !tried.share && tried.id != "unknown" &&
                         (measured.id == "unknown" || !tried.id.starts_with("narrow-acc"));
  if (!says_more) return measured;
  tried.text += " (tried on the 16x16 outputs around the first wrong one)";
  tried.facts = measured.facts;
  if (measured.id != "unknown") tried.facts.push_back(measured.text);
  return tried;
}

// Each explanation judges the outputs again, so long sums are explained from a few of them.
// NOLINTNEXTLINE(misc-no-recursion)
void explain_outputs(Problem&& problem, Outputs&& outputs, const Declaration& declaration, Result& result) {
  const Verdict& verdict = result.verdict;
  if (const std::optional<Cause> evident = evident_cause(verdict)) {
    result.cause = *evident;
    return;
  }
  const int64_t terms = terms_of(problem, verdict);
  const bool is_sharp = verdict.rests_on_sharp_tests();
  if ((terms > kMostTermsExplained || is_sharp) &&
      explain_first_wrong_piece(problem, outputs, declaration, result))
    return;
  const bool is_large = terms > kMostTermsMeasured / 4 || verdict.strength.outputs > kMostOutputsMeasured;
  if (is_large && !is_sharp && !find_operation(problem.op).signature.sums_along_k() &&
      explain_from_few_rows(problem, outputs, declaration, result))
    return;
  std::optional<Window> window;
  if (terms > kMostTermsReplayed && find_operation(problem.op).signature.sums_along_k())
    window = window_around_first_wrong(problem, outputs, verdict, kSmallWindow);

  Properties candidates = declarations_to_try(problem, outputs, declaration);
  if (window) {
    candidates = declarations_that_pass(candidates, window->problem, window->outputs, declaration);
    // Only the best are tried on all outputs.
    candidates = terms > kMostTermsExplained ? most_telling(candidates, 2, 1) : most_telling(candidates);
  } else if (terms > kMostTermsReplayed) {
    std::erase_if(candidates,
                  [](const Properties::value_type& each) { return !is_about_probabilities(each); });
  }
  result.passes_with = most_telling(declarations_that_pass(candidates, problem, outputs, declaration));

  // A proof ends at its first wrong output, but a sharp test comes after all of them.
  if (terms <= (is_sharp ? kMostTermsReplayed : kMostTermsExplained) || (!window && !is_sharp)) {
    Failure failure(problem, outputs, declaration);
    result.cause = cause_of(failure);
  } else if (const std::optional<Cause> plain =
                 is_sharp ? plain_cause_of_sharp_failure(problem, outputs, declaration) : std::nullopt) {
    result.cause = *plain;
  } else {
    result.cause = (window ? cause_in_window : measured_cause)(problem, outputs, verdict, declaration);
  }
  // On ordinary data the bound of a narrow accumulator holds many a mistake that its replays do not.
  if (result.cause.id == "narrow-accumulator" && declaration.sums == SumCheck::bounded &&
      std::ranges::count(result.passes_with, "accumulator", &Properties::value_type::first) == 0)
    result.cause = measured_cause(problem, outputs, verdict, declaration);
}

}  // namespace fpconform
