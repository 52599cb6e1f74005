#include "references/matmul/integers.h"

#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "references/matmul/terms.h"
#include "references/numerics/gemm.h"

namespace fpconform {
namespace {

// bf16 holds every difference of two bytes, and the fast paths take it.
Tensor in_least_format(const std::string& name, const Shape& shape, std::span<const float> values) {
  const auto bits_of = [](float value) { return std::bit_cast<uint32_t>(value); };
  const bool is_short =
      std::ranges::all_of(values, [&](float value) { return bits_of(value) % 0x10000 == 0; });
  Tensor tensor({name, is_short ? &kBf16 : &kF32, shape});
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_code(i, bits_of(values[i]) >> (is_short ? 16 : 0));
  return tensor;
}

// Calls visit(k, element, the index of its scale) along one row.
template <class Visit>
void along_row(const Tensor& data, const Block& block, int64_t row, Visit visit) {
  const int64_t depth = data.spec().columns();
  int64_t scale = block.scale_index(data.spec(), row, 0);
  for (int64_t first = 0; first < depth; first += block.columns, ++scale) {
    for (int64_t k = first; k < std::min(depth, first + block.columns); ++k)
      visit(k, data.value((row * depth) + k), scale);
  }
}

// Some rows of an operand less their zero points. They count on through the batch.
template <class Number>
std::vector<Number> centered_rows(const Problem& problem, const std::string& name, int64_t first,
                                  int64_t end) {
  const Tensor& data = problem.input(name);
  const Tensor* const zeros = problem.find_input("zero_" + name);
  const Block block = zeros == nullptr ? Block{1, data.spec().columns()} : problem.block("block_" + name);
  std::vector<Number> values;
  values.reserve(static_cast<size_t>((end - first) * data.spec().columns()));
  for (int64_t row = first; row < end; ++row) {
    along_row(data, block, row, [&](int64_t, double element, int64_t scale) {
      values.push_back(static_cast<Number>(element - (zeros == nullptr ? 0 : zeros->value(scale))));
    });
  }
  return values;
}

void center(Problem& problem, const std::string& name) {
  const TensorSpec spec = problem.input(name).spec();
  problem.input(name) =
      in_least_format(name, spec.shape, centered_rows<float>(problem, name, 0, spec.size() / spec.columns()));
  problem.remove_input("zero_" + name);
}

// Each row becomes those of the parts one after the other, each filled up with zeros to `stretch`.
Tensor side_by_side(const std::string& name, const std::vector<const Tensor*>& parts, int64_t stretch) {
  const bool is_mixed =
      std::ranges::any_of(parts, [&](const Tensor* part) { return &part->format() != &parts[0]->format(); });
  Shape shape = parts[0]->spec().shape;
  const int64_t columns = std::exchange(shape.back(), stretch * std::ssize(parts));
  Tensor whole({name, is_mixed ? &kF32 : &parts[0]->format(), shape});
  for (int64_t row = 0; row < whole.size() / shape.back(); ++row) {
    for (int64_t i = 0; i < std::ssize(parts); ++i) {
      for (int64_t k = 0, from = row * columns; k < columns; ++k, ++from)
        whole.set_code((row * shape.back()) + (i * stretch) + k,
                       is_mixed ? rounded_code(parts[i]->value(from), {&kF32}) : parts[i]->code(from));
    }
  }
  return whole;
}

// The elements of B, then its zero points with the other sign, then ones whose scales are the offsets.
void spread_along_k(Problem& problem) {
  const Tensor& b = problem.input("b");
  const Tensor* const zeros = problem.find_input("zero_b");
  const Tensor* const offsets = problem.find_input("offset_b");
  const int64_t depth = b.spec().columns();
  Block block = problem.block("block_b");
  block.columns = std::min(block.columns, depth);
  const Tensor* const scales_of_a = problem.find_input("scale_a");
  const int64_t group_of_a = scales_of_a == nullptr ? depth : problem.block("block_a").columns;
  const int64_t stretch =
      round_up(depth, group_of_a < depth ? std::lcm(group_of_a, block.columns) : block.columns);
  const int64_t parts = 1 + (zeros == nullptr ? 0 : 1) + (offsets == nullptr ? 0 : 1);

  Shape shape = b.spec().shape;
  shape.back() = parts * stretch;
  std::vector<float> values(static_cast<size_t>(b.size() / depth * shape.back()));
  for (int64_t row = 0; row < b.size() / depth; ++row) {
    float* const line = &values[row * shape.back()];
    along_row(b, block, row, [&](int64_t k, double element, int64_t scale) {
      line[k] = static_cast<float>(element);
      if (zeros != nullptr) line[stretch + k] = static_cast<float>(-zeros->value(scale));
      if (offsets != nullptr) line[((parts - 1) * stretch) + k] = 1;
    });
  }
  if (const Tensor* const scales = problem.find_input("scale_b")) {
    std::vector each(static_cast<size_t>(parts), scales);
    if (offsets != nullptr) each.back() = offsets;
    problem.input("scale_b") = side_by_side("scale_b", each, stretch / block.columns);
  }
  if (group_of_a < depth) {
    problem.input("scale_a") = side_by_side("scale_a", std::vector(parts, scales_of_a), stretch / group_of_a);
  } else if (scales_of_a != nullptr) {
    problem.attributes["block_a"] = Block{problem.block("block_a").rows, shape.back()}.text();
  }
  problem.attributes["block_b"] = block.text();
  problem.input("a") = side_by_side("a", std::vector<const Tensor*>(parts, &problem.input("a")), stretch);
  problem.input("b") = in_least_format("b", shape, values);
  problem.remove_input("zero_b");
  problem.remove_input("offset_b");
}

bool shifts_b(const Problem& problem) {
  return problem.find_input("zero_b") != nullptr || problem.find_input("offset_b") != nullptr;
}

// In order, until `visit` returns false. Float64 holds every partial sum.
void for_each_integer_sum(const Problem& problem,
                          const std::function<bool(int64_t index, double sum)>& visit) {
  const TensorSpec& out = *problem.find_output("out");
  const int64_t depth = problem.input("a").spec().columns();
  const int64_t n = out.columns();
  const int64_t step = std::max<int64_t>((1 << 21) / std::max(depth, n), 16);
  const Tensor* const bias = problem.find_input("bias");
  const Tensor* const c = problem.find_input("c");
  for (int64_t item = 0; item < out.matrices(); ++item) {
    const std::vector b = centered_rows<double>(problem, "b", item * n, (item + 1) * n);
    for (int64_t top = item * out.rows(), end = top + out.rows(); top < end; top += step) {
      const int64_t rows = std::min(step, end - top);
      const std::vector a = centered_rows<double>(problem, "a", top, top + rows);
      std::vector<double> sums(static_cast<size_t>(rows * n));
      add_product({a.data(), rows, depth}, {b.data(), n, depth}, depth, sums.data());
      for (int64_t at = 0, index = top * n; at < std::ssize(sums); ++at, ++index) {
        if (!visit(index, sums[at] + (bias == nullptr ? 0 : bias->value(at % n)) +
                              (c == nullptr ? 0 : c->value(index))))
          return;
      }
    }
  }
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

void describe_examples(const Problem& problem, const Declaration& declaration, Verdict& verdict) {
  for (Mismatch& example : verdict.mismatches) {
    const Shape at = position_of(example.got);
    example.inputs =
        MatmulTerms({problem, at.size() > 2 ? at[0] : 0, declaration}, {at.end()[-2]}, {at.back()})
            .describe(0, 0);
  }
}

Verdict judge_integer_sums(const Problem& problem, const Output& out, const Declaration& declaration) {
  OutputCheck check(out, problem.out_encoding());
  for_each_integer_sum(problem, [&](int64_t index, double sum) {
    // Some kernels wrap a sum that i32 cannot hold, and some saturate it.
    const bool fits = sum >= min_value(kI32) && sum <= max_value(kI32);
    check.add(index, {fits ? Acceptance::only(std::llround(sum)) : Acceptance::anything(kI32), sum});
    return !out.needs_only_first_wrong || !check.has_failed();
  });
  Verdict verdict = check.finish();
  describe_examples(problem, declaration, verdict);
  return verdict;
}

void compute_integer_sums(const Problem& problem, Tensor& out) {
  for_each_integer_sum(problem, [&](int64_t index, double sum) {
    out.set_code(index, nearest_code(sum, kI32));
    return true;
  });
}

}  // namespace fpconform
