// What can be shown of the GPU backends without a GPU.

#include <fmt/format.h>

#include <csignal>
#include <set>

#include "framework/platform/process.h"
#include "tests/program.h"

namespace fpconform {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::HasSubstr;

const std::string kMatmul = "matmul/e4m3-e4m3-bf16/tensor/mixed/16x16x128";
const Words kTypePairs{"fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8"};

std::set<std::string> kernels_in(const Finished& run) {
  std::set<std::string> names;
  for (const nlohmann::json& result : run.results()) {
    for (const nlohmann::json& name : result.value("implementations", nlohmann::json::array()))
      names.insert(name.get<std::string>());
  }
  return names;
}

std::string reason_of(const Finished& run) { return run.results().at(0).value("reason", ""); }

TEST(Emulated, Gfx1250RunsRockesComparisonsAndPinsTheNativeOnes) {
  const Finished run = run_program({"run", "rocke", "--tier", "smoke", "--backend", "hip-emulated:gfx1250"});
  EXPECT_EQ(run.count("pass"), 25);
  EXPECT_EQ(run.report["planned"], 25);
  for (const nlohmann::json& result : run.results("matmul/e4m3-e4m3-bf16/mx")) {
    EXPECT_EQ(result["strength"]["pinned"], result["strength"]["outputs"]) << result["case"];
    EXPECT_EQ(result["evidence"], "emulated");
  }
  EXPECT_THAT(kernels_in(run), testing::ElementsAre("wmma_16x16x64_fp8_fp8", "wmma_scale16_16x16x128_fp8_fp8",
                                                    "wmma_scale_16x16x128_fp8_fp8"));
  EXPECT_THAT(run.out, HasSubstr("assumption"));
}

TEST(Emulated, NeverMeetsARequiredTarget) {
  EXPECT_EQ(run_program({"run", kMatmul, "--backend", "hip-emulated:gfx950", "--require-target", "gfx950"})
                .exit_code,
            3);
}

TEST(Emulated, EveryNameInTheTableRunsAndNoOtherDoes) {
  for (const std::string backend :
       {"hip-emulated:gfx1200", "hip-emulated:GFX1251", "cuda-emulated:sm_103", "cuda-emulated:sm_121"})
    EXPECT_EQ(run_program({"run", kMatmul, "--backend", backend}).exit_code, 0) << backend;
  EXPECT_THAT(run_program({"devices", "--backend", "hip-emulated:gfx1251"}).out,
              HasSubstr("(CDNA5, 32 lanes, OCP FP8)"));
  const Finished unknown = run_program({"run", "--backend", "hip-emulated:gfx1252"});
  EXPECT_EQ(unknown.exit_code, 2);
  EXPECT_THAT(unknown.err, HasSubstr("unknown target 'gfx1252': use one of gfx942, gfx950"));
}

TEST(Mutants, AContiguousLaneLayoutPassesNeutralScalesAndFailsVaryingOnes) {
  const std::string backend = test_module("contiguous") + ":gfx1250";
  EXPECT_EQ(run_program({"run", "matmul/*/rocke-*-neutral", "--backend", backend}).exit_code, 0);
  const Finished run = run_program({"run", "matmul/e4m3-e4m3-bf16/mx*/mixed", "--backend", backend});
  EXPECT_EQ(run.count("fail"), 2);
  EXPECT_THAT(run.out, testing::ContainsRegex(
                           "kernel +wmma_scale_16x16x128_fp8_fp8\n +but not +wmma_16x16x64_fp8_fp8"));
}

TEST(Mutants, ASignExtendedScaleByteFails) {
  const Finished run = run_program({"run", "matmul/e4m3-e4m3-bf16/*/high-bit-scales", "--backend",
                                    test_module("sign-extended") + ":gfx1250"});
  EXPECT_EQ(run.count("fail"), 2);
}

TEST(Mutants, TheWrongFp8FamilyFailsEveryOperation) {
  const Finished run = run_program({"run", "convert/e4m3fnuz-f32/*/every-code", "mul/e4m3fnuz/*/every-pair",
                                    "matmul/e4m3fnuz-e4m3fnuz-bf16/tensor/mixed", "--backend",
                                    test_module("wrong-family") + ":gfx942"});
  EXPECT_EQ(run.count("fail"), run.report["planned"]);
}

// The text from a kernel's label to its end.
std::string body_of(const std::string& listing, const std::string& label, const std::string& end) {
  const size_t first = listing.find(label);
  return first == std::string::npos ? ""
                                    : listing.substr(first, listing.find(end, first + label.size()) - first);
}

struct AmdTarget {
  std::string name;
  int lanes;
  Properties instructions;  // of each kernel; {} stands for its operand types

