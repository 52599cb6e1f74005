// The parts of a sweep are judged on several threads, and must give what they give one after another.

#include <thread>

#include "backends/cpu/kernels.h"
#include "engine/folding.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "fpconform/kernel.h"
#include "tests/support.h"

namespace fpconform {
namespace {

constexpr int kShortSweepParts = 40;
constexpr int64_t kShortSweepChunk = 4099;
constexpr Code kShortSweepStart = 0x3F870000;

// It stands in for a worker, or for a kernel that must stay on the caller's thread.
class WatchedExecutor final : public Executor {
 public:
  WatchedExecutor(const fpconform_backend* kernel, bool is_worker)
      : inner_(make_in_process_executor({}, kernel)), is_worker_(is_worker) {}

  Reply open() override { return inner_->open(); }
  std::span<std::byte> memory(size_t bytes) override { return inner_->memory(bytes); }
  Reply close() override { return inner_->close(); }
  void release_memory() noexcept override {}
  bool allows_any_thread() const override { return is_worker_; }

  Reply launch(const Launch& launch) override {
    EXPECT_FALSE(is_busy_.exchange(true));
    EXPECT_TRUE(is_worker_ || std::this_thread::get_id() == owner_);
    std::this_thread::yield();
    Reply reply = inner_->launch(launch);
    is_busy_ = false;
    return reply;
  }

