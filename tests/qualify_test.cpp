// `fpconform qualify`, on runtimes that stand in for the vendors'.

#include <fstream>

#include "bringup/qualify/layout_check.h"
#include "files/safetensors.h"
#include "references/units/unit.h"
#include "tests/gpu_support.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

constexpr const char* kCannotUnpack = "CMake is a program of another system";

// The command, and its archive as CMake unpacks it.
class Qualified {
 public:
  Qualified(const std::string& gpu, const Words& arguments, const Words& settings = {}) {
    finished =
        command_on(gpu, Words{"qualify", "--to", "out.zip", "--jobs", "1"} + arguments, settings, path(""));
    if (!has("out.zip")) return;
    EXPECT_EQ(Program({"-E", "tar", "xf", "../out.zip"}, {}, CMAKE_PATH, folder("zip")).wait().exit_code, 0);
    finished.report = nlohmann::json::parse(read_file(path("zip/report.json")));
  }

  std::string path(const std::string& name) const { return scratch_.path(name); }
  bool has(const std::string& name) const { return std::filesystem::exists(path(name)); }
  Dump capture(const std::string& name) const {
    return read_safetensors(
        std::make_shared<std::ifstream>(path("zip/captures/" + name + ".safetensors"), std::ios::binary));
  }

  Finished finished{};

 private:
  std::string folder(const std::string& name) const {
    std::filesystem::create_directory(path(name));
    return path(name);
  }

  Scratch scratch_;
};

Tensor tensor_of(const Dump& capture, const std::string& name) {
  const RawTensor& raw = capture.tensors.at(name);
  return {{name, &parse_format(capture.value(name + "_format")), raw.shape}, raw.load().bytes};
}

// As one who makes a model would read the file.
double share_with_bits_of(const Dump& capture, const std::string& unit) {
  const auto rows_of = [&](const std::string& name, int64_t repeat) {
    const Tensor tensor = tensor_of(capture, name);
    std::vector<double> values(static_cast<size_t>(tensor.size() * repeat));
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = tensor.value(i / repeat);
    return values;
  };
  const std::vector<double> a = rows_of("a", 1);
  const std::vector<double> b = rows_of("b", 1);
  const std::vector<double> d = rows_of("d", 1);
  const std::vector<double> scales_a = rows_of("scale_a", 32);
  const std::vector<double> scales_b = rows_of("scale_b", 32);
  const Tensor c = tensor_of(capture, "c");
  double matching = 0;
  for (size_t i = 0; i < d.size(); ++i) {
    const auto row = [&](const std::vector<double>& all) { return std::span(all).subspan(128 * i, 128); };
    const double sum =
        decode(kF32, run_unit(parse_accumulator(unit), {&kE4m3, row(a), row(scales_a)},
                              {&kE4m3, row(b), row(scales_b)}, c.code(static_cast<int64_t>(i))));
    matching += sum == d[i] || (std::isnan(sum) && std::isnan(d[i])) ? 1 : 0;
  }
  return matching / static_cast<double>(d.size());
}

TEST_F(FakeCuda, QualifyFindsTheBoardAndArchivesEachRoute) {
  if (CMAKE_CROSSCOMPILING) GTEST_SKIP() << kCannotUnpack;
  const Scratch scratch;
  const Qualified run("sm_89", {kSmallMatmul},
                      {"FPCONFORM_HIP_LIBRARY=/nowhere.so", "FAKE_UNIT=ada-fp8",
                       "FAKE_EXCLUSIVE=" + scratch.write("lock", "")});
  ASSERT_EQ(run.finished.exit_code, 0) << run.finished.out << run.finished.err;
  EXPECT_EQ(run.finished.count("pass"), 3);
  EXPECT_EQ(run.finished.report["required_targets"], nlohmann::json::array({"sm_89"}));
  for (const std::string& text : {run.finished.out, read_file(run.path("zip/README.txt"))}) {
    EXPECT_THAT(text, HasSubstr("4608 recorded, and 4608 have the bits of ada-fp8"));
    EXPECT_THAT(text, HasSubstr("It names this machine"));
    EXPECT_THAT(text, HasSubstr("hip is unavailable"));
  }
  EXPECT_TRUE(run.has("zip/report.html"));
  EXPECT_EQ(run.capture("cuda-kernels/mma_m16n8k32_fp8_bf8").value("model"), "ada-fp8");
  EXPECT_EQ(run.capture("cuda-cublaslt-fast/e4m3-e4m3-f32-unscaled").value("arch"), "sm_89");
  const std::string declaration = run.path("zip/declarations/cuda-kernels.toml");
  EXPECT_THAT(read_file(declaration), HasSubstr("ada-fp8:128"));
  EXPECT_EQ(run_on("sm_89", {kSmallMatmul, "--backend", "cuda:kernels", "--declare", declaration}).exit_code,
            0);
}

