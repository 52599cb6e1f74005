#pragma once

// Each operation is described once, in a file of this folder. CONTRIBUTING.md shows how to add one.

#include <span>
#include <string_view>

#include "cases/case.h"
#include "framework/signature.h"
#include "references/check/options.h"
#include "references/check/reference.h"

namespace fpconform {

class DumpReader;
class Reading;
struct FlagReference;

// Everything that the rest of fpconform knows about an operation.
struct Operation {
  Signature signature;
  AddCases* add_cases;
  MakeReference* reference;
  // Fills in one right result. Null if the reference gives only sets of values.
  void (*compute)(const Problem& problem, Outputs& outputs) = nullptr;
  // True if a dump that names no operation is of this one. Later rows of the table are asked first.
  bool (*recognize)(const DumpReader& reader) = nullptr;
  // Null if the signature says all that it takes to read a dump.
  void (*read)(Reading& reading) = nullptr;
  // Fills in the bits of the declared unit. Null if the operation has no model.
  void (*compute_on_model)(const Problem& problem, const Declaration& declaration,
                           Outputs& outputs) = nullptr;
  // Null unless its problems consist of those of a plainer operation, in which failures can be explained.
  ForEachSubproblem* subproblems = nullptr;
  // Sets outputs that are not judged to zero, so that what a kernel leaves there differs between no launches.
  void (*clear_padding)(const Problem& problem, Outputs& outputs) = nullptr;
  // Returns the values that a quantizer rounds, in the order of `out`.
  Tensor (*quantized_values)(const Problem& problem) = nullptr;
  // Says which exception flags each element of `out` raises. It is null if the operation has none.
  FlagReference (*flags)(const Problem& problem, const Declaration& declaration) = nullptr;

  bool uses_accumulator = false;
  bool has_exact_cases = true;  // inputs exist on which all right kernels agree
  bool gives_unsigned = false;
  std::vector<std::string_view> settings;  // what a dump may set beside the attributes
  // Reading turns these tensors of a dump into those of the signature.
  std::vector<std::string_view> stored_forms;
  Properties selections;  // patterns of cases that have a name of their own

  std::string_view name() const { return signature.name; }
};

std::span<const Operation> operations();
// Throws a UsageError that calls the name `what`.
const Operation& find_operation(std::string_view name, std::string_view what = "operation");
// That with which a case's id starts.
const Operation& operation_of(std::string_view id);

// Holds a kernel's outputs to the reference of the problem's operation. Every verdict comes from here.
Verdict judge(const Problem& problem, const Outputs& outputs, const Declaration& declaration,
              const CheckOptions& options = {});
// Returns what is right for each element of one output, in order. It may depend on the kernel's other
// outputs, as a quantizer's codes depend on its scales.
std::vector<Expectation> expectations(const Problem& problem, const Outputs& outputs,
                                      const Declaration& declaration, std::string_view output = "out");

// One right result. Throws UsageError if the reference has none to give.
Outputs compute(const Problem& problem);
Outputs compute_on_model(const Problem& problem, const Declaration& declaration);

// Returns whether the reference knows the exception flags of the problem's results.
bool has_flags(const Problem& problem, const Declaration& declaration);

// Throws UsageError if the references cannot judge by it.
void check_declaration(const Declaration& declaration);

// Sets process-wide state that suits the references. A library that lives in another's process leaves it out.
void tune_process();

}  // namespace fpconform
