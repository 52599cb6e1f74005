#include "files/dump_reader.h"

#include <fmt/format.h>

#include <cmath>

#include "framework/error.h"
#include "framework/keys/conversion.h"
#include "framework/platform/memory.h"
#include "framework/verdict.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

bool is_bare(std::string_view dtype) {
  return contains(std::array{"u8", "i8", "u16", "i16", "u32", "i32", "i64"}, dtype);
}

// Integers that are stored in a wider or a narrower type are numbers, and not bits. Unsigned bytes hold
// codes.
bool holds_numbers(std::string_view dtype, const Format& format) {
  if (!is_bare(dtype) || !format.is_integer() || &format == &kU32) return false;
  return 8 * element_bytes(dtype) != format.bits() && (dtype != "u8" || format.bits() > 8);
}

// Reads one value of any dtype that is no pair.
double stored_value(const std::string& dtype, const Format* format, const std::byte* bytes) {
  const int width = format == nullptr ? element_bytes(dtype) : format->bytes();
  uint64_t bits = 0;
  std::memcpy(&bits, bytes, static_cast<size_t>(width));
  if (format != nullptr) return decode(*format, static_cast<Code>(bits));
  if (dtype == "f64") return std::bit_cast<double>(bits);
  return static_cast<double>(dtype == "i16" ? static_cast<int16_t>(bits) : static_cast<int64_t>(bits));
}

bool looks_like_scales(const std::string& name, const RawTensor& tensor) {
  return tensor.dtype == kE8m0.name ||
         matches_any({"*scale*", "*scaling*", "*amax*", "*absmax*", "sf", "sfa", "sfb", "sf_*", "*_sf"},
                     key_of(name));
}

bool is_paired(std::string_view dtype) { return dtype.ends_with("x2") && element_bytes(dtype) != 0; }

// The first element is in the low half of a byte, but bitsandbytes has it in the high half.
std::vector<std::byte> unpacked_pairs(const std::vector<std::byte>& pairs, const Format& format) {
  const int first = format.is_codebook() ? 4 : 0;
  std::vector<std::byte> codes = platform::zeros(2 * pairs.size());
  for (size_t i = 0; i < pairs.size(); ++i) {
    const std::byte pair = pairs[i];
    codes[2 * i] = (pair >> first) & std::byte{0xF};
    codes[(2 * i) + 1] = (pair >> (4 - first)) & std::byte{0xF};
  }
  return codes;
}

// For values that were saved in a wider type. Nothing is rounded: that would judge numbers that the kernel
// never saw.
template <class ValueAt>
void narrow_exactly(Tensor& tensor, std::string_view stored, ValueAt value_at,
                    std::string_view remedy = "save it as the kernel had it") {
  const Format& format = tensor.format();
  const Declaration by_magnitude{.conversion =
                                     ConversionKeys{.negative_to_unsigned = NegativeToUnsigned::magnitude}};
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = value_at(i);
    const Acceptance set = accept_rounded(value, {&format}, by_magnitude);
    tensor.set_code(i, set.has_range() ? code_at(format, set.low) : format.nan_code());
    if (std::isnan(value) ? !std::isnan(tensor.value(i)) : tensor.value(i) != value) {
      throw UsageError(fmt::format("{} is {} in {}, which is no {} value: {}", element_of(tensor, i).name,
                                   value, stored, format.name, remedy));
    }
  }
}

}  // namespace

bool DumpReader::is_hint(const std::string& key) const {
  return std::ranges::count(hints_.values, key, &Properties::value_type::first) != 0;
}

std::string DumpReader::peek(const std::string& key) const {
  const auto hint = std::ranges::find(hints_.values, key, &Properties::value_type::first);
  return normalized(hint == hints_.values.end() ? dump_.value(key) : hint->second);
}

std::string DumpReader::setting(const std::string& key) {
  used_settings_.insert(key);
  return peek(key);
}

std::optional<size_t> DumpReader::choice(const std::string& key, const std::vector<std::string>& values) {
  const std::string value = setting(key);
  return value.empty() ? std::nullopt : std::optional(parse_choice(key, value, values));
}

void DumpReader::add_rival(RivalReading rival) {
  if (!is_canonical() && peek(rival.key).empty()) rivals_.push_back(std::move(rival));
}

void DumpReader::ask(std::string_view question, std::string_view key,
                     const std::vector<std::string>& values) const {
  std::vector<std::string> choices;
  choices.reserve(values.size());
  for (const std::string& value : values) choices.push_back(advice(key, value));
  throw UsageError(fmt::format("{}: give {}", question, join(choices, " or ")));
}