 private:
  std::unique_ptr<Executor> inner_;
  bool is_worker_;
  std::thread::id owner_ = std::this_thread::get_id();
  std::atomic<bool> is_busy_ = false;
};

using Mischief = std::function<void(const backend::Call& call, int64_t part)>;

enum class Writes : uint8_t { all, all_but_one };

Result short_sweep(const Mischief& mischief, bool is_worker, Code start = kShortSweepStart,
                   Writes writes = Writes::all) {
  Case test = select_cases({"convert/f32-e4m3/rne-nosat/exhaustive"}, Tier::full, {}).at(0);
  test.parts = kShortSweepParts;
  test.build = [encoding = test.problem(1, 0).out_encoding(), start](Random&, int part) {
    Problem problem{.op = "convert"};
    const Code first = start + static_cast<Code>(part * kShortSweepChunk);
    problem.inputs.push_back(Tensor::counting({"x", &kF32, {kShortSweepChunk}}, first));
    problem.add_out(encoding, {kShortSweepChunk});
    return problem;
  };
  const backend::Kernel kernel({}, [&](const backend::Call& call) {
    std::byte& fifth = *call.tensor("out").at(0, 5);
    const std::byte filler = fifth;
    cpu::run_kernel(call);
    if (writes == Writes::all_but_one) fifth = filler;
    mischief(call, (*call.tensor("x").data<Code>() - start) / kShortSweepChunk);
  });
  WatchedExecutor executor(&kernel, is_worker);
  executor.open();
  const std::atomic<bool> never = false;
  return run_case(test, 1, {.name = "short", .available = true}, executor, never).value_or(Result{});
}

Result on_threads_as_in_turn(const Mischief& mischief) {
  const Result in_turn = short_sweep(mischief, false);
  Result on_threads = short_sweep(mischief, true);
  EXPECT_EQ(on_threads.status, in_turn.status);
  EXPECT_EQ(on_threads.digest, in_turn.digest);
  EXPECT_EQ(on_threads.reason, in_turn.reason);
  EXPECT_EQ(on_threads.failed_part, in_turn.failed_part);
  EXPECT_EQ(on_threads.launches.count, in_turn.launches.count);
  EXPECT_EQ(on_threads.verdict.findings, in_turn.verdict.findings);
  EXPECT_EQ(on_threads.verdict.where, in_turn.verdict.where);
  EXPECT_EQ(on_threads.verdict.strength.outputs, in_turn.verdict.strength.outputs);
  return on_threads;
}

TEST(Sweeps, CountTheirInputsAsIfTheyWereStored) {
  const Tensor counted = Tensor::counting({"x", &kF32, {kShortSweepChunk}}, 0xFFFF0000);
  Tensor stored(counted.spec());
  for (int64_t i = 0; i < stored.size(); ++i) {
    stored.set_code(i, 0xFFFF0000 + static_cast<Code>(i));
    ASSERT_EQ(counted.code(i), stored.code(i));
  }
  EXPECT_TRUE(std::ranges::equal(counted.bytes(), stored.bytes()));

  Tensor changed = counted;
  changed.set_code(3, 0);
  stored.set_code(3, 0);
  EXPECT_FALSE(changed.counts_from());
  EXPECT_TRUE(std::ranges::equal(changed.bytes(), stored.bytes()));
  EXPECT_TRUE(counts_up(0xFFFF0000, counted.bytes()));
}

TEST(Sweeps, HaveTheSameDigestOnThreads) {
  const Result result = on_threads_as_in_turn([](const backend::Call&, int64_t) {});
  EXPECT_EQ(result.status, Status::pass);
  EXPECT_FALSE(result.digest.empty());
  EXPECT_EQ(result.verdict.strength.outputs, kShortSweepParts * kShortSweepChunk);
}

TEST(Sweeps, NameTheFirstPartThatIsWrong) {
  for (const auto& [tensor, column, symptom] : {std::tuple{"out", int64_t{5}, Symptom::wrong_value},
                                                {"out", kShortSweepChunk, Symptom::out_of_bounds_write},
                                                {"x", int64_t{7}, Symptom::input_changed},
                                                {"x", kShortSweepChunk - 1, Symptom::input_changed}}) {
    const Result result =
        on_threads_as_in_turn([name = tensor, at = column](const backend::Call& call, int64_t part) {
          if (part >= 17 && part < 25) *call.tensor(name).at(0, at) ^= std::byte{0x10};
        });
    EXPECT_TRUE(result.verdict.shows(symptom)) << tensor << " " << column;
    EXPECT_EQ(result.failed_part, 17);
  }
}

TEST(Sweeps, LaunchAPartOnceUnlessItHoldsItsFiller) {
  // These inputs overflow, so every right output is NaN.
  constexpr Code kOverflowing = 0x7E000000;
  const Result right = short_sweep([](const backend::Call&, int64_t) {}, true, kOverflowing);
  EXPECT_EQ(right.status, Status::pass);
  EXPECT_EQ(right.launches.count, kShortSweepParts);
}

TEST(Sweeps, DigestPartsOfOneValueLikeAnyOthers) {
  // The first parts give zeros, and the later ones the least subnormal.
  const Result result = short_sweep([](const backend::Call&, int64_t) {}, true, 0x3A7F0000);
  Digest due;
  for (int64_t part = 0; part < kShortSweepParts; ++part) {
    Tensor out({"out", &kE4m3, {kShortSweepChunk}});
    for (int64_t i = 0; i < out.size(); ++i) out.set_code(i, (part * kShortSweepChunk) + i > 0x10000 ? 1 : 0);
    due.add(digest_of({{out}}).value());
  }
  EXPECT_EQ(result.digest, due.text());
}

TEST(Sweeps, FindAnUnwrittenOutputWhoseRightValueIsEitherFiller) {
  for (const float input : {1e30F, 416.0F}) {
    const Result result = short_sweep([](const backend::Call&, int64_t) {}, true, std::bit_cast<Code>(input),
                                      Writes::all_but_one);
    EXPECT_EQ(result.status, Status::fail) << input;
    EXPECT_TRUE(result.verdict.shows(Symptom::unwritten)) << input;
    EXPECT_EQ(result.launches.count, 2 * kShortSweepParts);
  }
}

TEST(Sweeps, EndAtTheFirstPartThatIsDeclined) {
  const Result result = on_threads_as_in_turn([](const backend::Call& call, int64_t part) {
    if (part == 10) *call.tensor("out").at(0) ^= std::byte{0x10};
    if (part > 10) throw backend::Unsupported("not part " + std::to_string(part));
  });
  EXPECT_EQ(result.status, Status::fail);
  EXPECT_EQ(result.reason, "not part 11");
}

}  // namespace
}  // namespace fpconform