  friend std::ostream& operator<<(std::ostream& out, const AmdTarget& target) { return out << target.name; }
};

class AmdCode : public testing::TestWithParam<AmdTarget> {};

TEST_P(AmdCode, HasTheIntendedInstructions) {
  const fs::path file = fs::path(BUILD_FOLDER) / "backends/hip" / (GetParam().name + ".s");
  if (!fs::exists(file)) GTEST_SKIP() << "this build has no clang for " << GetParam().name;
  const std::string assembly = read_file(file);
  for (const auto& [kernel, instruction] : GetParam().instructions) {
    for (const std::string& types : kTypePairs) {
      const std::string body =
          body_of(assembly, fmt::format("\n{}_{}:", kernel, types), ".end_amdhsa_kernel");
      EXPECT_TRUE(body.find(fmt::format(fmt::runtime(instruction), types)) != std::string::npos)
          << kernel << "_" << types;
    }
  }
  for (const std::string kernel : {"\nconvert:", "\nelementwise:"}) {
    const std::string body = body_of(assembly, kernel, ".end_amdhsa_kernel");
    for (const char* instruction : {"v_cvt_pk_fp8_f32", "v_cvt_pk_bf8_f32", "v_cvt_f32_fp8", "v_cvt_f32_bf8"})
      EXPECT_TRUE(body.find(instruction) != std::string::npos) << kernel << instruction;
    // E8M0's smallest scale is an f32 subnormal.
    EXPECT_TRUE(body.find(".amdhsa_float_denorm_mode_32 3") != std::string::npos);
  }
  const auto uses = [&](const std::string& kernel, const char* instruction) {
    return body_of(assembly, "\n" + kernel + ":", ".end_amdhsa_kernel").find(instruction) !=
           std::string::npos;
  };
  EXPECT_TRUE(uses("weights_fma", "v_fma"));
  EXPECT_FALSE(uses("weights_fma", "v_dot2"));
  for (const char* instruction : {"v_dot2_f32_f16", "v_dot2_f32_bf16"})
    EXPECT_EQ(uses("weights_dot2", instruction), GetParam().name.starts_with("gfx120")) << instruction;
  EXPECT_TRUE(assembly.find(fmt::format(".wavefront_size: {}", GetParam().lanes)) != std::string::npos);
}

const Properties kCdna5{{"wmma_16x16x64", "v_wmma_f32_16x16x64_{}"},
                        {"wmma_scale_16x16x128", "v_wmma_scale_f32_16x16x128_f8f6f4"},
                        {"wmma_scale16_16x16x128", "v_wmma_scale16_f32_16x16x128_f8f6f4"}};
INSTANTIATE_TEST_SUITE_P(
    Compiled, AmdCode,
    testing::Values(AmdTarget{"gfx942", 64, {{"mfma_16x16x32", "v_mfma_f32_16x16x32_{}"}}},
                    AmdTarget{"gfx950",
                              64,
                              {{"mfma_16x16x32", "v_mfma_f32_16x16x32_{}"},
                               {"mfma_scale_16x16x128", "v_mfma_scale_f32_16x16x128_f8f6f4"}}},
                    AmdTarget{"gfx1200", 32, {{"wmma_16x16x16", "v_wmma_f32_16x16x16_{}"}}},
                    AmdTarget{"gfx1201", 32, {{"wmma_16x16x16", "v_wmma_f32_16x16x16_{}"}}},
                    AmdTarget{"gfx1250", 32, kCdna5}, AmdTarget{"gfx1251", 32, kCdna5}),
    [](const auto& each) { return each.param.name; });

class NvidiaCode : public testing::TestWithParam<std::string> {};

TEST_P(NvidiaCode, HasTheIntendedInstructions) {
  const std::string& target = GetParam();
  const fs::path cubin = fs::path(BUILD_FOLDER) / "backends/cuda" / (target + ".cubin");
  if (!fs::exists(cubin) || !fs::exists(CUOBJDUMP_PATH))
    GTEST_SKIP() << "this build has no nvcc or no cuobjdump";
  // cuobjdump starts nvdisasm, which lies beside it.
  const std::string listing =
      Program({"-sass", cubin}, {"PATH=" + fs::path(CUOBJDUMP_PATH).parent_path().string()}, CUOBJDUMP_PATH)
          .wait()
          .out;
  const auto has = [&](const std::string& kernel, const std::string& instruction) {
    return body_of(listing, "Function : " + kernel + "\n", "Function : ").find(instruction) !=
           std::string::npos;
  };
  const bool native = target == "sm_89" || target.starts_with("sm_12");
  const Words sass_types{"E4M3.E4M3", "E4M3.E5M2", "E5M2.E4M3", "E5M2.E5M2"};
  for (size_t i = 0; i < kTypePairs.size(); ++i) {
    // Elsewhere the compiler unpacks to f16, which is why those targets declare fp8-via-fp16.
    EXPECT_TRUE(
        has("mma_m16n8k32_" + kTypePairs[i], native ? "QMMA.16832.F32." + sass_types[i] : "HMMA.16816.F32"))
        << kTypePairs[i];
    EXPECT_EQ(has("mma_block_scale_m16n8k32_" + kTypePairs[i], "QMMA.SF.16832.F32." + sass_types[i] + ".E8"),
              target.starts_with("sm_12"));
  }
  for (const char* instruction :
       {"F2FP.SATFINITE.E4M3.F32", "F2FP.SATFINITE.E5M2.F32", "F2FP.F16.E4M3.UNPACK_B"})
    EXPECT_TRUE(has("convert", instruction) && has("elementwise", instruction)) << instruction;
  EXPECT_EQ(has("convert", "F2FP.SATFINITE.E2M1.F32"), target.size() == 6);
}
INSTANTIATE_TEST_SUITE_P(Compiled, NvidiaCode,
                         testing::Values("sm_89", "sm_90", "sm_100", "sm_103", "sm_120", "sm_121"),
                         [](const auto& each) { return each.param; });

void expect_no_gpu(const std::string& backend, const std::string& target, const std::string& setting,
                   const std::string& reason) {
  const Finished run = run_program({"run", "--tier", "smoke", "--backend", backend}, {setting});
  if (run.report["backends"][0]["available"]) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_EQ(run.exit_code, 77);
  EXPECT_THAT(run.out, HasSubstr(reason));
  EXPECT_EQ(
      run_program({"run", kMatmul, "--backend", backend, "--require-target", target}, {setting}).exit_code,
      3);
}

TEST(WithoutAGpu, TheRealHipRuntimeSkips) {
  if (!fs::exists(ROCM_6_3_PATH)) GTEST_SKIP() << "this build found no HIP runtime";
  expect_no_gpu("hip", "gfx1250", "FPCONFORM_HIP_LIBRARY=" ROCM_6_3_PATH,
                "finds no GPU: hipErrorNoDevice (100)");
}

TEST(WithoutAGpu, TheToolkitsDriverStubSkips) {
  if (!fs::exists(CUDA_STUB_PATH)) GTEST_SKIP() << "this build found no CUDA toolkit";
  expect_no_gpu("cuda", "sm_90", "FPCONFORM_CUDA_LIBRARY=" CUDA_STUB_PATH, "the NVIDIA driver finds no GPU");
}

TEST(WithoutAGpu, ALibraryThatIsMissingOrAnotherSkips) {
  expect_no_gpu("hip", "gfx942", "FPCONFORM_HIP_LIBRARY=/nowhere.so", "FPCONFORM_HIP_LIBRARY does not load");
  expect_no_gpu("hip", "gfx942", "FPCONFORM_HIP_LIBRARY=" + test_module("minimal"), "it lacks hip");
}

// The modules hip and cuda themselves, on runtimes that stand in for the vendors'.
const fs::path kRocmFolder = fs::path(ROCM_6_3_PATH).parent_path();

Finished run_on(const std::string& gpu, Words arguments, Words settings = {}) {
#ifdef __SANITIZE_ADDRESS__
  // The sanitizer's dlopen ignores the search path with which hiprtc finds COMGR.
  settings.insert(settings.begin(), "LD_LIBRARY_PATH=" + kRocmFolder.string());
#endif
  settings.insert(settings.begin(), {"FAKE_GPU=" + gpu, "FPCONFORM_HIP_LIBRARY=" + test_module("fake-hip"),
                                     "FPCONFORM_HIPRTC_LIBRARY=" + (kRocmFolder / "libhiprtc.so.6").string(),
                                     "FPCONFORM_CUDA_LIBRARY=" + test_module("fake-cuda"),
                                     "FPCONFORM_CUBLASLT_LIBRARY=" + test_module("fake-cuda")});
  arguments.insert(arguments.begin(), "run");
  return run_program(arguments, settings);
}

class FakeHip : public testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(BUILD_FOLDER "/backends/hip/gfx1250.co") || !fs::exists(ROCM_6_3_PATH))
      GTEST_SKIP() << "this build has no clang for AMD GPUs, or no hiprtc 6.3";
  }
};

