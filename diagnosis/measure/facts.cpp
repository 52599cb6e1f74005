// The facts of a report, which hold whatever the cause is.

#include <fmt/format.h>

#include "diagnosis/measure/errors.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

using Indices = std::vector<int64_t>;

// Returns the kind of the errors.
std::string add_what_they_hold(const Errors& errors, const Indices& wrong,
                               std::vector<std::string>& sentences) {
  std::map<std::string, size_t> counts;
  for (const int64_t index : wrong) {
    const double got = value_or_nan(errors.got, index);
    if (!std::isfinite(got)) {
      ++counts[std::isnan(got) ? "NaN" : "infinite"];
    } else if (!std::isfinite(errors.exact_at(index))) {
      ++counts["finite where NaN or infinity is due"];
    } else if (got == 0) {
      ++counts["0"];
    }
  }
  for (const auto& [what, count] : counts) {
    if (2 * count <= wrong.size()) continue;
    sentences.push_back(count == wrong.size()
                            ? "each wrong value is " + what
                            : fmt::format("{} of the {} wrong values are {}", count, wrong.size(), what));
    return what == "0" ? "zeros" : "not finite";
  }
  std::vector<double> misses;
  std::vector<double> sizes;
  std::vector<double> steps;
  size_t too_large = 0;
  for (const Point& point : errors.points) {
    if (!point.errs()) continue;
    misses.push_back(std::fabs(point.error()));
    sizes.push_back(std::fabs(point.exact));
    steps.push_back(misses.back() / point.slack / 2);
    too_large += std::fabs(point.got) > std::fabs(point.exact) ? 1 : 0;
  }
  if (misses.empty()) return "slight";
  std::string text =
      fmt::format("a typical error is {:.3g}, in a value of {:.3g}", median_of(misses), median_of(sizes));
  if (std::ssize(misses) >= kLeastWrongOutputs && (too_large == 0 || too_large == misses.size()))
    text += too_large == 0 ? ", and each is toward zero" : ", and each is away from zero";
  sentences.push_back(text);
  // Slight errors are those of rounding: two steps of the output, or a 64th of the value.
  return median_of(steps) <= 2 || 64 * median_of(misses) < median_of(sizes) ? "slight" : "gross";
}

// Finds the values to which the wrong outputs keep.
class Ranges {
 public:
  Ranges(const std::vector<bool>& is_wrong, const Indices& wrong, std::vector<std::string>& sentences)
      : outputs_(std::ssize(is_wrong)), wrong_(wrong), sentences_(sentences) {}

  // Adds a sentence, and returns true, if the range leaves out so many right outputs that it tells. `format`
  // is that of the values, or null.
  bool add(const std::string& name, const Format* format,
           const std::function<double(int64_t)>& value_at) const {
    double least = kInfinity;
    double most = 0;
    std::array<bool, 2> signs{};
    for (const int64_t index : wrong_) {
      const double value = value_at(index);
      if (std::isnan(value)) return false;
      least = std::min(least, std::fabs(value));
      most = std::max(most, std::fabs(value));
      signs[std::signbit(value) ? 1 : 0] = true;
    }
    int64_t inside = 0;
    int64_t negative = 0;
    for (int64_t index = 0; index < outputs_; ++index) {
      const double value = value_at(index);
      inside +=
          std::fabs(value) >= least && std::fabs(value) <= most && signs[std::signbit(value) ? 1 : 0] ? 1 : 0;
      negative += std::signbit(value) ? 1 : 0;
    }
    // As many outputs, drawn blindly, must keep to so small a part less than once in a thousand times.
    const double part = static_cast<double>(inside) / static_cast<double>(outputs_);
    const int64_t count = std::ssize(wrong_);
    if (std::pow(part, static_cast<double>(count - 2)) > 1e-3 || 2 * (outputs_ - inside) < outputs_ - count)
      return false;
    std::string range =
        least == most ? fmt::format("{:.7g}", least) : fmt::format("from {:.7g} to {:.7g}", least, most);
    if (negative > 0) range += " in magnitude";
    if (negative > 0 && signs[0] != signs[1]) range += signs[0] ? ", and positive" : ", and negative";
    if (format != nullptr && format->kind == FormatKind::floating &&
        most < power_of_two(format->min_exponent()))
      range += fmt::format(" (below the normal range of {})", format->name);
    sentences_.push_back(
        fmt::format("values are wrong only where {} is {}: {} of those {} are", name, range, count, inside));
    return true;
  }

