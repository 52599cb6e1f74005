#include "references/attention/softmax.h"

#include "references/numerics/runs.h"

namespace fpconform {

void Softmax::find() {
  DepthProduct product(head_, block(), {}, {});
  find([&](const Strip& strip, double* sums) { product.multiply(strip, sums); });
}

void Softmax::find(const SumsOfStrip& write_sums) {
  find_logits(write_sums);
  find_means();
}

OfQueries Softmax::tops() const {
  OfQueries tops{};
  std::ranges::transform(queries_, tops.begin(), &QuerySoftmax::top);
  return tops;
}

bool Softmax::has_masks(const Strip& strip) const {
  return head_.mask != nullptr || strip.first_key < head_.keys_in_reach(block().rows.back()).first ||
         strip.first_key + strip.keys > head_.keys_in_reach(block().rows.front()).second;
}

void Softmax::fill_masks(const Strip& strip) {
  if (!has_masks(strip)) return zeros_.resize(std::max(zeros_.size(), static_cast<size_t>(strip.pairs)));
  masks_.resize(block().pairs());
  const int64_t height = block().height();
  for (int64_t i = 0; i < height; ++i)
    head_.write_masks(block().rows[i], strip.first_key, strip.keys, &masks_[strip.first_pair + i], height);
}

// Raises each query's top to its largest logit. Returns true if all logits are finite.
bool Softmax::write_logits(const Strip& strip, OfQueries& top) {
  double* const logits = &logits_[strip.first_pair];
  const bool is_capped = head_.soft_cap != 0;
  for (int64_t at = 0; is_capped && at < strip.pairs; ++at)
    logits[at] = head_.capped(sums(strip)[at] * head_.logit_scale);
  return vectorized([&top, logits, height = block().height(), pairs = strip.pairs, of_mask = masks(strip),
                     from = is_capped ? logits : sums(strip), scale = is_capped ? 1 : head_.logit_scale] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t at = 0; at < pairs; ++at) {
      const double mask = of_mask[at];
      const double if_visible = (from[at] * scale) + mask;
      logits[at] = mask == -kInfinity ? mask : if_visible;
    }
    OfQueries totals{};
    for (int64_t first = 0; first < pairs; first += height) {
      FPCONFORM_INDEPENDENT_TURNS
      for (int64_t i = 0; i < height; ++i) {
        top[i] = std::max(+top[i], +logits[first + i]);
        totals[i] += logits[first + i];
      }
    }
    return std::isfinite(sum_in_lanes(height, [&](int64_t i) { return totals[i]; }));
  });
}

void Softmax::count_keys(const Strip& strip) {
  const int64_t height = block().height();
  const double* const of_mask = masks(strip);
  const double* const of_pairs = logits(strip);
  const auto count = [&](auto counts) {
    return vectorized([height, counts, pairs = strip.pairs] {
      std::array<int64_t, kTallestBlock> found{};
      for (int64_t first = 0; first < pairs; first += height) {
        for (int64_t i = 0; i < height; ++i) found[i] += counts(first + i) ? 1 : 0;
      }
      return found;
    });
  };
  const auto visible = count([=](int64_t at) { return of_mask[at] != -kInfinity; });
  const auto live = count([=](int64_t at) { return of_pairs[at] != -kInfinity; });
  const auto nans = count([=](int64_t at) { return std::isnan(of_pairs[at]); });
  for (int64_t i = 0; i < height; ++i) {
    queries_[i].visible += visible[i];
    queries_[i].live += live[i];
    if (nans[i] > 0) queries_[i].has_nan = true;
  }
}

void Softmax::find_logits(const SumsOfStrip& write_sums) {
  const int64_t height = block().height();
  sums_.resize(block().pairs());
  logits_.resize(block().pairs());
  queries_.assign(static_cast<size_t>(height), {.likeliest_key = block().first_key});
  OfQueries top = tops();
  for (const Strip& strip : block().strips) {
    fill_masks(strip);
    write_sums(strip, &sums_[strip.first_pair]);
    const bool are_finite = write_logits(strip, top);
    if (!are_finite) count_keys(strip);
    for (int64_t i = 0; i < height; ++i) {
      QuerySoftmax& query = queries_[i];
      query.visible += are_finite ? strip.keys : 0;
      query.live += are_finite ? strip.keys : 0;
      if (std::exchange(query.top, top[i]) == top[i]) continue;
      int64_t key = 0;
      while (logits(strip)[(key * height) + i] != top[i]) ++key;
      query.likeliest_key = strip.first_key + key;
    }
  }
}

void Softmax::find_means() {
  const int64_t height = block().height();
  probabilities_.resize(block().pairs());
  OfQueries total{};
  for (const Strip& strip : block().strips) {
    // The exponentials have a loop of their own, which vectorizes however few the queries are.
    vectorized([&total, height, pairs = strip.pairs, top = tops(), from = logits(strip),
                to = &probabilities_[strip.first_pair]] {
      for (int64_t first = 0; first < pairs; first += height) {
        FPCONFORM_INDEPENDENT_TURNS
        for (int64_t i = 0; i < height; ++i) to[first + i] = from[first + i] - top[i];
      }
      for (int64_t at = 0; at < pairs; ++at) to[at] = exp_in_lanes(to[at]);
      for (int64_t first = 0; first < pairs; first += height) {
        FPCONFORM_INDEPENDENT_TURNS
        for (int64_t i = 0; i < height; ++i) total[i] += to[first + i];
      }
    });
  }
  OfQueries per_total{};
  for (int64_t i = 0; i < height; ++i) {
    queries_[i].total = total[i];
    per_total[i] = 1 / total[i];
  }
  means_.assign(static_cast<size_t>(height * head_.v.columns()), 0);
  for (const Strip& strip : block().strips) {
    vectorized([&per_total, height, pairs = strip.pairs, shares = &probabilities_[strip.first_pair]] {
      for (int64_t first = 0; first < pairs; first += height) {
        FPCONFORM_INDEPENDENT_TURNS
        for (int64_t i = 0; i < height; ++i) shares[first + i] *= per_total[i];
      }
    });
    of_values_.add(block(), strip, {probabilities(strip), {}, means_.data()});
  }
}

}  // namespace fpconform