TEST_F(FakeHip, TheCodeObjectsOfEachTargetMeetItsGate) {
  for (const std::string gpu : {"gfx942", "gfx950", "gfx1201", "gfx1250"}) {
    const Finished run = run_on(gpu, {"matmul/*-bf16/*/epilogue", "convert/f32-*/ties", "mul", "--backend",
                                      "hip:aot", "--require-target", gpu});
    EXPECT_EQ(run.exit_code, 0) << run.out;
    EXPECT_EQ(run.report["backends"][0]["versions"]["hip"], "7.1.12345");
  }
}

TEST_F(FakeHip, TheRealHiprtcCompilesTheSameSource) {
  for (const std::string gpu : {"gfx942", "gfx1201"}) {
    const Finished run = run_on(gpu, {"matmul/*-bf16/row/mixed", "mul", "--backend", "hip",
                                      "--require-target", gpu, "--timeout", "600"});
    EXPECT_EQ(run.exit_code, 0) << run.out;
    EXPECT_EQ(run.report["backends"][1]["name"], "hip:rtc");
  }
}

TEST_F(FakeHip, AHiprtcThatCrashesOnTheTargetIsTooOldAndFailsOnlyItsGate) {
  const Finished run = run_on("gfx1250", {kMatmul, "--backend", "hip"});
  EXPECT_EQ(run.exit_code, 0);
  EXPECT_EQ(run.results().at(1)["status"], "unsupported");
  EXPECT_THAT(run.results().at(1).value("reason", ""),
              testing::ContainsRegex("hiprtc 6.3.* is too old for gfx1250"));
  EXPECT_EQ(run_on("gfx950", {kMatmul, "--backend", "hip", "--require-target", "gfx950"}).exit_code, 3);
}

