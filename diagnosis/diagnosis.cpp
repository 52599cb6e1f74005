#include "diagnosis/diagnosis.h"

#include <map>

#include "diagnosis/advice.h"
#include "diagnosis/consensus.h"
#include "diagnosis/onset.h"
#include "diagnosis/pictures.h"
#include "diagnosis/reproducer.h"
#include "engine/declaring.h"
#include "engine/run/run_case.h"

namespace fpconform {
namespace {

// A kernel has few faults and may fail thousands of cases. After this many searches of the whole table in one
// operation, only the fits and the causes that were found already are tried.
constexpr int kFullSearches = 24;
// A large problem takes longer to search, so it counts as one more search for each so many elements.
constexpr int64_t kSizeOfOneSearch = 1 << 16;
// The smallest failures of an operation are examined up to this many elements, about a minute's work.
constexpr int64_t kMostExamined = int64_t{1} << 27;
// A case with fewer outputs than the first number is examined late, since it tells few mistakes apart. With
// fewer than the second it gets no search of the whole table, unless there has been none.
constexpr int64_t kLeastTellingOutputs = 64;
constexpr int64_t kLeastOutputsSearched = 16;
// Advice and shrinking take about a second for each finding, and nobody mends more findings at once.
constexpr size_t kMostFindings = 12;
// This many cases, spread over a finding, vote on its advice. Each costs a launch and several verdicts.
constexpr int64_t kMostVoters = 24;
// The search for a cause leaves the rest of a case's budget for its advice and its reproducer.
constexpr double kShareOfCause = 0.6;

// One failure on its way through the steps. It has either a kernel to launch or outputs that were given.
struct PendingFailure {
  Result* result;
  std::unique_ptr<Rerun> rerun;
  Examination* given = nullptr;
  Assessment assessment;
  std::optional<Advisory> advisory;
};

std::string_view hazard_of(const PendingFailure& failure) {
  if (!failure.rerun || !failure.rerun->test.aim.is_hazard) return {};
  const std::string_view name = failure.rerun->test.aim.name;
  return name.substr(0, name.find("-with-"));
}

bool says_little(const Verdict& verdict) {
  return verdict.strength.outputs < kLeastTellingOutputs || verdict.wrong < kLeastWrongOutputs ||
         has_only_nans(verdict);
}

// Judges the failed parts of a case under the poll's candidates. Returns false if some could not vote.
bool vote(Rerun& rerun, int first_part, Poll& poll) {
  const Subject& subject = rerun.subject;
  const Budget::Share share(rerun.budget(), kShareOfAdvice, kSearchForAdvice);
  for (int part = first_part; part < rerun.test.parts && !poll.is_lost(); ++part) {
    Slice slice{problem_for(rerun.test, subject.seed, part, subject.backend)};
    Trial trial = rerun.launch(slice.problem);
    if (trial.reply.outcome != Outcome::ok) return false;
    if (!trial.verdict.failed()) continue;
    const Declaration declaration =
        with_kernels_keys(rerun.test.judged_by(subject.backend.declaration), trial.reply.declared())
            .for_problem(slice.problem);
    slice.outputs = std::move(trial.outputs);
    Examination examination(slice, trial.verdict, declaration, rerun.budget());
    if (!poll.add(examination)) return false;
  }
  return true;
}

class Diagnosis {
 public:
  // The subject is null if there is no kernel.
  explicit Diagnosis(const Subject* subject) : subject_(subject) {}

