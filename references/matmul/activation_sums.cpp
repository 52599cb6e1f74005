#include "references/matmul/activation_sums.h"

#include <cmath>
#include <utility>

#include "framework/accumulator.h"
#include "framework/keys/matmul.h"
#include "references/matmul/float_sums.h"
#include "references/matmul/integers.h"
#include "references/matmul/matmul.h"
#include "references/matmul/operand_roundings.h"
#include "references/matmul/quantized_activations.h"
#include "references/matmul/terms.h"

namespace fpconform {
namespace {

// This factor lifts a float64 sum above its own rounding errors.
constexpr double kAboveFloat64Errors = 1 + 0x1p-20;

// What the regions of one such matmul share.
struct ActivationMatmul {
  ActivationMatmul(const Problem& problem, const Declaration& declared)
      : quantized(quantize_activations(problem, declared)), declaration(without_model(declared)) {
    Problem& sums = quantized.problem;
    const Format& weights = sums.input("b").format();
    if (weights.is_integer() && declared.matmul->activations.format->is_integer()) {
      *declaration.accumulator = {};
      declaration.matmul->products = &kF32;
    }
    if (weights.is_codebook()) sums = with_plain_weights(sums);
    if (needs_plain_operands(sums)) rewritten = with_plain_operands(sums);
  }

  const Problem& plain() const { return rewritten ? *rewritten : quantized.problem; }

  // Rows that are equal once they are quantized may differ in what is open.
  SumMethod method() const {
    const SumMethod quickest = quickest_method(plain());
    return quickest == SumMethod::bracketed_by_class && std::ranges::any_of(quantized.rows, &OpenRow::is_open)
               ? SumMethod::bracketed
               : quickest;
  }

  QuantizedActivations quantized;
  Declaration declaration;
  std::optional<Problem> rewritten;
};

// Works out how far the open choices can move the exact values of a region. `i` and `j` count within it.
class Deviations {
 public:
  Deviations(const ActivationMatmul& matmul, int64_t matrix, Region region)
      : problem_(matmul.quantized.problem),
        region_(std::move(region)),
        depth_(problem_.input("a").spec().columns()),
        first_row_(matrix * problem_.input("a").spec().rows()),
        first_column_(matrix * problem_.input("b").spec().rows()),
        rows_(matmul.quantized.rows),
        factor_(problem_.scalar("alpha") * problem_.scalar("scale_out")),
        weights_(region_.columns.size()) {}

  const Region& region() const { return region_; }
  const OpenRow& row(int64_t i) const { return rows_[first_row_ + region_.rows[i]]; }

  // The range holds 0, since the quantized problem is one of the choices.
  RealRange of(int64_t i, int64_t j) {
    return apart_from_last_bits(i, j) + with_factor(of_scales(row(i).last_bits, i, j));
  }

  RealRange apart_from_last_bits(int64_t i, int64_t j) {
    RealRange sum = of_scales(row(i).scales, i, j);
    if (row(i).codes.empty()) return with_factor(sum);
    const std::vector<double>& weights = column(j).values;
    for (const auto& [k, change] : row(i).codes) {
      const double one = change.low * weights[k];
      const double other = change.high * weights[k];
      sum = sum + RealRange{std::min(one, other), std::max(one, other)};
    }
    return with_factor(sum);
  }

  // Bounds the rest by the inequality of Cauchy and Schwarz, without a sum along K.
  double most_of_last_bits(int64_t i, int64_t j) {
    if (row(i).last_bits.empty()) return 0;
    return row(i).norm_of_last_bits * column(j).norm * std::fabs(factor_) * kAboveFloat64Errors *
           kAboveFloat64Errors;
  }

 private:
  struct Column {
    std::vector<double> values;
    double norm = 0;
  };

  RealRange with_factor(const RealRange& sum) const {
    return sum * RealRange{factor_ * kAboveFloat64Errors, factor_ * kAboveFloat64Errors};
  }

  // A smaller scale takes its share of its block's sum, in which the terms cancel as they do in the whole.
  RealRange of_scales(const std::vector<OpenScale>& scales, int64_t i, int64_t j) {
    RealRange sum{0, 0};
    if (scales.empty()) return sum;
    if (std::exchange(decoded_row_, i) != i) activations_ = dequantized("a", first_row_ + region_.rows[i]);
    const double* const weights = column(j).values.data();
    for (const auto& [first, end, share] : scales) {
      double of_block = 0;
      for (int64_t k = first; k < end; ++k) of_block += activations_[k] * weights[k];
      (of_block > 0 ? sum.low : sum.high) -= share * of_block;
    }
    return sum;
  }