TEST(AskingInACopy, ACrashIsANoWhateverHandlerThisProcessHas) {
  const auto before = std::signal(SIGSEGV, [](int) { std::_Exit(EXIT_SUCCESS); });
  EXPECT_FALSE(platform::succeeds_in_a_copy([] { return std::raise(SIGSEGV) == 0; }));
  EXPECT_TRUE(platform::succeeds_in_a_copy([] { return true; }));
  std::signal(SIGSEGV, before);
}

TEST_F(FakeHip, AHiprtcWithoutItsCompilerIsNotCalledTooOld) {
  const Scratch scratch;
  for (const char* file : {"libhiprtc.so.6", "libnuma.so.1"})
    fs::copy_file(kRocmFolder / file, scratch.path(file));
  scratch.write("libamd_comgr.so.2", "no library");
  const Finished run =
      run_on("gfx942", {kMatmul, "--backend", "hip:rtc"},
             {"FPCONFORM_HIPRTC_LIBRARY=" + scratch.path("libhiprtc.so.6"), "LD_LIBRARY_PATH="});
  EXPECT_EQ(run.exit_code, 77);
  EXPECT_THAT(run.out, HasSubstr("libamd_comgr"));
}

TEST_F(FakeHip, TheDeviceFlagPicksTheGpu) {
  EXPECT_EQ(
      run_on("gfx942,gfx1201", {kMatmul, "--backend", "hip:aot", "--device", "1"}).results().at(0)["target"],
      "gfx1201");
  EXPECT_THAT(reason_of(run_on("gfx942", {kMatmul, "--backend", "hip", "--device", "1"})),
              HasSubstr("there is no device 1"));
  EXPECT_THAT(reason_of(run_on("gfx90a", {kMatmul, "--backend", "hip"})),
              HasSubstr("gfx90a, which this fpconform does not know"));
}

