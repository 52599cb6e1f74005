// Where the queries, keys and values of plain and of paged attention lie.

#include "backends/cpu/kernels.h"
#include "backends/cpu/online_softmax.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/scales.h"

namespace fpconform::cpu {
namespace {

using backend::TensorView;

// What both operations read from a call.
class AttentionCall {
 public:
  AttentionCall(const backend::Call& call, int64_t heads, const TensorView& k, const TensorView& v)
      : q(call.tensor("q")),
        out(call.tensor("out")),
        mask(call.find("mask")),
        log_sum_exp(call.find("lse")),
        setup{codec_of(q.format()), codec_of(k.format()),
              codec_of(v.format()), codec_of(mask ? mask->format() : "f32"),
              encoder_of(call),     q.columns(),
              out.columns(),        call.find("softcap") ? load_value(call.tensor("softcap")) : 0},
        heads_(heads),
        window_(call.find("window") ? index_at(call.tensor("window"), 0) : 0),
        alpha_(scalar_or_one(call, "alpha")),
        scales_{decoded(call, "scale_q"), decoded(call, "scale_k"), decoded(call, "scale_v")},
        sinks_(decoded(call, "sinks")) {}

  // `position` is the key that is its own.
  Query query(int64_t head, int64_t row, int64_t position, int64_t end_key) const {
    return {q.at(row),
            out.at(row),
            window_ > 0 ? std::max<int64_t>(position - window_ + 1, 0) : 0,
            end_key,
            alpha_ * scale(0, head) * scale(1, head),
            sinks_.empty() ? kHidden : sinks_[head % sinks_.size()]};
  }
  float value_scale(int64_t head) const { return scale(2, head); }

  TensorView q;
  TensorView out;
  std::optional<TensorView> mask;
  std::optional<TensorView> log_sum_exp;
  SoftmaxSetup setup;

 private:
  float scale(size_t which, int64_t head) const {
    const std::vector<float>& all = scales_[which];
    return all.empty() ? 1 : all[head / (heads_ / std::ssize(all))];
  }

  int64_t heads_;
  int64_t window_;
  float alpha_;
  std::array<std::vector<float>, 3> scales_;
  std::vector<float> sinks_;
};

// The scales and offsets that a cache has for each block of each slot.
class SlotScales {
 public:
  SlotScales(const backend::Call& call, const std::string& of)
      : scales_(decoded(call, "slot_scale_" + of)),
        offsets_(decoded(call, "slot_offset_" + of)),
        depth_(call.tensor(of + "_cache").columns()),
        blocks_(std::ssize(scales_) / call.tensor(of + "_cache").rows()) {}

  void apply(int64_t row, float* entry) const {
    for (int64_t block = 0; block < blocks_; ++block) {
      const std::span values(entry + (block * (depth_ / blocks_)), static_cast<size_t>(depth_ / blocks_));
      const float scale = scales_[(row * blocks_) + block];
      const float offset = offsets_.empty() ? 0 : offsets_[(row * blocks_) + block];
      for (float& value : values) value = (value * scale) + offset;
    }
  }

