// Right kernels must pass the sharp tests, whatever the data, the unit and the order.

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "cases/values.h"
#include "framework/accumulator.h"
#include "framework/keys/attention.h"
#include "operations/operation.h"
#include "references/matmul/item.h"
#include "references/numerics/rounding.h"
#include "references/units/unit.h"
#include "tests/sharp_support.h"

namespace fpconform {
namespace {

// One problem, and a right kernel for it.
struct RightMatmul {
  RightMatmul(uint64_t seed, int deepest_bits) : random(seed, "right-matmul", 0) {
    const Accumulator& known = known_accumulators()[seed % known_accumulators().size()];
    const bool promotes = known.exact_bits() < 20 && known.promote_every == 0 && random.coin();
    *declaration.accumulator = parse_accumulator(known.name + (promotes ? ":128" : ""));
    // Some kernels are more exact than they declare.
    const int64_t better = random.below(8);
    actual = better == 0 ? Accumulator{} : *declaration.accumulator;
    if (better == 1 && known.exact_bits() < 20 && known.promote_every == 0) actual.promote_every = 32;

    kind = static_cast<DataKind>(random.below(std::ssize(kNames<DataKind>)));
    const auto depth = random.below(20) == 0 ? int64_t{1} << deepest_bits
                                             : std::llround(std::exp2(random.uniform() * deepest_bits));
    const int64_t outputs = std::clamp<int64_t>((1 << 16) / depth, 2, 1024);
    const int64_t m = 1 + random.below(std::min<int64_t>(outputs, 40));
    const int64_t n = 1 + random.below(std::min<int64_t>(outputs / m, 40));
    add_operands(m, n, depth);
    if (random.below(4) == 0) {
      Tensor& addend =
          random.coin() ? problem.add_input("c", kF32, {m, n}) : problem.add_input("bias", kF32, {n});
      const double size = power_of_two(random.between(-4, 10));
      for (int64_t i = 0; i < addend.size(); ++i) store(addend, i, size * random.normal());
    }
    problem.add_out({std::array{&kF32, &kF32, &kBf16, &kF16}[random.below(4)]}, {m, n});
    splits = draw_splits(depth, random);
  }

  void add_operands(int64_t m, int64_t n, int64_t depth) {
    const std::string& unit = declaration.accumulator->name;
    const Format* format = random.below(4) == 0 ? &kE5m2 : &kE4m3;
    if (unit == "cdna3") format = &kE4m3Fnuz;
    if (unit == "blackwell-fp4") format = &kE2m1;
    // The f16 unit's sums must stay in its range.
    const int64_t scaling = unit == "fp16" ? 0 : random.below(5);
    if (scaling == 0 && contains(std::array{"volta", "ampere", "hopper"}, unit)) format = &kF16;
    const Block block =
        std::array<Block, 5>{{{1, 0}, {std::max(m, n), depth}, {1, depth}, {1, 128}, {1, 32}}}[scaling];
    for (const auto& [name, rows] : {std::pair{"a", m}, {"b", n}})
      add_quantized(problem, name, *format, draw_data(kind, rows, depth, *name == 'a', random), rows, block,
                    scaling == 4 ? kE8m0 : kF32);
  }

  Verdict judged() const {
    return judge(problem, rounded_outputs(problem, multiply(problem, actual, splits)), declaration);
  }

  std::string text() const {
    return fmt::format("{} data on {}:{} as {}:{}, K = {}, {} splits, out {}", name_of(kind), actual.name,
                       actual.promote_every, declaration.accumulator->name,
                       declaration.accumulator->promote_every, problem.input("a").spec().columns(),
                       splits.size(), shape_text(problem.outputs[0].shape));
  }

