#include "references/matmul/item.h"

#include <numeric>

namespace fpconform {
namespace {

double scalar_or_one(const Problem& problem, std::string_view name) {
  const Tensor* tensor = problem.find_input(name);
  return tensor == nullptr ? 1 : tensor->value(0);
}

// Multiplying by a power of two is exact, and so is a product of two elements that fits in 24 bits.
int inexact_multiplications(const Problem& problem) {
  int factors = 0;
  for (const char* name : {"scale_a", "scale_b", "alpha", "scale_out"}) {
    const Tensor* tensor = problem.find_input(name);
    if (tensor != nullptr && tensor->format().fraction_bits != 0) ++factors;
  }
  const int product_bits =
      problem.input("a").format().fraction_bits + problem.input("b").format().fraction_bits + 2;
  return factors == 0 && product_bits <= kF32.fraction_bits + 1 ? 0 : factors + 1;
}

int fraction_part_of_lowest_bit(double value) { return value == 0 ? 0 : std::min(lowest_bit(value), 0); }

}  // namespace

Rows rows_between(int64_t first, int64_t end) {
  Rows rows(static_cast<size_t>(end - first));
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

StoredOperand::StoredOperand(const Problem& problem, const std::string& name, int64_t item)
    : data_(&problem.input(name)),
      scales_(problem.find_input("scale_" + name)),
      block_(scales_ == nullptr ? Block{1, depth()} : problem.block("block_" + name)),
      first_row_(item * rows()) {}

StoredRow StoredOperand::row(int64_t index) const {
  return {data_, scales_, (first_row_ + index) * depth(),
          block_.scale_index(data_->spec(), first_row_ + index, 0), block_.columns};
}

std::array<std::span<const std::byte>, 2> StoredOperand::bytes_of(int64_t index) const {
  const auto part = [](const Tensor* tensor, int64_t first, int64_t count) {
    if (tensor == nullptr) return std::span<const std::byte>();
    const int64_t width = tensor->format().bytes();
    return tensor->bytes().subspan(static_cast<size_t>(first * width), static_cast<size_t>(count * width));
  };
  const StoredRow own = row(index);
  return {part(data_, own.first, depth()), part(scales_, own.first_scale, groups())};
}

void StoredOperand::describe(int64_t index, int64_t k, std::vector<Element>& description) const {
  const StoredRow own = row(index);
  description.push_back(element_of(*data_, own.first + k));
  if (scales_ != nullptr) description.push_back(element_of(*scales_, own.first_scale + (k / own.group_size)));
}

MatmulItem::MatmulItem(const Problem& problem, int64_t item, const Declaration& declaration)
    : problem_(&problem),
      declaration_(&declaration),
      a_(problem, "a", item),
      b_(problem, "b", item),
      first_row_(item * a_.rows()),
      columns_(b_.rows()),
      depth_(a_.depth()),
      c_(problem.find_input("c")),
      bias_(problem.find_input("bias")),
      alpha_(scalar_or_one(problem, "alpha")),
      scale_out_(scalar_or_one(problem, "scale_out")),
      encoding_(problem.out_encoding()),
      bound_(declaration.accumulator, depth_, (c_ == nullptr ? 0 : 1) + (bias_ == nullptr ? 0 : 1),
             inexact_multiplications(problem), a_.groups() + b_.groups() - 2) {}

bool MatmulItem::clearly_in_range(const RowRange& a, const RowRange& b, const Addends& addends,
                                  double relative_error) const {
  double peak = static_cast<double>(depth_) * a.peak * b.peak * std::max(1.0, std::fabs(alpha_));
  int lowest = a.lowest + b.lowest + fraction_part_of_lowest_bit(alpha_);
  for (const double addend : addends) {
    peak += std::fabs(addend);
    lowest = std::min(lowest, fraction_part_of_lowest_bit(addend));
  }
  peak *= std::max(1.0, std::fabs(scale_out_)) * (1 + relative_error);
  lowest += fraction_part_of_lowest_bit(scale_out_);
  return 2 * peak <= bound_.largest() && lowest >= bound_.underflow_bit();
}

}  // namespace fpconform
