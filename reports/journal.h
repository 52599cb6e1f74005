#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "framework/result.h"
#include "reports/files.h"

namespace fpconform {

bool is_journal(const std::string& path);

// The run as far as it has come, whichever release wrote it. Throws UsageError.
RunReport read_journal(const std::string& path);

// A run's results as they finish, one line of JSON each. Whatever ends the process, the whole lines stay. All
// methods throw UsageError.
class Journal {
 public:
  // Creates the file if there is none, and keeps other processes from it.
  explicit Journal(std::string path);

  bool is_empty() const { return size_ == 0; }
  // Returns the plan with the results, the time and the hosts of earlier attempts at the same run.
  RunReport resume(const RunReport& plan);
  void record(const Result& result, double elapsed);
  void record_fault(const std::string& fault);
  void record_end(const std::vector<std::string>& faults);
  // Counts the lines that `resume` passed over.
  int64_t damaged_lines() const { return damaged_lines_; }

 private:
  void append(const std::string& line);
  void cut_to(uintmax_t size);

  std::string path_;
  File file_;
  uintmax_t size_ = 0;
  int64_t damaged_lines_ = 0;
  std::chrono::steady_clock::time_point last_synced_;
};

}  // namespace fpconform
