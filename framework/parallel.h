#pragma once

// Loops on the one pool of threads.

#include <cstdint>
#include <functional>

namespace fpconform {

// For work that the cores limit.
int64_t thread_count();

// Calls work(index, thread) for each index below `count`, on up to `threads` threads at once, of which the
// caller's is number 0. The pool grows as needed, so work may block and loops may nest. After an exception no
// further index starts, and the caller gets the first one.
void in_parallel(int64_t count, int64_t threads,
                 const std::function<void(int64_t index, int64_t thread)>& work);

// Runs the work on all cores.
void in_parallel(int64_t count, const std::function<void(int64_t index)>& work);

}  // namespace fpconform
