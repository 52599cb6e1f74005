// Seeded units that share no code with the model, under the probe and the cases of one instruction.

#include <fmt/format.h>

#include <cstdlib>
#include <numeric>

#include "cases/values.h"
#include "diagnosis/unit_parameters.h"
#include "engine/run/selection.h"
#include "framework/lists.h"
#include "operations/operation.h"
#include "references/units/unit.h"
#include "tests/modules/independent_unit.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using independent::Description;
using testing::HasSubstr;

const Description kPlainUnit{{"operands", "e4m3"},
                             {"out", "f32"},
                             {"multiple", "1"},
                             {"takes_c", "yes"},
                             {"terms", "32"},
                             {"alignment_bits", "0"},
                             {"shifted_out", "dropped"},
                             {"result_bits", "23"},
                             {"format", "f32"},
                             {"rounding", "nearest-even"},
                             {"addend", "with-products"},
                             {"c", "first"},
                             {"subnormals", "kept"},
                             {"overflow", "infinity"},
                             {"zero", "ieee"},
                             {"promote_every", "0"}};

Description changed(Description unit, const Description& changes) {
  for (const auto& [key, value] : changes) unit.at(key) = value;
  return unit;
}

Description seeded_unit(int number) {
  Random random(1, "seeded unit", number);
  const auto one_of = [&](const Words& values) { return values[random.below(std::ssize(values))]; };
  const auto number_between = [&](int least, int most) {
    return std::to_string(random.between(least, most));
  };
  Description unit = kPlainUnit;
  unit["operands"] = one_of({"e4m3", "e4m3", "e5m2", "e5m2", "e3m4ieee", "f16", "bf16"});
  unit["format"] = one_of({"f32", "f32", "f32", "f32", "f16", "bf16"});
  unit["out"] = unit["format"] == "f32" ? one_of({"f32", "f32", "f32", "bf16", "f16"})
                                        : one_of({unit["format"], unit["format"], "f32"});
  unit["terms"] = one_of({"1", "2", "3", "4", "4", "8", "8", "12", "16", "16", "32", "32", "64"});
  unit["multiple"] = one_of({"1", unit["terms"]});
  unit["alignment_bits"] =
      one_of({"0", number_between(10, 30), number_between(20, 28), number_between(7, 52)});
  unit["shifted_out"] = one_of({"dropped", "floored", "rounded", "sticky", "shared-sticky"});
  unit["result_bits"] = one_of({"23", "23", number_between(7, 23)});
  unit["rounding"] =
      one_of({"nearest-even", "nearest-even", "nearest-away", "toward-zero", "up", "down", "to-odd"});
  unit["addend"] = one_of({"with-products", "with-products", "after-sum", "after-rounding"});
  unit["c"] = one_of({"first", "first", "first", "last"});
  unit["subnormals"] = one_of({"kept", "kept", "kept", "inputs-flushed", "results-flushed", "flushed"});
  unit["overflow"] = one_of({"infinity", "ieee", "saturate"});
  unit["zero"] = one_of({"ieee", "positive"});
  if (random.below(4) == 0)
    unit["promote_every"] = std::to_string(std::stoi(unit["terms"]) << random.between(0, 3));
  return unit;
}

std::string backend_of(const Description& unit) {
  return test_module("any_unit") + ":" + join(pair_texts(unit, "="), ",");
}

std::string family_of(const Description& unit) {
  return fmt::format("matmul/{0}-{0}-{1}/unscaled", unit.at("operands"), unit.at("out"));
}

Accumulator accumulator_of(const Description& unit) {
  Declaration declaration;
  for (const auto& [key, value] : unit) {
    if (contains(Declaration::keys(), "accumulator." + key)) declaration.set("accumulator." + key, value);
  }
  return *declaration.accumulator;
}

Words declaring(const Description& unit) {
  Words flags;
  for (const UnitParameter& parameter : parameters_of({})) {
    const auto found = unit.find(parameter.key.substr(parameter.key.find('.') + 1));
    if (found != unit.end()) flags = flags + Words{"--declare", parameter.key + "=" + found->second};
  }
  return flags;
}

