#include "cli/sharding.h"

#include <fmt/format.h>

#include <cstdlib>
#include <fstream>
#include <limits>

#include "framework/error.h"

namespace fpconform {
namespace {

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int64_t number_in(const char* name, int64_t least, int64_t most = std::numeric_limits<int32_t>::max()) {
  return parse_integer(name, variable(name), least, most);
}

Shard googletest_shard() {
  const int64_t count = number_in("GTEST_TOTAL_SHARDS", 1, Shard::kMost);
  // The runner learns from this file that we do take a share.
  if (const std::string status = variable("GTEST_SHARD_STATUS_FILE");
      !status.empty() && !std::ofstream(status, std::ios::app))
    throw UsageError(fmt::format("cannot write {}, which GTEST_SHARD_STATUS_FILE names", status));
  return {number_in("GTEST_SHARD_INDEX", 0, count - 1), count};
}

// An array may start anywhere and have a step, as in --array=10-40:10.
Shard slurm_shard() {
  if (variable("SLURM_ARRAY_TASK_ID").empty())
    throw UsageError(
        "--shard is slurm, but this is no task of a Slurm job array: SLURM_ARRAY_TASK_ID is not set");
  const int64_t count = number_in("SLURM_ARRAY_TASK_COUNT", 1, Shard::kMost);
  const int64_t least = variable("SLURM_ARRAY_TASK_MIN").empty() ? 0 : number_in("SLURM_ARRAY_TASK_MIN", 0);
  const int64_t step = variable("SLURM_ARRAY_TASK_STEP").empty() ? 1 : number_in("SLURM_ARRAY_TASK_STEP", 1);
  const int64_t most = least + ((count - 1) * step);
  if (!variable("SLURM_ARRAY_TASK_MAX").empty() && number_in("SLURM_ARRAY_TASK_MAX", 0) != most)
    throw UsageError(
        "the tasks of this Slurm array are not evenly spaced, so they do not say which shard this is: give "
        "--shard I/N");
  return {(number_in("SLURM_ARRAY_TASK_ID", least, most) - least) / step, count};
}

}  // namespace

Shard parse_shard(std::string_view text) {
  if (normalized(text) == "slurm") return slurm_shard();
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos)
    throw UsageError(fmt::format("--shard is '{}': write it as I/N, with I from 0, or as slurm", text));
  const int64_t count = parse_integer("N of --shard I/N", text.substr(slash + 1), 1, Shard::kMost);
  return {parse_integer("I of --shard I/N", text.substr(0, slash), 0, count - 1), count};
}

Shard shard_from_environment() {
  if (!variable("GTEST_TOTAL_SHARDS").empty() || !variable("GTEST_SHARD_INDEX").empty())
    return googletest_shard();
  return {};
}

}  // namespace fpconform
