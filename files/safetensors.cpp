#include "files/safetensors.h"

#include <fmt/format.h>

#include <bit>
#include <nlohmann/json.hpp>
#include <set>

#include "framework/error.h"
#include "framework/layout.h"

namespace fpconform {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr uint64_t kMostHeaderBytes = uint64_t{4} << 20;
constexpr size_t kMostAxes = 16;

constexpr const char* kOtherKind = "it is not a safetensors file: write it with safetensors' save_file";

struct Dtype {
  std::string_view stored;
  std::string_view ours;
  int bits;
};

constexpr std::array<Dtype, 22> kDtypes{{
    {"F32", "f32", 32},
    {"F16", "f16", 16},
    {"BF16", "bf16", 16},
    {"F8_E4M3", "e4m3", 8},
    {"F8_E4M3", "ue4m3", 8},
    {"F8_E5M2", "e5m2", 8},
    {"F8_E4M3FNUZ", "e4m3fnuz", 8},
    {"F8_E5M2FNUZ", "e5m2fnuz", 8},
    {"F8_E8M0", "e8m0", 8},
    {"F6_E2M3", "e2m3", 6},
    {"F6_E3M2", "e3m2", 6},
    {"F4", "e2m1", 4},
    {"F64", "f64", 64},
    {"U8", "u8", 8},
    {"I8", "i8", 8},
    {"I8", "mxint8", 8},
    {"U16", "u16", 16},
    {"I16", "i16", 16},
    {"U32", "u32", 32},
    {"I32", "i32", 32},
    {"I64", "i64", 64},
    {"BOOL", kBoolean, 8},
}};

// A format that safetensors lacks or packs is written as bare codes, and the metadata names it.
std::string_view stored_dtype(std::string_view ours) {
  const auto* const found = std::ranges::find(kDtypes, ours, &Dtype::ours);
  if (found != kDtypes.end() && found->bits >= 8) return found->stored;
  return element_bytes(ours) == 1 ? "U8" : "U16";
}

std::string read_bytes(std::istream& file, uint64_t offset, uint64_t count) {
  std::string bytes(count, '\0');
  file.seekg(static_cast<std::streamoff>(offset));
  if (!file.read(bytes.data(), static_cast<std::streamsize>(count)))
    throw UsageError("it could not be read to its end");
  return bytes;
}

Json parse_header(const std::string& text) {
  if (!Json::accept(text)) throw UsageError("its header is not valid JSON");
  // A first pass that keeps nothing looks for what the parsed object could no longer show.
  std::set<std::string> names;
  [[maybe_unused]] const Json nothing =
      Json::parse(text, [&](int depth, Json::parse_event_t event, const Json& parsed) {
        if (depth > 3) throw UsageError("its header nests deeper than that of a safetensors file");
        if (depth != 1 || event != Json::parse_event_t::key) return true;
        if (!names.insert(parsed.get<std::string>()).second)
          throw UsageError(fmt::format("its header names {} twice", parsed.get<std::string>()));
        return false;
      });
  return Json::parse(text);
}

std::vector<uint64_t> whole_numbers(const Json& entry, const std::string& name, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMostAxes ||
      !std::all_of(list->begin(), list->end(),
                   [](const Json& number) { return number.is_number_unsigned(); })) {
    throw UsageError(fmt::format("the {} of {} is not a short list of whole numbers", key, name));
  }
  return list->get<std::vector<uint64_t>>();
}

// The file packs a whole tensor as if it were one row.
std::vector<std::byte> unpacked(const std::string& stored, const Dtype& dtype) {
  const std::span bytes = std::as_bytes(std::span(stored));
  if (dtype.bits >= 8) return {bytes.begin(), bytes.end()};
  const Tensor codes = from_layout({.format = find_format(dtype.ours),
                                    .shape = {8 * std::ssize(bytes) / dtype.bits},
                                    .layout = Layout::packed},
                                   bytes);
  return {codes.bytes().begin(), codes.bytes().end()};
}

class HeaderReader {
 public:
  HeaderReader(std::shared_ptr<std::istream> file, uint64_t data_start, uint64_t data_bytes)
      : file_(std::move(file)), data_start_(data_start), data_bytes_(data_bytes) {}

