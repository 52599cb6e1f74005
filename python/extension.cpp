// The module fpconform._core. fpconform/_core.pyi describes it.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <nanobind/stl/string_view.h>

#include <numeric>

#include "backends/gpu/targets.h"
#include "diagnosis/diagnosis.h"
#include "engine/embedding.h"
#include "engine/gate/gate.h"
#include "engine/run/backends.h"
#include "engine/run/selection.h"
#include "engine/verify/verify.h"
#include "files/safetensors.h"
#include "framework/error.h"
#include "framework/interruption.h"
#include "framework/platform/process.h"
#include "framework/platform/shell.h"
#include "operations/interpret.h"
#include "operations/operation.h"
#include "python/python_kernel.h"
#include "python/replays.h"
#include "python/varied.h"
#include "python/verdicts.h"
#include "reports/files.h"
#include "reports/terminal.h"

namespace fpconform {
namespace {

namespace nb = nanobind;

using Array = nb::ndarray<nb::ro, nb::device::cpu>;
// An array with the name of its dtype, or with "" if DLPack's own code is to say.
using Tensors = std::map<std::string, std::pair<std::string, Array>>;

std::string dlpack_dtype(const nb::dlpack::dtype& dtype) {
  constexpr int kFirstNarrowCode = 7;
  constexpr std::array kNarrow{"e3m4ieee", "e4m3ieee", "e4m3b11fnuz", "e4m3", "e4m3fnuz", "e5m2",
                               "e5m2fnuz", "e8m0",     "e2m3",        "e3m2", "e2m1"};
  const std::string bits = std::to_string(dtype.bits);
  const auto narrow = static_cast<size_t>(dtype.code - kFirstNarrowCode);
  if (narrow == kNarrow.size() - 1 && dtype.bits * dtype.lanes <= 8)
    return dtype.lanes == 2 ? "e2m1x2" : "e2m1";
  if (dtype.lanes == 1 && narrow < kNarrow.size() && dtype.bits == 8) return kNarrow[narrow];
  if (dtype == nb::dtype<bool>()) return std::string(kBoolean);
  if (dtype.lanes == 1 && dtype.code <= 4)
    return std::array{"i", "u", "f", "handle", "bf"}[dtype.code] + bits;
  return "of the DLPack type " + std::to_string(dtype.code) + " with " + bits + " bits";
}

// As JAX gives FP4: two to a byte, the first in the low half, with strides that count elements.
RawTensor fp4_from_nibbles(const Shape& shape, const Shape& strides, const void* data) {
  const auto load = [=] {
    RawData codes{std::vector<std::byte>(static_cast<size_t>(checked_size("a tensor", shape))), {}};
    for (int64_t i = 0; i < std::ssize(codes.bytes); ++i) {
      const Shape position = coordinates(shape, i);
      const int64_t at = std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0});
      codes.bytes[i] = (static_cast<const std::byte*>(data)[at >> 1] >> (4 * (at & 1))) & std::byte{15};
    }
    return codes;
  };
  return {"e2m1", shape, load};
}

Dump dump_from(const Tensors& tensors) {
  Dump dump;
  for (const auto& [name, typed] : tensors) {
    const auto& [named, array] = typed;
    const std::string dtype = named.empty() ? dlpack_dtype(array.dtype()) : dtype_named(named);
    const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
    const Shape strides(array.stride_ptr(), array.stride_ptr() + array.ndim());
    dump.tensors[name] = dtype == "e2m1" && array.dtype().bits == 4
                             ? fp4_from_nibbles(shape, strides, array.data())
                             : raw_view(dtype, shape, strides, array.data());
  }
  return dump;
}

// For a thread that may have let go of the interpreter's lock.
InterruptionCheck checking_signals() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kInterval(50);
  return InterruptionCheck([kInterval, last = Clock::now()]() mutable {
    if (Clock::now() - last < kInterval) return;
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    last = Clock::now();
  });
}

