#include "framework/format.h"

#include <fmt/format.h>

#include <charconv>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "framework/error.h"
#include "framework/lists.h"

namespace fpconform {
namespace {

constexpr int kLeastFormatBits = 4;
constexpr int kMostFormatBits = 16;
constexpr int kMostExponentBits = 6;
// Within this range, f32 holds every value and every product of two as a normal number, which the fast paths
// of the references count on.
constexpr int kFarthestExponent = 48;

const std::vector<const Format*>& listed_formats() {
  static const std::vector<const Format*> all = [] {
    std::vector formats(kFloatFormats.begin(), kFloatFormats.end());
    formats.insert(formats.end(), kCodebookFormats.begin(), kCodebookFormats.end());
    formats.insert(formats.end(), kIntegerFormats.begin(), kIntegerFormats.end());
    return formats;
  }();
  return all;
}

// Takes a letter and the digits after it off the front of the text.
std::optional<int> take_parameter(std::string_view& text, char letter) {
  if (text.size() < 2 || text[0] != letter) return std::nullopt;
  uint16_t number = 0;
  const auto [stop, error] = std::from_chars(text.data() + 1, text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(static_cast<size_t>(stop - text.data()));
  return number;
}

int usual_bias(const Format& format) {
  const int half = 1 << std::clamp(format.exponent_bits - 1, 0, 16);
  return format.specials == Specials::nan_at_negative_zero ? half : half - 1;
}

// Returns the parameters that a name spells, whether or not they are within the limits.
std::optional<Format> parameters_in(std::string_view name) {
  const bool is_unsigned = name.starts_with('u');
  if (is_unsigned) name.remove_prefix(1);
  const std::optional<int> exponent_bits = take_parameter(name, 'e');
  const std::optional<int> fraction_bits = take_parameter(name, 'm');
  const std::optional<int> bias = is_unsigned ? std::nullopt : take_parameter(name, 'b');
  const bool has_suffix = name == "ieee" || name == "fn" || name == "fnuz";
  if (!exponent_bits || !fraction_bits || (is_unsigned ? !name.empty() : !has_suffix)) return std::nullopt;

  Format format{"", is_unsigned ? 0 : 1, *exponent_bits, *fraction_bits, 0, Specials::nan_at_all_ones};
  if (name == "ieee") format.specials = Specials::ieee;
  if (name == "fnuz") format.specials = Specials::nan_at_negative_zero;
  // As in OCP's FP6 and FP4, a finite format narrower than a byte spends no code on NaN.
  if (name == "fn" && format.bits() < 8) format.specials = Specials::none;
  format.bias = bias.value_or(usual_bias(format));
  return format;
}

// Returns why a format that is not listed cannot be had, or nothing if it can.
std::string outside_limits(const Format& format) {
  if (format.bits() < kLeastFormatBits || format.bits() > kMostFormatBits)
    return fmt::format("it has {} bits, and a format has {} to {}", format.bits(), kLeastFormatBits,
                       kMostFormatBits);
  const int least_exponent_bits = format.has_infinity() ? 2 : 1;
  if (format.exponent_bits < least_exponent_bits || format.exponent_bits > kMostExponentBits)
    return fmt::format("its exponent must have {} to {} bits", least_exponent_bits, kMostExponentBits);
  if (format.fraction_bits == 0) return "its fraction must have at least 1 bit";
  const int least_bias = std::max(0, (1 << format.exponent_bits) - 1 - kFarthestExponent);
  if (format.bias < least_bias || format.bias > kFarthestExponent)
    return fmt::format("its bias must be from {} to {}", least_bias, kFarthestExponent);
  return {};
}

std::string shortest_name(const Format& format) {
  const std::string fields = fmt::format("e{}m{}", format.exponent_bits, format.fraction_bits);
  if (format.sign_bits == 0) return "u" + fields;
  constexpr std::array kSuffixes{"ieee", "fn", "fnuz", "fn"};
  return fields + (format.bias == usual_bias(format) ? "" : fmt::format("b{}", format.bias)) +
         kSuffixes[static_cast<size_t>(format.specials)];
}

// Formats are compared by their addresses, so each has one object for the life of the process.
const Format* interned(const Format& format) {
  static std::mutex mutex;
  static std::map<std::string, Format> formats;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = formats.try_emplace(shortest_name(format), format);
  if (is_new) entry->second.name = entry->first;
  return &entry->second;
}

}  // namespace

const Format* find_float_format(const Format& parameters) {
  const auto parameters_of = [](const Format* format) {
    return std::tuple(format->sign_bits, format->exponent_bits, format->fraction_bits, format->bias,
                      format->specials);
  };
  const auto* const listed = std::ranges::find(kFloatFormats, parameters_of(&parameters), parameters_of);
  if (listed != kFloatFormats.end()) return *listed;
  // Some parameters have no name, such as an infinity without a sign.
  const std::optional<Format> named = parameters_in(shortest_name(parameters));
  if (!named || parameters_of(&*named) != parameters_of(&parameters)) return nullptr;
  return outside_limits(*named).empty() ? interned(*named) : nullptr;
}

const Format* find_format(std::string_view name) {
  const auto listed = std::ranges::find(listed_formats(), name, &Format::name);
  if (listed != listed_formats().end()) return *listed;
  const std::optional<Format> parameters = parameters_in(name);
  return parameters ? find_float_format(*parameters) : nullptr;
}

const Format& parse_format(std::string_view name) {
  const std::string word = normalized(name);
  if (const Format* const format = find_format(word)) return *format;
  if (const std::optional<Format> parameters = parameters_in(word))
    throw UsageError(
        fmt::format("the format '{}' is outside the limits: {}", word, outside_limits(*parameters)));
  if (parameters_in(word + "ieee"))
    throw UsageError(fmt::format(
        "the format '{0}' does not say what its special values are: use {0}ieee, {0}fn or {0}fnuz", word));
  throw UsageError(fmt::format(
      "unknown format '{}': use one of {}, or give its parameters as eXmY[bZ]ieee, eXmY[bZ]fn, eXmY[bZ]fnuz "
      "or ueXmY",
      name, join(texts_of(listed_formats(), &Format::name), ", ")));
}

}  // namespace fpconform