  const Column& column(int64_t j) {
    Column& known = weights_[j];
    if (!known.values.empty()) return known;
    known.values = dequantized("b", first_column_ + region_.columns[j]);
    for (const double value : known.values) known.norm += value * value;
    known.norm = std::sqrt(known.norm);
    return known;
  }

  std::vector<double> dequantized(const std::string& operand, int64_t row) const {
    const Tensor& data = problem_.input(operand);
    std::vector<float> decoded(static_cast<size_t>(depth_));
    decode_run(data, row * depth_, depth_, decoded.data());
    std::vector<double> values(decoded.begin(), decoded.end());
    const auto apply = [&](const char* kind, auto step) {
      const Tensor* const groups = problem_.find_input(kind + operand);
      if (groups == nullptr) return;
      const Block block = problem_.block("block_" + operand);
      decode_groups(*groups, block.scale_index(data.spec(), row, 0), block.columns, 0, depth_,
                    decoded.data());
      std::ranges::transform(values, decoded, values.begin(), step);
    };
    apply("zero_", std::minus<>());
    apply("scale_", std::multiplies<>());
    apply("offset_", std::plus<>());
    return values;
  }

  const Problem& problem_;
  Region region_;
  int64_t depth_;
  int64_t first_row_;
  int64_t first_column_;
  const std::vector<OpenRow>& rows_;
  double factor_;
  std::vector<Column> weights_;  // Each is decoded when it is first needed.
  int64_t decoded_row_ = -1;
  std::vector<double> activations_;
};

class ActivationExpectations final : public Expectations {
 public:
  ActivationExpectations(const ActivationMatmul& matmul, int64_t matrix, const Region& region,
                         std::unique_ptr<Expectations> of_quantized)
      : item_(matmul.plain(), matrix, matmul.declaration),
        deviations_(matmul, matrix, region),
        of_quantized_(std::move(of_quantized)) {}

  Expectation expect(int64_t i, int64_t j) override {
    const Encoding& encoding = item_.encoding();
    if (deviations_.row(i).is_unjudged) return Expectation::anything(*encoding.format);
    const Expectation due = of_quantized_->expect(i, j);
    if (!deviations_.row(i).is_open() || std::isnan(due.exact) || std::isinf(due.bound)) return due;
    // An infinite weight gives NaN if the code that it meets may be 0.
    if (std::isinf(due.exact))
      return {due.set | accept_rounded(kNan, encoding, item_.declaration()), due.exact};
    // One choice may add up exactly where another does not.
    const double error = due.bound > 0 ? due.bound : bound_if_inexact(i, j);
    if (std::isinf(error)) return item_.expect_unbounded(due.exact);
    const RealRange moved = deviations_.of(i, j).widened(error);
    const Acceptance set = accept_between(due.exact + moved.low, due.exact + moved.high, encoding);
    return {due.set | set.with_either_zero(*encoding.format), due.exact, moved.magnitude(), due.unjudged};
  }

  bool bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets) override {
    if (deviations_.row(i).is_unjudged || !of_quantized_->bracket(i, first, count, brackets)) return false;
    for (int64_t at = 0; deviations_.row(i).is_open() && at < count; ++at) {
      // Where the quantized problem's sum is exact, its brackets say nothing of the other choices' bound.
      if (brackets.outer_high[at] <= brackets.exact[at] + brackets.error_bound[at]) brackets.exact[at] = kNan;
      if (std::isnan(brackets.exact[at])) continue;
      const RealRange moved = deviations_.apart_from_last_bits(i, first + at);
      const double rest = deviations_.most_of_last_bits(i, first + at);
      brackets.outer_low[at] += moved.low - rest;
      brackets.inner_low[at] += moved.low;
      brackets.inner_high[at] += moved.high;
      brackets.outer_high[at] += moved.high + rest;
    }
    return true;
  }

  void spot_check() override { of_quantized_->spot_check(); }

