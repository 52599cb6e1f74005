#include "diagnosis/measure/facts.h"

#include <fmt/format.h>

#include "operations/operation.h"

namespace fpconform {
namespace {

using Indices = std::vector<int64_t>;

double got_at(const Errors& errors, int64_t index) {
  return errors.got.format().is_valid(errors.got.code(index)) ? errors.got.value(index) : kNan;
}

// Returns the kind of the errors.
std::string add_what_they_hold(const Errors& errors, const Indices& wrong, std::vector<std::string>& sentences) {
  std::map<std::string, size_t> counts;
  for (const int64_t index : wrong) {
    const double got = got_at(errors, index);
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
    sentences.push_back(count == wrong.size() ? "each wrong value is " + what : fmt::format("{} of the {} wrong values are {}", count, wrong.size(), what));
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
  std::string text = fmt::format("a typical error is {:.3g}, in a value of {:.3g}", median_of(misses), median_of(sizes));
  if (std::ssize(misses) >= Errors::kLeastErring && (too_large == 0 || too_large == misses.size()))
    text += too_large == 0 ? ", and each is toward zero" : ", and each is away from zero";
  sentences.push_back(text);
  return median_of(steps) <= 2 || 64 * median_of(misses) < median_of(sizes) ? "slight" : "gross";
}

// Says so if the wrong outputs keep to a range of `value_at` that leaves many out.
void add_range(const std::string& name, const std::function<double(int64_t)>& value_at, const std::vector<bool>& is_wrong,
               const Indices& wrong, std::vector<std::string>& sentences) {
  double least = kInfinity;
  double most = 0;
  std::array<bool, 2> signs{};
  for (const int64_t index : wrong) {
    const double value = value_at(index);
    if (std::isnan(value)) return;
    least = std::min(least, std::fabs(value));
    most = std::max(most, std::fabs(value));
    signs[std::signbit(value) ? 1 : 0] = true;
  }
  size_t inside = 0;
  for (int64_t index = 0; index < std::ssize(is_wrong); ++index) {
    const double value = value_at(index);
    inside += std::fabs(value) >= least && std::fabs(value) <= most && signs[std::signbit(value) ? 1 : 0] ? 1 : 0;
  }
  // By chance, few outputs span a range with many right ones, and many span nearly all.
  if (wrong.size() < 2 || inside > 4 * wrong.size() || 10 * (is_wrong.size() - inside) < 8 * (is_wrong.size() - wrong.size())) return;
  if (is_wrong.size() - inside < 8) return;
  const char* const sign = signs[0] ? "positive" : "negative";
  const std::string range = least == most ? fmt::format("{:.7g}", least) : fmt::format("from {:.7g} to {:.7g}", least, most);
  sentences.push_back(fmt::format("they are wrong only where {} is {}{} in magnitude, and there {} of {} are", name,
                                  signs[0] && signs[1] ? "" : fmt::format("{} and ", sign), range, wrong.size(), inside));
}

void add_telling_ranges(const Errors& errors, const std::vector<bool>& is_wrong, const Indices& wrong, std::vector<std::string>& sentences) {
  const Operation& operation = find_operation(errors.problem.op);
  const size_t before = sentences.size();
  for (const Tensor& input : errors.problem.inputs) {
    const TensorRole& role = operation.signature.tensor(input.spec().name);
    if (operation.uses_accumulator || errors.spec().name != "out" || role.purpose != Purpose::operand || operation.signature.is_transposed(role.name)) continue;
    add_range(input.spec().name, [&](int64_t index) { return input.value(index); }, is_wrong, wrong, sentences);
  }
  if (sentences.size() == before) add_range("the exact value", [&](int64_t index) { return errors.exact_at(index); }, is_wrong, wrong, sentences);
}

// Of a quantizer's wrong scales: where in its block the element lies that should have set each.
void add_places_of_maxima(const Errors& errors, const Indices& wrong, std::vector<std::string>& sentences) {
  const Tensor& stored = errors.problem.input("x");
  const Tensor x = find_operation(errors.problem.op).signature.is_transposed("x") ? transposed(stored) : stored;
  const Block block = errors.problem.block("block");
  std::vector<int64_t> largest_at(errors.got.size(), -1);
  for (int64_t i = 0; i < x.size(); ++i) {
    int64_t& at = largest_at[block.scale_index(x.spec(), i / x.spec().columns(), i % x.spec().columns())];
    if (at < 0 || std::fabs(x.value(i)) > std::fabs(x.value(at))) at = i;
  }
  const int64_t size = block.rows * block.columns;
  std::vector<bool> places(size);
  for (const int64_t index : wrong) {
    if (!(got_at(errors, index) < errors.exact_at(index))) return;
    const Position at = position_in(x.spec(), largest_at[index]);
    places[(at.row % block.rows * block.columns) + (at.column % block.columns)] = true;
  }
  sentences.push_back(fmt::format("each wrong scale is too small, and its block of {} has its largest element at {}", size, ranges_text(places)));
}

}  // namespace

ErrorFacts facts_of(const Errors& errors, const std::vector<bool>& is_wrong) {
  ErrorFacts facts;
  Indices wrong;
  int64_t inside = 0;
  for (int64_t index = 0; index < std::ssize(is_wrong); ++index) {
    if (is_wrong[index]) wrong.push_back(index);
    inside += errors.area.has(index) ? 1 : 0;
  }
  if (!errors.area.is_whole() && std::ssize(wrong) >= 2) {
    facts.sentences.push_back(fmt::format("the errors of {} lie in {}, where {} of {} values are wrong", errors.spec().name, errors.area.text, wrong.size(), inside));
  }
  facts.kind = errors.spec().name + ", " + add_what_they_hold(errors, wrong, facts.sentences);
  add_telling_ranges(errors, is_wrong, wrong, facts.sentences);
  if (errors.spec().name == "scale") add_places_of_maxima(errors, wrong, facts.sentences);
  return facts;
}

}  // namespace fpconform
