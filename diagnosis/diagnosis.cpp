#include "diagnosis/diagnosis.h"

#include <fmt/format.h>

#include <map>

#include "diagnosis/causes/causes.h"
#include "diagnosis/pictures.h"
#include "diagnosis/shrink.h"
#include "engine/run/memory_reservation.h"
#include "engine/run/run_case.h"
#include "engine/verify/case_files.h"
#include "framework/error.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

// After this many searches of all explanations in one operation, only those that have fitted are tried.
constexpr int kFullSearches = 24;
constexpr int kLaunchesForRace = 12;
constexpr size_t kMostReproducers = 12;
constexpr int64_t kMostTermsExplained = 1 << 26;

const Cause kRace{"race", "the same launch on the same memory gives different outputs"};
const Cause kStrides{"strides",
                     "it is right once the rows have no padding: a stride is ignored, or padding is read"};
const Cause kStale{"reads-stale-memory",
                   "the outputs depend on what lies beside the inputs, or in the output beforehand"};

const Cause kNeedsSize{"needs-size",
                       "the same rows and columns are right as a small problem of their own: the fault lies "
                       "in tiling, batching or offsets, or is a race"};

struct Suspect {
  Result* result;
  const Case* test;
  std::vector<Cause> fitting;
};

bool says_little(const Verdict& verdict) { return verdict.strength.outputs < 64 || verdict.wrong < 8; }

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
      suspect.fitting = evident
                            ? std::vector{confirmed(*evident, suspect, [&] { return problem_of(suspect); })}
                            : examine(suspect);
    }
    assign_causes(suspects);
    std::vector<std::string> shrunk;
    for (const Suspect& suspect : suspects) {
      if (shrunk.size() == kMostReproducers || subject_.cancelled) return;
      if (contains(shrunk, suspect.result->finding_key())) continue;
      shrunk.push_back(suspect.result->finding_key());
      add_reproducer(suspect);
    }
  }

 private:
  Problem problem_of(const Suspect& suspect) const {
    const MemoryReservation memory(*suspect.test, subject_.executor);
    Problem problem =
        problem_for(*suspect.test, subject_.seed, suspect.result->failed_part, subject_.backend);
    if (!suspect.test->large) return problem;
    return window_of(problem, suspect.result->verdict, subject_.backend.limits.shapes);
  }

  Trial attempt(const Suspect& suspect, const Problem& problem, int launches = 2) const {
    return try_problem(subject_.executor, problem, subject_.backend.declaration, launches,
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

  std::vector<Cause> examine(const Suspect& suspect) {
    const Problem problem = problem_of(suspect);
    const Trial trial = attempt(suspect, problem, std::max(suspect.test->launches, 2));
    if (trial.reply.outcome != Outcome::ok) return {};
    if (suspect.test->large && !trial.verdict.failed()) return {kNeedsSize};
    if (const std::optional<Cause> cause = cause_by_experiment(suspect, problem, trial)) return {*cause};
    const Failure failure(problem, trial.outputs, subject_.backend.declaration);
    int& searches = searches_[problem.op];
    // Half of the searches are kept for failures that nothing found so far explains.
    std::vector<Cause> causes;
    if ((searches >= kFullSearches / 2 || says_little(trial.verdict)) && !found_.empty())
      causes = causes_of(failure, found_);
    if (!causes.empty() || searches++ >= kFullSearches) return causes;
    causes = causes_of(failure);
    for (const Cause& cause : causes) {
      if (!contains(found_, cause.id)) found_.push_back(cause.id);
    }
    return causes;
  }

  // One case may fit several explanations by chance. Each failure goes to that which explains the most.
  static void assign_causes(std::vector<Suspect>& suspects) {
    for (;;) {
      std::map<std::string, std::vector<Suspect*>> explained;
      for (Suspect& suspect : suspects) {
        if (!suspect.result->cause.id.empty()) continue;
        for (const Cause& cause : suspect.fitting) explained[cause.id].push_back(&suspect);
      }
      if (explained.empty()) break;
      const auto& best = std::ranges::max_element(explained, {}, [](const auto& each) {
                           return each.second.size();
                         })->second;
      for (Suspect* suspect : best) {
        std::erase_if(suspect->fitting, [&](const Cause& cause) { return explained[cause.id] != best; });
        std::ranges::sort(suspect->fitting, {}, &Cause::id);
        suspect->result->cause = sole_cause(suspect->fitting);
      }
    }
    for (const Suspect& suspect : suspects) {
      if (suspect.result->cause.id.empty()) suspect.result->cause = sole_cause({});
    }
  }

  // A smaller problem counts only if it fails for the same reason.
  bool fails_alike(const Suspect& suspect, const Problem& problem, const Trial& trial) const {
    const std::string& id = suspect.result->cause.id;
    if (trial.reply.outcome != Outcome::ok || !trial.verdict.failed()) return false;
    if (const std::optional<Cause> evident = evident_cause(trial.verdict))
      return confirmed(*evident, suspect, [&] { return problem; }).id == id;
    if (id == "unknown") return true;
    if (const std::optional<Cause> cause = cause_by_experiment(suspect, problem, trial))
      return cause->id == id;
    return !causes_of(Failure(problem, trial.outputs, subject_.backend.declaration), split(id, '|')).empty();
  }

  void add_reproducer(const Suspect& suspect) const {
    Result& result = *suspect.result;
    if (contains(std::array{"race", "crash", "hang", "error", "needs-size", "seed-ignored", "biased-draws"},
                 result.cause.id))
      return;
    const Problem least =
        shrink(problem_of(suspect), subject_.backend.limits.shapes, [&](const Problem& problem) {
          return !subject_.cancelled && fails_alike(suspect, problem, attempt(suspect, problem));
        });
    const Verdict verdict = attempt(suspect, least).verdict;
    if (!verdict.failed()) return;
    std::vector<std::string> shapes;
    for (const std::string& name : find_operation(least.op).signature.names_of(Purpose::operand))
      shapes.push_back(name + " " + bracketed(least.input(name).spec().shape));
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

  const Subject& subject_;
  std::map<std::string, int> searches_;
  std::vector<std::string> found_;
};

// Each explanation judges the outputs again, so long sums are explained from a few of them.
Cause cause_in(Problem&& problem, Outputs&& outputs, const Verdict& verdict, const Declaration& declaration) {
  if (const std::optional<Cause> evident = evident_cause(verdict)) return *evident;
  if (!find_operation(problem.op).signature.sums_along_k() ||
      verdict.strength.outputs * problem.inputs.front().spec().columns() <= kMostTermsExplained)
    return sole_cause(causes_of(Failure(problem, std::move(outputs), declaration)));
  // Among the inputs, the output is cut like them.
  problem.inputs.push_back(std::move(output(outputs, "out").tensor));
  Problem window = window_of(problem, verdict, {});
  Outputs in_window{{window.inputs.back()}};
  window.inputs.pop_back();
  Cause cause = sole_cause(causes_of(Failure(window, std::move(in_window), declaration)));
  cause.text += " (tried on the 16x16 outputs around the first wrong one)";
  return cause;
}

}  // namespace

Diagnostics full_diagnostics() { return {draw_pictures, cause_in, diagnose}; }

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
