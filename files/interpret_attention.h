#pragma once

#include "files/dump_reader.h"

namespace fpconform {

// Gives the problem its inputs and attributes, and returns `out` as [heads, queries, columns].
Output read_attention(DumpReader& reader, Output out, Problem& problem);

}  // namespace fpconform
