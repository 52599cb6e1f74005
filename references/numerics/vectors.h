#pragma once

// vectorized() compiles a plain loop once for each width of vectors, and runs the widest. The compiler may
// neither reorder nor fuse its arithmetic, so it gives the same bits on every processor.
//
// lanes.h, gemm.h and panels.h use Highway instead, for the few kernels that are slower in plain code. The
// instruction set is still chosen only once, since best_vectors() follows Highway's choice.

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

#if defined(__GNUC__) && defined(__x86_64__)
#define FPCONFORM_X86_VECTORS
#endif

// This stands before a loop in which no turn reads what another writes.
#if defined(__GNUC__) && !defined(__clang__)
#define FPCONFORM_INDEPENDENT_TURNS _Pragma("GCC ivdep")
#else
#define FPCONFORM_INDEPENDENT_TURNS
#endif

namespace fpconform {

// A loop over doubles vectorizes only if it counts in doubles too.
inline double one_if(bool condition) { return condition ? 1 : 0; }

// Loops work on so many elements at a time, in arrays that stay in the first cache.
inline constexpr int64_t kRun = 256;
template <class Number>
using Run = std::array<Number, kRun>;

enum class Vectors : uint8_t { plain, avx2, avx512, avx512_vnni, amx };

// Returns the best set that the processor may have and FPCONFORM_MAX_ISA allows. Throws UsageError for an
// unknown name there.
Vectors best_vectors();
// Tests call this in place of setting FPCONFORM_MAX_ISA. Highway's target still sets the width.
void limit_vectors(Vectors most);
// AMX makes each signal's frame larger, so the system is asked for it only once there is work for it.
bool can_use_amx();

#ifdef FPCONFORM_X86_VECTORS
template <class Loop>
[[gnu::target("avx2,bmi2,popcnt"), gnu::flatten]] auto with_avx2(Loop loop) {
  return loop();
}
template <class Loop>
[[gnu::target("avx512f,avx512vl,avx512dq,avx512bw,bmi2,popcnt"), gnu::flatten]] auto with_avx512(Loop loop) {
  return loop();
}
#endif

// Everything that the loop calls is compiled into it. It should capture by value, or each of its stores may
// change what it has captured, and then it does not vectorize.
template <class Loop>
auto vectorized(Loop loop) {
#ifdef FPCONFORM_X86_VECTORS
  const Vectors best = best_vectors();
  if (best >= Vectors::avx512) return with_avx512(loop);
  if (best == Vectors::avx2) return with_avx2(loop);
#endif
  return loop();
}

inline constexpr int64_t kFoldedLanes = 16;

// Joins term(0) to term(count - 1), in an order that suits vectors. `start` must be neutral.
template <class Number, class Term, class Join>
Number fold_in_lanes(int64_t count, Number start, Term term, Join join) {
  constexpr int64_t kLanes = kFoldedLanes;
  int64_t done = 0;
  if (count >= kLanes) {
    std::array<Number, kLanes> lanes;
    lanes.fill(start);
    for (; done + kLanes <= count; done += kLanes) {
#pragma GCC unroll 1
      for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] = join(lanes[lane], term(done + lane));
    }
    for (int64_t lane = 0; lane < kLanes / 2; ++lane) lanes[lane] = join(lanes[lane], lanes[lane + 8]);
    for (int64_t lane = 0; lane < kLanes / 4; ++lane) lanes[lane] = join(lanes[lane], lanes[lane + 4]);
    start = join(join(lanes[0], lanes[2]), join(lanes[1], lanes[3]));
  }
  for (; done < count; ++done) start = join(start, term(done));
  return start;
}

template <class Term>
double sum_in_lanes(int64_t count, Term term) {
  return fold_in_lanes(count, 0.0, term, std::plus());
}

// Returns the greatest term, or `least` if that is greater. NaNs are passed over.
template <class Number, class Term>
Number max_in_lanes(int64_t count, Number least, Term term) {
  return fold_in_lanes(count, least, term,
                       [](Number most, Number next) { return next > most ? next : most; });
}

}  // namespace fpconform
