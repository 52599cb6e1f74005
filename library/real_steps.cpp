#include "fpconform/real_steps.h"

#include <cstring>

#include "files/dump.h"
#include "framework/error.h"
#include "library/current_run.h"
#include "library/error_text.h"
#include "references/numerics/rounding.h"

using namespace fpconform;

namespace {

static_assert(sizeof(ReplayedNumber) <= sizeof(fpconform_real) &&
              std::is_trivially_copyable_v<ReplayedNumber>);

thread_local NumberRun* current_run = nullptr;

NumberRun& run_of_thread() {
  if (current_run == nullptr) {
    throw UsageError(
        "a Real computes only inside the reference that ConformsToReference calls, and on that thread");
  }
  return *current_run;
}

ReplayedNumber number_of(const fpconform_real* real) {
  ReplayedNumber number;
  std::memcpy(static_cast<void*>(&number), real, sizeof number);
  return number;
}

std::vector<ReplayedNumber> numbers_of(const fpconform_real* reals, int64_t count) {
  if (count < 0 || (count > 0 && reals == nullptr))
    throw UsageError("the numbers have no data, or a negative count");
  std::vector<ReplayedNumber> numbers;
  numbers.reserve(static_cast<size_t>(count));
  for (const fpconform_real& each : std::span(reals, static_cast<size_t>(count)))
    numbers.push_back(number_of(&each));
  return numbers;
}

void store(const ReplayedNumber& number, fpconform_real* real) { std::memcpy(real, &number, sizeof number); }

const Format& format_named(const char* name) {
  if (name == nullptr) throw UsageError("the format has no name");
  const Format* const format = find_format(name);
  return format != nullptr ? *format : parse_format(dtype_named(name));
}

ReplayedNumber operate(fpconform_real_operator operation, const ReplayedNumber& a, const ReplayedNumber& b) {
  NumberRun& run = run_of_thread();
  switch (operation) {
    case FPCONFORM_REAL_ADD: return run.noted(run.steps().add(a, b, 1), "+", a, &b);
    case FPCONFORM_REAL_SUBTRACT: return run.noted(run.steps().add(a, b, -1), "-", a, &b);
    case FPCONFORM_REAL_MULTIPLY: return run.noted(run.steps().multiply(a, b), "*", a, &b);
    case FPCONFORM_REAL_DIVIDE: return run.noted(run.steps().divide(a, b), "/", a, &b);
    case FPCONFORM_REAL_MAX: return run.noted(run.choices().extreme(a, b, 1), "max", a, &b);
    case FPCONFORM_REAL_MIN: return run.noted(run.choices().extreme(a, b, -1), "min", a, &b);
  }
  throw UsageError("unknown operator");
}

StepKind kind_of(fpconform_real_errors errors) {
  switch (errors) {
    case FPCONFORM_REAL_EXACT: return StepKind::copy;
    case FPCONFORM_REAL_ROOT: return StepKind::root;
    case FPCONFORM_REAL_RELATIVE: return StepKind::function;
    case FPCONFORM_REAL_ABSOLUTE: return StepKind::function_with_floor;
    case FPCONFORM_REAL_THROUGH_ZERO: return StepKind::function_through_zero;
    default: throw UsageError("unknown kind of errors");
  }
}

}  // namespace

CurrentRun::CurrentRun(NumberRun& run) : previous_(std::exchange(current_run, &run)) {}

CurrentRun::~CurrentRun() { current_run = previous_; }

const char* fpconform_real_of(double value, int32_t is_whole, fpconform_real* result) {
  store(ReplayedNumber::plain(value, is_whole != 0), result);
  return nullptr;
}

const char* fpconform_real_read(const fpconform_real* a, double* value) {
  return error_of([&] { *value = run_of_thread().choices().read(number_of(a)); });
}

const char* fpconform_real_operate(fpconform_real_operator operation, const fpconform_real* a,
                                   const fpconform_real* b, fpconform_real* result) {
  return error_of([&] { store(operate(operation, number_of(a), number_of(b)), result); });
}

const char* fpconform_real_apply(const char* name, double (*function)(double, double),
                                 fpconform_real_errors errors, const fpconform_real* a,
                                 const fpconform_real* b, fpconform_real* result) {
  return error_of([&] {
    NumberRun& run = run_of_thread();
    const ReplayedNumber first = number_of(a);
    const ReplayedNumber second = number_of(b);
    if (errors == FPCONFORM_REAL_WHOLE)
      return store(run.noted(run.choices().to_whole(function, first), name, first), result);
    uint32_t tag = 0;
    for (const char letter : std::string_view(name)) tag = (31 * tag) + static_cast<unsigned char>(letter);
    const ReplayedNumber* const other = second.step == 0 && second.exact == 0 ? nullptr : &second;
    store(run.noted(run.steps().apply(function, kind_of(errors), tag, first, second), name, first, other),
          result);
  });
}

const char* fpconform_real_compare(const fpconform_real* a, const fpconform_real* b, double* order) {
  return error_of([&] {
    const std::partial_ordering found = run_of_thread().choices().compare(number_of(a), number_of(b));
    *order = static_cast<int>(std::is_gt(found)) - static_cast<int>(std::is_lt(found));
    if (found == std::partial_ordering::unordered) *order = kNan;
  });
}

const char* fpconform_real_round(fpconform_real_rounding rounding, const char* format,
                                 fpconform_real* value) {
  return error_of([&] {
    NumberRun& run = run_of_thread();
    const ReplayedNumber a = number_of(value);
    store(rounding == FPCONFORM_REAL_CAST
              ? run.noted(run.choices().cast(a, format_named(format)), "cast", a)
              : run.noted(run.steps().may_round(a, format_named(format)), "may_round", a),
          value);
  });
}

const char* fpconform_round_plain(fpconform_real_rounding rounding, const char* format, double* value) {
  return error_of([&] {
    const Format& to = format_named(format);
    if (rounding != FPCONFORM_REAL_CAST) check_optional_rounding(to);
    *value = rounding == FPCONFORM_REAL_CAST ? cast_plain(*value, to) : round_to(*value, to);
  });
}

const char* fpconform_real_dot(const fpconform_real_operand* a, const fpconform_real_operand* b,
                               fpconform_real* result) {
  return error_of([&] {
    NumberRun& run = run_of_thread();
    const std::vector<ReplayedNumber> left = numbers_of(a->values, a->count);
    const std::vector<ReplayedNumber> right = numbers_of(b->values, b->count);
    const ReplayedNumber sum = run.steps().dot(left, format_named(a->format), right, format_named(b->format));
    store(left.empty() ? sum : run.noted(sum, "dot", left.back(), &right.back(), a->count), result);
  });
}

const char* fpconform_real_output(const fpconform_real* values, int64_t count) {
  return error_of([&] { run_of_thread().add_output(numbers_of(values, count)); });
}
