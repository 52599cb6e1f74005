#include "reports/journal.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

#include "framework/error.h"
#include "framework/hash.h"
#include "framework/platform/streams.h"
#include "framework/setup.h"
#include "reports/json_fields.h"

namespace fpconform {
namespace {

constexpr int kJournalFormat = 1;
constexpr const char* kFormatKey = "fpconform_journal";
constexpr std::string_view kOpening = R"({"fpconform_journal":)";
// A process's death loses nothing that was written. A power cut loses the lines since the last sync, and
// their cases run again.
constexpr std::chrono::seconds kSyncInterval(1);

// What the whole lines of a journal hold.
struct Contents {
  std::vector<RunReport> attempts;  // without results
  std::vector<Result> results;
  std::vector<std::string> faults;
  std::optional<std::vector<std::string>> faults_at_end;  // if the last attempt came to its end
  int64_t damaged = 0;
  double seconds = 0;
  uintmax_t bytes = 0;
  bool has_checks = true;
};

RunReport attempt_in(const nlohmann::json& line) {
  if (line.at(kFormatKey) != kJournalFormat) {
    throw UsageError(fmt::format(
        "it is a journal of format {}, and this fpconform reads format {}: use the one that wrote it",
        line.at(kFormatKey).get<int>(), kJournalFormat));
  }
  return heading_from(line.at("run"));
}

// A line ends with a hash of all before that, since a flipped bit can leave good JSON with another meaning.
constexpr std::string_view kCheckKey = R"(,"check":")";

std::string with_check(std::string_view body) {
  return fmt::format("{}{}{:016x}\"}}", body, kCheckKey, hash_of(body));
}

bool passes_check(std::string_view text) { return with_check(text.substr(0, text.rfind(kCheckKey))) == text; }

// False if the line is damaged.
bool add_line(const std::string& text, Contents& contents) {
  try {
    const auto line = nlohmann::json::parse(text);
    if (contents.attempts.empty()) {
      // The first release wrote no checks.
      contents.has_checks = contents.attempts.emplace_back(attempt_in(line)).version != "0.1.0";
      return !contents.has_checks || passes_check(text);
    }
    if (contents.has_checks && !passes_check(text)) return false;
    if (line.contains(kFormatKey)) {
      contents.attempts.push_back(attempt_in(line));
      contents.faults_at_end.reset();
    } else if (line.contains("ended_with")) {
      contents.faults_at_end = line.at("ended_with").get<std::vector<std::string>>();
    } else if (line.contains("fault")) {
      add_new(contents.faults, {line.at("fault").get<std::string>()});
    } else {
      contents.seconds = std::clamp(line.at("elapsed").get<double>(), 0.0, 1e9);
      contents.results.push_back(result_from(line.at("result")));
    }
    return true;
  } catch (const nlohmann::json::exception&) {
    return false;
  } catch (const UsageError&) {
    if (contents.attempts.empty()) throw;
    return false;
  }
}

std::string opening_of(const std::string& path) {
  std::ifstream in(std::filesystem::path(path), std::ios::binary);
  std::string opening(kOpening.size(), '\0');
  opening.resize(static_cast<size_t>(in.read(opening.data(), std::ssize(opening)).gcount()));
  return opening;
}

Contents contents_of(const std::string& path) {
  if (!kOpening.starts_with(opening_of(path))) throw UsageError("it is not a journal of fpconform");
  Contents contents;
  std::ifstream in(std::filesystem::path(path), std::ios::binary);
  // A last line without its end was cut off.
  for (std::string text; std::getline(in, text) && !in.eof(); contents.bytes += text.size() + 1) {
    // Any later line that is damaged is passed over, so that its case runs again.
    if (add_line(text, contents)) continue;
    ++contents.damaged;
    if (contents.bytes == 0)
      throw UsageError("its description of the run is damaged: remove it to start again");
  }
  if (in.bad() || !in.is_open()) throw UsageError(std::strerror(errno));
  return contents;
}

void check_same_run(const RunReport& attempt, const RunReport& plan) {
  if (attempt.version != plan.version) {
    throw UsageError(
        fmt::format("fpconform {} wrote it, and this is {}: `fpconform report` still shows its results",
                    attempt.version, plan.version));
  }
  at_origin("it is the journal of another run", [&] {
    if (attempt.shard.text() != plan.shard.text())
      throw UsageError(
          fmt::format("that was shard {}, and this is {}", attempt.shard.text(), plan.shard.text()));
    // Read back, so that both have had the same done to bytes that are not UTF-8.
    check_same_setup(Sameness::of_attempts, attempt, "the journal",
                     heading_from(nlohmann::json::parse(line_of(heading_of(plan)))), "this run");
  });
}

void add_attempts(const Contents& contents, RunReport& report) {
  report.seconds = contents.seconds;
  report.faults = contents.faults;
  for (const RunReport& attempt : contents.attempts) {
    report.started = std::min(report.started, attempt.started);
    add_new(report.hosts, attempt.hosts);
  }
}

}  // namespace

