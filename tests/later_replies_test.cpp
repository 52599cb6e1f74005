// Nothing that a later kernel, part or launch of a case says may erase a failure.

#include "backends/cpu/backend.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "fpconform/kernel.h"
#include "tests/support.h"

namespace fpconform {
namespace {

// The cpu backend. Its argument says what it replies from its second call on, and whether its first is wrong.
class Turncoat {
 public:
  Turncoat(std::string_view argument, int32_t /*device*/, const backend::Reply& /*reply*/)
      : words_(split(argument, ',')) {
    cpu::embedded_backend()->open("", 0, &kUnheard, &kernels_);
  }
  Turncoat(const Turncoat&) = delete;
  Turncoat& operator=(const Turncoat&) = delete;
  ~Turncoat() { cpu::embedded_backend()->close(kernels_); }

  void run(const backend::Call& call, const backend::Reply& reply) {
    if (contains(words_, "variant")) reply.add("variants", "2");
    cpu::embedded_backend()->run(kernels_, &call.raw(), &kUnheard);
    if (calls_++ == 0) {
      if (contains(words_, "wrong")) *call.tensor("out").at(0) ^= std::byte{0x40};
      return;
    }
    if (contains(words_, "covers")) reply.add("covers", "convert/*");
    if (contains(words_, "decline")) throw backend::Unsupported("no such kernel");
    if (contains(words_, "vanish")) throw backend::Unavailable("the board is gone");
    if (contains(words_, "error")) throw std::runtime_error("a launch failed");
  }

 private:
  static constexpr fpconform_reply kUnheard{nullptr, [](void*, const char*, const char*) {}};

  std::vector<std::string> words_;
  int calls_ = 0;
  void* kernels_ = nullptr;
};

// `later` is what the second call is: another variant, part or launch.
Result result_of_turncoat(const std::string& later, const std::string& behaviour) {
  Case test = select_cases({"matmul/e4m3-e4m3-f32/unscaled/one-hot-k"}, Tier::standard, {}).at(0);
  test.build = [problem = test.problem(1, 0)](Random&, int) { return problem; };
  test.parts = later == "part" ? 2 : 1;
  test.launches = later == "launch" ? 2 : 1;
  const auto executor =
      make_in_process_executor({.argument = later + "," + behaviour}, &backend::kBackendOf<Turncoat>);
  executor->open();
  const std::atomic<bool> never = false;
  return run_case(test, 1, {.name = "turncoat", .available = true}, *executor, never).value_or(Result{});
}

TEST(LaterReplies, EraseNoFailure) {
  for (const std::string later : {"variant", "part", "launch"}) {
    for (const auto& [reply, alone] : {std::pair<std::string, Status>{"nothing", Status::pass},
                                       {"covers", Status::unsupported},
                                       {"decline", Status::unsupported},
                                       {"vanish", Status::skipped},
                                       {"error", Status::fail}}) {
      const Result right = result_of_turncoat(later, reply);
      EXPECT_EQ(right.status, alone) << later << " " << reply;
      EXPECT_FALSE(right.verdict.shows(Symptom::wrong_value)) << later << " " << reply;
      // The symptom matters too: without it, a waiver for errors would cover the wrong value.
      const Result wrong = result_of_turncoat(later, reply + ",wrong");
      EXPECT_EQ(wrong.status, Status::fail) << later << " " << reply;
      EXPECT_TRUE(wrong.verdict.shows(Symptom::wrong_value)) << later << " " << reply;
    }
  }
}

}  // namespace
}  // namespace fpconform
