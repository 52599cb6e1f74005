#include "references/matmul/fast/row_classes.h"

#include <unordered_map>

#include "framework/hash.h"

namespace fpconform {

RowClasses classes_of(const StoredOperand& operand, int64_t most) {
  const auto same_bytes = [](std::span<const std::byte> left, std::span<const std::byte> right) {
    return left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0;
  };
  RowClasses classes;
  std::unordered_map<uint64_t, size_t> by_hash;
  for (int64_t row = 0; row < operand.rows(); ++row) {
    const std::array bytes = operand.bytes_of(row);
    uint64_t hash = 0;
    for (const std::span part : bytes) hash = hash_of(part, hash);
    const size_t known = by_hash.try_emplace(hash, classes.size()).first->second;
    if (known < classes.size() &&
        std::ranges::equal(bytes, operand.bytes_of(classes[known].front()), same_bytes)) {
      classes[known].push_back(row);
    } else {
      classes.push_back({row});
    }
    if (std::ssize(classes) > most) return {};
  }
  return classes;
}

}  // namespace fpconform
