#pragma once

// Tensors as a user hands them over, in a file or in memory, before anything is made of them.

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "framework/declaration.h"
#include "framework/problem.h"

namespace fpconform {

inline constexpr int64_t kMostElements = int64_t{1} << 28;

// The dtype of booleans, which have a byte each.
inline constexpr std::string_view kBoolean = "bool";

// Dense and row-major. Formats narrower than a byte have one code in each.
struct RawData {
  std::vector<std::byte> bytes;
  std::vector<bool> unwritten;  // empty if every element is there
};

struct RawTensor {
  // A format's name. Or u16, i16, i64, f64 or bool, a 4-bit format and x2 for pairs, or a name that we cannot
  // use. Integers of 8 bits or more may be the bare bits of another format.
  std::string dtype;
  Shape shape;
  std::function<RawData()> load;  // called only for the tensors that are used
};

struct Dump {
  std::map<std::string, RawTensor> tensors;
  std::map<std::string, std::string> metadata;  // keys in lower case

  // The value of a key, or "".
  std::string value(const std::string& key) const;
};

// A key or a tensor's name as it is compared: in lower case, with _ for -.
std::string key_of(std::string_view name);

// The bytes of one element of a dtype, or 0 if we cannot use it.
int element_bytes(std::string_view dtype);

// The name of a format or of bare bits in any of its usual spellings: float8_e4m3fn, FP8, bf8, uint8. Others
// come back as they are.
std::string dtype_named(std::string_view name);

// Throws UsageError for a shape that is empty or too large.
int64_t checked_size(const std::string& name, const Shape& shape);

// "[16,128]"
std::string bracketed(const Shape& shape);

// These refer to memory that stays the caller's. Strides are in elements.
RawTensor raw_tensor(const Tensor& tensor);
RawTensor raw_view(const std::string& dtype, const Shape& shape, const Shape& strides, const void* data);

// The inputs of a problem, with the metadata that says all the rest. It refers to the problem's tensors.
Dump dump_of(const Problem& problem);

}  // namespace fpconform