 private:
  int64_t outputs_;
  const Indices& wrong_;
  std::vector<std::string>& sentences_;
};

void add_ranges_of_out(const Errors& errors, const Ranges& ranges, const Tensor* scales) {
  const Signature& signature = find_operation(errors.problem.op).signature;
  if (scales != nullptr) {
    const Block block = errors.problem.block("block");
    const int64_t width = errors.spec().columns();
    const auto scale_at = [&](int64_t index) {
      return scales->value(block.scale_index(errors.spec(), index / width, index % width));
    };
    // With few scales, a range of them is only a place.
    if (scales->size() >= 32 && ranges.add("the scale", &scales->format(), scale_at)) return;
  }
  for (const Tensor& input : errors.problem.inputs) {
    const std::string& name = input.spec().name;
    if (signature.tensor(name).purpose != Purpose::operand || signature.is_transposed(name) ||
        input.size() != errors.got.size())
      continue;
    const Format& format = input.format().bits() > errors.got.format().bits() && scales == nullptr
                               ? errors.got.format()
                               : input.format();
    if (ranges.add(name, &format, [&](int64_t index) { return input.value(index); })) return;
  }
  ranges.add("the exact value", &errors.got.format(), [&](int64_t index) { return errors.exact_at(index); });
}

// Describes the elements that should have set a quantizer's wrong scales.
void add_maxima(const Errors& errors, const Indices& wrong, const Ranges& ranges,
                std::vector<std::string>& sentences) {
  const Tensor x = find_operation(errors.problem.op).quantized_values(errors.problem);
  const Block block = errors.problem.block("block");
  std::vector<int64_t> largest_at(errors.got.size(), -1);
  for (int64_t i = 0; i < x.size(); ++i) {
    int64_t& at = largest_at[block.scale_index(x.spec(), i / x.spec().columns(), i % x.spec().columns())];
    if (at < 0 || std::fabs(x.value(i)) > std::fabs(x.value(at))) at = i;
  }
  const auto largest = [&](int64_t index) { return x.value(largest_at[index]); };
  const auto significand = [&](int64_t index) {
    return std::fabs(std::scalbn(largest(index), -std::ilogb(largest(index) == 0 ? 1 : largest(index))));
  };
  if (ranges.add("the block's largest element", &x.format(), largest) ||
      ranges.add("the significand of the block's largest element", nullptr, significand))
    return;
  const int64_t size = block.rows * block.columns;
  int64_t first = size;
  int64_t last = 0;
  for (const int64_t index : wrong) {
    if (!(value_or_nan(errors.got, index) < errors.exact_at(index))) return;
    const Position at = position_in(x.spec(), largest_at[index]);
    const int64_t place = (at.row % block.rows * block.columns) + (at.column % block.columns);
    first = std::min(first, place);
    last = std::max(last, place);
  }
  if (wrong.empty() || 2 * (last - first) >= size) return;
  sentences.push_back(
      fmt::format("each wrong scale is too small, and the largest of its block's {} elements is number {}{}",
                  size, first, first == last ? "" : fmt::format(" to {}", last)));
}

}  // namespace

void add_facts(const Errors& errors, const std::vector<bool>& is_wrong, const Tensor* scales,
               Assessment& assessment) {
  Indices wrong;
  int64_t inside = 0;
  for (int64_t index = 0; index < std::ssize(is_wrong); ++index) {
    if (is_wrong[index]) wrong.push_back(index);
    inside += errors.zone.has(index) ? 1 : 0;
  }
  if (!errors.zone.is_whole() &&
      std::ssize(wrong) >= (std::ssize(wrong) == inside ? 2 : kLeastWrongOutputs)) {
    assessment.facts.push_back(fmt::format("the errors of {} lie in {}, where {} of {} values are wrong",
                                           errors.spec().name, errors.zone.text, wrong.size(), inside));
  }
  assessment.error_kind = errors.spec().name + ", " + add_what_they_hold(errors, wrong, assessment.facts);
  const Ranges ranges(is_wrong, wrong, assessment.facts);
  if (errors.spec().name == "scale") {
    add_maxima(errors, wrong, ranges, assessment.facts);
  } else if (!find_operation(errors.problem.op).uses_accumulator) {
    add_ranges_of_out(errors, ranges, scales);
  }
}

}  // namespace fpconform
