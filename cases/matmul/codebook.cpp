// Weight-only matmuls: 16-bit activations, and 4-bit indices into a codebook with a scale for each block.

#include <fmt/format.h>

#include "cases/hazards/crossing.h"
#include "cases/matmul/setups.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/space.h"
#include "cases/values.h"
#include "framework/error.h"
#include "references/matmul/nested_scales.h"

namespace fpconform {
namespace {

struct CodebookSetup {
  const Format* activations;
  const Format* codebook;
  const Format* out;
  int64_t block;
  bool is_nested = false;
};

struct Operands {
  Tensor& a;
  Tensor& b;
  Tensor& scales;
};

using FillOperands = void(const Operands& operands, Random& random, int part);

// Every weight stays a normal f16, which dot2 instructions need.
void draw_weights(const Operands& operands, Random& random) {
  for (int64_t i = 0; i < operands.b.size(); ++i) operands.b.set_code(i, static_cast<Code>(random.below(16)));
  store_each(operands.scales, [&] { return random_magnitude(random, -4, 2); });
}

// Each output is one weight. Rows and parts take the K positions in turn, in both halves of a byte.
void one_weight_each(const Operands& operands, Random& random, int part) {
  draw_weights(operands, random);
  const TensorSpec& a = operands.a.spec();
  for (int64_t row = 0; row < a.rows(); ++row)
    store(operands.a, (row * a.columns()) + (((part * a.rows()) + row) * 37 % a.columns()),
          random.either_sign(1));
}

// Weights of 0 and of plus or minus the scale, which no path rounds.
void exact_sums(const Operands& operands, Random& random, int /*part*/) {
  std::vector<Code> codes;
  for (Code code = 0; code < 16; ++code) {
    const double value = std::fabs(decode(operands.b.format(), code));
    if (value == 0 || value == 1) codes.insert(codes.end(), value == 0 ? 1 : 4, code);
  }
  for (int64_t i = 0; i < operands.b.size(); ++i)
    operands.b.set_code(i, codes[random.below(std::ssize(codes))]);
  store_each(operands.scales, [&] { return power_of_two(random.between(-3, -1)); });
  store_each(operands.a, [&] { return random.either_sign(random.between(1, 2)); });
}

void ordinary_data(const Operands& operands, Random& random, int /*part*/) {
  draw_weights(operands, random);
  for (int64_t i = 0; i < operands.a.size(); ++i) {
    const double value = random.normal();
    store(operands.a, i, std::fabs(value) < 0x1p-10 ? 0 : value);
  }
}

// A sum that is held in 16 bits stops growing.
void one_sign(const Operands& operands, Random& random, int part) {
  exact_sums(operands, random, part);
  Code one = 0;
  while (decode(operands.b.format(), one) != 1) ++one;
  for (int64_t i = 0; i < operands.b.size(); ++i) operands.b.set_code(i, one);
  for (int64_t i = 0; i < operands.a.size(); ++i) store(operands.a, i, std::fabs(operands.a.value(i)));
}

// Each row of A lies in a binade of its own: for bf16 outside the range of f16, and for f16 where a product
// overflows unless it is scaled first.
void wide_activations(const Operands& operands, Random& random, int part) {
  exact_sums(operands, random, part);
  constexpr std::array kExponents{15, -30, 60, -100};
  const bool is_narrow = &operands.a.format() == &kF16;
  const TensorSpec& a = operands.a.spec();
  for (int64_t i = 0; i < operands.a.size(); ++i) {
    const int exponent = is_narrow ? 14 : kExponents[((i / a.columns()) + part) % kExponents.size()];
    store(operands.a, i, operands.a.value(i) * power_of_two(exponent));
  }
  for (int64_t i = 0; i < operands.scales.size(); ++i)
    store(operands.scales, i, operands.scales.value(i) * 0x1p-7);
}

// Makes each scale the nearest that an index into a shuffled table can give. The powers of two stay exact.
void nest_scales(Problem& problem, Random& random) {
  constexpr double kOffset = 0.25;
  const auto place_of = [](int64_t step) { return (step + 128) * 37 % 256; };
  const Tensor scales = problem.input("scale_b");
  Tensor& code = problem.add_input("nested_code", kF32, {256});
  for (int64_t step = -128; step < 128; ++step) store(code, place_of(step), static_cast<double>(step) / 128);
  Tensor& factors = problem.add_input("nested_absmax", kF32, {ceil_div(scales.size(), kNestedBlock)});
  for (int64_t i = 0, turn = random.below(3); i < factors.size(); ++i)
    store(factors, i, power_of_two(static_cast<int>((i + turn) % 3) - 1));
  store(problem.add_input("nested_offset", kF32, {1}), 0, kOffset);
  Tensor& indices = problem.input("scale_b") = Tensor({"scale_b", &kU8, scales.spec().shape});
  for (int64_t i = 0; i < scales.size(); ++i) {
    const int64_t step = std::llround(128 * (scales.value(i) - kOffset) / factors.value(i / kNestedBlock));
    indices.set_code(i, static_cast<Code>(place_of(std::min<int64_t>(step, 127))));
  }
}

enum class Extra : uint8_t { none, bias, padding };

struct WeightOnlyMaker {
  const Signature* signature;
  CodebookSetup setup;
  Aim aim;
  FillOperands* fill;
  int parts;
  Extra extra;
  Fit fit;