Outputs outputs_of(const Description& unit, const Problem& problem) {
  const auto codes = [](const Tensor* tensor) {
    std::vector<uint32_t> all(tensor == nullptr ? 0 : static_cast<size_t>(tensor->size()));
    for (size_t i = 0; i < all.size(); ++i) all[i] = tensor->code(static_cast<int64_t>(i));
    return all;
  };
  const std::vector<uint32_t> results = independent::multiply(
      unit, {problem.input("a").spec().columns(), codes(problem.find_input("a")),
             codes(problem.find_input("b")), codes(problem.find_input("c")), unit.at("out")});
  Outputs outputs{{Tensor(problem.outputs.front())}};
  for (size_t i = 0; i < results.size(); ++i) outputs[0].tensor.set_code(static_cast<int64_t>(i), results[i]);
  return outputs;
}

// Returns true if a kernel fails one of the standard tier's cases of an instruction.
bool fails_step_cases(const Description& kernel, const Declaration& declaration) {
  const Accumulator& unit = *declaration.accumulator;
  const std::vector<Case> cases =
      select_cases({family_of(kernel) + "/step-*"}, Tier::standard,
                   {.accumulator_bits = unit.exact_bits(), .step = step_fit_of(unit)});
  // A part of each case comes first, since most changes show at once in one of them.
  for (int part = 0; part < std::ranges::max(cases, {}, &Case::parts).parts; ++part) {
    for (const Case& test : cases) {
      if (part >= test.parts) continue;
      const Problem problem = test.problem(1, part);
      if (judge(problem, outputs_of(kernel, problem), test.judged_by(declaration),
                {.stops_at_first_wrong = true})
              .failed())
        return true;
    }
  }
  return false;
}

// FPCONFORM_UNITS is FIRST,COUNT. The long tests take more of them.
std::vector<int> numbers_of_units() {
  const char* const chosen = std::getenv("FPCONFORM_UNITS");
  const Words range = split(chosen == nullptr ? "0,1" : chosen, ',');
  std::vector<int> numbers(std::stoul(range.at(1)));
  std::iota(numbers.begin(), numbers.end(), std::stoi(range.at(0)));
  return numbers;
}

TEST(SeededUnits, TheProbeFindsItsParametersAndItPassesBitForBit) {
  for (const int number : numbers_of_units()) {
    const Description unit = seeded_unit(number);
    SCOPED_TRACE(fmt::format("unit {}: {}", number, backend_of(unit)));
    const Scratch scratch;
    const std::string file = scratch.path("found.toml");
    const Finished probed = run_program({"probe", "--backend", backend_of(unit), "--to", file});
    EXPECT_THAT(probed.out, HasSubstr("bit for bit on"));
    const Finished run = run_program(
        {"run", "--backend", backend_of(unit), "--declare", file, "--bit-exact", "--reproducers", ""});
    EXPECT_EQ(run.exit_code, 0) << probed.out << run.out.substr(0, 2000) << run.err;
    if (run.exit_code != 0) continue;
    EXPECT_GT(run.count("pass"), 40);
    EXPECT_EQ(run.count("weak"), 0);

    // What was found gives the unit's bits on sums that neither the probe nor the cases have chosen.
    Description found = unit;
    for (auto& [key, value] : found)
      value = run.report["backends"][0]["declaration"].value("accumulator." + key, kPlainUnit.at(key));
    for (const char* key : {"operands", "out"}) found[key] = unit.at(key);
    if (run.report["backends"][0]["declaration"]["accumulator.name"] == "fp32") {
      EXPECT_FALSE(independent::differ_on_some_sum(unit, found, 30000, number)) << backend_of(found);
    }
  }
}

TEST(SeededUnits, ItPassesAsDeclaredAndAChangeOfAnyOneParameterFails) {
  int caught = 0;
  int harmless = 0;
  for (const int number : numbers_of_units()) {
    const Description unit = seeded_unit(number);
    SCOPED_TRACE(fmt::format("unit {}: {}", number, backend_of(unit)));
    Declaration declaration{accumulator_of(unit)};
    EXPECT_FALSE(fails_step_cases(unit, declaration)) << "outside its bound";
    const Case ordinary = select_cases({family_of(unit) + "/random"}, Tier::standard, {}).front();
    const Problem problem = ordinary.problem(1, 0);
    EXPECT_FALSE(judge(problem, outputs_of(unit, problem), declaration).failed())
        << "a false alarm of the sharp tests";
    declaration.sums = SumCheck::bit_exact;
    EXPECT_FALSE(fails_step_cases(unit, declaration));
    Random random(1, "change", number);
    for (auto [key, values] : parameters_of(*declaration.accumulator)) {
      const std::string name = key.substr(key.find('.') + 1);
      if (!unit.contains(name)) continue;
      // A number changes to a neighbour, which is the hardest to tell from it.
      const std::string declared = declaration.value_of(key);
      const auto own = std::ranges::find(values, declared);
      if (std::isdigit(declared[0]) != 0 && declared != "0")
        values = Words(own - (own == values.begin() ? 0 : 1), std::min(own + 2, values.end()));
      std::erase(values, declared);
      std::erase(values, "any");
      const Description kernel = changed(unit, {{name, values[random.below(std::ssize(values))]}});
      if (fails_step_cases(kernel, declaration)) {
        ++caught;
      } else {
        ++harmless;
        EXPECT_FALSE(independent::differ_on_some_sum(unit, kernel, 60000, number))
            << key << " = " << kernel.at(name);
      }
    }
  }
  fmt::print("{} changes fail, and {} alter no result\n", caught, harmless);
  EXPECT_GT(caught, harmless);
}

