#pragma once

#include <optional>
#include <string>

#include "cases/case.h"
#include "files/dump_reader.h"

namespace fpconform {

// How a file that claims to be a part of this case differs from what its id and its seed give, if it does.
// Throws UsageError.
std::optional<std::string> change_since_export(const Dump& dump, const Hints& hints, const Case& test,
                                               int part);

}  // namespace fpconform
