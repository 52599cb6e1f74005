#pragma once

// Diagnosis says why outputs are wrong. It changes no status. For each failure it takes these steps:
//
//   1. rerun.h        If there is a kernel, launching it again shows races, strides and stale memory.
//   2. examination.h  The causes of causes/table.h are tried on the outputs, or on slices of large ones.
//   3. consensus.h    The failures of a run settle on the causes that explain the most of them.
//   4. advice.h       Each finding is told the declarations under which its outputs would be right.
//   5. reproducer.h   If there is a kernel, each finding is shrunk, and onset.h finds where it begins.
//
// A finding here is the failures of one backend that have the same cause. Diagnosis::run drives the steps.
// Outputs that came without a kernel enter through full_diagnostics().explain. For them the advice comes
// first, since it may make the known mistakes needless.

#include <span>

#include "engine/run/diagnostics.h"

namespace fpconform {

class Examination;

// Diagnoses the failures among the results of a run.
void diagnose(std::span<Result> results, std::span<const Case> cases, const Subject& subject);

// Diagnoses outputs that a user has handed over, for which no kernel can be launched.
void diagnose_outputs(Examination& examination, Result& result);

// Returns this folder's functions in the form that the engine takes.
Diagnostics full_diagnostics();

}  // namespace fpconform
