#include "references/matmul/integers.h"

#include <atomic>
#include <cmath>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "references/matmul/integer_sums.h"
#include "references/matmul/terms.h"
#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

// Returns false if some value has lost a bit.
bool cut_to_bf16(const float* values, int64_t count, std::byte* codes) {
  return vectorized([=] {
    uint32_t lost = 0;
    for (int64_t k = 0; k < count; ++k) {
      const auto bits = std::bit_cast<uint32_t>(values[k]);
      const auto code = static_cast<uint16_t>(bits >> 16);
      std::memcpy(codes + (2 * k), &code, 2);
      lost |= bits & 0xFFFF;
    }
    return lost == 0;
  });
}

// Makes a tensor of bf16 if that holds every value, and else of f32. bf16 holds every difference of two
// bytes, and is quicker to read. `fill` writes one row.
Tensor in_least_format(const std::string& name, const Shape& shape,
                       const std::function<void(int64_t row, float*)>& fill) {
  for (const Format* format : {&kBf16, &kF32}) {
    Tensor tensor({name, format, shape});
    std::atomic<bool> fits = true;
    for_each_row(tensor.spec(), [&](int64_t row) {
      if (!fits) return;
      std::vector<float> values(static_cast<size_t>(shape.back()));
      fill(row, values.data());
      std::byte* const codes = &tensor.bytes()[row * shape.back() * format->bytes()];
      if (format == &kF32) {
        std::memcpy(codes, values.data(), 4 * values.size());
      } else if (!cut_to_bf16(values.data(), shape.back(), codes)) {
        fits = false;
      }
    });
    if (fits) return tensor;
  }
  throw std::logic_error("f32 holds every value");
}

// Subtracts an operand's zero points from its elements.
void center(Problem& problem, const std::string& name) {
  const CenteredOperand operand(problem, name);
  const Shape& shape = problem.input(name).spec().shape;
  problem.input(name) = in_least_format(
      name, shape, [&](int64_t row, float* values) { operand.decode(row, 0, shape.back(), values); });
  problem.remove_input("zero_" + name);
}

// Each row becomes those of the parts one after the other, each filled up with zeros to `padded_depth`.
Tensor side_by_side(const std::string& name, const std::vector<const Tensor*>& parts, int64_t padded_depth) {
  const bool is_mixed =
      std::ranges::any_of(parts, [&](const Tensor* part) { return &part->format() != &parts[0]->format(); });
  Shape shape = parts[0]->spec().shape;
  const int64_t columns = std::exchange(shape.back(), padded_depth * std::ssize(parts));
  Tensor whole({name, is_mixed ? &kF32 : &parts[0]->format(), shape});
  for (int64_t row = 0; row < whole.size() / shape.back(); ++row) {
    for (int64_t i = 0; i < std::ssize(parts); ++i) {
      for (int64_t k = 0, from = row * columns; k < columns; ++k, ++from)
        whole.set_code((row * shape.back()) + (i * padded_depth) + k,
                       is_mixed ? rounded_code(parts[i]->value(from), {&kF32}) : parts[i]->code(from));
    }
  }
  return whole;
}

// Lengthens each row of B to its elements, then its zero points with the other sign, then ones whose scales
// are the offsets. A repeats its elements to match.
void spread_along_k(Problem& problem) {
  const Tensor& b = problem.input("b");
  const Tensor* const zeros = problem.find_input("zero_b");
  const Tensor* const offsets = problem.find_input("offset_b");
  const int64_t depth = b.spec().columns();
  Block block = problem.block("block_b");
  block.columns = std::min(block.columns, depth);
  const Tensor* const scales_of_a = problem.find_input("scale_a");
  const int64_t group_of_a = scales_of_a == nullptr ? depth : problem.block("block_a").columns;
  const int64_t padded_depth =
      round_up(depth, group_of_a < depth ? std::lcm(group_of_a, block.columns) : block.columns);
  const int64_t parts = 1 + (zeros == nullptr ? 0 : 1) + (offsets == nullptr ? 0 : 1);

  Shape shape = b.spec().shape;
  shape.back() = parts * padded_depth;
  Tensor spread = in_least_format("b", shape, [&](int64_t row, float* line) {
    decode_run(b, row * depth, depth, line);
    if (offsets != nullptr) std::fill_n(line + ((parts - 1) * padded_depth), depth, 1);
    if (zeros == nullptr) return;
    decode_groups(*zeros, block.scale_index(b.spec(), row, 0), block.columns, 0, depth, line + padded_depth);
    std::transform(line + padded_depth, line + padded_depth + depth, line + padded_depth, std::negate());
  });
  if (const Tensor* const scales = problem.find_input("scale_b")) {
    std::vector each(static_cast<size_t>(parts), scales);
    if (offsets != nullptr) each.back() = offsets;
    problem.input("scale_b") = side_by_side("scale_b", each, padded_depth / block.columns);
  }
  if (group_of_a < depth) {
    problem.input("scale_a") =
        side_by_side("scale_a", std::vector(parts, scales_of_a), padded_depth / group_of_a);
  } else if (scales_of_a != nullptr) {
    problem.attributes["block_a"] = Block{problem.block("block_a").rows, shape.back()}.text();
  }
  problem.attributes["block_b"] = block.text();
  problem.input("a") =
      side_by_side("a", std::vector<const Tensor*>(parts, &problem.input("a")), padded_depth);
  problem.input("b") = std::move(spread);
  problem.remove_input("zero_b");
  problem.remove_input("offset_b");
}

bool shifts_b(const Problem& problem) {
  return problem.find_input("zero_b") != nullptr || problem.find_input("offset_b") != nullptr;
}

}  // namespace

bool needs_plain_operands(const Problem& problem) {
  return problem.find_input("zero_a") != nullptr || shifts_b(problem) ||
         problem.input("a").format().is_integer() != problem.input("b").format().is_integer();
}

Problem with_plain_operands(const Problem& problem) {
  const bool has_integer_a = problem.input("a").format().is_integer();
  const Tensor* const zeros = problem.find_input("zero_b");
  const bool is_whole = problem.find_input("offset_b") == nullptr &&
                        (zeros == nullptr || (has_integer_a && zeros->format().is_integer()));
  Problem plain = problem;
  if (has_integer_a) center(plain, "a");
  if (!is_whole) {
    spread_along_k(plain);
  } else if (problem.input("b").format().is_integer()) {
    center(plain, "b");
  }
  return plain;
}

}  // namespace fpconform
