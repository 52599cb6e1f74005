#include "operations/intermediates.h"

#include <cmath>
#include <numeric>
#include <optional>

#include "framework/parallel.h"
#include "operations/operation.h"
#include "references/attention/head.h"
#include "references/numerics/gemm.h"

namespace fpconform {
namespace {

// Collects the sizes of the intermediates, which get their places in the order of their first use.
class SizeTable {
 public:
  explicit SizeTable(const Problem& problem) : outputs_(problem.find_output("out")->size()) {}

  // Widens the sizes of `count` outputs. Values that are not finite were so in the inputs, and are left out.
  void note(std::string_view name, int64_t first, int64_t count, double certain, double possible = 0) {
    auto entry = std::ranges::find(all_, name, &Intermediate::name);
    if (entry == all_.end())
      entry =
          all_.insert(entry, {std::string(name), std::vector<float>(outputs_), std::vector<float>(outputs_)});
    const auto size = [](double value) {
      return std::isfinite(value) ? static_cast<float>(std::fabs(value)) : 0;
    };
    for (int64_t i = first; i < first + count; ++i) {
      entry->certain[i] = std::max(entry->certain[i], size(certain));
      entry->possible[i] = std::max({entry->possible[i], entry->certain[i], size(possible)});
    }
  }

  std::vector<Intermediate> take() && { return std::move(all_); }

 private:
  int64_t outputs_;
  std::vector<Intermediate> all_;
};

template <class Numbers>
double largest_of(const Numbers& values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::fabs(value));
  return largest;
}

// One row of an operand, less its zero points, with a scale for each element.
struct ScaledRow {
  ScaledRow(const Problem& problem, const Signature& signature, const std::string& name, int64_t row) {
    const Tensor& data = problem.input(name);
    const int64_t depth = data.spec().columns();
    elements.reserve(depth);
    for (int64_t k = 0; k < depth; ++k) elements.push_back(data.value((row * depth) + k));
    scales.assign(depth, 1);
    for (const TensorRole& role : signature.tensors) {
      const Tensor* const tensor = role.scaled == name ? problem.find_input(role.name) : nullptr;
      // Nested scales and offsets are left out.
      if (tensor == nullptr || tensor->format().is_integer() == (role.purpose == Purpose::scale)) continue;
      const Block block = problem.block(role.block);
      double value = 0;
      for (int64_t k = 0, left = 0; k < depth; ++k, --left) {
        if (left == 0) {
          value = tensor->value(block.scale_index(data.spec(), row, k));
          left = block.columns;
        }
        (role.purpose == Purpose::scale ? scales[k] : elements[k]) =
            role.purpose == Purpose::scale ? value : elements[k] - value;
      }
      if (role.purpose == Purpose::scale) group = block.columns;
    }
    largest = largest_of(elements);
    for (int64_t k = 0; k < depth; ++k)
      largest_scaled = std::max(largest_scaled, std::fabs(elements[k] * scales[k]));
  }

  bool has_scales() const { return group != INT64_MAX; }

  std::vector<double> elements;
  std::vector<double> scales;
  int64_t group = INT64_MAX;  // the elements that share a scale
  double largest = 0;
  double largest_scaled = 0;
};

// The largest finite sizes of one intermediate over the scale groups of a sum.
struct Reach {
  void widen(double surely, double perhaps = 0) {
    certain = std::isfinite(surely) ? std::max(certain, std::fabs(surely)) : certain;
    possible = std::isfinite(perhaps) ? std::max(possible, std::fabs(perhaps)) : possible;
  }

