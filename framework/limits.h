#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "framework/declaration.h"
#include "framework/signature.h"

namespace fpconform {

// The parts of a problem that a kernel may lack.
enum class Feature : uint8_t { alpha, c, bias, scale_out, batches, strides };
template <>
inline constexpr auto kNames<Feature> = std::array{"alpha", "c", "bias", "scale_out", "batches", "strides"};

// What shapes must be multiples of. Outside matmul, m is for rows and k for the last dimension.
struct ShapeLimits {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t alignment = 1;  // rows start at multiples of this many bytes
  // Further multiples of m, n and k, for the matmuls under a scaling of that name.
  std::map<std::string, std::array<int64_t, 3>, std::less<>> of_scalings;

  ShapeLimits under(std::string_view scaling) const;
  // Returns what an axis's extent must be a multiple of, for elements of this format. FP4 may be packed two
  // to a byte.
  int64_t multiple(const Signature& signature, AxisKind axis, const Format& element) const;
};

// The problems that a backend takes.
struct Limits {
  std::vector<std::string> cases;  // patterns; none stands for all
  ShapeLimits shapes;
  std::optional<std::vector<Feature>> features;  // all, if it names no list
  // The rare operations, tensors, formats and forms that it knows. A * stands for any text.
  std::vector<std::string> understood;
  std::map<std::string, Layout> layouts;  // in which it wants tensors, by their names

  // Takes a key of the reply to `open`, and ignores one that is no limit. Throws UsageError for a bad value.
  void set(std::string_view key, std::string_view value);
  // A feature of the problem that the backend lacks, if there is one.
  std::optional<Feature> lacks(const Signature& signature, const Problem& problem) const;
  // A backend also understands each word that one of its patterns spells out.
  bool understands(std::string_view word) const;
  bool knows_operation(const Signature& signature) const {
    return !signature.is_rare || understands(signature.name);
  }
  // Returns the first rare operation, tensor, format or form of the problem that the backend does not
  // understand.
  std::optional<std::string> first_unknown_word(const Signature& signature, const Problem& problem) const;
  // Returns the limits as the reports show them, which is nothing if there is none.
  Properties entries() const;
};

// The parts of a pattern of cases, its formats, and the first two of those as a pair. A * spells nothing.
std::vector<std::string> words_spelled_in(std::string_view pattern);

}  // namespace fpconform
