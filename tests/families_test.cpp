// Formats that are named by their parameters, and families that no list holds.

#include <set>
#include <thread>

#include "backends/cpu/backend.h"
#include "backends/cpu/kernels.h"
#include "backends/support/sub_call.h"
#include "diagnosis/diagnosis.h"
#include "engine/embedding.h"
#include "engine/verify/case_files.h"
#include "operations/operation.h"
#include "tests/drawn_families.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;

std::set<std::string> ids_selected_by(const std::string& pattern, Tier tier) {
  std::set<std::string> ids;
  for (const Case& test : select_cases({pattern}, tier, {})) ids.insert(test.id);
  return ids;
}

std::vector<Result> results_on(const fpconform_backend& backend, std::vector<std::string> patterns,
                               Tier tier = Tier::smoke) {
  RunOptions options = options_from({});
  options.patterns = std::move(patterns);
  options.tier = tier;
  options.shrinks = false;
  options.diagnostics = full_diagnostics();
  return run(options, installation_of(backend, "kernel"), std::atomic<bool>(),
             [](const Result&, const Headway&) {})
      .results;
}

backend::Limits taking(std::vector<std::string> patterns) {
  return {.cases = std::move(patterns),
          .features = {"alpha", "c", "bias", "scale_out", "batches", "strides"}};
}

std::set<Status> statuses_of(const std::vector<Result>& results) {
  std::set<Status> statuses;
  for (const Result& result : results) statuses.insert(result.status);
  return statuses;
}