bool is_journal(const std::string& path) { return !is_stream(path) && opening_of(path) == kOpening; }

RunReport read_journal(const std::string& path) {
  Contents contents;
  at_origin(path, [&] {
    contents = contents_of(path);
    if (contents.attempts.empty()) throw UsageError("it ends within its description of the run");
  });
  RunReport report = contents.attempts.front();
  add_attempts(contents, report);
  // Each attempt at a qualification probes again, and has a budget of its own.
  report.backends = contents.attempts.back().backends;
  report.budget = contents.attempts.back().budget;
  for (BackendInfo& backend : report.backends) {
    backend.notes.emplace_back(
        "These results are from a journal, so no waiver and no diagnosis was applied.");
    if (contents.damaged > 0)
      backend.notes.push_back(fmt::format("{} of the journal's lines are damaged.", contents.damaged));
    std::map<int64_t, const Result*> latest;
    for (const Result& result : contents.results) {
      if (result.backend == backend.name) latest[result.position] = &result;
    }
    for (const auto& [position, result] : latest) report.results.push_back(*result);
  }
  report.faults = contents.faults_at_end.value_or(report.faults);
  // The first release did not mark its end.
  report.cut_short =
      contents.has_checks ? !contents.faults_at_end : report.seconds < static_cast<double>(report.duration);
  return report;
}

Journal::Journal(std::string path) : path_(std::move(path)), file_(nullptr, nullptr) {
  if (is_stream(path_)) throw UsageError(fmt::format("{} cannot be a journal: name a plain file", path_));
  file_ = open_file(path_, platform::Access::append);
  // With a buffer, the rest of a line that did not fit would be written later.
  std::setvbuf(file_.get(), nullptr, _IONBF, 0);
  if (!platform::try_lock(file_.get()))
    throw UsageError(fmt::format("another run is writing {}: give each run files of its own", path_));
  size_ = std::filesystem::file_size(path_);
}

RunReport Journal::resume(const RunReport& plan) {
  Contents contents;
  at_origin("cannot resume from " + path_, [&] {
    contents = contents_of(path_);
    for (const RunReport& attempt : contents.attempts) check_same_run(attempt, plan);
  });
  RunReport earlier = plan;
  add_attempts(contents, earlier);
  earlier.results = std::move(contents.results);
  damaged_lines_ = contents.damaged;
  cut_to(contents.bytes);
  append(line_of({{kFormatKey, kJournalFormat}, {"run", heading_of(plan)}}));
  return earlier;
}

void Journal::record(const Result& result, double elapsed) {
  append(line_of({{"elapsed", elapsed}, {"result", json_of(result)}}));
}

// Twice, since no case runs again for a damaged line of this kind.
void Journal::record_fault(const std::string& fault) {
  const std::string line = line_of({{"fault", fault}});
  append(line);
  append(line);
}

void Journal::record_end(const std::vector<std::string>& faults) {
  append(line_of({{"ended_with", faults}}));
}

void Journal::append(const std::string& line) {
  const std::string text = with_check(std::string_view(line).substr(0, line.size() - 1)) + "\n";
  const auto now = std::chrono::steady_clock::now();
  const bool wants_sync = size_ == 0 || now - last_synced_ >= kSyncInterval;
  if (std::fwrite(text.data(), 1, text.size(), file_.get()) != text.size() ||
      (wants_sync && !platform::sync_to_disk(file_.get()))) {
    const std::string cause = std::strerror(errno);
    cut_to(size_);
    throw UsageError(fmt::format(
        "cannot write {}: {}; its earlier results are whole, so make room and add --resume", path_, cause));
  }
  size_ += text.size();
  if (wants_sync) last_synced_ = now;
}

// If this fails, a torn line stays, which readers pass over.
void Journal::cut_to(uintmax_t size) {
  std::error_code tolerated;
  std::filesystem::resize_file(path_, size, tolerated);
  size_ = size;
}

}  // namespace fpconform