TEST_F(FakeHip, AFaultOnTheDeviceFailsOneCase) {
  const Finished run = run_on("gfx950", {"convert/f32-e4m3/rne-sat/ties", kMatmul, "--backend", "hip:aot"},
                              {"FAKE_FAULT_IN=convert"});
  EXPECT_THAT(reason_of(run), HasSubstr("hipDeviceSynchronize returned hipErrorLaunchFailure (719)"));
  EXPECT_EQ(run.count("fail"), 1);
  EXPECT_EQ(run.count("pass"), 1);
}

class FakeCuda : public testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(test_module("fake-cuda"))) GTEST_SKIP() << "this build has no CUDA toolkit";
  }
};

TEST_F(FakeCuda, TheCubinsOfEachTargetMeetItsGate) {
  for (const std::string gpu : {"sm_89", "sm_90", "sm_100", "sm_103", "sm_120", "sm_121"}) {
    const Finished run = run_on(gpu, {"matmul/*-bf16/*/epilogue", "convert/f32-*/ties", "mul", "--backend",
                                      "cuda:kernels", "--require-target", gpu});
    EXPECT_EQ(run.exit_code, 0) << run.out;
  }
}

TEST_F(FakeCuda, EveryScaleModeIsDescribedAsTheManualSays) {
  const std::map<std::string, Words> modes{
      {"sm_90", {"unscaled", "unscaled-strided", "tensor", "row", "1x128", "1x128-128x128"}},
      {"sm_120", {"mx32", "nvfp4"}}};
  for (const auto& [gpu, names] : modes) {
    const Finished run =
        run_on(gpu, {"matmul/e4m3-e4m3-bf16/*/code-pairs", "matmul/e2m1-e2m1-bf16/*/code-pairs",
                     "matmul/*/batched", "matmul/*/padded-strides", "matmul/*/bias", "matmul/*/epilogue",
                     "matmul/*/k-tail/16x16x1056", "--backend", "cuda:cublaslt", "--require-target", gpu});
    EXPECT_EQ(run.exit_code, 0) << run.out;
    for (const std::string& name : names)
      EXPECT_THAT(kernels_in(run), Contains(testing::StartsWith(name + ":"))) << name;
  }
}

