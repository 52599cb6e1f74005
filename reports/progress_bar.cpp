#include <fmt/format.h>

#include <cmath>
#include <cstdio>

#include "framework/platform/streams.h"
#include "reports/terminal.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

constexpr int64_t kWidth = 24;
constexpr std::chrono::milliseconds kRedrawInterval(80);
constexpr std::chrono::milliseconds kLogInterval = std::chrono::minutes(1);
constexpr double kSecondsForPace = 3;
constexpr const char* kClearLine = "\r\x1b[K";

}  // namespace

std::string progress_text(const Headway& headway, int64_t failures, double seconds) {
  std::string counts = fmt::format("{}/{}  {} failed", headway.done, headway.planned, failures);
  if (seconds < kSecondsForPace || headway.work_done <= 0 || headway.done == headway.planned) return counts;
  const double left = seconds * headway.work_left / headway.work_done;
  if (left < 90) return fmt::format("{}  about {} s left", counts, std::max(5 * std::ceil(left / 5), 5.0));
  if (left < 90 * 60) return fmt::format("{}  about {} min left", counts, std::round(left / 60));
  return fmt::format("{}  about {:.1f} h left", counts, left / 3600);
}

ProgressBar::ProgressBar() : is_terminal_(platform::is_terminal(stderr)) {}

ProgressBar::~ProgressBar() {
  if (is_terminal_) std::fputs(kClearLine, stderr);
}

void ProgressBar::update(const Result& latest, const Headway& headway) {
  if (fails_run(latest.status)) ++failures_;
  const auto now = std::chrono::steady_clock::now();
  if (now - last_drawn_ < (is_terminal_ ? kRedrawInterval : kLogInterval)) return;
  last_drawn_ = now;
  const std::string text =
      progress_text(headway, failures_, std::chrono::duration<double>(now - start_).count());
  const std::string filled(static_cast<size_t>(kWidth * headway.done / headway.planned), '#');
  // A log that cannot be written must not end the run.
  std::fputs((is_terminal_ ? fmt::format("{}[{:.<{}}] {}  {}", kClearLine, filled, kWidth, text,
                                         printable(latest.operation()))
                           : fmt::format("fpconform: {}\n", text))
                 .c_str(),
             stderr);
}

}  // namespace fpconform
