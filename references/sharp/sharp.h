#pragma once

// The sharp tests: outputs that are within the proven bound are held to what the declared arithmetic really
// loses on these inputs. docs/bounds.md has the method.

#include <functional>
#include <span>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "references/sharp/replayable.h"

namespace fpconform {

// Gives one matrix of the output, or null for one that cannot be replayed.
using ReplayableMatrices = std::function<std::unique_ptr<Replayable>(int64_t index)>;

// False where the verdict of the proof is all that is wanted, or all there is to say.
bool wants_sharp_tests(const Verdict& proven, const Output& out, const Declaration& declaration);

// Each of the ways is one that the kernel may have rounded its operands in, and it must pass in one of them.
void add_sharp_tests(std::span<const ReplayableMatrices> ways, const Output& out, const Encoding& encoding,
                     Verdict& verdict);

}  // namespace fpconform
