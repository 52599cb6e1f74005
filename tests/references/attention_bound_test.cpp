// Holds attention's blocked and vectorized bound to the slow evaluation of its derivation.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "cases/values.h"
#include "operations/operation.h"
#include "tests/references/slow_attention.h"

namespace fpconform::slow {
namespace {

// The reference takes exp(n) - 1 as a difference of float64 values, and n may be as small as 2^-20.
constexpr Real kShareOfBound = 1e-7L;

// Some values are zero, some subnormal, and in one tensor of four all are integers, whose sums are exact.
void add_operand(Problem& problem, const char* name, const Format& format, const Shape& shape,
                 Random& random) {
  Tensor& tensor = problem.add_input(name, format, shape);
  const bool holds_integers = random.below(4) == 0;
  const double size = one_of(random, {0.02, 0.5, 1.0, 1.0, 3.0});
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = holds_integers ? random.between(-3, 3) : size * random.normal();
    store(tensor, i, random.below(8) == 0 ? 0 : value);
  }
}

void add_uniform(Problem& problem, const char* name, const Shape& shape, const Interval& range,
                 Random& random) {
  Tensor& tensor = problem.add_input(name, kF32, shape);
  for (int64_t i = 0; i < tensor.size(); ++i)
    store(tensor, i, static_cast<double>(range.low + ((range.high - range.low) * random.uniform())));
}

// The mask hides single keys, or runs that cover whole blocks of them.
void add_mask(Problem& problem, const Shape& shape, Random& random) {
  Tensor& mask = problem.add_input("mask", kF32, shape);
  const int64_t run = one_of(random, {1, 5, 150});
  const double size = one_of(random, {0.0, 1.0, 12.0});
  bool hides = false;
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (i % run == 0) hides = random.below(3) == 0;
    store(mask, i, hides ? -kInfinity : size * random.normal());
  }
}

// The reference works on up to 64 queries at once, and on 32 or 128 keys.
Problem drawn_attention(Random& random) {
  const int64_t groups = random.between(1, 2);
  const int64_t heads = groups * random.between(1, 2);
  const int64_t queries = one_of(random, {1, 3, 9, 70});
  const int64_t keys = random.between(1, one_of(random, {12, 140, 420}));
  const int64_t depth = random.between(1, one_of(random, {6, 40}));
  const int64_t columns = random.between(1, 9);
  const Format* const wide = one_of(random, {&kE4m3, &kE5m2, &kBf16, &kF16});
  const Format* const cache = wide->bits() == 16 && random.coin() ? &kE4m3 : wide;

  Problem problem{.op = "attention"};
  problem.attributes["causal"] = one_of(random, {"none", "top-left", "bottom-right"});
  add_operand(problem, "q", *wide, {heads, queries, depth}, random);
  add_operand(problem, "k", *cache, {groups, keys, depth}, random);
  add_operand(problem, "v", *cache, {groups, keys, columns}, random);
  add_uniform(problem, "alpha", {1}, {-0.2L, 0.7L}, random);
  for (const auto& [name, count] : {std::pair{"scale_q", heads}, {"scale_k", groups}, {"scale_v", groups}}) {
    if (random.coin()) add_uniform(problem, name, {random.coin() ? count : 1, 1, 1}, {0.2L, 2.5L}, random);
  }
  if (random.below(3) == 0) add_mask(problem, {random.coin() ? heads : 1, queries, keys}, random);
  if (random.below(3) == 0) add_uniform(problem, "sinks", {heads}, {-4, 6}, random);
  if (random.below(4) == 0) add_uniform(problem, "softcap", {1}, {0.5L, 30}, random);
  if (random.below(4) == 0)
    add_values(problem, "window", kI32, {1}, {static_cast<double>(random.between(1, 200))});
  problem.add_out({one_of(random, {&kF32, &kBf16, &kF16})}, {heads, queries, columns});
  problem.outputs.push_back({"lse", &kF32, {heads, queries, 1}});
  return problem;
}

