#pragma once

// Multiplies a block of queries by a strip of keys, and their probabilities by V. An array with an entry for
// each pair of a query and a key lies key by key, so that vectors run along the queries.

#include <memory>
#include <vector>

#include "references/attention/head.h"

namespace fpconform {

// The entries of neighbouring keys then lie in different sets of the first cache, which they do not with 64.
inline constexpr int64_t kTallestBlock = 80;
inline constexpr int64_t kKeysOfStrip = 128;

using OfQueries = std::array<double, kTallestBlock>;

// A strip is those keys of a block that lie between two neighbouring multiples of kKeysOfStrip.
struct Strip {
  int64_t first_key;
  int64_t keys;
  int64_t first_pair;
  int64_t pairs;
};

struct QueryBlock {
  QueryBlock() = default;
  // Takes as many of the rows as suit the cache, with either all keys or only those that the rows may see.
  QueryBlock(const HeadInputs& head, std::span<const int64_t> wanted, bool has_all_keys);

  int64_t height() const { return std::ssize(rows); }
  int64_t keys() const { return end_key - first_key; }
  size_t pairs() const { return static_cast<size_t>(height() * keys()); }
  // So few queries would not repay packing an operand, and are multiplied in float64 in any case.
  bool is_flat() const { return height() <= 3; }

  std::vector<int64_t> rows;
  int64_t first_key = 0;
  int64_t end_key = 0;
  std::vector<Strip> strips;
};

// In f32, both factors of a term are rounded, the terms of one strip or one logit are added in f32, and a
// pair's factor counts as zero below kLeastF32Factor, which keeps slow subnormals away.
enum class Precision : uint8_t { f64, f32 };
inline constexpr double kLeastF32Factor = 0x1p-60;

// What an element of Q, K or V counts as in a product.
struct ElementMap {
  enum class Kind : uint8_t { value, weight, square };

  static ElementMap weight(double floor = 0) { return {Kind::weight, floor}; }
  static ElementMap square() { return {Kind::square}; }

  Kind kind = Kind::value;
  double floor = 0;  // as in weight_of
};

// Room for the operands of a product.
template <class Number>
struct PackedOperands {
  RawVector<Number> a;
  RawVector<Number> b;
};

// Gives each pair's inner product. That of a sink is 0.
class DepthProduct {
 public:
  // It refers to the first two arguments.
  DepthProduct(const HeadInputs& head, const QueryBlock& block, ElementMap of_query, ElementMap of_key,
               Precision precision = Precision::f64);

  void multiply(const Strip& strip, double* sums);

 private:
  template <class Number>
  void pack_queries(ElementMap map, PackedOperands<Number>& space) const;
  template <class Number>
  void multiply_keys(int64_t first, int64_t count, PackedOperands<Number>& space, double* sums) const;

  const HeadInputs& head_;
  const QueryBlock& block_;
  ElementMap of_key_;
  Precision precision_;
  PackedOperands<double> doubles_;
  PackedOperands<float> floats_;
};

// Adds, for each query and each column of V, the sum over a strip's keys of the pair's factor times the
// value.
class ValueProduct {
 public:
  struct Sums {
    const double* factors;  // of the strip's pairs
    ElementMap of_value;
    double* sums;
    // If these are given, one for each sum, a value counts as its distance from the centre.
    const double* centres = nullptr;
  };

  explicit ValueProduct(const HeadInputs& head) : head_(head) {}

  void add(const QueryBlock& block, const Strip& strip, const Sums& sums,
           Precision precision = Precision::f64);

 private:
  template <class Number>
  void add_packed(int64_t height, const Strip& strip, const Sums& sums, PackedOperands<Number>& space) const;
  void add_flat(int64_t height, const Strip& strip, const Sums& sums) const;

  const HeadInputs& head_;
  PackedOperands<double> doubles_;
  PackedOperands<float> floats_;
};

// Finds, for each pair of a strip, how many terms of its logit are not zero, and their lowest bit.
class TermCounter {
 public:
  // It refers to its arguments.
  TermCounter(const HeadInputs& head, const QueryBlock& block);

  void count(const Strip& strip);

  RawVector<int32_t> counts;
  RawVector<int16_t> lowest_bits;

 private:
  void count_along_queries(int64_t keys);

  const HeadInputs& head_;
  int64_t height_;
  // These hold the lowest bit of each element.
  std::vector<int16_t> of_queries_;
  std::vector<std::array<int16_t, kTallestBlock>> by_depth_;  // the same, transposed; empty for few queries
  RawVector<int16_t> of_keys_;
  std::array<int32_t, kTallestBlock> nonzero_{};  // the count of each query's elements that are not zero
};

// Gives each pair's inner product and its weight, as float64 does. Most sums of 8-bit operands are exact in
// f32 too, which takes half the time.
class LogitSums {
 public:
  // It refers to its first two arguments. The maps are those of the weight.
  LogitSums(const HeadInputs& head, const QueryBlock& block, ElementMap of_query, ElementMap of_key);

  void find(const Strip& strip, double* sums, double* weights);
  // These are of the last strip.
  const TermCounter& terms() const { return terms_; }

 private:
  void use(Precision precision);
  bool mend_inexact(const Strip& strip, double* sums, double* weights);

  const HeadInputs& head_;
  const QueryBlock& block_;
  ElementMap of_query_;
  ElementMap of_key_;
  TermCounter terms_;
  Precision precision_ = Precision::f64;
  std::unique_ptr<DepthProduct> sums_;
  std::unique_ptr<DepthProduct> weights_;
  RawVector<uint8_t> inexact_;
};

}  // namespace fpconform
