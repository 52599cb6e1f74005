#include "references/check/suspects.h"

#include <numeric>

#include "framework/interruption.h"
#include "framework/parallel.h"
#include "references/check/moments.h"
#include "references/numerics/rounding.h"
#include "references/numerics/runs.h"

namespace fpconform {
namespace {

constexpr int64_t kTile = 16;
constexpr int64_t kBlock = 32 * kTile;
// A block holds only a part of each line, and the line may be easier for the unit than most. So a part counts
// as calm only well below the strangeness of a suspect.
constexpr double kCalmLine = 0.25;
// A rough norm whose square may be understated by more says nothing, and one of 0 leaves its output untested.
constexpr double kMostUnderstatement = 0x1p20;
// Exact estimates of a larger share of the outputs would cost more than good ones of them all.
constexpr double kMostShareInDoubt = 1.0 / 32;

// Says whether a zero would stay within about the limit of a single output, if the square of its norm were
// `factor` times as large.
double one_if_zero_passes(const Estimates& truths, int64_t j, const Usual& usual, double factor) {
  const double limit = (((20 * usual.size) + (4 * usual.unseen)) * truths.norm[j]) + truths.slack[j];
  return one_if(truths.exact[j] * truths.exact[j] <= limit * limit * factor);
}

std::vector<int64_t> run_from(int64_t first, int64_t length, int64_t end) {
  std::vector<int64_t> indices(static_cast<size_t>(std::min(length, end - first)));
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

Shortlist strangest(const std::vector<Moments>& lines, int64_t step, const Usual& usual,
                    const std::vector<double>& hardness) {
  Shortlist list;
  for (int64_t i = 0; i < std::ssize(lines); ++i) {
    const double factor = hardness.empty() ? 1 : hardness[i];
    const Usual of_line{usual.size * factor, usual.slope * std::min(factor, 1.0), usual.unseen};
    list.add({lines[i].strangeness(of_line), lines[i].squares, i * step});
  }
  return list;
}

// What a rounded value says of the sum before it. It is excess.h without branches.
struct Unrounding {
  explicit Unrounding(const Encoding& encoding)
      : spacing(*encoding.format),
        largest(max_value(*encoding.format)),
        if_positive(share_from_below(encoding.rounding, false)),
        if_negative(share_from_below(encoding.rounding, true)) {}

  // This share of the step between two magnitudes goes to the larger one.
  static double share_from_below(Rounding rounding, bool negative) {
    return is_nearest(rounding) ? 0.5 : one_if(rounds_away(rounding, negative, false, 1));
  }

  double size_of(double got) const { return std::fabs(got) < largest ? std::fabs(got) : largest; }

  // Beyond the slack, with its sign.
  double least_error(double got, double truth, double slack) const {
    const double size = size_of(got);
    const bool is_negative = (std::fabs(got) > 0 ? got : truth) < 0;
    const double share = is_negative ? if_negative : if_positive;
    const double exact = is_negative ? -truth : truth;
    const double least = size - (share * (size == 0 ? 0 : spacing.inward(size))) - slack;
    const double most = size == largest ? kInfinity : size + ((1 - share) * spacing.outward(size)) + slack;
    const double error = std::min(std::max(exact, least), most) - exact;
    return is_negative ? -error : error;
  }

  Spacing spacing;
  double largest;
  double if_positive;
  double if_negative;
};

// The moments of each output of a run, or their sums down its columns.
struct RunMoments {
  Run<double> count{};
  Run<double> squares{};
  Run<double> products{};
  Run<double> exact_squares{};

  Moments at(int64_t j) const { return {count[j], squares[j], products[j], exact_squares[j]}; }

  // An output that takes no part gets zeros. Returns how many would surely accept zero, and how many are in
  // doubt. `in_doubt` gets a 1 for each of those.
  std::pair<double, double> measure(const Estimates& truths, const Run<float>& got, int64_t length,
                                    const Encoding& encoding, Usual usual, Run<double>& in_doubt) {
    static const Run<double> ones = [] {
      Run<double> all;
      all.fill(1);
      return all;
    }();
    const Run<double>& understatements = truths.understatements == nullptr ? ones : *truths.understatements;
    return vectorized([&, length, usual, rounding = Unrounding(encoding)] {
      Run<double> accepts_zero;
      FPCONFORM_INDEPENDENT_TURNS
      for (int64_t j = 0; j < length; ++j) {
        const double truth = truths.exact[j];
        const double norm = truths.norm[j];
        const double slack = truths.slack[j];
        const double size = rounding.size_of(got[j]);
        const double overflowing = truths.may_overflow[j] != 0 ? rounding.largest : kInfinity;
        const double usable_norm = std::fabs(truth + norm + slack) < kInfinity ? norm : 0;
        const bool is_tested = (size < overflowing ? usable_norm : 0) > 0;
        const double per_norm = 1 / norm;
        const double if_tested = rounding.least_error(got[j], truth, slack) * per_norm;
        const double excess = is_tested ? if_tested : 0;
        const double relative = is_tested ? truth * per_norm : 0;
        count[j] = one_if(is_tested);
        squares[j] = excess * excess;
        products[j] = excess * relative;
        exact_squares[j] = relative * relative;
        const double surely = is_tested ? one_if_zero_passes(truths, j, usual, 1) : 1;
        const double perhaps = is_tested ? one_if_zero_passes(truths, j, usual, understatements[j]) : 1;
        accepts_zero[j] = surely * one_if(truth != 0);
        in_doubt[j] = perhaps * (1 - surely);
      }
      return std::pair(sum_in_lanes(length, [&](int64_t j) { return accepts_zero[j]; }),
                       sum_in_lanes(length, [&](int64_t j) { return in_doubt[j]; }));
    });
  }

  // Returns their sum.
  Moments add_to(RunMoments& sums, int64_t length) const {
    return vectorized([&, length] {
      const auto add = [&](Run<double> RunMoments::* which) {
        for (int64_t j = 0; j < length; ++j) (sums.*which)[j] += (this->*which)[j];
        return sum_in_lanes(length, [&](int64_t j) { return (this->*which)[j]; });
      };
      return Moments{add(&RunMoments::count), add(&RunMoments::squares), add(&RunMoments::products),
                     add(&RunMoments::exact_squares)};
    });
  }
};

}  // namespace

struct SuspectSearch::Summary {
  Summary(int64_t height, int64_t width)
      : rows(static_cast<size_t>(height)), columns(static_cast<size_t>(width)) {}

