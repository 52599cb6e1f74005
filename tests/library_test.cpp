// A user's own kernel in C++: its limits, the layouts, and the GoogleTest front end.

#include <gtest/gtest-spi.h>

#include <set>

#include "backends/cpu/backend.h"
#include "engine/embedding.h"
#include "engine/run/selection.h"
#include "fpconform/gtest.h"
#include "fpconform/layouts.h"
#include "framework/layout.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using backend::Call;
using testing::ElementsAre;
using testing::HasSubstr;

// The cpu backend's kernels behind other limits.
void on_cpu(const Call& call) {
  const fpconform_reply ignored{nullptr, [](void*, const char*, const char*) {}};
  void* state = nullptr;
  const fpconform_backend& cpu = *cpu::embedded_backend();
  cpu.open("", 0, &ignored, &state);
  const fpconform_status status = cpu.run(state, &call.raw(), &ignored);
  cpu.close(state);
  if (status != FPCONFORM_OK) throw backend::Unsupported("declined");
}

RunReport run_kernel(const backend::Kernel& kernel, std::vector<std::string> patterns = {}) {
  RunOptions options = options_from({});
  options.patterns = std::move(patterns);
  return run(options, installation_of(kernel, "kernel"), std::atomic<bool>(),
             [](const Result&, const Headway&) {});
}

TEST(Limits, ShapesAreFittedSoThatNoCaseIsLostAndEachStaysRight) {
  const backend::Kernel kernel(
      {.cases = {"matmul/e4m3-e4m3-bf16/mx16", "matmul/e2m1-e2m1-f32/nvfp4", "quantize/bf16-e2m1/nvfp4",
                 "dequantize/e4m3-f32/mx32", "convert/f32-e4m3/rne-sat", "fma/e5m2"},
       .m = 24,
       .n = 5,
       .k = 160,
       .alignment = 64,
       .features = {"alpha", "c", "bias", "scale_out", "batches", "strides"}},
      [](const Call& call) {
        const backend::TensorView out = call.tensor("out");
        const backend::TensorView first(call.tensors().front());
        const bool fits = first.columns() % 160 == 0 &&
                          first.row_stride() * first.element_bytes() % 64 == 0 &&
                          out.row_stride() * out.element_bytes() % 64 == 0 &&
                          (out.raw().rank == 1 || out.matrix_rows() % 24 == 0) &&
                          (call.op() != "matmul" || out.columns() % 5 == 0);
        if (!fits) throw std::logic_error("a shape was not fitted");
        on_cpu(call);
      });
  const RunReport report = run_kernel(kernel);
  std::set<std::string> generators;
  for (const Result& result : report.results) {
    EXPECT_EQ(result.status, Status::pass) << result.id << " " << result.reason;
    if (result.id.starts_with("matmul/e4m3")) generators.insert(split(result.id, '/')[3]);
  }
  for (const Case& unfitted : select_cases({"matmul/e4m3-e4m3-bf16/mx16"}, Tier::standard, {}))
    EXPECT_TRUE(generators.contains(split(unfitted.id, '/')[3])) << unfitted.id;
}

TEST(Limits, AFittedIdGivesTheSameInputsWithoutItsBackend) {
  const Fit fit{13, {.m = 24, .n = 5, .k = 160}};
  for (const char* pattern : {"matmul/e4m3-e4m3-bf16/mx32/cancellation", "matmul/e4m3-e4m3-bf16/row/batched",
                              "quantize/f32-e4m3/row/maxima", "add/e4m3/rne-sat/odd-lengths"}) {
    const Case fitted = select_cases({pattern}, Tier::standard, fit).at(0);
    const Case named = select_cases({fitted.id}, Tier::smoke, {}).at(0);
    ASSERT_EQ(named.parts, fitted.parts);
    EXPECT_TRUE(
        std::ranges::equal(named.problem(3, 0).inputs[0].bytes(), fitted.problem(3, 0).inputs[0].bytes()))
        << fitted.id;
  }
}

TEST(Limits, AKernelNeverSeesAFeatureOrACaseThatItDidNotName) {
  int calls = 0;
  const backend::Kernel kernel({.cases = {"matmul/e4m3-e4m3-bf16/row"}, .features = {"bias"}},
                               [&](const Call& call) {
                                 ++calls;
                                 on_cpu(call);
                               });
  const RunReport declined =
      run_kernel(kernel, {"matmul/*-bf16/row/alpha", "matmul/*-bf16/row/c", "matmul/*-bf16/row/batched",
                          "matmul/*-bf16/row/padded-strides", "neg"});
  EXPECT_EQ(declined.count(Status::unsupported), declined.planned);
  EXPECT_EQ(calls, 0);
  EXPECT_EQ(run_kernel(kernel, {"matmul/e4m3-e4m3-bf16/row/bias/16x32x128"}).count(Status::pass), 1);
}

