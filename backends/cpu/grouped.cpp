// A grouped matmul as one matmul for each group: on views where its rows lie together, and else on copies.

#include <cstring>

#include "backends/cpu/codec.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/scales.h"
#include "backends/support/sub_call.h"

namespace fpconform::cpu {
namespace {

using backend::Call;
using backend::SubCall;
using backend::TensorView;

using Multiply = std::function<void(const Call&)>;

constexpr std::array kOfRows{"scale_a", "zero_a"};
constexpr std::array kOfWeights{"b", "scale_b", "zero_b", "offset_b"};

void keep_item(SubCall& part, const char* name, int64_t item) {
  if (const fpconform_tensor* const tensor = part.find(name); tensor != nullptr && tensor->rank == 3)
    part.narrow(name, 3, item, 1);
}

// With the weights, the alpha and the bias of one expert.
SubCall call_of_expert(const Call& call, int64_t expert) {
  SubCall part(call, "matmul");
  for (const char* name : kOfWeights) keep_item(part, name, expert);
  if (const std::optional<TensorView> alpha = call.find("alpha"))
    part.narrow("alpha", 1, expert % alpha->columns(), 1);
  part.narrow("bias", 2, expert, 1);
  return part;
}

// The rows of A that share a scale, or 0 without scales.
int64_t rows_under_scale(const Call& call) {
  return call.find("scale_a") || call.find("zero_a") ? call.block("block_a").rows : 0;
}

template <class Work>
void for_each_expert(const Call& call, int64_t experts, Work work) {
  const TensorView b = call.tensor("b");
  parallel_for(experts, b.matrix_rows() * b.columns(), [&](int64_t first, int64_t end) {
    for (int64_t expert = first; expert < end; ++expert) work(expert);
  });
}

void multiply_rows_in_place(const Call& call, const TensorView& ends, bool is_masked,
                            const Multiply& multiply) {
  for_each_expert(call, ends.columns(), [&](int64_t group) {
    const int64_t first = is_masked || group == 0 ? 0 : index_at(ends, group - 1);
    const int64_t count = index_at(ends, group) - first;
    if (count == 0) return;
    SubCall part = call_of_expert(call, group);
    for (const char* name : {"a", "out"}) {
      keep_item(part, name, group);
      part.narrow(name, 2, first, count);
    }
    for (const char* name : kOfRows) {
      keep_item(part, name, group);
      if (rows_under_scale(call) == 1) part.narrow(name, 2, first, count);
    }
    multiply(part.call());
  });
}

void multiply_along_k(const Call& call, const TensorView& ends, const Multiply& multiply) {
  const TensorView out = call.tensor("out");
  for_each_expert(call, ends.columns(), [&](int64_t group) {
    const int64_t first = group == 0 ? 0 : index_at(ends, group - 1);
    const int64_t count = index_at(ends, group) - first;
    for (int64_t row = group * out.matrix_rows(); count == 0 && row < (group + 1) * out.matrix_rows(); ++row)
      std::fill(out.at(row), out.at(row, out.columns()), std::byte{0});
    if (count == 0) return;
    SubCall part(call, "matmul");
    keep_item(part, "out", group);
    for (const std::string operand : {"a", "b"}) {
      part.narrow(operand, 1, first, count);
      const std::string scales = "scale_" + operand;
      if (!call.find(scales)) continue;
      keep_item(part, scales.c_str(), group);
      const int64_t width = call.block("block_" + operand).columns;
      part.narrow(scales, 1, first / width, blocks_of(count, width));
    }
    multiply(part.call());
  });
}

// Top-k routing. Each expert's rows go to their slots, in f32 if they are weighed or added up afterwards.
class Routing {
 public:
  Routing(const Call& call, const TensorView& experts)
      : call_(call),
        experts_(experts),
        out_(call.tensor("out")),
        weights_(decoded(call, "routing_weights")),
        slots_(experts.rows() * experts.columns()),
        combines_(!weights_.empty() || out_.rows() != slots_),
        rows_(static_cast<size_t>(combines_ ? slots_ * out_.columns() : 0)) {}

