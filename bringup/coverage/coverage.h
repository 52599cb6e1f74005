#pragma once

// Counts functional coverage from what the references expect, never from what a kernel returned. Only a
// quantizer's elements depend on the kernel, since they are judged under the scales that it chose.

#include <string_view>

#include "framework/coverage.h"
#include "framework/declaration.h"
#include "framework/problem.h"

namespace fpconform {

// Returns the corners that one problem of the case `id` meets, without the kernel's name.
CoverGroup count_corners(std::string_view id, const Problem& problem, const Outputs& outputs,
                         const Declaration& declaration);

}  // namespace fpconform