TEST(Limits, AMistypedOneIsAnErrorAndNotASmallerSuite) {
  const auto error_of = [](backend::Limits limits) {
    return usage_error([&] { run_kernel({std::move(limits), on_cpu}); });
  };
  EXPECT_THAT(error_of({.cases = {"neg", "matmul/e4m3-e4m3-bf61"}}),
              HasSubstr("the cases that kernel takes: 'matmul/e4m3-e4m3-bf61' matches no case"));
  EXPECT_THAT(error_of({.k = 0}), HasSubstr("multiple.k is '0'"));
  EXPECT_THAT(error_of({.alignment = 24}), HasSubstr("power of two"));
  EXPECT_THAT(error_of({.features = {"batch"}}), HasSubstr("unknown feature 'batch'"));
}

TEST(Layouts, PutEachElementWhereTheirNamesSay) {
  std::vector<uint8_t> codes(size_t{130} * 5);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint8_t>(1 + (i % 251));
  fpconform_tensor raw{"scale", "e8m0", 0, 2, {130, 5}, {5, 1}, codes.data()};
  const backend::TensorView view(raw);
  const auto at = [&](size_t row, size_t column) { return std::byte{codes[(row * 5) + column]}; };
  const std::vector<std::byte> tiled = backend::tiled_scales(view);
  ASSERT_EQ(tiled.size(), 4 * 512);
  EXPECT_THAT((std::array{tiled[3], tiled[4], tiled[16], tiled[512], tiled[513], tiled[1024 + 16]}),
              ElementsAre(at(0, 3), at(32, 0), at(1, 0), at(0, 4), std::byte{0}, at(129, 0)));
  // The references' own reading of the layout shares no code with the header's.
  Tensor same({"scale", &kE8m0, {130, 5}, {}, Layout::tiled_128x4});
  for (int64_t i = 0; i < same.size(); ++i) same.set_code(i, codes[i]);
  EXPECT_TRUE(std::ranges::equal(laid_out(same, 0).bytes(), tiled));
  EXPECT_EQ(backend::row_major(view, 0, 4)[8], at(1, 0));
  EXPECT_EQ(backend::column_major(view, 0, 4)[132 + 2], at(2, 1));

  raw = {"x", "e2m1", 0, 1, {3}, {1}, codes.data()};
  EXPECT_THAT(backend::packed_codes(view), ElementsAre(std::byte{0x21}, std::byte{0x03}));
  raw.format = "nf4";
  EXPECT_THAT(backend::packed_codes(view), ElementsAre(std::byte{0x21}, std::byte{0x03}));
  raw.format = "e4m3";
  EXPECT_THROW(backend::packed_codes(view), std::invalid_argument);
  raw = {"x", "e2m3", 0, 1, {4}, {1}, codes.data()};
  EXPECT_THAT(backend::packed_codes(view), ElementsAre(std::byte{0x81}, std::byte{0x30}, std::byte{0x10}));
}

FPCONFORM_TEST_SUITE(Registered, {.cases = {"convert/e4m3-f32"}, .features = {"strides"}}, on_cpu,
                     {{"seed", "5"}});

TEST(Matcher, JudgesOneOutputAndExplainsAWrongOne) {
  static constexpr float kInput = 1.0625001F;
  static constexpr std::array<uint8_t, 2> kRightAndWrong{0x39, 0x38};
  static const auto conforms = gtest::ConformsTo({{"x", {"float32", {1}, &kInput}}});
  EXPECT_THAT((gtest::Array{"e4m3", {1}, kRightAndWrong.data()}), conforms);
  EXPECT_NONFATAL_FAILURE(EXPECT_THAT((gtest::Array{"e4m3", {1}, &kRightAndWrong[1]}), conforms),
                          "rounded-through-f16");
  EXPECT_THROW(testing::Value(gtest::Array{"e4m3", {2}, kRightAndWrong.data()}, testing::Not(conforms)),
               std::invalid_argument);
}

TEST(Matcher, RefusesASettingThatHasNoPart) {
  static constexpr float kInput = 1;
  static constexpr uint8_t kRight = 0x38;
  const auto holds_with = [](const gtest::Options& options) {
    return testing::Value(gtest::Array{"e4m3", {1}, &kRight},
                          gtest::ConformsTo({{"x", {"float32", {1}, &kInput}}}, options));
  };
  EXPECT_TRUE(holds_with({{"rounding", "up"}}));
  EXPECT_THAT(
      [&] { holds_with({{"block", "1x32"}}); },
      testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr("has no part in this convert")));
}

}  // namespace
}  // namespace fpconform
