// The cpu backend's `neg` as a board, board9, to which something happens. The argument says what and when:
//   crash        at every launch
//   crash@3      at the third call of its process, of which `open` is the first
//   crash@3+     from then on
//   crash@close
// UNRELIABLE_BOARD holds the board's serial number.

#include <cstdio>
#include <cstdlib>
#include <thread>

#include "backends/cpu/backend.h"
#include "fpconform/kernel.h"
#include "tests/modules/endings.h"

namespace fpconform {
namespace {

constexpr fpconform_reply kUnheard{nullptr, [](void*, const char*, const char*) {}};

class Board {
 public:
  Board(std::string_view argument, int32_t /*device*/, const backend::Reply& reply)
      : what_(argument.substr(0, argument.find('@'))),
        when_(argument.substr(std::min(what_.size() + 1, argument.size()))) {
    if (!when_.empty() && is_due()) stop();
    const char* const serial = std::getenv("UNRELIABLE_BOARD");
    reply.add("target", "board9");
    reply.add("board", serial == nullptr ? "" : serial);
    reply.add("evidence", what_ == "emulate" ? "emulated" : "hardware");
    reply.add("takes", "neg/e4m3");
    cpu::embedded_backend()->open("", 0, &kUnheard, &kernels_);
  }
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;

  ~Board() {
    cpu::embedded_backend()->close(kernels_);
    if (what_ == "spoil-heap" && calls_ > 1) crash();
    if (when_ == "close") end_process();
  }

  void run(const backend::Call& call, const backend::Reply& reply) {
    ++calls_;
    const bool strikes = is_due();
    if (strikes) stop();
    if (strikes && what_ == "idle") return;
    cpu::embedded_backend()->run(kernels_, &call.raw(), &kUnheard);
    if (strikes && what_ == "miscompute") *call.tensor("out").at(0) ^= std::byte{1};
    if (what_ == "vanish-after-error" && calls_ == 2) *call.tensor("out").at(0) ^= std::byte{1};
    if (strikes && what_ == "boast") reply.add("variants", "999999999999");
  }

 private:
  bool is_due() const {
    if (when_.empty() || when_ == "close") return when_.empty();
    return when_.ends_with('+') ? calls_ >= std::stoi(when_) : calls_ == std::stoi(when_);
  }

  void end_process() const {
    if (what_ == "daemonize") start_daemon();
    if (what_ == "crash" || what_ == "daemonize") crash();
    if (what_ == "exit") std::exit(0);
    if (what_ == "quick-exit") std::quick_exit(0);
    if (what_ == "raw-exit") _exit(0);
    if (what_ == "hang") {
      std::fputs("hanging\n", stderr);
      wait_for_ever();
    }
  }

  void stop() const {
    end_process();
    if (what_ == "dawdle") std::this_thread::sleep_for(std::chrono::milliseconds(125));
    if (what_ == "error") throw std::runtime_error("a launch failed");
    if (what_ == "decline") throw backend::Unsupported("no such kernel");
    if (what_.starts_with("vanish")) throw backend::Unavailable("the board is off the bus");
  }

  std::string what_;
  std::string when_;
  int calls_ = 1;
  void* kernels_ = nullptr;
};

}  // namespace
}  // namespace fpconform

const fpconform_backend* fpconform_get_backend() { return &fpconform::backend::kBackendOf<fpconform::Board>; }
