#include "diagnosis/diagnosis.h"

#include <fmt/format.h>

#include <map>

#include "cases/shapes/space.h"
#include "diagnosis/advice.h"
#include "diagnosis/causes/causes.h"
#include "diagnosis/consensus.h"
#include "diagnosis/onset.h"
#include "diagnosis/own_outputs.h"
#include "diagnosis/part_search.h"
#include "diagnosis/pictures.h"
#include "diagnosis/shrink.h"
#include "engine/declaring.h"
#include "engine/run/memory_reservation.h"
#include "engine/run/run_case.h"
#include "engine/verify/case_files.h"
#include "framework/error.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

// After this many searches of all explanations in one operation, only those that have fitted are tried.
constexpr int kFullSearches = 24;
constexpr int64_t kLeastOutputsBelieved = 16;
constexpr int kLaunchesForRace = 12;
constexpr size_t kMostReproducers = 12;
constexpr int64_t kMostCasesForAdvice = 24;
// In outputs and elements of inputs. A search of all explanations counts once more for each so many.
constexpr int64_t kSizeOfOneSearch = 1 << 16;
// A run with thousands of failures examines the smallest, up to about a minute's work for each operation.
constexpr int64_t kMostExamined = int64_t{1} << 27;
// Of making a case, launching it twice and judging it, beside the kernel's own work.
constexpr double kWorkOfCase = 1e6;

const Cause kRace{"race", "the same launch on the same memory gives different outputs"};
const Cause kStrides{"strides",
                     "it is right once the rows have no padding: a stride is ignored, or padding is read"};
const Cause kStale{"reads-stale-memory",
                   "the outputs depend on what lies beside the inputs, or in the output beforehand"};

const Cause kNeedsSize{"needs-size",
                       "the same rows and columns are right as a small problem of their own: the fault lies "
                       "in tiling, batching or offsets, or is a race"};

const Cause kUnexamined{"unexamined",
                        "the run has too many failures to examine them all: rerun this one alone"};

bool has_only_nans(const Verdict& verdict) {
  int64_t nans = 0;
  for (const auto& [symptoms, count] : verdict.findings)
    nans += symptoms.has(Symptom::unexpected_nan) ? count : 0;
  return nans >= verdict.strength.outputs;
}

bool says_little(const Verdict& verdict) {
  return verdict.strength.outputs < 64 || verdict.wrong < 8 || has_only_nans(verdict);
}

class Diagnosis {
 public:
  explicit Diagnosis(const Subject& subject) : subject_(subject) {}

  void run(std::vector<Suspect> suspects) {
    // Small cases are the quickest to search, but a few wrong outputs fit too much.
    std::ranges::stable_sort(suspects, {}, [](const Suspect& each) {
      const Verdict& verdict = each.result->verdict;
      return std::pair(says_little(verdict), verdict.strength.outputs);
    });
    for (Suspect& suspect : suspects) {
      if (subject_.cancelled) return;
      const std::optional<Cause> evident = evident_cause(suspect.result->verdict);
      suspect.fitting =
          evident ? std::vector{confirmed(*evident, suspect, [&] { return part_of(suspect).problem; })}
                  : examine(suspect);
    }
    assign_causes(suspects);
    // The first of a finding is shown, so it should be one that says much.
    std::ranges::stable_sort(suspects, {}, [](const Suspect& each) {
      const Cause& cause = each.result->cause;
      return std::pair(cause.text == Measurement::kTooFew, cause.id == "unknown" && !cause.share);
    });
    std::vector<std::string> shrunk;
    for (Suspect& suspect : suspects) {
      if (shrunk.size() == kMostReproducers || subject_.cancelled) break;
      if (contains(shrunk, suspect.result->finding_key())) continue;
      shrunk.push_back(suspect.result->finding_key());
      add_advice(suspect, suspects);
      // The advice may have given the finding another cause.
      shrunk.back() = suspect.result->finding_key();
      if (!subject_.shrinks) continue;
      add_reproducer(suspect);
      add_onsets(suspect);
    }
    for (const Suspect& suspect : suspects) {
      if (suspect.budget) suspect.budget->report(suspect.result->verdict);
    }
  }

