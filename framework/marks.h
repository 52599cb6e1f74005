#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace fpconform {

// A bit for each element of a tensor, which can be read and counted 64 at a time.
class Marks {
 public:
  static constexpr int64_t kWordBits = 64;

  explicit Marks(int64_t size = 0) : size_(size), words_(static_cast<size_t>((size / kWordBits) + 2)) {}

  int64_t size() const { return size_; }
  bool operator[](int64_t index) const { return (word_at(index, index + 1) & 1) != 0; }
  // The bits from `first` on, without those from `end` on.
  uint64_t word_at(int64_t first, int64_t end) const {
    const int64_t shift = first % kWordBits;
    const uint64_t word = (words_[first / kWordBits] >> shift) |
                          (words_[(first / kWordBits) + 1] << 1 << (kWordBits - 1 - shift));
    return end - first >= kWordBits ? word : word & ((uint64_t{1} << (end - first)) - 1);
  }

  // Threads may call these at once.
  void add_word(int64_t first, uint64_t bits);
  void add(int64_t index) { add_word(index, 1); }
  // Lays `count` of the other's bits, from `from` on, over these from `first` on.
  void add_run(int64_t first, const Marks& other, int64_t from, int64_t count);

  int64_t count(int64_t first, int64_t end) const;
  // Visits the marked positions, counted from `first`.
  template <class Visit>
  void for_each(int64_t first, int64_t end, Visit visit) const {
    for (int64_t at = first; at < end; at += kWordBits) {
      for (uint64_t word = word_at(at, end); word != 0; word &= word - 1)
        visit(at - first + std::countr_zero(word));
    }
  }

 private:
  int64_t size_;
  std::vector<uint64_t> words_;
};

}  // namespace fpconform