TEST(FormatParameters, AllSpellingsOfAFormatAreOneObject) {
  for (const auto& [spelling, format] : {std::pair{"e5m2ieee", &kE5m2},
                                         {"e4m3b7fn", &kE4m3},
                                         {"e4m3b8fnuz", &kE4m3Fnuz},
                                         {"e2m1fn", &kE2m1},
                                         {"e5m10ieee", &kF16},
                                         {"e8m7ieee", &kBf16},
                                         {"e8m23ieee", &kF32},
                                         {"ue8m0", &kE8m0}})
    EXPECT_EQ(find_format(spelling), format) << spelling;
  EXPECT_EQ(&parse_format(" E4M3B7IEEE "), find_format("e4m3ieee"));
  EXPECT_EQ(parse_format("e3m4b4fnuz").name, "e3m4fnuz");

  std::array<std::vector<const Format*>, 4> found;
  std::vector<std::thread> threads;
  threads.reserve(found.size());
  for (std::vector<const Format*>& formats : found) {
    threads.emplace_back([&formats] {
      for (int bias = 0; bias <= 48; ++bias) formats.push_back(&parse_format(fmt::format("e3m9b{}fn", bias)));
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(found, Each(found[0]));
}

TEST(FormatParameters, GiveThePublishedRanges) {
  for (const auto& [name, least, largest] : {std::tuple{"e4m3ieee", 0x1p-9, 240.0},
                                             {"e3m4ieee", 0x1p-6, 15.5},
                                             {"e4m3b11fnuz", 0x1p-13, 30},
                                             {"ue5m3", 0x1p-17, 114688},
                                             {"mxint8", 0x1p-6, 127.0 / 64}}) {
    EXPECT_EQ(decode(parse_format(name), 1), least) << name;
    EXPECT_EQ(max_value(parse_format(name)), largest) << name;
  }
}

TEST(FormatParameters, OutsideTheLimitsAreRefusedWithTheLimit) {
  for (const auto& [name, reason] : Properties{{"e8m10ieee", "it has 19 bits, and a format has 4 to 16"},
                                               {"e1m1fn", "it has 3 bits"},
                                               {"e7m8ieee", "exponent must have 2 to 6 bits"},
                                               {"e1m6ieee", "exponent must have 2 to 6 bits"},
                                               {"e0m7fn", "exponent must have 1 to 6 bits"},
                                               {"e6m0fnuz", "fraction must have at least 1 bit"},
                                               {"e4m3b49fn", "bias must be from 0 to 48"},
                                               {"e6m1b14fn", "bias must be from 15 to 48"},
                                               {"e65535m65535fn", "131071 bits"},
                                               {"e3m4", "use e3m4ieee, e3m4fn or e3m4fnuz"},
                                               {"e4m3b-1fn", "unknown format"},
                                               {"ue5m3fn", "unknown format"},
                                               {"e99999999999m3fn", "unknown format"},
                                               {"", "unknown format"}}) {
    EXPECT_EQ(find_format(name), nullptr) << name;
    EXPECT_THAT(usage_error([&, &typed = name] { parse_format(typed); }), HasSubstr(reason));
  }
}

TEST(FormatParameters, APluginReadsTheWidthFromTheName) {
  Random random(1, "", 0);
  std::vector<const Format*> formats{&kNf4, &kBnbFp4, find_format("ue5m3"), find_format("ue3m4"),
                                     find_format("ue5m11")};
  formats.insert(formats.end(), kFloatFormats.begin(), kFloatFormats.end());
  formats.insert(formats.end(), kIntegerFormats.begin(), kIntegerFormats.end());
  for (int turn = 0; turn < 50; ++turn) formats.push_back(&drawn_float(random, 4, 16));
  for (const Format* format : formats) {
    const std::string name(format->name);
    const fpconform_tensor tensor{"x", name.c_str()};
    EXPECT_EQ(backend::TensorView(tensor).element_bits(), format->bits()) << name;
  }
}

TEST(Families, OneThatIsNamedHasCasesInEveryTier) {
  for (const char* family :
       {"matmul/i8-i8-f32/1x32", "quantize/f32-i8/1x32", "matmul/mxint8-mxint8-f32/mx32",
        "matmul/e4m3ieee-e4m3ieee-f16/unscaled", "matmul/f16-f16-f32/unscaled",
        "matmul/e5m2-e5m2-f16/unscaled", "convert/f32-e3m4ieee", "quantize/bf16-e2m1/nvfp4-ue5m3",
        "dequantize/mxint8-f32", "matmul/f16-nf4-f32/absmax256", "exp/e4m3b11fnuz",
        "attention/e5m2-f16/causal", "paged-attention/f16-e3m4ieee-f16/lse",
        "grouped-matmul/e4m3-e4m3-f32/1x128-along-k", "rmsnorm-quantize/f32-mxint8/mx32-floor-residual"})
    EXPECT_LT(ids_selected_by(family, Tier::smoke).size(), ids_selected_by(family, Tier::standard).size())
        << family;
}

TEST(Families, NamingOneChangesOnlyItsTiers) {
  const std::string family = "matmul/e5m2-e5m2-bf16/128x128";
  const std::string by_star = "matmul/e5m2-e5m2-bf16/128x12*";
  EXPECT_EQ(ids_selected_by(family, Tier::full), ids_selected_by(by_star, Tier::full));
  EXPECT_THAT(usage_error([&] { ids_selected_by(by_star, Tier::standard); }), HasSubstr("add --tier full"));
  EXPECT_THAT(usage_error([] { ids_selected_by("convert/f32-e3m4*", Tier::full); }),
              HasSubstr("needs its formats in full"));
  EXPECT_EQ(ids_selected_by("convert/f32-E5M2ieee", Tier::smoke),
            ids_selected_by("convert/f32-e5m2", Tier::smoke));
}

TEST(Families, AWholeIdFindsItsCaseWhateverItWasFittedTo) {
  const Fit fit{.accumulator_bits = 9, .shapes = {.m = 24, .k = 40}};
  for (const Case& test :
       select_cases({"matmul/e2m3-e3m4ieee-f16/unscaled", "quantize/f32-i8/4x7-f16"}, Tier::smoke, fit))
    EXPECT_EQ(ids_selected_by(test.id, Tier::smoke), std::set{test.id});
}

TEST(Families, AnInvalidOneIsRefusedWithTheReason) {
  for (const auto& [family, reason] :
       Properties{{"matmul/e4m3-e4m3", "must be A-B-OUT"},
                  {"matmul/e4m3-e7m0fn-f32", "outside the limits"},
                  {"matmul/ue5m3-e4m3-f32/row", "A is ue5m3, but it must be a float with a sign"},
                  {"matmul/i8-i8-i32/row", "without scales"},
                  {"matmul/mxint8-mxint8-i32/unscaled", "plain integers"},
                  {"matmul/e4m3-e4m3-f32/row-zero", "B is e4m3, but it must be a plain integer"},
                  {"matmul/e4m3-e4m3-f32/1x0", "from 1 to 1024"},
                  {"matmul/e4m3-e4m3-f32/1x032", "write the extent '032' as 32"},
                  {"matmul/e4m3-e4m3-f32/1x32-e4m3", "as ue4m3 has"},
                  {"matmul/e4m3-e4m3-f32/1x32-ue2m2", "holds 2^-6 to 2^7"},
                  {"matmul/e4m3-e4m3-f32/1x32-twolevel", "under a second level"},
                  {"matmul/e4m3-e4m3-f32/rows", "must be unscaled, zero, or BLOCK"},
                  {"matmul/bf16-nf4-bf16/row", "absmaxC"},
                  {"grouped-matmul/e4m3-e4m3-bf16/128x128", "would span groups"},
                  {"convert/f32-i8", "quantize and dequantize take integers"},
                  {"convert/f16-e5m10ieee", "the same format"},
                  {"convert/f32-e2m1/rne-nosat", "always saturates"},
                  {"convert/e4m3-e5m2/stochastic-sat", "3 more fraction bits"},
                  {"quantize/f32-e4m3/mx32", "add -floor"},
                  {"quantize/f32-e4m3/1x32-floor", "e8m0 scales go with"},
                  {"quantize/f32-f16/row", "of up to 8 bits"},
                  {"silu-mul-quantize/bf16-i8/row-range", "no zero points"},
                  {"add/bf16", "of up to 8 bits"},
                  {"attention/e2m1-bf16", "holds 1/8 to 8"},
                  {"paged-attention/e4m3-i8-bf16/token", "16 bits"}})
    EXPECT_THAT(usage_error([&, &name = family] { ids_selected_by(name, Tier::full); }), HasSubstr(reason))
        << family;
}

TEST(Families, APluginGetsThoseThatItNames) {
  const backend::Kernel kernel(taking({"matmul/e4m3ieee-e2m1fn-f32/1x16-ue5m3"}), cpu::run_kernel);
  for (const std::vector<std::string>& patterns : {std::vector<std::string>{}, {"matmul/e4m3i*/mixed"}})
    EXPECT_EQ(statuses_of(results_on(kernel, patterns)), std::set{Status::pass});
}

TEST(Families, APluginThatTakesEverythingNeverSeesAFormatThatItDoesNotName) {
  const std::vector<std::string> patterns{"convert/f32-e4m3ieee/rne-sat/ties",
                                          "dequantize/e2m1-f32/1x16-ue5m3", "dequantize/mxint8-f32/mx32"};
  for (backend::Limits limits : {taking({}), taking({"convert/*", "dequantize"})}) {
    limits.facts = {{"understands", "*"}};
    const backend::Kernel unaware(limits, [](const backend::Call&) { ADD_FAILURE() << "it was called"; });
    EXPECT_EQ(statuses_of(results_on(unaware, patterns)), std::set{Status::unsupported});
    for (const char* words : {"any-format", "e4m3b7ieee,ue5m3,mxint8"}) {
      limits.facts = {{"understands", words}};
      EXPECT_EQ(statuses_of(results_on(backend::Kernel(limits, cpu::run_kernel), patterns)),
                std::set{Status::pass})
          << words;
    }
  }
}

TEST(Families, DrawnOnesPassOnTheCpuBackend) {
  const char* const seed = std::getenv("FPCONFORM_TEST_SEED");
  Random random(seed == nullptr ? 1 : std::strtoull(seed, nullptr, 10), "families", 0);
  FamilyDraws draws(random);
  for (const Operation& operation : operations()) {
    std::vector<std::string> ids;
    for (int turn = 0; turn < (operation.uses_accumulator ? 8 : 2); ++turn) {
      const std::vector<Case> cases = draws.cases_of(std::string(operation.name()));
      for (int pick = 0; pick < 4; ++pick) ids.push_back(cases[random.below(std::ssize(cases))].id);
    }
    for (const Result& result : results_on(*cpu::embedded_backend(), ids))
      EXPECT_EQ(result.status, Status::pass) << result.id << " " << result.reason;
  }
}

TEST(Families, AKernelWithAnotherBiasOrOtherSpecialValuesFailsAndIsToldSo) {
  struct Mistake {
    const char* family;
    std::string_view asked;
    const char* used;
  };
  for (const Mistake& mistake : {Mistake{"convert/f32-e4m3ieee/rne-nosat", "e4m3ieee", "e4m3"},
                                 {"convert/bf16-e4m3b11fnuz/rne-sat", "e4m3b11fnuz", "e4m3fnuz"},
                                 {"convert/e3m4ieee-f32/rne-nosat", "e3m4ieee", "e3m4fn"},
                                 {"matmul/e4m3ieee-e4m3ieee-f16/unscaled", "e4m3ieee", "e4m3"},
                                 {"matmul/e4m3-e4m3-f32/unscaled", "e4m3", "e4m3ieee"},
                                 {"matmul/e3m4ieee-e3m4ieee-f32/row", "e3m4ieee", "e3m4b4ieee"},
                                 {"matmul/e2m1-e2m1-f32/nvfp4-ue5m3", "ue5m3", "e4m3"},
                                 {"matmul/mxint8-mxint8-f32/mx32", "mxint8", "i8"},
                                 {"quantize/f32-e4m3ieee/row", "e4m3ieee", "e4m3"},
                                 {"dequantize/e4m3b11fnuz-bf16/mx32", "e4m3b11fnuz", "e4m3b11fn"}}) {
    const backend::Kernel kernel(taking({mistake.family}), [&](const backend::Call& call) {
      const std::string operation(call.op());
      backend::SubCall misread(call, operation.c_str());
      for (const fpconform_tensor& tensor : call.tensors()) {
        if (tensor.format == mistake.asked) misread.find(tensor.name)->format = mistake.used;
      }
      cpu::run_kernel(misread.call());
    });
    std::vector<std::string> causes;
    for (const Result& result : results_on(kernel, {})) {
      if (result.status == Status::fail) causes.push_back(result.cause.text);
    }
    EXPECT_THAT(causes, Contains(HasSubstr(fmt::format("as {}, not as {}", mistake.used, mistake.asked))))
        << mistake.family;
  }
}

TEST(Families, CaseFilesKeepTheirFormats) {
  for (const char* pattern :
       {"convert/e5m6ieee-e3m4ieee/rne-sat/every-code", "matmul/e4m3ieee-e2m2fn-e6m9ieee/1x16-ue5m3/mixed",
        "matmul/mxint8-mxint8-f32/mx32/mixed", "quantize/bf16-e4m3b11fnuz/nvfp4-ue5m3/ties",
        "attention/e3m4ieee-bf16/plain/ones"}) {
    const Case test = select_cases({pattern}, Tier::smoke, {}).at(0);
    const Problem due = test.problem(1, 0);
    for (const FileForm form : {FileForm::safetensors, FileForm::hex}) {
      const Scratch scratch;
      export_case(test, 1, scratch.path("cases"), form);
      const Problem read =
          case_from_file(find_case_files({scratch.path("cases")}).at(0).string()).problem(1, 0);
      for (const Tensor& input : due.inputs) {
        const Tensor& same = read.input(input.spec().name);
        EXPECT_EQ(&same.format(), &input.format()) << test.id;
        EXPECT_TRUE(std::ranges::equal(same.bytes(), input.bytes())) << test.id;
      }
      for (const TensorSpec& spec : due.outputs)
        EXPECT_EQ(read.find_output(spec.name)->format, spec.format) << test.id;
    }
  }
}

}  // namespace
}  // namespace fpconform
