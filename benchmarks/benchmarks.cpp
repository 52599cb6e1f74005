// What compare.py measures in C++. The argument of each benchmark multiplies its usual size.

#include <benchmark/benchmark.h>
#include <cblas.h>

#include "backends/cpu/backend.h"
#include "backends/cpu/kernels.h"
#include "cases/values.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "framework/accumulator.h"
#include "framework/execution/staging.h"
#include "framework/parallel.h"
#include "operations/operation.h"
#include "references/convert/convert.h"
#include "references/matmul/fast/tiling.h"
#include "references/matmul/model.h"

namespace fpconform {
namespace {

using benchmark::State;

const std::atomic<bool> kNeverCancelled = false;
constexpr const char* kWorkerFlag = "--serve-as-worker";

Case case_named(const std::string& id) { return select_cases({id}, Tier::full, {}).at(0); }

void fill_normally(Tensor& tensor) {
  Random random(1, tensor.spec().name, 0);
  for (int64_t i = 0; i < tensor.size(); ++i) store(tensor, i, random.normal());
}

Problem random_matmul(int64_t m, int64_t n, int64_t k) {
  Problem problem{.op = "matmul"};
  fill_normally(problem.add_input("a", kE4m3, {m, k}));
  fill_normally(problem.add_input("b", kE4m3, {n, k}));
  for (const auto& [operand, rows] : {std::pair{std::string("a"), m}, {"b", n}}) {
    problem.attributes["block_" + operand] = shape_text({rows, k});
    store(problem.add_input("scale_" + operand, kF32, {1, 1}), 0, 0.3);
  }
  problem.add_out({&kBf16}, {m, n});
  return problem;
}

void run_to_a_pass(State& state, const Case& test, Executor& executor) {
  const std::optional<Result> result = run_case(test, 1, {}, executor, kNeverCancelled);
  if (!result || result->status != Status::pass) state.SkipWithError("the case did not pass");
}

// The peer of the matmul references, on the same BLAS and as many threads.
void dgemm(State& state) {
  const auto m = static_cast<int>(state.range(0));
  const auto k = static_cast<int>(state.range(1));
  Random random(1, "dgemm", 0);
  std::vector<double> operands(2 * static_cast<size_t>(m) * k);
  for (double& value : operands) value = random.normal();
  std::vector<double> out(static_cast<size_t>(m) * m);
  openblas_set_num_threads(static_cast<int>(thread_count()));
  for ([[maybe_unused]] auto turn : state) {
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, m, k, 1, operands.data(), k,
                &operands[operands.size() / 2], k, 0, out.data(), m);
  }
  openblas_set_num_threads(1);
}

void convert_reference(State& state) {
  Tensor x({"x", &kF32, {state.range(0) << 24}});
  Tensor out({"out", &kE4m3, x.spec().shape});
  fill_normally(x);
  for ([[maybe_unused]] auto turn : state) convert_into(x, {&kE4m3}, out);
}

// Gives the right outputs of a case with periodic rows in little time: the cpu kernel computes one period.
void multiply_one_period(const backend::Call& call) {
  constexpr int64_t kRows = 251;
  constexpr int64_t kColumns = 241;
  const int64_t depth = call.tensor("a").columns();
  const std::map<std::string_view, std::array<int64_t, 2>> shapes{
      {"a", {kRows, depth}}, {"b", {kColumns, depth}}, {"out", {kRows, kColumns}}};
  std::vector<fpconform_tensor> tensors(call.tensors().begin(), call.tensors().end());
  for (fpconform_tensor& tensor : tensors) {
    if (shapes.contains(tensor.name)) std::ranges::copy(shapes.at(tensor.name), std::begin(tensor.shape));
  }
  fpconform_problem corner = call.raw();
  corner.tensors = tensors.data();
  cpu::matmul(backend::Call(corner));

  const backend::TensorView out = call.tensor("out");
  for (int64_t i = 0; i < out.rows(); ++i) {
    for (int64_t j = i < kRows ? kColumns : 0; j < out.columns(); j += kColumns)
      std::copy_n(out.at(i % kRows), std::min(kColumns, out.columns() - j) * out.element_bytes(),
                  out.at(i, j));
  }
}

// Everything but the kernel: inputs, staging, memory checks, expected values and verdict.
void large_batch(State& state) {
  Case test = case_named("matmul/e4m3-e4m3-bf16/mx32/large-batch-by-item/2560x2560x16384");
  test.parts *= static_cast<int>(state.range(0));
  const backend::Kernel kernel({}, [&](const backend::Call& call) {
    state.PauseTiming();
    multiply_one_period(call);
    state.ResumeTiming();
  });
  const std::unique_ptr<Executor> executor = make_in_process_executor({}, &kernel);
  executor->open();
  for ([[maybe_unused]] auto turn : state) run_to_a_pass(state, test, *executor);
}

void hopper_model(State& state) {
  const Problem problem = random_matmul(1024 * state.range(0), 1024, 4096);
  const Declaration declaration{parse_accumulator("hopper-fp8")};
  for ([[maybe_unused]] auto turn : state) {
    for_each_decoded_tile({problem, 0, declaration}, [&](const MatmulTerms& terms) {
      benchmark::DoNotOptimize(MatmulModel(terms, *declaration.accumulator).outputs());
    });
  }
}

void cpu_matmul(State& state) {
  const backend::Kernel kernel({}, [&](const backend::Call& call) {
    for ([[maybe_unused]] auto turn : state) cpu::matmul(call);
  });
  const std::unique_ptr<Executor> executor = make_in_process_executor({}, &kernel);
  executor->open();
  observe(*executor, random_matmul(2048 * state.range(0), 2048, 2048), Filler::nan);
}

// Built, launched twice in a worker, checked and judged.
void tiny_case(State& state) {
  const Case test = case_named("matmul/e4m3-e4m3-bf16/tensor/ragged/1x1x1");
  const std::unique_ptr<Executor> executor =
      make_worker_executor({}, {{"/proc/self/exe", kWorkerFlag}, std::chrono::minutes(1), &kNeverCancelled});
  executor->open();
  for ([[maybe_unused]] auto turn : state) run_to_a_pass(state, test, *executor);
}

BENCHMARK(dgemm)->Args({3072, 3072})->Args({4096, 4096})->Args({2560, 16384})->UseRealTime();
BENCHMARK(convert_reference)->Arg(1)->Arg(10)->UseRealTime();
BENCHMARK(large_batch)->Arg(1)->Arg(10)->UseRealTime();
BENCHMARK(hopper_model)->Arg(1)->Arg(10)->UseRealTime();
BENCHMARK(cpu_matmul)->Arg(1)->Arg(10)->UseRealTime();
BENCHMARK(tiny_case)->Arg(1)->UseRealTime();

}  // namespace
}  // namespace fpconform

int main(int argc, char** argv) {
  using namespace fpconform;
  if (argc == 2 && std::string_view(argv[1]) == kWorkerFlag) serve_worker(cpu::embedded_backend());
  tune_process();
  benchmark::Initialize(&argc, argv);
  return benchmark::RunSpecifiedBenchmarks() == 0 ? 1 : 0;
}
