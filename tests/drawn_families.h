#pragma once

// Draws formats and families that no list holds.

#include <fmt/format.h>

#include "cases/random.h"
#include "engine/run/selection.h"

namespace fpconform {

inline const Format& drawn_float(Random& random, int least_bits, int most_bits) {
  for (;;) {
    // Half of the draws have the most bits, since formats of whole bytes take the most fast paths.
    const int bits = random.coin() ? most_bits : random.between(least_bits, most_bits);
    const int exponent_bits = random.between(1, 6);
    const std::string bias = random.coin() ? "" : fmt::format("b{}", random.between(0, 48));
    const char* const kind = std::array{"ieee", "fn", "fnuz"}[random.below(3)];
    if (const Format* const format =
            find_format(fmt::format("e{}m{}{}{}", exponent_bits, bits - 1 - exponent_bits, bias, kind)))
      return *format;
  }
}

// Each draw is a statement of its own, so that all compilers draw in one order.
class FamilyDraws {
 public:
  explicit FamilyDraws(Random& random) : random_(random) {}

  // Returns the smoke and standard cases of a valid family, but for those that differ only in shape.
  std::vector<Case> cases_of(const std::string& operation) {
    for (;;) {
      const std::string family = operation + "/" + spelled(template_of(operation));
      std::vector<Case> cases = candidates_for({family + "/"}, {}, Tier::standard);
      std::erase_if(cases, [&](const Case& test) {
        return !selects(family, test.id) || test.aim.tier == Tier::full || test.aim.covers_shapes;
      });
      if (!cases.empty()) return cases;
    }
  }

 private:
  std::string one_of(std::initializer_list<const char*> words) {
    return words.begin()[random_.below(std::ssize(words))];
  }

  // A capital letter stands for a further draw.
  std::string template_of(const std::string& operation) {
    std::string matmul = one_of({"N-N-O/unscaled", "N-N-O/S", "N-N-O/B-BT", "E-E-O/SZ", "W-E-O/SZ",
                                 "W-W-O/unscaled", "E-W-O/S", "I-I-i32/zero"});
    if (operation == "matmul") return matmul;
    if (operation == "grouped-matmul")
      return matmul + one_of({"", "-masked", "-listed", "-routed", "-summed", "-along-k"});
    if (operation == "convert")
      return one_of({"f32-N/M", "W-N/M", "N-O/M", "f32-W/M", "f32-ue5m3/M", "ue6m2-W/M"});
    if (operation == "dequantize") return "E-O/SZ";
    if (operation.ends_with("quantize"))
      return "W-E/S" +
             one_of({"", "", "-floor", "-ceil", "-rceil", "-even", "-range", "-given", "-given-zero"});
    if (operation == "attention") return "N-O/" + one_of({"plain", "causal", "causal-end", "masked"});
    if (operation == "paged-attention")
      return one_of({"W-N-O/plain", "N-N-O/sinks", "W-E-O/token", "W-E-O/S", "W-I-O/B-offset"});
    return one_of({"N/rne-sat", "N/rne-nosat"});
  }

  std::string drawn_for(char letter) {
    switch (letter) {
      case 'N': return std::string(drawn_float(random_, 4, 8).name);
      case 'W':
        return random_.coin() ? one_of({"f32", "f16", "bf16"})
                              : std::string(drawn_float(random_, 9, 16).name);
      case 'I': return one_of({"i8", "u8", "i4", "u4", "mxint8"});
      case 'E': return one_of({"N", "I"});
      case 'O': return one_of({"f32", "W", "W", "N"});
      case 'S': return one_of({"BT", "BT", "BT", "mx32", "mx8", "nvfp4-ue5m3"});
      case 'B':
        return one_of({"tensor", "row", "1x1", "1x24", "1x32", "1x64", "1x256", "4x7", "32x1", "64x128"});
      case 'T':
        return one_of(
            {"", "-f16", "-bf16", "-e8m0", "-ue4m3", "-ue5m3", "-ue6m2", "-ue5m6", "-ue5m3-twolevel"});
      case 'Z': return one_of({"", "", "-zero", "-zeros", "-offset"});
      default: break;
    }
    const std::string rounding = one_of({"rne", "rne", "rna", "rtz", "rup", "rdn", "stochastic"});
    return rounding + one_of({"-sat", "-nosat"});
  }

  std::string spelled(std::string text) {
    for (size_t at = 0; (at = text.find_first_of("NWIEOSBTZM")) != std::string::npos;)
      text.replace(at, 1, drawn_for(text[at]));
    return text;
  }

  Random& random_;
};

}  // namespace fpconform