 private:
  // All of its problem, or of a large one the window around its first wrong output.
  Part part_of(Suspect& suspect) const {
    const MemoryReservation memory(*suspect.test, subject_.executor);
    Part part{problem_for(*suspect.test, subject_.seed, suspect.result->failed_part, subject_.backend)};
    if (!suspect.budget) suspect.budget.emplace(costs_of(part.problem, subject_.backend.declaration));
    if (!suspect.test->large) return part;
    part.focus = first_wrong_place(suspect.result->verdict);
    return window_of(std::move(part), subject_.backend.limits.shapes);
  }

  Budget& budget_of(Suspect& suspect) const {
    if (!suspect.budget) part_of(suspect);
    return suspect.budget.value();  // NOLINT(bugprone-unchecked-optional-access): part_of has made it.
  }

  // What the proof fails is shrunk and explained by the proof.
  Declaration declaration_for(const Suspect& suspect) const {
    Declaration declaration = suspect.test->judged_by(subject_.backend.declaration);
    if (declaration.sums == SumCheck::bounded && !suspect.result->verdict.rests_on_sharp_tests())
      declaration.sums = SumCheck::worst_case;
    return declaration;
  }

  Trial attempt(const Suspect& suspect, const Problem& problem, int launches = 2) const {
    return try_problem(subject_.executor, problem, declaration_for(suspect), launches,
                       suspect.result->failed_variant);
  }

  bool is_right_without_padding(const Suspect& suspect, Problem problem) const {
    if (problem.outputs.front().padding.row == 0) return false;
    for (Tensor& input : problem.inputs) input.set_padding({});
    for (TensorSpec& output : problem.outputs) output.padding = {};
    const Trial dense = attempt(suspect, problem);
    return dense.reply.outcome == Outcome::ok && !dense.verdict.failed();
  }

  // Outputs that are computed from padding can equal their fillers by chance.
  Cause confirmed(const Cause& evident, const Suspect& suspect,
                  const std::function<Problem()>& problem) const {
    return evident.id == "unwritten" && is_right_without_padding(suspect, problem()) ? kStrides : evident;
  }

  // What only launching it again can show.
  std::optional<Cause> cause_by_experiment(const Suspect& suspect, const Problem& problem,
                                           const Trial& trial) const {
    if (!trial.verdict.failed() || trial.varies_on_same_memory) return kRace;
    if (trial.varies && attempt(suspect, problem, kLaunchesForRace).varies_on_same_memory) return kRace;
    if (is_right_without_padding(suspect, problem)) return kStrides;
    return trial.varies ? std::optional(kStale) : std::nullopt;
  }

  std::vector<Cause> examine(Suspect& suspect) {
    int64_t& examined = examined_[suspect.result->operation()];
    if (examined > kMostExamined) return {kUnexamined};
    Part part = part_of(suspect);
    const Problem& problem = part.problem;
    examined += size_of(problem);
    Trial trial = attempt(suspect, problem, std::max(suspect.test->launches, 2));
    if (trial.reply.outcome != Outcome::ok) return {};
    if (suspect.test->large && !trial.verdict.failed()) return {kNeedsSize};
    if (const std::optional<Cause> cause = cause_by_experiment(suspect, problem, trial)) return {*cause};
    Budget& budget = budget_of(suspect);
    // The rest is for advice and shrinking.
    const Budget::Share share(budget, 0.6, kSearchForCause);
    if (!can_examine_whole(costs_of(problem, trial.declaration))) {
      part.outputs = std::move(trial.outputs);
      suspect.unexplained = PartSearch(part, trial.verdict, trial.declaration, budget).cause();
      return suspect.unexplained.id == "unknown" ? std::vector<Cause>() : std::vector{suspect.unexplained};
    }
    Failure failure(problem, trial.outputs, trial.declaration, &budget, &trial.verdict);
    std::vector<Cause> causes = search(failure);
    failure.measurement().add_facts(suspect.unexplained);
    suspect.facts = suspect.unexplained.facts;
    if (suspect.unexplained.share) suspect.facts.pop_back();
    suspect.wrong = failure.verdict.rests_on_sharp_tests() ? failure.out().size() : failure.verdict.wrong;
    for (Cause& cause : causes) say_where(part, cause);
    say_where(part, suspect.unexplained);
    return causes;
  }