TEST_F(FakeCuda, NamesItsBoardAndListsNoGuardZonesForRepackedScales) {
  const Finished run =
      run_on("sm_120", {"matmul/e4m3-e4m3-bf16/mx32/code-pairs", "matmul/e4m3-e4m3-bf16/unscaled/code-pairs",
                        "--backend", "cuda:cublaslt"});
  EXPECT_EQ(run.report["backends"][0].value("board", ""), "4f" + std::string(30, '0'));
  EXPECT_THAT(run.results("matmul/e4m3-e4m3-bf16/mx32").at(0)["checks"].dump(),
              testing::Not(HasSubstr("guard-zones")));
  EXPECT_THAT(run.results("matmul/e4m3-e4m3-bf16/unscaled").at(0)["checks"].dump(), HasSubstr("guard-zones"));
}

TEST_F(FakeCuda, FastAccumulationDeclaresAnUnpromotedSum) {
  const Finished run = run_on("sm_90", {kMatmul, "--backend", "cuda"});
  EXPECT_EQ(run.count("pass"), 3);
  Properties declared;
  for (const nlohmann::json& backend : run.report["backends"]) {
    declared.emplace_back(backend["declaration"]["accumulator.name"],
                          backend["declaration"]["accumulator.promote_every"]);
  }
  EXPECT_EQ(declared, (Properties{{"fp8-via-fp16", "0"}, {"hopper-fp8", "128"}, {"hopper-fp8", "0"}}));
}

TEST_F(FakeCuda, AWrongAlgorithmIsFoundAndNamedThoughItIsNotTheFirst) {
  const Finished run = run_on("sm_89", {kMatmul, "--backend", "cuda:cublaslt"}, {"FAKE_WRONG_TILE=17"});
  const nlohmann::json result = run.results().at(0);
  EXPECT_EQ(result["status"], "fail");
  EXPECT_EQ(result["implementations"].size(), 3);
  EXPECT_THAT(result["failed_implementations"].get<Words>(), testing::ElementsAre(HasSubstr("-tile17-")));
}

TEST_F(FakeCuda, AnEmptyHeuristicSaysWhatWouldBeNeeded) {
  const Words ada{"matmul/e4m3-e4m3-bf16/tensor/code-pairs", "--backend", "cuda:cublaslt", "--require-target",
                  "sm_89"};
  const Finished old = run_on("sm_89", ada, {"FAKE_CUBLASLT_VERSION=120100"});
  EXPECT_EQ(old.exit_code, 3);
  EXPECT_THAT(reason_of(old), testing::ContainsRegex(
                                  "cuBLASLt 12.1.0 .* capability 8.9 .*NOT_SUPPORTED.* CUDA 12.1 update 1"));
  EXPECT_THAT(reason_of(run_on("sm_90", {"matmul/e4m3-e4m3-bf16/mx32/mixed", "--backend", "cuda:cublaslt"})),
              HasSubstr("mx32 needs compute capability 10.0"));
}

TEST_F(FakeCuda, AnOldDriverOrAMissingLibraryIsASkipOnThatTarget) {
  const Finished old = run_on("sm_90", {kMatmul, "--backend", "cuda:kernels"}, {"FAKE_OLD_DRIVER=1"});
  EXPECT_THAT(reason_of(old), HasSubstr("the driver is for CUDA 12.2"));
  const Finished missing = run_on("sm_90", {kMatmul, "--backend", "cuda", "--require-target", "sm_90"},
                                  {"FPCONFORM_CUBLASLT_LIBRARY=/nowhere.so"});
  EXPECT_EQ(missing.count("skipped"), 2);
  EXPECT_EQ(missing.exit_code, 3);
  EXPECT_THAT(reason_of(run_on("sm_80", {kMatmul, "--backend", "cuda"})),
              HasSubstr("sm_80, which has no FP8"));
}

}  // namespace
}  // namespace fpconform
