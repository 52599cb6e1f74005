// Attention as a oneDNN graph. The library decides what it fuses. A causal rule reaches it as a mask, and the
// cpu backend's codec rounds its f32 result.

#include "backends/onednn/session.h"

#if defined(ONEDNN_BUILD_GRAPH) && defined(FPCONFORM_ONEDNN_HAS_FP8)

#include <algorithm>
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

// One graph for `heads` neighbouring heads, from `first` on.
class HeadsGraph {
 public:
  HeadsGraph(Session& session, const backend::Call& call, int64_t first, int64_t heads)
      : session_(session), call_(call), first_(first), heads_(heads), out_(call.tensor("out")) {}

  // Returns the number of partitions.
  size_t run() {
    const int64_t queries = out_.matrix_rows();
    const int64_t keys = call_.tensor("k").matrix_rows();
    const Value q = dequantized("q");
    const Value k = dequantized("k");
    Value scores = add(Kind::MatMul, {q, k}, queries, keys,
                       [](graph::op& op) { op.set_attr(graph::op::attr::transpose_b, true); });
    const Value alpha = new_value(1, 1, 1);
    *floats(alpha) = cpu::scalar_or_one(call_, "alpha");
    scores = add(Kind::Multiply, {scores, alpha}, queries, keys);
    if (call_.find("mask") || call_.attribute("causal") != "none")
      scores = add(Kind::Add, {scores, mask(queries, keys)}, queries, keys);
    const Value weights = add(Kind::SoftMax, {scores}, queries, keys,
                              [](graph::op& op) { op.set_attr<int64_t>(graph::op::attr::axis, -1); });
    const Value result = add(Kind::MatMul, {weights, dequantized("v")}, queries, out_.columns());
    const size_t partitions = execute();
    const cpu::Encoder encoder = cpu::encoder_of(call_);
    for (int64_t row = 0; row < heads_ * queries; ++row)
      cpu::encode(encoder, floats(result) + (row * out_.columns()), out_.at(first_row(out_, 0) + row),
                  out_.columns());
    return partitions;
  }

 private:
  int64_t first_row(const TensorView& tensor, int64_t head) const {
    return (first_ + head) / (out_.matrices() / tensor.matrices()) * tensor.matrix_rows();
  }
  float* floats(const Value& value) const { return static_cast<float*>(memory_.at(value.get_id())); }

  // It starts as NaN, so that what oneDNN leaves unwritten shows.
  Value new_value(int64_t heads, int64_t rows, int64_t columns) {
    const size_t id = memory_.size();
    memory_[id] = buffers_
                      .emplace_back(static_cast<size_t>(heads * rows * columns),
                                    std::numeric_limits<float>::quiet_NaN())
                      .data();
    return {id, Value::data_type::f32, {1, heads, rows, columns}, Value::layout_type::strided};
  }

  Value add(Kind kind, const std::vector<Value>& inputs, int64_t rows, int64_t columns,
            const std::function<void(graph::op&)>& describe = {}) {
    const Value output = new_value(heads_, rows, columns);
    graph::op op(output.get_id(), kind, inputs, {output});
    if (describe) describe(op);
    graph_.add_op(op);
    return output;
  }

  // Each head gets its own copy of the keys or values that it shares, with the padding between their rows.
  Value dequantized(const std::string& name) {
    const TensorView tensor = call_.tensor(name);
    const std::optional<TensorView> scales = call_.find("scale_" + name);
    const int64_t size = tensor.matrix_rows() * tensor.row_stride();
    const Value stored(memory_.size(), static_cast<Value::data_type>(data_type_of(tensor.format())),
                       {1, heads_, tensor.matrix_rows(), tensor.columns()},
                       Value::dims{heads_ * size, size, tensor.row_stride(), 1});
    std::vector<std::byte>& codes = copies_.emplace_back(static_cast<size_t>(heads_ * size));
    memory_[stored.get_id()] = codes.data();
    std::vector<float> factors;
    for (int64_t head = 0; head < heads_; ++head) {
      std::copy_n(tensor.at(first_row(tensor, head)), size - tensor.row_stride() + tensor.columns(),
                  codes.begin() + (head * size));
      if (head == 0 || (scales && scales->matrices() > 1))
        factors.push_back(scales ? cpu::load_value(*scales, first_row(*scales, head)) : 1.0F);
    }
    return add(Kind::Dequantize, {stored}, tensor.matrix_rows(), tensor.columns(), [&](graph::op& op) {
      op.set_attr(graph::op::attr::scales, factors);
      if (factors.size() > 1)
        op.set_attr<std::string>(graph::op::attr::qtype, "per_channel")
            .set_attr<int64_t>(graph::op::attr::axis, 1);
    });
  }

  Value mask(int64_t queries, int64_t keys) {
    const Value value = new_value(heads_, queries, keys);
    const std::optional<TensorView> given = call_.find("mask");
    const std::string causal = call_.attribute("causal");
    const bool is_causal = causal != "none";
    const int64_t ahead = causal == "top-left" ? 0 : keys - queries;
    float* added = floats(value);
    for (int64_t row = 0; row < heads_ * queries; ++row) {
      const int64_t query = row % queries;
      for (int64_t key = 0; key < keys; ++key, ++added) {
        *added = given ? cpu::load_value(*given, first_row(*given, row / queries) + query, key) : 0;
        if (is_causal && key > query + ahead) *added = -std::numeric_limits<float>::infinity();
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
  int64_t first_;
  int64_t heads_;
  TensorView out_;
  graph::graph graph_{dnnl::engine::kind::cpu};
  std::deque<std::vector<float>> buffers_;
  std::deque<std::vector<std::byte>> copies_;
  std::map<size_t, void*> memory_;
};

}  // namespace

std::string attention(Session& session, const backend::Call& call) {
  // Compiling a graph, and waking oneDNN's threads for each of its partitions, costs far more than a small
  // head. So a graph takes as many heads as keep its intermediates below this many elements.
  constexpr int64_t kMostElements = 1 << 22;
  const TensorView out = call.tensor("out");
  const TensorView keys = call.tensor("k");
  const int64_t per_head = (out.matrix_rows() * keys.matrix_rows()) +
                           ((out.matrix_rows() + keys.matrix_rows()) * (keys.columns() + out.columns()));
  const int64_t step = std::max<int64_t>(kMostElements / per_head, 1);
  size_t partitions = 0;
  for (int64_t first = 0; first < out.matrices(); first += step)
    partitions = HeadsGraph(session, call, first, std::min(step, out.matrices() - first)).run();
  return "graph:" + std::to_string(partitions) + "-partitions";
}

}  // namespace fpconform::onednn

#else

std::string fpconform::onednn::attention(Session& /*session*/, const backend::Call& /*call*/) {
  throw backend::Unsupported("this build of oneDNN " + library_version() + " has no graphs with FP8");
}

#endif
