#include "references/check/sharp.h"

#include <fmt/format.h>

#include <numeric>

#include "framework/parallel.h"
#include "references/check/best_way.h"
#include "references/check/excess.h"
#include "references/check/limits.h"
#include "references/numerics/portable_math.h"

namespace fpconform {
namespace {

// How much of a group is replayed.
struct Budget {
  double cost;  // One replay may cost this much.
  size_t outputs;
};
// Most suspects are cleared by their first replays, and the sample for the strength always gets all.
constexpr Budget kForSuspects{0x1p21, 4096};
constexpr Budget kForStrength{0x1p18, 1024};
constexpr Budget kForChoosingAWay{0x1p18, 64};
constexpr double kCostWorthThreads = 0x1p14;
constexpr double kCostOfHardness = 0x1p25;
constexpr int64_t kOutputsOfALine = 16;
constexpr int64_t kShortestSide = 4;
// An output that is off by this share of its norm must not pass without a replay.
constexpr double kGrossExcess = 0.25;
constexpr int kFirstReplays = 2;
// Hasty tests give up on a group that is this far over a limit after twice the first replays.
constexpr double kHopelessShare = 8;

// Chooses one from each of `count` equal stretches, at a place that falls in step with no tile.
std::vector<int64_t> spread_over(const std::vector<int64_t>& all, int64_t count) {
  std::vector<int64_t> chosen;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * std::ssize(all) / count;
    const int64_t length = ((i + 1) * std::ssize(all) / count) - first;
    chosen.push_back(all[first + (i * 7919 % 1009 * length / 1009)]);
  }
  return chosen;
}

Region sample_of(const Region& region, const Replayable& matrix, const Budget& budget) {
  int64_t rows = std::ssize(region.rows);
  int64_t columns = std::ssize(region.columns);
  const auto cost_of_each = [&](int64_t down, int64_t across) {
    return matrix.cost(down, across) / static_cast<double>(down * across);
  };
  while (rows * columns > kShortestSide * kShortestSide &&
         (std::cmp_greater(rows * columns, budget.outputs) || matrix.cost(rows, columns) > budget.cost)) {
    const int64_t fewer_rows = rows - ceil_div(rows, 4);
    const int64_t fewer_columns = columns - ceil_div(columns, 4);
    const bool rows_are_better = matrix.cost(rows, columns) > budget.cost
                                     ? cost_of_each(fewer_rows, columns) <= cost_of_each(rows, fewer_columns)
                                     : rows > columns;
    if (columns <= kShortestSide || (rows > kShortestSide && rows_are_better)) {
      rows = fewer_rows;
    } else {
      columns = fewer_columns;
    }
  }
  return {spread_over(region.rows, rows), spread_over(region.columns, columns)};
}

enum class Lines : uint8_t { rows, columns };

// Returns the root mean square of what one replay loses in each row or column of a region, over the norms.
std::vector<double> replayed_sizes(const Replayable& matrix, const Region& region, Lines lines) {
  constexpr int64_t kLinesAtOnce = 64;
  const bool of_rows = lines == Lines::rows;
  const std::vector<int64_t>& all = of_rows ? region.rows : region.columns;
  const auto length = static_cast<double>((of_rows ? region.columns : region.rows).size());
  std::vector<double> sizes(all.size());
  in_parallel(ceil_div(std::ssize(all), kLinesAtOnce), [&](int64_t part) {
    const int64_t first = part * kLinesAtOnce;
    const std::vector some(all.begin() + first,
                           all.begin() + std::min(first + kLinesAtOnce, std::ssize(all)));
    const Region some_lines = of_rows ? Region{some, region.columns} : Region{region.rows, some};
    const std::unique_ptr<Replayer> replayer = matrix.replayer(some_lines);
    const std::vector<double> errors = replayer->replay(0).totals;
    for (size_t i = 0; i < errors.size(); ++i) {
      const double share = errors[i] / replayer->truths[i].norm;
      if (std::isfinite(share))
        sizes[first + (of_rows ? i / some_lines.columns.size() : i % some_lines.columns.size())] +=
            share * share;
    }
  });
  for (double& size : sizes) size = std::sqrt(size / length);
  return sizes;
}

// The least relative error of this sign, in all outputs, that the test fails.
double least_caught(const GroupTest& test, double sign) {
  const auto fails = [&](double exponent) {
    return test.measure_at(1 + (sign * portable::exp2(exponent))).share > 1;
  };
  double passing = -24;
  double failing = 0;
  if (!fails(failing)) return kInfinity;
  for (int step = 0; step < 8; ++step) {
    const double middle = (passing + failing) / 2;
    (fails(middle) ? failing : passing) = middle;
  }
  return portable::exp2(failing);
}

std::string percent_text(double share) {
  return share < 0.1 ? fmt::format("{:.2g}%", 100 * share) : fmt::format("{:.0f}%", 100 * share);
}

std::string range_text(std::string_view name, const std::vector<int64_t>& indices) {
  if (indices.size() == 1) return fmt::format("{} {}", name, indices.front());
  return fmt::format("{}s {}-{}", name, indices.front(), indices.back());
}

// What the tests make of one way of rounding the operands.
struct SharpOutcome {
  Verdict failure;
  Strength strength;
  double share = 0;
  int64_t left_out = 0;
  double largest_left_out = 0;
  std::vector<int64_t> accept_zero;  // for each matrix so far
};

// An error in every output shows in any matrix, so a few attempts at measuring that are enough.
bool wants_strength(const SharpOutcome& so_far, int64_t index) {
  return std::isinf(so_far.strength.caught_error()) && index < 3;
}

struct TestedOutput {
  const Tensor& tensor;
  Encoding encoding;
  bool is_hasty = false;
};

// The sharp tests of one matrix.
class MatrixTests {
 public:
  MatrixTests(const Replayable& matrix, const TestedOutput& out, int64_t index)
      : matrix_(matrix),
        out_(out.tensor),
        is_hasty_(out.is_hasty),
        index_(index),
        encoding_(out.encoding),
        whole_{rows_between(0, out_.spec().rows()), rows_between(0, out_.spec().columns())} {}

