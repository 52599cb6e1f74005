#include "bringup/qualify/recordings.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "bringup/qualify/layout_check.h"
#include "bringup/qualify/samples.h"
#include "engine/declaring.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "files/safetensors.h"
#include "framework/accumulator.h"
#include "framework/execution/staging.h"
#include "references/units/unit.h"

namespace fpconform {
namespace {

// The samples of one launch lie on the diagonal of its output.
constexpr int64_t kSamplesPerLaunch = 64;
constexpr int64_t kSamplesOfOneFormat = 2048;
constexpr int64_t kSamplesOfTwoFormats = 256;

std::vector<double> row_of(const Tensor& tensor, int64_t row, int64_t repeat = 1) {
  std::vector<double> values;
  values.reserve(static_cast<size_t>(tensor.spec().columns() * repeat));
  for (int64_t k = 0; k < tensor.spec().columns() * repeat; ++k)
    values.push_back(tensor.value((row * tensor.spec().columns()) + (k / repeat)));
  return values;
}

// The tensors of a recording, with a row for each sample.
class Tape {
 public:
  Tape(const Problem& launch, int64_t samples) {
    for (const Tensor& input : launch.inputs) {
      if (input.spec().name != "c")
        all_.add_input(input.spec().name, input.format(), {samples, input.spec().columns()});
    }
    all_.add_input("c", kF32, {samples});
    all_.add_input("d", kF32, {samples});
  }

  int64_t length() const { return length_; }
  bool is_full() const { return length_ == all_.input("d").size(); }

  void add(const Problem& launch, const Tensor& out) {
    for (int64_t row = 0; row < kSamplesPerLaunch; ++row, ++length_) {
      const int64_t diagonal = (row * out.spec().columns()) + row;
      all_.input("d").set_code(length_, out.code(diagonal));
      for (const Tensor& from : launch.inputs) {
        Tensor& to = all_.input(from.spec().name);
        const int64_t width = from.spec().name == "c" ? 1 : from.spec().columns();
        const int64_t first = from.spec().name == "c" ? diagonal : row * width;
        for (int64_t k = 0; k < width; ++k) to.set_code((length_ * width) + k, from.code(first + k));
      }
    }
  }

  bool is_modelled_by(const Accumulator& unit) const {
    const Tensor* const scales = all_.find_input("scale_a");
    // IEEE additions may come in any order.
    return unit.terms > 1 && has_model(unit) && unit.format == &kF32 &&
           (scales == nullptr || unit.applies_scales(scales->format(), block()));
  }

  // The steps around the unit may change the sign of a zero and the payload of a NaN.
  int64_t matches_of(const Accumulator& unit) const {
    const Tensor* const scales_a = all_.find_input("scale_a");
    const Format* const scale_format = scales_a == nullptr ? &kE8m0 : &scales_a->format();
    int64_t matching = 0;
    for (int64_t i = 0; i < length_; ++i) {
      const auto scales = [&](const char* name) {
        return scales_a == nullptr ? std::vector<double>{} : row_of(all_.input(name), i, block());
      };
      const Tensor& a = all_.input("a");
      const Tensor& b = all_.input("b");
      const double modelled =
          decode(kF32, run_unit(unit, {&a.format(), row_of(a, i), scales("scale_a"), scale_format},
                                {&b.format(), row_of(b, i), scales("scale_b"), scale_format},
                                all_.input("c").code(i)));
      const double recorded = all_.input("d").value(i);
      if (modelled == recorded || (std::isnan(modelled) && std::isnan(recorded))) ++matching;
    }
    return matching;
  }

  std::string file_with(std::map<std::string, std::string> metadata) const {
    Dump dump{.metadata = std::move(metadata)};
    for (const Tensor& tensor : all_.inputs) {
      dump.tensors[tensor.spec().name] = raw_tensor(tensor);
      dump.metadata[tensor.spec().name + "_format"] = tensor.format().name;
    }
    return safetensors_bytes(dump);
  }

 private:
  int64_t block() const { return all_.input("a").spec().columns() / all_.input("scale_a").spec().columns(); }

  Problem all_;
  int64_t length_ = 0;
};

class Recorder {
 public:
  Recorder(const Backend& backend, Executor& executor, const std::atomic<bool>& cancelled)
      : backend_(backend.info()),
        executor_(executor),
        cancelled_(cancelled),
        is_bundled_(runs_bundled_kernels(backend)) {}

