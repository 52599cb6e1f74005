#include "references/matmul.h"

#include <fmt/format.h>

#include <stdexcept>

#include "references/matmul_definition.h"
#include "references/matmul_enclosure.h"
#include "references/matmul_model.h"

namespace fpconform {
namespace {

// The promotion interval of cuBLASLt's FP8 matmul without fast accumulation.
constexpr int kUsualPromotion = 128;

// Some BLAS builds compute wrong results on some processors, and a verdict must not rest on that.
void spot_check(const MatmulTerms& terms, MatmulEnclosure& enclosure) {
  const int64_t i = terms.a().rows() - 1;
  const int64_t j = terms.b().rows() / 2;
  const std::optional<Expectation> fast = enclosure.expect(i, j);
  if (fast && fast->set != define_matmul_output(terms, i, j).set) {
    throw std::logic_error(
        "the float64 matmul reference disagrees with the multiprecision one: check the BLAS");
  }
}

enum class Stop : uint8_t { never, at_first_wrong };

void hold_to_model(const Problem& problem, const MatmulTerms& terms, const Declaration& declaration,
                   OutputCheck& check) {
  const MatmulModel model(problem, terms, declaration.accumulator);
  for (int64_t i = 0; i < terms.a().rows(); ++i) {
    for (int64_t j = 0; j < terms.b().rows(); ++j) {
      const double value = model.output(i, j);
      check(terms.index(i, j),
            {accept_rounded(value, terms.encoding(), declaration).with_either_zero(*terms.encoding().format),
             value},
            [&] { return terms.describe(i, j); });
    }
  }
}

Verdict judge(const Problem& problem, const Output& out, const Declaration& declaration, Stop stop) {
  OutputCheck check(out, problem.out_encoding());
  for (int64_t item = 0; item < out.tensor.spec().matrices(); ++item) {
    const MatmulTerms terms(problem, item, declaration);
    if (declaration.sums == SumCheck::bit_exact) {
      hold_to_model(problem, terms, declaration, check);
      continue;
    }
    MatmulEnclosure enclosure(terms);
    if (stop == Stop::never) spot_check(terms, enclosure);
    for (int64_t i = 0; i < terms.a().rows(); ++i) {
      for (int64_t j = 0; j < terms.b().rows(); ++j) {
        const std::optional<Expectation> fast = enclosure.expect(i, j);
        check(terms.index(i, j), fast ? *fast : define_matmul_output(terms, i, j),
              [&] { return terms.describe(i, j); });
      }
      if (stop == Stop::at_first_wrong && check.has_failed()) return check.finish();
    }
  }
  return check.finish();
}

void note_accepting_accumulators(const Problem& problem, const Output& out, Declaration declaration,
                                 Verdict& verdict) {
  const std::string without = declaration.sums == SumCheck::bit_exact ? ", without --bit-exact" : "";
  declaration.sums = SumCheck::bounded;
  std::vector<std::string> names;
  for (const Accumulator& known : known_accumulators()) {
    if (known.exact_bits() < kF32.fraction_bits && known.promote_every == 0) {
      names.push_back(fmt::format("{}:{}", known.name, kUsualPromotion));
    }
    names.push_back(known.name);
  }
  std::vector<std::string> accepting;
  std::vector<std::string> too_wide;
  for (const std::string& name : names) {
    declaration.accumulator = parse_accumulator(name);
    const Verdict other = judge(problem, out, declaration, Stop::at_first_wrong);
    if (!other.failed()) (other.strength.is_weak() ? too_wide : accepting).push_back(name);
  }
  if (!accepting.empty()) {
    verdict.notes.push_back("these outputs are right for --accumulator " + join(accepting, ", ") + without);
  } else if (!too_wide.empty()) {
    verdict.notes.push_back(fmt::format(
        "--accumulator {} would accept these outputs, but almost any others too", join(too_wide, ", ")));
  }
}

}  // namespace

Verdict judge_matmul(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  const Output& out = output(outputs, "out");
  Verdict verdict =
      judge(problem, out, declaration, out.needs_only_first_wrong ? Stop::at_first_wrong : Stop::never);
  if (verdict.failed() && out.unwritten.empty() && !out.needs_only_first_wrong && out.expectations == nullptr)
    note_accepting_accumulators(problem, out, declaration, verdict);
  return verdict;
}

}  // namespace fpconform
