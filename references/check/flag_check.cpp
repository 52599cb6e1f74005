#include "references/check/flag_check.h"

#include <fmt/format.h>

#include <cmath>

#include "framework/float_environment.h"
#include "framework/keys/conversion.h"
#include "framework/parallel.h"

namespace fpconform {
namespace {

// The results that have one kind of wrong flags.
struct FlagTally {
  int64_t count = 0;
  int64_t first = 0;
  ExpectedFlags due_at_first;

  void add(const FlagTally& later) {
    if (count == 0) *this = {0, later.first, later.due_at_first};
    count += later.count;
  }
};

constexpr std::array kFlagSymptoms{Symptom::inexact_flag, Symptom::underflow_flag, Symptom::overflow_flag,
                                   Symptom::divide_by_zero_flag, Symptom::invalid_flag};
constexpr size_t kUnderflowBit = std::countr_zero(kUnderflow);

// What is wrong with the flags under one rule of tininess. The arrays have an entry for each flag.
struct FlagErrors {
  std::array<FlagTally, kFlagSymptoms.size()> missing;
  std::array<FlagTally, kFlagSymptoms.size()> spurious;
  FlagTally malformed;  // bits above the five are set
  FlagTally unwritten;
  int64_t missing_at_least_normal = 0;  // results that lack the underflow flag and are the least normal value

  int64_t of_underflow() const { return missing[kUnderflowBit].count + spurious[kUnderflowBit].count; }

  void add(const FlagErrors& later) {
    for (size_t bit = 0; bit < missing.size(); ++bit) {
      missing[bit].add(later.missing[bit]);
      spurious[bit].add(later.spurious[bit]);
    }
    malformed.add(later.malformed);
    unwritten.add(later.unwritten);
    missing_at_least_normal += later.missing_at_least_normal;
  }
};

class FlagCheck {
 public:
  FlagCheck(const Outputs& outputs, Verdict& verdict)
      : out_(output(outputs, "out").tensor), flags_(output(outputs, "flags")), verdict_(verdict) {}

  FlagErrors errors_under(const FlagRule& rule) const {
    constexpr int64_t kPerTask = 1 << 16;
    std::vector<FlagErrors> of_tasks(static_cast<size_t>(ceil_div(out_.size(), kPerTask)));
    in_parallel(std::ssize(of_tasks), [&](int64_t task) {
      for (int64_t i = task * kPerTask; i < std::min(out_.size(), (task + 1) * kPerTask); ++i)
        check_one(i, rule(i), of_tasks[task]);
    });
    FlagErrors all;
    for (const FlagErrors& each : of_tasks) all.add(each);
    return all;
  }

  // `example` returns a mismatch that has the exact value and the inputs of one result.
  void report(const FlagErrors& errors, const std::function<Mismatch(int64_t index)>& example) {
    const auto add = [&](const FlagTally& tally, Symptoms symptoms, const std::string& what) {
      if (tally.count == 0) return;
      symptoms.add(Symptom::wrong_flags);
      verdict_.findings[symptoms] += tally.count;
      const Element got = element_of(flags_.tensor, tally.first);
      std::string note = fmt::format("{} in {} of {} results", what, tally.count, out_.size());
      if (got.code <= kAllFlags && flags_.is_written(tally.first)) {
        note += fmt::format(": {} is {}, where {} is due", got.name, flags_text(static_cast<Flags>(got.code)),
                            flags_text(tally.due_at_first.due));
      }
      verdict_.notes.push_back(note);
      Mismatch& mismatch = verdict_.mismatches.emplace_back(example(tally.first));
      // A modelled unit's "exact" value is its result, which would belie an inexact flag.
      if (mismatch.exact == out_.value(tally.first)) mismatch.exact = kNan;
      mismatch.inputs.push_back(element_of(out_, tally.first));
      mismatch.got = got;
      mismatch.expected = Acceptance::only(tally.due_at_first.due);
      mismatch.symptoms = symptoms;
    };
    add(errors.unwritten, {Symptom::unwritten}, "the flags were never written");
    add(errors.malformed, {}, "bits above the five flags are set");
    for (size_t bit = kFlagSymptoms.size(); bit-- > 0;) {
      const std::string name = flags_text(static_cast<Flags>(1U << bit));
      add(errors.missing[bit], {kFlagSymptoms[bit]}, fmt::format("the {} flag is missing", name));
      add(errors.spurious[bit], {kFlagSymptoms[bit]},
          fmt::format("the {} flag is raised without cause", name));
    }
  }

