#pragma once

// A family is named OPERATION/FORMATS/SCHEME, and any valid name has cases. The families that an operation
// lists are only those that a * selects.

#include "cases/case.h"

namespace fpconform {

using Formats = std::vector<const Format*>;

// How much of a family's name a pattern spells out. The more families are selected together, the more they
// share out the shapes and the hazards among them.
enum class Focus : uint8_t { suite, operation, formats };

struct Family {
  std::string name;  // "matmul/e4m3-e4m3-bf16/mx32"
  Formats formats;
  std::string scheme;
  std::optional<Tier> listed;  // the first tier in which a * selects it
  Tier least_tier;             // of its cases: the smoke tier once it is named outright
  Focus focus = Focus::suite;

  // The families of the smoke tier get further shapes. Naming a family changes none of its cases.
  bool is_most_used() const { return listed == Tier::smoke; }
};

struct ListedFamily {
  ListedFamily(std::initializer_list<const Format*> all_formats, std::string_view scheme_name, Tier first);

  std::string formats;  // "e4m3-e4m3-bf16"
  std::string scheme;
  Tier tier;
};

// How an operation turns names into cases.
struct FamilyRule {
  std::string_view form;  // what its formats stand for, as in "A-B-OUT"
  std::vector<ListedFamily> listed;
  // Returns the schemes for a pattern that names no scheme, and formats that no listed family has.
  std::vector<std::string> (*usual_schemes)(const Formats& formats);
  // Adds a family's cases. If the name is invalid, it adds none and throws a UsageError with the reason.
  void (*add)(const Signature& signature, const Family& family, const Fit& fit, CaseList& cases);
};

// Adds the listed families that a pattern may select, and the families that the patterns name.
void add_families(const Signature& signature, const FamilyRule& rule, const Fit& fit, CaseList& cases);

// Throws a UsageError that reads "ROLE is FORMAT, but it must be WANTED", unless the format is right.
void require_format(bool is_right, std::string_view role, const Format& format, std::string_view wanted);
void require_signed_float(std::string_view role, const Format& format);
// Some generators have values of a fixed size, which a format far from 1 would turn into zeros or its
// largest.
void require_ordinary_range(std::string_view role, const Format& format);
// An element is what a quantizer gives.
void require_element(std::string_view role, const Format& format);
// Returns true for a signed float that has at least the range of f16 and more than 8 bits.
bool is_wide_float(const Format& format);

// What a scheme says about scales, in the form BLOCK[-BLOCK][-FORMAT][-twolevel].
struct NamedScales {
  Block block;                     // its extents may be kWhole
  std::optional<Block> second;     // for the second operand of a matmul
  const Format* format = nullptr;  // null where the operation's usual one is meant
  bool is_two_level = false;       // one more scale, in f32, is for the whole tensor
};

// Reads the words of a scheme, which hyphens part, from the first to the last.
class SchemeWords {
 public:
  // `grammar` tells the user what the operation's schemes look like.
  SchemeWords(std::string_view scheme, std::string_view grammar);

  // Returns whether this is the next word, and then moves past it.
  bool take(std::string_view word);
  // Throws UsageError unless scales come next.
  NamedScales take_scales(int most_blocks = 1);
  // Throws UsageError if a word is left.
  void finish() const;

 private:
  std::string_view next() const { return at_ < words_.size() ? std::string_view(words_[at_]) : ""; }
  std::optional<Block> take_block();
  [[noreturn]] void refuse() const;

  std::string_view scheme_;
  std::string_view grammar_;
  std::vector<std::string> words_;
  size_t at_ = 0;
};

}  // namespace fpconform
