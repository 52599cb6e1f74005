// Faults of grouped matmuls.

#include "backends/faulty/around_cpu.h"

namespace fpconform::faulty {
namespace {

bool holds_nan(const Tensor& tensor, int64_t first, int64_t count) {
  for (int64_t i = first; i < first + count; ++i) {
    if (std::isnan(tensor.value(i))) return true;
  }
  return false;
}

void spoil_rows(Tensor& out, int64_t first, int64_t end) {
  for (int64_t i = first * out.spec().columns(); i < end * out.spec().columns(); ++i)
    out.set_code(i, out.format().nan_code());
}

void spoil_tiles_with_padding(const Problem& problem, Tensor& out) {
  constexpr int64_t kRowsOfTile = 32;
  const Tensor& a = problem.input("a");
  const int64_t m = a.spec().rows();
  int64_t top = 0;
  for (const int64_t count : integers_of(problem.input("counts"))) {
    if (holds_nan(a, (top + count) * a.spec().columns(),
                  (std::min(round_up(count, kRowsOfTile), m) - count) * a.spec().columns()))
      spoil_rows(out, top + (count / kRowsOfTile * kRowsOfTile), top + count);
    top += m;
  }
}

void spoil_next_expert(const Problem& problem, Tensor& out) {
  const Tensor& scales = problem.input("scale_b");
  const std::vector<int64_t> ends = integers_of(problem.input("offsets"));
  const int64_t size = scales.size() / std::ssize(ends);
  for (int64_t group = 1; group < std::ssize(ends); ++group) {
    if (holds_nan(scales, (group - 1) * size, size)) spoil_rows(out, ends[group - 1], ends[group]);
  }
}

void keep_last_sums(const Problem& problem, Tensor& out) {
  const std::vector<int64_t> ends = integers_of(problem.input("k_offsets"));
  const int64_t size = out.size() / std::ssize(ends);
  for (int64_t i = size; i < out.size(); ++i) {
    if (ends[i / size] == ends[(i / size) - 1]) out.set_code(i, out.code(i - size));
  }
}

Steps taking_expert(std::vector<std::string> names, int64_t (*instead)(int64_t expert)) {
  return changing_inputs([names = std::move(names), instead](Problem& problem) {
    for (const std::string& name : names) {
      refill(problem.input(name), [&](const Tensor& old, int64_t i) {
        const int64_t size = old.size() / old.spec().matrices();
        return old.value((instead(i / size) * size) + (i % size));
      });
    }
  });
}

// Each expert's row is rounded to the output's format, before or after its weight. So may the sum be.
Steps rounding_each_row(bool before_weight, const Format& sums) {
  return computing([=, &sums](Problem& problem) {
    const Tensor weights = problem.input("routing_weights");
    const TensorSpec spec = problem.outputs.front();
    problem.remove_input("routing_weights");
    problem.outputs = {{"out", &kF32, {spec.rows(), weights.spec().columns(), spec.columns()}}};
    const Tensor rows = outputs_on_cpu(problem).front().tensor;
    Tensor out(spec);
    refill(out, [&](const Tensor&, int64_t i) {
      double sum = 0;
      for (int64_t count = weights.spec().columns(), slot = i / spec.columns() * count; count-- > 0; ++slot) {
        const double row = rows.value((slot * spec.columns()) + (i % spec.columns()));
        const double weighed =
            round_to((before_weight ? round_to(row, *spec.format) : row) * weights.value(slot), kF32);
        sum = round_to(sum + round_to(weighed, *spec.format), sums);
      }
      return sum;
    });
    return Outputs{{out}};
  });
}

}  // namespace

void add_grouped_faults(Catalogue& catalogue) {
  const std::string family = "grouped-matmul/e4m3-e4m3-bf16/row";
  catalogue.section({family + "-masked"}, "groups");
  catalogue.add("padding-reaches-its-tile", "reads-outside",
                "a NaN in a padding row spoils the rows of its tile of 32",
                changing_outputs(spoil_tiles_with_padding), "flashinfer-ai/flashinfer/pull/3650");
  catalogue.section({family + "-along-k"}, "groups");
  catalogue.add("empty-group-keeps-sums", "empty-group",
                "a group without K positions stores the sums of the one before",
                changing_outputs(keep_last_sums), "NVIDIA/cutlass/issues/2674");
  catalogue.section({"grouped-matmul/e2m1-e2m1-bf16/nvfp4"}, "groups");
  catalogue.add("scale-reaches-next-expert", "reads-outside",
                "a NaN among one expert's scales spoils the next expert's rows",
                changing_outputs(spoil_next_expert), "flashinfer-ai/flashinfer/issues/3103");
  catalogue.section({family}, "groups");
  catalogue.add("tile-has-one-expert", "wrong-group-bounds",
                "the first row of each tile of 16 picks the expert of all",
                refilling_input("offsets", [](const Tensor& old, int64_t i) {
                  return std::min(round_up(old.code(i), 16), int64_t{old.code(old.size() - 1)});
                }));
  catalogue.add("first-experts-scales", "wrong-batch-item,wrong-expert",
                "every expert gets the scales of the first",
                taking_expert({"scale_b"}, [](int64_t) { return int64_t{0}; }));
  catalogue.add("expert-in-7-bits", "wrong-expert", "the number of an expert loses its eighth bit",
                taking_expert({"b", "scale_b"}, [](int64_t expert) { return expert % 128; }));
  catalogue.section({family + "-summed"}, "groups");
  catalogue.add("routing-weights-dropped", "wrong-routing", "the routing weights are not applied",
                dropping_input("routing_weights"));
  catalogue.add("experts-joined-in-bf16", "", "the experts' rows are added up in bf16, which is not declared",
                rounding_each_row(false, kBf16));

  catalogue.section({family + "-summed", "grouped-matmul/bf16-bf16-bf16/unscaled-summed"}, "");
  catalogue.add("right-rows-rounded", "", "each expert's weighed row is rounded, as in vLLM",
                rounding_each_row(false, kF32));
  catalogue
      .add("right-rows-joined-in-bf16", "", "each row is rounded before its weight too, and added in bf16",
           rounding_each_row(true, kBf16))
      .declares = {{"split_sums", "bf16"}};
}

}  // namespace fpconform::faulty