 private:
  void check_one(int64_t i, const ExpectedFlags& due, FlagErrors& errors) const {
    const auto got = static_cast<Flags>(flags_.tensor.code(i));
    const FlagTally here{1, i, due};
    if (!flags_.is_written(i)) return errors.unwritten.add(here);
    if (got > kAllFlags) return errors.malformed.add(here);
    const unsigned wrong = due.wrong_in(got);
    // The flags of a wrong value say nothing new.
    if (wrong == 0 || (verdict_.first_wrong_tensor && verdict_.first_wrong_tensor->is_wrong[i])) return;
    for (size_t bit = 0; bit < kFlagSymptoms.size(); ++bit) {
      if (((wrong >> bit) & 1) != 0)
        (((got >> bit) & 1) != 0 ? errors.spurious : errors.missing)[bit].add(here);
    }
    if ((wrong & due.due & kUnderflow) != 0 &&
        std::fabs(out_.value(i)) == power_of_two(out_.format().min_exponent()))
      ++errors.missing_at_least_normal;
  }

  const Tensor& out_;
  const Output& flags_;
  Verdict& verdict_;
};

Mismatch example_of(const OutputReference& out, int64_t index) {
  const int64_t row = index / out.columns;
  const Region region{{row % out.rows}, {index % out.columns}};
  return {
      .exact = out.expect(row / out.rows, region, {.every_set = true, .is_glance = true})->expect(0, 0).exact,
      .inputs = out.describe ? out.describe(index) : std::vector<Element>()};
}

}  // namespace

void check_flags(const FlagReference& flags, MakeReference* values, const Problem& problem,
                 const Outputs& outputs, const Declaration& declaration, Verdict& verdict) {
  if (!flags.under) {
    if (verdict.why_weak.empty()) verdict.why_weak = "the flags were not judged, since " + flags.why_none;
    return;
  }
  const DefaultFloatEnvironment environment;
  const Tininess declared = declaration.conversion->tininess;
  const bool is_before = declared == Tininess::before_rounding;
  const Tininess other = is_before ? Tininess::after_rounding : Tininess::before_rounding;
  FlagCheck check(outputs, verdict);
  FlagErrors errors = check.errors_under(flags.under(is_before ? declared : Tininess::after_rounding));
  std::string hint;
  if (errors.of_underflow() > 0) {
    const FlagErrors of_other = check.errors_under(flags.under(other));
    if (declared == Tininess::any && of_other.of_underflow() < errors.of_underflow()) errors = of_other;
    if (of_other.of_underflow() == 0 && declared != Tininess::any) {
      hint = fmt::format("tininess is declared as {}, and these underflow flags are right for tininess={}",
                         name_of(declared), name_of(other));
    } else if (errors.of_underflow() > 0 && errors.of_underflow() == errors.missing_at_least_normal) {
      hint =
          "each of those was rounded up to the least normal value, as if tininess were read off the result. "
          "Neither rule allows that: after rounding means to the full precision, with an unbounded exponent";
    }
  }
  check.report(errors, [&](int64_t index) {
    const Reference reference = values(problem, outputs, declaration);
    return example_of(reference.way(0).outputs.front(), index);
  });
  if (!hint.empty()) verdict.notes.push_back(hint);
}

}  // namespace fpconform
