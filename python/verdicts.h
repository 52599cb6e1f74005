#pragma once

// How the result of one call reaches Python.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "engine/embedding.h"
#include "engine/gate/gate.h"
#include "engine/verify/weakness.h"
#include "reports/files.h"
#include "reports/wording.h"

namespace fpconform {

inline Syntax python_syntax() { return {"{}='{}'", "allow_weak=True"}; }

// These are the fields of a fpconform.Verdict, and the same result as a JSON report.
using VerdictFields = std::pair<nanobind::dict, std::string>;

inline VerdictFields verdict_fields(const RunReport& report) {
  const Result& result = report.results.front();
  const Strength& strength = result.verdict.strength;
  const nanobind::dict fields;
  fields["status"] = name_of(status_of_lone_result(report));
  fields["text"] = run_failures_text(report) + full_text(result, Spelling::python);
  fields["outputs"] = strength.outputs;
  fields["pinned"] = strength.pinned;
  fields["caught_error"] = strength.caught_error();
  fields["unjudged"] = strength.unjudged;
  fields["is_too_weak"] = result.verdict.shows(Symptom::too_weak) || lets_gross_errors_pass(result);
  return {fields, json_report(report)};
}

}  // namespace fpconform