  void run(std::span<PendingFailure> failures) {
    // Small cases are the quickest to search, but a few wrong outputs fit too much.
    std::ranges::stable_sort(failures, {}, [](const PendingFailure& each) {
      return std::pair(says_little(each.result->verdict), each.result->verdict.strength.outputs);
    });
    std::vector<Ballot> ballots;
    for (PendingFailure& failure : failures) {
      if (is_cancelled()) return;
      failure.assessment = is_late() && !ballots.empty() ? examine_late(failure) : examine(failure);
      ballots.push_back({failure.result->id, &failure.assessment, hazard_of(failure)});
    }
    settle_causes(ballots);
    for (const PendingFailure& failure : failures) failure.result->cause = failure.assessment.for_report();
    // A report shows the failure of a finding that has the reproducer, so that one should say much.
    std::ranges::stable_sort(failures, {}, [](const PendingFailure& each) {
      const Assessment& known = each.assessment;
      return std::pair(known.fitting.empty() && known.has_too_few_wrong, known.is_unexplained());
    });
    std::vector<std::string> findings;
    for (PendingFailure& failure : failures) {
      if (findings.size() == kMostFindings || is_cancelled() || is_late()) break;
      if (contains(findings, failure.result->finding_key())) continue;
      advise(failure, failures);
      // The key is taken only now, since the advice may have given the finding another cause.
      findings.push_back(failure.result->finding_key());
      if (!failure.rerun || !failure.rerun->subject.shrinks) continue;
      add_reproducer(*failure.rerun, failure.assessment, *failure.result);
      if (!failure.assessment.has(kNoOnsets)) failure.result->onsets = onsets_of(*failure.rerun);
    }
  }

 private:
  bool is_cancelled() const { return subject_ != nullptr && subject_->cancelled; }
  bool is_late() const { return subject_ != nullptr && subject_->is_late(); }

  static Assessment observed(CauseId cause) { return {.fitting = {{cause}}}; }

  // A symptom that shows its cause takes no further launch.
  static Assessment examine_late(const PendingFailure& failure) {
    return observed(evident_cause(failure.result->verdict).value_or(CauseId("unexamined")));
  }

  Assessment examine(PendingFailure& failure) {
    const std::optional<CauseId> evident = evident_cause(failure.result->verdict);
    if (!failure.rerun) return evident ? observed(*evident) : search(failure, *failure.given);
    Rerun& rerun = *failure.rerun;
    if (evident) return observed(rerun.confirmed(*evident, [&] { return rerun.problem().problem; }));
    int64_t& examined = examined_[failure.result->operation()];
    if (examined > kMostExamined) return observed("unexamined");
    Slice slice = rerun.problem();
    examined += size_of(slice.problem);
    Trial trial = rerun.launch(slice.problem, std::max(rerun.test.launches, 2));
    if (trial.reply.outcome != Outcome::ok) return {};
    if (rerun.test.large && !trial.verdict.failed()) return observed("needs-size");
    if (const std::optional<CauseId> cause = rerun.cause_by_experiment(slice.problem, trial))
      return observed(*cause);
    slice.outputs = std::move(trial.outputs);
    Examination examination(slice, trial.verdict, trial.declaration, rerun.budget());
    return search(failure, examination);
  }

  Assessment search(PendingFailure& failure, Examination& examination) {
    // A user's outputs most often come from a right kernel that is declared wrongly. No other failure has a
    // vote on their advice, so it is sought first, and may spare the search for a mistake.
    if (!failure.rerun) failure.advisory = advisory_for(examination, failure.result->target);
    const Budget::Share share(examination.budget, failure.rerun ? kShareOfCause : 1,
                              "the search for a cause");
    // Outputs that are all NaN fit any overflow, which only a further launch can confirm.
    Search all{.tries_sizes = !failure.advisory || !failure.advisory->decides_sizes,
               .tries_range = failure.rerun || !has_only_nans(examination.verdict)};
    const bool is_excused = failure.advisory && failure.advisory->excuses_errors;
    Explanations causes = is_excused ? examination.fits() : causes_in_turn(examination, all);
    const auto is_of_range = [](const Explanation& each) { return each.cause.has(kOfRange); };
    if (failure.rerun && std::ranges::any_of(causes, is_of_range) &&
        !failure.rerun->is_about_right_near_one(examination.whole.problem)) {
      all.tries_range = false;
      causes = causes_in_turn(examination, all);
    }
    return examination.assess(std::move(causes), all);
  }

