#include "backends/faulty/around_cpu.h"

#include "backends/cpu/kernels.h"
#include "backends/model/problem_of.h"

namespace fpconform::faulty {
namespace {

fpconform_tensor raw_of(const Tensor& tensor, bool is_output) {
  const TensorSpec& spec = tensor.spec();
  // The names of formats are literals, so they end in a zero.
  fpconform_tensor raw{.name = spec.name.c_str(),
                       .format = spec.format->name.begin(),
                       .is_output = is_output ? 1 : 0,
                       .rank = static_cast<int32_t>(spec.shape.size()),
                       .data = const_cast<std::byte*>(tensor.bytes().data())};
  for (int64_t axis = raw.rank - 1, stride = 1; axis >= 0; stride *= spec.shape[axis--]) {
    raw.shape[axis] = spec.shape[axis];
    raw.strides[axis] = stride;
  }
  return raw;
}

}  // namespace

Outputs outputs_on_cpu(const Problem& problem) {
  Outputs outputs;
  for (const TensorSpec& spec : problem.outputs) outputs.push_back({Tensor(spec)});
  std::vector<fpconform_tensor> tensors;
  tensors.reserve(problem.inputs.size() + outputs.size());
  for (const Tensor& input : problem.inputs) tensors.push_back(raw_of(input, false));
  for (const Output& each : outputs) tensors.push_back(raw_of(each.tensor, true));
  std::vector<fpconform_attribute> attributes;
  attributes.reserve(problem.attributes.size());
  for (const auto& [key, value] : problem.attributes) attributes.push_back({key.c_str(), value.c_str()});
  const fpconform_problem raw{problem.op.c_str(), tensors.data(), attributes.data(),
                              static_cast<int32_t>(tensors.size()), static_cast<int32_t>(attributes.size())};
  cpu::run_kernel(backend::Call(raw));
  return outputs;
}

Steps computing(std::function<Outputs(Problem& problem)> compute) {
  return {.instead = [compute = std::move(compute)](const backend::Call& call) {
    Problem problem = backend::problem_of(call);
    for (const Output& each : compute(problem)) {
      const backend::TensorView view = call.tensor(each.tensor.spec().name);
      for (int64_t i = 0; i < each.tensor.size(); ++i) {
        if (each.is_written(i))
          backend::store_code(view, i / view.columns(), i % view.columns(), each.tensor.code(i));
      }
    }
  }};
}

Steps changing_inputs(const std::function<void(Problem& problem)>& change) {
  return computing([=](Problem& problem) {
    change(problem);
    return outputs_on_cpu(problem);
  });
}

Steps changing_outputs(const std::function<void(const Problem& problem, Tensor& out)>& change) {
  return computing([=](Problem& problem) {
    Outputs outputs = outputs_on_cpu(problem);
    change(problem, output(outputs, "out").tensor);
    return outputs;
  });
}

void refill(Tensor& tensor, const NewValue& value, const Format* format) {
  Tensor changed({tensor.spec().name, format == nullptr ? &tensor.format() : format, tensor.spec().shape});
  for (int64_t i = 0; i < changed.size(); ++i)
    changed.set_code(i, rounded_code(value(tensor, i), {&changed.format()}));
  tensor = std::move(changed);
}

Steps refilling_input(const char* name, const NewValue& value, const Format* format) {
  return changing_inputs([=](Problem& problem) { refill(problem.input(name), value, format); });
}

Steps dropping_input(const char* name) {
  return changing_inputs([=](Problem& problem) { problem.remove_input(name); });
}

}  // namespace fpconform::faulty