VerdictFields verify_tensors(const Tensors& tensors, const Properties& settings) {
  const Dump dump = dump_from(tensors);
  RunReport report;
  {
    const InterruptionCheck check = checking_signals();
    const nb::gil_scoped_release unlocked;
    report = report_on_tensors(dump, settings, python_syntax(), full_diagnostics());
  }
  return verdict_fields(report);
}

// Returns a file that `verify` reads as verify_tensors reads these.
nb::bytes dump_bytes(const Tensors& tensors, const Properties& settings, const Properties& notes) {
  const Interpretation read = interpret(dump_from(tensors), {settings, python_syntax().setting, true});
  Dump dump = dump_of(read.problem);
  for (const Output& output : read.outputs)
    dump.tensors[output.tensor.spec().name] = raw_tensor(output.tensor);
  if (read.overflow_is_open) dump.metadata.erase("overflow");
  dump.metadata.erase("fpconform_format");
  dump.metadata.insert(notes.begin(), notes.end());
  const std::string bytes = safetensors_bytes(dump);
  return nb::bytes(bytes.data(), bytes.size());
}

nb::tuple rendered(const RunReport& report) {
  return nb::make_tuple(static_cast<int>(report.exit_code),
                        terminal_report(report, {.spelling = Spelling::python}), json_report(report),
                        junit_report(report, Spelling::python));
}

nb::tuple join_reports(const Properties& texts_and_names, const std::vector<std::string>& required_targets) {
  std::vector<std::pair<RunReport, std::string>> reports;
  for (const auto& [text, name] : texts_and_names) reports.emplace_back(report_from_json(text), name);
  return rendered(joined(std::move(reports), required_targets));
}

std::string page_of(const std::string& json) {
  return html_report(std::array{report_from_json(json)}, {""}, nullptr, Spelling::python);
}

Declaration checked_declaration(const Properties& settings) {
  return files_backend("", options_from(settings).backend.declared).declaration;
}

// The outputs among `tensors` give only their formats and shapes. With a declaration, they are its unit's.
nb::dict compute_outputs(const Tensors& tensors, const Properties& settings, const Properties& declaring) {
  const InterruptionCheck check = checking_signals();
  nb::dict outputs;
  const Interpretation read = interpret(dump_from(tensors), {settings, python_syntax().setting, true});
  const Problem& problem = read.problem;
  const Declaration declaration = checked_declaration(declaring).for_problem(problem);
  for (Output& output : declaring.empty() ? compute(problem) : compute_on_model(problem, declaration)) {
    if (read.restore_out && output.tensor.spec().name == "out")
      output.tensor = read.restore_out(output.tensor);
    const std::span bytes = output.tensor.bytes();
    outputs[output.tensor.spec().name.c_str()] = nb::bytearray(bytes.data(), bytes.size());
  }
  return outputs;
}

nb::tuple read_dlpack(const Array& array) {
  const RawTensor tensor = dump_from({{"", {"", array}}}).tensors.at("");
  if (element_bytes(tensor.dtype) == 0)
    throw UsageError("the tensor is " + tensor.dtype + ", which fpconform does not judge");
  const std::vector<std::byte> bytes = tensor.load().bytes;
  return nb::make_tuple(tensor.dtype, tensor.shape, nb::bytearray(bytes.data(), bytes.size()));
}

std::vector<std::string> list_cases(nb::object adapter, const std::vector<std::string>& patterns,
                                    const Properties& settings) {
  const PythonKernel kernel(std::move(adapter));
  const RunOptions options = options_from(settings);
  const Installation installation = installation_of(kernel, "python");
  const Backend backend("python", installation, options.backend, kernel.cancelled());
  kernel.rethrow_if_cancelled();
  std::vector<std::string> ids;
  for (const Case& test : select_for(backend.info(), patterns, options.tier, options.reach, options.seed)) {
    if (backend.info().limits.knows_operation(operation_of(test.id).signature)) ids.push_back(test.id);
  }
  return ids;
}