std::optional<std::string> DumpReader::name_of_role(const std::string& role) const {
  const auto among = [&](const std::vector<std::string>& keys) -> std::optional<std::string> {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : dump_.tensors) {
      // A tensor that a hint gives to another role is not this one's.
      const bool taken = std::ranges::any_of(hints_.values, [&, &key = name](const auto& hint) {
        return hint.first != role && vocabulary_.roles.contains(hint.first) &&
               key_of(hint.second) == key_of(key);
      });
      if (contains(keys, key_of(name)) && !taken && !contains(split(peek("unused"), ','), normalized(name)))
        names.push_back(name);
    }
    if (names.size() < 2) return names.empty() ? std::nullopt : std::optional(names[0]);
    throw UsageError(fmt::format("{} could be {}: choose one, as in {}", role, join(names, " or "),
                                 advice(role, names[0])));
  };
  for (const auto& [key, name] : hints_.values) {
    if (key != role) continue;
    if (dump_.tensors.contains(name)) return name;
    if (std::optional<std::string> found = among({key_of(name)})) return found;
    throw UsageError(fmt::format("it has no tensor '{}' to take as {}", name, role));
  }
  const std::optional<std::string> exact = among({role});
  return exact ? exact : among(vocabulary_.roles.at(role));
}

const RawTensor& DumpReader::raw(const std::string& role) const {
  const std::optional<std::string> name = name_of_role(role);
  if (!name)
    throw UsageError(
        fmt::format("it has no tensor {}: if that has another name, give {}", role, advice(role, "NAME")));
  return dump_.tensors.at(*name);
}

std::string DumpReader::format_name(const std::string& role) const {
  const std::string named = peek(role + "_format");
  if (named.empty()) return raw(role).dtype == "f64" ? "f32" : raw(role).dtype;
  std::string name = dtype_named(named);
  if (!is_paired(name) && !is_bare(name) && name != kBoolean)
    at_origin(role + "_format", [&] { parse_format(name); });
  return name;
}

const Format* DumpReader::format_of(const std::string& role) const {
  const std::string name = format_name(role);
  if (name == "u32" || (is_bare(name) && peek(role + "_format").empty())) return nullptr;
  return find_format(is_paired(name) ? name.substr(0, name.size() - 2) : name);
}

const Format* DumpReader::format_for_bare(const std::string& role, const Format* bare) {
  const std::string& dtype = raw(role).dtype;
  const Format* const format = format_of(role);
  // To call bytes of scales, or seeds, integers says nothing new.
  const bool says_nothing = format == nullptr || (is_bare(format->name) && (bare == &kU32 || bare == &kE8m0));
  if (!says_nothing) return format;
  if (bare == nullptr || !is_bare(dtype) ||
      (element_bytes(dtype) != bare->bytes() && !holds_numbers(dtype, *bare)))
    return nullptr;
  if (bare->bits() <= 8 && bare->name != dtype) assume(fmt::format("{} is {}", role, bare->name));
  return bare;
}

std::string DumpReader::take(const std::string& role) {
  const RawTensor& stored = raw(role);
  std::string name = name_of_role(role).value_or(role);
  used_settings_.insert({role, role + "_format"});
  if (used_tensors_.insert(name).second && key_of(name) != role)
    assume(fmt::format("{} is the tensor {}", role, name));
  if (element_bytes(stored.dtype) == 0)
    throw UsageError(fmt::format("{} is {}, which fpconform does not judge", name, stored.dtype));
  return name;
}

Tensor DumpReader::booleans(const std::string& role) {
  const std::string name = take(role);
  const RawTensor& stored = raw(role);
  if (stored.dtype != kBoolean && stored.dtype != "u8" && stored.dtype != "i8")
    throw UsageError(
        fmt::format("{} is {}, but booleans are stored as bool or as bytes", name, stored.dtype));
  const Shape shape = stored.shape.empty() ? Shape{1} : stored.shape;
  const int64_t size = checked_size(name, shape);
  RawData data = stored.load();
  if (std::ssize(data.bytes) != size || !data.unwritten.empty())
    throw UsageError(fmt::format("{} does not have the {} elements of its shape", name, size));
  return {{role, &kU8, shape}, std::move(data.bytes)};
}