  double certain = 0;
  double possible = 0;
};

void note_dot_product(const Problem& problem, const ScaledRow& a, const ScaledRow& b, int64_t index,
                      SizeTable& table) {
  const auto depth = std::ssize(a.elements);
  const int64_t group = std::min({a.group, b.group, depth});
  const bool is_scaled = a.has_scales() || b.has_scales();
  table.note("a", index, 1, a.largest);
  table.note("b", index, 1, b.largest);
  if (a.has_scales()) table.note("a * scale_a", index, 1, a.largest_scaled);
  if (b.has_scales()) table.note("b * scale_b", index, 1, b.largest_scaled);
  Reach unscaled;
  Reach of_product;
  Reach with_a;
  Reach with_b;
  Reach of_scales;
  double total = 0;
  double total_weight = 0;
  const std::vector<GroupSums> groups = sum_groups(a.elements.data(), b.elements.data(), depth, group);
  for (int64_t first = 0, number = 0; first < depth; first += group, ++number) {
    const auto [sum, weight, largest] = groups[number];
    const double of_a = a.scales[first];
    const double of_b = b.scales[first];
    unscaled.widen(sum, weight);
    of_product.widen(largest);
    with_a.widen(sum * of_a, weight * of_a);
    with_b.widen(sum * of_b, weight * of_b);
    of_scales.widen(of_a * of_b);
    total += sum * of_a * of_b;
    total_weight += weight * std::fabs(of_a * of_b);
  }
  const auto note = [&](std::string_view name, const Reach& reach) {
    table.note(name, index, 1, reach.certain, reach.possible);
  };
  if (is_scaled) note("the sum before its scales", unscaled);
  note("a product a * b", of_product);
  if (a.has_scales() && b.has_scales()) {
    note("the sum with scale_a alone", with_a);
    note("the sum with scale_b alone", with_b);
    note("scale_a * scale_b", of_scales);
  }
  table.note(problem.find_input("alpha") == nullptr ? "the sum" : "the sum before alpha", index, 1, total,
             total_weight);
  if (problem.find_input("alpha") != nullptr)
    table.note("the sum", index, 1, total * problem.scalar("alpha"), total_weight * problem.scalar("alpha"));
}

void note_matmul(const Problem& problem, const Signature& signature, SizeTable& table) {
  const TensorSpec& out = *problem.find_output("out");
  for (int64_t item = 0; item < out.matrices(); ++item) {
    std::vector<std::optional<ScaledRow>> columns(out.columns());
    in_parallel(out.columns(),
                [&](int64_t j) { columns[j].emplace(problem, signature, "b", (item * out.columns()) + j); });
    const auto note_row = [&](int64_t row) {
      const ScaledRow a(problem, signature, "a", row);
      for (int64_t j = 0; j < out.columns(); ++j)
        note_dot_product(problem, a, *columns[j], (row * out.columns()) + j, table);
    };
    // The first row gives every name its place in the table. After that, each row writes only its own
    // outputs.
    note_row(item * out.rows());
    in_parallel(out.rows() - 1, [&](int64_t later) { note_row((item * out.rows()) + 1 + later); });
  }
}

void note_dequantize(const Problem& problem, const Signature& signature, SizeTable& table) {
  const TensorSpec& out = *problem.find_output("out");
  for (int64_t row = 0; row < out.size() / out.columns(); ++row) {
    const ScaledRow x(problem, signature, "x", row);
    for (int64_t k = 0; k < out.columns(); ++k) {
      const int64_t index = (row * out.columns()) + k;
      table.note("scale", index, 1, x.scales[k]);
      table.note("x * scale", index, 1, x.elements[k] * x.scales[k]);
      table.note("the result", index, 1, x.elements[k] * x.scales[k] * problem.scalar("tensor_scale"));
    }
  }
}

// Each size counts for all outputs that share a scale with its own, or a divisor.
void note_quantizer(const Problem& problem, const Operation& operation, SizeTable& table) {
  const Tensor values = operation.quantized_values(problem);
  const int64_t width = values.spec().columns();
  const Tensor& x = problem.input("x");
  const Tensor* const weight = problem.find_input("weight");
  const Tensor* const residual = problem.find_input("residual");
  const Block block = problem.block("block");
  std::vector<double> of_blocks(TensorSpec{.shape = block.grid(values.spec().shape)}.size());
  const auto block_of = [&](int64_t i) -> double& {
    return of_blocks[block.scale_index(values.spec(), i / width, i % width)];
  };
  for (int64_t i = 0; i < values.size(); ++i) block_of(i) = std::max(block_of(i), std::fabs(values.value(i)));
  for (int64_t i = 0; i < values.size(); ++i)
    table.note("the value to be quantized", i, 1, values.value(i), block_of(i));
  for (int64_t first = 0; weight != nullptr && first < values.size(); first += width) {
    std::vector<double> row(width);
    std::vector<double> weighted(width);
    for (int64_t k = 0; k < width; ++k) {
      row[k] = x.value(first + k) + (residual == nullptr ? 0 : residual->value(first + k));
      weighted[k] = row[k] * weight->value(k);
    }
    table.note("the square of x", first, width, largest_of(row) * largest_of(row));
    table.note("the sum of squares", first, width,
               std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    table.note("x", first, width, largest_of(row));
    table.note("x * weight", first, width, largest_of(weighted));
  }
}

// Returns the logits of one query, and gives its raw products.
std::vector<double> logits_of_query(const HeadInputs& head, int64_t query, std::vector<double>& products) {
  std::vector<double> logits(head.keys);
  products.resize(head.keys);
  for (int64_t key = 0; key < head.keys; ++key) {
    products[key] = head.product(query, key);
    logits[key] = head.capped(products[key] * head.logit_scale) + head.mask_at(query, key);
  }
  return logits;
}

double scale_of_head(const Problem& problem, const char* name, int64_t head, int64_t heads) {
  const Tensor* const scales = problem.find_input(name);
  return scales == nullptr ? 1 : scales->value(head / (heads / scales->size()));
}

void note_values(const HeadInputs& head, std::span<const double> logits, int64_t first, SizeTable& table) {
  const double top = std::ranges::max(logits);
  std::vector<double> weights;
  for (const double logit : logits) weights.push_back(std::isfinite(top) ? portable::exp(logit - top) : 0);
  table.note("the softmax's divisor", first, head.v.columns(),
             std::accumulate(weights.begin(), weights.end(), 0.0));
  for (int64_t column = 0; column < head.v.columns(); ++column) {
    double sum = 0;
    double weight = 0;
    double certain = 0;
    double possible = 0;
    for (int64_t key = 0; key < head.keys; ++key) {
      const double size = std::fabs(head.v.at(key, column));
      sum += weights[key] * head.v.at(key, column);
      // An online softmax may give a key the weight 1 until it meets a larger logit.
      weight += std::isfinite(logits[key]) ? size : 0;
      certain = std::max(certain, weights[key] > 0 ? size : 0);
      possible = std::max(possible, size);
    }
    table.note("v", first + column, 1, certain, possible);
    table.note("the sum of p * v before its division", first + column, 1, sum, weight);
    if (head.value_scale == 1) continue;
    table.note("v * scale_v", first + column, 1, certain * head.value_scale, possible * head.value_scale);
    table.note("the sum of p * v * scale_v before its division", first + column, 1, sum * head.value_scale,
               weight * head.value_scale);
  }
}

void note_attention(const Problem& problem, SizeTable& table) {
  const TensorSpec& out = *problem.find_output("out");
  const int64_t width = out.columns();
  std::vector<double> products;
  for (int64_t number = 0; number < out.matrices(); ++number) {
    const HeadInputs head(problem, number);
    const double of_q = scale_of_head(problem, "scale_q", number, head.heads);
    const double of_k = scale_of_head(problem, "scale_k", number, head.heads);
    const double any_key = largest_of(head.k.values());
    for (int64_t query = 0; query < out.rows(); ++query) {
      const int64_t first = ((number * out.rows()) + query) * width;
      const std::vector<double> logits = logits_of_query(head, query, products);
      // A product that becomes minus infinity does no harm while a larger one is left.
      double top = -kInfinity;
      double visible_key = 0;
      for (int64_t key = 0; key < head.keys; ++key) {
        if (!std::isfinite(logits[key])) continue;
        top = std::max(top, products[key]);
        visible_key = std::max(visible_key, largest_of(std::span(head.k.row(key), head.k.columns())));
      }
      const double q = largest_of(std::span(head.q.row(query), head.q.columns()));
      table.note("q . k before its scales", first, width, top, largest_of(products));
      table.note("a logit", first, width, top * head.logit_scale, largest_of(products) * head.logit_scale);
      table.note("q", first, width, q);
      table.note("k", first, width, visible_key, any_key);
      table.note("q times the logits' scale", first, width, q * head.logit_scale);
      if (of_q != 1) table.note("q * scale_q", first, width, q * of_q);
      if (of_k != 1) table.note("k * scale_k", first, width, visible_key * of_k, any_key * of_k);
      note_values(head, logits, first, table);
    }
  }
}

}  // namespace

std::vector<Intermediate> intermediates_of(const Problem& problem) {
  const Operation& operation = find_operation(problem.op);
  const Signature& signature = operation.signature;
  SizeTable table(problem);
  if (operation.subproblems != nullptr) return {};
  if (signature.sums_along_k()) {
    note_matmul(problem, signature, table);
  } else if (operation.uses_accumulator) {
    note_attention(problem, table);
  } else if (operation.quantized_values != nullptr) {
    note_quantizer(problem, operation, table);
  } else if (signature.find_tensor("scale") != nullptr) {
    note_dequantize(problem, signature, table);
  }
  return std::move(table).take();
}

std::vector<double> largest_logits(const Problem& problem) {
  const TensorSpec& out = *problem.find_output("out");
  std::vector<double> largest;
  std::vector<double> products;
  for (int64_t number = 0; number < out.matrices(); ++number) {
    const HeadInputs head(problem, number);
    for (int64_t query = 0; query < out.rows(); ++query)
      largest.push_back(std::ranges::max(logits_of_query(head, query, products)));
  }
  return largest;
}

}  // namespace fpconform