  std::vector<Cause> search(Failure& failure) {
    int64_t& searches = searches_[failure.problem.op];
    // Half of the searches are kept for failures that nothing found so far explains.
    std::vector<Cause> causes;
    if ((searches >= kFullSearches / 2 || says_little(failure.verdict)) && !found_.empty()) {
      failure.nans_are_evidence = true;
      causes = causes_of(failure, found_);
      failure.nans_are_evidence = false;
    }
    if (!causes.empty()) return causes;
    // A few outputs fit some explanation by chance. They are believed only if nothing better is known.
    if (failure.verdict.strength.outputs < kLeastOutputsBelieved && searches > 0) return causes;
    causes = searches < kFullSearches ? causes_of(failure) : failure.measurement().causes();
    searches += 1 + (size_of(failure.problem) / kSizeOfOneSearch);
    for (const Cause& cause : causes) {
      if (!contains(found_, cause.id)) found_.push_back(cause.id);
    }
    return causes;
  }

  // A smaller problem counts only if it fails for the same reason. `error` is that of its focus in the case.
  bool fails_alike(Suspect& suspect, const Part& part, const std::optional<OutputError>& error) const {
    const Problem& problem = part.problem;
    const Trial trial = attempt(suspect, problem);
    const Cause& wanted = suspect.result->cause;
    Budget& budget = budget_of(suspect);
    budget.charge(costs_of(problem, trial.declaration).proof);
    if (trial.reply.outcome != Outcome::ok || !trial.verdict.failed()) return false;
    if (const std::optional<Cause> evident = evident_cause(trial.verdict))
      return confirmed(*evident, suspect, [&] { return problem; }).id == wanted.id;
    if (const std::optional<Cause> cause = cause_by_experiment(suspect, problem, trial))
      return cause->id == wanted.id;
    if (error && part.focus) {
      budget.charge(costs_of(problem, trial.declaration).examining / 2);
      const std::optional<OutputError> own = error_at(*part.focus, problem, trial.outputs, trial.declaration);
      return own && own->is_like(*error);
    }
    Failure failure(problem, trial.outputs, trial.declaration, &budget, &trial.verdict);
    failure.nans_are_evidence = has_only_nans(suspect.result->verdict);
    const std::vector<std::string> ids = split(wanted.id, '|');
    return std::ranges::any_of(causes_of(failure, ids),
                               [&](const Cause& each) { return contains(ids, each.id); });
  }

  void add_onsets(Suspect& suspect) const {
    // A hang would cost its timeout at each step.
    if (suspect.test->large ||
        contains(std::array{"race", "hang", "too-weak", "unexamined"}, suspect.result->cause.id))
      return;
    Budget& budget = budget_of(suspect);
    const Budget::Share share(budget, 1, "the search for where it begins");
    suspect.result->onsets =
        onsets_of(*suspect.test, [&](const Case& test, uint64_t seed_offset) -> std::optional<bool> {
          if (!budget.spend(kWorkOfCase + test.space->cost(test.shape))) return std::nullopt;
          const std::optional<Result> result = run_case(test, subject_.seed + seed_offset, subject_.backend,
                                                        subject_.executor, subject_.cancelled);
          if (!result || (result->status != Status::pass && !fails_run(result->status))) return std::nullopt;
          return result->status != Status::pass;
        });
  }

  Problem least_failing(Suspect& suspect) const {
    Part part = part_of(suspect);
    std::optional<OutputError> error;
    // What was measured on many outputs cannot be seen in a few, so one wrong output is followed instead.
    if (!predicts_outputs(suspect.result->cause)) {
      const Trial trial = attempt(suspect, part.problem);
      part.focus = first_wrong_place(trial.verdict);
      if (part.focus && trial.reply.outcome == Outcome::ok)
        error = error_at(*part.focus, part.problem, trial.outputs, trial.declaration);
      if (!error) return std::move(part.problem);
    }
    Budget& budget = budget_of(suspect);
    const Budget::Share share(budget, 0.7, "shrinking");
    return shrink(std::move(part), subject_.backend.limits.shapes, budget,
                  [&](const Part& smaller) {
                    return !subject_.cancelled && fails_alike(suspect, smaller, error);
                  })
        .problem;
  }

