#pragma once

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

Verdict judge_dequantize(const Problem& problem, const Outputs& outputs, const Declaration& declaration);

}  // namespace fpconform
