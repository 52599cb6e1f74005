// The fits of an attention's errors in terms of the keys that a query sees, and of their weights.

#include <fmt/format.h>

#include <numeric>
#include <set>
#include <utility>

#include "diagnosis/measure/errors.h"
#include "diagnosis/measure/range_search.h"
#include "references/attention/head.h"

namespace fpconform {
namespace {

using Numbers = std::vector<double>;

// The sampled outputs of one query.
struct Query {
  HeadInputs* head;
  int64_t row;
  Points points;

  int64_t keys() const { return head->k.rows(); }

  // Returns the logits from the first `depth` positions of q and k, without any mask.
  Numbers raw_logits(int64_t depth) const {
    Numbers logits(keys());
    for (int64_t key = 0; key < keys(); ++key) {
      for (int64_t d = 0; d < depth; ++d) logits[key] += head->q.at(row, d) * head->k.at(key, d);
      logits[key] = head->capped(logits[key] * head->logit_scale);
    }
    return logits;
  }
  Numbers masked(Numbers logits, double factor = 1) const {
    for (int64_t key = 0; key < keys(); ++key) logits[key] = (factor * logits[key]) + head->mask_at(row, key);
    return logits;
  }
  // Applies another causal rule and additive mask than the head has.
  Numbers masked_by(Causal causal, const Tensor* mask, Numbers logits) const {
    const std::pair asked(std::exchange(head->causal, causal), std::exchange(head->mask, mask));
    logits = masked(std::move(logits));
    std::tie(head->causal, head->mask) = asked;
    return logits;
  }
};

// The weights and the weighted values of one query, added up before each key.
class KeySums {
 public:
  KeySums(const Query& query, const Numbers& logits)
      : width_(std::ssize(query.points) + 1), sums_(width_), top_(std::ranges::max(logits)) {
    sums_.reserve((query.keys() + 1) * width_);
    for (int64_t key = 0; key < query.keys(); ++key) {
      const double weight = top_ == -kInfinity ? 0 : std::exp(logits[key] - top_);
      for (const Point& point : query.points)
        sums_.push_back(sums_.end()[-width_] +
                        (weight * query.head->v.at(key, point.at.column) * query.head->value_scale));
      sums_.push_back(sums_.end()[-width_] + weight);
    }
  }

  Interval all() const { return {0, (std::ssize(sums_) / width_) - 1}; }
  double values(Interval keys, int64_t i) const {
    return sums_[(keys.end * width_) + i] - sums_[(keys.first * width_) + i];
  }
  double weights(Interval keys) const { return values(keys, width_ - 1); }
  double mean(Interval keys, int64_t i) const {
    return weights(keys) > 0 ? values(keys, i) / weights(keys) : 0;
  }
  // Returns the mean if those keys count 1 + `more` times.
  double mean_with(Interval keys, double more, int64_t i) const {
    const double total = weights(all()) + (more * weights(keys));
    return total > 1e-9 ? (values(all(), i) + (more * values(keys, i))) / total : 0;
  }
  double weight_of_zero_logit() const { return std::exp(-top_); }

 private:
  int64_t width_;
  Numbers sums_;
  double top_;
};

class AttentionFits {
 public:
  AttentionFits(const Errors& errors, Explanations& fits) : errors_(errors), fits_(fits) {
    const auto lines =
        grouped_by(errors.points, [&](const Point& point) { return point.index / errors.spec().columns(); });
    std::vector<Points> rows;
    rows.reserve(lines.size());
    for (const auto& [line, points] : lines) rows.push_back(points);
    // Each fit takes a product for each key and column of a query, and a quarter of a million are affordable.
    const int64_t affordable = (1 << 18) / errors.problem.input("k").spec().rows() / errors.spec().columns();
    for (const Points& points : spread_over(rows, std::clamp<int64_t>(affordable, 2, 8))) {
      const Position at = points.front().at;
      const Query& query = queries_.emplace_back(
          Query{&heads_.try_emplace(at.item, errors.problem, at.item).first->second, at.row, points});
      raw_.push_back(query.raw_logits(query.head->q.columns()));
      sums_.emplace_back(query, query.masked(raw_.back()));
      points_.insert(points_.end(), points.begin(), points.end());
    }
  }

