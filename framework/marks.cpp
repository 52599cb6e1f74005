#include "framework/marks.h"

#include <atomic>

namespace fpconform {

void Marks::add_word(int64_t first, uint64_t bits) {
  const auto add_to = [&](int64_t word, uint64_t part) {
    if (part != 0) std::atomic_ref(words_[word]).fetch_or(part, std::memory_order_relaxed);
  };
  const int64_t shift = first % kWordBits;
  add_to(first / kWordBits, bits << shift);
  add_to((first / kWordBits) + 1, bits >> 1 >> (kWordBits - 1 - shift));
}

void Marks::add_run(int64_t first, const Marks& other, int64_t from, int64_t count) {
  for (int64_t done = 0; done < count; done += kWordBits)
    add_word(first + done, other.word_at(from + done, from + count));
}

int64_t Marks::count(int64_t first, int64_t end) const {
  int64_t marked = 0;
  for (; first < end; first += kWordBits) marked += std::popcount(word_at(first, end));
  return marked;
}

}  // namespace fpconform