 private:
  std::vector<float> scales_;
  std::vector<float> offsets_;
  int64_t depth_;
  int64_t blocks_;
};

bool is_causal_with_pages(const backend::Call& call) {
  return std::ranges::none_of(
      std::span(call.raw().attributes, static_cast<size_t>(call.raw().attribute_count)),
      [](const fpconform_attribute& each) {
        return each.key == std::string_view("causal") && each.value == std::string_view("none");
      });
}

}  // namespace

void attention(const backend::Call& call) {
  const TensorView k = call.tensor("k");
  const TensorView v = call.tensor("v");
  const int64_t heads = call.tensor("out").matrices();
  const AttentionCall given(call, heads, k, v);
  const int64_t length = given.q.matrix_rows();
  const int64_t keys = k.matrix_rows();
  const std::string causal = call.attribute("causal");
  const int64_t blocks = blocks_of(length, kBlockQueries);
  const int64_t cost = std::min(length, kBlockQueries) * keys * given.out.columns() / 8;
  parallel_for(heads * blocks, cost, [&](int64_t first, int64_t end) {
    for (int64_t block = first; block < end; ++block) {
      const int64_t head = block / blocks;
      const auto first_row = [&](const TensorView& tensor) {
        return head / (heads / tensor.matrices()) * tensor.matrix_rows();
      };
      std::vector<Query> queries;
      for (int64_t row = block % blocks * kBlockQueries; row < length && std::ssize(queries) < kBlockQueries;
           ++row) {
        const int64_t position = row + (causal == "top-left" ? 0 : keys - length);
        Query& query = queries.emplace_back(given.query(
            head, (head * length) + row, position, causal == "none" ? keys : std::min(keys, position + 1)));
        if (given.mask) query.mask = given.mask->at(first_row(*given.mask) + row);
        if (given.log_sum_exp) query.log_sum_exp = given.log_sum_exp->at((head * length) + row);
      }
      attend(given.setup, queries,
             {[&, top = first_row(k)](int64_t key) { return k.at(top + key); },
              [&, top = first_row(v)](int64_t key) { return v.at(top + key); }, given.value_scale(head)});
    }
  });
}

// The heads of a group share each tile of the cache that is decoded.
void paged_attention(const backend::Call& call) {
  const TensorView k = call.tensor("k_cache");
  const TensorView v = call.find("v_cache").value_or(k);
  const TensorView table = call.tensor("page_table");
  const std::optional<TensorView> starts = call.find("query_offsets");
  const int64_t heads = call.tensor("q").matrix_rows();
  const int64_t groups = k.matrix_rows();
  const int64_t page_size = k.raw().shape[1];
  const SlotScales of_keys(call, "k");
  const SlotScales of_values(call, call.find("v_cache") ? "v" : "k");
  const bool is_causal = is_causal_with_pages(call);
  const AttentionCall given(call, heads, k, v);
  parallel_for(
      table.rows() * groups, table.columns() * page_size * k.columns(), [&](int64_t first, int64_t end) {
        for (int64_t task = first; task < end; ++task) {
          const int64_t sequence = task / groups;
          const int64_t length = index_at(call.tensor("lengths"), sequence);
          const int64_t last_token = starts ? index_at(*starts, sequence + 1) - 1 : sequence;
          const int64_t first_head = task % groups * (heads / groups);
          std::vector<Query> queries;
          for (int64_t token = starts ? index_at(*starts, sequence) : sequence; token <= last_token;
               ++token) {
            const int64_t position = length - 1 - (last_token - token);
            for (int64_t head = first_head; head < first_head + (heads / groups); ++head) {
              Query& query = queries.emplace_back(
                  given.query(head, (token * heads) + head, position, is_causal ? position + 1 : length));
              if (given.log_sum_exp) query.log_sum_exp = given.log_sum_exp->at(token, head);
            }
          }
          const auto row_of = [&](int64_t key) {
            const int64_t page = index_at(table, (sequence * table.columns()) + (key / page_size));
            return (((page * page_size) + (key % page_size)) * groups) + (task % groups);
          };
          const Keys keys{[&](int64_t key) { return k.at(row_of(key)); },
                          [&](int64_t key) { return v.at(row_of(key)); }, given.value_scale(first_head),
                          [&](int64_t key, float* entry) { of_keys.apply(row_of(key), entry); },
                          [&](int64_t key, float* entry) { of_values.apply(row_of(key), entry); }};
          for (int64_t top = 0; top < std::ssize(queries); top += kBlockQueries)
            attend(given.setup,
                   std::span(queries).subspan(top, std::min(kBlockQueries, std::ssize(queries) - top)), keys);
        }
      });
}

}  // namespace fpconform::cpu
