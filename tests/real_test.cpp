// References that are plain loops on fpconform::generic::Real, and the matcher that takes them.

#include "fpconform/real.h"

#include <numbers>
#include <numeric>
#include <thread>

#include "cases/random.h"
#include "fpconform/gtest.h"
#include "references/numerics/rounding.h"
#include "references/units/unit.h"
#include "tests/support.h"

namespace fpconform::generic {
namespace {

using Floats = std::vector<float>;
using testing::HasSubstr;
using testing::StartsWith;

static_assert(!std::is_constructible_v<double, Real> && !std::is_constructible_v<bool, Real>);

enum class Data : uint8_t { normal, one_signed, constant, outliers, offset };
constexpr std::array kKindsOfData{Data::normal, Data::one_signed, Data::constant, Data::outliers,
                                  Data::offset};

Floats draw(Random& random, Data kind, int64_t count, const Format& format = kF32) {
  const double constant = 0.1 + random.uniform();
  Floats values;
  while (std::ssize(values) < count) {
    const double normal = random.normal();
    const double scale = kind == Data::outliers && random.below(64) == 0 ? 50 : 1;
    const std::array choices{normal, std::fabs(normal), constant, normal * scale, normal + 8};
    values.push_back(static_cast<float>(round_to(choices.at(static_cast<size_t>(kind)), format)));
  }
  return values;
}

// Tries a property on each kind of data. FPCONFORM_TEST_SEED chooses other seeds.
template <class Property>
void for_each_kind(Property property) {
  int tried = 0;
  for_many_seeds([&](uint64_t seed) {
    if (tried++ >= 2) return;
    for (const Data kind : kKindsOfData) {
      SCOPED_TRACE(testing::Message() << "data of kind " << static_cast<int>(kind));
      Random random(seed, "real", static_cast<int>(kind));
      property(random, kind);
    }
  });
}

// Returns "" for a match, and the explanation otherwise. The values are rounded to the output's format.
template <class Reference>
std::string failure_of(const Floats& values, const Format& format, int64_t columns, Reference reference,
                       const gtest::Options& options = {}) {
  const Shape shape{std::ssize(values) / columns, columns};
  const Output out = output_with_values({"out", &format, shape}, {values.begin(), values.end()});
  const gtest::Array array{std::string(format.name), shape, out.tensor.bytes().data()};
  testing::StringMatchResultListener listener;
  const bool matches =
      testing::ExplainMatchResult(gtest::ConformsToReference(reference, options), array, &listener);
  return matches ? "" : listener.str();
}

testing::Matcher<std::string> is_wrong() {
  return AllOf(StartsWith("\nfail reference"), Not(HasSubstr("allow_weak")));
}

Floats scaled(Floats values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

template <class Number>
std::vector<Number> matvec(const Floats& a, const Floats& x) {
  std::vector<Number> out(a.size() / x.size());
  for (size_t i = 0; i < a.size(); ++i) out[i / x.size()] += Number(a[i]) * x[i % x.size()];
  return out;
}

// Adds the terms in interleaved or in consecutive parts, and then joins them as a tree.
Floats matvec_in_parts(const Floats& a, const Floats& x, size_t parts, bool is_interleaved) {
  Floats out;
  for (size_t first = 0; first < a.size(); first += x.size()) {
    Floats sums(parts);
    for (size_t k = 0; k < x.size(); ++k)
      sums[is_interleaved ? k % parts : k * parts / x.size()] += a[first + k] * x[k];
    for (size_t half = parts / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
    }
    out.push_back(sums[0]);
  }
  return out;
}

TEST(Real, APlainSumAllowsEveryOrder) {
  for_each_kind([](Random& random, Data kind) {
    for (const int64_t terms : {3, 40, 1024}) {
      const Floats a = draw(random, kind, 16 * terms);
      const Floats x = draw(random, kind, terms);
      const auto reference = [&] { return matvec<Real>(a, x); };
      for (const Floats& out : {matvec<float>(a, x), matvec_in_parts(a, x, 8, true),
                                matvec_in_parts(a, x, 4, false), matvec_in_parts(a, x, 1024, true)})
        EXPECT_EQ(failure_of(out, kF32, 16, reference), "") << terms;
    }
  });
}

TEST(Real, ALongSumAllowsEveryOrderAndNoLostTail) {
  for_each_kind([](Random& random, Data kind) {
    const Floats a = draw(random, kind, 1 << 15);
    const Floats x = draw(random, kind, 1 << 14);
    const auto reference = [&] { return matvec<Real>(a, x); };
    EXPECT_EQ(failure_of(matvec<float>(a, x), kF32, 2, reference), "");
    EXPECT_EQ(failure_of(matvec_in_parts(a, x, 32, true), kF32, 2, reference), "");
    Floats cut = x;
    std::fill(cut.end() - 256, cut.end(), 0.0F);
    if (kind != Data::outliers) {
      EXPECT_THAT(failure_of(matvec<float>(a, cut), kF32, 2, reference), is_wrong());
    }
  });
}

template <class Number>
std::vector<Number> layer_norm_gelu(const Floats& x, size_t width) {
  std::vector<Number> out;
  for (size_t first = 0; first < x.size(); first += width) {
    Number mean = 0;
    for (size_t k = 0; k < width; ++k) mean += x[first + k];
    mean /= static_cast<float>(width);
    Number squares = 0;
    for (size_t k = 0; k < width; ++k) squares += (x[first + k] - mean) * (x[first + k] - mean);
    const Number scale = rsqrt((squares / static_cast<float>(width)) + 1e-3F);
    for (size_t k = 0; k < width; ++k) {
      const Number y = ((x[first + k] - mean) * scale) + 0.5F;
      out.push_back(y * (1 + erf(y * 0.70710678F)) / 2);
    }
  }
  return out;
}

// It takes the variance in one pass, and applies the norm as x * a + b.
Floats layer_norm_in_one_pass(const Floats& x, size_t width, size_t counted) {
  Floats out;
  for (size_t first = 0; first < x.size(); first += width) {
    float sum = 0;
    float squares = 0;
    for (size_t k = counted; k-- > 0;) {
      sum += x[first + k];
      squares += x[first + k] * x[first + k];
    }
    const float mean = sum / static_cast<float>(width);
    const float a = 1 / std::sqrt((squares / static_cast<float>(width)) - (mean * mean) + 1e-3F);
    for (size_t k = 0; k < width; ++k) {
      const float y = (x[first + k] * a) + (0.5F - (mean * a));
      out.push_back(0.5F * y * std::erfc(-y * 0.70710678F));
    }
  }
  return out;
}

TEST(Real, AnotherFormulaOfANormPassesAndSmallMistakesFail) {
  for_each_kind([](Random& random, Data kind) {
    const Floats x = draw(random, kind, 384, kBf16);
    const auto reference = [&] { return layer_norm_gelu<Real>(x, 96); };
    const Floats right = layer_norm_gelu<float>(x, 96);
    for (const Format* format : {&kF32, &kF16}) {
      EXPECT_EQ(failure_of(right, *format, 96, reference), "");
      EXPECT_EQ(failure_of(layer_norm_in_one_pass(x, 96, 96), *format, 96, reference), "");
    }
    EXPECT_THAT(failure_of(scaled(right, 1.005F), kF16, 96, reference), is_wrong());
    EXPECT_THAT(failure_of(layer_norm_in_one_pass(x, 96, 95), kF32, 96, reference), is_wrong());
  });
}

template <class Number>
std::vector<Number> softmax(const Floats& x, size_t width) {
  std::vector<Number> out;
  for (size_t first = 0; first < x.size(); first += width) {
    Number most = -kInfinity;
    for (size_t k = 0; k < width; ++k) most = max(most, Number(x[first + k]) * 0.3F);
    Number total = 0;
    for (size_t k = 0; k < width; ++k) total += out.emplace_back(exp((Number(x[first + k]) * 0.3F) - most));
    for (size_t k = 0; k < width; ++k) out[first + k] /= total;
  }
  return out;
}

Floats online_softmax(const Floats& x, size_t width) {
  constexpr float kScale = 0.3F * std::numbers::log2e_v<float>;
  Floats out;
  for (size_t first = 0; first < x.size(); first += width) {
    float most = x[first] * kScale;
    float total = 0;
    for (size_t k = 0; k < width; ++k) {
      const float next = std::max(most, x[first + k] * kScale);
      total = (total * std::exp2(most - next)) + std::exp2((x[first + k] * kScale) - next);
      most = next;
    }
    for (size_t k = 0; k < width; ++k) out.push_back(std::exp2((x[first + k] * kScale) - most) * (1 / total));
  }
  return out;
}

TEST(Real, AnOnlineSoftmaxPassesAndOneThatIsSlightlyLargeFails) {
  for_each_kind([](Random& random, Data kind) {
    Floats x = draw(random, kind, 600);
    x[7] = -std::numeric_limits<float>::infinity();
    const auto reference = [&] { return softmax<Real>(x, 150); };
    EXPECT_EQ(failure_of(softmax<float>(x, 150), kF32, 150, reference), "");
    EXPECT_EQ(failure_of(online_softmax(x, 150), kF32, 150, reference), "");
    EXPECT_THAT(failure_of(scaled(online_softmax(x, 150), 1.0005F), kF32, 150, reference), is_wrong());
  });
}

template <class Number>
std::vector<Number> swiglu(const Floats& gate, const Floats& up, const char* format) {
  std::vector<Number> out(gate.size());
  for (size_t i = 0; i < gate.size(); ++i)
    out[i] = may_round(gate[i] * sigmoid(Number(gate[i])), format) * up[i];
  return out;
}

TEST(Real, AKernelMayRoundOnlyWhereTheReferenceOrTheDeclarationSaysSo) {
  for_each_kind([](Random& random, Data kind) {
    const Floats gate = draw(random, kind, 1024, kBf16);
    const Floats up = draw(random, kind, 1024, kBf16);
    const auto allowing = [&](const char* format) {
      return [&, format] { return swiglu<Real>(gate, up, format); };
    };
    const Floats rounding = swiglu<float>(gate, up, "bf16");
    EXPECT_EQ(failure_of(rounding, kBf16, 128, allowing("bf16")), "");
    EXPECT_EQ(failure_of(swiglu<float>(gate, up, "f32"), kF32, 128, allowing("bf16")), "");
    EXPECT_EQ(failure_of(rounding, kF32, 128, allowing("f32"), {{"declare.intermediate", "bf16"}}), "");
    if (kind != Data::normal) return;
    EXPECT_THAT(failure_of(scaled(rounding, 1.005F), kBf16, 128, allowing("bf16")), is_wrong());
    EXPECT_THAT(failure_of(rounding, kBf16, 128, allowing("f32")), is_wrong());
    EXPECT_THAT(failure_of(swiglu<float>(gate, up, "f16"), kF32, 128, allowing("f32")),
                HasSubstr(R"({"declare.intermediate", "f16"})"));
  });
}

template <class Number>
std::vector<Number> every_function(float input) {
  const Number x = input;
  Number y = x;
  y *= 3;
  y -= 1;
  return {exp(x),
          exp2(x),
          expm1(x),
          log(x),
          log2(x),
          log10(x),
          log1p(x),
          sqrt(x),
          rsqrt(x),
          tanh(x),
          erf(x),
          erfc(x),
          sin(x),
          cos(x),
          pow(x, x),
          abs(-x),
          fabs(+x),
          fma(x, x, y),
          max(x, 1.0F),
          min(2, x),
          clamp(y, 0, 2),
          round(y),
          floor(y),
          ceil(y),
          trunc(-y),
          rint(y),
          1 / x,
          sigmoid(x),
          2 - x,
          x < 1 ? x : y,
          cast(y, "e4m3"),
          Number(pow(x, 2)),
          Number(pow(x, 3))};
}

TEST(Real, EachFunctionAgreesWithThatOfFloatAndDouble) {
  for (const float x : {0.3F, 1.7F}) {
    const auto reference = [&] { return every_function<Real>(x); };
    const Floats right = every_function<float>(x);
    const std::vector<double> wide = every_function<double>(x);
    EXPECT_EQ(failure_of(right, kF32, 1, reference), "");
    EXPECT_EQ(failure_of({wide.begin(), wide.end()}, kF32, 1, reference), "");
    for (size_t i = 0; i < right.size(); ++i) {
      Floats wrong = right;
      wrong[i] += 1e-3F;
      EXPECT_THAT(failure_of(wrong, kF32, 1, reference), is_wrong()) << i;
    }
  }
}

template <class Number>
std::vector<Number> dots(const Floats& a, const Floats& x, const char* format) {
  std::vector<Number> out;
  for (size_t first = 0; first < a.size(); first += x.size())
    out.push_back(dot<Number>(std::span(a).subspan(first, x.size()), x, format));
  return out;
}

TEST(Real, ASumAllowsLanesThatTakeItsSignsApart) {
  Random random(1, "signs", 0);
  const Floats ones(4096, 1);
  for (const auto& [kind, run] : {std::pair{Data::constant, 1}, {Data::constant, 4}, {Data::one_signed, 1}}) {
    Floats a = draw(random, kind, 4096);
    for (size_t k = 0; k < a.size(); ++k) a[k] *= k / run % 2 == 0 ? 1 : -1.01F;
    const Floats out = matvec_in_parts(a, ones, size_t{2} * run, true);
    const gtest::Options options{{"allow_weak", "true"}};
    EXPECT_EQ(failure_of(out, kF32, 1, [&] { return matvec<Real>(a, ones); }, options), "");
    EXPECT_EQ(failure_of(out, kF32, 1, [&] { return dots<Real>(a, ones, "f32"); }, options), "");
  }
}

TEST(Real, ARunningSumOfEqualTermsMayKeepWhatItLostOnItsWayUp) {
  for (int constant = 0; constant < 60; ++constant) {
    const float term = 0.1F + (static_cast<float>(constant) / 59);
    const auto running_sums = [&]<class Number>(Number sum) {
      std::vector<Number> sums(512);
      for (size_t k = 0; k < sums.size(); ++k) sums[k] = sum += k < 256 ? term : -0.9F * term;
      return sums;
    };
    EXPECT_EQ(failure_of(running_sums(0.0F), kF32, 512, [&] { return running_sums(Real()); }), "") << term;
  }
}

TEST(Real, ADotMayRoundItsOperands) {
  for_each_kind([](Random& random, Data kind) {
    const Floats a = draw(random, kind, 6400, kBf16);
    const Floats x = draw(random, kind, 200);
    Floats rounded = x;
    for (float& value : rounded) value = may_round(value, "bf16");
    const Floats out = dots<float>(a, rounded, "bf16");
    const gtest::Options options{{"allow_weak", "true"}};
    EXPECT_EQ(failure_of(out, kF32, 32, [&] { return dots<Real>(a, x, "bf16"); }, options), "");
    EXPECT_EQ(failure_of(matvec_in_parts(a, x, 8, true), kF32, 32, [&] { return dots<Real>(a, x, "f32"); }),
              "");
    if (kind == Data::normal) {
      EXPECT_THAT(failure_of(out, kF32, 32, [&] { return dots<Real>(a, x, "f32"); }),
                  HasSubstr(R"({"declare.operands", "bf16"})"));
    }
  });
}

TEST(Real, ADotRunsOnTheDeclaredUnitOrTheDevices) {
  for_each_kind([](Random& random, Data kind) {
    // On sm_90, a sum of this length is never promoted.
    const Floats a = draw(random, kind, 4096, kE4m3);
    const Floats x = draw(random, kind, 128, kE4m3);
    const std::vector<double> left(a.begin(), a.end());
    const std::vector<double> right(x.begin(), x.end());
    Floats out;
    for (size_t first = 0; first < a.size(); first += x.size()) {
      const UnitOperand row{&kE4m3, std::span(left).subspan(first, x.size())};
      out.push_back(std::bit_cast<float>(run_unit(parse_accumulator("hopper-fp8"), row, {&kE4m3, right}, 0)));
    }
    const auto reference = [&] { return dots<Real>(a, x, "e4m3"); };
    EXPECT_EQ(failure_of(out, kF32, 32, reference, {{"accumulator", "hopper-fp8"}}), "");
    EXPECT_EQ(failure_of(out, kF32, 32, reference, {{"ran_on", "sm_90"}}), "");
    if (kind != Data::normal) return;
    EXPECT_THAT(failure_of(out, kF32, 32, reference), HasSubstr(R"({"accumulator", "hopper-fp8)"));
    EXPECT_THAT(
        failure_of(out, kF32, 32, [&] { return matvec<Real>(a, x); }, {{"accumulator", "hopper-fp8"}}),
        HasSubstr("only dot runs on the declared unit"));
  });
}

template <class Number>
std::vector<Number> quantized(const Floats& x, const char* format, const char* on_the_way) {
  std::vector<Number> out;
  for (const float each : x) out.push_back(cast(may_round(Number(each) / 0.3F, on_the_way), format));
  return out;
}

TEST(Real, ACodeFlipsOnlyWhereErrorsCanFlipIt) {
  for (const Format* format : {&kE4m3, &kI8}) {
    const std::string name(format->name);
    Random random(1, "codes", 0);
    Floats x = draw(random, Data::normal, 2048);
    x[0] = 0.3F * 4;
    x[1] = 1000;
    const auto allowing = [&](const char* narrow) {
      return [&, narrow] { return quantized<Real>(x, name.c_str(), narrow); };
    };
    const Floats flipped = quantized<float>(x, name.c_str(), "bf16");
    Floats plain = quantized<float>(x, name.c_str(), "f32");
    ASSERT_NE(flipped, plain);
    EXPECT_EQ(plain[1], max_value(*format));
    EXPECT_EQ(failure_of(flipped, *format, 64, allowing("bf16")), "");
    EXPECT_EQ(failure_of(plain, *format, 64, allowing("bf16")), "");
    EXPECT_THAT(failure_of(flipped, *format, 64, allowing("f32")), is_wrong());
    plain[0] = format == &kI8 ? 5 : 4.5F;
    EXPECT_THAT(failure_of(plain, *format, 64, allowing("bf16")), is_wrong());
  }
}

// Each row gives the mean of the values that have its two best scores. `skipped` ranks are passed over.
template <class Number>
std::vector<Number> mean_of_best(const Floats& logits, const Floats& values, const char* format,
                                 size_t skipped = 0) {
  std::vector<Number> out;
  for (size_t first = 0; first < logits.size(); first += values.size()) {
    std::vector<Number> scores(values.size());
    for (size_t k = 0; k < values.size(); ++k)
      scores[k] = may_round(sigmoid(Number(logits[first + k])), format);
    std::vector<size_t> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](size_t a, size_t b) { return scores[a] > scores[b]; });
    out.push_back((Number(values[order[0]]) + values[order[1 + skipped]]) / 2);
  }
  return out;
}

TEST(Real, ATopKMayTakeEveryChoiceThatErrorsAllowAndNoOther) {
  Random random(1, "top-k", 0);
  Floats logits = draw(random, Data::normal, 768);
  std::ranges::copy(Floats{3, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0}, logits.begin());
  std::ranges::copy(Floats{3, 2, 2.0001F, 0, 0, 0, 0, 0, 0, 0, 0, 0}, logits.begin() + 12);
  const Floats values = draw(random, Data::offset, 12);
  const auto allowing = [&](const char* format) {
    return [&, format] { return mean_of_best<Real>(logits, values, format); };
  };
  const Floats flipped = mean_of_best<float>(logits, values, "bf16");
  Floats plain = mean_of_best<float>(logits, values, "f32");
  ASSERT_NE(flipped, plain);
  EXPECT_EQ(failure_of(plain, kF32, 1, allowing("bf16")), "");
  EXPECT_EQ(failure_of(flipped, kF32, 1, allowing("bf16")), "");
  EXPECT_THAT(failure_of(flipped, kF32, 1, allowing("f32")), is_wrong());
  plain[0] = mean_of_best<float>(logits, values, "f32", 1)[0];
  EXPECT_THAT(failure_of(plain, kF32, 1, allowing("bf16")), AllOf(is_wrong(), HasSubstr("comparisons open")));
}

TEST(Real, SeveralOutputsMayIncludeIndicesFoundByTheirMaximum) {
  const Floats x{1, 0, 2, 1, 0, 3, 3.001F, 2};
  const auto reference = gtest::ConformsToReference([&] {
    std::vector<Real> scores;
    Real best = 0;
    for (const float each : x) best = max(best, scores.emplace_back(may_round(Real(each) * 1.1F, "bf16")));
    return std::pair(best, std::ranges::find(scores, best) - scores.begin());
  });
  const auto holds = [&](float best, int32_t index) {
    return testing::Value(std::vector<gtest::Array>{{"f32", {}, &best}, {"i32", {1}, &index}}, reference);
  };
  EXPECT_TRUE(holds(3.3F, 6));
  EXPECT_TRUE(holds(3.3F, 5));
  EXPECT_FALSE(holds(3.3F, 7));
  EXPECT_FALSE(holds(3.5F, 6));
}

TEST(Real, SumsOfIntegersAreExact) {
  const std::vector<int> codes(2001, 127);
  const auto holds = [&](int32_t sum) {
    return testing::Value(gtest::Array{"i32", {1}, &sum}, gtest::ConformsToReference([&] {
                            return dot<Real>(codes, codes, "i8") + (Real(3) * 2);
                          }));
  };
  EXPECT_TRUE(holds((2001 * 127 * 127) + 6));
  EXPECT_FALSE(holds((2001 * 127 * 127) + 7));
}

TEST(Real, AWeakVerdictMatchesOnlyIfThatIsAllowed) {
  Random random(1, "weak", 0);
  const Floats x = draw(random, Data::one_signed, 64);
  const auto reference = [&] {
    std::vector<Real> out;
    for (const float each : x) out.push_back(may_round(Real(each) + 1000, "bf16") - 1000);
    return out;
  };
  EXPECT_THAT(failure_of(x, kF32, 64, reference), HasSubstr(R"({"allow_weak", "true"})"));
  EXPECT_EQ(failure_of(x, kF32, 64, reference, {{"allow_weak", "true"}}), "");
}

template <class Reference>
std::string misuse_of(Reference reference, const gtest::Options& options = {}) {
  try {
    return "no error" + failure_of({1, 2}, kF32, 2, reference, options);
  } catch (const std::exception& error) {
    return error.what();
  }
}

TEST(Real, MisuseIsAnErrorAndNoVerdict) {
  const auto right = [] { return std::array{Real(1.0), Real(1.0) + 1.0}; };
  EXPECT_EQ(misuse_of(right), "no error");
  EXPECT_THAT(misuse_of(right, {{"block", "1x32"}}), HasSubstr("block has no meaning beside a reference"));
  EXPECT_THAT(misuse_of(right, {{"declare.logits", "bf16"}}), HasSubstr("say it there, with may_round"));
  EXPECT_THAT(misuse_of([] { return Real(1); }), HasSubstr("returns 1 values for out, which has 2"));
  EXPECT_THAT(misuse_of([&] { return std::pair(right(), right()); }), HasSubstr("more outputs than"));
  EXPECT_THAT(misuse_of([] { return std::tuple(); }), HasSubstr("the reference returns 0"));
  EXPECT_THAT(misuse_of([] { return may_round(Real(1), "e4m3"); }), HasSubstr("use cast"));
  EXPECT_THAT(misuse_of([] { return cast(Real(1), "e4m"); }), HasSubstr("e4m"));
  EXPECT_THAT(misuse_of([] { return cast(Real(1), "nf4"); }), HasSubstr("codebook"));
  EXPECT_THAT(misuse_of([] { return dot<Real>(Floats(2), Floats(3)); }), HasSubstr("have 2 and 3 elements"));
  EXPECT_EQ(misuse_of([]() -> Real { throw std::out_of_range("the user's own"); }), "the user's own");

  // The outputs are wrong, so the reference runs a second time.
  std::array<Real, 2> kept{1.0, 2.0};
  EXPECT_THAT(misuse_of([&] { return kept = {kept[0] * 1.1, kept[1] * 1.1}; }), HasSubstr("an earlier run"));
  EXPECT_THAT([] { return Real(1) + 2; },
              testing::ThrowsMessage<std::invalid_argument>(HasSubstr("only inside")));
  std::string on_thread;
  misuse_of([&] {
    std::thread([&] {
      try {
        exp(Real(1));
      } catch (const std::invalid_argument& error) {
        on_thread = error.what();
      }
    }).join();
    return right();
  });
  EXPECT_THAT(on_thread, HasSubstr("on that thread"));
}

}  // namespace
}  // namespace fpconform::generic