  Problem build(int64_t m, int64_t n, int64_t k, Random& random, int part) const {
    const Block block{1, setup.block};
    Problem problem{.op = "matmul", .attributes = {{"block_b", block.text()}}};
    fill({problem.add_input("a", *setup.activations, {m, k}), problem.add_input("b", *setup.codebook, {n, k}),
          problem.add_input("scale_b", kF32, block.grid({n, k}))},
         random, part);
    if (setup.is_nested) nest_scales(problem, random);
    problem.add_out({setup.out}, {m, n});
    if (extra == Extra::padding) problem.pad_all({.row = 16});
    if (extra != Extra::bias) return problem;
    Tensor& bias = problem.add_input("bias", *setup.activations, {n});
    for (int64_t j = 0; j < n; ++j) store(bias, j, random.between(-16, 16));
    return problem;
  }

  Case at(const Shape& size) const {
    const int64_t m = fit.extent(*signature, AxisKind::m, size[0], *setup.activations);
    const int64_t n = fit.extent(*signature, AxisKind::n, size[1], *setup.out);
    const int64_t k = fit.extent(*signature, AxisKind::k, size[2], *setup.codebook);
    const std::string family =
        fmt::format("matmul/{}-{}-{}/absmax{}{}", setup.activations->name, setup.codebook->name,
                    setup.out->name, setup.block, setup.is_nested ? "-nested" : "");
    const auto build_part = [*this, m, n, k](Random& random, int part) {
      return build(m, n, k, random, part);
    };
    return shaped_case(family, aim, weight_only_space(), {m, n, k}, build_part, *this,
                       fill == one_weight_each ? static_cast<int>(ceil_div(8, size[0])) : parts);
  }
  std::optional<Case> operator()(const Shape& shape) const {
    return weight_only_space().holds(shape) ? std::optional(at(shape)) : std::nullopt;
  }
};

CodebookSetup parse_codebook_setup(const Family& family) {
  constexpr std::string_view kPrefix = "absmax";
  const Formats& formats = family.formats;
  require_format(contains(std::array{&kBf16, &kF16, &kF32}, formats[0]), "A", *formats[0],
                 "bf16, f16 or f32 beside a codebook");
  require_format(is_wide_float(*formats[2]), "OUT", *formats[2],
                 "a float with the range of f16 beside a codebook");
  const std::string block = family.scheme.substr(0, family.scheme.find('-'));
  const bool is_nested = family.scheme == block + "-nested";
  if (!block.starts_with(kPrefix) || block.starts_with("absmax0") || (!is_nested && family.scheme != block))
    throw UsageError(
        fmt::format("its scheme is '{}', but a codebook's must be absmaxC[-nested]", family.scheme));
  return {formats[0], formats[1], formats[2],
          parse_integer("the block", block.substr(kPrefix.size()), 1, 4096), is_nested};
}

}  // namespace

void add_codebook_family(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases) {
  const CodebookSetup setup = parse_codebook_setup(family);
  const auto maker_of = [&](const Aim& aim, FillOperands* fill, int parts = 1, Extra extra = Extra::none) {
    return WeightOnlyMaker{&signature, setup, aim.at_least(family.least_tier), fill, parts, extra, fit};
  };
  const auto add = [&](const Aim& aim, FillOperands* fill, const Shape& size, int parts = 1,
                       Extra extra = Extra::none) {
    cases.push_back(maker_of(aim, fill, parts, extra).at(size));
  };
  using enum Tier;
  // Kernels take another path from about 8 rows on.
  for (const int64_t m : {1, 2, 4, 7, 8, 9, 16, 33}) {
    const Tier tier = m == 1 || m == 9 ? smoke : standard;
    add({"every-entry", tier, "a wrong codebook entry, or nibbles in the wrong order"}, one_weight_each,
        {m, 64, 256});
    add({"exact-sums", tier, "a wrong scale block, row or K position"}, exact_sums, {m, 48, 512});
  }
  for (const int64_t m : {1, 12}) {
    add(ordinary_aim(standard), ordinary_data, {m, 64, 256});
    add({"same-sign", standard, "a running sum that is held in 16 bits"}, one_sign, {m, 16, 1024});
    add({"bias", smoke, "a bias that is dropped, scaled or added by row"}, exact_sums, {m, 32, 128}, 1,
        Extra::bias);
    add({"padded-strides", standard, "a strided view taken for dense"}, exact_sums, {m, 24, 128}, 1,
        Extra::padding);
    for (const auto& [n, k] : {std::pair{37, 384}, {1, 128}, {16, 80}, {5, 33}})
      add({"ragged", standard, "a partial tile, block or byte that is dropped or overrun"}, exact_sums,
          {m, n, k});
    // Its scales are smaller than a step of the nested ones.
    if (setup.is_nested) continue;
    add({"wide-activations", standard, "activations or their products that pass through f16", true},
        wide_activations, {m, 32, 128}, m == 1 ? 4 : 1);
  }
  const bool is_most_used = family.listed && setup.codebook == &kNf4 && setup.out == setup.activations &&
                            setup.block == 64 && !setup.is_nested;
  const Detail detail = is_most_used ? Detail::fine : Detail::coarse;
  const WeightOnlyMaker plain = maker_of(shapes_aim(), exact_sums);
  hazards::add_size_cases(family, detail, plain, weight_only_shapes(detail), ladders_of(weight_only_space()),
                          cases);
  add_at_shapes(
      maker_of({"bias", standard, "a code path that lacks it, or applies it once for each split of K"},
               exact_sums, 1, Extra::bias),
      epilogue_shapes(Detail::coarse), cases);
  hazards::add_cases(family, detail,
                     {.signature = &signature,
                      .steps = hazards::Steps::sums,
                      .left = setup.activations,
                      .out = setup.out,
                      .scale_count = setup.is_nested ? 0 : 1,
                      .options = {{"", plain}, {"bias", maker_of(shapes_aim(), exact_sums, 1, Extra::bias)}},
                      .shapes = hazard_shapes(weight_only_space())},
                     cases);
}

void list_codebook_families(std::vector<ListedFamily>& listed) {
  using enum Tier;
  for (const Format* activations : {&kBf16, &kF16}) {
    for (const Format* codebook : kCodebookFormats) {
      const bool is_usual = activations == &kBf16 && codebook == &kNf4;
      listed.push_back({{activations, codebook, activations}, "absmax64", is_usual ? smoke : standard});
      listed.push_back({{activations, codebook, &kF32}, "absmax64", standard});
      for (const char* scheme : {"absmax64-nested", "absmax32", "absmax128"})
        listed.push_back({{activations, codebook, activations}, scheme, is_usual ? standard : full});
    }
  }
}

}  // namespace fpconform
