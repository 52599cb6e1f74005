// What a probe asks of a matmul: which unit gives its bits, and whether that is the declared one.

#include <fmt/format.h>

#include <set>

#include "bringup/probe/unit_search.h"
#include "diagnosis/unit_parameters.h"
#include "framework/lists.h"
#include "operations/operation.h"
#include "references/units/unit.h"

namespace fpconform {
namespace {

constexpr int64_t kLongestProbedSum = kMostTermsOfStep;

struct OtherFamily {
  const SumBench* bench;
  MeasuredSums sums;
};

// Measures sums until a unit gives all of them, and then some more that were aimed at that very unit.
class UnitProbe {
 public:
  explicit UnitProbe(std::span<SumBench> benches) : search_(measure_by_depth(benches.front())) {
    unit_ = confirmed(search_, benches.front(), UnitSearch::From::this_family);
    for (size_t i = 1; unit_ && i < benches.size(); ++i) extend_to(benches[i], *unit_);
    if (unit_) leave_unseen_zero_open(*unit_);
  }

  const std::optional<Accumulator>& unit() const { return unit_; }
  const UnitSearch& search() const { return search_; }
  // Returns the other families that the unit gives too.
  const std::vector<OtherFamily>& others() const { return others_; }
  int64_t longest() const { return longest_; }
  size_t fresh_sums() const { return fresh_sums_; }

 private:
  UnitSearch measure_by_depth(SumBench& bench) {
    // Long sums only have to show where steps and chains end.
    constexpr std::array kOfLongSums{SumKind::dense, SumKind::dense, SumKind::shifts, SumKind::cancellation};
    constexpr int64_t kLongestShortSum = 8;
    std::vector<int64_t> depths;
    MeasuredSums all;
    for (int64_t depth = 2; depth <= kLongestProbedSum; depth *= 2) {
      const MeasuredSums sums = depth <= kLongestShortSum ? bench.measure(kSumKinds, {}, depth, 3)
                                                          : bench.measure(kOfLongSums, {}, depth, 1);
      if (sums.empty() && !depths.empty()) break;
      depths.push_back(longest_ = depth);
      all.insert(all.end(), sums.begin(), sums.end());
    }
    UnitSearch search(depths);
    search.add(all);
    return search;
  }

  MeasuredSums aimed_at(const Accumulator& unit, SumBench& bench) const {
    // A GPU's unit has no parameter left that a rare sum would have to settle.
    const int launches = unit.design.is_of_gpu ? 2 : 24;
    const StepFit step = step_fit_of(unit);
    MeasuredSums sums;
    for (const int64_t depth : std::set<int64_t>{std::min<int64_t>(step.terms, longest_),
                                                 std::min<int64_t>(std::max(3 * step.terms, 4), longest_)}) {
      const MeasuredSums more = bench.measure(kSumKinds, step, depth, launches);
      sums.insert(sums.end(), more.begin(), more.end());
    }
    // Elements of little range need a long sum to reach the ends of the running sum's.
    if (longest_ == kLongestProbedSum && !unit.design.is_of_gpu) {
      const MeasuredSums more = bench.measure(std::array{SumKind::dense}, step, kDepthOfLongSum, 6);
      sums.insert(sums.end(), more.begin(), more.end());
    }
    return sums;
  }

  // Returns a unit that has given the bits of sums which had no part in finding it.
  std::optional<Accumulator> confirmed(UnitSearch& search, SumBench& bench, UnitSearch::From from) {
    constexpr int kMostClaims = 8;
    for (int claim = 0; claim < kMostClaims; ++claim) {
      std::optional<Accumulator> unit = search.find();
      if (!unit) break;
      const MeasuredSums fresh = aimed_at(*unit, bench);
      search.add(fresh, from);
      if (fresh.empty() || !gives_all(*unit, fresh)) continue;
      if (from == UnitSearch::From::this_family) fresh_sums_ = fresh.size();
      return unit;
    }
    return std::nullopt;
  }

