#include <fmt/format.h>

#include <cstdio>

#include "framework/platform/streams.h"
#include "reports/terminal.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

constexpr int64_t kWidth = 24;
constexpr std::chrono::milliseconds kRedrawInterval(80);
constexpr const char* kClearLine = "\r\x1b[K";

}  // namespace

ProgressBar::ProgressBar() : enabled_(platform::is_terminal(stderr)) {}

ProgressBar::~ProgressBar() {
  if (enabled_) std::fputs(kClearLine, stderr);
}

void ProgressBar::update(const Result& latest, int64_t done, int64_t planned) {
  if (fails_run(latest.status)) ++failures_;
  const auto now = std::chrono::steady_clock::now();
  if (!enabled_ || now - last_drawn_ < kRedrawInterval) return;
  last_drawn_ = now;
  const std::string filled(static_cast<size_t>(kWidth * done / planned), '#');
  fmt::print(stderr, "{}[{:.<{}}] {}/{}  {} failed  {}", kClearLine, filled, kWidth, done, planned, failures_,
             printable(latest.operation()));
}

}  // namespace fpconform
