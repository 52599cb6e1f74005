// The cpu backend as a node of four boards. Board 1 does not answer, and board 2 gets one lane in 32 wrong.
// The argument, if there is one, becomes all that it says about itself, and it then gives no count of boards.

#include "backends/cpu/backend.h"
#include "backends/support/call.h"

namespace fpconform {
namespace {

struct Board {
  int32_t number;
  void* kernels = nullptr;
};

constexpr fpconform_reply kQuiet{nullptr, [](void*, const char*, const char*) {}};

fpconform_status open_board(const char* argument, int32_t device, const fpconform_reply* sink, void** state) {
  return backend::detail::guarded(sink, [&](const backend::Reply& reply) {
    if (*argument == 0) reply.add("devices", "4");
    if (device > 3) throw backend::Unavailable("no slot " + std::to_string(device));
    if (device == 1) throw backend::Unavailable("the board does not answer");
    for (const char* key : {"target", "device", "version.driver"})
      reply.add(key, *argument == 0 ? "1.0" : argument);
    if (*argument != 0) reply.add("note", argument);
    auto* const board = new Board{device};
    *state = board;
    cpu::embedded_backend()->open("", 0, &kQuiet, &board->kernels);
  });
}

fpconform_status run(void* state, const fpconform_problem* problem, const fpconform_reply* reply) {
  const Board& board = *static_cast<Board*>(state);
  const fpconform_status status = cpu::embedded_backend()->run(board.kernels, problem, reply);
  if (board.number != 2) return status;
  const backend::TensorView out(problem->tensors[problem->tensor_count - 1]);
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t column = 5; column < out.columns(); column += 32) *out.at(row, column) ^= std::byte{1};
  }
  return status;
}

void close_board(void* state) {
  cpu::embedded_backend()->close(static_cast<Board*>(state)->kernels);
  delete static_cast<Board*>(state);
}

constexpr fpconform_backend kBackend{FPCONFORM_ABI_VERSION, open_board, run, close_board};

}  // namespace
}  // namespace fpconform

const fpconform_backend* fpconform_get_backend() { return &fpconform::kBackend; }