TEST(AnyUnit, TheDeclaredRoundingIsEnforcedWithoutBitExactSums) {
  const Words roundings{"nearest-even", "nearest-away", "toward-zero", "to-odd"};
  for (const Description& unit :
       {changed(kPlainUnit, {{"terms", "1"}}),
        changed(kPlainUnit, {{"terms", "2"}, {"operands", "e5m2"}, {"out", "f16"}, {"format", "f16"}}),
        changed(kPlainUnit, {{"terms", "4"}, {"alignment_bits", "27"}})}) {
    for (const std::string& declared : roundings) {
      const Declaration declaration{accumulator_of(changed(unit, {{"rounding", declared}}))};
      for (const std::string& real : roundings) {
        // A unit that aligns and truncates stands for the more exact ones too.
        const bool is_covered =
            declared == "toward-zero" && real == "nearest-even" && unit.at("alignment_bits") != "0";
        EXPECT_EQ(fails_step_cases(changed(unit, {{"rounding", real}}), declaration),
                  real != declared && !is_covered)
            << backend_of(unit) << ": " << real << " as " << declared;
      }
    }
  }
}

TEST(AnyUnit, TheRowsOfRiscvAndArmRoundAsTheirSpecificationsSay) {
  // The products are 1, 2^-24 and 2^-30, beside a running sum of 0 or of -1.
  const auto sum_on = [](const char* name, float c) {
    const std::array factors{1.0, 0x1p-12, 0x1p-15};
    return decode(kF32, run_unit(parse_accumulator(name), {&kE5m2, factors}, {&kE5m2, factors},
                                 std::bit_cast<Code>(c)));
  };
  EXPECT_EQ(sum_on("arm-fdot4", 0), 1 + 0x1p-23);
  EXPECT_EQ(sum_on("arm-fdot4", -1), 0x1p-24 + 0x1p-30);
  EXPECT_EQ(sum_on("riscv-dot4", 0), 1 + 0x1p-23);
  EXPECT_EQ(sum_on("riscv-dot4", -1), 0x1p-23);
  EXPECT_EQ(parse_accumulator("riscv-dot24").alignment_bits, 28);
}

TEST(AnyUnit, OneInstructionHasOneRightResult) {
  Problem problem{.op = "matmul"};
  for (const char* name : {"a", "b"}) problem.add_input(name, kE5m2, {1, 2});
  store(problem.input("a"), 0, 0x1p-5);
  store(problem.input("a"), 1, 0x1p-6);
  store_each(problem.input("b"), [] { return 0x1p-6; });
  store(problem.add_input("c", kF16, {1, 1}), 0, 1);
  problem.add_out({&kF16}, {1, 1});
  const Declaration two_terms{accumulator_of(changed(kPlainUnit, {{"terms", "2"}, {"format", "f16"}}))};
  EXPECT_EQ(expectations(problem, {}, two_terms, "out").front().set, Acceptance::only(0x3c01));
  // One product at a time, the sum may round twice.
  EXPECT_TRUE(
      expectations(problem, {}, {parse_accumulator("fp16")}, "out").front().set.contains(kF16, 0x3c00));
}

TEST(AnyUnit, AFailureNamesTheParameterThatDiffers) {
  const Description unit =
      changed(kPlainUnit, {{"terms", "4"}, {"alignment_bits", "26"}, {"shifted_out", "sticky"}});
  const Words run = Words{"run", family_of(unit) + "/step-sticky", "--reproducers", ""} + declaring(unit);
  const Finished lost = run_program(
      run + Words{"--bit-exact", "--backend", backend_of(changed(unit, {{"shifted_out", "dropped"}}))});
  EXPECT_THAT(lost.out, HasSubstr("accumulator.shifted_out = dropped, not sticky"));
  const Finished cut =
      run_program(run + Words{"--backend", backend_of(changed(unit, {{"rounding", "toward-zero"}}))});
  EXPECT_THAT(cut.out, HasSubstr("accumulator.rounding = toward-zero, not nearest-even"));
}