  void run() {
    fit_padding();
    fit_other_masks();
    fit_visible_keys();
    fit_depth();
    fit_kv_head();
    // The searches below take the most time, and cannot improve on a perfect fit.
    if (std::ranges::any_of(fits_,
                            [](const Explanation& each) { return each.share == 1 && !each.is_flexible; }))
      return;
    for (const double more : {-1.0, 1.0}) fit_range_of_keys(more);
    fit_logit_scale();
    fit_block_weights();
  }

 private:
  // Predicts one of the points of a query, both given by their numbers.
  using ByQuery = std::function<double(size_t query, int64_t i)>;

  int64_t keys() const { return queries_.front().keys(); }

  double share_of(const ByQuery& predict) const {
    Numbers predicted;
    for (size_t query = 0; query < queries_.size(); ++query) {
      for (int64_t i = 0; i < std::ssize(queries_[query].points); ++i) predicted.push_back(predict(query, i));
    }
    return errors_.share([&](const Point& point) { return predicted[&point - points_.data()]; }, points_);
  }
  double share_with(const std::function<Numbers(size_t query)>& logits_of) const {
    std::vector<KeySums> sums;
    sums.reserve(queries_.size());
    for (size_t query = 0; query < queries_.size(); ++query)
      sums.emplace_back(queries_[query], logits_of(query));
    return share_of([&](size_t query, int64_t i) { return sums[query].mean(sums[query].all(), i); });
  }
  template <class Predict>
  double loss_of(size_t query, Predict predict) const {
    double loss = 0;
    for (int64_t i = 0; i < std::ssize(queries_[query].points); ++i) {
      const double miss = queries_[query].points[i].got - predict(i);
      loss += miss * miss;
    }
    return loss;
  }

  // The mask is left out, or another causal rule is followed.
  void fit_other_masks() {
    const HeadInputs& head = *queries_.front().head;
    const auto add = [&](const std::string& text, Causal causal, const Tensor* mask) {
      fits_.push_back({"wrong-mask", text + errors_.zone.phrase(), share_with([&](size_t query) {
                         return queries_[query].masked_by(causal, mask, raw_[query]);
                       })});
    };
    if (head.mask != nullptr) add("the mask is not applied", head.causal, nullptr);
    for (const Causal other : {Causal::none, Causal::top_left, Causal::bottom_right}) {
      if (head.causal != Causal::none && other != head.causal)
        add(fmt::format("causal is taken as {}, not {}", name_of(other), name_of(head.causal)), other,
            head.mask);
    }
  }

  // Finds, for each query, the end of the keys that it sees.
  void fit_visible_keys() {
    std::vector<KeySums> sums;
    std::vector<int64_t> ends;
    std::vector<std::string> examples;
    std::set<int64_t> shifts;
    for (size_t query = 0; query < queries_.size(); ++query) {
      const Query& asked = queries_[query];
      const KeySums& seen =
          sums.emplace_back(asked, asked.masked_by(Causal::none, asked.head->mask, raw_[query]));
      const int64_t due = asked.head->keys_in_reach(asked.row).second;
      const auto loss_at = [&](int64_t end) {
        return loss_of(query, [&](int64_t i) { return seen.mean({0, end}, i); });
      };
      int64_t best = due;
      double least = std::ranges::any_of(asked.points, &Point::errs) ? loss_at(due) : 0;
      for (int64_t end = keys(); end > 0; --end) {
        if (const double loss = loss_at(end); loss < least * 0.999)
          std::tie(best, least) = std::pair(end, loss);
      }
      ends.push_back(best);
      if (best == due) continue;
      if (best != keys()) shifts.insert(best - due);
      const std::string example = fmt::format("query {} sees {} key(s), not {}", asked.row, best, due);
      if (examples.size() < 3 && !contains(examples, example)) examples.push_back(example);
    }
    if (queries_.front().head->causal == Causal::none &&
        std::ranges::count(ends, ends.front()) == std::ssize(ends))
      return;
    const std::string rule = shifts.size() == 1 ? fmt::format("the diagonal is off by {:+}", *shifts.begin())
                                                : "the keys end in the wrong place";
    fits_.push_back({"wrong-mask",
                     fmt::format("{}{}: {}", rule, errors_.zone.phrase(), join(examples, "; ")),
                     share_of([&](size_t query, int64_t i) { return sums[query].mean({0, ends[query]}, i); }),
                     {},
                     shifts.size() > 1});
  }