  Random random;
  Problem problem{.op = "matmul"};
  Declaration declaration;
  Accumulator actual;
  DataKind kind;
  Splits splits;
};

// A kernel on plain f32 can leave the proven bound of a unit that fuses many terms, so it is held to the
// sharp tests only where it does not.
bool is_false_alarm(const Verdict& verdict, const RightMatmul& trial) {
  return verdict.rests_on_sharp_tests() ||
         (verdict.failed() && trial.actual.name == trial.declaration.accumulator->name);
}

// docs/evidence.md has the figures that these print.
TEST(FalseAlarms, NoneOnSeededMatmuls) {
  double nearest = 0;
  int64_t tested = 0;
  const int64_t trials = sharp_trials(280);
  for (int64_t seed = 0; seed < trials; ++seed) {
    const RightMatmul trial(seed, 16);
    const Verdict verdict = trial.judged();
    EXPECT_FALSE(is_false_alarm(verdict, trial)) << seed << ": " << trial.text() << "\n"
                                                 << join(verdict.notes, "\n");
    nearest = std::max(nearest, verdict.sharp_share);
    tested += verdict.wrong == 0 && verdict.strength.pinned < verdict.strength.outputs ? 1 : 0;
  }
  fmt::print("{} matmuls, of which {} needed the sharp tests, reach {:.2f} of a limit\n", trials, tested,
             nearest);
  EXPECT_GT(nearest, 0.05);
}

// In one piece, such a sum regains on its way down what it lost on its way up. In splits it does not.
TEST(FalseAlarms, NoneOnSplitsOfSymmetricSums) {
  for (int64_t seed = 0; seed < sharp_trials(280) / 4; ++seed) {
    Random random(seed, "symmetric", 0);
    const int64_t depth = 256 << random.below(5);
    const DataKind kind = std::array{DataKind::ramp, DataKind::sine, DataKind::symmetric}[seed % 3];
    Problem problem{.op = "matmul"};
    for (const char* name : {"a", "b"})
      add_quantized(problem, name, kE4m3, draw_data(kind, 4, depth, *name == 'a', random), 4, {4, depth});
    problem.add_out({random.coin() ? &kF32 : &kBf16}, {4, 4});
    const int64_t cut = 2 * (random.coin() ? depth / 4 : 1 + random.below((depth / 2) - 1));
    const Splits splits{rows_between(0, cut), rows_between(cut, depth)};
    const Verdict verdict = judge(problem, rounded_outputs(problem, multiply(problem, {}, splits)), {});
    EXPECT_FALSE(verdict.failed()) << seed << ": " << join(verdict.notes, "\n");
  }
}

// Climbs toward the data and the order that come nearest to a limit.
TEST(FalseAlarms, ASearchFindsNone) {
  double nearest = 0;
  for (int64_t start = 0; start < sharp_trials(280) / 40; ++start) {
    RightMatmul best(1'000'003 * (start + 1), 8);
    Random random(start, "search", 0);
    double share = best.judged().sharp_share;
    for (int step = 0; step < 40; ++step) {
      RightMatmul next = best;
      Tensor& operand = *std::ranges::find_if(
          next.problem.inputs,
          [name = random.coin() ? "a" : "b"](const Tensor& each) { return each.spec().name == name; });
      const int64_t first = random.below(operand.size());
      const int64_t stride =
          std::array<int64_t, 4>{1, 2, operand.spec().columns(), operand.size()}[random.below(4)];
      const Code code = random.coin() ? operand.code(random.below(operand.size()))
                                      : random_finite_code(operand.format(), random);
      if (random.below(3) == 0) {
        next.splits = draw_splits(operand.spec().columns(), random);
      } else {
        for (int64_t i = first; i < operand.size(); i += stride) operand.set_code(i, code);
      }
      const Verdict verdict = next.judged();
      ASSERT_FALSE(is_false_alarm(verdict, next)) << start << ": " << next.text() << "\n"
                                                  << join(verdict.notes, "\n");
      if (verdict.sharp_share < share) continue;
      share = verdict.sharp_share;
      best = std::move(next);
    }
    nearest = std::max(nearest, share);
  }
  fmt::print("the search reaches {:.2f} of a limit\n", nearest);
  EXPECT_GT(nearest, 0.05);
}

// An online softmax whose two products run on the unit.
std::vector<double> attend_on(const Problem& problem, const Declaration& declared, int64_t tile,
                              bool divides_by_rounded) {
  const Tensor& v = problem.input("v");
  Problem of_logits{.op = "matmul"};
  for (const auto& [from, to] : {std::pair{"q", "a"}, {"k", "b"}}) {
    const Tensor& tensor = problem.input(from);
    std::ranges::copy(tensor.bytes(),
                      of_logits.add_input(to, tensor.format(), tensor.spec().shape).bytes().begin());
  }
  const int64_t keys = v.spec().rows();
  const int64_t columns = v.spec().columns();
  of_logits.add_out({&kF32}, {problem.input("q").spec().rows(), keys});
  const std::vector<double> logits =
      multiply(of_logits, *declared.accumulator, in_one_piece(problem.input("q").spec().columns()));
  const auto alpha = static_cast<float>(problem.input("alpha").value(0));
  const float lift = declared.attention->probabilities->bits() > 8 ? 1 : 256;
  const Accumulator& unit = *declared.accumulator;
  std::vector<double> values;
  for (int64_t first = 0; first < std::ssize(logits); first += keys) {
    float top = -INFINITY;
    float divisor = 0;
    std::vector<float> sums(static_cast<size_t>(columns));
    for (int64_t done = 0; done < keys; done += tile) {
      std::vector<double> weights(&logits[first + done], &logits[first + done] + std::min(tile, keys - done));
      const float next_top = std::max(top, static_cast<float>(std::ranges::max(weights)) * alpha);
      const float factor = std::exp(std::exchange(top, next_top) - next_top);
      divisor *= factor;
      for (double& weight : weights) {
        const float probability = std::exp((static_cast<float>(weight) * alpha) - top) * lift;
        weight = round_to(probability, *declared.attention->probabilities);
        divisor += divides_by_rounded ? static_cast<float>(weight) : probability;
      }
      std::vector<double> column(weights.size());
      for (int64_t j = 0; j < columns; ++j) {
        float& sum = sums[j] *= factor;
        for (int64_t key = 0; key < std::ssize(column); ++key)
          column[key] = v.value(((done + key) * columns) + j);
        for (size_t key = 0; !unit.aligns() && key < column.size(); ++key)
          sum += static_cast<float>(weights[key] * column[key]);
        if (unit.aligns())
          sum = std::bit_cast<float>(run_unit(unit, {declared.attention->probabilities, weights},
                                              {&v.format(), column}, std::bit_cast<Code>(sum)));
      }
    }
    for (const float sum : sums) values.push_back(sum / divisor);
  }
  return values;
}

TEST(FalseAlarms, NoneOnSeededAttentions) {
  const std::vector<Properties> kernels{{},
                                        {{"probabilities", "bf16"}},
                                        {{"probabilities", "e4m3"}},
                                        {{"probabilities", "f16"}, {"accumulator", "hopper"}},
                                        {{"like", "flash-attention-3"}}};
  double nearest = 0;
  const int64_t trials = std::max<int64_t>(sharp_trials(280) / 5, 56);
  for (int64_t seed = 0; seed < trials; ++seed) {
    Random random(seed, "right-attention", 0);
    const Declaration declaration = declared(kernels[seed % kernels.size()]);
    const int64_t keys = std::llround(std::exp2(random.uniform() * 11));
    const int64_t queries = 1 + random.below(std::clamp<int64_t>(1024 / keys, 1, 12));
    const int64_t depth = 16 << random.below(3);
    const int64_t columns = 1 + random.below(16);
    const auto any_kind = [&] { return static_cast<DataKind>(random.below(std::ssize(kNames<DataKind>))); };
    Problem problem{.op = "attention", .attributes = {{"causal", "none"}}};
    add_quantized(problem, "q", kE4m3, draw_data(any_kind(), queries, depth, true, random), queries, {1, 0});
    add_quantized(problem, "k", kE4m3, draw_data(any_kind(), keys, depth, false, random), keys, {1, 0});
    // The pattern of V runs along the keys.
    add_quantized(problem, "v", kE4m3, draw_data(any_kind(), columns, keys, random.coin(), random), columns,
                  {1, 0});
    problem.inputs.back() = transposed(problem.inputs.back());
    store(problem.add_input("alpha", kF32, {1}), 0, power_of_two(random.between(-3, 1)) / std::sqrt(depth));
    problem.add_out({random.coin() ? &kF32 : &kBf16}, {queries, columns});
    const int64_t tile = 16 << random.below(4);
    const Verdict verdict = judge(
        problem, rounded_outputs(problem, attend_on(problem, declaration, tile, random.coin())), declaration);
    EXPECT_FALSE(verdict.failed()) << seed << ": " << keys << " keys\n" << join(verdict.notes, "\n");
    nearest = std::max(nearest, verdict.sharp_share);
  }
  fmt::print("{} attentions reach {:.2f} of a limit\n", trials, nearest);
  EXPECT_GT(nearest, 0.05);
}

}  // namespace
}  // namespace fpconform
