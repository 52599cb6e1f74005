#include "reports/journal.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "framework/error.h"
#include "framework/platform.h"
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

void add_attempt(const nlohmann::json& line, const RunReport& plan, RunReport& earlier) {
  if (line.at(kFormatKey) != kJournalFormat) {
    throw UsageError(fmt::format(
        "it is a journal of format {}, and this fpconform reads format {}: use the one that wrote it",
        line.at(kFormatKey).get<int>(), kJournalFormat));
  }
  const RunReport attempt = heading_from(line.at("run"));
  at_origin("it is the journal of another run", [&] {
    if (attempt.shard.text() != plan.shard.text())
      throw UsageError(
          fmt::format("that was shard {}, and this is {}", attempt.shard.text(), plan.shard.text()));
    // Read back, so that both have had the same done to bytes that are not UTF-8.
    check_same_setup(attempt, "the journal", heading_from(nlohmann::json::parse(line_of(heading_of(plan)))),
                     "this run");
  });
  earlier.started = std::min(earlier.started, attempt.started);
  add_hosts(earlier, attempt.hosts);
}

// A damaged result is passed over, so that its case runs again.
void add_record(const nlohmann::json& line, RunReport& earlier) {
  try {
    earlier.seconds = std::clamp(line.at("elapsed").get<double>(), 0.0, 1e9);
    earlier.results.push_back(result_from(line.at("result")));
  } catch (const nlohmann::json::exception&) {
    return;
  }
}

}  // namespace

Journal::Journal(std::string path) : path_(std::move(path)), file_(nullptr, nullptr) {
  if (is_stream(path_)) throw UsageError(fmt::format("{} cannot be a journal: name a plain file", path_));
  file_ = open_file(path_, "abe");
  // With a buffer, the rest of a line that did not fit would be written later.
  std::setvbuf(file_.get(), nullptr, _IONBF, 0);
  if (!try_lock(file_.get()))
    throw UsageError(fmt::format("another run is writing {}: give each run files of its own", path_));
  size_ = std::filesystem::file_size(path_);
}

RunReport Journal::resume(const RunReport& plan) {
  RunReport earlier = plan;
  uintmax_t whole = 0;
  at_origin("cannot resume from " + path_, [&] {
    std::ifstream in(path_, std::ios::binary);
    std::string opening(std::min<uintmax_t>(size_, kOpening.size()), '\0');
    in.read(opening.data(), std::ssize(opening)).seekg(0);
    if (!kOpening.starts_with(opening)) throw UsageError("it is not a journal of fpconform");
    // A last line without its end was cut off.
    for (std::string text; std::getline(in, text) && !in.eof(); whole += text.size() + 1) {
      const auto line = nlohmann::json::parse(text, nullptr, false);
      if (whole > 0 && !line.contains(kFormatKey)) {
        add_record(line, earlier);
        continue;
      }
      try {
        add_attempt(line, plan, earlier);
      } catch (const nlohmann::json::exception&) {
        throw UsageError("its description of the run is damaged: remove it to start again");
      }
    }
    if (in.bad()) throw UsageError(std::strerror(errno));
  });
  cut_to(whole);
  append(line_of({{kFormatKey, kJournalFormat}, {"run", heading_of(plan)}}));
  return earlier;
}

void Journal::record(const Result& result, double elapsed) {
  append(line_of({{"elapsed", elapsed}, {"result", json_of(result)}}));
}

void Journal::append(const std::string& line) {
  const std::string text = line + "\n";
  const auto now = std::chrono::steady_clock::now();
  const bool wants_sync = size_ == 0 || now - last_synced_ >= kSyncInterval;
  if (std::fwrite(text.data(), 1, text.size(), file_.get()) != text.size() ||
      (wants_sync && !sync_to_disk(file_.get()))) {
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
