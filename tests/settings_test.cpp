#include "engine/declaring.h"
#include "engine/settings_file.h"
#include "framework/accumulator.h"
#include "framework/keys/elementwise.h"
#include "framework/keys/quantizer.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

Declaration read(const std::string& text) {
  const Scratch scratch;
  Declaring declaring;
  declaring.add("declare", scratch.write("kernel.toml", text));
  return declaration_of(declaring.keys());
}

std::string error_in(const std::string& text) {
  return usage_error([&] { read(text); });
}

TEST(DeclarationFile, SetsWhatItNamesAndLeavesTheRest) {
  const Declaration declaration = read(R"(format = 1
min_max_nan = "ignore"
scale_floor = 1e-12
[accumulator]
alignment_bits = 14
name = "hopper-fp8"
promote_every = 128
)");
  EXPECT_EQ(declaration.elementwise->min_max_nan, MinMaxNan::ignore);
  EXPECT_EQ(declaration.quantizer->scale_floor, 1e-12);
  EXPECT_EQ(declaration.accumulator->alignment_bits, 14);
  EXPECT_EQ(declaration.accumulator->result_bits, 13);
  EXPECT_EQ(declaration.accumulator->promote_every, 128);
  EXPECT_EQ(declaration.quantizer->zero_block, ZeroBlock::any);
}

TEST(DeclarationFile, ReadsTheSameHoweverItWasTyped) {
  const Properties clean =
      read("format = 1\naccumulator = \"hopper-fp8:128\"\nzero_block = \"by-rule\"\n").entries();
  EXPECT_EQ(
      read("\xEF\xBB\xBF\r\n  Format=1\r\n\r\nACCUMULATOR = ' Hopper_FP8:128 '\r\nzero-block = 'BY_RULE'")
          .entries(),
      clean);
}

TEST(DeclarationFile, WhatAReportPrintsCanBeDeclaredAgain) {
  const Declaration declaration =
      declared({{"accumulator", "cdna4"}, {"accumulator.terms", "4"}, {"intermediate", "bf16"}});
  EXPECT_EQ(declared(declaration.entries()).entries(), declaration.entries());
}

TEST(DeclarationFile, AMistakeIsNamedWithItsLine) {
  EXPECT_THAT(error_in("min_max_nan = 'ignore'"), HasSubstr("names no format"));
  EXPECT_THAT(error_in("format = 2"), HasSubstr("kernel.toml:1: this fpconform reads format 1"));
  EXPECT_THAT(error_in("format = 1\n\nmin_max_nan = 'drop'"),
              HasSubstr("kernel.toml:3: unknown min_max_nan 'drop': use one of any"));
  EXPECT_THAT(error_in("format = 1\nmin_max_nan = ignore"), HasSubstr("kernel.toml:2: not valid TOML"));
  EXPECT_THAT(error_in("format = 1\naccumulator.result_bits = 24"), HasSubstr("from 7 to 23"));
  EXPECT_THAT(error_in("format = 1\naccumulator.alignment_bits = 3"), HasSubstr("7 to 52"));
  EXPECT_THAT(error_in("format = 1\nscale_floor = nan"), HasSubstr("a number from 0 to 1"));
  EXPECT_THAT(error_in("format = 1\nzero_block = 'any'\nZero_Block = 'by-rule'"), HasSubstr("given twice"));
}

TEST(DeclarationFile, InputPastALimitIsRefused) {
  EXPECT_THAT(error_in(std::string(2 << 20, '\n')), HasSubstr("larger than 1 MiB"));
  EXPECT_THAT(error_in("a = " + std::string(100000, '[')), HasSubstr("longer than 4096 bytes"));
}

}  // namespace
}  // namespace fpconform