// `rerun` is what stands before and after a case's id in the call that runs it again.
nb::tuple run_suite(nb::object adapter, const std::vector<std::string>& patterns, const Properties& settings,
                    const std::pair<std::string, std::string>& rerun) {
  PythonKernel kernel(std::move(adapter));
  RunOptions options = options_of_whole_run(settings);
  options.patterns = patterns;
  const InterruptionCheck check = checking_signals();
  options.diagnostics = full_diagnostics();
  RunReport report = run(options, installation_of(kernel, "python"), kernel.cancelled(),
                         [&](const Result&, const Headway&) { kernel.check_signals(); });
  kernel.rethrow_if_cancelled();
  for (Result& result : report.results) {
    if (fails_run(result.status)) result.rerun = rerun.first + result.id + rerun.second;
  }
  return rendered(report);
}

// fpconform._signatures gives these their names.
nb::list describe_operations() {
  nb::list rows;
  for (const Operation& operation : operations()) {
    nb::list tensors;
    nb::list attributes;
    for (const TensorRole& role : operation.signature.tensors)
      tensors.append(
          nb::make_tuple(role.name, role.purpose == Purpose::operand && role.presence == Presence::required,
                         role.purpose == Purpose::draws, role.presence == Presence::feature, role.aliases,
                         role.purpose == Purpose::result && role.presence == Presence::rare));
    for (const AttributeRole& role : operation.signature.attributes)
      attributes.append(nb::make_tuple(role.name, role.kind == AttributeKind::block, role.neutral,
                                       role.kind == AttributeKind::count));
    rows.append(nb::make_tuple(operation.name(), operation.signature.aliases, operation.uses_accumulator,
                               tensors, attributes));
  }
  return rows;
}

// The target's own E4M3, or nothing if it is no known GPU.
std::optional<std::string> fp8_of_target(const std::string& name) {
  for (const gpu::Vendor vendor : {gpu::Vendor::amd, gpu::Vendor::nvidia}) {
    if (const gpu::Target* const target = gpu::find_target(vendor, name)) return target->fp8();
  }
  return std::nullopt;
}

}  // namespace
}  // namespace fpconform

// NOLINTNEXTLINE(readability-identifier-naming,performance-unnecessary-value-param): the macro is nanobind's.
NB_MODULE(_core, module) {
  using namespace fpconform;
  const nanobind::exception<UsageError> usage_error(module, "UsageError", PyExc_ValueError);
  module.attr("version") = FPCONFORM_VERSION;
  module.def("verify_tensors", verify_tensors);
  define_replays(module);
  define_varied(module);
  module.def("dump_bytes", dump_bytes);
  module.def("join", join_reports, nanobind::arg(), nanobind::arg() = std::vector<std::string>());
  module.def("targets_of_variable", targets_of_variable);
  module.def("take_over_targets", take_over_targets);
  module.def("declared_keys",
             [](const Properties& settings) { return options_from(settings).backend.declared; });
  module.def("check_settings", [](const Properties& settings) { checked_declaration(settings); });
  module.def("html", page_of);
  module.def("compute", compute_outputs);
  module.def("read_dlpack", read_dlpack);
  module.def("list_cases", list_cases);
  module.def("run", run_suite);
  module.def("describe_operations", describe_operations);
  module.def("fp8_of_target", fp8_of_target);
  module.def("is_simulated", is_simulated);
  module.def("dtype_named", [](const std::string& name) { return dtype_named(name); });
  module.def("parse_format", [](const std::string& name) {
    const Format& format = parse_format(dtype_named(name));
    return std::pair(std::string(format.name), format.bytes());
  });
  module.def("words_spelled_in", words_spelled_in);
  module.def("shell_word", platform::shell_word);
  module.def("end_children_with_this_process", platform::end_children_with_this_process);
  module.def("serve", [](nanobind::object adapter) {
    const PythonKernel kernel(std::move(adapter));
    serve_worker(&kernel);
  });
}
