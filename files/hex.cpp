#include "files/hex.h"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <iterator>

#include "framework/error.h"

namespace fpconform {
namespace {

constexpr size_t kLongestWord = 64;

// Splits the text into words, without its comments.
class HexWords {
 public:
  explicit HexWords(std::istream& text) : text_(*text.rdbuf()) {
    for (const int mark : {0xEF, 0xBB, 0xBF}) {
      if (text_.sgetc() == mark) text_.sbumpc();
    }
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    throw UsageError(fmt::format("line {}: {}", word_line_, cause));
  }

  // Empty at the end.
  std::string next() {
    std::string word;
    for (int letter = take(); letter != EOF; letter = take()) {
      const bool comment = letter == '/' && (text_.sgetc() == '/' || text_.sgetc() == '*');
      if (comment) skip_comment();
      if (comment || std::isspace(letter) != 0) {
        if (!word.empty()) break;
        continue;
      }
      word_line_ = line_;
      if (std::isprint(letter) == 0) refuse("it is not plain ASCII text: save it as that");
      if (word.size() == kLongestWord) refuse("a word is too long for one value: write one value a line");
      word += static_cast<char>(std::tolower(letter));
    }
    return word;
  }

 private:
  int take() {
    const int letter = text_.sbumpc();
    if (letter == '\n' || (letter == '\r' && text_.sgetc() != '\n')) ++line_;
    return letter;
  }

  void skip_comment() {
    const bool block = take() == '*';
    for (int letter = take(); letter != EOF; letter = take()) {
      if (!block && (letter == '\n' || letter == '\r')) return;
      if (block && letter == '*' && text_.sgetc() == '/') {
        take();
        return;
      }
    }
  }

  std::streambuf& text_;
  int64_t line_ = 1;
  int64_t word_line_ = 1;
};

}  // namespace

std::string hex_text(const Tensor& tensor) {
  std::string text;
  const auto digits = static_cast<int>(ceil_div(tensor.format().bits(), 4));
  for (int64_t i = 0; i < tensor.size(); ++i)
    fmt::format_to(std::back_inserter(text), "{:0{}x}\n", tensor.code(i), digits);
  return text;
}

RawData read_hex(std::istream& text, int64_t count, int element_bytes) {
  const auto width = static_cast<size_t>(element_bytes);
  std::vector<std::pair<uint32_t, uint32_t>>
      values;  // by address; nothing is allocated for what is only claimed
  HexWords words(text);
  uint64_t address = 0;
  int64_t seen = 0;
  bool has_addresses = false;
  for (std::string word = words.next(); !word.empty(); word = words.next()) {
    const bool is_address = word[0] == '@';
    std::string digits = word.substr(is_address ? 1 : 0);
    std::erase(digits, '_');
    // To Verilog, 0x is a zero and an unknown digit. It is C's prefix unless the word has just the format's
    // digits.
    if (digits.starts_with("0x") && digits.size() > 2 && digits.find_first_of("xz", 2) == std::string::npos &&
        digits.size() != 2 * width) {
      digits.erase(0, 2);
    }
    const bool unknown = !is_address && digits.find_first_of("xz") != std::string::npos;
    if (unknown)
      std::ranges::replace_if(digits, [](char digit) { return digit == 'x' || digit == 'z'; }, '0');
    uint64_t value = 0;
    const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
    if (error != std::errc() || stop != digits.data() + digits.size())
      words.refuse(fmt::format("'{}' is no hexadecimal number", word));
    if (is_address) {
      address = value;
      has_addresses = true;
      continue;
    }
    if (value >> (8 * width) != 0)
      words.refuse(fmt::format("'{}' has more than {} bits: write one element a word", word, 8 * width));
    if (address >= static_cast<uint64_t>(count))
      words.refuse(fmt::format("it goes on past its {} elements", count));
    if (!unknown) values.emplace_back(static_cast<uint32_t>(address), static_cast<uint32_t>(value));
    ++address;
    ++seen;
  }
  // Addresses may leave gaps, but a text that is nearly all gap does not get the memory that its shape
  // claims.
  if (seen < (has_addresses ? count / 1024 : count))
    throw UsageError(fmt::format("it is truncated: it has {} of {} elements", seen, count));

  RawData data{std::vector<std::byte>(static_cast<size_t>(count) * width),
               std::vector<bool>(static_cast<size_t>(count), true)};
  for (const auto& [at, value] : values) {
    std::memcpy(&data.bytes[at * width], &value, width);
    data.unwritten[at] = false;
  }
  if (!contains(data.unwritten, true)) data.unwritten.clear();
  return data;
}

}  // namespace fpconform
