// The parts that operations, formats and layouts plug into.

#include <atomic>
#include <regex>
#include <thread>

#include "engine/run/selection.h"
#include "framework/execution/module.h"
#include "framework/layout.h"
#include "framework/parallel.h"
#include "operations/operation.h"
#include "references/numerics/rounding.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::ElementsAre;

TEST(Operations, OnlyTheirOwnFilesTestTheirNames) {
  namespace fs = std::filesystem;
  std::vector<std::string> names;
  for (const Operation& operation : operations()) names.emplace_back(operation.name());
  const std::string own_files =
      "(diagnosis/causes|diagnosis/measure|bringup/probe)/"
      "(attention|convert|elementwise|matmul|quantize)\\.cpp";
  // A backend may test them. The code for users' references tests the names of PyTorch's operators, some of
  // which are spelled like ours.
  const std::regex allowed(own_files + "|python/fpconform/(_torch/|_replay/|_varied/flow).*");
  const std::regex comparison(R"-(([=!]=|\bin|with\(|matches\(|contains\() *[({]*"()-" + join(names, "|") +
                              ")[\"/]");
  int files = 0;
  for (const char* layer : {"framework", "files", "engine", "diagnosis", "bringup", "backends/faulty/survey",
                            "reports", "cli", "library", "python"}) {
    for (const fs::path& file : fs::recursive_directory_iterator(fs::path(SOURCE_FOLDER) / layer)) {
      if (!contains(std::vector<std::string>{".h", ".cpp", ".py", ".js"}, file.extension().string()))
        continue;
      const std::string name = file.lexically_relative(SOURCE_FOLDER).generic_string();
      ++files;
      EXPECT_TRUE(std::regex_match(name, allowed) || !std::regex_search(read_file(file), comparison)) << name;
    }
  }
  EXPECT_GT(files, 100);
  EXPECT_TRUE(std::regex_search(read_file(SOURCE_FOLDER "/diagnosis/causes/matmul.cpp"), comparison));
}

TEST(Operations, EveryCaseFitsItsSignature) {
  for (const Case& test : select_cases({}, Tier::smoke, {})) {
    const Problem problem = test.problem(1, 0);
    const Signature& signature = operation_of(test.id).signature;
    ASSERT_EQ(problem.op, signature.name);
    for (const Tensor& input : problem.inputs)
      EXPECT_NE(signature.find_tensor(input.spec().name), nullptr) << test.id;
    for (const TensorSpec& output : problem.outputs)
      EXPECT_NE(signature.find_tensor(output.name), nullptr) << test.id;
    for (const auto& [key, value] : problem.attributes)
      EXPECT_NE(signature.find_attribute(key), nullptr) << test.id;
  }
}

std::optional<std::string> unknown_word(const Limits& limits, const Problem& problem) {
  return limits.first_unknown_word(find_operation(problem.op).signature, problem);
}

TEST(Words, EachKindOfRareOneIsWithheldUntilItIsUnderstood) {
  const Problem common =
      select_cases({"matmul/e4m3-e4m3-bf16/mx32/neutral"}, Tier::smoke, {}).at(0).problem(1, 0);
  EXPECT_EQ(unknown_word({}, common), std::nullopt);
  std::map<std::string, Problem> changed;
  changed.emplace("rsqrt", Problem{.op = "rsqrt"});
  changed.emplace("zero_a", common).first->second.add_input("zero_a", kF32, {1});
  changed.emplace("window", common).first->second.attributes["window"] = "4";
  changed.emplace("i8", common).first->second.outputs[0].format = &kI8;
  changed.emplace("bf16-e4m3", common).first->second.input("a") = Tensor({"a", &kBf16, {1, 32}});
  // A common word of one operation is unknown to another.
  changed.emplace("mask", common).first->second.add_input("mask", kF32, {1});
  for (const auto& [word, problem] : changed) {
    EXPECT_EQ(unknown_word({}, problem), word);
    EXPECT_EQ(unknown_word({.understood = {word}}, problem), std::nullopt);
  }
}

