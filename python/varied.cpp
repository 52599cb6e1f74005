#include "python/varied.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "engine/varied/check.h"
#include "engine/verify/replayed.h"
#include "python/verdicts.h"

namespace fpconform::varied {
namespace {

namespace nb = nanobind;

using Values = nb::ndarray<double, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

std::span<double> span_of(const Values& values) { return {values.data(), values.size()}; }

template <class Value>
Value field(nb::handle object, const char* name) {
  return nb::cast<Value>(object.attr(name));
}

// `outcome` is a fpconform._varied.trying.Outcome.
Result result_of(nb::handle outcome) {
  if (const auto json = field<std::string>(outcome, "json"); !json.empty())
    return report_from_json(json).results.at(0);
  const auto reason = field<std::string>(outcome, "reason");
  const auto status = parse<Status>("status", field<std::string>(outcome, "status"));
  if (status != Status::fail) return {.status = status, .reason = reason};
  return failure_of(parse<Symptom>("symptom", field<std::string>(outcome, "symptom")), reason);
}

// `argument` is a fpconform._varied.subject.Argument.
Argument argument_of(nb::handle argument) {
  Argument result{.name = field<std::string>(argument, "name"),
                  .shape = field<Shape>(argument, "shape"),
                  .role = static_cast<Role>(parse_choice("role", field<std::string>(argument, "role"),
                                                         {"kept", "varied", "logits", "scalar"}))};
  if (const nb::object values = argument.attr("values"); !values.is_none()) {
    const auto [largest, least_normal, epsilon] =
        field<std::tuple<double, double, double>>(argument, "limits");
    result.traits = Traits::of(span_of(nb::cast<Values>(values)), {largest, least_normal, epsilon});
  }
  for (const auto& [name, amount] : field<std::vector<std::pair<std::string, int>>>(argument, "layouts"))
    result.layouts.push_back({result.name, name, amount});
  return result;
}

// It stands for a fpconform._varied.trying.Bench.
class PythonBench final : public Bench {
 public:
  PythonBench(nb::object bench, Parameters parameters)
      : bench_(std::move(bench)), parameters_(std::move(parameters)) {}

  const Parameters& parameters() const override { return parameters_; }

  // Python keeps the object for as long as it keeps the bench.
  const Example& example(const Properties& options) override {
    return *nb::cast<const Example*>(bench_.attr("example")(Setup{parameters_.example.axes, options}));
  }

  std::optional<Magnitudes> magnitudes_in(const Case& test) override {
    const nb::object found = bench_.attr("magnitudes_in")(Case(test));
    if (found.is_none()) return std::nullopt;
    Magnitudes magnitudes{.output = field<double>(found, "output")};
    using Fields = std::tuple<std::string, std::string, double, double, bool>;
    for (const Fields& each : field<std::vector<Fields>>(found, "intermediates"))
      magnitudes.intermediates.push_back(
          std::apply([](const auto&... all) { return Intermediate{all...}; }, each));
    return magnitudes;
  }

  bool has_unread(const Setup& setup) override {
    return nb::cast<bool>(bench_.attr("has_unread")(Case::ordinary(setup)));
  }

  Attempt attempt(const Case& test, int turn) override {
    const nb::object outcome = bench_.attr("attempt")(Case(test), turn);
    Attempt attempt{test, result_of(outcome), field<double>(outcome, "cost")};
    if (attempt.has_failed())
      attempt.fails_again = [this, outcome] { return nb::cast<bool>(bench_.attr("fails_again")(outcome)); };
    if (!nb::object(outcome.attr("wrong_outputs")).is_none())
      attempt.explained = [this, outcome] { return result_of(bench_.attr("explained")(outcome)); };
    return attempt;
  }

  BackendInfo backend() override {
    BackendInfo info = call_with_reference(field<Properties>(bench_, "settings"), python_syntax()).backend();
    info.name = field<std::string>(bench_, "name");
    info.notes = field<std::vector<std::string>>(bench_, "notes");
    return info;
  }

  std::string loss() const override { return field<std::string>(bench_, "loss"); }
  std::string rerun_of(const std::string& id) const override {
    return nb::cast<std::string>(bench_.attr("rerun_of")(id));
  }

 private:
  nb::object bench_;
  Parameters parameters_;
};

Parameters parameters_of(const std::vector<std::tuple<std::string, int64_t, int64_t>>& axes,
                         const std::vector<std::pair<std::string, std::vector<std::string>>>& options) {
  Parameters parameters;
  for (const auto& [name, size, multiple] : axes) parameters.example.axes.push_back({name, size, multiple});
  for (const auto& [name, values] : options) parameters.options.push_back({name, values});
  parameters.check();
  return parameters;
}

void define_cases(nb::module_& module) {
  module.attr("MOST_JUDGED_LAUNCHES") = kMostJudgedLaunches;
  nb::class_<Edit>(module, "Edit")
      .def("applies_to", &Edit::applies_to)
      .def_ro("name", &Edit::name)
      .def_ro("amount", &Edit::amount);
  nb::class_<Setup>(module, "Setup")
      .def("__str__", &Setup::text)
      .def_ro("options", &Setup::options)
      .def("with_options",
           [](const Setup& setup, const Properties& options) { return Setup{setup.axes, options}; })
      .def("ordinary", [](const Setup& setup) { return Case::ordinary(setup); })
      .def("sizes", [](const Setup& setup) {
        const nb::dict sizes;
        for (const Axis& axis : setup.axes) sizes[axis.name.c_str()] = axis.size;
        return sizes;
      });
  nb::class_<Case>(module, "Case")
      .def("__str__", &Case::id)
      .def_ro("edits", &Case::edits)
      .def_ro("setup", &Case::setup)
      .def("has", &Case::has)
      .def("may_give", &Case::may_give)
      .def("earlier_calls", &Case::earlier_calls)
      .def("launches", &Case::launches);
  nb::class_<Parameters>(module, "Parameters").def_ro("example", &Parameters::example);
  module.def("parameters_of", parameters_of);
}

void define_example(nb::module_& module) {
  nb::class_<Example>(module, "Example")
      .def("__init__",
           [](Example* example, const nb::list& arguments) {
             std::vector<Argument> all;
             for (const nb::handle each : arguments) all.push_back(argument_of(each));
             new (example) Example(std::move(all));
           })
      .def("targets_of", &Example::targets_of)
      .def("partner_of", &Example::partner_of)
      .def("may_poison", &Example::may_poison)
      .def("edit", [](const Example& example, const Edit& edit, const std::string& name, const Values& values,
                      const Values& partner, uint64_t seed, int turn) {
        example.edit(edit, name, {span_of(values), static_cast<int64_t>(values.shape(1))}, span_of(partner),
                     seed, turn);
      });
}

}  // namespace
}  // namespace fpconform::varied

namespace fpconform {

void define_varied(nanobind::module_& module) {
  varied::define_cases(module);
  varied::define_example(module);
  module.def("seed_among", [](const Properties& settings) { return options_of_whole_run(settings).seed; });
  module.def("check_by_reference", [](nanobind::object bench, const varied::Parameters& parameters,
                                      const std::vector<std::string>& patterns, const Properties& settings) {
    RunOptions options = options_of_whole_run(settings);
    options.patterns = patterns;
    varied::PythonBench python_bench(std::move(bench), parameters);
    return json_report(joined({{varied::check(python_bench, options), ""}}));
  });
}

}  // namespace fpconform