  void run(const Multiply& multiply) {
    std::vector<std::vector<int64_t>> slots_of(static_cast<size_t>(call_.tensor("b").matrices()));
    for (int64_t slot = 0; slot < slots_; ++slot) {
      if (const int32_t expert = index_at(experts_, slot); expert >= 0) {
        slots_of[expert].push_back(slot);
      } else if (!combines_) {
        std::fill(out_.at(slot), out_.at(slot, out_.columns()), std::byte{0});
      }
    }
    for_each_expert(call_, std::ssize(slots_of), [&](int64_t expert) {
      if (!slots_of[expert].empty()) run_expert(expert, slots_of[expert], multiply);
    });
    if (combines_) combine();
  }

 private:
  void gather(SubCall& part, const char* name, std::span<const int64_t> slots) const {
    const std::optional<TensorView> all = call_.find(name);
    if (!all) return;
    const TensorView some = part.replace(name, all->raw().format, 1, std::ssize(slots), all->columns());
    for (int64_t i = 0; i < std::ssize(slots); ++i) {
      const int64_t row = slots[i] / (slots_ / all->rows());
      std::copy(all->at(row), all->at(row, all->columns()), some.at(i));
    }
  }

  void run_expert(int64_t expert, std::span<const int64_t> slots, const Multiply& multiply) {
    SubCall part = call_of_expert(call_, expert);
    gather(part, "a", slots);
    if (rows_under_scale(call_) != 0) {
      for (const char* name : kOfRows) gather(part, name, slots);
      part.set_attribute("block_a", "1x" + std::to_string(call_.block("block_a").columns));
    }
    const TensorView source =
        part.replace("out", combines_ ? "f32" : out_.raw().format, 1, std::ssize(slots), out_.columns());
    if (combines_) part.set_attribute("overflow", "nonfinite");
    multiply(part.call());
    for (int64_t i = 0; i < std::ssize(slots); ++i) {
      void* const to = combines_ ? static_cast<void*>(&rows_[slots[i] * out_.columns()]) : out_.at(slots[i]);
      std::memcpy(to, source.at(i), static_cast<size_t>(source.columns() * source.element_bytes()));
    }
  }

  void combine() {
    const int64_t n = out_.columns();
    const int64_t count = slots_ / out_.rows();
    const Encoder encoder = encoder_of(call_);
    parallel_for(out_.rows(), count * n, [&](int64_t first, int64_t end) {
      for (int64_t row = first; row < end; ++row) {
        float* const sums = &rows_[row * count * n];
        for (int64_t slot = row * count; slot < (row + 1) * count; ++slot) {
          if (!weights_.empty()) cpu::multiply(&rows_[slot * n], n, weights_[slot]);
          for (int64_t j = 0; slot > row * count && j < n; ++j) sums[j] += rows_[(slot * n) + j];
        }
        encode(encoder, sums, out_.at(row), n);
      }
    });
  }

  const Call& call_;
  TensorView experts_;
  TensorView out_;
  std::vector<float> weights_;
  int64_t slots_;
  bool combines_;
  std::vector<float> rows_;
};

}  // namespace

void grouped_matmul(const Call& call, const Multiply& multiply) {
  if (const int64_t rows = rows_under_scale(call); rows > 1 && rows < call.tensor("a").matrix_rows())
    throw backend::Unsupported("no kernel for groups whose rows share scales in blocks");
  if (const std::optional<TensorView> experts = call.find("experts"))
    return Routing(call, *experts).run(multiply);
  if (const std::optional<TensorView> ends = call.find("k_offsets"))
    return multiply_along_k(call, *ends, multiply);
  const std::optional<TensorView> counts = call.find("counts");
  multiply_rows_in_place(call, counts ? *counts : call.tensor("offsets"), counts.has_value(), multiply);
}

}  // namespace fpconform::cpu
