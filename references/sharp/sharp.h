#pragma once

// The sharp tests: outputs that are within the proven bound are held to what the declared arithmetic really
// loses on these inputs. docs/bounds.md has the method.

#include <functional>
#include <optional>
#include <span>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "references/sharp/suspects.h"

namespace fpconform {

// Gives one matrix of the output, or null for one that cannot be replayed.
using ReplayableMatrices = std::function<std::unique_ptr<Replayable>(int64_t index)>;

// False where the verdict of the proof is all that is wanted, or all there is to say.
bool wants_sharp_tests(const Verdict& proven, const Output& out, const Declaration& declaration);

// For a proof that has the estimates of a matrix at hand.
SuspectSearch start_suspect_search(const Replayable& matrix, const Output& out, int64_t index,
                                   const Encoding& encoding);

// Each of the ways is one that the kernel may have rounded its operands in, and it must pass in one of them.
// `found_early` has what is known of the matrices of a single way.
void add_sharp_tests(std::span<const ReplayableMatrices> ways, const Output& out, const Encoding& encoding,
                     Verdict& verdict, std::span<const std::optional<Suspects>> found_early = {});

}  // namespace fpconform
