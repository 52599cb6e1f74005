#pragma once

// How the results on parts and on single kernels become the one result of a case.

#include "framework/digest.h"
#include "framework/problem.h"
#include "framework/result.h"

namespace fpconform {

Digest digest_of(const Outputs& outputs);

// Adds the result on one part of a case. Each part has outputs of its own, so all counts add up.
void add_part(Result& whole, Result part, int number);

// Adds the result of a further kernel on the same problem.
void add_repetition(Result& whole, const Result& later);

// Adds what a later launch showed and the earlier ones did not, so that no output is counted twice.
void add_unseen_findings(Verdict& verdict, Verdict later);

}  // namespace fpconform
