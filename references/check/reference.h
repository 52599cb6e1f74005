#pragma once

// A reference says what is right for one problem. It never loops over a kernel's outputs and never makes a
// verdict: the checker does that, in checker.h. From the outside in, a reference consists of:
//
//   Reference        the legal ways through the arithmetic, of which a kernel must follow one
//   Way              the references of the problem's outputs, for one of those ways
//   OutputReference  how to cut one output into tiles, and what to expect in a region of it
//   Expectations     the right codes of each element of that region

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"
#include "references/check/brackets.h"
#include "references/check/region.h"
#include "references/replay/replayable.h"
#include "references/subproblem.h"

namespace fpconform {

// These are the expectations of the two outputs of a run with the least and the greatest exact value.
using Extremes = std::array<Expectation, 2>;

// What a reference expects in one region. `i` and `j` count the region's rows and columns. One thread uses
// the object, and never goes back to an earlier row. Only `expect` is required, and the rest saves time.
class Expectations {
 public:
  virtual ~Expectations() = default;

  virtual Expectation expect(int64_t i, int64_t j) = 0;
  // Brackets at most kRun outputs of row i, from column `first` on. Returns false if it cannot.
  virtual bool bracket(int64_t /*i*/, int64_t /*first*/, int64_t /*count*/, Brackets& /*brackets*/) {
    return false;
  }
  // Narrows the brackets of output `at` of the run that was bracketed last, for less than `expect` costs.
  // Returns false if it cannot.
  virtual bool narrow(int64_t /*at*/, Brackets& /*brackets*/) { return false; }
  // Returns something only if every output of the run has the set that its extremes share, if they share one.
  virtual std::optional<Extremes> extremes(int64_t /*i*/, int64_t /*first*/, int64_t /*count*/) {
    return std::nullopt;
  }
  // Hands `use` the estimates that the sharp tests choose their suspects by. See `has_cheap_estimates`.
  virtual void estimate(const std::function<void(const Estimator&)>& /*use*/) {}
  // Hands `use` cheaper estimates whose norms are only lower bounds, and exact ones that suit a few outputs.
  // Returns what `use` returns. If that is false, the checker goes on to `estimate`.
  using RoughUse = std::function<bool(const Estimator& rough, const Estimator& exact)>;
  virtual bool estimate_roughly(const RoughUse& /*use*/) { return false; }
  // Holds the fast arithmetic to a slow definition at one output, and throws if they differ. A verdict must
  // not rest on a product that a compiler or a processor got wrong.
  virtual void spot_check() {}
};

// The checker says what it will ask of a region, so that a reference prepares nothing in vain.
struct Needs {
  bool brackets = false;
  bool estimates = false;
  bool every_set = false;
  // The region is tiny, and most likely the only one that will be asked for.
  bool is_glance = false;
};

// A tile is the region that one thread checks at a time. Its columns are neighbours.
struct OutputTile {
  int64_t matrix = 0;
  Region region;
  // Where rows of the matrix have equal expectations, the region holds the first of each class of them. For
  // each of its rows, this lists the other rows of the class.
  std::vector<Rows> equal_rows;
  // Where columns have equal expectations, the region holds the first of every class. For each column of the
  // matrix, this gives the place of its class in the region.
  std::vector<int16_t> class_of_column;

  bool has_classes() const { return !equal_rows.empty() || !class_of_column.empty(); }
};

// A visit returns false to stop.
using TileVisit = std::function<bool(OutputTile tile)>;

// Says which zero a bracket around zero accepts.
enum class ZeroSign : uint8_t { either, of_exact };

struct OutputReference {
  OutputReference(const TensorSpec& output, const Encoding& rounded_to)
      : spec(output), encoding(rounded_to), rows(output.rows()), columns(output.columns()) {}

  int64_t index_of(int64_t matrix, int64_t row, int64_t column) const {
    return (((matrix * rows) + row) * columns) + column;
  }

  TensorSpec spec;
  Encoding encoding;
  // The output is seen as matrices of this size. A reference may choose another size than the tensor's.
  int64_t rows;
  int64_t columns;
  std::string_view matrix_noun = "batch item";

  // Visits tiles that hold each output once, matrix by matrix. The tiles depend on the problem alone, so that
  // every machine gives the same examples.
  std::function<void(const TileVisit& visit)> for_each_tile;
  // It takes this many tiles to repay a thread.
  int64_t tiles_per_task = 1;
  // Several threads call this at once.
  std::function<std::unique_ptr<Expectations>(int64_t matrix, const Region& region, const Needs& needs)>
      expect;
  ZeroSign zero_sign = ZeroSign::either;
  // Returns the inputs that a report shows beside a wrong output. It may be null.
  std::function<std::vector<Element>(int64_t index)> describe;

  // Returns the replays for the sharp tests, of which the kernel must match one. It is null for an output
  // that is no long sum.
  std::function<std::vector<ReplayableMatrices>()> replays;
  // If this is set, the proof's products are large and give the sharp tests' estimates on the side.
  bool has_cheap_estimates = false;
  // The smallest error that a verdict would catch is not measured on a side output, such as a log-sum-exp.
  bool is_side_output = false;
};

struct Way {
  // Keeps a problem that was derived from the caller's alive for the output references.
  const Problem& keep(Problem derived) {
    return *derived_problems.emplace_back(std::make_unique<Problem>(std::move(derived)));
  }

  std::vector<std::unique_ptr<Problem>> derived_problems;
  std::vector<OutputReference> outputs;
  // Adds what only the outputs together show, such as a bias or the rule behind all wrong ones. It may be
  // null.
  std::function<void(Verdict& verdict)> examine_whole;
  // If the sums have no bit-exact model, this says so, as in "attention has no model". Demanding their very
  // bits then makes the verdict weak, and leaves the sharp tests out unless the next member is set.
  std::string_view lacks_model;
  bool is_replayed_without_model = false;
};

struct Reference;

// The arguments outlive the result. `outputs` are the kernel's, for a reference that depends on its choices,
// as a quantizer's codes depend on its scales. Any other reference does not read them.
using MakeReference = Reference(const Problem& problem, const Outputs& outputs,
                                const Declaration& declaration);

struct Reference {
  static Reference of(std::function<Way()> only_way) {
    return {.way = [only_way = std::move(only_way)](size_t) { return only_way(); }};
  }

  // A kernel keeps to one way in all of a call. The most common way comes first.
  size_t ways = 1;
  std::function<Way(size_t number)> way;
  // Returns a few rows that hold a verdict's examples, on which to rank the ways that are left. It is null
  // where the rows depend on each other, or are too few to be worth it.
  std::function<Subproblem(const Verdict& failed)> sample;

  // A problem that consists of plainer ones has these in place of ways.
  ForEachSubproblem* subproblems = nullptr;
  MakeReference* reference_of_subproblem = nullptr;
};

}  // namespace fpconform
