#include "tests/sharp_support.h"

#include <cmath>
#include <cstdlib>
#include <numbers>
#include <numeric>

#include "cases/values.h"
#include "framework/accumulator.h"
#include "operations/operation.h"
#include "references/matmul/matmul.h"
#include "references/matmul/terms.h"
#include "references/units/unit.h"

namespace fpconform {
namespace {

double in_f32(double value) { return static_cast<float>(value); }

// The signs of one row, so that the sum comes back to about 0: in halves, in runs, or at random.
std::vector<double> cancelling_signs(int64_t depth, Random& random) {
  const int64_t run = std::array<int64_t, 7>{ceil_div(depth, 2), 1, 2, 3, 16, 128, 0}[random.below(7)];
  std::vector<double> signs(static_cast<size_t>(depth));
  for (int64_t k = 0; k < depth; ++k) {
    const bool is_positive = run == 0 ? random.coin() : k / run % 2 == 0;
    signs[k] = is_positive ? 1 : -1;
  }
  return signs;
}

// Returns one row of a pattern that sums to about 0. Its operand is multiplied by a constant one.
std::vector<double> cancelling_row(DataKind kind, int64_t depth, Random& random) {
  const int64_t period = std::array<int64_t, 8>{3, 4, 16, 64, 256, 1024, depth, depth}[random.below(8)];
  const double phase = random.coin() ? 0 : random.uniform();
  std::vector<double> row(static_cast<size_t>(depth));
  for (int64_t k = 0; k < depth; ++k) {
    const double turn = static_cast<double>(k) / static_cast<double>(period);
    if (kind == DataKind::ramp) {
      row[k] = static_cast<double>((2 * k) + 1 - depth) / static_cast<double>(depth);
    } else if (kind == DataKind::sine) {
      row[k] = std::sin(2 * std::numbers::pi * (turn + phase));
    } else if (kind == DataKind::symmetric) {
      row[k] = 2 * k < depth ? random.normal() + (4 * phase) : -row[depth - 1 - k];
    } else {
      row[k] = k < ceil_div(period, 2) ? random.normal() + (4 * phase) : -row[k - ceil_div(period, 2)];
    }
  }
  return row;
}

double add_chain(const MatmulTerms& terms, const Accumulator& accumulator, int64_t i, int64_t j,
                 std::span<const int64_t> positions, double start, bool scales_first) {
  std::vector<double> a(positions.size());
  std::vector<double> b(positions.size());
  const auto gather = [&](const MatmulOperand& operand, int64_t row, double* to) {
    const double* const elements = operand.elements(row).data();
    const double* const scales = operand.scales(row).data();
    for (const int64_t k : positions) *to++ = scales_first ? in_f32(elements[k] * scales[k]) : elements[k];
  };
  gather(terms.a(), i, a.data());
  gather(terms.b(), j, b.data());
  if (accumulator.terms > 1 && has_model(accumulator)) {
    const Format& sum = *accumulator.format;
    return decode(sum, run_unit(accumulator, {&terms.a().format(), a}, {&terms.b().format(), b},
                                nearest_code(start, sum)));
  }
  if (!accumulator.aligns()) {
    for (size_t k = 0; k < a.size(); ++k) start = round_to(start + (a[k] * b[k]), *accumulator.format);
    return start;
  }
  // A unit without a model: one that cuts each step's sum, which is less than its parameters allow.
  for (size_t k = 0; k < a.size(); ++k) {
    start += a[k] * b[k];
    const double place = start == 0 ? 1 : power_of_two(leading_bit(start) - accumulator.result_bits);
    if ((k + 1) % accumulator.terms == 0) start = std::trunc(start / place) * place;
  }
  return in_f32(start);
}

}  // namespace

std::vector<double> draw_data(DataKind kind, int64_t rows, int64_t depth, bool is_left, Random& random) {
  std::vector<double> shared(static_cast<size_t>(depth));
  for (double& value : shared) value = random.normal();
  const std::vector<double> signs = cancelling_signs(depth, random);
  const double level = 1 + random.uniform();
  const double spread = std::array{0.0, 0.01, 0.3}[random.below(3)];
  if (kind >= DataKind::ramp)
    shared = is_left ? std::vector(shared.size(), level) : cancelling_row(kind, depth, random);
  std::vector<double> values;
  for (int64_t row = 0; row < rows; ++row) {
    const double own = random.normal();
    for (int64_t k = 0; k < depth; ++k) {
      const double x = random.normal();
      switch (kind) {
        case DataKind::heavy_tailed:
          values.push_back(x * std::exp(2 * shared[k]) / (0.02 + random.uniform()));
          break;
        case DataKind::positive: values.push_back(std::fabs(x)); break;
        case DataKind::sparse: values.push_back(random.below(10) == 0 ? x : 0); break;
        case DataKind::constant: values.push_back(level); break;
        case DataKind::low_rank: values.push_back((own * shared[k]) + (spread * x)); break;
        case DataKind::cancelling: values.push_back((is_left ? signs[k] : 1) * (level + (spread * x))); break;
        case DataKind::normal:
        case DataKind::sorted: values.push_back(x); break;
        default: values.push_back((shared[k] * (1 + (spread * own))) + (spread < 0.1 ? spread * x : 0));
      }
    }
    if (kind == DataKind::sorted) std::sort(values.end() - depth, values.end());
    if (kind == DataKind::sorted && !is_left && spread == 0)
      std::transform(values.end() - depth, values.end(), values.end() - depth,
                     [](double x) { return std::fabs(x); });
  }
  return values;
}

void add_quantized(Problem& problem, const std::string& name, const Format& format,
                   const std::vector<double>& values, int64_t rows, Block block, const Format& scale_format) {
  const int64_t depth = std::ssize(values) / rows;
  Tensor& elements = problem.add_input(name, format, {rows, depth});
  if (block.columns == 0) {
    for (int64_t i = 0; i < elements.size(); ++i) store(elements, i, values[i]);
    return;
  }
  problem.attributes["block_" + name] = block.text();
  Tensor& scales = problem.add_input("scale_" + name, scale_format, block.grid({rows, depth}));
  const auto scale_of = [&](int64_t i) { return block.scale_index(elements.spec(), i / depth, i % depth); };
  std::vector<double> largest(static_cast<size_t>(scales.size()), 1e-6);
  for (int64_t i = 0; i < elements.size(); ++i)
    largest[scale_of(i)] = std::max(largest[scale_of(i)], std::fabs(values[i]));
  for (int64_t i = 0; i < scales.size(); ++i) store(scales, i, largest[i] / max_value(format));
  for (int64_t i = 0; i < elements.size(); ++i) store(elements, i, values[i] / scales.value(scale_of(i)));
}

Splits in_one_piece(int64_t depth) { return {rows_between(0, depth)}; }

Splits draw_splits(int64_t depth, Random& random) {
  const int64_t tile = std::array<int64_t, 6>{1, 4, 16, 32, 64, 128}[random.below(6)];
  std::vector<int64_t> tiles = rows_between(0, ceil_div(depth, tile));
  const int64_t order = random.below(5);
  if (order == 1) std::ranges::reverse(tiles);
  if (order == 2) std::ranges::rotate(tiles, tiles.begin() + random.below(std::ssize(tiles)));
  for (int64_t i = std::ssize(tiles); order == 3 && i > 1; --i)
    std::swap(tiles[i - 1], tiles[random.below(i)]);
  const int64_t count = std::array<int64_t, 8>{1, 1, 1, 2, 3, 5, 8, 16}[random.below(8)];
  const bool deals_in_turn = random.coin();
  Splits splits(static_cast<size_t>(count));
  for (int64_t i = 0; i < std::ssize(tiles); ++i) {
    std::vector<int64_t>& own = splits[deals_in_turn ? i % count : i * count / std::ssize(tiles)];
    for (int64_t k = tiles[i] * tile; k < std::min(depth, (tiles[i] + 1) * tile); ++k) own.push_back(k);
  }
  return splits;
}

std::vector<double> multiply(const Problem& problem, const Accumulator& accumulator, const Splits& splits) {
  const Declaration none;
  const MatmulTerms terms(problem, 0, none);
  const bool scales_first = accumulator.name == "fp32" && splits.front().size() % 2 == 0;
  const int64_t group = scales_first ? terms.depth() : terms.scale_group();
  const int64_t interval = accumulator.name == "cdna4" || accumulator.promote_every == 0
                               ? terms.depth()
                               : accumulator.promote_every;
  std::vector<std::span<const int64_t>> chains;
  for (std::span<const int64_t> rest : splits) {
    while (!rest.empty()) {
      size_t count = 1;
      while (count < rest.size() && std::cmp_less(count, interval) && rest[count] / group == rest[0] / group)
        ++count;
      chains.push_back(rest.first(count));
      rest = rest.subspan(count);
    }
  }
  // A chain of cdna5-assumed holds products alone.
  const bool starts_from_c = problem.find_input("scale_a") == nullptr && accumulator.name != "cdna5-assumed";
  std::vector<double> values;
  for (int64_t i = 0; i < terms.a().rows(); ++i) {
    for (int64_t j = 0; j < terms.b().rows(); ++j) {
      auto [c, bias] = terms.addends(i, j);
      double total = 0;
      for (const std::span<const int64_t> chain : chains) {
        const double scale =
            scales_first ? 1 : in_f32(terms.a().scales(i)[chain[0]] * terms.b().scales(j)[chain[0]]);
        const double start = starts_from_c ? std::exchange(c, 0) : 0;
        total = in_f32(total + (add_chain(terms, accumulator, i, j, chain, start, scales_first) * scale));
      }
      values.push_back(in_f32(in_f32(total + c) + bias));
    }
  }
  return values;
}

Outputs rounded_outputs(const Problem& problem, const std::vector<double>& values, Rounding rounding) {
  Outputs outputs{{Tensor(problem.outputs.front())}};
  Tensor& out = outputs.front().tensor;
  for (int64_t i = 0; i < out.size(); ++i)
    out.set_code(i, rounded_code(values[i], {&out.format(), rounding, problem.out_encoding().overflow}));
  return outputs;
}

Problem row_scaled(DataKind kind, int64_t depth, int64_t rows, int64_t columns) {
  Random random(1, "sharp", 0);
  Problem problem{.op = "matmul"};
  add_quantized(problem, "a", kE4m3, draw_data(kind, rows, depth, true, random), rows, {1, depth});
  add_quantized(problem, "b", kE4m3, draw_data(kind, columns, depth, false, random), columns, {1, depth});
  problem.add_out({&kBf16}, {rows, columns});
  return problem;
}

std::vector<double> sums_of(Problem problem, const Declaration& declaration) {
  problem.outputs.front().format = &kF32;
  const Outputs outputs =
      declaration.accumulator->aligns() ? compute_on_model(problem, declaration) : compute(problem);
  std::vector<double> values(static_cast<size_t>(outputs[0].tensor.size()));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = outputs[0].tensor.value(i);
  return values;
}

std::vector<double> all_times(std::vector<double> values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

int64_t sharp_trials(int64_t usual) {
  const char* const count = std::getenv("FPCONFORM_SHARP_TRIALS");
  return count == nullptr ? usual : parse_integer("FPCONFORM_SHARP_TRIALS", count, 1, 1 << 30);
}

}  // namespace fpconform
