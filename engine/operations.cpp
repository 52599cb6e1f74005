#include "engine/operations.h"

#include "framework/platform.h"
#include "references/attention.h"
#include "references/convert.h"
#include "references/dequantize.h"
#include "references/elementwise.h"
#include "references/matmul.h"
#include "references/matmul_model.h"
#include "references/quantize.h"

namespace fpconform {

namespace {

std::string_view pointwise_axes(std::string_view tensor) {
  if (tensor == "tensor_scale") return "";
  return tensor == "seed" ? "m." : "bmk";
}

std::string_view matmul_axes(std::string_view tensor) {
  if (tensor == "alpha" || tensor == "scale_out") return "";
  if (tensor == "a" || tensor == "scale_a") return "bmk";
  return tensor == "b" || tensor == "scale_b" ? "bnk" : "bmn";
}

// Heads, queries, keys, and the columns of V.
std::string_view attention_axes(std::string_view tensor) {
  static const std::map<std::string_view, std::string_view> axes{
      {"q", "bm."}, {"k", "bn."}, {"v", "bnk"}, {"mask", "bmn"}, {"out", "bmk"}, {"alpha", ""}};
  return axes.contains(tensor) ? axes.at(tensor) : "b..";
}

}  // namespace

std::span<const Operation> operations() {
  static const std::vector<Operation> table = [] {
    std::vector<Operation> rows{
        {"convert", add_convert_cases, judge_convert, pointwise_axes},
        {"quantize", add_quantize_cases, judge_quantize, pointwise_axes},
        {"dequantize", add_dequantize_cases, judge_dequantize, pointwise_axes},
        {"matmul", add_matmul_cases, judge_matmul, matmul_axes},
        {"attention", add_attention_cases, judge_attention, attention_axes},
    };
    for (const char* name : kNames<Function>)
      rows.push_back({name, add_elementwise_cases, judge_elementwise, pointwise_axes});
    return rows;
  }();
  return table;
}

const Operation& find_operation(std::string_view name) {
  std::vector<std::string> names;
  for (const Operation& operation : operations()) names.emplace_back(operation.name);
  return operations()[parse_choice("operation", name, names)];
}

void check_declaration(const Declaration& declaration) {
  if (declaration.sums == SumCheck::bit_exact) modelled_unit(declaration.accumulator);
}

void tune_process() {
  keep_blas_to_one_thread();
  keep_freed_memory();
}

}  // namespace fpconform
