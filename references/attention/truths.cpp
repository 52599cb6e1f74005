#include "references/attention/truths.h"

#include "framework/keys/elementwise.h"
#include "framework/keys/matmul.h"
#include "references/attention/products.h"
#include "references/numerics/rounding.h"
#include "references/numerics/runs.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {
namespace {

// Returns whether a query sees some key, and has logits that no kernel can overflow on.
bool is_in_range(double total, double top, double largest_norm, double safe) {
  return total > 0 && std::fabs(top) < safe && largest_norm < safe;
}

// The exact softmax of a block of queries.
struct Softmax {
  void find(const HeadInputs& head, const Declaration& declaration, const QueryBlock& block) {
    const auto square = [](double value) { return value * value; };
    std::vector<double>& masks = squares;
    fill_masks(head, block, masks);
    sum_along_depth(head, block, std::identity(), std::identity(), probabilities);
    sum_along_depth(head, block, square, square, errors);
    vectorized([size = std::fabs(head.logit_scale), sums = probabilities.data(), norms = errors.data(),
                pairs = block.pairs()] {
      for (size_t at = 0; at < pairs; ++at) norms[at] = size * std::sqrt(norms[at] + (sums[at] * sums[at]));
    });
    head.scale_and_cap(probabilities);
    weigh(head, declaration, block);
  }

  // From the logits, their norms and the masks, which lie where the probabilities, errors and squares will.
  void weigh(const HeadInputs& head, const Declaration& declaration, const QueryBlock& block) {
    vectorized([this, height = block.height(), pairs = std::ssize(errors),
                slack = f32_slack(head.q.columns()), cap_error = head.cap_error(declaration),
                safe = largest_safe_logit(declaration),
                per_scale = head.logit_scale == 0 ? 1 : std::max(1.0, 1 / std::fabs(head.logit_scale)),
                function_error = 0x1p-22 * declaration.elementwise->function_ulps,
                shares = probabilities.data(), own_errors = errors.data(), own_squares = squares.data()] {
      std::array<double, kTallestBlock> top;
      std::array<double, kTallestBlock> total{};
      top.fill(-kInfinity);
      largest_norm = mean_error = sum_of_squares = total;
      for (int64_t first = 0; first < pairs; first += height) {
        FPCONFORM_INDEPENDENT_TURNS
        for (int64_t i = 0; i < height; ++i) {
          const double mask = own_squares[first + i];
          const double logit = shares[first + i] + mask;
          const double norm = own_errors[first + i];
          shares[first + i] = logit;
          own_errors[first + i] = (slack * norm) + (rounding_error(8, kF32) * std::fabs(mask)) + cap_error;
          largest_norm[i] = std::max<double>(+largest_norm[i], mask == -kInfinity ? 0 : norm);
          top[i] = std::max<double>(+top[i], logit);
        }
      }
      for (int64_t first = 0; first < pairs; first += height) {
        FPCONFORM_INDEPENDENT_TURNS
        for (int64_t i = 0; i < height; ++i)
          total[i] += shares[first + i] = exp_in_lanes(shares[first + i] - top[i]);
      }
      for (int64_t first = 0; first < pairs; first += height) {
        FPCONFORM_INDEPENDENT_TURNS
        for (int64_t i = 0; i < height; ++i) {
          const double share = shares[first + i] / total[i];
          const double error = own_errors[first + i] + function_error + (0x1p-21 * std::fabs(top[i]));
          shares[first + i] = share;
          // An exponential may flush what f32 holds as a subnormal, and a maximum that lags moves that up.
          mean_error[i] += own_errors[first + i] = share * (share < 0x1p-100 ? 1 : error);
          sum_of_squares[i] += own_squares[first + i] = share * share;
        }
      }
      for (int64_t i = 0; i < height; ++i) {
        if (!is_in_range(total[i], top[i], largest_norm[i] * per_scale, safe)) mean_error[i] = kNan;
      }
    });
  }

  // These have an entry for each pair of a query and a key.
  std::vector<double> probabilities;
  std::vector<double> squares;
  std::vector<double> errors;  // from the f32 steps on the way to the probability
  // These have an entry for each query.
  std::array<double, kTallestBlock> largest_norm;
  std::array<double, kTallestBlock> mean_error;  // NaN if no key is visible, or a logit may overflow
  std::array<double, kTallestBlock> sum_of_squares;
};

}  // namespace

AttentionTruths truths_of(const HeadInputs& head, const Declaration& declaration, const Region& region,
                          std::vector<float>* probabilities) {
  const double scale = head.value_scale;
  const double underflow =
      declaration.matmul->split_sums == &kF32 ? 0 : narrow_join_underflow(declaration, scale);
  AttentionTruths truths;
  truths.outputs.reserve(region.size());
  Softmax softmax;
  std::vector<double> means;
  std::vector<double> squares;
  std::vector<double> slacks;
  for (std::span rows = region.rows; !rows.empty();) {
    const QueryBlock block(head, rows, probabilities != nullptr);
    rows = rows.subspan(block.rows.size());
    softmax.find(head, declaration, block);
    sum_over_keys(head, block, softmax.probabilities, std::identity(), means);
    sum_over_keys(head, block, softmax.squares, [](double value) { return value * value; }, squares);
    sum_over_keys(head, block, softmax.errors, [](double value) { return std::fabs(value); }, slacks);
    for (int64_t i = 0; i < block.height(); ++i) {
      truths.largest_norm = std::max(truths.largest_norm, softmax.largest_norm[i]);
      for (int64_t key = 0; probabilities != nullptr && key < block.keys(); ++key)
        probabilities->push_back(static_cast<float>(softmax.probabilities[(key * block.height()) + i]));
      for (const int64_t column : region.columns) {
        const int64_t at = (i * head.v.columns()) + column;
        Truth& truth = truths.outputs.emplace_back();
        truth.exact = std::isnan(softmax.mean_error[i]) ? kNan : means[at] * scale;
        const double size = std::fabs(truth.exact);
        truth.norm = std::sqrt((squares[at] * scale * scale) + (size * size));
        truth.slack = (slacks[at] * std::fabs(scale)) + (softmax.mean_error[i] * size) +
                      (f32_slack(head.k.rows()) * truth.norm) + underflow +
                      head.error_before_scale(size, declaration);
        truth.proportion_key = truth.norm > 0 ? size / truth.norm : 0;
        // A row that few keys decide shares their errors in all its columns.
        truth.trust = 1 / (1 + (static_cast<double>(region.columns.size()) * softmax.sum_of_squares[i]));
        truth.may_overflow = declaration.matmul->split_sums == &kF16 || softmax.largest_norm[i] > 0x1p100;
      }
    }
  }
  return truths;
}

}  // namespace fpconform
