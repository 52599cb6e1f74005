// A plain paged attention kernel, and its faults.

#include <cmath>
#include <numbers>

#include "backends/faulty/around_cpu.h"

namespace fpconform::faulty {
namespace {

// The defaults are right.
struct Paged {
  bool rounds_cache = false;  // times its scale, to the format of q
  bool rounds_probabilities = false;
  bool scales_rounded_output = false;
  bool logs_in_base_2 = false;
  bool multiplies_unused_slots = false;  // in the last page, by a probability of 0
  bool aligns_queries_to_start = false;
  bool scales_probabilities_by_slot = false;  // and then rounds them, for a cache with one scale in a slot
};

class PagedKernel {
 public:
  PagedKernel(const Paged& how, const Problem& problem)
      : how_(how),
        problem_(problem),
        q_(problem.input("q")),
        k_(problem.input("k_cache")),
        v_(problem.find_input("v_cache") == nullptr ? k_ : problem.input("v_cache")),
        heads_(q_.spec().rows()) {
    for (const TensorSpec& spec : problem.outputs) outputs_.push_back({Tensor(spec)});
  }

  Outputs run() && {
    const Tensor* const starts = problem_.find_input("query_offsets");
    for (int64_t sequence = 0; sequence < problem_.input("lengths").size(); ++sequence) {
      const int64_t first = starts == nullptr ? sequence : starts->code(sequence);
      const int64_t end = starts == nullptr ? first + 1 : starts->code(sequence + 1);
      const int64_t length = problem_.input("lengths").code(sequence);
      for (int64_t row = first * heads_; row < end * heads_; ++row) {
        const int64_t token = row / heads_;
        attend(sequence, row,
               how_.aligns_queries_to_start && end - first > 1 ? std::min(token - first, length - 1)
                                                               : length - (end - token));
      }
    }
    return std::move(outputs_);
  }

 private:
  float of_head(const char* name, int64_t head, float absent) const {
    const Tensor* const tensor = problem_.find_input(name);
    return tensor == nullptr ? absent : static_cast<float>(tensor->value(head / (heads_ / tensor->size())));
  }
  float narrowed(bool wanted, float value) const {
    return wanted ? static_cast<float>(round_to(value, q_.format())) : value;
  }

  std::vector<float> entry_of(const Tensor& cache, int64_t sequence, int64_t key, int64_t head, float scale,
                              float* deferred = nullptr) const {
    const Tensor& table = problem_.input("page_table");
    const Shape& shape = cache.spec().shape;
    const int64_t slot =
        (table.code((sequence * table.spec().columns()) + (key / shape[1])) * shape[1]) + (key % shape[1]);
    const int64_t first = ((slot * shape[2]) + (head / (heads_ / shape[2]))) * shape[3];
    std::vector<float> values(static_cast<size_t>(shape[3]));
    const std::string of = &cache == &k_ ? "k" : "v";
    const Tensor* const scales = problem_.find_input("slot_scale_" + of);
    const Tensor* const offsets = problem_.find_input("slot_offset_" + of);
    for (int64_t d = 0; d < shape[3]; ++d) {
      auto value = static_cast<float>(cache.value(first + d));
      const int64_t at = scales == nullptr ? 0 : (first + d) / (cache.size() / scales->size());
      if (scales != nullptr && deferred != nullptr) *deferred = static_cast<float>(scales->value(at));
      if (scales != nullptr && deferred == nullptr) value *= static_cast<float>(scales->value(at));
      if (offsets != nullptr) value += static_cast<float>(offsets->value(at));
      values[d] = narrowed(how_.rounds_cache, value * scale);
    }
    return values;
  }

  std::vector<float> logits_of(int64_t sequence, int64_t row, int64_t position) const {
    const int64_t head = row % heads_;
    const int64_t length = problem_.input("lengths").code(sequence);
    const auto window = static_cast<int64_t>(problem_.scalar("window", INT32_MAX));
    const float cap = of_head("softcap", head, 0);
    const auto causal = problem_.attributes.find("causal");
    const int64_t last =
        causal != problem_.attributes.end() && causal->second == "none" ? length - 1 : position;
    std::vector<float> logits(how_.multiplies_unused_slots ? round_up(length, k_.spec().shape[1]) : length,
                              -INFINITY);
    for (int64_t key = std::max<int64_t>(position - window + 1, 0); key <= last; ++key) {
      float sum = 0;
      int64_t at = row * q_.spec().columns();
      for (const float value : entry_of(k_, sequence, key, head, of_head("scale_k", head, 1)))
        sum += value * static_cast<float>(q_.value(at++));
      sum *= of_head("alpha", head, 1) * of_head("scale_q", head, 1);
      logits[key] = cap == 0 ? sum : cap * std::tanh(sum / cap);
    }
    return logits;
  }

