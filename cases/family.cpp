#include "cases/family.h"

#include <fmt/format.h>

#include "cases/values.h"
#include "framework/error.h"
#include "framework/lists.h"

namespace fpconform {
namespace {

constexpr int64_t kLargestBlock = 1024;

// The second and the third field of a family's name.
using FamilyFields = std::pair<std::string, std::string>;

Formats parse_formats(const std::string& field, std::string_view form) {
  Formats formats;
  for (const std::string& name : split(field, '-')) formats.push_back(&parse_format(name));
  if (formats.size() != split(form, '-').size() || join(texts_of(formats, &Format::name), "-") != field)
    throw UsageError(fmt::format("its formats are '{}', but must be {}", field, form));
  return formats;
}

// Returns the families that a pattern names outright. Throws UsageError for formats that are invalid.
std::vector<FamilyFields> named_by(const std::string& pattern, std::string_view operation,
                                   const FamilyRule& rule) {
  const std::vector<std::string> fields = split(pattern, '/');
  if (fields.size() < 2 || fields[0] != operation || contains(fields[1], '*')) return {};
  if (fields.size() > 2 && !contains(fields[2], '*')) return {{fields[1], fields[2]}};
  std::vector<FamilyFields> named;
  for (const ListedFamily& listed : rule.listed) {
    if (listed.formats != fields[1]) continue;
    // The formats alone name families only if they would otherwise have no case below the full tier.
    if (listed.tier != Tier::full) return {};
    named.emplace_back(listed.formats, listed.scheme);
  }
  if (!named.empty()) return named;
  for (const std::string& scheme : rule.usual_schemes(parse_formats(fields[1], rule.form)))
    named.emplace_back(fields[1], scheme);
  return named;
}

Focus focus_on(const std::vector<std::string>& name, const std::vector<std::string>& patterns,
               const Fit& fit) {
  Focus focus = Focus::suite;
  for (const std::string& pattern : patterns) {
    const std::vector<std::string> fields = split(pattern, '/');
    if (fields.empty() || fields[0] != name[0]) continue;
    const bool has_formats = fields.size() > 1 && fields[1] == name[1] && !fit.keeps_listed_tiers;
    focus = std::max(focus, has_formats ? Focus::formats : Focus::operation);
  }
  return focus;
}

int64_t parse_extent(std::string_view text) {
  const int64_t extent = parse_integer("a block's extent", text, 1, kLargestBlock);
  if (std::to_string(extent) != text)
    throw UsageError(fmt::format("write the extent '{}' as {}", text, extent));
  return extent;
}

void check_scale_format(const Format& format) {
  require_format(format.kind == FormatKind::floating && (format.sign_bits == 0 || format.bits() > 8),
                 "the scale type", format, "a float that has more than 8 bits, or no sign, as ue4m3 has");
  require_format(format.least_exponent() <= -6 && format.max_exponent() >= 7, "the scale type", format,
                 "one that holds 2^-6 to 2^7");
}

}  // namespace

ListedFamily::ListedFamily(std::initializer_list<const Format*> all_formats, std::string_view scheme_name,
                           Tier first)
    : formats(join(texts_of(all_formats, &Format::name), "-")), scheme(scheme_name), tier(first) {}

void add_families(const Signature& signature, const FamilyRule& rule, const Fit& fit, CaseList& cases) {
  const auto noting_refusal = [&](const auto& action) {
    try {
      action();
    } catch (const UsageError& error) {
      cases.refusals.emplace_back(error.what());
    }
  };
  const auto add = [&](const FamilyFields& fields, std::optional<Tier> listed, Tier least_tier) {
    const std::string name = fmt::format("{}/{}/{}", signature.name, fields.first, fields.second);
    if (!cases.may_want(name + "/")) return;
    const Focus focus = focus_on(split(name, '/'), cases.naming_patterns, fit);
    rule.add(signature,
             {name, parse_formats(fields.first, rule.form), fields.second, listed, least_tier, focus}, fit,
             cases);
  };

  std::vector<FamilyFields> named;
  for (const std::string& pattern : cases.naming_patterns)
    noting_refusal([&] { add_new(named, named_by(pattern, signature.name, rule)); });
  for (const ListedFamily& family : rule.listed) {
    const FamilyFields fields{family.formats, family.scheme};
    const bool is_named = std::erase(named, fields) != 0;
    add(fields, family.tier, is_named && !fit.keeps_listed_tiers ? Tier::smoke : family.tier);
  }
  for (const FamilyFields& fields : named) noting_refusal([&] { add(fields, std::nullopt, Tier::smoke); });
}

void require_format(bool is_right, std::string_view role, const Format& format, std::string_view wanted) {
  if (!is_right) throw UsageError(fmt::format("{} is {}, but it must be {}", role, format.name, wanted));
}

void require_signed_float(std::string_view role, const Format& format) {
  require_format(format.is_signed_float(), role, format, "a float with a sign");
}

void require_ordinary_range(std::string_view role, const Format& format) {
  require_format(format.is_signed_float() && format.least_exponent() <= -3 && format.max_exponent() >= 3,
                 role, format, "a float with a sign that holds 1/8 to 8");
}

void require_element(std::string_view role, const Format& format) {
  require_format((format.is_signed_float() || format.is_integer()) && format.bits() <= 8, role, format,
                 "an integer or a float with a sign, of up to 8 bits");
}

bool is_wide_float(const Format& format) {
  return format.is_signed_float() && format.bits() > 8 && format.min_exponent() <= kF16.min_exponent() &&
         format.max_exponent() >= kF16.max_exponent();
}

SchemeWords::SchemeWords(std::string_view scheme, std::string_view grammar)
    : scheme_(scheme), grammar_(grammar), words_(split(scheme, '-')) {
  if (join(words_, "-") != scheme) refuse();
}

bool SchemeWords::take(std::string_view word) {
  if (next() != word) return false;
  ++at_;
  return true;
}

std::optional<Block> SchemeWords::take_block() {
  if (take("tensor")) return Block{kWhole, kWhole};
  if (take("row")) return Block{1, kWhole};
  const std::string_view word = next();
  const size_t cross = word.find('x');
  if (cross == std::string_view::npos || word.find_first_not_of("0123456789x") != std::string_view::npos)
    return std::nullopt;
  ++at_;
  return Block{parse_extent(word.substr(0, cross)), parse_extent(word.substr(cross + 1))};
}

NamedScales SchemeWords::take_scales(int most_blocks) {
  NamedScales scales;
  if (const std::string_view word = next(); word.starts_with("mx")) {
    ++at_;
    return {.block = {1, parse_extent(word.substr(2))}, .format = &kE8m0};
  }
  if (take("nvfp4")) {
    scales = {.block = {1, 16}, .format = &kUe4m3, .is_two_level = true};
  } else {
    const std::optional<Block> block = take_block();
    if (!block) refuse();
    scales.block = *block;
    if (most_blocks > 1) scales.second = take_block();
  }
  // Of the words that can follow a block, only a format has a digit.
  if (next().find_first_of("0123456789") != std::string_view::npos && !contains(next(), 'x')) {
    scales.format = &parse_format(words_[at_++]);
    check_scale_format(*scales.format);
  }
  scales.is_two_level = scales.is_two_level || take("twolevel");
  const Format& format = scales.format == nullptr ? kF32 : *scales.format;
  require_format(!scales.is_two_level || (format.bits() <= 8 && format.has_zero), "the scale type", format,
                 "one such as ue4m3 or ue5m3 under a second level");
  return scales;
}

void SchemeWords::finish() const {
  if (at_ < words_.size()) refuse();
}

void SchemeWords::refuse() const {
  throw UsageError(fmt::format(
      "its scheme is '{}', but must be {}. A BLOCK is tensor, row or RxC, and mxC or nvfp4 may stand for "
      "BLOCK-FORMAT",
      scheme_, grammar_));
}

}  // namespace fpconform
