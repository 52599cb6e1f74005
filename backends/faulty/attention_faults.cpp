// A plain attention kernel with an online softmax, and its faults.

#include <cmath>
#include <numeric>
#include <utility>

#include "backends/faulty/catalogue.h"
#include "backends/model/problem_of.h"
#include "references/numerics/rounding.h"

namespace fpconform::faulty {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

// The defaults are right.
struct Attention {
  int64_t tile = 64;
  const Format* probabilities = &kF32;
  float lift = 1;  // multiplies the probabilities before they are cast
  float lag = 0;   // by which the running maximum may stay behind
  float first_maximum = kHidden;
  int sum_bits = 23;
  int64_t diagonal = 0;
  std::string dropped;  // a tensor
  std::string causal;   // in place of the problem's
  bool normalizes_first = false;
  bool divides_by_rounded = false;
  bool rescales = true;
  bool guards_hidden_tiles = true;
  bool heads_in_turn = false;
  bool drops_tail = false;
  bool clamps_values = false;
};

class AttentionKernel {
 public:
  AttentionKernel(const Attention& how, const backend::Call& call)
      : how_(how),
        problem_(backend::problem_of(call)),
        out_(call.tensor("out")),
        q_(decoded("q")),
        k_(decoded("k")),
        v_(decoded("v")) {}

  void run() const {
    const Encoding encoding = problem_.out_encoding();
    for (int64_t row = 0; row < out_.rows(); ++row) {
      const int64_t head = row / out_.matrix_rows();
      const std::vector<float> means = attend(head, logits_of(head, row % out_.matrix_rows()));
      const float scale = at("scale_v", head, 0, 0, 1);
      for (int64_t column = 0; column < out_.columns(); ++column)
        backend::store_code(out_, row, column, rounded_code(means[column] * scale, encoding));
    }
  }

 private:
  struct Decoded {
    const TensorSpec& spec;
    std::vector<float> values;
  };

  Decoded decoded(std::string_view name) const {
    const Tensor& tensor = problem_.input(name);
    Decoded result{tensor.spec(), std::vector<float>(static_cast<size_t>(tensor.size()))};
    for (int64_t i = 0; i < tensor.size(); ++i) result.values[i] = static_cast<float>(tensor.value(i));
    return result;
  }

  int64_t index_of(const TensorSpec& spec, int64_t head, int64_t row) const {
    const int64_t heads = spec.shape[0];
    return (((how_.heads_in_turn ? head % heads : head / (heads_ / heads)) * spec.rows()) + row) *
           spec.columns();
  }
  const float* row_of(const Decoded& tensor, int64_t head, int64_t row) const {
    return &tensor.values[index_of(tensor.spec, head, row)];
  }

  float at(std::string_view name, int64_t head, int64_t row, int64_t column, float absent = 0) const {
    const Tensor* const tensor = problem_.find_input(name);
    if (tensor == nullptr || name == how_.dropped) return absent;
    return static_cast<float>(tensor->value(index_of(tensor->spec(), head, row) + column));
  }

  std::vector<float> logits_of(int64_t head, int64_t query) const {
    const TensorSpec& k = problem_.input("k").spec();
    std::string causal = problem_.attribute("causal");
    if (causal != "none" && !how_.causal.empty()) causal = how_.causal;
    const int64_t last = query + how_.diagonal + (causal == "top-left" ? 0 : k.rows() - out_.matrix_rows());
    const float scale =
        at("alpha", head, 0, 0, 1) * at("scale_q", head, 0, 0, 1) * at("scale_k", head, 0, 0, 1);
    std::vector<float> logits(static_cast<size_t>(how_.drops_tail ? k.rows() / 16 * 16 : k.rows()), kHidden);
    for (int64_t key = 0; key < std::ssize(logits) && (causal == "none" || key <= last); ++key) {
      const float* const of_q = row_of(q_, head, query);
      const float sum = std::inner_product(of_q, of_q + k.columns(), row_of(k_, head, key), 0.0F);
      logits[key] = (sum * scale) + at("mask", head, query, key);
    }
    return logits;
  }

  float cast(float probability) const {
    const Encoding encoding{how_.probabilities, Rounding::nearest_even, Overflow::saturate};
    return static_cast<float>(decode(*how_.probabilities, rounded_code(probability * how_.lift, encoding))) /
           how_.lift;
  }

  std::vector<float> attend(int64_t head, const std::vector<float>& logits) const {
    std::vector<float> sums(static_cast<size_t>(out_.columns()));
    float largest = how_.first_maximum;
    float total = 0;
    const int64_t tile = how_.normalizes_first ? std::ssize(logits) : how_.tile;
    for (int64_t first = 0; first < std::ssize(logits); first += tile) {
      const int64_t end = std::min(first + tile, std::ssize(logits));
      const float top = *std::max_element(logits.begin() + first, logits.begin() + end);
      if (top == kHidden && how_.guards_hidden_tiles) continue;
      if (top > largest + how_.lag) {
        const float factor = std::exp(std::exchange(largest, top) - top);
        total *= factor;
        for (float& sum : sums) sum *= how_.rescales ? factor : 1;
      }
      float divisor = how_.normalizes_first ? 0 : 1;
      for (int64_t key = first; how_.normalizes_first && key < end; ++key)
        divisor += std::exp(logits[key] - largest);
      for (int64_t key = first; key < end; ++key) {
        const float probability = std::exp(logits[key] - largest) / divisor;
        total += how_.divides_by_rounded ? cast(probability) : probability;
        add_value(head, key, cast(probability), sums);
      }
    }
    for (float& sum : sums) sum = total == 0 ? 0 : sum / total;
    return sums;
  }