  void attend(int64_t sequence, int64_t row, int64_t position) {
    const int64_t head = row % heads_;
    const std::vector<float> logits = logits_of(sequence, row, position);
    const float sink = of_head("sinks", head, -INFINITY);
    const float top = std::max(logits.empty() ? sink : std::ranges::max(logits), sink);
    const float value_scale = of_head("scale_v", head, 1);
    Tensor& out = output(outputs_, "out").tensor;
    std::vector<float> sums(static_cast<size_t>(out.spec().columns()));
    float total = std::isinf(sink) ? 0 : std::exp(sink - top);
    for (int64_t key = 0; key < std::ssize(logits); ++key) {
      const float probability = std::exp(logits[key] - top);
      total += probability;
      float of_slot = 1;
      const std::vector<float> values =
          entry_of(v_, sequence, key, head, how_.scales_rounded_output ? 1 : value_scale,
                   how_.scales_probabilities_by_slot ? &of_slot : nullptr);
      for (size_t d = 0; d < sums.size(); ++d)
        sums[d] += narrowed(how_.rounds_probabilities, probability * of_slot) * values[d];
    }
    for (int64_t d = 0; d < std::ssize(sums); ++d) {
      const float mean = total == 0 ? 0 : sums[d] / total;
      out.set_code((row * std::ssize(sums)) + d,
                   rounded_code(how_.scales_rounded_output ? narrowed(true, mean) * value_scale : mean,
                                {&out.format()}));
    }
    if (problem_.find_output("lse") == nullptr) return;
    const float logarithm =
        (top + std::log(total)) * (how_.logs_in_base_2 ? std::numbers::log2e_v<float> : 1);
    output(outputs_, "lse").tensor.set_code(row, rounded_code(logarithm, {&kF32}));
  }

  const Paged& how_;
  const Problem& problem_;
  const Tensor& q_;
  const Tensor& k_;
  const Tensor& v_;
  int64_t heads_;
  Outputs outputs_;
};

Steps paging(const Paged& how) {
  return computing([=](Problem& problem) { return PagedKernel(how, problem).run(); });
}

void take_pages_in_order(Problem& problem) {
  const int64_t pages = problem.input("k_cache").spec().shape[0];
  refill(problem.input("page_table"), [=](const Tensor& old, int64_t i) {
    const int64_t entry = i % old.spec().columns();
    return (old.code(i - entry) + entry) % pages;
  });
}

}  // namespace

void add_paged_faults(Catalogue& catalogue) {
  const std::string family = "paged-attention/bf16-e4m3-bf16/";
  catalogue.section({"paged-attention/bf16-bf16-bf16/mla"}, "pages");
  catalogue.add("mla-reads-past-sequence", "reads-outside",
                "entries past the sequence's end are multiplied by a probability of 0",
                paging({.multiplies_unused_slots = true}), "flashinfer-ai/flashinfer/pull/942");
  catalogue.section({family + "window"}, "pages");
  catalogue.add("window-takes-unused-slots", "reads-outside",
                "with a window, the last page's unused slots are multiplied by 0",
                paging({.multiplies_unused_slots = true}), "openvinotoolkit/openvino/pull/37377");
  catalogue.add("window-one-too-long", "wrong-window", "the window does not count the query's own key",
                refilling_input("window", [](const Tensor& old, int64_t) { return old.value(0) + 1; }));
  catalogue.section({family + "plain"}, "pages");
  catalogue.add("pages-in-order", "wrong-page,reads-outside",
                "only a sequence's first entry of the table is read", changing_inputs(take_pages_in_order));
  catalogue.add("queries-at-the-start", "wrong-mask,key-range",
                "several queries see the first keys, and not the last",
                paging({.aligns_queries_to_start = true}));
  catalogue.section({family + "token"}, "scale-use");
  catalogue.add("slot-scales-of-first-head", "wrong-scale", "every head of V gets its slot's first scale",
                refilling_input("slot_scale_v", [](const Tensor& old, int64_t i) {
                  return old.value(i - (i % old.spec().rows()));
                }));
  catalogue.section({"paged-attention/bf16-u4-bf16"}, "scale-use");
  catalogue.add("cache-offsets-dropped", "wrong-zero-point", "the offsets of an affine V are not added",
                dropping_input("slot_offset_v"));
  catalogue.section({family + "softcap"}, "softmax");
  catalogue.add("soft-cap-dropped", "input-dropped", "the soft cap is not applied",
                dropping_input("softcap"));
  catalogue.section({family + "sinks"}, "softmax");
  catalogue.add("sinks-dropped", "input-dropped", "the sinks are not applied", dropping_input("sinks"));
  catalogue.section({family + "lse"}, "softmax");
  catalogue.add("lse-in-base-2", "other-logarithm", "the log-sum-exp is in base 2, which is not declared",
                paging({.logs_in_base_2 = true}));

  catalogue.section({"paged-attention/*/token"}, "");
  catalogue.add("right-slot-scales-in-probabilities", "",
                "each probability meets its slot's scale, and is then rounded",
                paging({.rounds_probabilities = true, .scales_probabilities_by_slot = true}));
  catalogue.section({"paged-attention/*/nvfp4/random", "paged-attention/*-offset/random", family + "*/random",
                     family + "*/stale-nan", family + "*/large-logits", family + "*/empty-sequences",
                     family + "plain/head-scales", "paged-attention/f16-*/random"},
                    "");
  catalogue.add("right-cache-rounded", "",
                "the scaled cache and the probabilities are rounded to 16 bits, as in vLLM",
                paging({.rounds_cache = true, .rounds_probabilities = true}));
  catalogue
      .add("right-output-scaled-late", "",
           "V's scale meets the rounded output, and the log-sum-exp is in base 2, as in FlashInfer",
           paging({.rounds_probabilities = true, .scales_rounded_output = true, .logs_in_base_2 = true}))
      .declares = {{"like", "flashinfer-attention"}};
}

}  // namespace fpconform::faulty
