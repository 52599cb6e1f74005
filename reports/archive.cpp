// A ZIP file, which every system opens and every issue tracker takes.

#include <boost/beast/zlib/deflate_stream.hpp>
#include <boost/crc.hpp>
#include <limits>

#include "reports/files.h"

namespace fpconform {
namespace {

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

}  // namespace

std::string zip_archive(const Properties& files) {
  constexpr size_t kVersion = 20;
  constexpr size_t kUtf8Names = 1 << 11;
  constexpr size_t kDeflate = 8;
  constexpr size_t kFirstDate = 0x21;  // 1 January 1980, which stands for none
  std::string entries;
  std::string directory;
  for (const auto& [name, bytes] : files) {
    boost::crc_32_type checksum;
    checksum.process_bytes(bytes.data(), bytes.size());
    const std::string packed = deflated(bytes);
    const std::string header = fields<uint16_t>({kVersion, kUtf8Names, kDeflate, 0, kFirstDate}) +
                               fields<uint32_t>({checksum.checksum(), packed.size(), bytes.size()}) +
                               fields<uint16_t>({name.size(), 0});
    directory.append("PK\1\2").append(fields<uint16_t>({kVersion})).append(header);
    directory.append(fields<uint16_t>({0, 0, 0})).append(fields<uint32_t>({0, entries.size()})).append(name);
    entries.append("PK\3\4").append(header).append(name).append(packed);
  }
  return entries + directory + "PK\5\6" + fields<uint16_t>({0, 0, files.size(), files.size()}) +
         fields<uint32_t>({directory.size(), entries.size()}) + fields<uint16_t>({0});
}

}  // namespace fpconform