TEST(AnyUnit, TheProbeShowsWhatDiffersFromTheDeclaration) {
  const std::string backend =
      backend_of(changed(kPlainUnit, {{"terms", "8"}, {"takes_c", "no"}, {"multiple", "32"}}));
  const Finished probed = run_program({"probe", "--backend", backend});
  EXPECT_THAT(probed.out, testing::ContainsRegex("DIFFERS +accumulator.terms +8 +1"));
  EXPECT_THAT(probed.out, testing::ContainsRegex("agrees +accumulator.rounding +nearest-even +nearest-even"));
  EXPECT_THAT(probed.out, testing::ContainsRegex("accumulator.c +any: it cannot matter here"));
}

TEST(AnyUnit, TheProbeClaimsNoSignOfZeroThatAScaleHides) {
  const auto zero_of = [](const std::string& family) {
    return run_program({"probe", "matmul/e4m3-e4m3-f32/" + family, "--backend", "model:arm-fdot4"}).out;
  };
  EXPECT_THAT(zero_of("unscaled"), HasSubstr("zero = \"ieee\""));
  EXPECT_THAT(zero_of("tensor"),
              AllOf(HasSubstr("zero = \"any\""), testing::ContainsRegex("CANNOT TELL +accumulator.zero")));
}

TEST(AnyUnit, SumsThatNoUnitGivesStillRefuteADeclaration) {
  const auto probed = [](const Words& flags) {
    return run_program(Words{"probe", "matmul/e4m3-e4m3-f32/tensor", "--backend", "faulty:sums-in-20-bits"} +
                       flags)
        .out;
  };
  EXPECT_THAT(probed({}), testing::ContainsRegex("DIFFERS +unit of"));
  const Words loose{"--declare", "accumulator.result_bits=20", "--declare",
                    "accumulator.rounding=toward-zero"};
  EXPECT_THAT(probed(loose), testing::ContainsRegex("CANNOT TELL +unit of"));
  EXPECT_THAT(probed(loose + Words{"--bit-exact"}), testing::ContainsRegex("DIFFERS +unit of"));
}

TEST(AnyUnit, APassSaysWhichKeyWasNotApplied) {
  const Finished run = run_program({"run", "matmul/e4m3-e4m3-f32/unscaled/neutral", "--declare",
                                    "accumulator.zero=ieee", "--declare", "activations=i8:1x32"});
  EXPECT_EQ(run.exit_code, 0);
  EXPECT_THAT(run.out, AllOf(HasSubstr("only under --bit-exact"), HasSubstr("was not applied")));
  EXPECT_EQ(run.results().at(0).at("notes").size(), 2U);
}

TEST(AnyUnit, AStoredDeclarationOfNvidiasF16SumsStillRoundsToNearest) {
  Declaration declaration{parse_accumulator("hopper")};
  declaration.set("accumulator.format", "f16");
  declaration.set("accumulator.rounding", "toward-zero");
  EXPECT_EQ(declaration.accumulator->rounding, StepRounding::nearest_even);
  EXPECT_TRUE(has_model(with_parameter(parse_accumulator("fp8-via-fp16"), "accumulator.format", "f16")));
  EXPECT_FALSE(has_model(with_parameter(parse_accumulator("fp8-via-fp16"), "accumulator.zero", "ieee")));
}

TEST(AnyUnit, TheCornersStayAtAShapeOfTheUsers) {
  const Description unit = changed(kPlainUnit, {{"terms", "2"}, {"rounding", "nearest-away"}});
  const Words flags{"--backend", backend_of(unit), "--shape", "1x1x2", "--declare", "accumulator.terms=2"};
  const std::string id = family_of(unit) + "/step-ties/1x1x2/unit2x0x23";
  EXPECT_THAT(run_program(Words{"list"} + flags).out,
              AllOf(HasSubstr(id), HasSubstr("step-overflow-c/1x1x2")));
  // The id alone gives the case, whatever is declared.
  const Finished run = run_program({"run", id, "--backend", backend_of(unit), "--reproducers", ""});
  EXPECT_EQ(run.statuses(), Words{"fail"});
}

}  // namespace
}  // namespace fpconform
