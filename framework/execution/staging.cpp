#include "framework/execution/staging.h"

#include <fmt/format.h>

#include <cstring>
#include <deque>
#include <optional>

#include "framework/layout.h"
#include "framework/platform/memory.h"

namespace fpconform {
namespace {

constexpr int64_t kGuardBytes = 4096;
constexpr int64_t kAlignment = 256;
constexpr int64_t kBytesPerTimeout = int64_t{128} << 20;
constexpr int64_t kFillerBytes = 4096;

enum class Direction : uint8_t { input, output };

Code filler_code(const Format& format, Filler filler, Direction role) {
  if (filler == Filler::nan) return format.has_nan() ? format.nan_code() : format.max_code();
  // An output's differs from any input's, or a kernel that copies padding would seem to have written nothing.
  return (format.max_code() - (role == Direction::output ? 1 : 0)) |
         (format.has_nan() ? 0 : format.sign_mask());
}

// A tensor's place in memory, with the means to fill and inspect it.
class Staged {
 public:
  Staged(const TensorSpec& spec, const Tensor* input, uint64_t offset, Code code)
      : spec_(spec), input_(input), width_(spec.format->bytes()) {
    std::memcpy(filler_.data(), &code, sizeof code);
    for (auto done = static_cast<size_t>(width_); done < filler_.size(); done *= 2)
      std::memcpy(&filler_[done], filler_.data(), done);
    const size_t rank = spec.shape.size();
    Shape strides(rank, 1);
    for (size_t axis = rank - 1; axis-- > 0;) {
      int64_t padding = axis == rank - 2 ? spec.padding.row : 0;
      if (axis == rank - 3) padding = spec.padding.matrix;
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
    uint64_t gap = placement_.offset;
    if (input_ != nullptr) {
      for_each_run([&](uint64_t staged, size_t dense, size_t bytes) {
        fill(memory, gap, staged);
        if (const std::optional<Code> first = counts_from(dense)) {
          count_up(*first, {memory + staged, bytes});
        } else {
          std::memcpy(memory + staged, &input_->bytes()[dense], bytes);
        }
        gap = staged + bytes;
      });
    }
    fill(memory, gap, placement_.offset + placement_.bytes);
  }

  void read(const std::byte* memory, Observation& observation) const {
    std::vector<std::byte> out;
    if (input_ == nullptr) {
      out.reserve(static_cast<size_t>(spec_.size() * width_));
      platform::prefer_huge_pages(out.data(), out.capacity());
    }
    std::optional<uint64_t> stray;
    std::optional<int64_t> changed;
    uint64_t gap = placement_.offset;
    for_each_run([&](uint64_t staged, size_t dense, size_t bytes) {
      if (input_ == nullptr) {
        out.insert(out.end(), memory + staged, memory + staged + bytes);
      } else if (!changed && !holds_input({memory + staged, bytes}, dense)) {
        const std::span given = input_->bytes().subspan(dense, bytes);
        changed =
            (std::mismatch(given.begin(), given.end(), memory + staged).first - input_->bytes().begin()) /
            width_;
      }
      if (!stray) stray = first_change(memory, gap, staged);
      gap = staged + bytes;
    });
    if (!stray) stray = first_change(memory, gap, placement_.offset + placement_.bytes);
    if (stray) observation.memory.add_finding(Symptom::out_of_bounds_write, describe_stray(*stray, gap));
    if (input_ == nullptr) {
      observation.outputs.push_back({Tensor(spec_, std::move(out))});
    } else if (changed) {
      observation.memory.add_finding(Symptom::input_changed, fmt::format("the kernel changed its input {}",
                                                                         element_of(*input_, *changed).name));
    }
  }

 private:
  std::optional<Code> counts_from(size_t dense) const {
    const std::optional<Code> first = input_->counts_from();
    return first ? std::optional(*first + static_cast<Code>(dense / sizeof(Code))) : std::nullopt;
  }

  bool holds_input(std::span<const std::byte> staged, size_t dense) const {
    if (const std::optional<Code> first = counts_from(dense)) return counts_up(*first, staged);
    return std::memcmp(&input_->bytes()[dense], staged.data(), staged.size()) == 0;
  }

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

  // Here and below, `begin` is the start of an element, so the filler's bytes line up with it.
  void fill(std::byte* memory, uint64_t begin, uint64_t end) const {
    for (uint64_t at = begin; at < end; at += kFillerBytes)
      std::memcpy(memory + at, filler_.data(), std::min<uint64_t>(kFillerBytes, end - at));
  }

  std::optional<uint64_t> first_change(const std::byte* memory, uint64_t begin, uint64_t end) const {
    const std::byte* const expected = filler_.data();
    for (uint64_t at = begin; at < end; at += kFillerBytes) {
      const size_t bytes = std::min<uint64_t>(kFillerBytes, end - at);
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
  std::array<std::byte, kFillerBytes> filler_{};
  Placement placement_;
};

// Without an early end, so that it vectorizes.
template <class Word>
bool holds_word(std::span<const std::byte> bytes, Word wanted) {
  Word found = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    found |= static_cast<Word>(word == wanted ? 1 : 0);
  }
  return found != 0;
}

// Back from the storage of its layout.
void read_layout(const TensorSpec& spec, Output& output, Verdict& memory) {
  if (const std::optional<int64_t> dirty = first_dirty_padding(spec, output.tensor)) {
    memory.add_finding(Symptom::unwritten,
                       fmt::format("the layout {} pads with zeros, and {} is padding that is not zero",
                                   name_of(spec.layout), element_of(output.tensor, *dirty).name));
  }
  output.tensor = from_layout(spec, output.tensor.bytes());
}

}  // namespace

Observation observe(Executor& executor, const Problem& problem, Filler filler, int64_t variant) {
  std::vector<Staged> tensors;
  Launch launch{problem.op, {problem.attributes.begin(), problem.attributes.end()}};
  launch.attributes.emplace_back("variant", std::to_string(variant));
  uint64_t bytes = 0;
  std::deque<Tensor> storages;
  const auto place = [&](const TensorSpec& spec, const Tensor* input) {
    const Code code =
        filler_code(*spec.format, filler, input == nullptr ? Direction::output : Direction::input);
    if (spec.layout == Layout::dense) {
      tensors.emplace_back(spec, input, bytes, code);
    } else {
      // The kernel gets the storage, and attributes say what it holds.
      const Tensor& storage =
          storages.emplace_back(input == nullptr ? Tensor(storage_of(spec)) : laid_out(*input, code));
      tensors.emplace_back(storage.spec(), input == nullptr ? nullptr : &storage, bytes,
                           storage_filled_with(spec, code));
      launch.attributes.insert(launch.attributes.end(),
                               {{spec.name + "_layout", std::string(name_of(spec.layout))},
                                {spec.name + "_format", std::string(spec.format->name)},
                                {spec.name + "_shape", shape_text(spec.shape)}});
    }
    bytes += launch.tensors.emplace_back(tensors.back().placement()).bytes;
  };
  for (const Tensor& input : problem.inputs) place(input.spec(), &input);
  for (const TensorSpec& spec : problem.outputs) place(spec, nullptr);

  launch.timeout_factor = ceil_div(static_cast<int64_t>(bytes), kBytesPerTimeout);

  std::byte* const memory = executor.memory(bytes).data();
  for (const Staged& tensor : tensors) tensor.write(memory);
  Observation observation{executor.launch(launch)};
  if (observation.reply.outcome != Outcome::ok) return observation;
  for (const Staged& tensor : tensors) tensor.read(memory, observation);
  for (size_t i = 0; i < problem.outputs.size(); ++i) {
    if (problem.outputs[i].layout != Layout::dense)
      read_layout(problem.outputs[i], observation.outputs[i], observation.memory);
  }
  return observation;
}

bool holds_filler(const Outputs& outputs, Filler filler) {
  return std::ranges::any_of(outputs, [filler](const Output& each) {
    const Tensor& tensor = each.tensor;
    const Code code = filler_code(tensor.format(), filler, Direction::output);
    if (tensor.format().bytes() == 1)
      return std::memchr(tensor.bytes().data(), static_cast<int>(code), tensor.bytes().size()) != nullptr;
    return tensor.format().bytes() == 2 ? holds_word(tensor.bytes(), static_cast<uint16_t>(code))
                                        : holds_word(tensor.bytes(), code);
  });
}

void mark_unwritten(Outputs& after_nan, Outputs& after_large) {
  for (size_t which = 0; which < after_nan.size(); ++which) {
    Output& first = after_nan[which];
    Output& second = after_large[which];
    if (std::memcmp(first.tensor.bytes().data(), second.tensor.bytes().data(), first.tensor.bytes().size()) ==
        0)
      continue;
    const Code nan = filler_code(first.tensor.format(), Filler::nan, Direction::output);
    const Code large = filler_code(first.tensor.format(), Filler::large, Direction::output);
    for (int64_t i = 0; i < first.tensor.size(); ++i) {
      if (first.tensor.code(i) != nan || second.tensor.code(i) != large) continue;
      first.unwritten.resize(static_cast<size_t>(first.tensor.size()));
      first.unwritten[static_cast<size_t>(i)] = true;
    }
    second.unwritten = first.unwritten;
  }
}

}  // namespace fpconform
