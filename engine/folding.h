#pragma once

// How the results on parts and on single kernels become the one result of a case.

#include <map>
#include <mutex>

#include "framework/digest.h"
#include "framework/problem.h"
#include "framework/result.h"

namespace fpconform {

Digest digest_of(const Outputs& outputs);

// Most parts of a sweep underflow or overflow as a whole. Their outputs are one byte over and over, which is
// quicker to recognize than to digest. Several threads may use one cache.
class DigestCache {
 public:
  // Returns the value of digest_of(outputs).
  uint64_t of(const Outputs& outputs);

 private:
  std::mutex mutex_;
  std::map<std::pair<size_t, std::byte>, uint64_t> known_;
};

// Adds the result on one part of a case. Each part has outputs of its own, so all counts add up.
void add_part(Result& whole, Result part, int number);

// Adds the result of a further kernel on the same problem.
void add_repetition(Result& whole, const Result& later);

// Adds what a later launch showed and the earlier ones did not, so that no output is counted twice.
void add_unseen_findings(Verdict& verdict, Verdict later);

}  // namespace fpconform