  // Less is better: how many outputs are left out, and then how far off the others are.
  std::pair<int64_t, double> misfit() const {
    const Group sample = group_of(whole_, kForChoosingAWay);
    return {sample.region.size() - sample.test.taking_part(), sample.test.excess_size()};
  }

  SuspectSearch start_suspect_search() const { return search_like(first_sample()); }

  // `filled` is the search for suspects, if the proof has filled it in.
  void run(SharpOutcome& outcome, const SuspectSearch* filled) const {
    std::optional<Group> sample;
    const auto first = [&]() -> Group& { return sample ? *sample : sample.emplace(first_sample()); };
    if (is_hasty_ && convicts(first(), "", whole_, outcome)) return;
    Suspects suspects = filled != nullptr ? filled->finish() : search_like(first()).run(matrix_);
    // A row must not hide behind others that are harder for the unit.
    const Usual& usual = suspects.source->usual();
    if (usual.size > usual.unseen / 2 || suspects.left_out > 0)
      suspects = suspects.source->finish(
          hardness_of(suspects.source->lines_in_doubt(), std::max(usual.size, 0x1p-100)));
    outcome.accept_zero = {suspects.accept_zero};
    outcome.left_out += suspects.left_out;
    outcome.largest_left_out = suspects.largest_left_out;

    // The smallest group that holds most of the error says best where the fault is.
    const auto others = std::ranges::stable_partition(
        suspects.groups, [](const SuspectGroup& each) { return each.share > 0.8; });
    const std::span leading(suspects.groups.begin(), others.begin());
    std::ranges::stable_sort(leading, {}, [](const SuspectGroup& each) { return each.region.size(); });
    const auto is_guilty = [&](const SuspectGroup& suspect) {
      Group group = group_of(suspect.region, kForSuspects);
      return convicts(group, suspect.kind, suspect.region, outcome);
    };
    if (std::ranges::any_of(leading, is_guilty) ||
        (!suspects.sample_is_cleared && convicts(first(), "", whole_, outcome)) ||
        std::ranges::any_of(others, is_guilty))
      return;
    if (wants_strength(outcome, index_)) measure_strength(outcome);
  }

