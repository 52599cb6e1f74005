// Attention as a oneDNN graph, one head at a time. The library decides what it fuses. A causal rule reaches
// it as a mask, and the cpu backend's codec rounds its f32 result.

#include "backends/onednn/session.h"

#if defined(ONEDNN_BUILD_GRAPH) && defined(FPCONFORM_ONEDNN_HAS_FP8)

#include <deque>
#include <limits>
#include <map>
#include <oneapi/dnnl/dnnl_graph.hpp>

#include "backends/cpu/codec.h"
#include "backends/cpu/scales.h"

namespace fpconform::onednn {
namespace {

namespace graph = dnnl::graph;
using backend::TensorView;
using Kind = graph::op::kind;
using Value = graph::logical_tensor;

class HeadGraph {
 public:
  HeadGraph(Session& session, const backend::Call& call, int64_t head)
      : session_(session), call_(call), head_(head), out_(call.tensor("out")) {}

  // Returns the number of partitions.
  size_t run() {
    const int64_t queries = out_.matrix_rows();
    const int64_t keys = call_.tensor("k").matrix_rows();
    const Value q = dequantized("q");
    const Value k = dequantized("k");
    Value scores = add(Kind::MatMul, {q, k}, queries, keys,
                       [](graph::op& op) { op.set_attr(graph::op::attr::transpose_b, true); });
    const Value alpha = new_value(1, 1);
    *floats(alpha) = cpu::scalar_or_one(call_, "alpha");
    scores = add(Kind::Multiply, {scores, alpha}, queries, keys);
    if (call_.find("mask") || call_.attribute("causal") != "none")
      scores = add(Kind::Add, {scores, mask(queries, keys)}, queries, keys);
    const Value weights = add(Kind::SoftMax, {scores}, queries, keys,
                              [](graph::op& op) { op.set_attr<int64_t>(graph::op::attr::axis, -1); });
    const Value result = add(Kind::MatMul, {weights, dequantized("v")}, queries, out_.columns());
    const size_t partitions = execute();
    const cpu::Encoder encoder = cpu::encoder_of(call_);
    for (int64_t row = 0; row < queries; ++row)
      cpu::encode(encoder, floats(result) + (row * out_.columns()), out_.at(first_row(out_) + row),
                  out_.columns());
    return partitions;
  }

 private:
  int64_t first_row(const TensorView& tensor) const {
    return head_ / (out_.matrices() / tensor.matrices()) * tensor.matrix_rows();
  }
  float* floats(const Value& value) const { return static_cast<float*>(memory_.at(value.get_id())); }

  // It starts as NaN, so that what oneDNN leaves unwritten shows.
  Value new_value(int64_t rows, int64_t columns) {
    const size_t id = memory_.size();
    memory_[id] =
        buffers_.emplace_back(static_cast<size_t>(rows * columns), std::numeric_limits<float>::quiet_NaN())
            .data();
    return {id, Value::data_type::f32, {1, 1, rows, columns}, Value::layout_type::strided};
  }

  Value add(Kind kind, const std::vector<Value>& inputs, int64_t rows, int64_t columns,
            const std::function<void(graph::op&)>& describe = {}) {
    const Value output = new_value(rows, columns);
    graph::op op(output.get_id(), kind, inputs, {output});
    if (describe) describe(op);
    graph_.add_op(op);
    return output;
  }

  Value dequantized(const std::string& name) {
    const TensorView tensor = call_.tensor(name);
    const std::optional<TensorView> scales = call_.find("scale_" + name);
    const int64_t size = tensor.matrix_rows() * tensor.row_stride();
    const Value stored(memory_.size(), static_cast<Value::data_type>(data_type_of(tensor.format())),
                       {1, 1, tensor.matrix_rows(), tensor.columns()},
                       Value::dims{size, size, tensor.row_stride(), 1});
    memory_[stored.get_id()] = tensor.at(first_row(tensor));
    return add(Kind::Dequantize, {stored}, tensor.matrix_rows(), tensor.columns(), [&](graph::op& op) {
      op.set_attr(graph::op::attr::scales,
                  std::vector{scales ? cpu::load_value(*scales, first_row(*scales)) : 1.0F});
    });
  }

  Value mask(int64_t queries, int64_t keys) {
    const Value value = new_value(queries, keys);
    const std::optional<TensorView> given = call_.find("mask");
    const std::string causal = call_.attribute("causal");
    const int64_t ahead = causal == "top-left" ? 0 : keys - queries;
    for (int64_t row = 0; row < queries; ++row) {
      for (int64_t key = 0; key < keys; ++key) {
        float added = given ? cpu::load_value(*given, first_row(*given) + row, key) : 0;
        if (causal != "none" && key > row + ahead) added = -std::numeric_limits<float>::infinity();
        floats(value)[(row * keys) + key] = added;
      }
    }
    return value;
  }

  size_t execute() {
    graph_.finalize();
    const std::vector<graph::partition> partitions = graph_.get_partitions();
    const auto tensors_of = [&](const std::vector<Value>& ports) {
      std::vector<graph::tensor> tensors;
      tensors.reserve(ports.size());
      for (const Value& port : ports) tensors.emplace_back(port, session_.engine, memory_.at(port.get_id()));
      return tensors;
    };
    for (const graph::partition& partition : partitions) {
      if (!partition.is_supported())
        throw backend::Unsupported("oneDNN's graph has no kernel for a part of this attention");
      const std::vector<Value> inputs = partition.get_input_ports();
      const std::vector<Value> outputs = partition.get_output_ports();
      create("graph", [&] {
        return partition.compile(inputs, outputs, session_.engine);
      }).execute(session_.stream, tensors_of(inputs), tensors_of(outputs));
    }
    session_.stream.wait();
    return partitions.size();
  }

  Session& session_;
  const backend::Call& call_;
  int64_t head_;
  TensorView out_;
  graph::graph graph_{dnnl::engine::kind::cpu};
  std::deque<std::vector<float>> buffers_;
  std::map<size_t, void*> memory_;
};

}  // namespace

std::string attention(Session& session, const backend::Call& call) {
  size_t partitions = 0;
  for (int64_t head = 0; head < call.tensor("out").matrices(); ++head)
    partitions = HeadGraph(session, call, head).run();
  return "graph:" + std::to_string(partitions) + "-partitions";
}

}  // namespace fpconform::onednn

#else

std::string fpconform::onednn::attention(Session& /*session*/, const backend::Call& /*call*/) {
  throw backend::Unsupported("this build of oneDNN " + library_version() + " has no graphs with FP8");
}

#endif
