#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "framework/coverage.h"
#include "framework/declaration.h"
#include "framework/limits.h"
#include "framework/lists.h"
#include "framework/verdict.h"

namespace fpconform {

enum class Tier : uint8_t { smoke, standard, full };
template <>
inline constexpr auto kNames<Tier> = std::array{"smoke", "standard", "full"};

enum class Status : uint8_t {
  pass,
  fail,
  crash,
  timeout,
  waived,
  unexpected_pass,
  unsupported,
  skipped,
  weak
};
template <>
inline constexpr auto kNames<Status> = std::array{
    "pass", "fail", "crash", "timeout", "waived", "unexpected-pass", "unsupported", "skipped", "weak"};

constexpr bool is_failure(Status status) {
  return status == Status::fail || status == Status::crash || status == Status::timeout;
}

// An unexpected pass fails a run, but its outputs are right.
constexpr bool fails_run(Status status) { return is_failure(status) || status == Status::unexpected_pass; }

inline Status status_of(const Verdict& verdict) {
  if (verdict.failed()) return Status::fail;
  return verdict.is_weak() ? Status::weak : Status::pass;
}

// `none` is for results on which no kernel ran.
enum class Evidence : uint8_t { hardware, emulated, none };
template <>
inline constexpr auto kNames<Evidence> = std::array{"hardware", "emulated", "none"};

// What an unsupported case lacks. With `kernel` the chip may well be able, and so goes untested there.
enum class Lack : uint8_t { hardware, kernel, unsaid };
template <>
inline constexpr auto kNames<Lack> = std::array{"hardware", "kernel", "unsaid"};

enum class Agreement : uint8_t { cannot_tell, agrees, differs };
template <>
inline constexpr auto kNames<Agreement> = std::array{"cannot tell", "agrees", "differs"};

// What a probe found out about one question, beside what the backend is declared to do.
struct ProbeRow {
  std::string question;
  std::string measured;
  std::string declared;
  Agreement agreement = Agreement::cannot_tell;
};

enum class ExitCode : uint8_t {
  passed = 0,
  failed = 1,
  usage = 2,
  target_unmet = 3,
  internal_error = 70,
  nothing_judged = 77,
  interrupted = 130,
};

// What a backend said about itself when it was opened.
struct BackendInfo {
  std::string name;  // no other backend of the run has it
  bool available = false;
  std::string reason;  // why it is not available
  std::string target;
  std::string device;
  Evidence evidence = Evidence::none;
  Properties versions;
  std::vector<std::string> documented;  // patterns of the cases that the target is documented to support
  Declaration declaration;
  Limits limits;
  std::vector<std::string> notes;   // what a reader of its results must know
  std::vector<std::string> routes;  // the backends that this name stands for, if it is none itself
  int device_number = 0;
  // What tells it from another of the same description. Each is empty if it is not known.
  std::string build;      // a digest of its module
  std::string libraries;  // and one of the libraries that came with it
  std::string board;
  // The first pattern that matches an unsupported case says what it lacks, unless the kernel's reply does.
  std::vector<std::pair<std::string, Lack>> lacks;
  std::vector<ProbeRow> probed;  // only a qualification has them

  // Without the "@N" that tells apart the devices of --device all.
  std::string plain_name() const {
    const std::string suffix = "@" + std::to_string(device_number);
    return name.ends_with(suffix) ? name.substr(0, name.size() - suffix.size()) : name;
  }
};

// An explanation that reproduces a failure's outputs.
struct Cause {
  std::string id;  // "unknown" if none does; several with | if they fit equally well
  std::string text;
  std::optional<double> share;           // how much of the error it explains, if it was fitted
  std::map<std::string, double> values;  // the numbers of that fit
  std::vector<std::string> facts;        // what was measured, whatever the cause
  std::string group;                     // what the errors of an unknown cause are like
};

// Two neighbouring extents of one axis, at which a case's generator passes and fails.
struct Onset {
  std::string axis;
  int64_t passes;
  int64_t fails;
};

// The least problem that was found to fail as a case does.
struct Reproducer {
  std::string shapes;
  int64_t terms = 0;  // a matmul's K positions that are not zero
  Mismatch example;
  std::string file;
  std::string replay;
};

// Whether a kernel gave the same bits each time. It need not, as long as each launch is right.
struct Launches {
  int64_t count = 0;
  int64_t differing = 0;  // from the first launch of their problem
  std::string first_difference;

