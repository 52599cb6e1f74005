#include "diagnosis/causes/causes.h"

#include <cmath>

#include "operations/operation.h"

namespace fpconform {
namespace {

constexpr double kWorkOfRounding = 30;
// Fewer are right for another rounding too easily.
constexpr int64_t kLeastOutputsForRounding = 16;

bool same(const Format& format, Code left, Code right) {
  return left == right || (format.is_nan(left) && format.is_nan(right));
}

// A verdict that is merely wide still tells one explanation from another, but these do not.
bool says_nothing(const Strength& strength) {
  return strength.mostly_accepts_zero() || strength.is_mostly_unjudged();
}

// Most explanations suppose that each output has one right value, whatever is drawn.
bool applies(const Explainer& explainer, const Problem& problem) {
  return !problem.is_stochastic() ||
         contains(std::array{"outputs-flushed", "zero-sign", "nan-lost"}, explainer.id);
}

bool is_among(const std::vector<std::string>& among, std::string_view id) {
  return among.empty() || contains(among, id);
}

// The budget is spent in the order of the turns.
std::vector<Cause> causes_from(std::span<Explainers* const> lists, const Failure& failure,
                               const std::vector<std::string>& among, std::initializer_list<Turn> turns) {
  std::vector<Explainer> chosen;
  for (Explainers* explainers : lists) {
    std::ranges::copy_if(explainers(failure.problem), std::back_inserter(chosen), [&](const Explainer& each) {
      return contains(turns, each.turn) && is_among(among, each.id) && applies(each, failure.problem) &&
             (failure.tries_sizes || !goes_by_size(each.id));
    });
  }
  std::ranges::stable_sort(chosen, {}, &Explainer::turn);
  std::vector<Cause> causes;
  for (const Explainer& explainer : chosen) {
    if (explainer.turn == Turn::search && std::ranges::count(causes, explainer.id, &Cause::id) != 0) continue;
    if (!failure.budget().spend(static_cast<double>(failure.out().size()))) break;
    if (Explanation text = explainer.explain(failure))
      causes.push_back({std::string(explainer.id), *std::move(text)});
  }
  return causes;
}

// The rest of the budget is kept for the later steps, of which the last resorts are the most often right.
std::vector<Cause> known_mistakes(std::span<Explainers* const> lists, const Failure& failure,
                                  const std::vector<std::string>& among) {
  const Budget::Share share(failure.budget(), 0.7);
  return causes_from(lists, failure, among, {Turn::common, Turn::search});
}

// For outputs that only a sharp test fails.
std::optional<Cause> plain_cause_of_sharp_failure(const Failure& failure) {
  const Tensor& out = failure.out();
  int64_t zeros = 0;
  while (zeros < out.size() && out.value(zeros) == 0) ++zeros;
  if (zeros == out.size()) return Cause{"all-zero", "every output is zero"};
  if (out.size() < kLeastOutputsForRounding) return std::nullopt;
  Problem other = failure.problem;
  other.attributes["rounding"] = name_of(Rounding::toward_zero);
  const std::optional<Verdict> verdict = failure.budget().verdict_on(
      other, failure.outputs, failure.declaration, failure.options, failure.costs);
  if (!verdict || verdict->failed()) return std::nullopt;
  return Cause{"other-rounding", "the rounding is toward-zero, not " + failure.problem.attribute("rounding")};
}

// Mistakes in indices come first, since the other explanations have far larger tensors to change.
constexpr std::array<Explainers*, 9> kAllExplainers{
    explainers_of_indices,  explainers_of_outputs,     explainers_of_convert,
    explainers_of_quantize, explainers_of_attention,   explainers_of_integers,
    explainers_of_inputs,   explainers_of_elementwise, explainers_of_matmul};
// These ask the reference about another problem. The others go by which outputs are outside their sets.
constexpr std::array<Explainers*, 2> kExplainersByProblem{explainers_of_inputs, explainers_of_attention};

// NOLINTNEXTLINE(misc-no-recursion): a piece has no pieces.
std::vector<Cause> causes_within_piece(const Failure& failure, const std::vector<std::string>& among) {
  const std::optional<Subproblem> piece = worst_piece(failure);
  if (!piece || !failure.budget().spend(0)) return {};
  Failure own(piece->problem, piece->outputs_from(failure.outputs), failure.declaration, &failure.budget());
  own.nans_are_evidence = failure.nans_are_evidence;
  own.tries_sizes = failure.tries_sizes;
  if (own.verdict.wrong < Errors::kLeastErring) return {};
  std::vector<Cause> causes = causes_of(own, among);
  for (Cause& cause : causes) cause.text = "within " + piece->name + ", " + cause.text;
  return causes;
}

// A kernel may make a known mistake in one of its code paths alone.
std::vector<Cause> causes_within_areas(Failure& failure, const std::vector<std::string>& among) {
  std::vector<Cause> causes;
  if (!failure.only_out_is_wrong || failure.verdict.wrong < Errors::kLeastErring) return causes;
  // In a vector of sorted values, a stretch of places is a range of values.
  if (failure.out().spec().shape.size() == 1) return causes;
  // Where attention may give NaN it may mostly give anything, so rows of NaN fit any mistake that leads
  // there.
  if (!find_operation(failure.problem.op).has_exact_cases && failure.verdict.shows(Symptom::unexpected_nan))
    return causes;
  for (const Area* area : failure.measurement().regular_areas()) {
    failure.options.ignored = &area->outside;
    causes = known_mistakes(kExplainersByProblem, failure, among);
    failure.options.ignored = nullptr;
    for (Cause& cause : causes) cause.text += ", for the outputs" + area->phrase();
    if (!causes.empty()) break;
  }
  return causes;
}

}  // namespace

Failure::Failure(const Problem& failed, Outputs got, Declaration declared, Budget* shared,
                 const Verdict* known)
    : problem(failed),
      outputs(std::move(got)),
      declaration(std::move(declared)),
      costs(costs_of(problem, declaration)),
      shared_budget_(shared),
      own_budget_(costs) {
  budget().charge(costs.examining);
  verdict = known == nullptr ? judge(problem, outputs, declaration) : *known;
  expected = expectations(problem, outputs, declaration);
  options.runs_sharp_tests = verdict.wrong == 0;
  if (known == nullptr && verdict.wrong == 0)
    budget().charge(costs.proof + (declaration.sums == SumCheck::bounded ? costs.sharp : 0));
  for (int64_t i = out().size() - 1; i >= 0; --i) {
    if (!is_wrong(i)) continue;
    ++wrong_in_out_;
    options.likely_wrong = i;
  }
  if (wrong_in_out_ != verdict.wrong && find_output(outputs, "scale") != nullptr)
    expected_scales_ = expectations(problem, outputs, declaration, "scale");
  only_out_is_wrong = wrong_in_out_ == verdict.wrong;
}

Measurement& Failure::measurement() {
  if (measurement_) return *measurement_;
  // A wrong scale spoils its elements, and not the reverse.
  for (int64_t i = 0; i < std::ssize(expected_scales_); ++i) {
    const Output& scale = output(outputs, "scale");
    if (!expected_scales_[i].set.contains(scale.tensor.format(), scale.tensor.code(i)))
      return measurement_.emplace(problem, scale.tensor, expected_scales_, nullptr);
  }
  const Output* const chosen = find_output(outputs, "scale");
  return measurement_.emplace(problem, out(), expected,
                              chosen == nullptr ? problem.find_input("scale") : &chosen->tensor);
}

const Signature& Failure::signature() const { return find_operation(problem.op).signature; }

bool Failure::fits_any_nan() const {
  if (nans_are_evidence) return false;
  const std::vector<bool>* const unjudged = options.ignored;
  for (int64_t i = 0; i < out().size(); ++i) {
    if (!out().format().is_nan(out().code(i)) && (unjudged == nullptr || !(*unjudged)[i])) return false;
  }
  return true;
}

bool Failure::is_right_for(const Problem& other) const { return is_right_for(other, outputs); }

bool Failure::is_right_for(const Problem& other, const Outputs& relabelled) const {
  if (fits_any_nan()) return false;
  const std::optional<Verdict> own = budget().verdict_on(other, relabelled, declaration, options, costs);
  if (!own || own->failed() || says_nothing(own->strength)) return false;
  // After an overflow no one value is right, and yet an explanation that foresees it says much.
  int64_t foreseen = own->strength.pinned;
  for (int64_t i = 0; i < out().size(); ++i)
    foreseen += is_wrong(i) && !out().format().is_finite(out().code(i)) ? 1 : 0;
  return 2 * foreseen >= verdict.strength.pinned;
}

bool Failure::is_right_under(const Declaration& other) const {
  const std::optional<Verdict> own = budget().verdict_on(problem, outputs, other, options, costs);
  return own && !own->failed() && !says_nothing(own->strength);
}

bool Failure::is_rounded_by(const std::function<Code(double)>& rounding) const {
  const Format& format = out().format();
  const auto fits_at = [&](int64_t i) {
    const Expectation& due = expected[static_cast<size_t>(i)];
    const Code got = out().code(i);
    const Code predicted = rounding(due.exact);
    if (same(format, got, predicted)) return true;
    // A right output refutes the explanation only where that had to make it wrong.
    if (due.set.contains(format, got))
      return due.bound != 0 || !due.set.is_pinned(format) || due.set.contains(format, predicted);
    return due.bound != 0 && std::isfinite(due.bound) && format.is_valid(got) &&
           decode(format, rounding(due.exact - due.bound)) <= decode(format, got) &&
           decode(format, got) <= decode(format, rounding(due.exact + due.bound));
  };
  if (!only_out_is_wrong || !fits_at(options.likely_wrong) || !budget().spend(0)) return false;
  int64_t fitting = 0;
  while (fitting < out().size() && fits_at(fitting)) ++fitting;
  budget().charge(kWorkOfRounding * static_cast<double>(fitting));
  return fitting == out().size();
}

std::optional<Subproblem> worst_piece(const Failure& failure) {
  std::optional<Subproblem> worst;
  int64_t most = 0;
  const auto count_wrong = [&](const Subproblem& piece) {
    const TensorSpec& out = *piece.problem.find_output("out");
    int64_t wrong = 0;
    for (int64_t i = 0, size = out.size(); i < size; ++i)
      wrong += failure.is_wrong(piece.index_in_whole(out, i)) ? 1 : 0;
    if (wrong > most) worst = piece;
    most = std::max(most, wrong);
    return true;
  };
  if (ForEachSubproblem* const pieces = find_operation(failure.problem.op).subproblems)
    pieces(failure.problem, count_wrong);
  return worst;
}

std::optional<Cause> evident_cause(const Verdict& verdict) {
  static const std::array<std::pair<Symptom, Cause>, 9> evident{{
      {Symptom::crash, {"crash", "the kernel's process dies"}},
      {Symptom::timeout, {"hang", "the kernel does not return"}},
      {Symptom::error, {"error", "the backend reports an error"}},
      {Symptom::out_of_bounds_write, {"stray-write", "the kernel writes outside its outputs"}},
      {Symptom::input_changed, {"input-changed", "the kernel writes to an input"}},
      {Symptom::unwritten, {"unwritten", "the kernel leaves outputs unwritten"}},
      {Symptom::seed_ignored, {"seed-ignored", "another seed gives the same draws"}},
      {Symptom::biased, {"biased-draws", "the draws do not follow the discarded fraction"}},
      {Symptom::too_weak,
       {"too-weak", "no output is known to be wrong, but the verdict proves less than is demanded"}},
  }};
  for (const auto& [symptom, cause] : evident) {
    // It would not account for the wrong values.
    if (symptom == Symptom::biased && verdict.wrong > 0) continue;
    if (verdict.shows(symptom)) return cause;
  }
  return std::nullopt;
}

// NOLINTNEXTLINE(misc-no-recursion)
std::vector<Cause> causes_of(Failure& failure, const std::vector<std::string>& among) {
  if (const std::optional<Cause> evident = evident_cause(failure.verdict)) return {*evident};
  if (!failure.verdict.failed()) return {};
  std::span<Explainers* const> lists = kAllExplainers;
  if (failure.verdict.rests_on_sharp_tests()) {
    if (const std::optional<Cause> plain = plain_cause_of_sharp_failure(failure))
      return is_among(among, plain->id) ? std::vector{*plain} : std::vector<Cause>();
    lists = kExplainersByProblem;
  }
  std::vector<Cause> causes = known_mistakes(lists, failure, among);
  // Zeros in an area are as if all of its terms were dropped, or its scale were 0, and are plainer than
  // either.
  if (causes.empty() && !failure.measurement().is_zeros()) causes = causes_within_areas(failure, among);
  if (!causes.empty()) return causes;
  causes = failure.measurement().causes();
  if (std::ranges::all_of(causes, [](const Cause& cause) { return is_general(cause.id); })) {
    if (std::vector<Cause> within = causes_within_piece(failure, among); !within.empty()) return within;
  }
  if (causes.empty() && failure.measurement().has_structure()) return causes;
  std::erase_if(causes, [&](const Cause& cause) { return !is_among(among, cause.id); });
  // On data that is built for it, a narrow sum loses just some terms. Other failures then tell which it is.
  std::ranges::move(
      causes_from(lists, failure, causes.empty() ? among : std::vector<std::string>(), {Turn::last_resort}),
      std::back_inserter(causes));
  return causes;
}

bool goes_by_size(std::string_view id) {
  return contains(std::array{"narrow-accumulator", "narrow-products", "narrow-logits", "narrow-probabilities",
                             "probabilities-underflow", "narrow-intermediate"},
                  id);
}

bool miscounts_terms(const Cause& cause) {
  return contains(
      std::array{"k-overrun", "k-tail-dropped", "k-terms-dropped", "k-terms-weighted", "key-tail-dropped"},
      split(cause.id, '|').front());
}

bool predicts_outputs(const Cause& cause) {
  return cause.id != "unknown" && !cause.share && !goes_by_size(split(cause.id, '|').front());
}

bool is_general(std::string_view id) {
  return contains(std::array{"wrong-factors", "wrong-offsets", "key-block-weights"}, id);
}

Cause sole_cause(std::vector<Cause> causes) {
  // Probabilities that are rounded are weights that are wrong, so there the narrower format says more.
  if (causes.size() > 1)
    std::erase_if(causes, [](const Cause& each) { return each.id == "key-block-weights"; });
  if (std::ranges::any_of(causes, [](const Cause& each) { return each.share.has_value(); }))
    std::erase_if(causes, [](const Cause& each) { return goes_by_size(each.id); });
  if (causes.empty()) return {"unknown", "no known explanation reproduces these outputs"};
  Cause all = causes.front();
  for (const Cause& other : std::span(causes).subspan(1)) {
    if (other.id != causes.front().id) all.id += "|" + other.id;
    all.text += "; or, fitting as well: " + other.text;
  }
  return all;
}

}  // namespace fpconform
