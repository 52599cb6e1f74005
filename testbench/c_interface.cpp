#include <fmt/format.h>

#include <variant>

#include "fpconform/testbench.h"
#include "framework/error.h"
#include "framework/float_environment.h"
#include "framework/keys/conversion.h"
#include "testbench/call_environment.h"
#include "testbench/instructions.h"

namespace fpconform::testbench {
namespace {

static_assert(FPCONFORM_INEXACT == kInexact && FPCONFORM_UNDERFLOW == kUnderflow &&
              FPCONFORM_OVERFLOW == kOverflow && FPCONFORM_DIVIDE_BY_ZERO == kDivideByZero &&
              FPCONFORM_INVALID == kInvalid && FPCONFORM_VECTOR_BITS == DotProduct::kMostBits);

using AnyInstruction = std::variant<Conversion, Elementwise, DotProduct>;

AnyInstruction instruction_for(Description& description) {
  if (description.operation == "convert") return Conversion(description);
  if (description.operation == "matmul") return DotProduct(description);
  return Elementwise(description);
}

// What a handle points to. The instruction refers to its description, so neither may move.
struct OpenInstruction {
  OpenInstruction(const char* named, const char* settings)
      : name(normalized(named)), description(named, settings), instruction(instruction_for(description)) {
    description.finish();
  }
  OpenInstruction(const OpenInstruction&) = delete;
  OpenInstruction& operator=(const OpenInstruction&) = delete;
  ~OpenInstruction() = default;

  template <class Kind>
  const Kind& as() const {
    if (const Kind* const kind = std::get_if<Kind>(&instruction)) return *kind;
    const std::string_view call = std::visit([](const auto& each) { return each.kCall; }, instruction);
    throw UsageError(
        fmt::format("{} is for fpconform_{}, and not for fpconform_{}", name, call, Kind::kCall));
  }
  Tininess tininess() const { return description.declaration.conversion->tininess; }

  std::string name;
  Description description;
  AnyInstruction instruction;
};

const OpenInstruction& opened(fpconform_instruction handle) {
  if (handle == nullptr)
    throw UsageError("the instruction is null: see whether fpconform_open failed, and why");
  return *static_cast<const OpenInstruction*>(handle);
}

std::string& last_error() {
  thread_local std::string text;
  return text;
}

// Returns false if the action threw, and keeps its message.
template <class Action>
bool attempt(Action action) noexcept {
  try {
    const CallEnvironment environment;
    action();
    return true;
  } catch (const std::exception& error) {
    last_error() = error.what();
    return false;
  }
}

template <class Kind, class... Words>
uint32_t right_result(fpconform_instruction handle, uint32_t* flags, Words... operands) {
  ExpectedResult expected{.code = 0, .flags = {FPCONFORM_FAILED}};
  attempt([&] {
    const OpenInstruction& open = opened(handle);
    expected = open.as<Kind>().expect(open.tininess(), operands...);
  });
  if (flags != nullptr) *flags = expected.flags.due;
  return expected.code;
}

std::string code_and_value(const Format& format, Code code) {
  if (!format.is_valid(code)) return fmt::format("{:#x}, which is no code of {}", code, format.name);
  return fmt::format("0x{:0{}x} ({})", code, 2 * format.bytes(), decode(format, code));
}

std::string wrong_result_text(const Format& format, Code result, const ExpectedResult& expected) {
  const Acceptance& set = expected.set;
  std::string due = code_and_value(format, expected.code);
  if (set.has_range() && set.low != set.high) {
    due = fmt::format("{} to {}", code_and_value(format, code_at(format, set.low)),
                      code_and_value(format, code_at(format, set.high)));
  }
  return fmt::format("the result is {}, where {} is due", code_and_value(format, result), due);
}

std::string wrong_flags_text(uint32_t flags, const ExpectedFlags& expected) {
  if (flags > kAllFlags) return fmt::format("the flags are {:#x}, which has bits above the five", flags);
  const auto got = static_cast<Flags>(flags);
  std::vector<std::string> faults;
  if (const Flags missing = expected.wrong_in(got) & expected.due; missing != 0)
    faults.push_back(flags_text(missing) + " is missing");
  if (const Flags spurious = expected.wrong_in(got) & got; spurious != 0)
    faults.push_back(flags_text(spurious) + " is raised without cause");
  return fmt::format("the result is right, and its flags are {}: {}", flags_text(got),
                     join(faults, ", and "));
}

template <class Kind, class... Words>
const char* check_result(fpconform_instruction handle, uint32_t result, uint32_t flags, Words... operands) {
  const auto fits = [flags](const ExpectedFlags& expected) {
    return flags == FPCONFORM_NO_FLAGS ||
           (flags <= kAllFlags && expected.wrong_in(static_cast<Flags>(flags)) == 0);
  };
  std::string fault;
  const bool has_run = attempt([&] {
    const OpenInstruction& open = opened(handle);
    const Format& format = *open.description.formats.back();
    const Tininess declared = open.tininess();
    const ExpectedResult expected = open.as<Kind>().expect(declared, operands...);
    if (!expected.set.contains(format, result)) {
      fault = wrong_result_text(format, result, expected);
    } else if (!fits(expected.flags)) {
      const Tininess other =
          declared == Tininess::before_rounding ? Tininess::after_rounding : Tininess::before_rounding;
      const bool fits_other = fits(open.as<Kind>().expect(other, operands...).flags);
      if (fits_other && declared == Tininess::any) return;
      fault = wrong_flags_text(flags, expected.flags);
      if (fits_other) fault += fmt::format(", as with tininess={}", name_of(other));
    }
    if (!fault.empty()) last_error() = open.name + ": " + fault;
  });
  return has_run && fault.empty() ? "" : last_error().c_str();
}

}  // namespace
}  // namespace fpconform::testbench