 private:
  double bound_if_inexact(int64_t i, int64_t j) {
    const Region& region = deviations_.region();
    if (std::exchange(decoded_row_, i) != i || !row_) row_.emplace(item_.stored_a(), Rows{region.rows[i]});
    const MatmulOperand& a = *row_;
    const StoredRow b = item_.stored_b().row(region.columns[j]);
    const double floor_a = item_.bound().weight_floor(a.format());
    const double floor_b = item_.bound().weight_floor(item_.stored_b().format());
    SumOfTerms products{0, 0, 0, 0};
    for (int64_t k = 0; k < item_.depth(); ++k) {
      if (a.elements(0)[k] == 0) continue;
      const double weight = weight_of(a.elements(0)[k], floor_a) * a.scales(0)[k] *
                            weight_of(b.data->value(b.first + k), floor_b) *
                            std::fabs(b.scale(k / b.group_size));
      products.weight += weight;
      products.nonzero += weight == 0 ? 0 : 1;
    }
    if (products.nonzero == 0) return 0;
    const SumOfTerms sum = item_.with_epilogue(products, item_.addends_at(region.rows[i], region.columns[j]));
    return item_.bound().relative(sum.nonzero) * sum.weight;
  }

  MatmulItem item_;
  Deviations deviations_;
  std::unique_ptr<Expectations> of_quantized_;
  int64_t decoded_row_ = -1;
  std::optional<MatmulOperand> row_;
};

// The sharp tests count no error that the open choices can explain.
Truth with_deviation(Truth truth, const OpenRow& row, const RealRange& moved) {
  truth.exact = row.is_unjudged ? kNan : truth.exact + ((moved.low + moved.high) / 2);
  if (std::isfinite(truth.exact)) truth.slack += (moved.high - moved.low) / 2;
  return truth;
}

class ActivationReplayable final : public Replayable {
 public:
  ActivationReplayable(const ActivationMatmul& matmul, int64_t matrix,
                       std::unique_ptr<Replayable> of_quantized)
      : matmul_(matmul), matrix_(matrix), of_quantized_(std::move(of_quantized)) {}

  void estimate(const Region& region, const std::function<void(const Estimator&)>& use) const override {
    Deviations deviations(matmul_, matrix_, region);
    Estimates run;
    of_quantized_->estimate(region, [&](const Estimator& estimate) {
      use([&](int64_t i, int64_t first, int64_t count) -> const Estimates& {
        const Estimates& plain = estimate(i, first, count);
        if (!deviations.row(i).is_open()) return plain;
        for (int64_t at = 0; at < count; ++at) {
          const RealRange moved = deviations.apart_from_last_bits(i, first + at)
                                      .widened(deviations.most_of_last_bits(i, first + at));
          run.set(at, with_deviation(plain.truth(at), deviations.row(i), moved));
        }
        return run;
      });
    });
  }

  std::unique_ptr<Replayer> replayer(const Region& region) const override {
    Deviations deviations(matmul_, matrix_, region);
    std::unique_ptr<Replayer> replayer = of_quantized_->replayer(region);
    for (int64_t i = 0; i < region.height(); ++i) {
      for (int64_t j = 0; deviations.row(i).is_open() && j < region.width(); ++j) {
        Truth& truth = replayer->truths[(i * region.width()) + j];
        truth = with_deviation(truth, deviations.row(i), deviations.of(i, j));
      }
    }
    return replayer;
  }

  double cost(int64_t rows, int64_t columns) const override { return of_quantized_->cost(rows, columns); }

 private:
  const ActivationMatmul& matmul_;
  int64_t matrix_;
  std::unique_ptr<Replayable> of_quantized_;
};

}  // namespace

OutputReference sums_of_quantized_activations(const Problem& problem, const Declaration& declaration) {
  const auto matmul = std::make_shared<const ActivationMatmul>(problem, declaration);
  OutputReference out = float_sums(matmul->plain(), matmul->declaration, matmul->method());
  out.expect = [matmul, plain = out.expect](int64_t matrix, const Region& region, const Needs& needs) {
    return std::make_unique<ActivationExpectations>(*matmul, matrix, region, plain(matrix, region, needs));
  };
  out.replays = [matmul, plain = out.replays] {
    const ReplayableMatrices of_quantized = plain().front();
    return std::vector<ReplayableMatrices>{[matmul, of_quantized](int64_t matrix) {
      return std::make_unique<ActivationReplayable>(*matmul, matrix, of_quantized(matrix));
    }};
  };
  out.has_cheap_estimates = false;
  return out;
}

}  // namespace fpconform
