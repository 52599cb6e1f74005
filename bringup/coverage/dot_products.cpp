// Counts a matmul's dot products by the classes among their inputs, by what the declared unit meets in its
// steps, and by their exact values.

#include <functional>
#include <map>

#include "bringup/coverage/counters.h"
#include "bringup/coverage/points.h"
#include "framework/keys/matmul.h"
#include "references/matmul/model.h"

namespace fpconform {
namespace {

// The model takes tens of nanoseconds for a product.
constexpr int64_t kMostProducts = 1 << 20;
// No sum is taken to be longer, when it is asked whether one can overflow.
constexpr double kLongestSum = 0x1p32;

// A long sum seldom has an exact value on one code, and its sign of zero is a corner of the step.
constexpr std::array kFinerThanSums{ResultClass::negative_zero, ResultClass::rounds_to_normal,
                                    ResultClass::largest};

// The model says nothing of how integers, the entries of a codebook and quantized activations reach a unit.
bool has_steps(const Problem& problem, const Declaration& declaration) {
  return problem.input("a").format().kind == FormatKind::floating &&
         problem.input("b").format().kind == FormatKind::floating &&
         !declaration.matmul->activations.apply_to(problem);
}

// Gives `kind` to the corners that the steps can meet, if the unit applies every scale or else those that it
// declares.
void allow_steps(const Problem& problem, const Accumulator& unit, bool applies_any, BinKind kind,
                 CoverPoint<Corner>& point) {
  double longest_chain = unit.promote_every == 0 ? kLongestSum : static_cast<double>(unit.promote_every);
  ValueRange products;
  bool has_subnormals = false;
  for (const std::string operand : {"a", "b"}) {
    const Format& format = problem.input(operand).format();
    products.combine_with(format);
    has_subnormals = has_subnormals || (format.has_zero && format.fraction_bits > 0);
    const Tensor* const scale = problem.find_input("scale_" + operand);
    if (scale == nullptr) continue;
    const int64_t group = problem.block("block_" + operand).columns;
    if (applies_any || unit.applies_scales(scale->format(), group)) {
      products.combine_with(scale->format());
    } else if (group < problem.input(operand).spec().columns()) {
      longest_chain = std::min(longest_chain, static_cast<double>(group));
    }
  }
  const Format& sum = *unit.format;
  const bool takes_c = problem.find_input("c") != nullptr && unit.c == CEnters::first;
  const double gain = products.largest * longest_chain;
  const bool rounds_outward = unit.rounding == StepRounding::up || unit.rounding == StepRounding::down;
  const double room_above_largest =
      rounds_outward ? 0 : power_of_two(sum.max_exponent() - unit.step_bits() - 1);

  using enum Corner;
  const auto allow_if = [&](bool is_possible, Corner corner) {
    if (is_possible) point.allow(corner, kind);
  };
  for (const Corner always : {exact, full_cancellation}) allow_if(true, always);
  // A short chain of FP4 products fits the running sum, whatever they are.
  const double last_place = power_of_two(products.lowest_bit);
  for (const Corner of_rounding : {inexact, tie, sticky, rounding_carry})
    allow_if(takes_c || gain > last_place * power_of_two(unit.step_bits() + 1), of_rounding);
  allow_if(takes_c || products.largest * unit.terms > 0x1p8 * last_place, cancellation);
  allow_if(unit.aligns(), shifted_out);
  allow_if(has_subnormals || takes_c, subnormal_operand);
  allow_if(products.lowest_bit < sum.min_exponent() || takes_c, subnormal_result);
  allow_if(gain >= (takes_c ? room_above_largest : max_value(sum)), overflow);
  allow_if(products.largest > max_value(sum), overflow_on_the_way);
  allow_if(products.has_infinity || takes_c, infinite_operand);
  allow_if(products.has_nan || takes_c, nan_operand);
  allow_if(products.has_infinity, invalid);
}

// Holds the point of one input, and the classes in each of its rows that has been looked at.
class InputOfSums {
 public:
  explicit InputOfSums(const Tensor& tensor) : tensor_(&tensor) {
    point.allow(every_class_of(tensor.format()));
  }

