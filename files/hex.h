#pragma once

// The text that Verilog's $readmemh reads and $writememh writes.

#include <istream>
#include <string>

#include "files/dump.h"

namespace fpconform {

// One value a line.
std::string hex_text(const Tensor& tensor);

// Takes comments, addresses and any white space. An element with an x or z digit, or one that the addresses
// skip, is unwritten. Throws UsageError with the number of the line.
RawData read_hex(std::istream& text, int64_t count, int element_bytes);

}  // namespace fpconform
