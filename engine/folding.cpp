#include "engine/folding.h"

#include <algorithm>
#include <cstring>

namespace fpconform {
namespace {

void add_names(std::vector<std::string>& names, const std::vector<std::string>& more) {
  for (const std::string& name : more) {
    if (!name.empty() && !contains(names, name)) names.push_back(name);
  }
}

// The first failure is the one that a result shows and explains.
void add_all_but_verdict(Result& whole, const Result& other) {
  whole.launches.add(other.launches);
  whole.seconds += other.seconds;
  add_names(whole.implementations, other.implementations);
  add_names(whole.failed_implementations, other.failed_implementations);
  add_names(whole.kernel_declarations, other.kernel_declarations);
  for (const CoverGroup& group : other.coverage) add_coverage(whole.coverage, group);
  // A check is listed only if it saw every kernel of every part.
  if (whole.checks.empty()) whole.checks = other.checks;
  if (!other.checks.empty())
    std::erase_if(whole.checks, [&](const std::string& check) { return !contains(other.checks, check); });
  if (!other.verdict.failed() || whole.verdict.failed()) return;
  whole.failed_part = other.failed_part;
  whole.failed_variant = other.failed_variant;
  if (!other.file.empty()) whole.file = other.file;
  whole.cause = other.cause;
  whole.passes_with = other.passes_with;
  whole.pictures = other.pictures;
}

}  // namespace

Digest digest_of(const Outputs& outputs) {
  Digest digest;
  for (const Output& each : outputs) digest.add(each.tensor.bytes());
  return digest;
}

uint64_t DigestCache::of(const Outputs& outputs) {
  const std::span bytes = outputs.front().tensor.bytes();
  const bool is_one_value = outputs.size() == 1 && !bytes.empty() &&
                            std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
  if (!is_one_value) return digest_of(outputs).value();
  const std::scoped_lock lock(mutex_);
  const auto [known, is_new] = known_.try_emplace({bytes.size(), bytes.front()});
  if (is_new) known->second = digest_of(outputs).value();
  return known->second;
}

void add_part(Result& whole, Result part, int number) {
  part.failed_part = number;
  for (Mismatch& mismatch : part.verdict.mismatches) mismatch.part = number;
  add_all_but_verdict(whole, part);
  whole.has_trivial_values = whole.has_trivial_values || part.has_trivial_values;
  whole.verdict.add(part.verdict);
}

void add_repetition(Result& whole, const Result& later) {
  add_all_but_verdict(whole, later);
  add_unseen_findings(whole.verdict, later.verdict);
}

void add_unseen_findings(Verdict& verdict, Verdict later) {
  std::erase_if(later.findings,
                [&](const auto& finding) { return verdict.findings.contains(finding.first); });
  if (!later.failed()) return;
  std::erase_if(later.mismatches, [&](const Mismatch& m) { return !later.findings.contains(m.symptoms); });
  later.strength = {};
  later.wrong = std::max<int64_t>(later.wrong - verdict.wrong, 0);
  verdict.add(later);
}

}  // namespace fpconform
