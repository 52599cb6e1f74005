#include "python/replays.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "diagnosis/pictures.h"
#include "engine/verify/replayed.h"
#include "python/verdicts.h"
#include "references/replay/step_errors.h"
#include "references/replay/thin_product.h"

namespace fpconform {
namespace {

namespace nb = nanobind;

// A dense tensor comes as its address and its count of elements. A reference may have a million tiny steps,
// and DLPack would take longer than each of them.
using Memory = std::pair<uintptr_t, size_t>;

template <class Element = double>
std::span<Element> span_of(Memory memory) {
  return {std::bit_cast<Element*>(memory.first), memory.second};
}

std::vector<double> copy_of(Memory memory) { return {span_of(memory).begin(), span_of(memory).end()}; }

void store(std::span<const double> values, Memory memory) {
  if (values.size() != memory.second) throw std::length_error("the tensor has another size");
  std::ranges::copy(values, span_of(memory).begin());
}

// Says how the results of one step are rounded.
struct StepRule {
  StepKind kind;
  const Format* format;
  uint64_t step;
  SumLoss loss;
};

void define_steps(nb::module_& module) {
  nb::class_<SumLoss>(module, "SumLoss")
      .def(nb::init<double, double, double>())
      .def_ro("spread", &SumLoss::spread)
      .def_ro("scatter", &SumLoss::scatter)
      .def_ro("drift", &SumLoss::drift);
  module.def("loss_of_additions", [](int64_t terms, const std::string& format) {
    return loss_of_additions(terms, parse_format(format));
  });
  nb::class_<SumArithmetic>(module, "SumArithmetic")
      .def("needs_sample", &SumArithmetic::needs_sample)
      .def("loss", [](const SumArithmetic& sums, int64_t terms, Memory a, Memory b) {
        return sums.loss(terms, span_of(a), span_of(b));
      });
  nb::class_<StepRule>(module, "StepRule")
      .def("__init__",
           [](StepRule* rule, const std::string& kind, const std::string& format, uint64_t step) {
             new (rule) StepRule{parse<StepKind>("kind", kind), &parse_format(format), step, {}};
           })
      .def_rw("loss", &StepRule::loss);
  nb::class_<StepErrors>(module, "StepErrors")
      .def("round",
           [](const StepErrors& errors, Memory values, const StepRule& rule) {
             errors.round(span_of(values), rule.kind, *rule.format, rule.step, rule.loss);
           })
      .def("weigh_terms",
           [](const StepErrors& errors, Memory factors, const StepRule& rule) {
             errors.weigh_terms(span_of(factors), rule.loss, rule.step);
           })
      .def("draw", &StepErrors::draw)
      .def("error_of_term", &StepErrors::error_of_term)
      .def("floor_of_function", &StepErrors::floor_of_function);
  nb::class_<Deviations>(module, "Deviations")
      .def("__init__", [](Deviations* deviations, Memory exact,
                          int64_t row_length) { new (deviations) Deviations(copy_of(exact), row_length); })
      .def("add_or_push", [](Deviations& deviations, Memory values,
                             int replay) { deviations.add_or_push(span_of(values), replay); })
      .def("store_exact", [](const Deviations& deviations, Memory to) { store(deviations.exact(), to); })
      .def("store_reach", [](Deviations& deviations, Memory to) { store(deviations.reach(), to); });
  module.def(
      "multiply_thin", [](Memory rows, uintptr_t matrix, std::pair<int64_t, int64_t> shape,
                          std::pair<int64_t, int64_t> strides, const std::string& format, Memory products) {
        multiply_thin(
            span_of(rows),
            {std::bit_cast<const void*>(matrix), shape.first, shape.second, strides.first, strides.second},
            parse_format(format), span_of(products));
      });
  module.def("pushes_choices", pushes_choices);
  module.attr("REPLAYS_OF_ROUND") = kReplaysOfRound;
}

Outputs outputs_from(const std::vector<std::tuple<std::string, std::string, Shape, Memory>>& tensors) {
  Outputs outputs;
  for (const auto& [name, format, shape, memory] : tensors) {
    const TensorSpec spec{name, &parse_format(format), shape};
    const std::span bytes = span_of<std::byte>({memory.first, memory.second * spec.format->bytes()});
    outputs.push_back({Tensor(spec, {bytes.begin(), bytes.end()})});
  }
  return outputs;
}

// `explanation` is a fpconform._replay.explanation.Explanation.
VerdictFields explained_verdict(ReplayedCall& replayed, const LoneCall& call, nb::handle explanation) {
  const auto field = [&]<class Value>(const char* name, Value& value) {
    value = nb::cast<Value>(explanation.attr(name));
  };
  Result result = result_of_replays(replayed, call);
  result.pictures = draw_pictures({}, replayed.got(), result.verdict);
  field("cause", result.cause.id);
  field("text", result.cause.text);
  field("share", result.cause.share);
  field("facts", result.cause.facts);
  field("passes_with", result.passes_with);
  field("rerun", result.rerun);
  for (const nb::handle note : explanation.attr("notes"))
    result.verdict.notes.push_back(nb::cast<std::string>(note));
  return verdict_fields(call.report_on(std::move(result)));
}

void define_calls(nb::module_& module) {
  nb::class_<LoneCall>(module, "Arithmetic")
      .def("__init__",
           [](LoneCall* call, const Properties& settings) {
             new (call) LoneCall(call_with_reference(settings, python_syntax()));
           })
      .def("value_of", [](const LoneCall& call,
                          const std::string& key) { return call.backend().declaration.value_of(key); })
      .def("errors",
           [](const LoneCall& call, int replay) { return StepErrors(call.backend().declaration, replay); })
      .def("of_reduction",
           [](const LoneCall& call) { return SumArithmetic::of_reduction(call.backend().declaration); })
      .def("of_product", [](const LoneCall& call, const std::string& a, const std::string& b) {
        return SumArithmetic::of_product(call.backend().declaration, parse_format(a), parse_format(b));
      });
  nb::class_<ReplayedCall>(module, "ReplayedCall")
      .def("__init__",
           [](ReplayedCall* replayed,
              const std::vector<std::tuple<std::string, std::string, Shape, Memory>>& got) {
             new (replayed) ReplayedCall(outputs_from(got));
           })
      .def(
          "add_exact",
          [](ReplayedCall& replayed, Memory exact, bool is_discrete, bool nan_may_be_zero, Memory unwritten) {
            const std::span marks = span_of<bool>(unwritten);
            replayed.add_exact(copy_of(exact), {is_discrete, nan_may_be_zero, {marks.begin(), marks.end()}});
          })
      .def("wants_replay", &ReplayedCall::wants_replay)
      .def("replays", &ReplayedCall::replays)
      .def("add_replay", [](ReplayedCall& replayed, size_t output,
                            Memory values) { replayed.add_replay(output, span_of(values)); })
      .def("add_alternative", [](ReplayedCall& replayed, size_t output,
                                 Memory values) { replayed.add_alternative(output, span_of(values)); })
      .def("has_failed", [](ReplayedCall& replayed) { return replayed.verdict().failed(); })
      .def("is_weak", [](ReplayedCall& replayed) { return replayed.verdict().is_weak(); })
      .def("wrong", [](ReplayedCall& replayed) { return replayed.verdict().wrong; })
      .def("caught_error", [](ReplayedCall& replayed) { return replayed.verdict().strength.caught_error(); })
      .def("share_of_limit", [](ReplayedCall& replayed) { return replayed.verdict().sharp_share; })
      .def("mark_suspects",
           [](ReplayedCall& replayed, size_t output, Memory marks) {
             for (const int64_t index : replayed.suspects(output)) span_of<bool>(marks)[index] = true;
           })
      .def("store_deviations", [](const ReplayedCall& replayed, size_t output,
                                  Memory to) { store(replayed.deviations(output), to); })
      .def("verdict", explained_verdict);
}

}  // namespace

void define_replays(nb::module_& module) {
  define_steps(module);
  define_calls(module);
}

}  // namespace fpconform
