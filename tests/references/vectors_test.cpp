// The references against vectors that other projects published.

#include <cmath>
#include <map>
#include <sstream>

#include "operations/operation.h"
#include "references/numerics/rounding.h"
#include "references/quantize/quantize.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using Row = std::vector<std::string>;

Code hex(const std::string& text) { return static_cast<Code>(std::stoul(text, nullptr, 16)); }

std::vector<Code> hex_list(const std::string& text) {
  std::vector<Code> codes;
  for (const std::string& word : split(text, ' ')) codes.push_back(hex(word));
  return codes;
}

// The set must hold that code and no other value, or agreeing would mean nothing.
bool is_exactly(const Acceptance& set, const Format& format, Code code) {
  return set.contains(format, code) && set.is_pinned(format);
}

class Vectors : public WithTestData {
 protected:
  static std::vector<Row> rows_of(const std::string& name, size_t count) {
    std::vector<Row> rows;
    for (const std::string& line : split(read_file(data("vectors/" + name)), '\n')) {
      std::istringstream cells(line);
      rows.emplace_back();
      for (std::string cell; std::getline(cells, cell, ',');) rows.back().push_back(cell);
    }
    rows.erase(rows.begin());
    EXPECT_EQ(rows.size(), count) << name;
    return rows;
  }
};

TEST_F(Vectors, MlDtypesDecodesEveryCodeAlike) {
  for (const Row& row : rows_of("ml_dtypes/decode.csv", 1424)) {
    const double ours = decode(parse_format(row[0]), hex(row[1]));
    const double theirs = std::stod(row[2]);
    EXPECT_TRUE(std::isnan(theirs) ? std::isnan(ours)
                                   : std::bit_cast<uint64_t>(ours) == std::bit_cast<uint64_t>(theirs))
        << row[0] << " " << row[1];
  }
}

TEST_F(Vectors, MlDtypesConvertsEvery16BitCodeAlike) {
  for (const Format* source : {&kF16, &kBf16}) {
    for (const Format* target : {&kE4m3, &kE5m2, &kE4m3Fnuz, &kE5m2Fnuz, &kE2m3, &kE3m2, &kE2m1}) {
      const std::string name = std::string(source->name) + "_to_" + std::string(target->name) + ".bin";
      const std::string results = read_file(data("vectors/ml_dtypes/" + name));
      ASSERT_EQ(results.size(), 65536U);
      const Declaration declaration = declared({{"unrepresentable_nan", "zero"}});
      for (Code code = 0; code < results.size(); ++code) {
        const Acceptance set = accept_rounded(decode(*source, code), {target}, declaration);
        ASSERT_TRUE(is_exactly(set, *target, static_cast<uint8_t>(results[code]))) << name << " " << code;
      }
    }
  }
}

TEST_F(Vectors, MxDataGeneratorListsTheSameValues) {
  for (const Row& row : rows_of("mxDataGenerator/values.csv", 656)) {
    EXPECT_THAT(decode(parse_format(row[0]), hex(row[1])), testing::NanSensitiveDoubleEq(std::stod(row[2])))
        << row[0] << " " << row[1];
  }
}

// Packing is a backend's business, so all that the references can share with this file is the width of a
// code.
TEST_F(Vectors, MxDataGeneratorPacksCodesOfTheSameWidth) {
  for (const Row& row : rows_of("mxDataGenerator/packing.csv", 3)) {
    const Format& format = parse_format(row[0]);
    const std::vector<Code> bytes = hex_list(row[1]);
    ASSERT_EQ(std::ssize(bytes) * 8, format.code_count() * format.bits());
    for (size_t bit = 0; bit < bytes.size() * 8; ++bit) {
      const auto width = static_cast<size_t>(format.bits());
      ASSERT_EQ((bytes[bit / 8] >> (bit % 8)) & 1, ((bit / width) >> (bit % width)) & 1) << row[0];
    }
  }
}

TEST_F(Vectors, OnnxCastsAlike) {
  const std::map<std::string, const Format*> formats{{"float", &kF32},
                                                     {"float16", &kF16},
                                                     {"float8e4m3fn", &kE4m3},
                                                     {"float8e4m3fnuz", &kE4m3Fnuz},
                                                     {"float4e2m1", &kE2m1},
                                                     {"float8e5m2", &kE5m2},
                                                     {"float8e5m2fnuz", &kE5m2Fnuz},
                                                     {"float8e8m0", &kE8m0}};
  const Declaration declaration = declared({{"saturated_infinity", "max"}, {"unrepresentable_nan", "zero"}});
  for (const Row& row : rows_of("onnx/casts.csv", 452)) {
    const Format& target = *formats.at(row[2]);
    // ONNX saturates only into formats of 8 bits or fewer.
    const Encoding encoding{&target, row[4] == "up" ? Rounding::up : Rounding::nearest_even,
                            row[3] == "1" && target.bits() <= 8 ? Overflow::saturate : Overflow::nonfinite};
    const Acceptance set = accept_rounded(decode(*formats.at(row[1]), hex(row[5])), encoding, declaration);
    EXPECT_TRUE(is_exactly(set, target, hex(row[6]))) << row[0] << " " << row[5];
  }
}

TEST_F(Vectors, TorchaoRoundsUpToE8m0Alike) {
  const Declaration declaration = declared({{"e8m0_underflow", "smallest"}});
  for (const Row& row : rows_of("torchao/f32_to_e8m0_up_nosat.csv", 18)) {
    const Acceptance set = accept_rounded(decode(kF32, hex(row[0])), {&kE8m0, Rounding::up}, declaration);
    EXPECT_TRUE(is_exactly(set, kE8m0, hex(row[1]))) << row[0];
  }
}

TEST_F(Vectors, TorchaoQuantizesMxBlocksAlike) {
  const Declaration declaration = declared({{"nonfinite_block", "nan-scale"}, {"zero_block", "by-rule"}});
  for (const Row& row : rows_of("torchao/mxfp8_e4m3_blocks.csv", 72)) {
    Problem problem{.op = "quantize", .attributes = {{"block", "1x32"}, {"scale_rule", row[2]}}};
    problem.inputs.push_back(
        output_with_codes({"x", &parse_format(row[1]), {1, 32}}, hex_list(row[3])).tensor);
    problem.add_out({&kE4m3, Rounding::nearest_even, Overflow::saturate}, {1, 32});
    problem.add_output("scale", kE8m0, {1, 1});
    const Outputs outputs{output_with_codes(problem.outputs[0], hex_list(row[5])),
                          output_with_codes(problem.outputs[1], {hex(row[4])})};
    const Verdict verdict = judge(problem, outputs, declaration);
    EXPECT_FALSE(verdict.failed()) << row[0] << " " << row[1] << " " << row[2];
    // Under a NaN scale the elements mean nothing.
    EXPECT_EQ(verdict.strength.pinned, row[4] == "ff" ? 1 : 33) << row[0];
  }
}

}  // namespace
}  // namespace fpconform