Output DumpReader::load(const std::string& role, const Format* bare) {
  const RawTensor& stored = raw(role);
  const std::string name = take(role);
  if (stored.dtype == kBoolean || holds_booleans(role))
    throw UsageError(fmt::format("{} holds booleans, which only a mask may", name));

  const Format* const format = format_for_bare(role, bare);
  const bool is_numbers =
      format != nullptr && !is_paired(format_name(role)) && holds_numbers(stored.dtype, *format);
  const bool is_bits = is_bare(stored.dtype) && !is_numbers;
  if (format == nullptr ||
      (is_bits && !is_paired(format_name(role)) && element_bytes(stored.dtype) != format->bytes())) {
    const int bytes = element_bytes(stored.dtype);
    if (bytes == 8)
      throw UsageError(fmt::format("{} is int64, which only an index or a zero point may be", name));
    throw UsageError(fmt::format(
        "{} holds bare {}-bit integers: name a format of that width, as in {}", name, 8 * bytes,
        advice(role + "_format", std::array{"e4m3", "bf16", "f32"}[static_cast<size_t>(bytes / 2)])));
  }
  if (const std::string named = peek(role + "_format"); named == "fp8" || named == "bf8")
    assume(fmt::format("{} is OCP {}, not FNUZ", role, format->name));

  Shape shape = stored.shape.empty() ? Shape{1} : stored.shape;
  const int64_t size = checked_size(name, shape);
  RawData data = stored.load();
  std::string dtype = is_bits ? format_name(role) : stored.dtype;
  // Libraries have no dtype for unsigned scales such as UE4M3 and UE5M3, and label their bytes as E4M3.
  const bool is_mislabelled = dtype == "e4m3" && format->kind == FormatKind::floating &&
                              format->sign_bits == 0 && format->has_zero && format->bytes() == 1;
  if ((is_bits && is_bare(dtype)) || is_mislabelled) dtype = format->name;
  if (is_paired(dtype)) {
    dtype.resize(dtype.size() - 2);
    shape.back() *= int64_t{2} * element_bytes(stored.dtype);
    data = {unpacked_pairs(data.bytes, parse_format(dtype)), {}};
  }
  if (format->is_codebook() && (!contains(vocabulary_.codebook_roles, role) || dtype != format->name))
    throw UsageError(
        fmt::format("{} cannot be {}: that is for a matmul's b, stored as bytes", name, format->name));
  if (std::ssize(data.bytes) != TensorSpec{.shape = shape}.size() * element_bytes(dtype))
    throw UsageError(fmt::format("{} does not have the {} elements of its shape", name, size));

  const TensorSpec spec{role, format, shape};
  Output output{dtype == format->name ? Tensor(spec, std::move(data.bytes)) : Tensor(spec),
                std::move(data.unwritten)};
  if (dtype != format->name) {
    narrow_exactly(output.tensor, dtype,
                   [&, wide = find_format(dtype), width = element_bytes(dtype)](int64_t i) {
                     return stored_value(dtype, wide, &data.bytes[static_cast<size_t>(i * width)]);
                   });
  }

  // A simulator writes the elements of a case's output as one list.
  Shape expected;
  for (const std::string& extent : split(shape.size() == 1 ? dump_.value(role + "_shape") : "", 'x'))
    expected.push_back(std::strtoll(extent.c_str(), nullptr, 10));
  if (is_ours() && expected.size() > 1 && checked_size(name, expected) == output.tensor.size())
    output.tensor.set_shape(expected);
  return output;
}

Tensor DumpReader::input(const std::string& role, const Format* bare) {
  Output loaded = load(role, bare);
  const Format& format = loaded.tensor.format();
  if (!loaded.unwritten.empty())
    throw UsageError(fmt::format("the input {} has elements that are missing or unknown", role));
  std::byte used{};
  for (const std::byte code : loaded.tensor.bytes().first(format.bits() < 8 ? loaded.tensor.size() : 0))
    used |= code;
  const bool may_be_invalid =
      format.bytes() == 1 ? !format.is_valid(std::to_integer<Code>(used)) : format.bits() % 8 != 0;
  for (int64_t i = 0; may_be_invalid && i < loaded.tensor.size(); ++i) {
    if (format.is_valid(loaded.tensor.code(i))) continue;
    throw UsageError(fmt::format(
        "{} is 0x{:x}, which is no code of {}{}", element_of(loaded.tensor, i).name, loaded.tensor.code(i),
        format.name,
        format.bits() == 4
            ? ": if each byte holds two, give " + advice(role + "_format", std::string(format.name) + "x2")
            : ""));
  }
  return std::move(loaded.tensor);
}

