// Check(kernel, reference, draw): each kind of hazard tells a planted mistake from its right twin.

#include <nlohmann/json.hpp>

#include "fpconform/gtest.h"
#include "references/numerics/rounding.h"
#include "tests/support.h"

namespace fpconform::generic::checks {
namespace {

using backend::Call;
using backend::TensorView;
using nlohmann::json;
using testing::HasSubstr;

using Kernel = std::function<void(const Call&)>;
using Reference = std::function<std::vector<Real>(const Inputs&)>;

float load(const TensorView& tensor, int64_t row, int64_t column) {
  Code code = 0;
  std::memcpy(&code, tensor.at(row, column), static_cast<size_t>(tensor.element_bytes()));
  return static_cast<float>(decode(parse_format(tensor.format()), code));
}

void save(const TensorView& tensor, int64_t row, int64_t column, float value) {
  const Code code = rounded_code(value, {&parse_format(tensor.format())});
  std::memcpy(tensor.at(row, column), &code, static_cast<size_t>(tensor.element_bytes()));
}

// Takes one row of x at a time, and writes the row that `function` makes of it.
Kernel on_rows(const std::function<void(std::vector<float>& row, const Call& call)>& function) {
  return [=](const Call& call) {
    const TensorView x = call.tensor("x");
    const TensorView out = call.tensor("out");
    for (int64_t i = 0; i < x.rows(); ++i) {
      std::vector<float> row;
      row.reserve(static_cast<size_t>(x.columns()));
      for (int64_t k = 0; k < x.columns(); ++k) row.push_back(load(x, i, k));
      function(row, call);
      for (int64_t k = 0; k < x.columns(); ++k) save(out, i, k, row[k]);
    }
  };
}

Reference of_rows(const std::function<void(std::vector<Real>& row)>& function) {
  return [=](const Inputs& inputs) {
    const Input x = inputs["x"];
    std::vector<Real> out;
    for (int64_t i = 0; i < x.shape()[0]; ++i) {
      std::vector<Real> row;
      row.reserve(static_cast<size_t>(x.shape()[1]));
      for (int64_t k = 0; k < x.shape()[1]; ++k) row.push_back(x(i, k));
      function(row);
      out.insert(out.end(), row.begin(), row.end());
    }
    return out;
  };
}

auto rows_under(Contract of_x = {}, Contract of_out = {}) {
  return [=](Draw& draw) {
    const std::vector shape{draw.axis("rows", 4), draw.axis("width", 32)};
    draw.normal_input("x", "f16", shape, of_x);
    draw.output("out", "f16", shape, of_out);
  };
}

template <class Number>
void to_unit_length(std::vector<Number>& row, bool overflows = false) {
  Number squares = 0;
  for (const Number& each : row) squares += each * each;
  if (overflows && squares > 65504) squares = INFINITY;
  for (Number& each : row) each *= rsqrt(squares + 1e-12F);
}

template <class Number>
void to_softmax(std::vector<Number>& row, float least_maximum = -INFINITY) {
  Number top = least_maximum;
  for (const Number& each : row) top = max(top, each);
  Number total = 0;
  for (Number& each : row) total += each = exp(each - top);
  for (Number& each : row) each /= total;
}

const Reference kUnitRows = of_rows([](std::vector<Real>& row) { to_unit_length(row); });
const Reference kSoftmax = of_rows([](std::vector<Real>& row) { to_softmax(row); });
const Reference kTripled = of_rows([](std::vector<Real>& row) {
  for (Real& each : row) each *= 3;
});

void triple(std::vector<float>& row, const Call& /*call*/) {
  for (float& each : row) each *= 3;
}

struct Checked {
  bool is_green;
  std::string text;
  json report;

