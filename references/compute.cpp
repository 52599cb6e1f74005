#include "references/compute.h"

#include <cmath>

#include "framework/error.h"
#include "framework/parallel.h"
#include "references/attention.h"
#include "references/lanes.h"
#include "references/matmul_codebook.h"
#include "references/matmul_definition.h"
#include "references/matmul_enclosure.h"
#include "references/matmul_tiling.h"
#include "references/quantize.h"
#include "references/stochastic.h"

namespace fpconform {
namespace {

const Declaration kChoices{.saturated_infinity = SaturatedInfinity::max,
                           .unrepresentable_nan = UnrepresentableNan::max,
                           .negative_to_unsigned = NegativeToUnsigned::magnitude,
                           .e8m0_underflow = E8m0Underflow::smallest,
                           .e8m0_ties = E8m0Ties::up};

Code code_in(const Acceptance& set, const Format& format) {
  return set.has_range() ? code_at(format, set.low) : format.nan_code();
}

void compute_matmul(const Problem& problem, Tensor& out) {
  const Encoding encoding = problem.out_encoding();
  for (int64_t item = 0; item < out.spec().matrices(); ++item) {
    for_each_piece({problem, item, kChoices}, [&](const MatmulTerms& terms) {
      const MatmulEnclosure enclosure(terms);
      for (int64_t i = 0; i < terms.a().rows(); ++i) {
        for (int64_t j = 0; j < terms.b().rows(); ++j) {
          if (!enclosure.is_finite(i, j)) {
            out.set_code(terms.index(i, j), rounded_code(terms.survey(i, j).nonfinite, encoding));
            continue;
          }
          const std::optional<Rounded> fast = enclosure.rounded(i, j);
          const Rounded exact = fast ? *fast : round_matmul_output(terms, i, j);
          out.set_code(terms.index(i, j), code_in(accept_finite(exact, encoding), out.format()));
        }
      }
    });
  }
}

// A scale that is no power of two stays a normal number, so that it can be divided by.
Code scale_code(double largest, double divisor, const Format& format) {
  if (!std::isfinite(largest)) return format.nan_code();
  return nearest_code(std::max(largest / divisor, power_of_two(format.min_exponent())), format);
}

void compute_quantize(const Problem& problem, Outputs& outputs) {
  const auto tensor = [&](std::string_view name) -> Tensor& {
    return outputs[static_cast<size_t>(&output(outputs, name) - outputs.data())].tensor;
  };
  const Tensor& x = problem.input("x");
  const Block block = problem.block("block");
  const Encoding encoding = problem.out_encoding();
  const auto rule = parse<ScaleRule>("scale_rule", problem.attribute("scale_rule"));
  const int64_t columns = x.spec().columns();
  const auto block_of = [&](int64_t i) { return block.scale_index(x.spec(), i / columns, i % columns); };
  const Tensor& scales = rule == ScaleRule::given ? problem.input("scale") : tensor("scale");

  std::vector<double> largest(static_cast<size_t>(scales.size()));
  for (int64_t i = 0; i < x.size(); ++i) {
    double& own = largest[static_cast<size_t>(block_of(i))];
    own = std::isnan(x.value(i)) ? kInfinity : std::max(own, std::fabs(x.value(i)));
  }
  const double top = max_value(*encoding.format);
  const Tensor* second_level = problem.find_input("tensor_scale");
  if (find_output(outputs, "tensor_scale") != nullptr) {
    Tensor* const chosen = &tensor("tensor_scale");
    chosen->set_code(0, scale_code(std::ranges::max(largest), top * max_value(scales.format()), kF32));
    second_level = chosen;
  }
  const double tensor_scale = second_level == nullptr ? 1 : second_level->value(0);
  for (int64_t i = 0; rule != ScaleRule::given && i < scales.size(); ++i) {
    const double own = std::isfinite(tensor_scale) ? largest[static_cast<size_t>(i)] : kInfinity;
    const bool by_exponent = rule != ScaleRule::amax && std::isfinite(own);
    tensor("scale").set_code(
        i, by_exponent ? nearest_code(power_of_two(mx_scale_exponent(own, *encoding.format, rule)), kE8m0)
                       : scale_code(own, top * tensor_scale, scales.format()));
  }
  Tensor& out = tensor("out");
  for (int64_t i = 0; i < x.size(); ++i)
    out.set_code(i, rounded_code(x.value(i) / (scales.value(block_of(i)) * tensor_scale), encoding));
}

}  // namespace

Code rounded_code(double value, const Encoding& encoding) {
  return code_in(accept_rounded(value, encoding, kChoices), *encoding.format);
}

void convert_into(const Tensor& x, const Encoding& encoding, Tensor& out) {
  constexpr int64_t kPerTask = 1 << 18;
  const Format& format = *encoding.format;
  const bool in_lanes = &x.format() == &kF32 && format.bytes() == 1 && format.sign_bits != 0 &&
                        encoding.rounding == Rounding::nearest_even;
  const auto code_of = [&](double value) { return rounded_code(value, encoding); };
  const lanes::NarrowFormat narrow{format.fraction_bits, format.min_exponent(),
                                   format.max_code(),    format.sign_mask(),
                                   code_of(-0.0),        {code_of(kInfinity), code_of(-kInfinity)},
                                   code_of(kNan)};
  in_parallel(ceil_div(x.size(), kPerTask), [&](int64_t task) {
    const int64_t first = task * kPerTask;
    const int64_t end = std::min(x.size(), first + kPerTask);
    if (in_lanes) {
      lanes::round_to_narrow(narrow, &x.bytes()[4 * first], &out.bytes()[first], end - first);
    } else {
      for (int64_t i = first; i < end; ++i) out.set_code(i, code_of(x.value(i)));
    }
  });
}

Outputs compute(const Problem& problem) {
  Outputs outputs;
  for (const TensorSpec& spec : problem.outputs) outputs.push_back({Tensor(spec), {}});
  Tensor& first = outputs.front().tensor;
  if (problem.is_stochastic()) {
    if (problem.find_input("random") == nullptr)
      throw UsageError(
          "stochastic rounding has one right result only if its bits are given: pass random and random_bits");
    for (int64_t i = 0; i < first.size(); ++i) first.set_code(i, stochastic_code(problem, i));
  } else if (problem.op == "attention") {
    const Encoding encoding = problem.out_encoding();
    int64_t i = 0;
    for (const Expectation& each : expect_attention(problem, kChoices))
      first.set_code(i++, rounded_code(each.exact, encoding));
  } else if (problem.op == "matmul" && problem.input("b").format().codebook != nullptr) {
    compute_matmul(with_plain_weights(problem), first);
  } else if (problem.op == "convert") {
    convert_into(problem.input("x"), problem.out_encoding(), first);
  } else if (problem.op == "quantize") {
    compute_quantize(problem, outputs);
  } else if (problem.op == "matmul") {
    compute_matmul(problem, first);
  } else {
    throw UsageError("the reference of " + problem.op + " gives sets of values, not one");
  }
  return outputs;
}

}  // namespace fpconform
