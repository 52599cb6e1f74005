#include "operations/descriptions.h"
#include "references/elementwise/flags.h"

namespace fpconform {

Operation describe_elementwise(Function function) {
  // The functions from rsqrt on are rare, and so is any that joins them.
  Signature signature{
      .name = name_of(function), .attributes = with_rounding(), .is_rare = function >= Function::rsqrt};
  if (signature.name.starts_with("gelu-")) signature.aliases = {"gelu"};
  for (const std::string_view name : operand_names(function))
    signature.tensors.push_back({name, Purpose::operand, {kBatch, kM, kK}});
  signature.tensors.push_back(out_role({kBatch, kM, kK}));
  if (is_ieee_operation(function)) signature.tensors.push_back(flags_role({kBatch, kM, kK}));
  return {.signature = std::move(signature),
          .add_cases = add_elementwise_cases,
          .reference = elementwise_reference,
          .flags = is_ieee_operation(function) ? elementwise_flags : nullptr};
}

}  // namespace fpconform
