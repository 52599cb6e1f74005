#pragma once

// A dot-product unit with any parameters, written apart from the model. It works on integers, as hardware
// does, and includes nothing of fpconform.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace independent {

// Holds the keys of an accumulator without their prefix, and the formats `operands` and `out`.
using Description = std::map<std::string, std::string>;

struct Matrices {
  int64_t depth;
  std::vector<uint32_t> a;  // These two hold rows of `depth` codes.
  std::vector<uint32_t> b;
  std::vector<uint32_t> c;  // This has a code for each output, or is empty.
  std::string format_of_c;
};

// Returns the codes of the outputs, row by row.
std::vector<uint32_t> multiply(const Description& description, const Matrices& matrices);

// Tries so many short sums of few bits, and returns true if two units give another result for one of them.
bool differ_on_some_sum(const Description& first, const Description& second, int attempts, uint64_t seed);

}  // namespace independent
