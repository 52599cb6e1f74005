#include "references/sharp/suspects.h"

#include <numeric>

#include "framework/interruption.h"
#include "framework/parallel.h"
#include "references/sharp/excess.h"

namespace fpconform {
namespace {

constexpr int64_t kTile = 16;
constexpr int64_t kBlock = 32 * kTile;
constexpr size_t kMostOfAKind = 16;
constexpr int64_t kLeastSuspectGroup = 8;

// Of the excesses, and of the exact values over their norms.
struct Moments {
  int64_t count = 0;
  double squares = 0;
  double products = 0;
  double exact_squares = 0;

  void add(const Moments& other) {
    count += other.count;
    squares += other.squares;
    products += other.products;
    exact_squares += other.exact_squares;
  }

  // These thresholds lie well below the limits that the group's own replays would set, were it like the
  // sample.
  double strangeness(const Usual& usual) const {
    if (count < kLeastSuspectGroup || squares == 0) return 0;
    const double size = std::sqrt(squares / static_cast<double>(count)) / ((3 * usual.size) + usual.unseen);
    if (exact_squares == 0) return size;
    const double noise = 7 * std::max(usual.size, usual.unseen / 2) / std::sqrt(exact_squares);
    return std::max(size, std::fabs(products / exact_squares) / ((1.5 * usual.slope) + noise));
  }
};

struct Candidate {
  double strangeness;
  double squares;
  int64_t index;

  bool operator<(const Candidate& other) const {
    return std::pair(other.strangeness, index) < std::pair(strangeness, other.index);
  }
};

// The strangest few.
struct Shortlist {
  std::vector<Candidate> candidates;
  int64_t left_out = 0;

