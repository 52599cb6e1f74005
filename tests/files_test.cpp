// export and verify, and the readers under them.

#include <fmt/format.h>

#include <fstream>
#include <sstream>

#include "engine/verify/case_files.h"
#include "engine/verify/verify.h"
#include "files/hex.h"
#include "files/safetensors.h"
#include "operations/interpret.h"
#include "tests/program.h"

namespace fpconform {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

std::string with_header(const std::string& header, size_t data_bytes = 0) {
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return std::string(length.begin(), length.end()) + header + std::string(data_bytes, '\0');
}

std::string refusal_of(const std::string& file) {
  return usage_error(
      [&] { verify_dump(read_safetensors(std::make_shared<std::istringstream>(file)), {}, {}, {}); });
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape,
                     offsets);
}

TEST(Safetensors, ABrokenFileIsRefusedWithItsCause) {
  const std::string x = entry("x", "F32", "2", "0,8");
  EXPECT_THAT(refusal_of(""), HasSubstr("too few"));
  EXPECT_THAT(refusal_of("PK\x03\x04 a pickle from torch.save"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(refusal_of(std::string(8, '\xff') + "{}"), HasSubstr("the limit is 4 MiB"));
  EXPECT_THAT(refusal_of(with_header("{" + x + "}", 8).substr(0, 30)), HasSubstr("truncated"));
  EXPECT_THAT(refusal_of(with_header("{" + x + "}", 7)), HasSubstr("truncated: x ends at byte 8"));
  EXPECT_THAT(refusal_of(with_header("{" + x + "," + entry("out", "U8", "2", "7,9") + "}", 9)),
              HasSubstr("x and of out overlap"));
  EXPECT_THAT(refusal_of(with_header("{" + x + "," + x + "}", 8)), HasSubstr("names x twice"));
  EXPECT_THAT(refusal_of(with_header("{" + entry("x", "F32", "4294967296,4294967296", "0,0") + "}")),
              HasSubstr("does not fit its 0 bytes"));
  EXPECT_THAT(refusal_of(with_header("{" + entry("x", "F32", "-2", "0,8") + "}", 8)),
              HasSubstr("shape of x"));
  EXPECT_THAT(refusal_of(with_header("{" + entry("x", "F32", "2", "8,0") + "}", 8)),
              HasSubstr("not a start and an end"));
  EXPECT_THAT(refusal_of(with_header("{\"x\":" + std::string(9999, '[') + std::string(9999, ']') + "}")),
              HasSubstr("nests deeper"));
  EXPECT_THAT(refusal_of(with_header("{\"x\":1e999}")), HasSubstr("not valid JSON"));
  EXPECT_THAT(refusal_of(with_header("{" + entry("x", "F32", "0", "0,0") + "," +
                                     entry("out", "F16", "0", "0,0") + "}")),
              HasSubstr("holds nothing"));
}

TEST(Safetensors, AHeaderMayStartWithWhiteSpace) {
  const Scratch scratch;
  const std::string header =
      " \r\n\t{" + entry("x", "F32", "1", "0,4") + "," + entry("out", "BF16", "1", "4,6") + "}";
  const std::string ones("\0\0\x80\x3f\x80\x3f", 6);
  EXPECT_EQ(run_program({"verify", scratch.write("a.safetensors", with_header(header) + ones)}).exit_code, 0);
  EXPECT_THAT(refusal_of(with_header(" [1, 2]")), HasSubstr("not a safetensors file"));
}

TEST(Safetensors, PackedCodesStartInTheLowestBits) {
  const std::string file =
      with_header("{" + entry("a", "F4", "2", "0,1") + "," + entry("b", "F6_E2M3", "4", "1,4") + "}") +
      "\x21\x81\x30\x10";
  const Dump dump = read_safetensors(std::make_shared<std::istringstream>(file));
  EXPECT_THAT(dump.tensors.at("a").load().bytes, ElementsAre(std::byte{1}, std::byte{2}));
  EXPECT_THAT(dump.tensors.at("b").load().bytes,
              ElementsAre(std::byte{1}, std::byte{2}, std::byte{3}, std::byte{4}));
}

RawData hex(const std::string& text, int64_t count = 3) {
  std::istringstream stream(text);
  return read_hex(stream, count, 1);
}

TEST(Hex, IsReadAsSimulatorsAndPeopleWriteIt) {
  for (const char* text :
       {"0a\n1b\n2c\n", "// 0x00000000\r\n0A\r\n\r\n1B\r\n2C", "a 1_b /* two\nlines */ 002c",
        "\357\273\2770x0a\r0x1B\r0x2c\r", "@2 2c @0 0a 1b//done"}) {
    EXPECT_THAT(hex(text).bytes, ElementsAre(std::byte{0x0A}, std::byte{0x1B}, std::byte{0x2C})) << text;
    EXPECT_TRUE(hex(text).unwritten.empty()) << text;
  }
  EXPECT_THAT(hex("xx 0x Z1 07", 4).unwritten, ElementsAre(true, true, true, false));
  EXPECT_THAT(hex("00 @2 00").unwritten, ElementsAre(false, true, false));
  EXPECT_THAT(usage_error([] { hex("00\n01\n"); }), HasSubstr("truncated: it has 2 of 3"));
  EXPECT_THAT(usage_error([] { hex("0 1 2\n3"); }), HasSubstr("line 2: it goes on past"));
  EXPECT_THAT(usage_error([] { hex("00\n1.5"); }), HasSubstr("line 2: '1.5' is no hexadecimal"));
  EXPECT_THAT(usage_error([] { hex("0100"); }), HasSubstr("more than 8 bits"));
  EXPECT_THAT(usage_error([] { hex("@0 00", kMostElements); }), HasSubstr("truncated"));
}

TEST(FormatNames, TakeTheUsualSpellings) {
  for (const auto& [typed, name] : Properties{{"torch.float8_e4m3fn", "e4m3"},
                                              {" FP8 ", "e4m3"},
                                              {"BF8", "e5m2"},
                                              {"F8_E5M2FNUZ", "e5m2fnuz"},
                                              {"float8_e8m0fnu", "e8m0"},
                                              {"fp4-e2m1", "e2m1"},
                                              {"float4_e2m1fn_x2", "e2m1x2"},
                                              {"BFloat16", "bf16"},
                                              {"half", "f16"},
                                              {"float8_e4m3b11fnuz", "e4m3b11fnuz"},
                                              {"float8_e3m4", "e3m4ieee"},
                                              {"e3m4", "e3m4"},
                                              {"E5M2IEEE", "e5m2"},
                                              {"ue8m0", "e8m0"},
                                              {"float6_e3m2fn", "e3m2"}}) {
    EXPECT_EQ(dtype_named(typed), name);
  }
}

// Zeros of these shapes.
Dump dump_with(const std::map<std::string, std::pair<std::string, Shape>>& tensors) {
  Dump dump;
  for (const auto& [name, typed] : tensors) {
    const auto bytes =
        static_cast<size_t>(TensorSpec{.shape = typed.second}.size() * element_bytes(typed.first));
    dump.tensors[name] = {typed.first, typed.second,
                          [bytes] { return RawData{std::vector<std::byte>(bytes), {}}; }};
  }
  return dump;
}

// How b and its scales are read, or the error.
std::string reading(const Shape& a, const Shape& b, const Shape& out, const Shape& scale_b,
                    const Properties& hints = {}) {
  const Dump dump = dump_with(
      {{"A", {"e4m3", a}}, {"B", {"e4m3", b}}, {"output", {"bf16", out}}, {"b-scale", {"f32", scale_b}}});
  try {
    return join(interpret(dump, {hints}).assumptions, "; ");
  } catch (const UsageError& error) {
    return error.what();
  }
}

TEST(Dumps, ShapesSettleWhatTheyCan) {
  for (const Shape& per_row : {Shape{8}, {8, 1}, {1, 8}}) {
    EXPECT_THAT(reading({4, 64}, {8, 64}, {4, 8}, per_row),
                testing::ContainsRegex("b is \\[N,K\\].*blocks of 1x64"));
    EXPECT_THAT(reading({4, 64}, {64, 8}, {4, 8}, per_row),
                testing::ContainsRegex("b is \\[K,N\\].*blocks of 1x64"));
  }
  EXPECT_THAT(reading({4, 64}, {8, 64}, {4, 8}, {}), HasSubstr("blocks of 8x64"));
  EXPECT_THAT(reading({4, 64}, {64, 64}, {4, 64}, {2, 64}),
              testing::ContainsRegex("b is \\[K,N\\].*blocks of 1x32, with K first"));
  EXPECT_THAT(reading({4, 64}, {64, 64}, {4, 64}, {64, 4}),
              testing::ContainsRegex("b is \\[N,K\\].*blocks of 1x16"));
  EXPECT_THAT(reading({4, 300}, {200, 300}, {4, 200}, {2, 3}), HasSubstr("blocks of 128x128"));
  EXPECT_THAT(reading({3, 4, 64}, {8, 64}, {3, 4, 8}, {3}), HasSubstr("blocks of 8x64"));
}

TEST(Dumps, ARealDoubtNamesTheHintThatSettlesIt) {
  EXPECT_THAT(reading({4, 64}, {64, 64}, {4, 64}, {1, 64}),
              HasSubstr("give --set b_layout=nk or --set b_layout=kn"));
  EXPECT_THAT(reading({4, 64}, {64, 64}, {4, 64}, {1, 64}, {{"b_layout", "KN"}}),
              HasSubstr("blocks of 1x64"));
  EXPECT_THAT(reading({4, 256}, {2, 256}, {4, 2}, {1, 2}),
              testing::AllOf(HasSubstr("block_b=1x256"), HasSubstr("block_b=128x128")));
  EXPECT_THAT(reading({4, 64}, {8, 64}, {4, 8}, {512}), HasSubstr("scale_b_layout=tiled-128x4"));
  EXPECT_THAT(reading({4, 64}, {8, 32}, {4, 8}, {}),
              HasSubstr("b is [8,32], but a and out need [8,64] or [64,8]"));
  const auto error_of = [](const std::map<std::string, std::pair<std::string, Shape>>& tensors) {
    return usage_error([&] { interpret(dump_with(tensors), {}); });
  };
  EXPECT_THAT(error_of({{"a", {"e4m3", {4, 4}}}, {"b", {"e4m3", {4, 4}}}, {"out", {"e4m3", {4, 4}}}}),
              HasSubstr("--set op=matmul or --set op=mul"));
  EXPECT_THAT(error_of({{"x", {"f32", {4}}}, {"out", {"u8", {4}}}}), HasSubstr("--set out_format=e4m3"));
  EXPECT_THAT(error_of({{"x", {"e2m1", {2, 32}}}, {"scale", {"u8", {2, 2}}}, {"out", {"f32", {2, 32}}}}),
              HasSubstr("scale_format=ue4m3 or"));
  EXPECT_THAT(error_of({{"x", {"f32", {2, 32}}}, {"scale", {"e8m0", {2, 1}}}, {"out", {"e4m3", {2, 32}}}}),
              HasSubstr("--set scale_rule=floor"));
}

const Words kKinds{"convert/f32-e2m3/rne-sat/ties",
                   "convert/f32-e8m0/rup-sat/overflow",
                   "quantize/bf16-e2m1/nvfp4/zero-blocks/32x128",
                   "quantize/f32-e4m3/mx32-rceil/maxima/32x256",
                   "quantize/f32-e5m2/tensor-given/random/16x32",
                   "matmul/e4m3-e5m2-f32/mx32/isolated-groups/16x16x128",
                   "matmul/e4m3-e4m3-e4m3/tensor/epilogue/2x16x32x128",
                   "matmul/e2m1-e2m1-bf16/nvfp4/neutral/16x16x128",
                   "matmul/e4m3-e4m3-bf16/1x128-128x128/random/48x48x128",
                   "matmul/e5m2-e4m3-f32/mx32/wide-range/32x32x128",
                   "matmul/e5m2-e5m2-bf16/row/nonfinite/16x16x128"};

TEST(CaseFiles, AreSkippedUntilTheyHaveOutputsAndThenJudgedInBothForms) {
  for (const Words& form : {Words{}, Words{"--hex"}}) {
    const Scratch scratch;
    const std::string folder = scratch.path("cases");
    Words arguments{"export", "--to", folder, "--seed", "7"};
    for (const Words& more : {form, kKinds}) arguments.insert(arguments.end(), more.begin(), more.end());
    ASSERT_EQ(run_program(arguments).exit_code, 0);
    EXPECT_EQ(run_program({"verify", folder}).exit_code, 77);
    EXPECT_EQ(run_program({"verify", folder, "--require-outputs"}).count("fail"), kKinds.size());
    answer_all(folder);
    const Finished run = run_program({"verify", folder, "--require-outputs"});
    EXPECT_EQ(run.count("pass"), kKinds.size()) << run.out << run.err;
    EXPECT_EQ(run.results().at(0)["checks"], nlohmann::json{"values"});
    EXPECT_FALSE(run.results().at(0).contains("read_as"));
  }
}

TEST(CaseFiles, ACaseWithAMissingPartIsNoPassAndAWrongOrUnknownValueFails) {
  const Scratch scratch;
  const std::string folder = scratch.path("cases");
  const std::string part = folder + "/matmul_e4m3-e5m2-f32_mx32_isolated-groups_16x16x128_part2";
  run_program({"export", kKinds[5], "--hex", "--to", folder});
  answer_all(folder);
  const std::string right = read_file(part + "/out.hex");
  std::ofstream(part + "/out.hex") << "xxxxxxxx\n3f800001\n" << right.substr(18);
  const Finished wrong = run_program({"verify", folder});
  EXPECT_EQ(wrong.exit_code, 1);
  EXPECT_THAT(wrong.out,
              testing::AllOf(HasSubstr("2 of 1024 differ"), HasSubstr("never written"),
                             HasSubstr("verify " + fs::path(part + "/case.toml").make_preferred().string())));
  fs::remove_all(part);
  EXPECT_THAT(run_program({"verify", folder}).results().at(0).value("reason", ""),
              HasSubstr("only 3 of its 4 parts"));
}

TEST(CaseFiles, ASecondExportTakesNothingAway) {
  const Scratch scratch;
  const Words arguments{"export", kKinds[7], "--to", scratch.path("cases")};
  EXPECT_EQ(run_program(arguments).exit_code, 0);
  EXPECT_EQ(run_program(arguments).exit_code, 0);
  const fs::path file = find_case_files({scratch.path("cases")}).at(0);
  std::ofstream(file, std::ios::app) << "mine";
  EXPECT_THAT(run_program(arguments).err, HasSubstr("exists with other contents"));
  EXPECT_TRUE(read_file(file).ends_with("mine"));
}

TEST(CaseFiles, ABadFileGetsOneLineWithItsNameAndExit2) {
  const Scratch scratch;
  const Finished run =
      run_program({"verify", scratch.write("broken.safetensors",
                                           with_header("{" + entry("x", "F32", "2", "0,8") + "}"))});
  EXPECT_EQ(run.exit_code, 2);
  EXPECT_THAT(run.err, testing::MatchesRegex("fpconform: .*broken.safetensors: it is truncated.*\n"));
  EXPECT_EQ(std::ranges::count(run.err, '\n'), 1);
  EXPECT_THAT(run_program({"verify", scratch.path("none")}).err, HasSubstr("no such file or folder"));
  EXPECT_THAT(run_program({"verify", scratch.path("broken.safetensors"), "--set", "blok_a=1x32"}).err,
              HasSubstr("unknown setting 'blok_a'"));
}

}  // namespace
}  // namespace fpconform
