#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace fpconform {

// Tells whether two runs saw the same bytes. It is stored in reports, so it must never change. It is made for
// speed, and does not resist forgery.
class Digest {
 public:
  void add(uint64_t word) { state_ = mixed(state_, word); }
  void add(std::span<const std::byte> bytes);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }

  uint64_t value() const { return state_; }
  // 16 hex digits.
  std::string text() const;

 private:
  // One to one in each argument, so that a change of one word always shows.
  static constexpr uint64_t mixed(uint64_t state, uint64_t word) {
    const uint64_t product = (state ^ word) * 0x9E3779B97F4A7C15;
    return (product ^ (product >> 32)) * 0xD6E8FEB86659FD93;
  }

  uint64_t state_ = 1;
};

}  // namespace fpconform