Tensor DumpReader::whole_numbers(const std::string& role) {
  const Tensor stored = input(role, &kI32);
  Tensor numbers({role, &kI32, stored.spec().shape});
  narrow_exactly(numbers, std::string(stored.format().name), [&](int64_t i) { return stored.value(i); });
  return numbers;
}

std::vector<std::string> DumpReader::unused_tensors() {
  constexpr size_t kMostNames = 8;
  std::vector<std::string> unused;
  for (const auto& [name, tensor] : dump_.tensors) {
    if (!used_tensors_.contains(name) && unused.size() <= kMostNames)
      unused.push_back(unused.size() == kMostNames ? "..." : name);
  }
  if (hints_.refuses_unused && !unused.empty())
    throw UsageError(fmt::format("{} has no part in this operation: see docs/operations.md for the names",
                                 join(unused, ", ")));
  for (const auto& [name, tensor] : dump_.tensors) {
    if (used_tensors_.contains(name)) continue;
    if (matches_any(split(peek("unused"), ','), normalized(name))) {
      used_settings_.insert("unused");
    } else if (looks_like_scales(name, tensor)) {
      throw UsageError(
          fmt::format("{} looks like a scale, but has no role: give it one, as in {}, or give {}", name,
                      advice("ROLE", name), advice("unused", name)));
    }
  }
  return unused;
}

void DumpReader::account_for_settings(std::string_view operation) {
  const auto is_unused_tensor = [&](const std::string& role) {
    return std::ranges::any_of(dump_.tensors,
                               [&](const auto& entry) { return key_of(entry.first) == role; }) &&
           !used_settings_.contains(role);
  };
  // A problem of ours keeps attributes that have lost their tensor, as after shrinking.
  for (const auto& [key, value] : is_canonical() ? decltype(dump_.metadata)() : dump_.metadata) {
    const std::string role = vocabulary_.role_described_by(key);
    const bool is_setting = role.empty() ? contains(vocabulary_.settings, key) : !is_unused_tensor(role);
    if (!is_setting || key == "unused" || value.empty() || used_settings_.contains(key)) continue;
    if (!contains(split(setting("unused"), ','), key)) {
      throw UsageError(fmt::format(
          "its metadata has {}={}, which has no part in this {}: if it means something else, give {}", key,
          value, operation, advice("unused", key)));
    }
  }
  if (hints_.used_by_any == nullptr)
    return hints_.require_used(used_settings_, fmt::format("this {}", operation));
  hints_.used_by_any->insert(used_settings_.begin(), used_settings_.end());
  for (const auto& [key, value] : hints_.values) {
    if (!used_settings_.contains(key)) assume(hints_.note_on_unused(key, value));
  }
}

std::vector<std::string> DumpReader::finish(std::string_view operation) {
  const std::vector<std::string> unused = unused_tensors();
  account_for_settings(operation);
  if (!unused.empty()) assume("not used: " + join(unused, ", "));
  return assumptions_;
}

Output narrowed(Output output, const Format& format, std::string_view remedy) {
  const Tensor& wide = output.tensor;
  Tensor tensor({wide.spec().name, &format, wide.spec().shape});
  narrow_exactly(
      tensor, wide.format().name, [&](int64_t i) { return output.is_written(i) ? wide.value(i) : 1; },
      remedy);
  return {std::move(tensor), std::move(output.unwritten)};
}

Output reshaped(Output output, Shape shape) {
  const Tensor& old = output.tensor;
  if (checked_size(old.spec().name, shape) == old.size()) {
    output.tensor.set_shape(std::move(shape));
    return output;
  }
  Tensor tensor({old.spec().name, &old.format(), std::move(shape)});
  for (size_t at = 0; at < tensor.bytes().size(); at += old.bytes().size())
    std::ranges::copy(old.bytes(), tensor.bytes().subspan(at).begin());
  for (size_t i = output.unwritten.size(); i != 0 && std::cmp_less(i, tensor.size()); ++i)
    output.unwritten.push_back(output.unwritten[i % static_cast<size_t>(old.size())]);
  return {std::move(tensor), std::move(output.unwritten)};
}

Output rearranged(const Output& output, const std::function<Tensor(const Tensor&)>& rearrange) {
  Output result{rearrange(output.tensor)};
  if (output.unwritten.empty()) return result;
  Tensor marks(output.tensor.spec());
  for (int64_t i = 0; i < marks.size(); ++i) marks.set_code(i, output.is_written(i) ? 0 : 1);
  marks = rearrange(marks);
  for (int64_t i = 0; i < marks.size(); ++i) result.unwritten.push_back(marks.code(i) != 0);
  return result;
}

}  // namespace fpconform
