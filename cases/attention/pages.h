#pragma once

// From one attention for each sequence to a paged one.

#include "cases/attention/draft.h"

namespace fpconform::attending {

struct Paging {
  int64_t page_size;
  double stale = 192;            // what unused slots hold
  bool shares_prefixes = false;  // a sequence's first whole pages are those of the one before it
  bool has_offsets = false;      // even if each sequence has one query
};

struct Sequence {
  Problem problem;
  int64_t length;  // 0, or the keys of its problem
};

// The pages are shuffled. The first sequence gives the scales. The result has no outputs yet.
Problem paged(std::span<const Sequence> sequences, const Paging& paging, Random& random);

// Fills the slots that no query may read, and their scales, with NaN or else with the largest value. They lie
// in unused pages, beyond a length, and in whole pages before a window. Beside the largest value, the unused
// entries of the table name no page.
void poison_unread_slots(Problem& problem, bool with_nan);

// Puts a sequence without queries before each other one. It has the keys of its neighbour.
void add_idle_sequences(Problem& problem);

// A cache whose slots have scales of their own.
struct SlotScaling {
  const Format* elements;
  const Format* scales;
  int64_t block;  // along the depth; 0 for all of it
  bool has_offsets = false;
  bool is_two_level = false;  // as in NVFP4, a scale for the whole cache stays too
};

// Quantizes both caches anew. A slot of NaN gets NaN scales.
void scale_slots(Problem& problem, const SlotScaling& scaling, Random& random);

}  // namespace fpconform::attending