  // Other formats may show what the first family left open, or may meet another unit.
  void extend_to(SumBench& bench, Accumulator& known) {
    OtherFamily other{&bench, aimed_at(known, bench)};
    if (other.sums.empty()) return;
    UnitSearch wider = search_;
    wider.add(other.sums, UnitSearch::From::another_family);
    const std::optional<Accumulator> unit =
        gives_all(known, other.sums) ? known : confirmed(wider, bench, UnitSearch::From::another_family);
    if (!unit) return;
    known = *unit;
    search_ = std::move(wider);
    others_.push_back(std::move(other));
  }

  // A scale, or an addition in f32, hides the sign of the unit's zeros.
  void leave_unseen_zero_open(Accumulator& unit) const {
    Accumulator other = unit;
    other.zero = unit.zero == ZeroOfSum::ieee ? ZeroOfSum::positive : ZeroOfSum::ieee;
    if (gives_all(other, search_.sums())) unit.zero = ZeroOfSum::any;
  }

  int64_t longest_ = 0;
  size_t fresh_sums_ = 0;
  UnitSearch search_;
  std::optional<Accumulator> unit_;
  std::vector<OtherFamily> others_;
};

std::string name_with_interval(const Accumulator& unit) {
  const bool is_as_named = unit.promote_every == parse_accumulator(unit.name).promote_every;
  return is_as_named ? unit.name : fmt::format("{}:{}", unit.name, unit.promote_every);
}

// A GPU's unit that nobody has asked for stands for any that is as exact, such as that of a later chip.
bool is_only_a_bound(const Declaration& declared) {
  return declared.accumulator->design.is_of_gpu && declared.sums != SumCheck::bit_exact &&
         std::ranges::none_of(declared.users_keys,
                              [](const auto& entry) { return entry.first.starts_with("accumulator."); });
}

bool are_within_bound(Declaration declaration, const MeasuredSums& sums) {
  declaration.sums = SumCheck::worst_case;
  std::set<const SumLaunch*> judged;
  return std::ranges::none_of(sums, [&](const MeasuredSum& sum) {
    const Sample& sample = sum.launch->sample;
    return judged.insert(sum.launch.get()).second &&
           judge(sample.problem, sample.outputs, declaration).failed();
  });
}

// Unless the very bits are demanded, a kernel may add c first or last.
bool leaves_c_open(const Declaration& declared) {
  return declared.sums != SumCheck::bit_exact &&
         !contains(texts_of(declared.users_keys, &Properties::value_type::first), "accumulator.c");
}

bool are_as_declared(const Declaration& declared, const MeasuredSums& sums) {
  return gives_all(*declared.accumulator, sums) ||
         (leaves_c_open(declared) &&
          gives_all(with_parameter(*declared.accumulator, "accumulator.c", "last"), sums)) ||
         (is_only_a_bound(declared) && are_within_bound(declared, sums));
}

// A running sum of 16 bits keeps fewer than result_bits says by default.
Accumulator with_real_bits(Accumulator unit) {
  unit.result_bits = unit.step_bits();
  return unit;
}

Agreement agreement_if(bool agrees) { return agrees ? Agreement::agrees : Agreement::differs; }

std::string declared_unit_text(const Declaration& declared) {
  const Accumulator& unit = *declared.accumulator;
  const std::string name = name_with_interval(unit);
  if (is_only_a_bound(declared)) return name + ", or a more exact one";
  Accumulator named = parse_accumulator(name);
  named.weights = unit.weights;
  return named == unit ? name : "the parameters below";
}

// Names the other values of a key that give the same bits, since these formats or this kernel cannot show it.
std::string with_equivalents(const Accumulator& unit, const UnitParameter& parameter,
                             const MeasuredSums& sums) {
  // More sums would hardly tell apart what these do not, and each value is tried on all of them.
  constexpr size_t kMostTried = 3000;
  std::string own = value_of_parameter(unit, parameter.key);
  if (parameter.key == "accumulator.zero" || parameter.key == "accumulator.result_bits") return own;
  const MeasuredSums some(sums.begin(),
                          sums.begin() + static_cast<int64_t>(std::min(sums.size(), kMostTried)));
  std::vector<std::string> others;
  for (const std::string& value : parameter.values) {
    if (value == own) continue;
    const Accumulator other = with_parameter(unit, parameter.key, value);
    // Only the first of many is worth the whole check, since the later ones lie further on the same side.
    if (gives_all(other, some) && (!others.empty() || gives_all(other, sums))) others.push_back(value);
  }
  if (others.empty()) return own;
  if (others.size() + 1 == parameter.values.size()) return "any: it cannot matter here";
  return fmt::format("{} (or {})", own,
                     others.size() > 3 ? others.front() + " to " + others.back() : join(others, ", "));
}

void declare(const Accumulator& unit, ProbeReport& report) {
  report.declaration.emplace_back("accumulator.name",
                                  unit.design.is_of_gpu ? name_with_interval(unit) : unit.name);
  const Accumulator named = parse_accumulator(name_with_interval(unit));
  for (const UnitParameter& parameter : parameters_of(unit)) {
    const std::string value = value_of_parameter(unit, parameter.key);
    if (!unit.design.is_of_gpu || value != value_of_parameter(named, parameter.key))
      report.declaration.emplace_back(parameter.key, value);
  }
}

void report_unit(const UnitProbe& probe, const Accumulator& unit, const Declaration& declared,
                 ProbeReport& report) {
  const MeasuredSums& sums = probe.search().sums();
  std::string name = unit.design.is_of_gpu ? name_with_interval(unit) : "the parameters below";
  for (const Accumulator& known : known_accumulators()) {
    if (!unit.design.is_of_gpu && !known.design.is_of_gpu && gives_all(known, sums)) name = known.name;
  }
  const Accumulator effective = with_real_bits(*declared.accumulator);
  const bool is_as_declared = are_as_declared(declared, sums);
  report.rows.push_back({"unit", fmt::format("{}, bit for bit on {} fresh sums", name, probe.fresh_sums()),
                         declared_unit_text(declared), agreement_if(is_as_declared)});
  for (const UnitParameter& parameter : parameters_of(unit)) {
    const bool is_open = parameter.key == "accumulator.c" && leaves_c_open(declared);
    const std::string due = is_open ? "any" : value_of_parameter(effective, parameter.key);
    // The model of a GPU's unit comes with its name, and its parameters are not measured one by one.
    ProbeRow row{parameter.key,
                 unit.design.is_of_gpu ? value_of_parameter(unit, parameter.key)
                                       : with_equivalents(unit, parameter, sums),
                 due, Agreement::agrees};
    const bool is_equal = is_open || value_of_parameter(unit, parameter.key) == due;
    if (!is_as_declared && !is_equal) {
      const Accumulator other = with_real_bits(with_parameter(unit, parameter.key, due));
      row.agreement = agreement_if(value_of_parameter(other, parameter.key) == due && gives_all(other, sums));
    }
    if (parameter.key == "accumulator.zero" && unit.zero == ZeroOfSum::any && is_as_declared && !is_equal)
      row.agreement = Agreement::cannot_tell;
    if (is_as_declared && !is_equal && is_only_a_bound(declared)) row.declared += ", or more exact";
    if (parameter.key == "accumulator.terms" && unit.terms == probe.longest()) row.measured += " or more";
    if (parameter.key == "accumulator.promote_every" && unit.promote_every == 0)
      row.measured = fmt::format("0, in sums of up to {}", probe.longest());
    report.rows.push_back(std::move(row));
  }
  declare(unit, report);
}

// Returns the tightest of some plain units whose bound holds every sum.
std::optional<Accumulator> tightest_bound(const UnitSearch& search) {
  std::vector<Accumulator> units;
  if (std::optional<Accumulator> furthest = search.furthest()) {
    furthest->promote_every = 0;
    units.push_back(*furthest);
  }
  for (const Format* format : {&kF32, &kF16}) {
    for (int bits = format->fraction_bits; bits >= kLeastAccumulatorBits; --bits) {
      for (const int alignment_bits : {0, bits}) {
        for (const StepRounding rounding : {StepRounding::nearest_even, StepRounding::toward_zero})
          units.push_back({.alignment_bits = alignment_bits,
                           .result_bits = bits,
                           .format = format,
                           .rounding = rounding});
      }
    }
  }
  const auto found = std::ranges::find_if(
      units, [&](const Accumulator& unit) { return are_within_bound({unit}, search.sums()); });
  return found == units.end() ? std::nullopt : std::optional(*found);
}

// Without a unit, sums cannot confirm a declaration. But they can refute it.
Agreement agreement_without_unit(const Declaration& declared, const MeasuredSums& sums) {
  const bool is_refuted = declared.sums == SumCheck::bit_exact ? !gives_all(*declared.accumulator, sums)
                                                               : !are_within_bound(declared, sums);
  return is_refuted ? Agreement::differs : Agreement::cannot_tell;
}

// A kernel that reorders K has no unit, but its shortest sums may still show how an addition rounds.
void report_without_unit(const UnitSearch& search, const Declaration& declared, ProbeReport& report) {
  constexpr std::array kKeysOfStep{"accumulator.terms",       "accumulator.alignment_bits",
                                   "accumulator.shifted_out", "accumulator.result_bits",
                                   "accumulator.format",      "accumulator.rounding",
                                   "accumulator.addend"};
  report.rows.push_back({"unit", "cannot tell: none gives these bits with K in order",
                         declared_unit_text(declared), agreement_without_unit(declared, search.sums())});
  if (const std::optional<Accumulator>& unit = search.furthest()) {
    for (const std::string key : kKeysOfStep) {
      report.rows.push_back(
          {key,
           fmt::format("{}, in sums of up to {}", value_of_parameter(*unit, key), search.furthest_depth()),
           value_of_parameter(with_real_bits(*declared.accumulator), key)});
    }
  }
  if (search.sums().empty()) return;
  const std::optional<Accumulator> bound = tightest_bound(search);
  if (!bound) return report.rows.push_back({"bound", "none holds every sum", declared_unit_text(declared)});
  report.rows.push_back({"bound",
                         fmt::format("that of {} bits, {}", bound->exact_bits(), name_of(bound->rounding)),
                         declared_unit_text(declared)});
  report.declaration.emplace_back("accumulator.name", bound->name);
  for (const std::string key : kKeysOfStep)
    report.declaration.emplace_back(key, value_of_parameter(*bound, key));
}

// A family that does not run on the first one's unit is measured by itself.
ProbeRow row_of_other_family(const UnitProbe& first, SumBench& bench) {
  const Declaration& declared = bench.declared();
  ProbeRow row{bench.family(), "the same unit", declared_unit_text(declared)};
  if (const auto same = std::ranges::find(first.others(), &bench, &OtherFamily::bench);
      same != first.others().end()) {
    row.agreement = agreement_if(are_as_declared(declared, same->sums));
    return row;
  }
  const UnitProbe alone({&bench, 1});
  row.measured = alone.unit() ? "another unit: probe it by name" : "cannot tell: no unit gives these bits";
  row.agreement = alone.unit() ? agreement_if(are_as_declared(declared, alone.search().sums()))
                               : agreement_without_unit(declared, alone.search().sums());
  return row;
}

}  // namespace

void probe_sums(const Prober& prober, ProbeReport& report) {
  std::vector<SumBench> benches = SumBench::find(prober);
  if (benches.empty()) return report.leave_out("unit", "it takes no matmul of floats to 16 bits or more");
  const SumBench& bench = benches.front();
  const UnitProbe probe(benches);
  const size_t first_row = report.rows.size();
  if (const std::optional<Accumulator>& unit = probe.unit()) {
    report_unit(probe, *unit, bench.declared(), report);
  } else {
    report_without_unit(probe.search(), bench.declared(), report);
  }
  report.rows[first_row].question = "unit of " + bench.family();
  for (SumBench& other : std::span(benches).subspan(1))
    report.rows.push_back(row_of_other_family(probe, other));
  if (bench.takes_c() == SumBench::TakesC::ignores)
    report.rows.push_back({"c", "taken, and not added", "added", Agreement::differs});
}

}  // namespace fpconform
