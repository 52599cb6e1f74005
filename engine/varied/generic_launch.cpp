#include "engine/varied/generic_launch.h"

#include <cstring>

#include "engine/folding.h"

namespace fpconform::varied {
namespace {

// Rows that are this many elements further apart keep the alignment that vector loads need.
constexpr int64_t kSlicePadding = 16;

bool is_asked(const Case& test, const Edit& layout) {
  return std::ranges::any_of(test.edits, [&](const Edit& each) {
    return each.applies_to(layout.target) && each.name == layout.name && each.amount == layout.amount;
  });
}

// What a case does to one tensor beyond its padding.
struct Move {
  std::string tensor;
  std::string shared_input;  // The kernel finds this input in the tensor's memory.
  int64_t bytes = 0;         // The tensor starts so much later than an aligned one.
};

// Moves the staged tensors for the launch and back after it, so that the guard zones still show what changed.
class MovingExecutor final : public Executor {
 public:
  MovingExecutor(Executor& inner, std::vector<Move> moves) : inner_(inner), moves_(std::move(moves)) {}

  Reply open() override { return inner_.open(); }
  Reply close() override { return inner_.close(); }
  void release_memory() noexcept override { inner_.release_memory(); }
  std::span<std::byte> memory(size_t bytes) override { return memory_ = inner_.memory(bytes); }

  Reply launch(const Launch& staged) override {
    Launch moved = staged;
    const auto place_of = [&](const std::string& name) -> Placement& {
      return *std::ranges::find(moved.tensors, name, &Placement::name);
    };
    for (const Move& move : moves_) {
      Placement& place = place_of(move.tensor);
      if (!move.shared_input.empty()) copy_elements(place_of(move.shared_input), place);
      std::ranges::rotate(allocation_of(place), allocation_of(place).end() - move.bytes);
      place.data_offset += static_cast<uint64_t>(move.bytes);
    }
    for (const Move& move : moves_) {
      if (move.shared_input.empty()) continue;
      Placement& input = place_of(move.shared_input);
      input = place_of(move.tensor);
      input.name = move.shared_input;
      input.is_output = false;
    }
    Reply reply = inner_.launch(moved);
    for (const Move& move : moves_) {
      const std::span bytes =
          allocation_of(*std::ranges::find(staged.tensors, move.tensor, &Placement::name));
      std::ranges::rotate(bytes, bytes.begin() + move.bytes);
    }
    return reply;
  }

 private:
  std::span<std::byte> allocation_of(const Placement& place) const {
    return memory_.subspan(place.offset, place.bytes);
  }

  void copy_elements(const Placement& from, const Placement& to) const {
    const auto width = static_cast<uint64_t>(parse_format(from.format).bytes());
    const int64_t size = TensorSpec{.shape = from.shape}.size();
    for (int64_t first = 0; first < size; first += from.shape.back()) {
      const Shape position = coordinates(from.shape, first);
      const auto row_of = [&](const Placement& place) {
        int64_t element = 0;
        for (size_t axis = 0; axis < position.size(); ++axis) element += position[axis] * place.strides[axis];
        return &memory_[place.data_offset + (static_cast<uint64_t>(element) * width)];
      };
      std::memcpy(row_of(to), row_of(from), static_cast<uint64_t>(from.shape.back()) * width);
    }
  }

  Executor& inner_;
  std::vector<Move> moves_;
  std::span<std::byte> memory_;
};

// Adds to `moves` what a problem cannot say.
Problem problem_of(const GenericInputs& inputs, const Case& test, std::vector<Move>& moves) {
  Problem problem{.op = "reference", .attributes = {inputs.attributes().begin(), inputs.attributes().end()}};
  problem.attributes.emplace("case", test.id());
  for (const GenericTensor& tensor : inputs.tensors()) {
    const auto has = [&](const char* name, int amount) {
      const Edit layout{tensor.spec.name, name, amount};
      return is_asked(test, layout) && contains(layouts_for(tensor), layout);
    };
    Tensor codes = tensor.codes();
    codes.set_padding({has("slice", 1) ? kSlicePadding : 0, has("slice", 2) ? kSlicePadding : 0});
    const Move move{tensor.spec.name, tensor.always_shares || has(kInPlace, 0) ? tensor.shared_input : "",
                    has("offset", 0) ? tensor.spec.format->bytes() : 0};
    if (move.bytes != 0 || !move.shared_input.empty()) moves.push_back(move);
    if (tensor.is_output) {
      problem.outputs.push_back(codes.spec());
    } else {
      problem.inputs.push_back(std::move(codes));
    }
  }
  return problem;
}

}  // namespace

Edits layouts_for(const GenericTensor& tensor) {
  const std::string& name = tensor.spec.name;
  Edits layouts;
  for (const int axis : {1, 2}) {
    if (tensor.may_be_strided && std::ssize(tensor.spec.shape) > axis)
      layouts.push_back({name, "slice", axis});
  }
  if (tensor.may_be_unaligned) layouts.push_back({name, "offset"});
  if (!tensor.shared_input.empty() && !tensor.always_shares) layouts.push_back({name, kInPlace});
  return layouts;
}

std::vector<Observation> launches_on(Executor& executor, const GenericInputs& inputs, const Case& test) {
  std::vector<Move> moves;
  const Problem problem = problem_of(inputs, test, moves);
  MovingExecutor moving(executor, std::move(moves));
  std::vector<Observation> launches;
  std::vector<std::string> digests;
  // Each filler is tried, since a maximum ignores a stray NaN.
  for (int count = 0; count < std::max(test.launches(), 2) && std::ssize(launches) < kMostJudgedLaunches;
       ++count) {
    Observation launch = observe(moving, problem, count % 2 == 0 ? Filler::nan : Filler::large);
    const bool has_outputs = launch.reply.outcome == Outcome::ok;
    const std::string digest = digest_of(launch.outputs).text() + (launch.memory.failed() ? " and more" : "");
    if (has_outputs && count == 1) mark_unwritten(launches[0].outputs, launch.outputs);
    if (!has_outputs || !contains(digests, digest)) launches.push_back(std::move(launch));
    if (!has_outputs) break;
    digests.push_back(digest);
  }
  return launches;
}

}  // namespace fpconform::varied
