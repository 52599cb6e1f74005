// Measures an accumulator with sums of a few powers of two. Each experiment is one row of A and one of B, and
// its result lies on the output's diagonal.

#include <fmt/format.h>

#include <cmath>

#include <numeric>
#include "bringup/probe/probe.h"
#include "cases/values.h"
#include "engine/run/selection.h"
#include "framework/accumulator.h"
#include "references/matmul/model.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

constexpr int64_t kRows = 64;
constexpr int64_t kDepth = 1024;
// E4M3 products reach from 2^-18 to 2^14 in both families. Only the large term must be normal.
constexpr int kLarge = 14;
constexpr int kDeepest = 30;

struct Term {
  int64_t k;
  int exponent;
  double sign = 1;
};
using Experiment = std::vector<Term>;

class Bench {
 public:
  // Takes the first setup that runs: an f32 result shows more, and scales along K would end chains.
  static std::optional<Bench> find(const Prober& prober) {
    Fit fit{.shapes = prober.backend().limits.shapes};
    fit.shapes = {std::lcm(fit.shapes.m, kRows), std::lcm(fit.shapes.n, kRows),
                  std::lcm(fit.shapes.k, kDepth), fit.shapes.alignment};
    const std::vector<Case> cases = candidates_for({"matmul/e4m3*"}, fit, Tier::smoke);
    for (const char* out : {"f32", "bf16"}) {
      for (const Case& test : cases) {
        const bool fits = matches(fmt::format("matmul/e4m3-e4m3-{}/*/neutral/*", out), test.id) ||
                          matches(fmt::format("matmul/e4m3fnuz-e4m3fnuz-{}/*/neutral/*", out), test.id);
        if (fits && takes(prober.backend(), test.id) && prober.launch(test.id, test.problem(1, 0)))
          return Bench(prober, test.id, test.problem(1, 0));
      }
    }
    return std::nullopt;
  }

  bool has_f32_output() const { return blank_.outputs.front().format == &kF32; }
  std::string setup() const { return id_.substr(0, id_.find("/neutral")); }

  std::vector<double> results(const std::vector<Experiment>& experiments) const {
    std::vector<double> values;
    for (size_t first = 0; first < experiments.size(); first += kRows) {
      Problem problem = blank_;
      const auto count = static_cast<int64_t>(std::min<size_t>(kRows, experiments.size() - first));
      for (int64_t row = 0; row < count; ++row) {
        for (const Term& term : experiments[first + static_cast<size_t>(row)]) {
          const int64_t at = (row * problem.input("a").spec().columns()) + term.k;
          store(problem.input("a"), at, term.sign * power_of_two(term.exponent / 2));
          store(problem.input("b"), at, power_of_two(term.exponent - (term.exponent / 2)));
        }
      }
      const Tensor out = launch(problem);
      for (int64_t row = 0; row < count; ++row)
        values.push_back(out.value((row * out.spec().columns()) + row));
    }
    return values;
  }

  // The models that give the kernel's very bits on codes of every size and sign.
  std::vector<std::string> matching_units(int64_t promote_every) const {
    Problem problem = blank_;
    Random random(1, "probe", 0);
    for (const char* name : {"a", "b"}) {
      Tensor& tensor = problem.input(name);
      for (int64_t i = 0; i < tensor.size(); ++i)
        tensor.set_code(i, random_finite_code(tensor.format(), random));
    }
    const Tensor out = launch(problem);
    std::vector<std::string> names;
    for (const Accumulator& unit : modelled_units()) {
      if (unit.design.engine == Engine::nvidia_fp4) continue;  // the bench has FP8 operands
      Declaration declaration{parse_accumulator(unit.name)};
      const bool promoted = promote_every != 0 && promote_every != declaration.accumulator->promote_every;
      for (const int64_t interval : promoted
                                        ? std::vector{promote_every}
                                        : std::vector<int64_t>{declaration.accumulator->promote_every, 128}) {
        declaration.accumulator->promote_every = interval;
        if (!has_bits_of(problem, out, declaration)) continue;
        const bool as_named = interval == parse_accumulator(unit.name).promote_every;
        names.push_back(as_named ? std::string(unit.name) : fmt::format("{}:{}", unit.name, interval));
        break;
      }
    }
    return names;
  }