  RawTensor tensor(const std::string& name, const Json& entry) {
    if (!entry.is_object() || !entry.contains("dtype") || !entry["dtype"].is_string())
      throw UsageError(fmt::format("the entry {} of its header has no dtype", name));
    const std::vector<uint64_t> offsets = whole_numbers(entry, name, "data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1])
      throw UsageError(fmt::format("the data_offsets of {} are not a start and an end", name));
    if (offsets[1] > data_bytes_) {
      throw UsageError(fmt::format("it is truncated: {} ends at byte {} of the data, and there are {}", name,
                                   offsets[1], data_bytes_));
    }
    const uint64_t bytes = offsets[1] - offsets[0];
    if (bytes != 0) extents_.emplace_back(offsets[0], offsets[1], name);

    RawTensor tensor{entry["dtype"].get<std::string>(), {}, {}};
    // In floating point, which cannot wrap and is exact for any size that a file can have.
    double elements = 1;
    for (const uint64_t extent : whole_numbers(entry, name, "shape")) {
      tensor.shape.push_back(static_cast<int64_t>(std::min<uint64_t>(extent, INT64_MAX)));
      elements *= static_cast<double>(extent);
    }
    const auto* const dtype = std::ranges::find_if(
        kDtypes, [&](const Dtype& d) { return normalized(d.stored) == normalized(tensor.dtype); });
    if (dtype == kDtypes.end()) {
      tensor.dtype = "of the dtype " + tensor.dtype;
      return tensor;
    }
    if (elements * dtype->bits != 8 * static_cast<double>(bytes)) {
      throw UsageError(fmt::format("{} is {} {}, which does not fit its {} bytes", name, dtype->stored,
                                   bracketed(tensor.shape), bytes));
    }
    tensor.dtype = dtype->ours;
    tensor.load = [file = file_, start = data_start_ + offsets[0], bytes, dtype] {
      return RawData{unpacked(read_bytes(*file, start, bytes), *dtype), {}};
    };
    return tensor;
  }

  void check_overlaps() {
    std::ranges::sort(extents_);
    for (size_t i = 1; i < extents_.size(); ++i) {
      if (std::get<0>(extents_[i]) < std::get<1>(extents_[i - 1]))
        throw UsageError(fmt::format("the data of {} and of {} overlap", std::get<2>(extents_[i - 1]),
                                     std::get<2>(extents_[i])));
    }
  }

 private:
  std::shared_ptr<std::istream> file_;
  uint64_t data_start_;
  uint64_t data_bytes_;
  std::vector<std::tuple<uint64_t, uint64_t, std::string>> extents_;
};

}  // namespace

Dump read_safetensors(const std::shared_ptr<std::istream>& file) {
  const auto size = static_cast<uint64_t>(std::max<std::streamoff>(file->seekg(0, std::ios::end).tellg(), 0));
  if (size < 10) throw UsageError(fmt::format("it has {} bytes, too few for a safetensors file", size));
  const std::string start = read_bytes(*file, 0, 9);
  if (std::string_view("{ \t\r\n").find(start[8]) == std::string_view::npos) throw UsageError(kOtherKind);
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, start.data(), sizeof header_bytes);
  if (header_bytes > kMostHeaderBytes)
    throw UsageError(fmt::format("its header claims {} bytes, and the limit is 4 MiB", header_bytes));
  if (header_bytes > size - 8)
    throw UsageError(
        fmt::format("it is truncated: its header claims {} bytes, and there are {}", header_bytes, size - 8));

  const Json header = parse_header(read_bytes(*file, 8, header_bytes));
  if (!header.is_object()) throw UsageError(kOtherKind);
  HeaderReader reader(file, 8 + header_bytes, size - 8 - header_bytes);
  Dump dump;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") {
      dump.tensors[name] = reader.tensor(name, entry);
    } else if (entry.is_object()) {
      for (const auto& [key, value] : entry.items())
        dump.metadata[key_of(key)] = value.is_string() ? value.get<std::string>() : value.dump();
    }
  }
  reader.check_overlaps();
  return dump;
}

std::string safetensors_bytes(const Dump& dump) {
  // The widest elements go first, so that every tensor is aligned.
  std::vector<std::pair<std::string, RawTensor>> tensors(dump.tensors.begin(), dump.tensors.end());
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const auto& named) { return element_bytes(named.second.dtype); });
  Json header{{"__metadata__", dump.metadata}};
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const std::vector<std::byte> bytes = tensor.load().bytes;
    header[name] = {{"dtype", stored_dtype(tensor.dtype)},
                    {"shape", tensor.shape},
                    {"data_offsets", {data.size(), data.size() + bytes.size()}}};
    data.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  std::string text = header.dump();
  text.resize(static_cast<size_t>(round_up(std::ssize(text), 8)), ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  return std::string(length.begin(), length.end()) + text + data;
}

}  // namespace fpconform
