#include "references/matmul/matmul.h"

#include <fmt/format.h>

#include "references/matmul/codebook.h"
#include "references/matmul/expectations.h"
#include "references/matmul/fast/tiling.h"

namespace fpconform {
namespace {

// The promotion interval of cuBLASLt's FP8 matmul without fast accumulation.
constexpr int kUsualPromotion = 128;
constexpr int64_t kSampleRows = 16;

bool is_large(const Problem& problem) {
  const TensorSpec& out = problem.outputs.front();
  return out.rows() * out.columns() * problem.input("a").spec().columns() >= 1 << 24;
}

enum class Stop : uint8_t { never, at_first_wrong };

void judge_terms(const MatmulTerms& terms, OutputCheck& check, Stop stop) {
  MatmulExpectations expected(terms);
  if (stop == Stop::never) expected.spot_check();
  for (int64_t i = 0; i < terms.a().rows(); ++i) {
    for (int64_t j = 0; j < terms.b().rows(); ++j)
      check(terms.index(i, j), expected(i, j), [&] { return terms.describe(i, j); });
    if (stop == Stop::at_first_wrong && check.has_failed()) return;
  }
}

Verdict judge(const Problem& problem, const Output& out, const Declaration& declaration, Stop stop) {
  OutputCheck check(out, problem.out_encoding());
  for (int64_t item = 0; item < out.tensor.spec().matrices(); ++item) {
    if (is_large(problem) && out.expectations == nullptr) {
      judge_in_tiles({problem, item, declaration}, out, check);
    } else {
      judge_terms({problem, item, declaration}, check, stop);
    }
    if (stop == Stop::at_first_wrong && check.has_failed()) break;
  }
  return check.finish();
}

// The outputs from one wrong output on, down and to the right.
Verdict judge_sample(const Problem& problem, const Output& out, const Declaration& declaration,
                     const Element& wrong) {
  const TensorSpec& spec = out.tensor.spec();
  const Shape position = position_of(wrong);
  int64_t item = 0;
  for (size_t axis = 0; axis + 2 < position.size(); ++axis) item = (item * spec.shape[axis]) + position[axis];
  const auto sample = [](int64_t first, int64_t end) {
    return rows_between(first, std::min(end, first + kSampleRows));
  };
  OutputCheck check(out, problem.out_encoding());
  judge_terms({{problem, item, declaration},
               sample(position.size() < 2 ? 0 : position.end()[-2], spec.rows()),
               sample(position.back(), spec.columns())},
              check, Stop::at_first_wrong);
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
  const Element& wrong = verdict.mismatches.front().got;
  const std::string which = is_large(problem) ? "the outputs near " + wrong.name : "these outputs";
  std::vector<std::string> accepting;
  std::vector<std::string> too_wide;
  for (const std::string& name : names) {
    declaration.accumulator = parse_accumulator(name);
    const Verdict other = is_large(problem) ? judge_sample(problem, out, declaration, wrong)
                                            : judge(problem, out, declaration, Stop::at_first_wrong);
    if (!other.failed()) (other.strength.is_weak() ? too_wide : accepting).push_back(name);
  }
  if (!accepting.empty()) {
    verdict.notes.push_back(
        fmt::format("{} are right for --accumulator {}{}", which, join(accepting, ", "), without));
  } else if (!too_wide.empty()) {
    verdict.notes.push_back(fmt::format("--accumulator {} would accept {}, but almost any others too",
                                        join(too_wide, ", "), which));
  }
}

}  // namespace

Verdict judge_matmul(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  const Output& out = output(outputs, "out");
  if (problem.input("b").format().is_codebook()) return judge_codebook_matmul(problem, out, declaration);
  Verdict verdict =
      judge(problem, out, declaration, out.needs_only_first_wrong ? Stop::at_first_wrong : Stop::never);
  if (verdict.failed() && out.unwritten.empty() && !out.needs_only_first_wrong && out.expectations == nullptr)
    note_accepting_accumulators(problem, out, declaration, verdict);
  return verdict;
}

}  // namespace fpconform