 private:
  Bench(const Prober& prober, std::string id, Problem problem)
      : prober_(prober), id_(std::move(id)), blank_(std::move(problem)) {
    for (const char* name : {"a", "b"}) std::ranges::fill(blank_.input(name).bytes(), std::byte{0});
  }

  static bool has_bits_of(const Problem& problem, const Tensor& out, const Declaration& declaration) {
    const MatmulTerms terms(problem, 0, declaration);
    const MatmulModel model(terms, *declaration.accumulator);
    for (int64_t i = 0; i < kRows * kRows; ++i) {
      if (out.code(terms.index(i / kRows, i % kRows)) !=
          rounded_code(model.output(i / kRows, i % kRows), terms.encoding()))
        return false;
    }
    return true;
  }

  Tensor launch(const Problem& problem) const {
    std::optional<Outputs> outputs = prober_.launch(id_, problem);
    if (!outputs) throw std::runtime_error("the backend declined a problem of a shape that it had taken");
    return std::move(outputs->front().tensor);
  }

  const Prober& prober_;
  std::string id_;
  Problem blank_;
};

// The greatest j for which a term 2^-j below the largest still counts, and all above it. `with` adds it to an
// experiment.
template <class With>
int bits_kept(const Bench& bench, double rest, With with) {
  std::vector<Experiment> experiments;
  for (int j = 1; j <= kDeepest; ++j) experiments.push_back(with(kLarge - j));
  const std::vector<double> sums = bench.results(experiments);
  int kept = 0;
  while (kept < kDeepest && sums[static_cast<size_t>(kept)] == rest + power_of_two(kLarge - kept - 1)) ++kept;
  return kept;
}

Experiment beside_cancelling_pair(int64_t k, int exponent) {
  return {{0, kLarge}, {1, kLarge, -1}, {k, exponent}};
}

// A fused step loses a small term even beside two large ones that cancel. Sets terms and alignment_bits.
void measure_step(const Bench& bench, Accumulator& found) {
  constexpr int64_t kFarthest = 2 + 128;
  int alignment = kDeepest;
  for (const int64_t k : {2, 4})
    alignment = std::min(
        alignment, bits_kept(bench, 0, [&](int exponent) { return beside_cancelling_pair(k, exponent); }));
  if (alignment == kDeepest) return;
  std::vector<Experiment> experiments;
  for (int64_t k = 2; k < kFarthest; ++k)
    experiments.push_back(beside_cancelling_pair(k, kLarge - alignment - 1));
  found.terms = 2 + static_cast<int>(std::ranges::count(bench.results(experiments), 0.0));
  found.alignment_bits = alignment;
}

// Four large terms carry into two more bits, which a result as narrow as the alignment cannot keep.
void measure_result(const Bench& bench, Accumulator& found) {
  const auto after_carry = [](int64_t k, int exponent) {
    return Experiment{{0, kLarge}, {1, kLarge}, {2, kLarge}, {3, kLarge}, {k, exponent}};
  };
  const double four = power_of_two(kLarge + 2);
  int64_t place = 4;
  found.result_bits = 0;
  for (const int64_t k : {int64_t{4}, std::max<int64_t>(found.terms, 5)}) {
    const int bits = 2 + bits_kept(bench, four, [&](int exponent) { return after_carry(k, exponent); });
    // In the next step, only a unit that is as wide as f32 counts: another may have been promoted by then.
    if (bits <= found.result_bits || (k != 4 && bits < kF32.fraction_bits)) continue;
    found.result_bits = bits;
    place = k;
  }
  // Three quarters of the last place, with each sign.
  std::vector<Experiment> experiments(2, after_carry(place, kLarge + 1 - found.result_bits));
  experiments[0].back().sign = 1.5;
  experiments[1] = experiments[0];
  for (Term& term : experiments[1]) term.sign = -term.sign;
  const std::vector<double> sums = bench.results(experiments);
  constexpr std::array kByDirection{StepRounding::toward_zero, StepRounding::up, StepRounding::down,
                                    StepRounding::nearest_even};
  found.rounding = kByDirection[(sums[0] > four ? 1 : 0) + (sums[1] < -four ? 2 : 0)];
}