  void add(const Launches& other) {
    count += other.count;
    differing += other.differing;
    if (first_difference.empty()) first_difference = other.first_difference;
  }
};

struct Result {
  std::string id;
  std::string backend;
  std::string target;
  Evidence evidence = Evidence::none;
  Status status = Status::skipped;
  std::string reason;               // why it was declined or skipped, or how the kernel died
  bool was_withheld = false;        // the backend never saw it, since it does not understand a word of it
  bool was_terminated = false;      // its worker was asked to end, so the crash is not the kernel's
  bool lacked_device = false;       // the backend was open, and yet said that it is unavailable
  bool lost_device_midway = false;  // and it had answered a launch of this case
  bool was_unreadable = false;      // its file could not be judged
  bool has_trivial_values = false;  // it is weak only because its inputs or outputs are zero or not finite
  bool was_left_out = false;        // the run's budget had no time for it
  Lack lacks = Lack::unsaid;        // if it is unsupported
  std::vector<std::string> implementations;
  std::vector<std::string> failed_implementations;
  std::vector<std::string> kernel_declarations;  // each as "NAME: KEY=VALUE, ..."
  std::vector<std::string> checks;               // those that ran
  std::vector<std::string> waivers;
  Verdict verdict;
  std::vector<std::string> assumptions;  // how a user's own tensors were read
  std::string file;                      // that the case came from
  int failed_part = 0;
  int64_t failed_variant = 0;
  Cause cause;
  Properties passes_with;  // keys of a declaration, or presets, under each of which the outputs are right
  std::optional<Reproducer> reproducer;  // for one failure of each cause
  std::vector<Onset> onsets;             // for the failure that has the reproducer
  std::string hunts;
  std::string rerun;
  double seconds = 0;
  std::string digest;  // sums up the outputs' bits, if none is wrong
  Launches launches;
  std::optional<Pictures> pictures;
  int64_t position = 0;              // among its backend's cases in the whole, unsharded run
  std::vector<CoverGroup> coverage;  // for each kernel that ran, if the run counts it

  std::string operation() const { return id.substr(0, id.find('/')); }
  // Failures with the same key are one finding. Nothing links unexplained ones of different operations or
  // kinds.
  std::string finding_key() const {
    return backend + "\n" + cause.id + (cause.id == "unknown" ? operation() + "\n" + cause.group : "");
  }
};

struct AppliedWaiver {
  std::string name;
  std::string backend;
  std::string reason;
  std::string origin;  // file and line
  int64_t cases = 0;
  // What `merge` needs to tell whether it is stale.
  std::vector<std::string> patterns;
  std::vector<std::string> implementations;
  Symptoms signature;
};

struct Shard {
  static constexpr int64_t kMost = 100'000;

  int64_t index = 0;
  int64_t count = 1;

  bool is_whole() const { return count == 1; }
  std::string text() const { return std::to_string(index) + "/" + std::to_string(count); }
};

// Cases beyond those that a tier lists.
struct Reach {
  static constexpr int64_t kMostExplored = 100'000;

  int64_t explore = 0;        // for each pattern, at shapes drawn from the seed
  std::vector<Shape> shapes;  // in place of the generators' own
};

struct Host {
  std::string name;
  std::string system;  // "Linux 6.8.0 x86_64"

  bool operator==(const Host&) const = default;
};

struct RunReport {
  std::string version;
  bool from_files = false;  // then the tier and the seed say nothing
  Tier tier = Tier::standard;
  uint64_t seed = 1;
  std::vector<std::string> patterns;
  Reach reach;
  std::vector<std::string> required_targets;
  std::vector<BackendInfo> backends;
  std::vector<Result> results;
  std::vector<AppliedWaiver> waivers;
  std::vector<std::string> unmet_requirements;
  std::vector<std::string> faults;  // what went wrong with a backend outside any case
  int64_t planned = 0;              // the results that a whole run has
  double seconds = 0;
  ExitCode exit_code = ExitCode::nothing_judged;
  std::string started;  // "2030-01-31T12:00:00Z"
  std::vector<Host> hosts;
  Shard shard;
  int64_t selected = 0;   // the results that all shards have together
  std::string selection;  // a digest of their ids
  int64_t repeat = 1;
  int64_t duration = 0;    // in seconds
  Properties never_run;    // the backend and the case of each result that an interruption prevented
  bool cut_short = false;  // an interruption ended the soak, or the last checks of a backend
  int64_t budget = 0;      // in seconds, or 0 for none
  // These are the required targets, without their suffix, that only a simulator met.
  std::vector<std::string> met_by_emulation;
  bool counts_coverage = false;
  bool is_qualification = false;

  bool complete() const { return static_cast<int64_t>(results.size()) == planned && !cut_short; }
  int64_t count(Status status) const { return std::ranges::count(results, status, &Result::status); }
  int64_t count(Lack lack) const {
    return std::ranges::count_if(results, [lack](const Result& each) {
      return each.status == Status::unsupported && each.lacks == lack;
    });
  }
  int64_t count(Agreement agreement) const {
    int64_t total = 0;
    for (const BackendInfo& backend : backends)
      total += std::ranges::count(backend.probed, agreement, &ProbeRow::agreement);
    return total;
  }
  int64_t left_out() const { return std::ranges::count(results, true, &Result::was_left_out); }
};

}  // namespace fpconform
