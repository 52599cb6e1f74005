#include "engine/operations.h"

#include "framework/platform.h"
#include "references/convert.h"
#include "references/dequantize.h"
#include "references/elementwise.h"
#include "references/matmul.h"
#include "references/matmul_model.h"
#include "references/quantize.h"

namespace fpconform {

std::span<const Operation> operations() {
  static const std::vector<Operation> table = [] {
    std::vector<Operation> rows{
        {"convert", add_convert_cases, judge_convert},
        {"quantize", add_quantize_cases, judge_quantize},
        {"dequantize", add_dequantize_cases, judge_dequantize},
        {"matmul", add_matmul_cases, judge_matmul},
    };
    for (const char* name : kNames<Function>)
      rows.push_back({name, add_elementwise_cases, judge_elementwise});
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