// Draws each key that enters the bound.
Properties drawn_attention_keys(Random& random) {
  Properties keys;
  const auto maybe = [&](int chance, const char* key, std::initializer_list<const char*> values) {
    if (random.below(chance) == 0) keys.emplace_back(key, one_of(random, values));
  };
  maybe(1, "accumulator",
        {"fp32", "fp32", "fp32:16", "hopper", "cdna3", "cdna4", "hopper-fp8", "ada-fp8:32", "fp16"});
  maybe(4, "accumulator.weights", {"exact"});
  maybe(2, "probabilities", {"f16", "bf16", "e4m3", "e5m2"});
  maybe(3, "probability_scale", {"1", "16"});
  maybe(4, "logits", {"f16", "bf16"});
  maybe(3, "function_ulps", {"1", "200"});
  maybe(4, "tanh_ulps", {"4096"});
  maybe(4, "split_sums", {"f16", "bf16"});
  maybe(2, "splits", {"2", "64"});
  maybe(5, "scale_order", {"after-rounding"});
  maybe(8, "operands", {"f16", "bf16"});
  maybe(2, "lse", {"base-2"});
  return keys;
}

void expect_as_defined(const Expectation& fast, const Bounded& defined, const Format& format) {
  EXPECT_EQ(fast.set.nan, defined.may_overflow);
  EXPECT_EQ(fast.set.contains(format, rounded_code(kInfinity, {&format})),
            defined.may_overflow || std::isinf(rounded(defined.interval.high, format)));
  if (std::isinf(defined.bound)) {
    EXPECT_EQ(fast.bound, kInfinity);
  } else {
    const auto slack = static_cast<double>(defined.bound * kShareOfBound);
    EXPECT_NEAR(fast.bound, static_cast<double>(defined.bound), slack);
    EXPECT_NEAR(fast.exact, static_cast<double>(defined.exact), slack);
  }
  if (const Real width = defined.interval.high - defined.interval.low; std::isfinite(width))
    expect_ends(fast.set, {&format}, defined.interval, width * kShareOfBound);
}

TEST(AttentionBound, EachSetAndBoundIsThatOfItsDerivation) {
  int64_t with_finite_bound = 0;
  int64_t without_keys = 0;
  for_many_seeds([&](uint64_t seed) {
    Random random(seed, "", 0);
    const Problem problem = drawn_attention(random);
    const Properties keys = drawn_attention_keys(random);
    SCOPED_TRACE(fmt::format("declared as {}", keys));
    Declaration declaration = declared(keys);
    declaration.set("sums", "worst-case");
    const Outputs outputs = compute(problem);
    const std::vector<Expectation> out = expectations(problem, outputs, declaration);
    const std::vector<Expectation> lse = expectations(problem, outputs, declaration, "lse");
    const TensorSpec& spec = *problem.find_output("out");
    ASSERT_EQ(std::ssize(out), spec.size());

    const int64_t lines = spec.size() / spec.columns();
    for (const int64_t line : std::set<int64_t>{0, random.below(lines), lines - 1}) {
      SCOPED_TRACE(fmt::format("head {}, query {}", line / spec.rows(), line % spec.rows()));
      const QueryBounds defined =
          bounds_of_query(problem, declaration, line / spec.rows(), line % spec.rows());
      if (defined.out.empty()) {
        EXPECT_THAT(values_in(out[line * spec.columns()].set, *spec.format),
                    testing::ElementsAre(0, 0, testing::IsNan()));
        ++without_keys;
        continue;
      }
      for (int64_t column = 0; column < spec.columns(); ++column)
        expect_as_defined(out[(line * spec.columns()) + column], defined.out[column], *spec.format);
      expect_as_defined(lse.at(line), defined.lse, kF32);
      if (std::isfinite(defined.lse.bound)) ++with_finite_bound;
    }
  });
  EXPECT_GT(with_finite_bound, 500);
  EXPECT_GT(without_keys, 5);
}

}  // namespace
}  // namespace fpconform::slow
