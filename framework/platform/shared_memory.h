#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace fpconform::platform {

class Descriptor;

// Memory that a process shares with its child. It has no name, so it needs no room in a file system and
// cannot outlive them.
class SharedMemory {
 public:
  enum class Side : unsigned char { parent, child };

  explicit SharedMemory(Side side);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  // Makes it at least this large, perhaps at another address. The child follows the parent.
  void reserve(size_t bytes);
  std::span<std::byte> bytes() const { return mapped_; }
  // Gives the pages back. They read as zeros afterwards, on both sides.
  void drop_pages() noexcept;

  const Descriptor& descriptor() const { return *descriptor_; }

 private:
  void unmap() noexcept;

  Side side_;
  std::unique_ptr<Descriptor> descriptor_;
  std::span<std::byte> mapped_;
};

}  // namespace fpconform::platform
