#pragma once

// One pass over all outputs of a matrix, to find those that are worth a replay.

#include <memory>
#include <string>
#include <vector>

#include "framework/problem.h"
#include "references/replay/replayable.h"

namespace fpconform {

// What the replays of a sample lost, as shares of the norm.
struct Usual {
  double size;
  double slope;
  double unseen;
  bool is_cleared;  // the sample itself is within the limits of those replays
};

struct SuspectGroup {
  std::string_view kind;  // "output", "row", "column" or "tile"
  Region region;
  double strangeness;  // above 1
  double share;        // of the squared errors of the whole matrix
};

// For each row and each column, what a replay loses there over what is usual. Empty lists stand for ones.
struct Hardness {
  std::vector<double> rows;
  std::vector<double> columns;
};

class SuspectSearch;

struct Suspects {
  bool sample_is_cleared = false;
  std::vector<SuspectGroup> groups;  // the strangest few of each kind, the strangest first
  int64_t left_out = 0;              // further ones
  double largest_left_out = 0;       // the excess of an output among those
  int64_t accept_zero = 0;           // about how many outputs a zero would pass for
  std::shared_ptr<const SuspectSearch> source;
};

// Gathers the errors of a matrix, block by block.
class SuspectSearch {
  struct Summary;

 public:
  // Neighbouring outputs, from a row and a column that are multiples of 16. Threads may fill blocks at once.
  class Block {
   public:
    Block(SuspectSearch& search, Region region);
    void take_all(const Estimator& estimate);
    // Takes rough estimates, which overstate every excess. Returns true if even they put nothing near
    // suspicion. Otherwise the block is of no use. `exact` is asked only about outputs of which they leave it
    // open whether a zero would pass.
    bool take_if_calm(const Estimator& rough, const Estimator& exact);
    // Adds the block to its search. Blocks join in a fixed order, so that no sum depends on the threads.
    void join() const;

   private:
    friend class SuspectSearch;

    // Takes one row of 16x16 tiles.
    void take_band(const Estimator& estimate, int64_t top);

    SuspectSearch* search_;
    std::shared_ptr<Summary> summary_;
  };

  SuspectSearch(const Tensor& out, int64_t index, const Encoding& encoding, const Usual& usual);

  Suspects finish(const Hardness& hardness = {}) const;
  // Returns the rows and the columns that some hardness would make suspects. No other line needs one.
  Region lines_in_doubt() const;
  const Usual& usual() const { return usual_; }
  // Fills and joins every block, and finishes.
  Suspects run(const Replayable& matrix);

 private:
  const Tensor& out_;
  Encoding encoding_;
  Usual usual_;
  int64_t height_;
  int64_t width_;
  int64_t first_;
  std::shared_ptr<Summary> all_;
};

}  // namespace fpconform