// Users' kernels rely on these lists, so whatever an operation gains must be rare.
TEST(Words, AKernelThatAsksForNothingRareGetsOnlyTheDocumentedOnes) {
  std::map<std::string, std::vector<std::string>> operations_with;
  for (const Operation& operation : operations()) {
    const Signature& signature = operation.signature;
    std::vector<std::string> words;
    for (const TensorRole& role : signature.tensors) {
      if (role.presence != Presence::rare) words.emplace_back(role.name);
    }
    for (const AttributeRole& role : signature.attributes) words.emplace_back(role.name);
    std::erase_if(words, [](const std::string& word) {
      return word == "out" || word == "rounding" || word == "overflow";
    });
    operations_with[join(words, " ")].push_back(std::string(signature.name) + (signature.is_rare ? "?" : ""));
  }
  std::map<std::string, std::string> words_of;
  for (const auto& [words, names] : operations_with) words_of[join(names, " ")] = words;
  EXPECT_EQ(
      words_of,
      (std::map<std::string, std::string>{
          {"convert", "x seed random random_bits"},
          {"quantize transpose-quantize? silu-mul-quantize?", "x scale tensor_scale block scale_rule"},
          {"rmsnorm-quantize?", "x weight epsilon scale tensor_scale residual_out block scale_rule"},
          {"dequantize", "x scale tensor_scale block"},
          {"matmul", "a b scale_a scale_b alpha c bias scale_out block_a block_b"},
          {"grouped-matmul?", "a b scale_a scale_b offsets alpha bias block_a block_b"},
          {"attention", "q k v mask scale_q scale_k scale_v alpha causal"},
          {"paged-attention?", "q k_cache v_cache page_table lengths scale_q scale_k scale_v alpha causal"},
          {"add sub mul div min max", "a b"},
          {"fma", "a b c"},
          {"sqrt neg abs relu exp tanh silu gelu-erf gelu-tanh rsqrt?", "x"}}));
  EXPECT_EQ(kFloatFormats.size() + kCodebookFormats.size(), 14U)
      << "a kernel must opt in to a further format";
}

TEST(Modules, OfOlderInterfacesLoadAndOfNewerOnesDoNot) {
  EXPECT_THAT((std::array{can_load(0, 2), can_load(1, 2), can_load(2, 2), can_load(3, 2)}),
              ElementsAre(false, true, true, false));
}

TEST(IntegerFormats, RoundAndSaturateAsIntegersDo) {
  for (const Format& format :
       {integer_format("i8", 8, Signedness::is_signed), integer_format("u8", 8, Signedness::is_unsigned),
        integer_format("i4", 4, Signedness::is_signed)}) {
    const double low = format.sign_bits == 0 ? 0 : -power_of_two(format.bits() - 1);
    const double high = low + power_of_two(format.bits()) - 1;
    for (int quarters = -1200; quarters <= 1200; ++quarters) {
      const double x = quarters / 4.0;
      for (const auto& [rounding, due] : {std::pair{Rounding::nearest_even, std::nearbyint(x)},
                                          {Rounding::nearest_away, std::round(x)},
                                          {Rounding::toward_zero, std::trunc(x)},
                                          {Rounding::up, std::ceil(x)},
                                          {Rounding::down, std::floor(x)}}) {
        ASSERT_EQ(decode(format, rounded_code(x, {&format, rounding, Overflow::saturate})),
                  std::clamp(due, low, high))
            << format.name << " " << x << " " << name_of(rounding);
      }
    }
  }
}

TEST(TensorLayouts, GiveBackEveryCode) {
  for_many_seeds([](uint64_t seed) {
    Random random(seed, "", 0);
    const Format* const format = std::array{&kE2m1, &kE2m3, &kE8m0, &kF32}[random.below(4)];
    const Layout layout = format->bits() < 8 ? Layout::packed : Layout::tiled_128x4;
    Tensor tensor(
        {"x", format, {random.between(1, 2), random.between(1, 140), random.between(1, 6)}, {}, layout});
    for (int64_t i = 0; i < tensor.size(); ++i)
      tensor.set_code(i, static_cast<Code>(random.below(format->code_count())));
    ASSERT_TRUE(
        std::ranges::equal(from_layout(tensor.spec(), laid_out(tensor, 1).bytes()).bytes(), tensor.bytes()));
  });
}

TEST(Pool, GivesEachIndexOnceInNestedLoops) {
  std::vector<std::atomic<int>> calls(400);
  in_parallel(20, 4, [&](int64_t outer, int64_t) {
    in_parallel(20, 3, [&](int64_t inner, int64_t) { ++calls[(outer * 20) + inner]; });
  });
  EXPECT_TRUE(std::ranges::all_of(calls, [](const std::atomic<int>& count) { return count == 1; }));
}

TEST(Pool, HasAsManyThreadsAsWorkThatBlocks) {
  std::atomic<int> arrived = 0;
  in_parallel(9, 9, [&](int64_t, int64_t) {
    for (++arrived; arrived < 9;) std::this_thread::yield();
  });
  EXPECT_EQ(arrived, 9);
}

TEST(Pool, PassesAnExceptionOnAndStartsNothingAfterIt) {
  int started = 0;
  const auto throws_at_3 = [&](int64_t index, int64_t thread) {
    if (thread == 0) ++started;
    if (index == 3) throw UsageError("three");
  };
  EXPECT_EQ(usage_error([&] { in_parallel(100, 1, throws_at_3); }), "three");
  EXPECT_EQ(started, 4);
  EXPECT_EQ(usage_error([&] { in_parallel(100, 4, throws_at_3); }), "three");
}

}  // namespace
}  // namespace fpconform
