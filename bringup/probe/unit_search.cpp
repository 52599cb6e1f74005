#include "bringup/probe/unit_search.h"

#include <cmath>

#include "references/matmul/model.h"

namespace fpconform {
namespace {

// Work is counted in K positions of the model, and each sum costs some more.
constexpr int64_t kMostSearchWork = 1'000'000'000;
constexpr int64_t kWorkOfSum = 60;

template <class Choice>
std::array<Choice, kNames<Choice>.size()> every() {
  std::array<Choice, kNames<Choice>.size()> all{};
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Choice>(i);
  return all;
}

// Replaces each unit by one for each value of a parameter.
template <class Field, class Values>
void vary(std::vector<Accumulator>& units, Field Accumulator::* field, const Values& values) {
  std::vector<Accumulator> varied;
  varied.reserve(units.size() * values.size());
  for (const Accumulator& unit : units) {
    for (const Field value : values) varied.emplace_back(unit).*field = value;
  }
  units = std::move(varied);
}

bool gives(const Accumulator& unit, const MeasuredSum& sum, UnitEvents* events = nullptr) {
  const MatmulTerms& terms = sum.launch->terms;
  const MatmulModel model(terms, unit);
  const double got = sum.launch->sample.outputs.front().tensor.value(terms.index(sum.row, sum.column));
  const double due = decode(*terms.encoding().format,
                            rounded_code(model.output(sum.row, sum.column, events), terms.encoding()));
  if (got != due) return std::isnan(got) && std::isnan(due);
  return unit.zero == ZeroOfSum::any || !model.is_one_chain() || std::signbit(got) == std::signbit(due);
}

// Returns true unless the sum refutes the unit whatever its later stages choose.
bool may_give(const Accumulator& unit, const MeasuredSum& sum) {
  UnitEvents events;
  if (gives(unit, sum, &events)) return true;
  std::vector<Accumulator> variants{unit};
  // A step of zeros costs the running sum bits if the unit aligns to fewer than that has. Whether such a step
  // follows in the zeros that pad a sum is not known yet.
  const int64_t depth = sum.launch->depth;
  if (unit.exact_bits() < unit.step_bits() && unit.promote_every == 0 && sum.launch->terms.depth() > depth)
    vary(variants, &Accumulator::promote_every, std::array<int64_t, 2>{0, round_up(depth, unit.terms)});
  if (events.has(Corner::subnormal_operand) || events.has(Corner::subnormal_result))
    vary(variants, &Accumulator::subnormals, every<Subnormals>());
  if (events.has(Corner::overflow)) vary(variants, &Accumulator::overflow, every<StepOverflow>());
  // The first is the unit itself.
  return std::any_of(variants.begin() + 1, variants.end(),
                     [&](const Accumulator& each) { return gives(each, sum); });
}

// Returns the units of these alignment bits, before anything is known of their steps.
std::vector<Accumulator> roots_with(int alignment_bits) {
  std::vector<Accumulator> units;
  for (const Format* format : {&kF32, &kF16, &kBf16}) {
    for (int bits = format->fraction_bits; bits >= kLeastAccumulatorBits; --bits)
      units.push_back({.alignment_bits = alignment_bits, .result_bits = bits, .format = format});
  }
  vary(units, &Accumulator::rounding, every<StepRounding>());
  if (alignment_bits == 0) {
    vary(units, &Accumulator::addend, std::array{Addend::with_products, Addend::after_rounding});
  } else {
    vary(units, &Accumulator::addend, every<Addend>());
    vary(units, &Accumulator::shifted_out, every<ShiftedOut>());
  }
  return units;
}

// A unit whose step is as long as the sums so far may have a longer one, and one that has not been promoted
// may be now.
std::vector<Accumulator> with_longer_steps(const Accumulator& unit, int64_t known, int64_t depth) {
  if (unit.promote_every != 0) return {unit};
  std::vector<Accumulator> units;
  for (int64_t terms = unit.terms; terms <= (unit.terms == known ? depth : unit.terms); ++terms) {
    Accumulator longer = unit;
    longer.terms = static_cast<int>(terms);
    units.push_back(longer);
    for (longer.promote_every = round_up(std::max<int64_t>(known, 2), terms); longer.promote_every < depth;
         longer.promote_every += terms)
      units.push_back(longer);
  }
  return units;
}

}  // namespace

bool gives_all(const Accumulator& unit, const MeasuredSums& sums) {
  return std::ranges::all_of(sums, [&](const MeasuredSum& sum) { return gives(unit, sum); });
}

UnitSearch::UnitSearch(const std::vector<int64_t>& depths) {
  for (const int64_t depth : depths) stages_.push_back({Settles::steps, depth});
  stages_.insert(stages_.begin() + 1, {Settles::c, depths.front()});
  stages_.push_back({Settles::range, depths.back()});
}

void UnitSearch::add(const MeasuredSums& sums, From from) {
  for (const MeasuredSum& sum : sums) {
    const SumLaunch& launch = *sum.launch;
    const Tensor* const scales = launch.sample.problem.find_input("scale_a");
    const bool has_byte_scales = scales != nullptr && scales->format().bytes() == 1;
    has_block_scales_ = has_block_scales_ || has_byte_scales;
    stages_.back().sums.push_back(sum);
    if (from == From::another_family) continue;
    const auto first = stages_.begin() + (launch.has_c() ? 1 : 0);
    // The last stage of steps also takes the sums that are longer than its depth.
    std::find_if(first, stages_.end() - 2, [&](const Stage& each) {
      return each.depth >= launch.depth;
    })->sums.push_back(sum);
  }
}

std::vector<Accumulator> UnitSearch::refinements(const Accumulator& unit, size_t stage) const {
  if (stages_[stage].settles == Settles::steps)
    return with_longer_steps(unit, stage == 0 ? 1 : stages_[stage - 1].depth, stages_[stage].depth);
  std::vector<Accumulator> units{unit};
  if (has_block_scales_) vary(units, &Accumulator::scales, every<UnitScales>());
  vary(units, &Accumulator::c, every<CEnters>());
  if (stages_[stage].settles == Settles::c) return units;
  vary(units, &Accumulator::subnormals, every<Subnormals>());
  vary(units, &Accumulator::overflow, every<StepOverflow>());
  vary(units, &Accumulator::zero, std::array{ZeroOfSum::ieee, ZeroOfSum::positive, ZeroOfSum::any});
  return units;
}

bool UnitSearch::passes(const Accumulator& unit, size_t stage, Among among) {
  MeasuredSums& sums = stages_[stage].sums;
  size_t& telling = stages_[stage].telling;
  const auto rest = sums.begin() + static_cast<int64_t>(telling);
  const auto end = among == Among::telling ? rest : sums.end();
  const auto refuting =
      std::find_if(among == Among::telling ? sums.begin() : rest, end, [&](const MeasuredSum& sum) {
        work_ += kWorkOfSum + sum.launch->terms.depth();
        return !(stage + 1 == stages_.size() ? gives(unit, sum) : may_give(unit, sum));
      });
  if (refuting == end) return true;
  if (among == Among::rest) ++telling;
  // A sum that has refuted one unit is likely to refute its neighbours.
  std::rotate(sums.begin(), refuting, refuting + 1);
  return false;
}

void UnitSearch::note_progress(const Accumulator& unit, size_t stage) {
  if (furthest_ && stage <= furthest_stage_) return;
  furthest_ = unit;
  furthest_stage_ = stage;
}

// Searches depth first, and so finds the plainest unit.
std::optional<Accumulator> UnitSearch::find_from(const Accumulator& root) {
  std::vector<std::pair<Accumulator, size_t>> untried;
  const auto refine = [&](const Accumulator& unit, size_t stage) {
    std::vector<Accumulator> units = refinements(unit, stage);
    std::ranges::reverse(units);
    for (Accumulator& each : units) untried.emplace_back(std::move(each), stage);
  };
  refine(root, 0);
  // This holds the unit at each stage so far. The first `proven` have passed all the sums of their stages.
  std::vector<Accumulator> path;
  size_t proven = 0;
  int64_t work_at_proof = work_;
  // A stage is proven at the end, or once the search below it has cost as much as proving it would.
  const auto is_proof_due = [&] {
    if (proven == path.size()) return false;
    const Stage& next = stages_[proven];
    return path.size() == stages_.size() ||
           work_ - work_at_proof > std::ssize(next.sums) * (kWorkOfSum + next.depth);
  };
  while (!untried.empty() && work_ < kMostSearchWork) {
    auto [unit, stage] = std::move(untried.back());
    untried.pop_back();
    path.resize(stage);
    if (proven >= stage) std::tie(proven, work_at_proof) = std::pair(stage, work_);
    if (passes(unit, stage, Among::telling)) {
      path.push_back(std::move(unit));
      if (path.size() < stages_.size()) refine(path.back(), stage + 1);
    }
    while (is_proof_due()) {
      if (!passes(path[proven], proven, Among::rest)) {
        std::erase_if(untried, [&](const auto& each) { return each.second > proven; });
        break;
      }
      note_progress(path[proven], proven);
      if (++proven == stages_.size()) return path.back();
      work_at_proof = work_;
    }
  }
  return std::nullopt;
}

std::optional<Accumulator> UnitSearch::find_among_gpus() {
  const size_t last = stages_.size() - 1;
  for (Accumulator unit : modelled_units()) {
    if (!unit.design.is_of_gpu) continue;
    const int64_t own_interval = unit.promote_every;
    for (const Format* format : {&kF32, &kF16}) {
      unit.hold_sum_in(*format);
      unit.result_bits = unit.step_bits();
      for (const int64_t interval : std::array<int64_t, 7>{own_interval, 128, 16, 32, 64, 256, 512}) {
        unit.promote_every = interval;
        if (has_model(unit) && passes(unit, last, Among::telling) && passes(unit, last, Among::rest))
          return unit;
      }
    }
  }
  return std::nullopt;
}

std::optional<Accumulator> UnitSearch::find() {
  work_ = 0;
  furthest_.reset();
  if (std::optional<Accumulator> unit = find_among_gpus()) return unit;
  // Products that move to f32 one by one are seldom rounded at all, so thousands of such units give the same
  // short sums. They come last, and get little of the work.
  for (const int promote_every : {0, 1}) {
    if (promote_every == 1) work_ = kMostSearchWork - (kMostSearchWork / 8);
    int& bits = least_alignment_bits_[promote_every];
    for (; bits <= kMostAlignmentBits && work_ < kMostSearchWork;
         bits = std::max(bits + 1, kLeastAccumulatorBits)) {
      for (Accumulator root : roots_with(bits)) {
        root.promote_every = promote_every;
        if (std::optional<Accumulator> unit = find_from(root)) return unit;
      }
    }
  }
  return std::nullopt;
}

}  // namespace fpconform