TEST_F(FakeHip, TheCapturesOfAnUnknownUnitTellModelsApart) {
  if (CMAKE_CROSSCOMPILING) GTEST_SKIP() << kCannotUnpack;
  const Qualified run("gfx1250,gfx1036", {kSmallMatmul, "--backend", "hip:aot"}, {"FAKE_UNIT=blackwell-fp8"});
  ASSERT_EQ(run.finished.exit_code, 0) << run.finished.out << run.finished.err;
  EXPECT_THAT(run.finished.out, HasSubstr("for which there is no model yet"));
  EXPECT_THAT(run.finished.out, HasSubstr("gfx1036, which this fpconform does not know"));
  const Dump capture = run.capture("hip-aot/wmma_scale_16x16x128_fp8_fp8");
  EXPECT_EQ(capture.value("model"), "");
  EXPECT_EQ(capture.value("fpconform_captures"), "1");
  EXPECT_EQ(share_with_bits_of(capture, "blackwell-fp8"), 1);
  EXPECT_LT(share_with_bits_of(capture, "cdna4"), 0.8);
  EXPECT_EQ(run.capture("hip-aot/wmma_scale16_ue4m3_16x16x128_fp4_fp4").tensors.at("scale_b").shape,
            (Shape{2048, 8}));
}

TEST_F(FakeHip, QualifyFailsABoardWhoseSumsAreTooNarrow) {
  if (CMAKE_CROSSCOMPILING) GTEST_SKIP() << kCannotUnpack;
  const Qualified run("gfx1201", {"matmul/e4m3-e4m3-f32/unscaled/random", "--backend", "hip:aot"},
                      {"FAKE_UNIT=ada-fp8"});
  EXPECT_EQ(run.finished.exit_code, 1);
  EXPECT_THAT(run.finished.out, testing::Not(HasSubstr("OUR MISTAKE")));
  EXPECT_EQ(run.capture("hip-aot/wmma_16x16x16_fp8_fp8").value("model"), "");
}

TEST(Qualify, AWrongLayoutOfOursIsReportedAsOursAndNeverPasses) {
  if (CMAKE_CROSSCOMPILING) GTEST_SKIP() << kCannotUnpack;
  const Qualified run("", {"matmul/e4m3-e4m3-bf16/mx32/mixed", kSmallMatmul, "--backend",
                           test_module("contiguous") + ":gfx1250"});
  EXPECT_EQ(run.finished.exit_code, 70);
  EXPECT_THAT(run.finished.out, testing::ContainsRegex("OUR MISTAKE +wmma_scale_16x16x128_fp8_fp8 fails"));
  EXPECT_THAT(run.finished.statuses(), testing::UnorderedElementsAre("pass", "skipped"));
  EXPECT_TRUE(run.has("zip/fpconform-reproducers"));
  EXPECT_THAT(run_program({"report", run.path("zip/report.json")}).out, testing::Not(HasSubstr("PASSED")));
}

TEST(Qualify, AFailureStaysTheBoardsIfItsVendorsLibraryOrASoundKernelSharesIt) {
  const auto failure = [](const std::string& id, const std::string& backend, const Words& kernels) {
    return Result{.id = id,
                  .backend = backend,
                  .status = Status::fail,
                  .failed_implementations = kernels,
                  .verdict = {.wrong = 1}};
  };
  RunReport report{.results = {failure("easy", "library", {}), failure("hard", "ours", {"shared"}),
                               failure("hard", "ours", {"alone"}),
                               failure("hard", "ours", {"alone", "sound"})}};
  const LayoutCheck check{.failures = {{"shared", "easy"}, {"alone", "other"}}};
  EXPECT_THAT(blame_bundled_kernels(check, {.name = "ours"}, {"library"}, report),
              testing::ElementsAre("alone"));
  EXPECT_EQ(report.count(Status::fail), 3);
  EXPECT_EQ(report.results[2].status, Status::skipped);
}

TEST(Unsupported, IsTheChipsOnlyWhereItsInstructionsLackAFormatOrARounding) {
  const Words cases{"convert/f32-e4m3fnuz/rne-sat/ties", "convert/f32-e4m3/rtz-sat/ties",
                    "convert/f32-e2m1/rne-sat/ties", "convert/f32-f16/rtz-sat/ties"};
  for (const auto& [backend, due] :
       {std::pair{"hip-emulated:gfx1250", Words{"hardware", "hardware", "kernel", "kernel"}},
        {"cuda-emulated:sm_90", Words{"hardware", "hardware", "hardware", "kernel"}},
        {"hip-emulated:gfx942", Words{"", "hardware", "hardware", "kernel"}}}) {
    const Finished run = run_program(Words{"run", "--backend", backend} + cases);
    EXPECT_EQ(
        texts_of(cases, [&](const std::string& id) { return run.results(id).at(0).value("lacks", ""); }), due)
        << backend;
  }
}

TEST(Qualify, WithoutAGpuOrWithBadInputItWritesNothing) {
  const Qualified none("", {});
  EXPECT_EQ(none.finished.exit_code, 77);
  EXPECT_THAT(none.finished.out, HasSubstr("No GPU was found"));
  EXPECT_FALSE(none.has("out.zip"));
  EXPECT_EQ(Qualified("", {"--require-target", "gfx950"}).finished.exit_code, 3);
  const Qualified mistyped("", {"matmull", "--backend", "hip-emulated:gfx950"});
  EXPECT_EQ(mistyped.finished.exit_code, 2);
  EXPECT_FALSE(mistyped.has("out.zip"));
  EXPECT_EQ(run_program({"qualify", "--to", "/nowhere/out.zip"}).exit_code, 2);
}

}  // namespace
}  // namespace fpconform
