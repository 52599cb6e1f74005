// The routes through the vendors' matmul libraries, on libraries that stand in for them.

#include <map>
#include <set>

#include "tests/gpu_support.h"

namespace fpconform {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

const Words kCublasLt{"--backend", "cuda:cublaslt"};
const Words kHipblasLt{"--backend", "hip:hipblaslt"};
const Words kWithGroups{"FAKE_CUBLASLT_VERSION=130500"};

Finished run_blas(const std::string& gpu, const Words& arguments, const Words& settings = {}) {
  // Shrinking a failed launch would open the library again for each step.
  return run_on(gpu, Words{"--no-shrink"} + arguments,
                Words{"FPCONFORM_HIPBLASLT_LIBRARY=" + test_module("fake-hip")} + settings);
}

Words fault(const std::string& name) { return {"FAKE_BLAS_FAULT=" + name}; }

Words ids_in(const Finished& run) {
  Words ids;
  for (const nlohmann::json& result : run.results()) ids.push_back(result["case"]);
  return ids;
}

// The scale modes in which its kernels ran.
std::set<std::string> modes_in(const Finished& run) {
  std::set<std::string> modes;
  for (const std::string& name : kernels_in(run)) modes.insert(name.substr(0, name.find(':')));
  return modes;
}

void expect_only_passes(const Finished& run) {
  EXPECT_EQ(run.exit_code, 0) << run.out;
  EXPECT_EQ(run.count("pass"), run.report["planned"]) << run.out;
}

// Each case, named after `prefix`, is unsupported for a reason that holds its rule.
void expect_refusals(const std::string& gpu, Words arguments, const std::string& prefix,
                     const std::map<std::string, std::string>& rules, const Words& settings = {}) {
  for (const auto& [id, rule] : rules) arguments.push_back(prefix + id);
  const Finished run = run_blas(gpu, arguments, settings);
  EXPECT_EQ(run.exit_code, 77) << run.out;
  for (const auto& [id, rule] : rules)
    EXPECT_THAT(run.results(prefix + id).at(0).value("reason", ""), HasSubstr(rule));
}

// Each fault fails its case, which is named after `prefix`, by its values. Without a fault they all pass.
void expect_faults_to_fail(const std::string& gpu, const std::string& prefix, const Properties& cases,
                           const Words& settings = {}) {
  Words ids;
  for (const auto& [name, id] : cases) {
    ids.push_back(prefix + id);
    const Finished run = run_blas(gpu, Words{ids.back()} + kCublasLt, settings + fault(name));
    EXPECT_EQ(run.results().at(0)["status"], "fail") << name;
    EXPECT_THAT(reason_of(run), testing::Not(HasSubstr("returned"))) << name;
  }
  expect_only_passes(run_blas(gpu, ids + kCublasLt, settings));
}

class FakeCublasLt : public FakeCuda {};

TEST_F(FakeCublasLt, EveryScaleModeIsDescribedAsTheManualSays) {
  const std::map<std::string, Words> modes{
      {"sm_90", {"unscaled", "unscaled-strided", "tensor", "row", "1x128", "1x128-128x128"}},
      {"sm_120", {"mx32", "nvfp4"}}};
  for (const auto& [gpu, names] : modes) {
    const Finished run =
        run_blas(gpu, {"matmul/e4m3-e4m3-bf16/*/code-pairs", "matmul/e2m1-e2m1-bf16/*/code-pairs",
                       "matmul/*/batched", "matmul/*/padded-strides/24x*", "matmul/*/padded-strides/2x*",
                       "matmul/*/bias/16x32x128", "matmul/e4m3-e4m3-bf16/*/bias/1x*", "matmul/*/epilogue",
                       "matmul/*/k-tail/16x16x1056", "--backend", "cuda:cublaslt", "--require-target", gpu});
    EXPECT_EQ(run.exit_code, 0) << run.out;
    for (const std::string& name : names)
      EXPECT_THAT(kernels_in(run), Contains(testing::StartsWith(name + ":"))) << name;
  }
}

TEST_F(FakeCublasLt, NamesItsBoardAndListsNoGuardZonesForRepackedScales) {
  const Finished run =
      run_blas("sm_120", {"matmul/e4m3-e4m3-bf16/mx32/code-pairs",
                          "matmul/e4m3-e4m3-bf16/unscaled/code-pairs", "--backend", "cuda:cublaslt"});
  EXPECT_EQ(run.report["backends"][0].value("board", ""), "4f" + std::string(30, '0'));
  EXPECT_THAT(run.results("matmul/e4m3-e4m3-bf16/mx32").at(0)["checks"].dump(),
              testing::Not(HasSubstr("guard-zones")));
  EXPECT_THAT(run.results("matmul/e4m3-e4m3-bf16/unscaled").at(0)["checks"].dump(), HasSubstr("guard-zones"));
}

TEST_F(FakeCublasLt, FastAccumulationDeclaresAnUnpromotedSum) {
  const Finished run = run_blas("sm_90", {kSmallMatmul, "--backend", "cuda"});
  EXPECT_EQ(run.count("pass"), 3);
  Properties declared;
  for (const nlohmann::json& backend : run.report["backends"]) {
    Declaration stored;
    stored.set("accumulator", backend["declaration"]["accumulator.name"].get<std::string>());
    const std::string interval = backend["declaration"].value("accumulator.promote_every",
                                                              stored.value_of("accumulator.promote_every"));
    declared.emplace_back(stored.value_of("accumulator.name"), interval);
  }
  EXPECT_EQ(declared, (Properties{{"fp8-via-fp16", "0"}, {"hopper-fp8", "128"}, {"hopper-fp8", "0"}}));
}

TEST_F(FakeCublasLt, AWrongAlgorithmIsFoundAndNamedThoughItIsNotTheFirst) {
  const Finished run =
      run_blas("sm_89", {kSmallMatmul, "--backend", "cuda:cublaslt"}, {"FAKE_WRONG_TILE=17"});
  const nlohmann::json result = run.results().at(0);
  EXPECT_EQ(result["status"], "fail");
  EXPECT_EQ(result["implementations"].size(), 3);
  EXPECT_THAT(result["failed_implementations"].get<Words>(), ElementsAre(HasSubstr("-tile17-")));
}

TEST_F(FakeCublasLt, AnEmptyHeuristicSaysWhatWouldBeNeeded) {
  const Words ada{"matmul/e4m3-e4m3-bf16/tensor/code-pairs", "--backend", "cuda:cublaslt", "--require-target",
                  "sm_89"};
  const Finished old = run_blas("sm_89", ada, {"FAKE_CUBLASLT_VERSION=120100"});
  EXPECT_EQ(old.exit_code, 3);
  EXPECT_THAT(reason_of(old), testing::ContainsRegex(
                                  "cuBLASLt 12.1.0 .* capability 8.9 .*NOT_SUPPORTED.* CUDA 12.1 update 1"));
  EXPECT_THAT(
      reason_of(run_blas("sm_90", {"matmul/e4m3-e4m3-bf16/mx32/mixed", "--backend", "cuda:cublaslt"})),
      HasSubstr("mx32 needs compute capability 10.0"));
}

TEST_F(FakeCublasLt, RaggedCasesAreFittedToEachScaleMode) {
  const Finished hopper =
      run_blas("sm_90", Words{"matmul/e4m3-e4m3-bf16/tensor/ragged", "matmul/e4m3-e4m3-f32/1x128/ragged",
                              "matmul/e4m3-e4m3-bf16/1x128-128x128/ragged"} +
                            kCublasLt);
  expect_only_passes(hopper);
  EXPECT_THAT(ids_in(hopper), testing::IsSupersetOf({"matmul/e4m3-e4m3-bf16/tensor/ragged/33x48x176",
                                                     "matmul/e4m3-e4m3-f32/1x128/ragged/36x48x176"}));
  const Finished blackwell = run_blas("sm_100", Words{"matmul/e2m1-e2m1-bf16/nvfp4/ragged"} + kCublasLt);
  expect_only_passes(blackwell);
  EXPECT_THAT(ids_in(blackwell), Contains("matmul/e2m1-e2m1-bf16/nvfp4/ragged/33x48x192"));
}

TEST_F(FakeCublasLt, AKernelForOneScaleModeEarnsNoPassForAnother) {
  const Words same_problem{"matmul/e4m3-e4m3-bf16/row/mixed/16x16x128",
                           "matmul/e4m3-e4m3-bf16/1x128/mixed/16x16x128"};
  expect_only_passes(run_blas("sm_90", same_problem + kCublasLt));
  for (const Finished& run : {run_blas("sm_90", same_problem + kCublasLt, fault("no-128-kernels")),
                              run_blas("sm_90", same_problem + Words{"--backend", "cuda:cublaslt-fast"}),
                              run_blas("gfx950", same_problem + kHipblasLt)}) {
    EXPECT_EQ(run.results(same_problem[0]).at(0)["status"], "pass");
    EXPECT_EQ(run.results(same_problem[1]).at(0)["status"], "unsupported");
    EXPECT_THAT(run.results(same_problem[1]).at(0).value("reason", ""),
                HasSubstr("only run it as a case of */row/*"));
  }
}

TEST_F(FakeCublasLt, AnInvalidValueIsARefusalOnlyOfAModeThatTheTargetLacks) {
  const Words mx = Words{"matmul/e4m3-e4m3-bf16/mx32/mixed"} + kCublasLt;
  EXPECT_THAT(run_blas("sm_90", mx, fault("invalid-modes")).statuses(), ElementsAre("unsupported"));
  EXPECT_THAT(run_blas("sm_100", mx, fault("invalid-modes")).statuses(), ElementsAre("fail"));
}

TEST_F(FakeCublasLt, AnOfferedAlgorithmThatIsThenRefusedFails) {
  const Finished run = run_blas("sm_90", Words{kSmallMatmul} + kCublasLt, fault("unsupported-launch"));
  EXPECT_THAT(run.statuses(), ElementsAre("fail"));
  EXPECT_THAT(reason_of(run), HasSubstr("cublasLtMatmul returned CUBLAS_STATUS_NOT_SUPPORTED"));
}

TEST_F(FakeCublasLt, ItsEpilogueQuantizesInEachOutputMode) {
  const Finished ada = run_blas(
      "sm_89",
      Words{"quantize/bf16-e4m3/tensor/maxima", "quantize/f16-e5m2/tensor/zero-blocks", "--tier", "full",
            "quantize/bf16-e4m3/tensor/tiny-blocks", "quantize/bf16-e5m2/tensor/padded-strides",
            "quantize/bf16-e4m3/tensor-given/ties", "quantize/bf16-e4m3/tensor-given/nonfinite-blocks"} +
          kCublasLt);
  expect_only_passes(ada);
  EXPECT_THAT(modes_in(ada), ElementsAre("tensor-amax", "tensor-given-output"));
  Words cases;
  for (const std::string family : {"bf16-e4m3/mx32-rceil/", "bf16-e2m1/nvfp4-given/"}) {
    for (const char* generator : {"maxima", "ties", "zero-blocks", "tiny-blocks", "ragged"})
      cases.push_back("quantize/" + family + generator);
  }
  const Finished blackwell = run_blas(
      "sm_120",
      cases + Words{"quantize/bf16-e5m2/mx32-rceil/padded-strides", "quantize/f16-e2m1/nvfp4-given/random"} +
          kCublasLt);
  expect_only_passes(blackwell);
  EXPECT_THAT(modes_in(blackwell), ElementsAre("mx32-rceil-output", "nvfp4-given-output"));
}

TEST_F(FakeCublasLt, EachFaultOfItsQuantizerFails) {
  expect_faults_to_fail("sm_100", "quantize/bf16-",
                        {{"scaled-amax", "e4m3/tensor/random"},
                         {"stale-amax", "e4m3/tensor/random"},
                         {"signed-maximum", "e4m3/tensor/maximum-position"},
                         {"no-saturation", "e4m3/tensor-given/random"},
                         {"scales-round-down", "e4m3/mx32-rceil/random"},
                         {"one-row-of-tiles", "e4m3/mx32-rceil/ragged/131x*"},
                         {"signed-maximum", "e2m1/nvfp4-given/random"},
                         {"lost-output-scale", "e2m1/nvfp4-given/random"}});
}

TEST_F(FakeCublasLt, DeclinesToQuantizeWhereTheManualIsSilent) {
  expect_refusals("sm_100", kCublasLt, "quantize/",
                  {{"f32-e4m3/tensor/random", "16 bits"},
                   {"bf16-e4m3/mx32-floor/random", "MXFP8 by rceil"},
                   {"bf16-e2m1/mx32-rceil/random", "MXFP8 by rceil"},
                   {"bf16-e2m1/nvfp4/random", "given tensor scale"},
                   {"bf16-e4m3/row/ragged/1x16", "only run it as a case of */tensor/*"},
                   {"bf16-e4m3/mx32-rceil/nonfinite-blocks", "NaNs or infinities"}});
  expect_refusals("sm_90", kCublasLt, "quantize/",
                  {{"bf16-e4m3/mx32-rceil/random", "compute capability 10.0"}});
  expect_refusals("sm_100", kCublasLt, "quantize/",
                  {{"bf16-e2m1/nvfp4-given/zero-blocks", "a block scale of 0"}}, fault("infinite-factor"));
}

TEST_F(FakeCublasLt, AnInvalidLaunchIsARefusalOnlyOfAnAmaxOrBlockScales) {
  const Finished run = run_blas(
      "sm_100",
      Words{kSmallMatmul, "quantize/bf16-e4m3/tensor/random", "quantize/bf16-e4m3/mx32-rceil/random"} +
          kCublasLt,
      fault("invalid-launch"));
  EXPECT_EQ(run.results(kSmallMatmul).at(0)["status"], "fail");
  EXPECT_EQ(run.count("unsupported"), 2);
}

TEST_F(FakeCublasLt, GroupsRunAsOneCallInEachScaleMode) {
  const std::map<std::string, Words> families{
      {"sm_90", {"e4m3-e4m3-bf16/tensor/", "e4m3-e4m3-bf16/1x128-128x128/"}},
      {"sm_100",
       {"e4m3-e4m3-bf16/tensor-masked/", "e4m3-e4m3-bf16/mx32/", "e2m1-e2m1-bf16/nvfp4/",
        "e2m1-e2m1-bf16/nvfp4-masked/"}}};
  std::set<std::string> modes;
  for (const auto& [gpu, names] : families) {
    Words cases{"--tier", "full"};
    for (const std::string& family : names) {
      for (const char* generator : {"mixed", "edges", "nan-padding"})
        cases.push_back("grouped-matmul/" + family + generator);
      if (family.starts_with("e4m3")) cases.push_back("grouped-matmul/" + family + "padded-strides");
    }
    const Finished run = run_blas(gpu, cases + kCublasLt, kWithGroups);
    expect_only_passes(run);
    modes.merge(modes_in(run));
  }
  EXPECT_THAT(modes, ElementsAre("1x128-128x128-grouped", "mx32-grouped", "nvfp4-grouped", "tensor-grouped"));
}

TEST_F(FakeCublasLt, EachFaultOfItsGroupsFails) {
  expect_faults_to_fail("sm_103", "grouped-matmul/e4m3-e4m3-bf16/",
                        {{"first-group-scale", "mx32/nan-expert"},
                         {"first-group-alpha", "tensor/alpha"},
                         {"empty-group-ends", "tensor/edges"}},
                        kWithGroups);
}

TEST_F(FakeCublasLt, DeclinesGroupsThatTheLibraryCouldNotCheck) {
  const std::string formats = "grouped-matmul/e4m3-e4m3-bf16/";
  expect_refusals("sm_90", kCublasLt, formats,
                  {{"1x128-128x128-masked/mixed", "multiples of 4"},
                   {"tensor/alpha", "one alpha"},
                   {"tensor/bias", "bias"},
                   {"row/mixed", "no mode"},
                   {"tensor-routed/mixed", "offsets or counts"},
                   {"mx32/mixed", "no mode"}},
                  kWithGroups);
  // 16 elements of padding are only 8 bytes of FP4.
  expect_refusals("sm_100", kCublasLt, "grouped-matmul/",
                  {{"e2m1-e2m1-bf16/nvfp4/padded-strides", "16 bytes"}}, kWithGroups);
  expect_refusals("sm_120", kCublasLt, formats, {{"mx32/mixed", "9.0 and 10.x"}}, kWithGroups);
  expect_refusals("sm_100", kCublasLt, formats, {{"mx32/mixed", "mx32-grouped needs cuBLASLt 13.3"}});
}

TEST(FakeHipblasLt, EachTargetMeetsItsGateInItsOwnScaleModes) {
  const std::map<std::string, std::set<std::string>> modes{
      {"gfx942", {"unscaled", "tensor", "row"}},
      {"gfx950", {"unscaled", "tensor", "row", "mx32", "mx32-shuffled"}},
      {"gfx1201", {"unscaled", "tensor", "row"}},
      {"gfx1250", {"unscaled", "tensor", "mx32"}}};
  for (const auto& [gpu, names] : modes) {
    const Finished run =
        run_blas(gpu, Words{"matmul/e4m3-e4m3-bf16/*/ragged/33x*", "matmul/e4m3-e4m3-bf16/mx32/ragged",
                            "matmul/e4m3fnuz-e4m3fnuz-bf16/*/ragged/33x*", "--require-target", gpu} +
                          kHipblasLt);
    EXPECT_EQ(run.exit_code, 0) << run.out;
    EXPECT_EQ(modes_in(run), names) << gpu;
    EXPECT_EQ(run.report["backends"][0]["versions"]["hipblaslt"], "1.5.0");
  }
}

TEST(FakeHipblasLt, TakesEveryOutputWithItsEpilogueAndBatches) {
  Words cases{"matmul/e4m3fnuz-e4m3fnuz-bf16/unscaled/batched", "matmul/e4m3fnuz-e4m3fnuz-bf16/row/batched",
              "matmul/e4m3fnuz-e4m3fnuz-bf16/row/padded-strides/2x*",
              "matmul/e5m2fnuz-e5m2fnuz-f32/tensor/alpha",
              "matmul/e5m2fnuz-e4m3fnuz-e5m2fnuz/tensor/scale-out"};
  for (const std::string out : {"bf16", "f16", "f32", "e4m3fnuz"}) {
    cases.push_back("matmul/e4m3fnuz-e4m3fnuz-" + out + "/tensor/bias/16x32x128");
    if (out != "e4m3fnuz") cases.push_back("matmul/e4m3fnuz-e4m3fnuz-" + out + "/tensor/c/16x32x128");
  }
  const Finished run = run_blas("gfx942", cases + kHipblasLt);
  expect_only_passes(run);
  EXPECT_THAT(modes_in(run), testing::IsSupersetOf({"unscaled-strided", "row-per-item"}));
}

TEST(FakeHipblasLt, PacksEveryMixtureOfMxFormats) {
  expect_only_passes(
      run_blas("gfx950", Words{"matmul/e*-f32/mx32/mixed", "matmul/e2m3-e3m2-f32/mx32/random",
                               "matmul/e2m3-e2m1-f32/mx32/batched", "matmul/e2m1-e2m1-f16/mx32/c"} +
                             kHipblasLt));
}

TEST(FakeHipblasLt, OnlyMxCasesAreFittedToTheMultiplesOfMx) {
  const Finished run =
      run_blas("gfx950", Words{"matmul/e4m3-e4m3-bf16/tensor/ragged", "matmul/e2m1-e2m1-bf16/mx32/ragged"} +
                             kHipblasLt);
  expect_only_passes(run);
  EXPECT_THAT(ids_in(run), testing::IsSupersetOf({"matmul/e4m3-e4m3-bf16/tensor/ragged/33x47x161",
                                                  "matmul/e2m1-e2m1-bf16/mx32/ragged/48x48x256"}));
  EXPECT_EQ(run.report["backends"][0]["limits"]["multiple.k.mx32"], "128");
}

TEST(FakeHipblasLt, DeclinesWhatTheLibraryWouldGetWrongOrRefuse) {
  const std::map<std::string, std::string> rules{{"e4m3-e4m3-bf16/mx32/padded-strides", "no padded rows"},
                                                 {"e4m3-e4m3-bf16/mx32/bias", "no bias"},
                                                 {"e4m3-e4m3-e4m3/mx32/mixed", "no FP8 results"},
                                                 {"e4m3-e4m3-e4m3/tensor/c", "c in the format of the result"},
                                                 {"e4m3fnuz-e4m3fnuz-bf16/tensor/mixed", "no mode"}};
  expect_refusals("gfx950", kHipblasLt, "matmul/", rules);
}

TEST(FakeHipblasLt, EachReleaseGetsRowScalesInItsOwnWay) {
  const Words row =
      Words{"matmul/e4m3fnuz-e4m3fnuz-bf16/row/mixed", "matmul/e4m3fnuz-e4m3fnuz-bf16/tensor/mixed"} +
      kHipblasLt;
  for (const std::string version : {"1000", "1201", "100000"})
    expect_only_passes(run_blas("gfx942", row, {"FAKE_HIPBLASLT_VERSION=" + version}));
  const Finished old = run_blas("gfx942", row, {"FAKE_HIPBLASLT_VERSION=800"});
  EXPECT_THAT(old.statuses(), UnorderedElementsAre("pass", "unsupported"));
  EXPECT_THAT(old.out, HasSubstr("row needs ROCm 6.3"));
  EXPECT_THAT(modes_in(run_blas("gfx950", Words{"matmul/e4m3-e4m3-bf16/mx32/mixed"} + kHipblasLt,
                                {"FAKE_HIPBLASLT_VERSION=100000"})),
              ElementsAre("mx32"));
}

TEST(FakeHipblasLt, EachFaultOfTheLibraryFails) {
  const std::map<std::string, std::string> cases{
      {"first-row-scale", "bf16/row/mixed"},  {"unshuffled", "bf16/mx32/mixed"},
      {"lost-bias", "e4m3/tensor/bias"},      {"no-saturation", "e4m3/tensor/output-range-sat"},
      {"reads-c", "bf16/tensor/mixed"},       {"whole-tiles", "bf16/tensor/ragged/1x16x128"},
      {"failed-launch", "bf16/tensor/mixed"}, {"invalid-launch", "bf16/tensor/mixed"},
      {"invalid-rows", "bf16/row/mixed"}};
  for (const auto& [name, id] : cases) {
    const Words arguments = Words{"matmul/e4m3-e4m3-" + id} + kHipblasLt;
    EXPECT_EQ(run_blas("gfx950", arguments).exit_code, 0) << name;
    EXPECT_EQ(run_blas("gfx950", arguments, fault(name)).exit_code, 1) << name;
  }
  EXPECT_THAT(
      reason_of(run_blas("gfx950", Words{kSmallMatmul} + kHipblasLt, {"FAKE_FAULT_IN=hipblasLtMatmul"})),
      HasSubstr("hipDeviceSynchronize returned hipErrorLaunchFailure"));
}

TEST(FakeHipblasLt, AWrongSolutionIsFoundAndNamedThoughItIsNotTheFirst) {
  const nlohmann::json result =
      run_blas("gfx1201", Words{kSmallMatmul} + kHipblasLt, fault("lost-tail")).results().at(0);
  EXPECT_EQ(result["status"], "fail");
  EXPECT_THAT(result["implementations"].get<Words>(),
              ElementsAre("tensor:solution4100", "tensor:solution4101"));
  EXPECT_THAT(result["failed_implementations"].get<Words>(), ElementsAre("tensor:solution4101"));
}

TEST(FakeHipblasLt, AKernelThatTakesOnlyAnAlphaOf1NeitherPassesNorFails) {
  EXPECT_THAT(run_blas("gfx950", Words{"matmul/e4m3-e4m3-f32/tensor/alpha"} + kHipblasLt, fault("alpha-of-1"))
                  .statuses(),
              ElementsAre("unsupported"));
}

TEST(FakeHipblasLt, ADocumentedCaseWithoutAnAlgorithmFailsTheGate) {
  const Finished run = run_blas(
      "gfx950",
      Words{kSmallMatmul, "matmul/e4m3-e4m3-bf16/row/code-pairs", "--require-target", "gfx950"} + kHipblasLt,
      fault("no-row-kernels"));
  EXPECT_EQ(run.exit_code, 3);
  EXPECT_THAT(run.out, HasSubstr("its heuristic lists none"));
}

TEST(FakeHipblasLt, TheReportSaysHowToTellOurLayoutFromAFaultOfGfx1250) {
  const Finished run = run_blas(
      "gfx1250",
      Words{"matmul/e4m3-e4m3-bf16/mx32/mixed/16x16x128", "matmul/e4m3-e4m3-bf16/mx32/batched"} + kHipblasLt,
      fault("unshuffled"));
  EXPECT_THAT(run.statuses(), ElementsAre("pass", "fail"));
  EXPECT_THAT(run.report["backends"][0]["notes"].dump(), HasSubstr("suspect fpconform before the board"));
  EXPECT_EQ(run.report["backends"][0]["declaration"]["accumulator.name"], "cdna5-assumed");
}

TEST(FakeHipblasLt, SkipsWithoutADeviceOrTheLibrary) {
  const Words arguments = Words{kSmallMatmul} + kHipblasLt;
  const Finished no_device = run_blas("", arguments);
  EXPECT_EQ(no_device.exit_code, 77);
  EXPECT_THAT(reason_of(no_device), HasSubstr("finds no GPU"));
  const Finished missing = run_blas("gfx950", arguments, {"FPCONFORM_HIPBLASLT_LIBRARY=/nowhere.so"});
  EXPECT_THAT(missing.statuses(), ElementsAre("skipped"));
  EXPECT_EQ(missing.exit_code, 77);
  const Finished bare =
      run_blas("gfx950", arguments + Words{"--require-target", "gfx950"}, fault("built-without-target"));
  EXPECT_THAT(reason_of(bare), HasSubstr("has no FP8 kernels for gfx950"));
  EXPECT_EQ(bare.exit_code, 3);
  EXPECT_TRUE(bare.report["backends"][0]["documented"].empty());
}

TEST(FakeHipblasLt, ALibraryOfAnotherRuntimeIsNotUsed) {
  const Scratch scratch;
  fs::copy_file(test_module("fake-hip"), scratch.path("other.so"));
  const Finished run = run_blas("gfx950", Words{kSmallMatmul} + kHipblasLt,
                                {"FPCONFORM_HIPBLASLT_LIBRARY=" + scratch.path("other.so")});
  EXPECT_THAT(run.statuses(), ElementsAre("skipped"));
  EXPECT_THAT(reason_of(run), HasSubstr("take both from one ROCm"));
}

TEST(FakeHipblasLt, PlainHipHasTheRouteOnlyIfTheLibraryIsFoundOrNamed) {
  if (kOnWindows) GTEST_SKIP() << "links need a privilege";
  const Scratch scratch;
  fs::copy_file(test_module("fake-hip"), scratch.path("runtime.so"));
  // No hiprtc is named, so that nothing is compiled.
  const auto backends = [&](const std::string& named) {
    return run_blas("gfx950", {kSmallMatmul, "--backend", "hip"},
                    {"FPCONFORM_HIP_LIBRARY=" + scratch.path("runtime.so"),
                     "FPCONFORM_HIPRTC_LIBRARY=/nowhere.so", "FPCONFORM_HIPBLASLT_LIBRARY=" + named})
        .report["backends"];
  };
  const nlohmann::json without = backends("");
  EXPECT_EQ(without.size(), 2);
  EXPECT_THAT(without[0]["notes"].dump(), HasSubstr("hip:hipblaslt is left out: hipBLASLt"));
  EXPECT_EQ(backends("/nowhere.so").back()["name"], "hip:hipblaslt");
  fs::create_symlink("runtime.so", scratch.path("libhipblaslt.so.1"));
  const nlohmann::json with = backends("");
  EXPECT_EQ(with.back()["versions"].value("hipblaslt", ""), "1.5.0");
  EXPECT_THAT(with.dump(), testing::Not(HasSubstr("left out")));
}

}  // namespace
}  // namespace fpconform