  void add_reproducer(Suspect& suspect) const {
    Result& result = *suspect.result;
    // A sharp test needs its many outputs.
    if (result.verdict.rests_on_sharp_tests() ||
        contains(std::array{"race", "crash", "hang", "error", "needs-size", "seed-ignored", "biased-draws",
                            "too-weak", "unexamined"},
                 result.cause.id))
      return;
    const Problem least = least_failing(suspect);
    const Verdict verdict = attempt(suspect, least).verdict;
    if (!verdict.failed()) return;
    std::vector<std::string> shapes;
    for (const Tensor* operand : find_operation(least.op).signature.operands_of(least))
      shapes.push_back(operand->spec().name + " " + bracketed(operand->spec().shape));
    Reproducer& reproducer = result.reproducer.emplace();
    reproducer.shapes = join(shapes, ", ");
    reproducer.terms = live_terms(least);
    if (!verdict.mismatches.empty()) reproducer.example = verdict.mismatches.front();
    if (subject_.reproducer_folder.empty()) return;
    try {
      reproducer.file = save_problem(least, least.op + "-" + split(result.cause.id, '|').front(),
                                     subject_.reproducer_folder);
    } catch (const UsageError& error) {
      result.verdict.notes.push_back(fmt::format("the smallest case was not saved: {}", error.what()));
    }
  }

  // One case may pass under a declaration by chance, so others of its finding must agree.
  void add_advice(const Suspect& first, std::vector<Suspect>& suspects) const {
    if (evident_cause(first.result->verdict) || first.result->cause.id == kUnexamined.id) return;
    std::vector<Suspect*> finding;
    for (Suspect& each : suspects) {
      if (each.result->finding_key() == first.result->finding_key()) finding.push_back(&each);
    }
    std::vector<Suspect*> asked = finding;
    std::erase_if(asked, [](const Suspect* each) { return each->test->large || each->test->is_sweep(); });
    Poll poll(subject_.backend.target);
    std::vector<Result*> agreeing;
    for (Suspect* each : spread_over(asked, kMostCasesForAdvice)) {
      if (subject_.cancelled) return;
      if (ask(*each, poll)) agreeing.push_back(each->result);
      if (poll.is_lost()) return;
    }
    const Properties advice = poll.advice(first.result->cause);
    for (Result* result : agreeing) result->passes_with = advice;
    // The bounds of attention's roundings overlap, and the sharp tests tell them apart.
    if (advice.empty() || first.result->cause.id != "narrow-probabilities" ||
        std::ranges::count(advice, "probabilities", &KeyValue::first) != 0)
      return;
    if (const std::optional<Cause> behind = cause_behind(advice.front())) {
      for (const Suspect* each : finding)
        std::tie(each->result->cause.id, each->result->cause.text) = std::tie(behind->id, behind->text);
    }
  }

  // False if the case could not be heard in full.
  bool ask(Suspect& suspect, Poll& poll) const {
    Budget& budget = budget_of(suspect);
    const Budget::Share share(budget, 0.7, kSearchForAdvice);
    for (int part = suspect.result->failed_part; part < suspect.test->parts && !poll.is_lost(); ++part) {
      const Problem problem = problem_for(*suspect.test, subject_.seed, part, subject_.backend);
      Trial trial = attempt(suspect, problem);
      if (trial.reply.outcome != Outcome::ok) return false;
      if (!trial.verdict.failed()) continue;
      const Declaration declaration =
          with_kernels_keys(suspect.test->judged_by(subject_.backend.declaration), trial.reply.declared())
              .for_problem(problem);
      if (!poll.add(problem, trial.outputs, declaration, budget)) return false;
    }
    return true;
  }

  const Subject& subject_;
  // By operation.
  std::map<std::string, int64_t> searches_;
  std::map<std::string, int64_t> examined_;
  std::vector<std::string> found_;
};

}  // namespace

Diagnostics full_diagnostics() { return {draw_pictures, explain_outputs, diagnose}; }

void diagnose(std::span<Result> results, std::span<const Case> cases, const Subject& subject) {
  std::map<std::string_view, const Case*> by_id;
  for (const Case& test : cases) by_id[test.id] = &test;
  std::vector<Suspect> suspects;
  for (Result& result : results) {
    if (fails_run(result.status) && result.verdict.failed())
      suspects.push_back({&result, by_id.at(result.id), {}});
  }
  Diagnosis(subject).run(std::move(suspects));
}

}  // namespace fpconform