  // The kernels that apply the case's scales in the unit. A library's algorithms share their instruction.
  std::vector<Recording> record(const Case& test, const std::vector<std::string>& left_out) const {
    const Problem blank = blank_of(test);
    std::vector<Recording> recordings;
    for (int64_t variant = 0, variants = 1; variant < variants && !refusal_by_limits(backend_, blank);
         ++variant) {
      const Reply reply = observe(executor_, blank, Filler::nan, variant).reply;
      if (reply.outcome != Outcome::ok) break;
      if (is_bundled_ && !reply.value("variants").empty()) variants = std::stoi(reply.value("variants"));
      const bool scales_in_software =
          is_bundled_ && blank.find_input("scale_a") != nullptr && reply.value("declare.scale_order").empty();
      if (scales_in_software || contains(left_out, reply.value("implementation"))) continue;
      if (std::optional<Recording> recording = record_kernel(test, blank, variant, reply))
        recordings.push_back(*std::move(recording));
    }
    return recordings;
  }

 private:
  // Only our kernels are known to hand c to the instruction.
  Problem blank_of(const Case& test) const {
    Problem blank = problem_for(test, 1, 0, backend_);
    blank.remove_input("alpha");
    for (const char* name : {"a", "b"}) std::ranges::fill(blank.input(name).bytes(), std::byte{0});
    if (is_bundled_) blank.add_input("c", kF32, blank.outputs.front().shape);
    return blank;
  }

  std::optional<Recording> record_kernel(const Case& test, const Problem& blank, int64_t variant,
                                         const Reply& reply) const {
    const bool has_one_format = &blank.input("a").format() == &blank.input("b").format();
    Tape tape(blank, has_one_format ? kSamplesOfOneFormat : kSamplesOfTwoFormats);
    Random random(1, test.id, 0);
    while (!tape.is_full()) {
      Problem launch = blank;
      for (int64_t row = 0; row < kSamplesPerLaunch; ++row) draw_sample(launch, row, random);
      const Observation seen = observe(executor_, launch, Filler::nan, variant);
      if (seen.reply.outcome != Outcome::ok || cancelled_) return std::nullopt;
      tape.add(launch, seen.outputs.front().tensor);
    }
    const std::vector<std::string> id = split(test.id, '/');
    const std::string kernel = reply.value("implementation");
    Recording recording{.name = is_bundled_ ? kernel : id[1] + "-" + id[2], .samples = tape.length()};
    const Accumulator unit = *with_kernels_keys(backend_.declaration, reply.declared()).accumulator;
    if (tape.is_modelled_by(unit)) {
      recording.model = unit.name;
      recording.matching = tape.matches_of(unit);
    }
    recording.bytes =
        tape.file_with({{"fpconform_captures", "1"},
                        {"device", backend_.device},
                        {"arch", backend_.target},
                        {"evidence", std::string(name_of(backend_.evidence))},
                        {"instruction", kernel},
                        {"model", recording.matching == recording.samples ? recording.model : ""},
                        {"source", "fpconform " FPCONFORM_VERSION " qualify, " + backend_.plain_name()},
                        {"note", "A sum of -0 may be recorded as +0, and a NaN with another payload."}});
    return recording;
  }

  const BackendInfo& backend_;
  Executor& executor_;
  const std::atomic<bool>& cancelled_;
  bool is_bundled_;
};

}  // namespace

std::vector<Recording> record_inner_products(const Backend& backend, Executor& executor,
                                             const std::vector<std::string>& left_out,
                                             const std::atomic<bool>& cancelled) {
  Fit fit = fit_for(backend.info());
  fit.shapes.m = std::lcm(fit.shapes.m, kSamplesPerLaunch);
  fit.shapes.n = std::lcm(fit.shapes.n, kSamplesPerLaunch);
  const std::vector<std::string> patterns{"matmul/e*-f32/unscaled/neutral", "matmul/e*-f32/mx32/neutral",
                                          "matmul/e*-f32/mx16/neutral", "matmul/e*-f32/nvfp4/neutral"};
  const Recorder recorder(backend, executor, cancelled);
  std::vector<Recording> recordings;
  for (const Case& test : select_cases(patterns, Tier::full, fit)) {
    if (!cancelled && takes(backend.info(), test.id))
      std::ranges::move(recorder.record(test, left_out), std::back_inserter(recordings));
  }
  return recordings;
}

}  // namespace fpconform
