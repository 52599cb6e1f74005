#include "bringup/probe/sum_bench.h"

#include <map>
#include <stdexcept>
#include <tuple>

#include "cases/values.h"
#include "engine/declaring.h"
#include "framework/accumulator.h"

namespace fpconform {
namespace {

constexpr int64_t kSideOfLaunch = 16;

// The two generators of a family that give its problems, without c and with it.
struct FamilyOfSums {
  const Case* without_c = nullptr;
  const Case* with_c = nullptr;
  const Format* a = nullptr;
  const Format* b = nullptr;
  const Format* out = nullptr;
  std::string scaling;

  // A wide output shows more of a sum, and scales end its chains. Nearly every unit takes E4M3.
  auto rank() const {
    const std::array plainest{"unscaled", "tensor", "row", "mx32"};
    const auto of_scaling = std::ranges::find(plainest, scaling) - plainest.begin();
    return std::tuple(a->bits() != 8, of_scaling > 2, -out->fraction_bits, of_scaling, a != b,
                      a->fraction_bits != 3);
  }
  bool is_like(const FamilyOfSums& other) const {
    return a == b && a->bits() == other.a->bits() && out == other.out && scaling == other.scaling;
  }
};

std::vector<FamilyOfSums> families_among(std::span<const Case> cases) {
  std::vector<FamilyOfSums> families;
  std::map<std::string, const Case*> without_c;
  for (const Case& test : cases) {
    const std::string family(test.stem().substr(0, test.stem().rfind('/')));
    if (test.aim.name == "step-ties") without_c.try_emplace(family, &test);
    if (test.aim.name != "step-ties-c" || !without_c.contains(family) ||
        (!families.empty() && families.back().with_c->stem() == test.stem()))
      continue;
    const std::vector<std::string> id = split(test.id, '/');
    const std::vector<std::string> formats = split(id[1], '-');
    families.push_back({without_c.at(family), &test, &parse_format(formats[0]), &parse_format(formats[1]),
                        &parse_format(formats[2]), id[2]});
  }
  std::ranges::stable_sort(families, {}, &FamilyOfSums::rank);
  return families;
}

}  // namespace

SumBench::SumBench(const Prober& prober, const Case& without_c, const Case& with_c)
    : prober_(&prober),
      family_(without_c.stem().substr(0, without_c.stem().rfind('/'))),
      without_c_(without_c.resize),
      with_c_(with_c.resize),
      random_(1, "probe " + family_, 0) {}

std::vector<SumBench> SumBench::find(const Prober& prober) {
  // A plugin for one chip names a few families, and all of those are tried.
  constexpr size_t kMostBenches = 6;
  const std::vector<FamilyOfSums> families = families_among(prober.cases());
  std::vector<SumBench> benches;
  const FamilyOfSums* first = nullptr;
  for (const FamilyOfSums& family : families) {
    if (first != nullptr && families.size() > kMostBenches && !family.is_like(*first)) continue;
    std::optional<SumBench> bench = open(prober, *family.without_c, *family.with_c);
    if (!bench) continue;
    benches.push_back(*std::move(bench));
    if (first == nullptr) first = &family;
    if (benches.size() == kMostBenches) break;
  }
  return benches;
}

std::optional<SumBench> SumBench::open(const Prober& prober, const Case& without_c, const Case& with_c) {
  SumBench bench(prober, without_c, with_c);
  Properties keys;
  // A kernel may refuse depths without having said so beforehand. One that refuses all of these takes none.
  for (const int64_t depth : {1, 2, 4, 8, 16, 32, 64, 128, 256}) {
    const Problem problem = bench.blank(bench.without_c_, depth);
    if (!prober.launch(problem, &keys)) continue;
    bench.least_depth_ = problem.input("a").spec().columns();
    bench.declared_ = with_kernels_keys(prober.backend().declaration, keys).for_problem(problem);

    Problem only_c = bench.blank(bench.with_c_, depth);
    std::ranges::fill(only_c.input("a").bytes(), std::byte{0});
    std::ranges::fill(only_c.input("b").bytes(), std::byte{0});
    store_each(only_c.input("c"), [] { return 1.5; });
    if (const std::optional<Outputs> outputs = prober.launch(only_c))
      bench.takes_c_ = output(*outputs, "out").tensor.value(0) == 0 ? TakesC::ignores : TakesC::yes;
    return bench;
  }
  return std::nullopt;
}

Problem SumBench::blank(const Resize& generator, int64_t depth) const {
  const std::optional<Case> test = generator({kSideOfLaunch, kSideOfLaunch, round_up(depth, least_depth_)});
  if (!test) throw std::logic_error("the sums of a probe are within the limits of a shape");
  return test->problem(1, 0);
}

MeasuredSums SumBench::measure(std::span<const SumKind> kinds, const StepFit& step, int64_t depth,
                               int launches) {
  MeasuredSums sums;
  for (const bool has_c : {false, true}) {
    if (has_c && takes_c_ != TakesC::yes) break;
    const Problem empty = blank(has_c ? with_c_ : without_c_, depth);
    for (int launch = 0; launch < launches * std::ssize(kinds); ++launch) {
      const SumKind kind = kinds[static_cast<size_t>(launch) % kinds.size()];
      Problem problem = empty;
      fill_aimed_sums(problem, kind, step, depth, random_);
      std::optional<Outputs> outputs = prober_->launch(problem);
      if (!outputs) return sums;
      const auto done =
          std::make_shared<const SumLaunch>(Sample{std::move(problem), *std::move(outputs)}, depth);
      const int64_t side = std::min(done->terms.a().rows(), done->terms.b().rows());
      for (int64_t i = 0; i < side; ++i) {
        sums.push_back({done, i, i});
        // A few of the other outputs are sums that nobody has aimed.
        if (kind == SumKind::dense || i % 4 == 0) sums.push_back({done, i, (i + 1) % side});
      }
    }
  }
  return sums;
}

}  // namespace fpconform