  const std::string& name() const { return tensor_->spec().name; }
  const ValuePoint::Set& classes_in(int64_t first, int64_t count) {
    const auto [place, is_new] = known_.try_emplace(first);
    for (int64_t i = first; is_new && i < first + count; ++i)
      place->second |= classes_of(tensor_->format(), tensor_->code(i));
    return place->second;
  }

  ValuePoint point;

 private:
  const Tensor* tensor_;
  std::map<int64_t, ValuePoint::Set> known_;
};

class DotProductCounter {
 public:
  DotProductCounter(const Problem& problem, const Declaration& declaration)
      : problem_(problem), declaration_(declaration) {
    for (const char* name : {"a", "b", "scale_a", "scale_b", "c"}) {
      if (const Tensor* const input = problem.find_input(name)) inputs_.emplace_back(*input);
    }
  }

  void add(int64_t matrix, const Region& run, Expectations& expectations) {
    const MatmulItem item(problem_, matrix, declaration_);
    std::optional<MatmulTerms> terms;
    std::optional<MatmulModel> model;
    if (has_steps(problem_, declaration_))
      model.emplace(terms.emplace(item, run.rows, run.columns), *declaration_.accumulator);
    for (int64_t j = 0; j < run.width(); ++j) {
      const Expectation expected = expectations.expect(0, j);
      const bool has_verdict = is_judged(expected, *item.encoding().format);
      results_.meet({expected.set, expected.exact + 0.0, expected.bound, expected.unjudged}, item.encoding());
      for (InputOfSums& input : inputs_)
        input.point.meet(classes_at(input, item, run.rows.front(), run.columns[j]), has_verdict);
      if (!model) continue;
      UnitEvents events;
      model->output(0, j, &events);
      steps_.meet(CoverPoint<Corner>::Set(events.corners), has_verdict);
    }
  }

  void finish(std::vector<Bin>& bins) {
    for (const InputOfSums& input : inputs_) input.point.append_to(bins, input.name());
    if (has_steps(problem_, declaration_)) {
      const Accumulator& unit = *declaration_.accumulator;
      allow_steps(problem_, unit, false, BinKind::reachable, steps_);
      // Nothing is known of which scales a unit without a model applies itself, so no verdict depends on the
      // corners that only those would bring.
      if (!has_model(unit) && declaration_.matmul->scale_order == ScaleOrder::product)
        allow_steps(problem_, unit, true, BinKind::unjudged, steps_);
      steps_.append_to(bins, "step");
    }
    ValueRange range{.largest = kLongestSum};
    for (const Tensor& input : problem_.inputs) range.combine_with(input.format());
    results_.allow(range, problem_.out_encoding());
    results_.result.append_to(bins, "result", kFinerThanSums);
  }

 private:
  static const ValuePoint::Set& classes_at(InputOfSums& input, const MatmulItem& item, int64_t row,
                                           int64_t column) {
    if (input.name() == "c") return input.classes_in(item.output_index(row, column), 1);
    const bool is_of_a = input.name().ends_with('a');
    const StoredOperand& operand = is_of_a ? item.stored_a() : item.stored_b();
    const StoredRow stored = operand.row(is_of_a ? row : column);
    return input.name().starts_with("scale") ? input.classes_in(stored.first_scale, operand.groups())
                                             : input.classes_in(stored.first, operand.depth());
  }

  const Problem& problem_;
  const Declaration& declaration_;
  std::vector<InputOfSums> inputs_;
  CoverPoint<Corner> steps_;
  ResultPoints results_;
};

}  // namespace

void count_dot_products(const Problem& problem, const Outputs& outputs, const Declaration& declaration,
                        int64_t share, CoverGroup& group) {
  const Reference reference = find_operation(problem.op).reference(problem, outputs, declaration);
  const Way way = reference.way(0);
  DotProductCounter counter(problem, declaration);
  group.examined = visit_sample(*reference_of_output(way, "out"),
                                kMostProducts / share / problem.input("a").spec().columns(),
                                std::bind_front(&DotProductCounter::add, &counter));
  counter.finish(group.bins);
}

}  // namespace fpconform