  json finding() const {
    for (const json& each : report["results"]) {
      if (each.contains("reproducer")) return each;
    }
    ADD_FAILURE() << "nothing was shrunk in" << text;
    return {{"case", ""}, {"cause", {{"id", ""}, {"text", ""}}}};
  }
  int64_t count(const char* status) const {
    return std::ranges::count(report["results"], status,
                              [](const json& each) { return each["status"].get<std::string>(); });
  }
};

Checked check(const Kernel& kernel, const Reference& reference, const std::function<void(Draw&)>& draw,
              gtest::Options options) {
  const Scratch scratch;
  options.insert({{"json", scratch.path("report.json")}, {"tier", "smoke"}});
  const testing::AssertionResult result = gtest::Check(kernel, reference, draw, options);
  return {static_cast<bool>(result), result.message(), json::parse(read_file(options["json"]))};
}

// The mistake passes on the example, so only the hazard can have caught it.
json tell_apart(const std::function<Kernel(bool planted)>& kernel, const Reference& reference,
                const std::function<void(Draw&)>& draw, const std::string& cases) {
  EXPECT_TRUE(check(kernel(true), reference, draw, {{"cases", "size/ordinary/example"}}).is_green);
  const Checked right = check(kernel(false), reference, draw, {{"cases", cases}});
  EXPECT_TRUE(right.is_green) << right.text;
  const Checked wrong = check(kernel(true), reference, draw, {{"cases", cases}});
  EXPECT_FALSE(wrong.is_green);
  return wrong.finding();
}

TEST(GeneratedInputs, RangeNamesTheFormulaThatOverflows) {
  const auto kernel = [](bool planted) {
    return on_rows([=](auto& row, const Call&) { to_unit_length(row, planted); });
  };
  const json cause = tell_apart(kernel, kUnitRows, rows_under(), "range")["cause"];
  EXPECT_EQ(cause["id"], "f16-overflow");
  EXPECT_THAT(cause["text"].get<std::string>(), testing::StartsWith("sum(x * x), which reaches"));
}

TEST(GeneratedInputs, LogitsAreFoundAndPutFarBelowZero) {
  const auto kernel = [](bool planted) {
    return on_rows([=](auto& row, const Call&) { to_softmax(row, planted ? 0 : -INFINITY); });
  };
  tell_apart(kernel, kSoftmax, rows_under(), "range/x:below+7;equality/x:hidden*");
}

TEST(GeneratedInputs, EqualityHasRowsOfZeros) {
  const auto kernel = [](bool planted) {
    return on_rows([=](std::vector<float>& row, const Call&) {
      if (planted && std::ranges::count(row, 0.0F) == std::ssize(row)) row[0] = NAN;
      to_unit_length(row);
    });
  };
  EXPECT_THAT(tell_apart(kernel, kUnitRows, rows_under(), "equality")["case"].get<std::string>(),
              HasSubstr("zero"));
}

TEST(GeneratedInputs, PoisonLiesInAllThatTheReferenceDoesNotRead) {
  const auto draw = [](Draw& inputs) {
    const int64_t length = inputs.axis("length", 21);
    inputs.normal_input("x", "f32", {1, round_up(length, 8) + 8});
    inputs.output("out", "f32", {1});
  };
  const Reference reference = [](const Inputs& inputs) {
    Real sum = 0;
    for (int64_t k = 0; k < inputs.axis("length"); ++k) sum += inputs["x"][k];
    return std::vector{sum};
  };
  const auto kernel = [](bool planted) -> Kernel {
    return [=](const Call& call) {
      const int64_t length = std::stoll(call.attribute("length"));
      float sum = 0;
      for (int64_t k = 0; k < (planted ? round_up(length, 8) : length); ++k)
        sum += load(call.tensor("x"), 0, k) * (k < length ? 1.0F : 0.0F);
      save(call.tensor("out"), 0, 0, sum);
    };
  };
  EXPECT_EQ(tell_apart(kernel, reference, draw, "poison")["cause"]["id"], "reads-unused-memory");
}

TEST(GeneratedInputs, AFailureShrinksToTheSizeAtWhichItBegins) {
  const auto kernel = [](bool planted) {
    return on_rows([=](std::vector<float>& row, const Call& call) {
      triple(row, call);
      if (planted && row.size() > 100) row[100] = 0;
    });
  };
  const json found = tell_apart(kernel, kTripled, rows_under(), "size");
  EXPECT_EQ(found["onsets"], json::parse(R"([{"axis": "width", "passes": 100, "fails": 101}])"));
  EXPECT_THAT(found["reproducer"]["replay"].get<std::string>(), HasSubstr("size/ordinary/rows=1,width=101"));
}

TEST(GeneratedInputs, OnlyAKernelThatTakesStridesGetsThem) {
  const auto kernel = [](bool planted) -> Kernel {
    return [=](const Call& call) {
      const TensorView x = call.tensor("x");
      for (int64_t i = 0; i < x.rows(); ++i) {
        for (int64_t k = 0; k < x.columns(); ++k)
          save(call.tensor("out"), i, k, 3 * (planted ? load(x, 0, (i * x.columns()) + k) : load(x, i, k)));
      }
    };
  };
  const json cause =
      tell_apart(kernel, kTripled, rows_under({.strided = true}, {.strided = true}), "memory")["cause"];
  EXPECT_EQ(cause["id"], "strides");
  EXPECT_EQ(cause["facts"], json::array({"x:slice+1 alone makes it fail"}));
  EXPECT_TRUE(check(kernel(true), kTripled, rows_under(), {}).is_green);
}

TEST(GeneratedInputs, AnUnalignedOutputKeepsItsGuards) {
  const auto kernel = [](bool planted) -> Kernel {
    return [=](const Call& call) {
      on_rows(triple)(call);
      std::byte* const out = call.tensor("out").at(0);
      if (planted && std::bit_cast<uintptr_t>(out) % 16 != 0) out[-2] = std::byte{1};
    };
  };
  const json found =
      tell_apart(kernel, kTripled, rows_under({}, {.unaligned = true}), "memory/all:offset/example");
  EXPECT_THAT(found["failure"]["notes"].dump(), HasSubstr("before the start of out, at element -1"));
}

TEST(GeneratedInputs, AnOutputMayBeItsInput) {
  const Reference reversed = of_rows([](std::vector<Real>& row) { std::ranges::reverse(row); });
  const auto kernel = [](bool planted) -> Kernel {
    if (!planted) return on_rows([](std::vector<float>& row, const Call&) { std::ranges::reverse(row); });
    return [](const Call& call) {
      const TensorView x = call.tensor("x");
      for (int64_t i = 0; i < x.rows(); ++i) {
        for (int64_t k = 0; k < x.columns(); ++k)
          save(call.tensor("out"), i, k, load(x, i, x.columns() - 1 - k));
      }
    };
  };
  const Contract of_out{.strided = true, .unaligned = true, .may_overwrite = "x"};
  EXPECT_EQ(tell_apart(kernel, reversed, rows_under({}, of_out), "memory")["cause"]["id"],
            "overwrites-input");
  const Checked all_at_once = check(kernel(false), reversed, rows_under({.strided = true}, of_out),
                                    {{"cases", "memory/out:in-place,out:offset,x:slice+1/example"}});
  EXPECT_TRUE(all_at_once.is_green) << all_at_once.text;
}

TEST(GeneratedInputs, HistoryHasALargerCallFirstAndRepeatsALaunch) {
  std::vector<int64_t> rows;
  const Kernel noting = [&](const Call& call) {
    if (rows.empty() || rows.back() != call.tensor("x").rows()) rows.push_back(call.tensor("x").rows());
    on_rows(triple)(call);
  };
  EXPECT_TRUE(
      check(noting, kTripled, rows_under(), {{"cases", "history/all:after-larger/example"}}).is_green);
  EXPECT_THAT(rows, testing::ElementsAre(9, 4));
  int launches = 0;
  const Kernel racing = [&](const Call& call) {
    on_rows(triple)(call);
    if (call.attribute("case").starts_with("history") && ++launches % 20 == 0)
      save(call.tensor("out"), 0, 0, 100);
  };
  EXPECT_EQ(check(racing, kTripled, rows_under(), {{"cases", "history/all:repeated/example"}})
                .finding()["cause"]["id"],
            "race");
}

TEST(GeneratedInputs, EachValueOfAnOptionMeetsTheHazards) {
  const auto draw = [](Draw& inputs) {
    const std::string format = inputs.option("format", {"bf16", "f16"});
    inputs.normal_input("x", format, {4, 32});
    inputs.output("out", format, {4, 32});
  };
  const auto kernel = [](bool planted) {
    return on_rows([=](auto& row, const Call& call) {
      to_unit_length(row, planted && call.attribute("format") == "f16");
    });
  };
  const json found = tell_apart(kernel, kUnitRows, draw, "range");
  EXPECT_THAT(found["case"].get<std::string>(), testing::EndsWith("/format=f16"));
  EXPECT_THAT(found["cause"]["facts"].dump(), HasSubstr("it passes without format=f16"));
}

TEST(GeneratedInputs, RightKernelsPassTheStandardTierOnAnySeed) {
  int tried = 0;
  for_many_seeds([&](uint64_t seed) {
    if (tried++ >= 1) return;
    const gtest::Options options{{"seed", std::to_string(seed)}, {"tier", "standard"}, {"cases", "!size"}};
    const Checked softmax =
        check(on_rows([](auto& row, const Call&) { to_softmax(row); }), kSoftmax, rows_under(), options);
    EXPECT_TRUE(softmax.is_green) << softmax.text;
    EXPECT_GT(softmax.count("pass"), 20);
  });
}

TEST(GeneratedInputs, DecliningIsListedAndNeverGreenByItself) {
  const auto declining = [](int64_t rows) -> Kernel {
    return [=](const Call& call) {
      if (call.tensor("x").rows() == rows) throw backend::Unsupported("no such size");
      on_rows(triple)(call);
    };
  };
  const Checked some =
      check(declining(1), kTripled, rows_under(), {{"cases", "size/ordinary/example; size/ordinary/rows=1"}});
  EXPECT_TRUE(some.is_green);
  EXPECT_THAT(some.text, HasSubstr("the kernel declines: no such size"));
  EXPECT_FALSE(check(declining(1), kTripled, rows_under(), {{"cases", "size/ordinary/rows=1"}}).is_green);
  EXPECT_EQ(check(declining(4), kTripled, rows_under(), {{"cases", "size/ordinary/example"}}).count("fail"),
            1);
}

TEST(GeneratedInputs, AnAxisThatTheReferencePinsIsPointedOutOnAPass) {
  const Reference pinned = [](const Inputs& inputs) {
    if (inputs.axis("width") != 32) throw std::out_of_range("only 32");
    return kTripled(inputs);
  };
  testing::internal::CaptureStdout();
  EXPECT_TRUE(check(on_rows(triple), pinned, rows_under(), {{"cases", "size"}}).is_green);
  const std::string printed = testing::internal::GetCapturedStdout();
  EXPECT_THAT(printed, HasSubstr("width ran at no other size"));
  EXPECT_THAT(printed, testing::Not(HasSubstr("rows ran at no other size")));
}

TEST(GeneratedInputs, AnOrderThatTheReferenceLostToUnderflowFailsNoKernel) {
  const auto mark_least = []<class Number>(std::vector<Number>& row) {
    const auto least = std::ranges::min_element(row) - row.begin();
    std::ranges::fill(row, 0);
    row[least] = 1;
  };
  const Reference by_probability = of_rows([&](std::vector<Real>& row) {
    to_softmax(row);
    mark_least(row);
  });
  const Checked checked = check(on_rows([&](auto& row, const Call&) { mark_least(row); }), by_probability,
                                rows_under(), {{"cases", "size/ordinary/example;range/x:scale+12/example"}});
  EXPECT_TRUE(checked.is_green) << checked.text;
  EXPECT_THAT(checked.text, HasSubstr("underflow to 0 even in float64"));
}

TEST(GeneratedInputs, AHazardIsNotBlamedAtAShapeThatFailsWithoutIt) {
  const Kernel kernel = on_rows([](std::vector<float>& row, const Call& call) {
    triple(row, call);
    if (row.size() % 2 == 1) row.back() = 1;
  });
  const Checked checked =
      check(kernel, kTripled, rows_under(), {{"cases", "range/x:scale+3/width=5;equality/all:ties/width=7"}});
  EXPECT_EQ(checked.count("fail"), 2);
  EXPECT_THAT(checked.report["results"][1]["cause"]["text"].get<std::string>(),
              HasSubstr("is counted with range/"));
}

TEST(GeneratedInputs, AKernelThatIsAlwaysWrongIsNotTriedOnEveryCase) {
  const Checked idle = check([](const Call&) {}, kTripled, rows_under(), {{"cases", "size"}});
  EXPECT_EQ(idle.count("fail"), 8);
  EXPECT_THAT(idle.text, HasSubstr("8 cases of its kind had failed already"));
}

TEST(GeneratedInputs, MistakesInTheTestAreRefused) {
  const auto error_of = [](const Reference& reference, const std::function<void(Draw&)>& draw,
                           const gtest::Options& options) {
    try {
      ADD_FAILURE() << gtest::Check(on_rows(triple), reference, draw, options).message();
    } catch (const std::invalid_argument& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  const auto reading = [](const char* name, int64_t index) -> Reference {
    return [=](const Inputs& inputs) { return std::vector{inputs[name][index]}; };
  };
  EXPECT_THAT(error_of(reading("y", 0), rows_under(), {}), HasSubstr("no input named y"));
  EXPECT_THAT(error_of(reading("x", 128), rows_under(), {}), HasSubstr("element 128 of x, which has 128"));
  EXPECT_THAT(error_of(reading("x", 0), rows_under(), {}), HasSubstr("returns 1 values for out"));
  EXPECT_THAT(error_of(kTripled, [](Draw& draw) { draw.axis("k", 6, 4); }, {}),
              HasSubstr("no multiple of 4"));
  EXPECT_THAT(error_of(kTripled, [](Draw& draw) { draw.normal_input("x", "f16", {2, 2}); }, {}),
              HasSubstr("no output"));
  EXPECT_THAT(error_of(kTripled, rows_under({.overwrites = "x"}), {}), HasSubstr("no input named x"));
  EXPECT_THAT(error_of(kTripled, rows_under(), {{"cases", "matmul"}}), HasSubstr("ids start with range"));
  EXPECT_THAT(error_of(kTripled, rows_under(), {{"cases", "memory/x:slice+1/example"}}),
              HasSubstr("does not exist"));
  EXPECT_THAT(error_of(kTripled, rows_under(), {{"teir", "full"}}),
              HasSubstr("unknown option 'teir': use cases, tier"));
}

}  // namespace
}  // namespace fpconform::generic::checks
