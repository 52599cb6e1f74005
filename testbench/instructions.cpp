#include "testbench/instructions.h"

#include <fmt/format.h>

#include <cmath>

#include "framework/error.h"
#include "references/check/right_code.h"
#include "references/convert/stochastic.h"
#include "references/elementwise/flags.h"
#include "references/flags/unit_flags.h"

namespace fpconform::testbench {
namespace {

double value_of(std::string_view operand, const Format& format, Code code) {
  if (!format.is_valid(code))
    throw UsageError(fmt::format("{} is {:#x}, which is no code of {}", operand, code, format.name));
  return decode(format, code);
}

// `rounding` is the setting, unless the caller has dealt with it.
Encoding encoding_of(Description& description, const std::optional<std::string>& rounding) {
  Encoding encoding{description.formats.back()};
  if (rounding) encoding.rounding = parse<Rounding>("rounding", *rounding);
  if (const auto overflow = description.take("overflow"))
    encoding.overflow = parse<Overflow>("overflow", *overflow);
  return encoding;
}

// Returns one of the codes that are packed without gaps, and reads no byte past it.
Code packed_code(const void* packed, int bits, int index) {
  const auto* const bytes = static_cast<const uint8_t*>(packed);
  const int first = index * bits;
  if (bits == 8 || bits == 4) return (bytes[first / 8] >> (first % 8)) & ((1U << bits) - 1);
  uint64_t word = 0;
  for (int at = (first + bits - 1) / 8; at >= first / 8; --at) word = (word << 8) | bytes[at];
  return static_cast<Code>((word >> (first % 8)) & ((uint64_t{1} << bits) - 1));
}

std::vector<double> table_of_values(const Format& format) {
  std::vector<double> values;
  for (Code code = 0; format.bits() <= 16 && format.is_valid(code); ++code)
    values.push_back(decode(format, code));
  return values;
}

// Holds the values of one operand of a dot product, without a call to the allocator.
class UnpackedOperand {
 public:
  // `table` has the value of each code, unless the format is too wide for that.
  UnpackedOperand(const Format& format, std::span<const double> table, const void* packed, int terms,
                  NanOperands& nans)
      : operand_{&format, std::span(elements_).first(static_cast<size_t>(terms))} {
    const int bits = format.bits();
    for (int k = 0; k < terms; ++k) {
      const Code code = packed_code(packed, bits, k);
      elements_[k] = table.empty() ? decode(format, code) : table[code];
      if (std::isnan(elements_[k])) nans.add(format, code);
    }
  }
  UnpackedOperand(const UnpackedOperand&) = delete;
  UnpackedOperand& operator=(const UnpackedOperand&) = delete;
  ~UnpackedOperand() = default;

  void add_scales(const Format& format, const void* bytes, int block, NanOperands& nans) {
    const auto terms = static_cast<int>(operand_.elements.size());
    for (int first = 0; first < terms; first += block) {
      const Code code = packed_code(bytes, 8, first / block);
      std::fill_n(&scales_[first], std::min(block, terms - first), value_of("a scale", format, code));
      nans.add(format, code);
    }
    operand_.scales = std::span(scales_).first(operand_.elements.size());
    operand_.scale_format = &format;
  }

  const UnitOperand& operand() const { return operand_; }

 private:
  static constexpr size_t kMostTerms = DotProduct::kMostBits / 4;

