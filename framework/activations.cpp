#include "framework/activations.h"

#include <fmt/format.h>

#include <utility>

#include "framework/error.h"

namespace fpconform {
namespace {

constexpr std::string_view kRoundedLast = "rounded-last";
constexpr std::array<std::string_view, 4> kBlockWords{"", "row", "tensor", "as-b"};

bool gives_powers_of_two(ScaleRule rule) { return rule != ScaleRule::amax && rule != ScaleRule::range; }

[[noreturn]] void refuse_activations(std::string_view text, std::string_view advice) {
  throw UsageError(fmt::format("activations is '{}': {}", text, advice));
}

void read_activation_blocks(std::string_view text, const std::string& word, Activations& activations) {
  if (contains(kBlockWords, word)) {
    activations.blocks =
        static_cast<ActivationBlocks>(std::ranges::find(kBlockWords, word) - kBlockWords.begin());
    return;
  }
  const std::vector<std::string> extents = split(word, 'x');
  if (extents.size() != 2) refuse_activations(text, "its block is RxC, row, tensor or as-b");
  activations.block = {parse_integer("a block of activations", extents[0], 1, INT32_MAX),
                       parse_integer("a block of activations", extents[1], 1, INT32_MAX)};
}

void read_activation_options(std::string_view text, std::span<const std::string> words,
                             Activations& activations) {
  const Format* scale = nullptr;
  bool has_rule = false;
  for (const std::string& word : words) {
    if (word == kRoundedLast) {
      activations.rounds_scale_last = true;
    } else if (contains(kNames<ScaleRule>, word) && word != name_of(ScaleRule::given)) {
      if (std::exchange(has_rule, true)) refuse_activations(text, "name one rule");
      activations.rule = parse<ScaleRule>("activations", word);
    } else if (scale == nullptr && find_format(word) != nullptr) {
      scale = find_format(word);
    } else {
      refuse_activations(text,
                         "after the block come one format for the scales, one rule of amax, range, floor, "
                         "ceil, rceil and even, and rounded-last");
    }
  }
  const Format* const usual = gives_powers_of_two(activations.rule) ? &kE8m0 : &kF32;
  activations.scale = scale == nullptr ? usual : scale;
}

void check_activations(std::string_view text, const Activations& activations) {
  const Format& format = *activations.format;
  if (format.is_codebook() || !format.has_zero || format.bits() > 16)
    refuse_activations(text, "its elements are integers or floats with a zero, of up to 16 bits");
  if (activations.rule == ScaleRule::range && !format.is_integer())
    refuse_activations(text, "only integers have the zero points of the rule range");
  if (activations.rule != ScaleRule::range && format.sign_bits == 0)
    refuse_activations(text, "unsigned elements need zero points, so add :range");
  if (activations.scale->kind != FormatKind::floating) refuse_activations(text, "its scales are floats");
  if ((activations.scale == &kE8m0) != gives_powers_of_two(activations.rule))
    refuse_activations(text,
                       "e8m0 scales go with one of the rules floor, ceil, rceil and even, and no others do");
  if (activations.rounds_scale_last && (activations.scale == &kF32 || activations.scale == &kE8m0))
    refuse_activations(text, "rounded-last needs the format to which the scale is rounded, such as f16");
}

}  // namespace

Activations Activations::from_text(std::string_view text) {
  const std::vector<std::string> words = split(text, ':');
  if (words.size() == 1 && words.front() == "none") return {};
  if (words.size() < 2) refuse_activations(text, "use none, or a format and a block, such as i8:1x32");
  Activations activations{.format = &parse_format(words[0])};
  read_activation_blocks(text, words[1], activations);
  read_activation_options(text, std::span(words).subspan(2), activations);
  check_activations(text, activations);
  return activations;
}

std::string Activations::text() const {
  if (format == nullptr) return "none";
  std::vector<std::string> words{std::string(format->name), block.text()};
  if (blocks != ActivationBlocks::sized) words.back() = kBlockWords[static_cast<size_t>(blocks)];
  if (scale != &kF32 && scale != &kE8m0) words.emplace_back(scale->name);
  if (rule != ScaleRule::amax) words.emplace_back(name_of(rule));
  if (rounds_scale_last) words.emplace_back(kRoundedLast);
  return join(words, ":");
}

std::string Activations::obstacle_in(const Problem& problem) const {
  const Tensor* const a = problem.find_input("a");
  if (a == nullptr) return problem.op + " has no operand a";
  if (a->format().kind != FormatKind::floating || a->format().bits() <= std::max(format->bits(), 8))
    return fmt::format("a is {} already", a->format().name);
  return problem.find_input("scale_a") == nullptr ? "" : "a has scales already";
}

}  // namespace fpconform