  Region region;
  std::vector<Moments> rows;
  std::vector<Moments> columns;
  Shortlist outputs;
  Shortlist tiles;
  double accept_zero = 0;
  std::vector<std::pair<int64_t, int64_t>> in_doubt;  // Rough estimates cannot tell if these accept zero.
};

SuspectSearch::Block::Block(SuspectSearch& search, Region region)
    : search_(&search), summary_(std::make_shared<Summary>(region.rows.size(), region.columns.size())) {
  summary_->region = std::move(region);
}

void SuspectSearch::Block::take_band(const Estimator& estimate, int64_t top) {
  const Usual& usual = search_->usual_;
  const double strange_output = (8 * usual.size) + (2 * usual.unseen);
  Summary& block = *summary_;
  const int64_t width = std::ssize(block.columns);
  const auto index_of = [&](int64_t i, int64_t j) {
    return (block.region.rows[i] * search_->width_) + block.region.columns[j];
  };
  RunMoments run;
  Run<float> got;
  Run<double> in_doubt;
  std::vector<RunMoments> band(static_cast<size_t>(ceil_div(width, kRun)));
  for (int64_t i = top; i < std::min(top + kTile, std::ssize(block.rows)); ++i) {
    for (int64_t first = 0; first < width; first += kRun) {
      const int64_t count = std::min(kRun, width - first);
      decode_run(search_->out_, search_->first_ + index_of(i, first), count, got.data());
      const auto [accepting, doubtful] =
          run.measure(estimate(i, first, count), got, count, search_->encoding_, usual, in_doubt);
      block.accept_zero += accepting;
      for (int64_t j = 0; doubtful > 0 && j < count; ++j) {
        if (in_doubt[j] != 0) block.in_doubt.emplace_back(i, first + j);
      }
      const Moments sum = run.add_to(band[first / kRun], count);
      block.rows[i].add(sum);
      for (int64_t j = 0; sum.squares > strange_output * strange_output && j < count; ++j) {
        if (run.squares[j] > strange_output * strange_output)
          block.outputs.add(
              {std::sqrt(run.squares[j]) / strange_output, run.squares[j], index_of(i, first + j)});
      }
    }
  }
  for (int64_t left = 0; left < width; left += kTile) {
    Moments tile;
    for (int64_t j = left; j < std::min(left + kTile, width); ++j) {
      tile.add(band[j / kRun].at(j % kRun));
      block.columns[j].add(band[j / kRun].at(j % kRun));
    }
    block.tiles.add({tile.strangeness(usual), tile.squares, index_of(top, left)});
  }
}

void SuspectSearch::Block::take_all(const Estimator& estimate) {
  for (int64_t top = 0; top < std::ssize(summary_->rows); top += kTile) take_band(estimate, top);
}

bool SuspectSearch::Block::take_if_calm(const Estimator& rough, const Estimator& exact) {
  Summary& block = *summary_;
  const auto is_calm = [&](const Moments& line) { return line.strangeness(search_->usual_) <= kCalmLine; };
  double tested = 0;
  double understatement = 1;
  const Estimator watched = [&](int64_t i, int64_t first, int64_t count) -> auto& {
    const Estimates& run = rough(i, first, count);
    understatement = vectorized([&factors = *run.understatements, count, understatement] {
      return max_in_lanes(count, understatement, [&](int64_t j) { return factors[j]; });
    });
    return run;
  };
  for (int64_t top = 0; top < std::ssize(block.rows); top += kTile) {
    take_band(watched, top);
    const std::span rows = std::span(block.rows).subspan(top, std::min(kTile, std::ssize(block.rows) - top));
    for (const Moments& row : rows) tested += row.count;
    if (understatement > kMostUnderstatement || !block.outputs.candidates.empty() ||
        !block.tiles.candidates.empty() || !std::ranges::all_of(rows, is_calm) ||
        static_cast<double>(block.in_doubt.size()) > kMostShareInDoubt * tested)
      return false;
  }
  if (!std::ranges::all_of(block.columns, is_calm)) return false;
  for (const auto& [i, j] : std::exchange(block.in_doubt, {}))
    block.accept_zero += one_if_zero_passes(exact(i, j, 1), 0, search_->usual_, 1);
  return true;
}

SuspectSearch::SuspectSearch(const Tensor& out, int64_t index, const Encoding& encoding, const Usual& usual)
    : out_(out),
      encoding_(encoding),
      usual_(usual),
      height_(out.spec().rows()),
      width_(out.spec().columns()),
      first_(index * height_ * width_),
      all_(std::make_shared<Summary>(height_, width_)) {}

void SuspectSearch::Block::join() const {
  const Summary& block = *summary_;
  Summary& all = *search_->all_;
  for (size_t i = 0; i < block.rows.size(); ++i) all.rows[block.region.rows[i]].add(block.rows[i]);
  for (size_t j = 0; j < block.columns.size(); ++j)
    all.columns[block.region.columns[j]].add(block.columns[j]);
  all.outputs.add(block.outputs);
  all.tiles.add(block.tiles);
  all.accept_zero += block.accept_zero;
}

Region SuspectSearch::lines_in_doubt() const {
  const auto in_doubt = [&](const std::vector<Moments>& lines) {
    Rows chosen;
    for (int64_t i = 0; i < std::ssize(lines); ++i) {
      if (lines[i].strangeness({0, 0, usual_.unseen}) > 1) chosen.push_back(i);
    }
    return chosen;
  };
  return {in_doubt(all_->rows), in_doubt(all_->columns)};
}

Suspects SuspectSearch::finish(const Hardness& hardness) const {
  double squares = 0;
  for (const Moments& row : all_->rows) squares += row.squares;
  Suspects result{.sample_is_cleared = usual_.is_cleared,
                  .accept_zero = std::llround(all_->accept_zero),
                  .source = std::make_shared<SuspectSearch>(*this)};
  const auto add = [&](std::string_view kind, const Shortlist& list, int64_t rows, int64_t columns) {
    result.left_out += list.left_out;
    for (const Candidate& each : list.candidates) {
      result.groups.push_back(
          {kind,
           {run_from(each.index / width_, rows, height_), run_from(each.index % width_, columns, width_)},
           each.strangeness,
           each.squares / squares});
    }
  };
  result.largest_left_out = std::sqrt(all_->outputs.largest_left_out);
  add("output", all_->outputs, 1, 1);
  add("row", strangest(all_->rows, width_, usual_, hardness.rows), 1, width_);
  add("column", strangest(all_->columns, 1, usual_, hardness.columns), height_, 1);
  add("tile", all_->tiles, kTile, kTile);
  std::ranges::stable_sort(result.groups, std::greater(), &SuspectGroup::strangeness);
  return result;
}

Suspects SuspectSearch::run(const Replayable& matrix) {
  const int64_t across = ceil_div(width_, kBlock);
  const int64_t blocks = ceil_div(height_, kBlock) * across;
  for (int64_t first = 0; first < blocks; first += 4 * thread_count()) {
    InterruptionCheck::run();
    std::vector<Block> wave;
    for (int64_t i = first; i < std::min(first + (4 * thread_count()), blocks); ++i)
      wave.emplace_back(*this, Region{run_from(i / across * kBlock, kBlock, height_),
                                      run_from(i % across * kBlock, kBlock, width_)});
    in_parallel(std::ssize(wave), [&](int64_t i) {
      matrix.estimate(wave[i].summary_->region,
                      [&](const Estimator& estimate) { wave[i].take_all(estimate); });
    });
    for (const Block& block : wave) block.join();
  }
  return finish();
}

}  // namespace fpconform