  std::array<double, kMostTerms> elements_;
  std::array<double, kMostTerms> scales_;
  UnitOperand operand_;
};

// A device has a unit for each kind of operand.
Accumulator unit_of(const Description& description) {
  if (!description.declares("accumulator."))
    throw UsageError(
        "a dot product needs its unit: give accumulator=NAME, accumulator.KEY=VALUE or declare=FILE");
  Problem problem{.op = description.operation};
  problem.add_input("a", *description.formats[0], {1, 1});
  problem.add_input("b", *description.formats[1], {1, 1});
  const Accumulator unit = *description.declaration.for_problem(problem).accumulator;
  if (!has_model(unit))
    throw UsageError("the accumulator " + unit.name + " has no bit-exact model with these parameters");
  if (const Format& sum = *description.formats[2]; &sum != unit.format) {
    throw UsageError(fmt::format(
        "the result is {0}, and the unit adds up in {1}: name {1}, or give accumulator.format={0}", sum.name,
        unit.format->name));
  }
  return unit;
}

const Format& factor_of_dot(const Description& description, size_t which) {
  if (description.formats.size() != 3 || !std::ranges::all_of(description.formats, &Format::is_signed_float))
    throw UsageError("a dot product takes three signed floats, as in matmul/e4m3-e4m3-f32");
  return *description.formats[which];
}

}  // namespace

Conversion::Conversion(Description& description)
    : declaration_(description.declaration), from_(*description.formats.front()) {
  if (description.formats.size() != 2)
    throw UsageError("a conversion takes two formats, as in convert/f32-e4m3");
  const std::optional<std::string> rounding = description.take("rounding");
  const bool is_stochastic = rounding == kStochastic;
  encoding_ = encoding_of(description, is_stochastic ? std::nullopt : rounding);
  if (!is_stochastic) return;
  if (!encoding_.format->is_signed_float())
    throw UsageError("only a conversion to a signed float can be stochastic");
  const std::optional<std::string> bits = description.take("random_bits");
  if (!bits) throw UsageError("how many low bits of random count is not known: give random_bits=N");
  random_bits_ = static_cast<int>(parse_integer("random_bits", *bits, 1, 32));
}

std::vector<int> Conversion::operand_bits() const {
  return random_bits_ == 0 ? std::vector{from_.bits()} : std::vector{from_.bits(), random_bits_};
}

ExpectedResult Conversion::expect(Tininess tininess, Code x, uint32_t random) const {
  const double value = value_of("x", from_, x);
  const bool is_stochastic = random_bits_ != 0;
  const Acceptance set = is_stochastic
                             ? accept_stochastic(value, {random, random_bits_}, encoding_, declaration_)
                             : accept_rounded(value, encoding_, declaration_);
  return {set, one_right_code({set, value}, encoding_),
          operand_flags(from_, x) |
              (is_stochastic ? stochastic_flags : rounding_flags)(value, encoding_, tininess)};
}

Elementwise::Elementwise(Description& description)
    : declaration_(description.declaration),
      function_(parse<Function>("the operation, unless it is convert or matmul,", description.operation)),
      operands_(operand_names(function_).size(), description.formats.front()),
      encoding_(encoding_of(description, description.take("rounding"))),
      has_flags_(why_no_flags(function_, declaration_).empty()),
      // A kernel may compute an fma in f32 and round again. An instruction is not taken to, unless it says
      // so.
      is_fused_(function_ == Function::fma && !description.declares("intermediate")) {
  const std::vector<const Format*>& formats = description.formats;
  if (formats.size() == operands_.size() + 1) {
    operands_.assign(formats.begin(), formats.end() - 1);
  } else if (formats.size() > 2) {
    throw UsageError(
        fmt::format("{} has {} operand(s): name one format for all, or the operands' and then the result's",
                    description.operation, operands_.size()));
  }
  if (!std::ranges::all_of(formats, &Format::is_signed_float))
    throw UsageError(description.operation + " takes signed floats");
  if (is_ieee_operation(function_)) return;
  const Format& x = *operands_.front();
  if (x.bits() > kMostOperandBits)
    throw UsageError(
        fmt::format("x is {}: {} takes FP8, FP6 or FP4 operands", x.name, description.operation));
  for (Code code = 0; x.is_valid(code); ++code)
    by_code_.push_back(expect_elementwise(function_, {decode(x, code)}, encoding_, declaration_));
}

std::vector<int> Elementwise::operand_bits() const {
  std::vector<int> bits(operands_.size());
  std::ranges::transform(operands_, bits.begin(), &Format::bits);
  return bits;
}

ExpectedResult Elementwise::expect(Tininess tininess, Code a, Code b, Code c) const {
  std::array<CodedOperand, 3> coded{{{nullptr, a}, {nullptr, b}, {nullptr, c}}};
  Operands values{};
  for (size_t which = 0; which < operands_.size(); ++which) {
    coded[which].format = operands_[which];
    values[which] = value_of(std::array{"a", "b", "c"}[which], *operands_[which], coded[which].code);
  }
  Expectation expected =
      by_code_.empty() ? expect_elementwise(function_, values, encoding_, declaration_) : by_code_[a];
  if (is_fused_) expected.set = accept_rounded(expected.exact, encoding_, declaration_);
  return {expected.set, one_right_code(expected, encoding_),
          has_flags_ ? expect_elementwise_flags(function_, std::span(coded).first(operands_.size()),
                                                expected.exact, encoding_, tininess)
                     : ExpectedFlags::anything()};
}

DotProduct::DotProduct(Description& description)
    : a_(factor_of_dot(description, 0)),
      b_(factor_of_dot(description, 1)),
      values_of_a_(table_of_values(a_)),
      values_of_b_(table_of_values(b_)),
      unit_(unit_of(description)) {
  const std::string terms =
      description.take("terms").value_or(std::to_string(products_of_step(unit_, a_, b_)));
  terms_ =
      static_cast<int>(parse_integer("terms", terms, 1, kMostBits / std::max({a_.bits(), b_.bits(), 4})));
  read_scaling(description);
}

void DotProduct::read_scaling(Description& description) {
  const std::optional<std::string> format = description.take("scale_format");
  const std::optional<std::string> block = description.take("block");
  if (!format && !block) return;
  if (!format || !block) throw UsageError("scales need both settings, as in scale_format=e8m0 block=32");
  scale_format_ = &parse_format(*format);
  block_ = static_cast<int>(parse_integer("block", *block, 1, kMostBits));
  if (!unit_.applies_scales(*scale_format_, block_)) {
    throw UsageError(fmt::format("the unit applies no {} scales to blocks of {}: see accumulator.scales",
                                 scale_format_->name, block_));
  }
}

std::vector<int> DotProduct::operand_bits() const {
  std::vector bits{terms_ * a_.bits(), terms_ * b_.bits(), unit_.format->bits()};
  if (block_ != 0) bits.resize(5, 8 * static_cast<int>(ceil_div(terms_, block_)));
  return bits;
}

ExpectedResult DotProduct::expect(Tininess tininess, const void* a, const void* b, Code c,
                                  const void* scale_a, const void* scale_b) const {
  if (a == nullptr || b == nullptr) throw UsageError("a or b is null");
  if (block_ == 0 && (scale_a != nullptr || scale_b != nullptr))
    throw UsageError("the instruction has no scales: open it with scale_format and block");
  if (block_ != 0 && (scale_a == nullptr || scale_b == nullptr))
    throw UsageError("the instruction has scales: give both to scaled_dot");
  const Format& sum = *unit_.format;
  NanOperands nans;
  if (std::isnan(value_of("c", sum, c))) nans.add(sum, c);
  UnpackedOperand left(a_, values_of_a_, a, terms_, nans);
  UnpackedOperand right(b_, values_of_b_, b, terms_, nans);
  if (block_ != 0) {
    left.add_scales(*scale_format_, scale_a, block_, nans);
    right.add_scales(*scale_format_, scale_b, block_, nans);
  }
  UnitEvents events;
  const Code code = run_unit(unit_, left.operand(), right.operand(), c, &events);
  Acceptance set = sum.is_nan(code) ? Acceptance::only_nan() : Acceptance::only(rank_of(sum, code));
  if (unit_.zero == ZeroOfSum::any) set = set.with_either_zero(sum);
  return {set, code, nans.flags_with(events, unit_, tininess)};
}

}  // namespace fpconform::testbench
