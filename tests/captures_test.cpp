// The models and the sum bounds against inner products that were recorded on real GPUs.

#include <cstring>
#include <nlohmann/json.hpp>

#include "diagnosis/diagnosis.h"
#include "framework/accumulator.h"
#include "operations/operation.h"
#include "references/matmul/matmul.h"
#include "references/matmul/model.h"
#include "tests/support.h"

namespace fpconform {
namespace {

// Each sample of a file is one batch item with one output.
struct Capture {
  explicit Capture(const std::filesystem::path& path) {
    const std::string file = read_file(path);
    uint64_t header_bytes = 0;
    std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
    const nlohmann::json header = nlohmann::json::parse(file.substr(8, header_bytes));
    const auto load = [&](const char* key, const char* name) {
      std::string dtype = header[key]["dtype"];
      if (dtype.starts_with("F8_")) dtype.erase(0, 3);
      const Shape shape = header[key]["shape"];
      Tensor tensor({name, &parse_format(dtype), {shape[0], 1, shape.size() == 2 ? shape[1] : 1}});
      std::memcpy(tensor.bytes().data(),
                  &file.at(8 + header_bytes + header[key]["data_offsets"][0].get<size_t>()),
                  tensor.bytes().size());
      return tensor;
    };
    for (const char* name : {"a", "b", "c"}) problem.inputs.push_back(load(name, name));
    outputs.push_back({load("d", "out")});
    problem.add_out({&outputs[0].tensor.format()}, outputs[0].tensor.spec().shape);

    declaration.set("accumulator", header["__metadata__"]["model"].get<std::string>());
    if (&outputs[0].tensor.format() == &kF16) declaration.set("accumulator.format", "f16");
  }

  Problem problem{.op = "matmul"};
  Outputs outputs;
  Declaration declaration;
};

using Captures = WithTestData;

TEST_F(Captures, EveryRecordedSumLiesWithinItsUnitsBoundAndPassesTheSharpTests) {
  int64_t samples = 0;
  for (const auto& entry : std::filesystem::directory_iterator(data("captures"))) {
    if (entry.path().extension() != ".safetensors") continue;
    const Capture capture(entry.path());
    const Verdict verdict = judge(capture.problem, capture.outputs, capture.declaration);
    EXPECT_EQ(verdict.failed(), false)
        << entry.path().filename() << " " << verdict.mismatches.front().got.name;
    samples += verdict.strength.outputs + verdict.strength.unjudged;
  }
  EXPECT_EQ(samples, 171394);
}

int64_t words_that_differ(const Capture& capture, const Accumulator& unit) {
  const Tensor& recorded = capture.outputs[0].tensor;
  int64_t differing = 0;
  for (int64_t sample = 0; sample < recorded.size(); ++sample) {
    const MatmulOperand a({capture.problem, "a", sample}, {0});
    const MatmulOperand b({capture.problem, "b", sample}, {0});
    const Code modelled = run_unit(unit, {&a.format(), a.elements(0)}, {&b.format(), b.elements(0)},
                                   capture.problem.input("c").code(sample));
    differing += modelled == recorded.code(sample) ? 0 : 1;
  }
  return differing;
}

TEST_F(Captures, EveryRecordedWordIsItsModelsNanPayloadsIncluded) {
  int64_t samples = 0;
  for (const auto& entry : std::filesystem::directory_iterator(data("captures"))) {
    if (entry.path().extension() != ".safetensors") continue;
    Capture capture(entry.path());
    EXPECT_EQ(words_that_differ(capture, *capture.declaration.accumulator), 0) << entry.path();
    capture.declaration.set("sums", "bit-exact");
    const Verdict verdict = judge(capture.problem, capture.outputs, capture.declaration);
    EXPECT_EQ(verdict.wrong, 0) << entry.path();
    samples += verdict.strength.pinned;
  }
  EXPECT_EQ(samples, 171394);
}

TEST_F(Captures, TheRecordingsTellTheModelsApart) {
  const Capture b200(data("captures/b200-e4m3-f32.safetensors"));
  EXPECT_EQ(words_that_differ(b200, parse_accumulator("blackwell-fp8")), 5000 - 3207);
  const Capture h100(data("captures/h100-e4m3-f32.safetensors"));
  EXPECT_GT(words_that_differ(h100, parse_accumulator("ada-fp8")), 500);
}

TEST_F(Captures, ARightH100ResultFailsAsFp32AndTheFailureNamesItsUnit) {
  Capture capture(data("captures/h100-e4m3-f32.safetensors"));
  Result result{.verdict = judge(capture.problem, capture.outputs, {})};
  EXPECT_GT(result.verdict.wrong, 1000);
  full_diagnostics().explain(std::move(capture.problem), std::move(capture.outputs), {}, result);
  EXPECT_THAT(result.passes_with,
              testing::Contains(testing::Pair("accumulator", testing::StartsWith("hopper-fp8"))));
}

}  // namespace
}  // namespace fpconform