 private:
  struct Group {
    Region region;
    GroupTest test;
    bool is_costly;
  };

  Group first_sample() const {
    Budget budget = kForSuspects;
    budget.cost /= static_cast<double>(out_.spec().matrices());
    Group sample = group_of(whole_, budget);
    sample.test.replay_up_to(kFirstReplays, sample.is_costly);
    return sample;
  }

  SuspectSearch search_like(const Group& sample) const {
    return {out_,
            index_,
            encoding_,
            {sample.test.replayed_size(), sample.test.replayed_slope(), sample.test.replayer().unseen,
             sample.test.measure().share <= 1}};
  }

  // Replays a few outputs of each of these rows and columns once, if that would be cheap enough for all.
  Hardness hardness_of(const Region& in_doubt, double usual_size) const {
    const auto of_lines = [&](Lines lines) {
      const auto along = lines == Lines::rows ? &Region::rows : &Region::columns;
      const auto across = lines == Lines::rows ? &Region::columns : &Region::rows;
      Region region = whole_;
      region.*across = spread_over(whole_.*across, std::min(std::ssize(whole_.*across), kOutputsOfALine));
      const double cost = matrix_.cost(std::ssize(region.rows), std::ssize(region.columns));
      if (is_hasty_ || cost * static_cast<double>(out_.spec().matrices()) > kCostOfHardness)
        return std::vector<double>();
      region.*along = in_doubt.*along;
      const std::vector<double> sizes = replayed_sizes(matrix_, region, lines);
      std::vector<double> hardness((whole_.*along).size(), 1);
      for (size_t i = 0; i < sizes.size(); ++i) hardness[(region.*along)[i]] = sizes[i] / usual_size;
      return hardness;
    };
    return {of_lines(Lines::rows), of_lines(Lines::columns)};
  }

  int64_t index_of(int64_t row, int64_t column) const {
    return (((index_ * out_.spec().rows()) + row) * out_.spec().columns()) + column;
  }

  Group group_of(const Region& all, const Budget& budget) const {
    Region region = sample_of(all, matrix_, budget);
    std::unique_ptr<Replayer> replayer = matrix_.replayer(region);
    std::vector<std::optional<Rounded>> got;
    for (const int64_t row : region.rows) {
      for (const int64_t column : region.columns)
        got.push_back(rounded_sum_in(out_.code(index_of(row, column)), *encoding_.format,
                                     replayer->truths[got.size()]));
    }
    GroupTest test(std::move(replayer), encoding_, std::move(got));
    const double cost = matrix_.cost(std::ssize(region.rows), std::ssize(region.columns));
    return {std::move(region), std::move(test), cost > kCostWorthThreads};
  }

  // Replays until the limits excuse the group, or there is no replay left.
  bool convicts(Group& group, std::string_view kind, const Region& named, SharpOutcome& outcome) const {
    GroupTest& test = group.test;
    while (test.measure().share > 1) {
      const bool is_hopeless =
          is_hasty_ && test.replays() > kFirstReplays && test.measure().share > kHopelessShare;
      if (test.replays() == kReplays || is_hopeless) {
        outcome.share = test.measure().share;
        outcome.failure = failure_of(group, kind, named);
        return true;
      }
      test.replay_up_to(std::clamp(2 * test.replays(), kFirstReplays, kReplays), group.is_costly);
    }
    return false;
  }

  // The sample is tested too, so what it is said to catch, it does catch.
  void measure_strength(SharpOutcome& outcome) const {
    Group sample = group_of(whole_, kForStrength);
    sample.test.replay_up_to(kReplays, sample.is_costly);
    if (convicts(sample, "", whole_, outcome)) return;
    outcome.share = std::max(outcome.share, sample.test.measure().share);
    outcome.strength.caught_above = least_caught(sample.test, 1);
    outcome.strength.caught_below = least_caught(sample.test, -1);
  }

