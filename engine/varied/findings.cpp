#include "engine/varied/findings.h"

#include <fmt/format.h>

#include <numeric>
#include <ranges>

namespace fpconform::varied {
namespace {

constexpr size_t kMostExaminedFindings = 3;
constexpr double kMostCostOfShrinking = 6;
// On less than this, many mistakes give the same outputs, and diagnosis could not tell them apart.
constexpr int64_t kLeastTellingSize = 8;
constexpr int64_t kLeastTellingOutputs = 256;

Cause unexamined_cause() { return {"unexamined", "this failure was not examined: its rerun does that"}; }

// These hazards change no value that the reference reads, so a failure that needs one names its cause.
std::optional<Cause> cause_of_hazard(const Case& test) {
  if (test.has(kRepeated)) return Cause{"race", "only some of its launches on the same inputs are wrong"};
  if (test.has(kInPlace))
    return Cause{"overwrites-input",
                 "it is right until the output is its input: it writes what it has still to read"};
  if (test.kind == Kind::memory)
    return Cause{"strides",
                 "it is right on dense tensors: a stride or an offset is ignored, or padding is read"};
  if (test.kind == Kind::poison)
    return Cause{"reads-unused-memory", "it is right until NaN is put where the reference does not read"};
  if (test.kind == Kind::history)
    return Cause{"reads-stale-memory",
                 "it is right but for the calls before it: it keeps something from one"};
  return std::nullopt;
}

// Returns how a failure shows. Wrong values are all alike, since a smaller case may show them otherwise.
Symptoms sign_of(const Attempt& failure) {
  const Symptoms first = failure.result.verdict.findings.begin()->first;
  return failure.explained && first != Symptoms{Symptom::too_weak} ? Symptoms{Symptom::wrong_value} : first;
}

// The way from one failure to the least case that fails alike.
class Descent {
 public:
  Descent(const Session& session, const Attempt& failure) : session_(session), path_{failure} {}

  void run() {
    drop_options_and_edits();
    narrow_edit();
    const std::vector<Axis> axes = least().setup.axes;
    std::vector<size_t> order(axes.size());
    std::iota(order.begin(), order.end(), size_t{0});
    // The longest axis goes first, since that makes all later runs cheaper.
    std::ranges::stable_sort(order, std::greater(), [&](size_t axis) { return axes[axis].size; });
    for (const int64_t floor : {kLeastTellingSize, int64_t{1}}) {
      for (const size_t axis : order) bisect(axis, floor);
    }
  }

  const Case& least() const { return path_.back().test; }
  const std::vector<Onset>& onsets() const { return onsets_; }
  const std::vector<std::string>& facts() const { return facts_; }

  const Attempt& most_telling() const {
    const std::vector<Axis>& first = path_.front().test.setup.axes;
    const auto is_long_enough = [](const Axis& now, const Axis& before) {
      return now.size >= std::min(before.size, kLeastTellingSize);
    };
    for (const Attempt& each : std::views::reverse(path_)) {
      if (each.result.verdict.strength.outputs >= kLeastTellingOutputs &&
          std::ranges::equal(each.test.setup.axes, first, is_long_enough))
        return each;
    }
    return path_.front();
  }

 private:
  // A case that fails as the first did becomes the least.
  Status status_of(const Case& test) {
    if (spent_ > kMostCostOfShrinking || !session_.has_time() || !session_.bench().loss().empty())
      return Status::skipped;
    Attempt attempt = session_.bench().attempt(test, 0);
    spent_ += attempt.cost;
    if (!attempt.has_failed()) return attempt.result.status;
    if (sign_of(attempt) != sign_of(path_.front())) return Status::weak;
    path_.push_back(std::move(attempt));
    return Status::fail;
  }

  void drop_options_and_edits() {
    const Case first = least();
    for (const auto& option : first.setup.options) {
      Setup without = least().setup;
      std::erase(without.options, option);
      if (status_of(least().at(without)) == Status::pass)
        facts_.push_back(fmt::format("it passes without {}={}", option.first, option.second));
    }
    for (const Edit& edit : first.edits) {
      Edits rest = least().edits;
      std::erase(rest, edit);
      status_of(least().with(rest));
    }
  }

  void narrow_edit() {
    const Case test = least();
    if (test.edits.size() != 1 || test.edits[0].target != kAll || test.kind == Kind::history) return;
    for (const Argument& argument : session_.bench().example(test.setup.options).arguments()) {
      const Edit alone{argument.name, test.edits[0].name, test.edits[0].amount};
      const bool applies =
          test.kind == Kind::memory ? contains(argument.layouts, alone) : argument.is_varied();
      if (applies && status_of(test.with({alone})) == Status::fail) return;
    }
  }

  void bisect(size_t index, int64_t floor) {
    const Axis axis = least().setup.axes[index];
    if (std::ranges::count(onsets_, axis.name, &Onset::axis) != 0) return;
    int64_t low = ceil_div(floor, axis.multiple) - 1;
    int64_t high = axis.size / axis.multiple;
    Status below = Status::skipped;
    for (int64_t middle = low + 1; low + 1 < high; middle = (low + high) / 2) {
      const Status status = status_of(least().at(least().setup.resized(index, middle * axis.multiple)));
      if (status == Status::fail) {
        high = middle;
      } else {
        low = middle;
        below = status;
      }
    }
    if (below == Status::pass && least().edits.empty() && fails_on_other_draws())
      onsets_.push_back({axis.name, low * axis.multiple, high * axis.multiple});
  }