  // Tries the causes of earlier failures before the whole table, where that saves work or chance fits.
  Explanations causes_in_turn(Examination& examination, const Search& all) {
    const Verdict& verdict = examination.verdict;
    int64_t& searches = searches_[examination.whole.problem.op];
    // Half of the full searches are kept for failures that nothing found so far explains.
    if (!found_.empty() && (searches >= kFullSearches / 2 || says_little(verdict))) {
      Explanations known =
          examination.causes({.among = found_, .nans_are_evidence = true, .tries_range = all.tries_range});
      if (!known.empty()) return known;
    }
    const bool is_too_small = verdict.strength.outputs < kLeastOutputsSearched && searches > 0;
    if (is_too_small) return {};
    Explanations causes = searches < kFullSearches ? examination.causes(all) : examination.fits();
    searches += 1 + (size_of(examination.whole.problem) / kSizeOfOneSearch);
    for (const CauseId cause : ids_of(causes)) {
      if (!contains(found_, cause)) found_.push_back(cause);
    }
    return causes;
  }

  // One case may pass under a declaration by chance, so others of its finding must agree. Returns the
  // failures that did, and gives the first its advisory.
  std::vector<PendingFailure*> poll(PendingFailure& first, std::vector<PendingFailure*> voters) const {
    std::erase_if(voters, [](const PendingFailure* each) {
      return each->rerun->test.large || each->rerun->test.is_sweep();
    });
    Poll poll(first.rerun->subject.backend.target);
    std::vector<PendingFailure*> agreeing;
    for (PendingFailure* voter : spread_over(voters, kMostVoters)) {
      if (vote(*voter->rerun, voter->result->failed_part, poll)) agreeing.push_back(voter);
      if (poll.is_lost() || is_cancelled()) return {};
      if (is_late()) break;
    }
    first.advisory = poll.outcome();
    return agreeing;
  }

  void advise(PendingFailure& first, std::span<PendingFailure> failures) const {
    if (evident_cause(first.result->verdict) || first.assessment.has(kNoAdvice)) return;
    std::vector<PendingFailure*> finding;
    for (PendingFailure& each : failures) {
      if (each.result->finding_key() == first.result->finding_key()) finding.push_back(&each);
    }
    const std::vector<PendingFailure*> agreeing = first.advisory ? finding : poll(first, finding);
    if (!first.advisory) return;
    if (first.advisory->corrects(first.assessment)) {
      for (PendingFailure* each : finding) {
        each->assessment.fitting = first.advisory->causes;
        each->assessment.place.clear();
        each->result->cause = each->assessment.for_report();
      }
    }
    const Properties advice = first.advisory->most_useful(first.assessment);
    for (const PendingFailure* each : agreeing) each->result->passes_with = advice;
  }

  const Subject* subject_;
  // Both maps count by operation.
  std::map<std::string, int64_t> searches_;
  std::map<std::string, int64_t> examined_;
  std::vector<CauseId> found_;
};

}  // namespace

void diagnose(std::span<Result> results, std::span<const Case> cases, const Subject& subject) {
  std::map<std::string_view, const Case*> by_id;
  for (const Case& test : cases) by_id[test.id] = &test;
  std::vector<PendingFailure> failures;
  for (Result& result : results) {
    if (fails_run(result.status) && result.verdict.failed())
      failures.push_back({&result, std::make_unique<Rerun>(subject, *by_id.at(result.id), result)});
  }
  Diagnosis(&subject).run(failures);
  for (const PendingFailure& failure : failures) failure.rerun->report_budget(failure.result->verdict);
}

void diagnose_outputs(Examination& examination, Result& result) {
  PendingFailure failure{.result = &result, .given = &examination};
  Diagnosis(nullptr).run({&failure, 1});
  examination.budget.report(result.verdict);
}

Diagnostics full_diagnostics() {
  const auto explain = [](Problem&& problem, Outputs&& outputs, const Declaration& declared, Result& result) {
    Budget budget(costs_of(problem, declared));
    const Slice whole{std::move(problem), std::move(outputs)};
    Examination examination(whole, result.verdict, declared, budget);
    diagnose_outputs(examination, result);
  };
  return {draw_pictures, explain, diagnose};
}

}  // namespace fpconform
