#include "framework/execution/deadline.h"

#include <gtest/gtest.h>

namespace fpconform {
namespace {

using namespace std::chrono_literals;

TEST(Deadline, AKernelThatSleepsOrSpinsEndsAtTheLimit) {
  for (const std::chrono::seconds processor_time : {0s, 1s, 60s, 480s}) {
    EXPECT_FALSE(is_overdue(59s, processor_time, 60s));
    EXPECT_TRUE(is_overdue(60s, processor_time, 60s));
  }
}

TEST(Deadline, AKernelThatWaitsForAProcessorGetsItsTime) {
  EXPECT_FALSE(is_overdue(60s, 12s, 60s));
  EXPECT_FALSE(is_overdue(295s, 59s, 60s));
  EXPECT_TRUE(is_overdue(300s, 60s, 60s));
  // This one worked for a while, and then stopped for good.
  EXPECT_TRUE(is_overdue(241s, 12s, 60s));
}

}  // namespace
}  // namespace fpconform