// The first K position from which a term that is too small for a chain counts all the same.
int64_t measure_promotion(const Bench& bench, const Accumulator& found) {
  const int lost = found.exact_bits() + 1;
  if (lost > kF32.fraction_bits) return 0;
  std::vector<Experiment> experiments;
  for (int64_t k = 4; k + 1 < kDepth; k += 4)
    experiments.push_back({{0, kLarge}, {k, kLarge - lost}, {kDepth - 1, kLarge, -1}});
  // Without f32 results the large term has to be taken away again, in a later chain.
  for (Experiment& experiment : experiments) experiment.resize(bench.has_f32_output() ? 2 : 3);
  const std::vector<double> sums = bench.results(experiments);
  const auto kept = std::ranges::find(
      sums, (bench.has_f32_output() ? power_of_two(kLarge) : 0) + power_of_two(kLarge - lost));
  return kept == sums.end() ? 0 : 4 * (kept - sums.begin() + 1);
}

}  // namespace

void probe_sums(const Prober& prober, ProbeReport& report) {
  const std::optional<Bench> bench = Bench::find(prober);
  Properties& answers = report.answers;
  if (!bench) {
    answers.emplace_back("accumulator", "not measured: it takes no E4M3 matmul to f32 or bf16");
    return;
  }
  answers.emplace_back("measured on", bench->setup());
  answers.emplace_back("subnormal operands",
                       bench->results({{{0, -16}}}).front() == 0x1p-16 ? "kept" : "flushed");
  Accumulator found;
  measure_step(*bench, found);
  if (bench->has_f32_output()) {
    measure_result(*bench, found);
  } else if (found.aligns()) {
    found.result_bits = std::min(found.alignment_bits, kF32.fraction_bits);
    found.rounding = StepRounding::toward_zero;
  }
  const std::string assumed = bench->has_f32_output() ? "" : " (assumed: only an f32 output shows it)";
  found.promote_every = measure_promotion(*bench, found);
  answers.emplace_back("terms fused", std::to_string(found.terms));
  answers.emplace_back("alignment bits", found.aligns() ? std::to_string(found.alignment_bits)
                                                        : fmt::format("all, as far as {} show", kDeepest));
  answers.emplace_back("result bits", std::to_string(found.result_bits) + assumed);
  answers.emplace_back("sum rounding", std::string(name_of(found.rounding)) + assumed);
  answers.emplace_back("promoted every", found.promote_every != 0
                                             ? std::to_string(found.promote_every)
                                             : fmt::format("no sign of it in {} terms", kDepth));

  const std::vector<std::string> units = bench->matching_units(found.promote_every);
  const bool is_ieee = !found.aligns() && found.result_bits == kF32.fraction_bits &&
                       found.rounding == StepRounding::nearest_even;
  if (!units.empty() || is_ieee) {
    answers.emplace_back("known unit",
                         units.empty()
                             ? "fp32: IEEE additions, in some order"
                             : join(units, " or ") + fmt::format(", bit for bit on {} sums", kRows * kRows));
    report.declaration.emplace_back("accumulator.name", units.empty() ? "fp32" : units.front());
    return;
  }
  answers.emplace_back("known unit", "none gives these bits");
  if (found.exact_bits() < kLeastAccumulatorBits) {
    answers.emplace_back("declaration", "none: these sums are too coarse, or wrong in another way");
    return;
  }
  for (auto& entry : Declaration{found}.entries()) {
    if (entry.first.starts_with("accumulator.") && entry.first != "accumulator.name")
      report.declaration.push_back(std::move(entry));
  }
}

}  // namespace fpconform