  void fit_range_of_keys(double more) {
    const std::vector<size_t> few = spread_over(numbers_below(queries_.size()), keys() > 256 ? 2 : 4);
    const Interval range = best_range(keys(), [&](Interval each) {
      double loss = 0;
      for (const size_t query : few)
        loss += loss_of(query, [&](int64_t i) { return sums_[query].mean_with(each, more, i); });
      return loss;
    });
    if (range.end - range.first == keys()) return;
    const std::string which = fmt::format("keys {} to {} of {}", range.first, range.end - 1, keys());
    const CauseId cause = more < 0 ? CauseId("keys-dropped") : CauseId("keys-repeated");
    fits_.push_back(
        {cause,
         fmt::format("{} {}{}", which, more < 0 ? "are dropped" : "count twice", errors_.zone.phrase()),
         share_of([&](size_t query, int64_t i) { return sums_[query].mean_with(range, more, i); }),
         {{"first", range.first}, {"end", range.end}}});
  }

  void fit_padding() {
    for (int64_t tile = 2, tried = keys(); tile <= 2 * kLargestTile; tile *= 2) {
      const int64_t end = round_up(keys(), tile);
      if (std::exchange(tried, end) == end) continue;
      const auto extra = static_cast<double>(end - keys());
      fits_.push_back({"keys-padded",
                       fmt::format("{} keys of zeros, which pad {} to {}, are not masked{}", extra, keys(),
                                   end, errors_.zone.phrase()),
                       share_of([&](size_t query, int64_t i) {
                         const KeySums& seen = sums_[query];
                         return seen.values(seen.all(), i) /
                                (seen.weights(seen.all()) + (extra * seen.weight_of_zero_logit()));
                       }),
                       {{"end", end}}});
    }
  }

  void fit_logit_scale() {
    const auto share_at = [&](double factor) {
      return share_with([&](size_t query) { return queries_[query].masked(raw_[query], factor); });
    };
    double best = 0;
    double most = share_at(0);
    const auto consider = [&](double factor) {
      if (const double share = share_at(factor); share > most)
        std::tie(best, most) = std::pair(factor, share);
    };
    // It tries the factors from 1/16 to 16 in half octaves, and then refines the best by bisection.
    for (int halves = -8; halves <= 8; ++halves) consider(std::exp2(halves / 2.0));
    if (most == 0) best = 1;
    for (int level = 2; level <= 10 && best != 0; ++level) {
      for (const double factor :
           {best * std::exp2(power_of_two(-level)), best * std::exp2(-power_of_two(-level))})
        consider(factor);
    }
    fits_.push_back(
        {"logit-scale",
         fmt::format("the logits{} are {:.3g} times what they should be", errors_.zone.phrase(), best),
         most,
         {{"factor", best}}});
  }

  void fit_depth() {
    const int64_t depth = queries_.front().head->q.columns();
    std::set<int64_t> kept;
    for (int64_t tile = 8; tile < depth; tile *= 2) kept.insert({tile, (depth - 1) / tile * tile});
    for (const int64_t end : kept) {
      fits_.push_back(
          {"depth-tail-dropped",
           fmt::format("the logits{} use only the first {} of {} positions of q and k", errors_.zone.phrase(),
                       end, depth),
           share_with([&](size_t query) { return queries_[query].masked(queries_[query].raw_logits(end)); }),
           {{"end", end}}});
    }
  }