  void add(const Candidate& candidate) {
    if (!(candidate.strangeness > 1)) return;
    if (candidates.size() == kMostOfAKind) {
      ++left_out;
      if (!(candidate < candidates.back())) return;
      candidates.pop_back();
    }
    candidates.insert(std::ranges::upper_bound(candidates, candidate, std::less<>()), candidate);
  }
  void add(const Shortlist& other) {
    left_out += other.left_out;
    for (const Candidate& candidate : other.candidates) add(candidate);
  }
};

std::vector<int64_t> run_from(int64_t first, int64_t length, int64_t end) {
  std::vector<int64_t> indices(static_cast<size_t>(std::min(length, end - first)));
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

struct BlockSummary {
  Region region;
  std::vector<Moments> rows;
  std::vector<Moments> columns;
  Shortlist outputs;
  Shortlist tiles;
  int64_t accept_zero = 0;
};

class MatrixScreen {
 public:
  MatrixScreen(const Replayable& matrix, const Tensor& out, int64_t index, const Encoding& encoding,
               const Usual& usual)
      : matrix_(matrix),
        out_(out),
        encoding_(encoding),
        usual_(usual),
        height_(out.spec().rows()),
        width_(out.spec().columns()),
        first_(index * height_ * width_) {}

  Screening run() {
    BlockSummary all{.rows = std::vector<Moments>(static_cast<size_t>(height_)),
                     .columns = std::vector<Moments>(static_cast<size_t>(width_))};
    const int64_t across = ceil_div(width_, kBlock);
    const int64_t blocks = ceil_div(height_, kBlock) * across;
    // In waves, and joined in order, so that the sums do not depend on the threads.
    for (int64_t first = 0; first < blocks; first += 4 * thread_count()) {
      InterruptionCheck::run();
      std::vector<BlockSummary> wave(static_cast<size_t>(std::min(4 * thread_count(), blocks - first)));
      in_parallel(std::ssize(wave), [&](int64_t i) {
        wave[i] = summarize({run_from((first + i) / across * kBlock, kBlock, height_),
                             run_from((first + i) % across * kBlock, kBlock, width_)});
      });
      for (const BlockSummary& block : wave) join_into(all, block);
    }
    return suspects_in(all);
  }

 private:
  BlockSummary summarize(const Region& region) const {
    BlockSummary block{region, std::vector<Moments>(region.rows.size()),
                       std::vector<Moments>(region.columns.size())};
    const std::vector<Truth> truths = matrix_.estimate(region);
    const int64_t columns = std::ssize(region.columns);
    const int64_t across = std::max<int64_t>(ceil_div(columns, kTile), 1);
    std::vector<Moments> tiles(static_cast<size_t>(ceil_div(std::ssize(region.rows), kTile) * across));
    const double strange_output = (8 * usual_.size) + (2 * usual_.unseen);
    // About the limit of a single output.
    const double lenient = (20 * usual_.size) + (4 * usual_.unseen);
    for (int64_t i = 0; i < std::ssize(region.rows); ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        const Truth& truth = truths[(i * columns) + j];
        const int64_t at = (region.rows[i] * width_) + region.columns[j];
        const std::optional<Rounded> got = rounded_sum_in(out_.code(first_ + at), *encoding_.format, truth);
        const bool is_tested = got && takes_part(truth);
        if (truth.exact != 0 &&
            (!is_tested || std::fabs(truth.exact) <= (lenient * truth.norm) + truth.slack))
          ++block.accept_zero;
        if (!got || !is_tested) continue;
        const double excess = excess_of(*got, truth, encoding_);
        const double exact = truth.exact / truth.norm;
        const Moments own{1, excess * excess, excess * exact, exact * exact};
        block.rows[i].add(own);
        block.columns[j].add(own);
        tiles[(i / kTile * across) + (j / kTile)].add(own);
        if (std::fabs(excess) > strange_output)
          block.outputs.add({std::fabs(excess) / strange_output, own.squares, at});
      }
    }
    for (int64_t i = 0; i < std::ssize(tiles); ++i) {
      const int64_t corner = (region.rows[i / across * kTile] * width_) + region.columns[i % across * kTile];
      block.tiles.add({tiles[i].strangeness(usual_), tiles[i].squares, corner});
    }
    return block;
  }

  static void join_into(BlockSummary& all, const BlockSummary& block) {
    for (size_t i = 0; i < block.rows.size(); ++i) all.rows[block.region.rows[i]].add(block.rows[i]);
    for (size_t j = 0; j < block.columns.size(); ++j)
      all.columns[block.region.columns[j]].add(block.columns[j]);
    all.outputs.add(block.outputs);
    all.tiles.add(block.tiles);
    all.accept_zero += block.accept_zero;
  }

  Shortlist strangest(const std::vector<Moments>& lines, int64_t step) const {
    Shortlist list;
    for (int64_t i = 0; i < std::ssize(lines); ++i)
      list.add({lines[i].strangeness(usual_), lines[i].squares, i * step});
    return list;
  }

  Screening suspects_in(const BlockSummary& all) const {
    double squares = 0;
    for (const Moments& row : all.rows) squares += row.squares;
    Screening result{.accept_zero = all.accept_zero};
    const auto add = [&](std::string_view kind, const Shortlist& list, int64_t rows, int64_t columns) {
      result.left_out += list.left_out;
      for (const Candidate& each : list.candidates) {
        result.suspects.push_back(
            {kind,
             {run_from(each.index / width_, rows, height_), run_from(each.index % width_, columns, width_)},
             each.strangeness,
             each.squares / squares});
      }
    };
    add("output", all.outputs, 1, 1);
    add("row", strangest(all.rows, width_), 1, width_);
    add("column", strangest(all.columns, 1), height_, 1);
    add("tile", all.tiles, kTile, kTile);
    std::ranges::stable_sort(result.suspects, std::greater(), &SuspectGroup::strangeness);
    return result;
  }

  const Replayable& matrix_;
  const Tensor& out_;
  Encoding encoding_;
  Usual usual_;
  int64_t height_;
  int64_t width_;
  int64_t first_;
};

}  // namespace

Screening screen_matrix(const Replayable& matrix, const Tensor& out, int64_t index, const Encoding& encoding,
                        const Usual& usual) {
  return MatrixScreen(matrix, out, index, encoding, usual).run();
}

}  // namespace fpconform