  Verdict failure_of(const Group& group, std::string_view kind, const Region& named) const {
    const Measurement measured = group.test.measure();
    const int64_t row = group.region.rows[measured.worst / group.region.columns.size()];
    const int64_t column = group.region.columns[measured.worst % group.region.columns.size()];
    const Truth& truth = group.test.replayer().truths[measured.worst];
    const double lost = group.test.replayed_error(measured.worst) + truth.slack;
    const Symptoms symptoms{Symptom::wrong_value, Symptom::sharp};
    Verdict verdict{.findings = {{symptoms, 1}}};
    verdict.mismatches.push_back({element_of(out_, index_of(row, column)),
                                  accept_between(truth.exact - lost, truth.exact + lost, encoding_), symptoms,
                                  truth.exact, lost});
    const std::string& name = out_.spec().name;
    verdict.where = {fmt::format("{} {}; {} {}", name, range_text("row", named.rows), name,
                                 range_text("column", named.columns))};
    if (out_.spec().matrices() > 1)
      verdict.where.insert(verdict.where.begin(), fmt::format("{} batch item {}", name, index_));
    verdict.notes = {
        what_is_wrong(group.test, kind.empty() ? "the matrix" : "this " + std::string(kind)),
        fmt::format("this rests on a sharp test and not on the proven bound: it is {:.1f} times the limit "
                    "that {} replays of the declared arithmetic on these inputs set",
                    measured.share, kReplays)};
    return verdict;
  }

  static std::string what_is_wrong(const GroupTest& test, const std::string& group) {
    const double slope = test.fitted_factor() - 1;
    // Where a factor accounts for most of the error, it says more than the error's size.
    if (test.excess_size_at(1 + slope) > 0.7 * test.excess_size())
      return fmt::format("{} is {} too {}", group, percent_text(std::fabs(slope)),
                         slope < 0 ? "small" : "large");
    return fmt::format("{} is off by {} of its terms' root sum of squares, where replays lose {}", group,
                       percent_text(test.excess_size()), percent_text(test.replayed_size()));
  }