  void fit_kv_head() {
    const int64_t heads = errors_.spec().matrices();
    const int64_t kv_heads = errors_.problem.input("k").spec().matrices();
    if (kv_heads < 2 || kv_heads > 32) return;
    std::vector<Numbers> predicted;
    std::set<std::string> examples;
    for (size_t query = 0; query < queries_.size(); ++query) {
      const int64_t head = queries_[query].points.front().at.item;
      double least = kInfinity;
      int64_t best = 0;
      predicted.emplace_back();
      for (int64_t other = 0; other < kv_heads; ++other) {
        HeadInputs inputs(errors_.problem, head, other * (heads / kv_heads));
        const Query moved{&inputs, queries_[query].row, queries_[query].points};
        const KeySums sums(moved, moved.masked(moved.raw_logits(inputs.q.columns())));
        const auto mean = [&](int64_t i) { return sums.mean(sums.all(), i); };
        const double loss = loss_of(query, mean);
        if (other != 0 && !(loss < least)) continue;
        std::tie(best, least) = std::pair(other, loss);
        predicted.back().clear();
        for (int64_t i = 0; i < std::ssize(moved.points); ++i) predicted.back().push_back(mean(i));
      }
      if (const int64_t due = head / (heads / kv_heads); best != due && examples.size() < 3)
        examples.insert(fmt::format("head {} takes {}, not {}", head, best, due));
    }
    fits_.push_back(
        {"wrong-kv-head",
         "query heads take the wrong head of K and V: " + join({examples.begin(), examples.end()}, "; "),
         share_of([&](size_t query, int64_t i) { return predicted[query][i]; })});
  }

  // Tiles or splits of the keys are each right, and are joined with wrong weights.
  void fit_block_weights() {
    for (int64_t tile = 4096; tile >= 16; tile /= 2) {
      const int64_t blocks = ceil_div(keys(), tile);
      const auto has_room = [&](const Query& query) { return count_sizes(query.points) >= 3 * blocks; };
      if (blocks < 2 || !std::ranges::all_of(queries_, has_room)) continue;
      std::vector<Numbers> predicted;
      predicted.reserve(queries_.size());
      for (size_t query = 0; query < queries_.size(); ++query)
        predicted.push_back(best_mix_of_blocks(query, tile));
      fits_.push_back(
          {"key-block-weights",
           fmt::format("{} join right blocks of {} keys with wrong weights", errors_.subject(), tile),
           share_of([&](size_t query, int64_t i) { return predicted[query][i]; }),
           {{"block", tile}}});
    }
  }

  Numbers best_mix_of_blocks(size_t query, int64_t tile) const {
    const Points& points = queries_[query].points;
    std::vector<Numbers> means;
    for (int64_t first = 0; first < keys(); first += tile) {
      Numbers& of_block = means.emplace_back();
      for (int64_t i = 0; i < std::ssize(points); ++i)
        of_block.push_back(sums_[query].mean({first, std::min(first + tile, keys())}, i));
    }
    Numbers mix;
    std::ranges::transform(points, std::back_inserter(mix), &Point::got);
    const Numbers factors = least_squares(means, mix);
    for (size_t i = 0; i < mix.size(); ++i) {
      mix[i] = 0;
      for (size_t block = 0; block < means.size(); ++block) mix[i] += factors[block] * means[block][i];
    }
    return mix;
  }

  static std::vector<size_t> numbers_below(size_t count) {
    std::vector<size_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
  }

  const Errors& errors_;
  Explanations& fits_;
  std::map<int64_t, HeadInputs> heads_;
  std::vector<Query> queries_;
  std::vector<Numbers> raw_;   // These are each query's logits, without any mask.
  std::vector<KeySums> sums_;  // These are its sums, as they should be.
  Points points_;
};

}  // namespace

void fit_attention(const Errors& errors, Explanations& fits) {
  if (causes::is_attention(errors.problem)) AttentionFits(errors, fits).run();
}

}  // namespace fpconform
