// A ZIP file, which every system opens and every issue tracker takes.

#include <fmt/format.h>

#include <boost/beast/zlib/deflate_stream.hpp>
#include <boost/beast/zlib/inflate_stream.hpp>
#include <boost/crc.hpp>
#include <filesystem>
#include <fstream>
#include <limits>

#include "framework/error.h"
#include "reports/files.h"

namespace fpconform {
namespace {

constexpr std::string_view kEntryMark = "PK\3\4";
constexpr std::string_view kDirectoryMark = "PK\1\2";
constexpr std::string_view kEndMark = "PK\5\6";
constexpr size_t kStored = 0;
constexpr size_t kDeflate = 8;
constexpr size_t kMostUnpacked = size_t{1} << 30;

size_t checksum_of(const std::string& bytes) {
  boost::crc_32_type checksum;
  checksum.process_bytes(bytes.data(), bytes.size());
  return checksum.checksum();
}

std::string deflated(const std::string& bytes) {
  namespace zlib = boost::beast::zlib;
  zlib::deflate_stream stream;
  std::string packed(stream.upper_bound(bytes.size()), '\0');
  zlib::z_params buffers{.next_in = bytes.data(),
                         .avail_in = bytes.size(),
                         .next_out = packed.data(),
                         .avail_out = packed.size()};
  boost::beast::error_code state;
  stream.write(buffers, zlib::Flush::finish, state);
  if (state != zlib::error::end_of_stream)
    throw std::runtime_error("deflate did not finish: " + state.message());
  packed.resize(buffers.total_out);
  return packed;
}

// Little-endian numbers of one width.
template <class Number>
std::string fields(std::initializer_list<size_t> values) {
  std::string bytes;
  for (const size_t value : values) {
    if (value > std::numeric_limits<Number>::max())
      throw std::runtime_error("the archive is too large for ZIP");
    for (size_t i = 0; i < sizeof(Number); ++i) bytes += static_cast<char>(value >> (8 * i));
  }
  return bytes;
}

[[noreturn]] void refuse_as_damaged() {
  throw UsageError("the archive is damaged or cut off: copy it again, or unpack it and name its report.json");
}

std::string inflated(const std::string& packed, size_t size) {
  namespace zlib = boost::beast::zlib;
  // Deflate packs at most 1,032 bytes into one, so a false size costs no memory.
  if (size / 1032 > packed.size()) refuse_as_damaged();
  std::string bytes(size, '\0');
  zlib::z_params buffers{.next_in = packed.data(),
                         .avail_in = packed.size(),
                         .next_out = bytes.data(),
                         .avail_out = bytes.size()};
  boost::beast::error_code state;
  zlib::inflate_stream().write(buffers, zlib::Flush::sync, state);
  if (buffers.total_out != size) refuse_as_damaged();
  return bytes;
}

size_t number_in(std::string_view record, size_t offset, size_t width) {
  size_t value = 0;
  for (size_t i = width; i-- > 0;) value = (value << 8) | static_cast<unsigned char>(record.at(offset + i));
  return value;
}

// Reads only the directory and the file that is wanted, since the captures may be large.
class ZipReader {
 public:
  explicit ZipReader(const std::filesystem::path& path)
      : file_(path, std::ios::binary), size_(std::filesystem::file_size(path)) {}

  std::string unpack(std::string_view name) {
    constexpr size_t kEndBytes = 22;
    constexpr size_t kEntryBytes = 46;
    // A comment of up to 64 KiB may follow the last record.
    const size_t tail = size_ - std::min<size_t>(size_, kEndBytes + 0xFFFF);
    const size_t end_at = bytes_at(tail, size_ - tail).rfind(kEndMark);
    if (end_at == std::string::npos) refuse_as_damaged();
    const std::string end = record_at(tail + end_at, kEndBytes, kEndMark);
    size_t at = number_in(end, 16, 4);
    for (size_t left = number_in(end, 10, 2); left > 0; --left) {
      const std::string entry = record_at(at, kEntryBytes, kDirectoryMark);
      if (bytes_at(at + kEntryBytes, number_in(entry, 28, 2)) == name) return contents_of(entry, name);
      at += kEntryBytes + number_in(entry, 28, 2) + number_in(entry, 30, 2) + number_in(entry, 32, 2);
    }
    throw UsageError(fmt::format("the archive has no {}: name one that `fpconform qualify` wrote", name));
  }

 private:
  std::string contents_of(const std::string& entry, std::string_view name) {
    constexpr size_t kHeaderBytes = 30;
    const size_t method = number_in(entry, 10, 2);
    const size_t packed_size = number_in(entry, 20, 4);
    const size_t size = number_in(entry, 24, 4);
    if (std::max(size, packed_size) > kMostUnpacked)
      throw UsageError(
          fmt::format("its {} is said to be larger than 1 GiB: unpack it and name that file", name));
    if ((method != kStored && method != kDeflate) || number_in(entry, 8, 2) % 2 != 0)
      throw UsageError(fmt::format(
          "its {} is encrypted, or packed otherwise than by deflate: unpack it and name that file", name));
    const size_t at = number_in(entry, 42, 4);
    const std::string header = record_at(at, kHeaderBytes, kEntryMark);
    std::string bytes =
        bytes_at(at + kHeaderBytes + number_in(header, 26, 2) + number_in(header, 28, 2), packed_size);
    if (method == kDeflate) bytes = inflated(bytes, size);
    if (checksum_of(bytes) != number_in(entry, 16, 4)) refuse_as_damaged();
    return bytes;
  }

  std::string bytes_at(size_t offset, size_t count) {
    if (offset > size_ || count > size_ - offset) refuse_as_damaged();
    std::string bytes(count, '\0');
    if (!file_.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes)))
      refuse_as_damaged();
    return bytes;
  }

  std::string record_at(size_t offset, size_t count, std::string_view mark) {
    std::string record = bytes_at(offset, count);
    if (!record.starts_with(mark)) refuse_as_damaged();
    return record;
  }

  std::ifstream file_;
  size_t size_;
};

}  // namespace

bool is_zip_archive(const std::string& path) {
  if (is_stream(path)) return false;
  std::string opening(2, '\0');
  return std::ifstream(std::filesystem::path(path), std::ios::binary).read(opening.data(), 2) &&
         opening == "PK";
}

std::string file_in_zip_archive(const std::string& path, std::string_view name) {
  return ZipReader(path).unpack(name);
}

std::string zip_archive(const Properties& files) {
  constexpr size_t kVersion = 20;
  constexpr size_t kUtf8Names = 1 << 11;
  constexpr size_t kFirstDate = 0x21;  // 1 January 1980, which stands for none
  std::string entries;
  std::string directory;
  for (const auto& [name, bytes] : files) {
    const std::string packed = deflated(bytes);
    const std::string header = fields<uint16_t>({kVersion, kUtf8Names, kDeflate, 0, kFirstDate}) +
                               fields<uint32_t>({checksum_of(bytes), packed.size(), bytes.size()}) +
                               fields<uint16_t>({name.size(), 0});
    directory.append(kDirectoryMark).append(fields<uint16_t>({kVersion})).append(header);
    directory.append(fields<uint16_t>({0, 0, 0})).append(fields<uint32_t>({0, entries.size()})).append(name);
    entries.append(kEntryMark).append(header).append(name).append(packed);
  }
  return entries + directory + std::string(kEndMark) + fields<uint16_t>({0, 0, files.size(), files.size()}) +
         fields<uint32_t>({directory.size(), entries.size()}) + fields<uint16_t>({0});
}

}  // namespace fpconform