  const Replayable& matrix_;
  const Tensor& out_;
  bool is_hasty_;
  int64_t index_;
  Encoding encoding_;
  Region whole_;
};

SharpOutcome test_matrices(const ReplayableMatrices& replays, const TestedOutput& out,
                           const std::map<int64_t, SuspectSearch>& filled) {
  const TensorSpec& spec = out.tensor.spec();
  SharpOutcome outcome;
  for (int64_t first = 0; first < spec.matrices() && !outcome.failure.failed();) {
    // Once the strength is known, no matrix depends on those before it.
    const int64_t count =
        wants_strength(outcome, first) ? 1 : std::min(2 * thread_count(), spec.matrices() - first);
    std::vector each(static_cast<size_t>(count),
                     SharpOutcome{.strength = outcome.strength, .share = outcome.share});
    in_parallel(count, [&](int64_t i) {
      const std::unique_ptr<Replayable> matrix = replays(first + i);
      const auto search = filled.find(first + i);
      each[i].accept_zero = {spec.rows() * spec.columns()};
      if (matrix)
        MatrixTests(*matrix, out, first + i).run(each[i], search == filled.end() ? nullptr : &search->second);
    });
    for (SharpOutcome& next : each) {
      if (outcome.failure.failed()) break;
      next.left_out += outcome.left_out;
      next.largest_left_out = std::max(next.largest_left_out, outcome.largest_left_out);
      outcome.accept_zero.push_back(next.accept_zero.front());
      next.accept_zero = std::move(outcome.accept_zero);
      outcome = std::move(next);
    }
    first += count;
  }
  return outcome;
}

// Returns the replays that fit a sample of the outputs, the best first. One that overflows where the kernel
// did not would pass for want of outputs to test.
std::vector<const ReplayableMatrices*> replays_that_fit(std::span<const ReplayableMatrices> all,
                                                        const TestedOutput& out) {
  if (all.size() == 1) return {all.data()};
  std::vector<std::pair<std::pair<int64_t, double>, const ReplayableMatrices*>> ranked;
  for (const ReplayableMatrices& replays : all) {
    const std::unique_ptr<Replayable> matrix = replays(0);
    ranked.emplace_back(matrix ? MatrixTests(*matrix, out, 0).misfit() : std::pair{INT64_MAX, 0.0}, &replays);
  }
  std::ranges::sort(ranked);
  std::vector<const ReplayableMatrices*> fitting;
  for (const auto& [misfit, replays] : ranked) {
    if (misfit.first == ranked.front().first.first) fitting.push_back(replays);
  }
  return fitting;
}

Verdict with_outcome(Verdict verdict, const SharpOutcome& outcome) {
  verdict.sharp_share = outcome.share;
  if (outcome.failure.failed()) {
    verdict.add(outcome.failure);
    return verdict;
  }
  Strength& strength = verdict.strength;
  strength.caught_above = std::min(strength.caught_above, outcome.strength.caught_above);
  strength.caught_below = std::min(strength.caught_below, outcome.strength.caught_below);
  if (std::isfinite(outcome.strength.caught_below)) {
    const std::vector<int64_t>& counts = outcome.accept_zero;
    strength.accept_zero =
        std::min(strength.accept_zero, std::accumulate(counts.begin(), counts.end(), int64_t{0}));
    for (int64_t index = 0; index < std::ssize(counts); ++index)
      verdict.limit_accept_zero(index, counts[index]);
  }
  if (outcome.largest_left_out > kGrossExcess) {
    verdict.why_weak =
        "the unit loses so much in so many outputs that not all that are far off were replayed";
  } else if (outcome.left_out > 0) {
    verdict.notes.push_back(
        fmt::format("this data is hard for the unit in places: the strangest outputs and groups were "
                    "replayed and are right, and "
                    "{} lesser ones were not replayed",
                    outcome.left_out));
  }
  return verdict;
}

Verdict test_output(const Verdict& proven, std::span<const ReplayableMatrices> all, const TestedOutput& out,
                    const std::map<int64_t, SuspectSearch>& filled) {
  const std::vector<const ReplayableMatrices*> fitting = replays_that_fit(all, out);
  if (fitting.empty()) return proven;
  return best_way(fitting.size(),
                  [&](size_t way) { return with_outcome(proven, test_matrices(*fitting[way], out, filled)); })
      .verdict;
}

}  // namespace

const std::vector<ReplayableMatrices>& SharpTests::replays() {
  return replays_ ? *replays_ : replays_.emplace(reference_.replays());
}

void SharpTests::start_search(int64_t matrix) {
  if (searches_.contains(matrix)) return;
  const std::unique_ptr<Replayable> replayable = replays().front()(matrix);
  searches_.emplace(matrix,
                    MatrixTests(*replayable, {got_, reference_.encoding}, matrix).start_suspect_search());
}

Verdict SharpTests::run(const Verdict& proven) {
  const TensorSpec& spec = got_.spec();
  if (reference_.rows == spec.rows())
    return test_output(proven, replays(), {got_, reference_.encoding, is_hasty_}, searches_);

  // The reference sees the rows of all of the tensor's matrices as one matrix.
  Tensor rows({spec.name, spec.format, {reference_.rows, reference_.columns}});
  std::ranges::copy(got_.bytes(), rows.bytes().begin());
  Verdict verdict = test_output(proven, replays(), {rows, reference_.encoding, is_hasty_}, searches_);
  if (!verdict.failed()) return verdict;
  for (Mismatch& example : verdict.mismatches)
    example.got = element_of(got_, index_of(example.got, rows.spec().shape));
  verdict.where = {fmt::format("with the rows of all {}s numbered in turn: {}", reference_.matrix_noun,
                               join(verdict.where, "; "))};
  return verdict;
}

}  // namespace fpconform