  // Each size has other values, so a failure that needs rare ones may only seem to begin at one.
  bool fails_on_other_draws() const {
    return std::ranges::all_of(std::array{1, 2, 3}, [&](int turn) {
      return session_.has_time() && session_.bench().attempt(least(), turn).has_failed();
    });
  }

  const Session& session_;
  std::vector<Attempt> path_;
  std::vector<Onset> onsets_;
  std::vector<std::string> facts_;
  double spent_ = 0;
};

// A hazard is not to blame at a setup where ordinary values fail too.
std::vector<std::vector<Attempt*>> sorted_into_findings(std::vector<Attempt*> failures,
                                                        const Session& session) {
  std::erase_if(failures, [](const Attempt* each) {
    return !each->has_failed() || sign_of(*each) == Symptoms{Symptom::too_weak};
  });
  std::ranges::stable_partition(failures, [](const Attempt* each) { return each->test.edits.empty(); });
  std::map<std::string, Symptoms> of_ordinary;
  const auto fails_without_hazard = [&](const Attempt& failure) {
    const auto [known, is_new] = of_ordinary.try_emplace(failure.test.setup.text());
    const Case ordinary = Case::ordinary(failure.test.setup);
    if (failure.test.edits.empty()) {
      known->second = sign_of(failure);
    } else if (is_new && session.has_time() && session.bench().loss().empty() &&
               !session.selection().leaves_out(ordinary)) {
      if (const Attempt plain = session.bench().attempt(ordinary, 0); plain.has_failed())
        known->second = sign_of(plain);
    }
    return known->second == sign_of(failure);
  };
  std::map<std::pair<Kind, Symptoms>, size_t> numbers;
  std::vector<std::vector<Attempt*>> findings;
  // NOLINTNEXTLINE(misc-const-correctness): the findings hold it as it is.
  for (Attempt* const each : failures) {
    const Kind kind = fails_without_hazard(*each) ? Kind::size : each->test.kind;
    const auto [number, is_new] = numbers.try_emplace({kind, sign_of(*each)}, findings.size());
    if (is_new) findings.emplace_back();
    findings[number->second].push_back(each);
  }
  return findings;
}

// This also gives the finding's first result the notes and the advice of the diagnosis.
Cause cause_after(const Descent& descent, Attempt& first, Bench& bench) {
  const Case& least = descent.least();
  const bool needs_hazard = !least.edits.empty() &&
                            bench.attempt(Case::ordinary(first.test.setup), 0).result.status == Status::pass;
  std::optional<Cause> of_hazard = needs_hazard ? cause_of_hazard(least) : std::nullopt;
  if (of_hazard) {
    if (least.edits != first.test.edits)
      of_hazard->facts.push_back(text_of(least.edits) + " alone makes it fail");
    add_new(of_hazard->facts, descent.facts());
    return *of_hazard;
  }
  const Attempt& telling = descent.most_telling();
  const Result explained = telling.explained();
  first.result.verdict.notes = explained.verdict.notes;
  first.result.passes_with = explained.passes_with;
  Cause cause = explained.cause.id.empty() ? unexamined_cause() : explained.cause;
  if (needs_hazard) cause.facts.push_back("it passes without " + text_of(first.test.edits));
  add_new(cause.facts, descent.facts());
  if (telling.test.id() != first.test.id()) cause.facts.push_back("this was found on " + telling.test.id());
  return cause;
}

Cause examined(Attempt& first, const Session& session, Shrinking shrinking) {
  Bench& bench = session.bench();
  if (!session.has_time() || !bench.loss().empty()) return unexamined_cause();
  if (!first.fails_again())
    return {"race", "it passed when it ran again: it has a race, or depends on an earlier call"};
  Descent descent(session, first);
  if (shrinking == Shrinking::on) {
    descent.run();
    first.result.reproducer = {.shapes = descent.least().setup.text(),
                               .replay = bench.rerun_of(descent.least().id())};
    first.result.onsets = descent.onsets();
  }
  return first.explained && bench.loss().empty() ? cause_after(descent, first, bench) : unexamined_cause();
}

}  // namespace

void examine(const std::vector<Attempt*>& attempts, const Session& session, Shrinking shrinking) {
  size_t count = 0;
  for (const std::vector<Attempt*>& finding : sorted_into_findings(attempts, session)) {
    Attempt& first = *finding.front();
    const Cause cause =
        count++ < kMostExaminedFindings ? examined(first, session, shrinking) : unexamined_cause();
    if (!first.explained) continue;
    first.result.cause = cause;
    for (Attempt* const each : std::span(finding).subspan(1)) {
      // The reports would make a finding of each kind's unknown causes.
      const bool is_apart = cause.id == "unknown" && each->test.kind != first.test.kind;
      each->result.cause = {is_apart ? "unexamined" : cause.id,
                            "this failure was not examined, and is counted with " + first.test.id()};
    }
  }
}

}  // namespace fpconform::varied