using namespace fpconform::testbench;

fpconform_instruction fpconform_open(const char* name, const char* settings) {
  OpenInstruction* open = nullptr;
  attempt([&] {
    // Multiprecision, which fills the tables, may use the x87.
    const fpconform::DefaultFloatEnvironment environment;
    open = new OpenInstruction(name == nullptr ? "" : name, settings == nullptr ? "" : settings);
  });
  return open;
}

void fpconform_close(fpconform_instruction instruction) { delete static_cast<OpenInstruction*>(instruction); }

const char* fpconform_error() { return last_error().c_str(); }

uint32_t fpconform_terms(fpconform_instruction instruction) {
  int terms = 0;
  attempt([&] {
    if (const auto* const dot = std::get_if<DotProduct>(&opened(instruction).instruction))
      terms = dot->terms();
  });
  return static_cast<uint32_t>(terms);
}

uint32_t fpconform_operand_bits(fpconform_instruction instruction, uint32_t operand) {
  std::vector<int> bits;
  attempt([&] {
    bits = std::visit([](const auto& each) { return each.operand_bits(); }, opened(instruction).instruction);
  });
  return operand < bits.size() ? static_cast<uint32_t>(bits[operand]) : 0;
}

uint32_t fpconform_convert(fpconform_instruction instruction, uint32_t x, uint32_t random, uint32_t* flags) {
  return right_result<Conversion>(instruction, flags, x, random);
}

uint32_t fpconform_elementwise(fpconform_instruction instruction, uint32_t a, uint32_t b, uint32_t c,
                               uint32_t* flags) {
  return right_result<Elementwise>(instruction, flags, a, b, c);
}

uint32_t fpconform_dot(fpconform_instruction instruction, const void* a, const void* b, uint32_t c,
                       uint32_t* flags) {
  return fpconform_scaled_dot(instruction, a, b, c, nullptr, nullptr, flags);
}

uint32_t fpconform_scaled_dot(fpconform_instruction instruction, const void* a, const void* b, uint32_t c,
                              const void* scale_a, const void* scale_b, uint32_t* flags) {
  return right_result<DotProduct>(instruction, flags, a, b, c, scale_a, scale_b);
}

const char* fpconform_check_convert(fpconform_instruction instruction, uint32_t x, uint32_t random,
                                    uint32_t result, uint32_t flags) {
  return check_result<Conversion>(instruction, result, flags, x, random);
}

const char* fpconform_check_elementwise(fpconform_instruction instruction, uint32_t a, uint32_t b, uint32_t c,
                                        uint32_t result, uint32_t flags) {
  return check_result<Elementwise>(instruction, result, flags, a, b, c);
}

const char* fpconform_check_dot(fpconform_instruction instruction, const void* a, const void* b, uint32_t c,
                                uint32_t result, uint32_t flags) {
  return fpconform_check_scaled_dot(instruction, a, b, c, nullptr, nullptr, result, flags);
}

const char* fpconform_check_scaled_dot(fpconform_instruction instruction, const void* a, const void* b,
                                       uint32_t c, const void* scale_a, const void* scale_b, uint32_t result,
                                       uint32_t flags) {
  return check_result<DotProduct>(instruction, result, flags, a, b, c, scale_a, scale_b);
}