  void add_value(int64_t head, int64_t key, float weight, std::vector<float>& sums) const {
    const float* const values = row_of(v_, head, key);
    for (size_t column = 0; column < sums.size(); ++column) {
      const float value = values[column];
      const float sum = sums[column] + (weight * (how_.clamps_values ? std::fmin(value, 448.0F) : value));
      sums[column] = std::bit_cast<float>(std::bit_cast<uint32_t>(sum) & (~0U << (23 - how_.sum_bits)));
    }
  }

  const Attention& how_;
  Problem problem_;
  backend::TensorView out_;
  int64_t heads_ = out_.matrices();
  Decoded q_;
  Decoded k_;
  Decoded v_;
};

}  // namespace

void attend_plainly(const backend::Call& call) { AttentionKernel({}, call).run(); }

void add_attention_faults(Catalogue& catalogue) {
  // Each declares the format of its probabilities, unless that is its fault.
  const auto add = [&](const char* name, const char* cause, const char* what, const Attention& how,
                       const char* report = "") -> Entry& {
    Entry& entry = catalogue.add(
        name, cause, what,
        {.instead = [how](const backend::Call& call) { AttentionKernel(how, call).run(); }}, report);
    entry.declares = {{"probabilities", std::string(how.probabilities->name)}};
    return entry;
  };
  const std::vector<std::string> cases{"attention/e4m3-bf16"};
  catalogue.section(cases, "overflow");
  add("probabilities-clip", "key-block-weights,off-by-factor",
      "probabilities are lifted by 256 while the running maximum lags by up to 16",
      {.probabilities = &kE4m3, .lift = 256, .lag = 2.77F}, "Dao-AILab/flash-attention/pull/2717");
  add("maximum-starts-at-zero", "softmax-range", "the running maximum starts at 0", {.first_maximum = 0});
  catalogue.section(cases, "precision");
  add("probabilities-vanish", "probabilities-underflow", "probabilities are cast to E4M3 as they are",
      {.probabilities = &kE4m3}, "flashinfer-ai/flashinfer/pull/5020");
  add("normalized-before-cast", "probabilities-underflow,off-by-factor,all-zero",
      "probabilities are divided by their sum and then cast to E4M3",
      {.probabilities = &kE4m3, .normalizes_first = true}, "ROCm/aiter/pull/5642");
  add("probabilities-in-bf16", "narrow-probabilities",
      "probabilities pass through bf16, though that is not declared", {.probabilities = &kBf16})
      .declares.clear();
  add("value-sum-never-promoted", "narrow-accumulator", "the sum over all keys keeps 13 bits",
      {.sum_bits = 13}, "Dao-AILab/flash-attention/pull/2250")
      .accumulator = "hopper-fp8:128";
  add("sums-not-rescaled", "key-block-weights,off-by-factor", "a new maximum rescales the divisor alone",
      {.rescales = false});
  catalogue.section(cases, "scale-use");
  add("value-scale-dropped", "input-dropped,off-by-factor", "the scale of V is not passed on",
      {.dropped = "scale_v"}, "vllm-project/vllm/pull/51363");
  add("key-scale-dropped", "input-dropped", "the scale of K is not passed on", {.dropped = "scale_k"});
  catalogue.section(cases, "layout");
  add("mask-dropped", "wrong-mask", "the additive mask is ignored", {.dropped = "mask"});
  add("causal-sees-next", "wrong-mask", "each query sees the key after its own", {.diagonal = 1});
  add("causal-from-top-left", "wrong-mask", "the diagonal always starts at the first key",
      {.causal = "top-left"});
  add("kv-heads-in-turn", "wrong-kv-head", "query heads take the heads of K and V modulo their number",
      {.heads_in_turn = true});
  catalogue.section(cases, "tails");
  add("key-tail-of-16-dropped", "key-tail-dropped,all-zero", "keys past the last whole 16 are dropped",
      {.drops_tail = true});
  catalogue.section(cases, "special-codes");
  add("hidden-tile-gives-nan", "", "a first tile without a visible key computes infinity minus infinity",
      {.guards_hidden_tiles = false});
  add("value-nan-clamped", "nan-lost", "V passes through a minimum that ignores NaN",
      {.clamps_values = true});

  catalogue.section({"attention"}, "");
  add("right-attention", "", "an online softmax over tiles of 8 keys", {.tile = 8});
  add("right-bf16-probabilities", "", "bf16 probabilities, and a running maximum that lags",
      {.probabilities = &kBf16, .lag = 5});
  add("right-fp8-probabilities", "", "E4M3 probabilities that are lifted by 256",
      {.tile = 128, .probabilities = &kE4m3, .lift = 256});
  add("right-fp8-divisor", "", "the same, and the divisor sums them as they were rounded",
      {.probabilities = &kE4m3, .lift = 256, .divides_by_rounded = true});
}

}  // namespace fpconform::faulty
