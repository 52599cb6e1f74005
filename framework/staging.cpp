#include "framework/staging.h"

#include <fmt/format.h>

#include <cstring>
#include <optional>

namespace fpconform {
namespace {

constexpr int64_t kGuardBytes = 4096;
constexpr int64_t kAlignment = 256;

// A tensor's place in memory, with the means to fill and inspect it.
class Staged {
 public:
  Staged(const TensorSpec& spec, const Tensor* input, uint64_t offset, Filler filler)
      : spec_(spec), input_(input), width_(spec.format->bytes()), filler_({"", spec.format, {kAlignment}}) {
    for (int64_t i = 0; i < filler_.size(); ++i) filler_.set_code(i, filler_code(*spec.format, filler));
    const size_t rank = spec.shape.size();
    Shape strides(rank, 1);
    for (size_t axis = rank - 1; axis-- > 0;) {
      const int64_t padding = axis == rank - 2 ? spec.padding.row : spec.padding.matrix;
      strides[axis] = (strides[axis + 1] * spec.shape[axis + 1]) + padding;
    }
    // A tile that runs past the last row lands a whole row further on.
    const int64_t guard = round_up(kGuardBytes + (rank > 1 ? strides[rank - 2] * width_ : 0), kAlignment);
    const int64_t bytes = (2 * guard) + round_up(strides[0] * spec.shape[0] * width_, kAlignment);
    placement_ = {spec.name,
                  std::string(spec.format->name),
                  input == nullptr,
                  spec.shape,
                  strides,
                  offset,
                  static_cast<uint64_t>(bytes),
                  offset + static_cast<uint64_t>(guard)};
  }

  const Placement& placement() const { return placement_; }

  void write(std::byte* memory) const {
    for (uint64_t at = 0; at < placement_.bytes; at += kAlignment) {
      std::memcpy(memory + placement_.offset + at, filler_.bytes().data(), kAlignment);
    }
    if (input_ == nullptr) return;
    for_each_run([&](uint64_t staged, size_t dense, size_t bytes) {
      std::memcpy(memory + staged, &input_->bytes()[dense], bytes);
    });
  }

  void read(const std::byte* memory, Observation& observation) const {
    Tensor after(spec_);
    std::optional<uint64_t> stray;
    uint64_t gap = placement_.offset;
    for_each_run([&](uint64_t staged, size_t dense, size_t bytes) {
      std::memcpy(&after.bytes()[dense], memory + staged, bytes);
      if (!stray) stray = first_change(memory, gap, staged);
      gap = staged + bytes;
    });
    const std::optional<uint64_t> beyond = first_change(memory, gap, placement_.offset + placement_.bytes);
    if (stray || beyond) {
      observation.memory.add_finding(Symptom::out_of_bounds_write,
                                     describe_stray(stray ? *stray : *beyond, gap));
    }
    if (input_ == nullptr) {
      observation.outputs.push_back({std::move(after)});
    } else if (std::memcmp(after.bytes().data(), input_->bytes().data(), after.bytes().size()) != 0) {
      int64_t index = 0;
      while (after.code(index) == input_->code(index)) ++index;
      observation.memory.add_finding(Symptom::input_changed, fmt::format("the kernel changed its input {}",
                                                                         element_of(after, index).name));
    }
  }

 private:
  // Visits each stretch of elements without padding: its staged offset, its dense offset and its length.
  template <class Visit>
  void for_each_run(Visit visit) const {
    const bool dense = spec_.padding.row == 0 && spec_.padding.matrix == 0;
    const int64_t size = spec_.size();
    const int64_t length = dense ? size : spec_.columns();
    for (int64_t first = 0; first < size; first += length) {
      const Shape position = coordinates(spec_.shape, first);
      int64_t element = 0;
      for (size_t axis = 0; axis < position.size(); ++axis)
        element += position[axis] * placement_.strides[axis];
      visit(placement_.data_offset + static_cast<uint64_t>(element * width_),
            static_cast<size_t>(first * width_), static_cast<size_t>(length * width_));
    }
  }

  // `begin` is the start of an element, so the filler's bytes line up with it.
  std::optional<uint64_t> first_change(const std::byte* memory, uint64_t begin, uint64_t end) const {
    const std::byte* const expected = filler_.bytes().data();
    for (uint64_t at = begin; at < end; at += kAlignment) {
      const size_t bytes = std::min<uint64_t>(kAlignment, end - at);
      if (std::memcmp(memory + at, expected, bytes) == 0) continue;
      return at +
             static_cast<uint64_t>(std::mismatch(expected, expected + bytes, memory + at).first - expected);
    }
    return std::nullopt;
  }

  std::string describe_stray(uint64_t at, uint64_t data_end) const {
    const auto width = static_cast<uint64_t>(width_);
    if (at < placement_.data_offset) {
      return fmt::format("the kernel wrote before the start of {}, at element -{}", spec_.name,
                         (placement_.data_offset - at + width - 1) / width);
    }
    return fmt::format("the kernel wrote {} {}, at element {} from its start",
                       at < data_end ? "into the padding of" : "past the end of", spec_.name,
                       (at - placement_.data_offset) / width);
  }

  const TensorSpec& spec_;
  const Tensor* input_;  // null for an output
  int64_t width_;
  Tensor filler_;
  Placement placement_;
};

}  // namespace

Code filler_code(const Format& format, Filler filler) {
  if (filler == Filler::large) return format.max_code() | (format.has_nan() ? 0 : format.sign_mask());
  return format.has_nan() ? format.nan_code() : format.max_code();
}

Observation observe(Executor& executor, const Problem& problem, Filler filler, int64_t variant) {
  std::vector<Staged> tensors;
  Launch launch{problem.op, {problem.attributes.begin(), problem.attributes.end()}};
  launch.attributes.emplace_back("variant", std::to_string(variant));
  uint64_t bytes = 0;
  const auto place = [&](const TensorSpec& spec, const Tensor* input) {
    launch.tensors.push_back(tensors.emplace_back(spec, input, bytes, filler).placement());
    bytes += launch.tensors.back().bytes;
  };
  for (const Tensor& input : problem.inputs) place(input.spec(), &input);
  for (const TensorSpec& spec : problem.outputs) place(spec, nullptr);

  std::byte* const memory = executor.memory(bytes).data();
  for (const Staged& tensor : tensors) tensor.write(memory);
  Observation observation{executor.launch(launch)};
  if (observation.reply.outcome == Outcome::ok) {
    for (const Staged& tensor : tensors) tensor.read(memory, observation);
  }
  return observation;
}

void mark_unwritten(Outputs& after_nan, Outputs& after_large) {
  for (size_t which = 0; which < after_nan.size(); ++which) {
    Output& first = after_nan[which];
    Output& second = after_large[which];
    const Code nan = filler_code(first.tensor.format(), Filler::nan);
    const Code large = filler_code(first.tensor.format(), Filler::large);
    for (int64_t i = 0; i < first.tensor.size(); ++i) {
      if (first.tensor.code(i) != nan || second.tensor.code(i) != large) continue;
      first.unwritten.resize(static_cast<size_t>(first.tensor.size()));
      first.unwritten[static_cast<size_t>(i)] = true;
    }
    second.unwritten = first.unwritten;
  }
}

}  // namespace fpconform
