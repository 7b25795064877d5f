// A block of queries at a time gets its weights for all keys that it may see. The backward pass
// finds them again, so that no memory grows with the square of the steps.
#include <algorithm>

#include "agent/worker/kernels/transformer.h"

namespace trainbench::worker {
namespace {

constexpr int64_t kMostQueries = 96;

int64_t BlockCount(const SelfAttention& it) { return DivideUp(it.steps, kMostQueries); }

// One block of queries of one head of one sequence.
class QueryBlock {
 public:
  QueryBlock(const Kernels& kernels, const SelfAttention& it, int64_t sequence, int64_t head,
             int64_t block)
      : kernels_(kernels),
        it_(it),
        first_row_(sequence * it.steps),
        head_(head),
        key_head_(it.heads + head / (it.heads / it.key_heads)),
        queries_(PartOf(it.steps, block, BlockCount(it))),
        keys_{KeysOf(queries_.first).first, KeysOf(queries_.end - 1).end},
        // A softmax may write a line beyond its values.
        pitch_(Padded(keys_.Count()) + kLine) {
    thread_local Floats scratch;
    scratch.Reserve(2 * kMostQueries * (Padded(it.steps) + kLine));
    weights_ = scratch.Data();
    scores_ = weights_ + queries_.Count() * pitch_;
    FindWeights();
  }

  void Forward(Reals result) const {
    Multiply(queries_.Count(), it_.head_size, keys_.Count(), {weights_, pitch_}, Values(),
             ResultIn(result));
  }

  // The sums are [steps, head size].
  void Backward(Reals result_gradient, Reals gradient, float* key_sums, float* value_sums) const {
    const int64_t queries = queries_.Count(), keys = keys_.Count(), size = it_.head_size;
    const Matrix given = ResultIn(result_gradient), weights{weights_, pitch_},
                 scores{scores_, pitch_};
    Multiply(queries, keys, size, given, Values().Transposed(), scores);
    for (int64_t at = 0; at < queries * pitch_; at += pitch_) {
      std::fill(scores_ + at + keys, scores_ + at + Padded(keys), 0.0F);
      kernels_.softmax_backward(weights_ + at, scores_ + at, Padded(keys));
    }
    Multiply(queries, size, keys, scores, Keys(), HeadIn(gradient, queries_, head_), it_.scale);
    const int64_t at = keys_.first * size;
    Multiply(keys, size, queries, scores.Transposed(), Queries(), {key_sums + at, size}, it_.scale,
             /*adds=*/true);
    Multiply(keys, size, queries, weights.Transposed(), given, {value_sums + at, size}, 1,
             /*adds=*/true);
  }

 private:
  Range KeysOf(int64_t query) const {
    return {it_.window > 0 ? std::max<int64_t>(0, query - it_.window + 1) : 0,
            it_.causal ? query + 1 : it_.steps};
  }

  Matrix HeadIn(Reals all, Range steps, int64_t head) const {
    const int64_t pitch = (it_.heads + 2 * it_.key_heads) * it_.head_size;
    return {all + ((first_row_ + steps.first) * pitch + head * it_.head_size), pitch};
  }
  Matrix Queries() const { return HeadIn(it_.projections, queries_, head_); }
  Matrix Keys() const { return HeadIn(it_.projections, keys_, key_head_); }
  Matrix Values() const { return HeadIn(it_.projections, keys_, key_head_ + it_.key_heads); }
  Matrix ResultIn(Reals all) const {
    const int64_t pitch = it_.heads * it_.head_size;
    return {all + ((first_row_ + queries_.first) * pitch + head_ * it_.head_size), pitch};
  }

  void Multiply(int64_t rows, int64_t columns, int64_t depth, const Matrix& a, const Matrix& b,
                const Matrix& c, float scale = 1, bool adds = false) const {
    MultiplyAlone(kernels_, {rows, columns, depth, a, b, c, it_.bf16, adds, nullptr, scale});
  }

  void FindWeights() const {
    Multiply(queries_.Count(), keys_.Count(), it_.head_size, Queries(), Keys().Transposed(),
             {weights_, pitch_}, it_.scale);
    float* row = weights_;
    for (int64_t query = queries_.first; query < queries_.end; ++query, row += pitch_) {
      const Range seen = KeysOf(query);
      float* const first = row + (seen.first - keys_.first);
      const float sum = kernels_.exponentiate(first, seen.Count()).sum;
      kernels_.add_scaled(first, 1 / sum, nullptr, false, Padded(seen.Count()), first);
      std::fill(row, first, 0.0F);
      std::fill(first + seen.Count(), row + Padded(keys_.Count()), 0.0F);
    }
  }

  const Kernels& kernels_;
  const SelfAttention& it_;
  int64_t first_row_, head_, key_head_;
  Range queries_, keys_;
  int64_t pitch_;
  float *weights_, *scores_;  // Both are [queries, pitch].
};

}  // namespace

void SelfAttention::Forward(const Team& team, Reals result) const {
  const int64_t blocks = BlockCount(*this);
  team.Split(batch * heads * blocks, kMostQueries * steps, [&](Range part, int /*thread*/) {
    for (int64_t i = part.first; i < part.end; ++i) {
      // Early and late blocks alternate, since causal ones grow.
      const int64_t turn = i % blocks, block = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
      QueryBlock(team.kernels, *this, i / blocks / heads, i / blocks % heads, block)
          .Forward(result);
    }
  });
}

// One thread takes all queries that share their keys, so it alone sums those keys' gradients.
void SelfAttention::Backward(const Team& team, Reals result_gradient, Reals gradient) const {
  const int64_t group = heads / key_heads, size = steps * head_size;
  team.Split(batch * key_heads, steps * steps, [&](Range part, int /*thread*/) {
    thread_local Floats sums;
    sums.Reserve(2 * size);
    for (int64_t i = part.first; i < part.end; ++i) {
      const int64_t sequence = i / key_heads, key_head = i % key_heads;
      std::fill_n(sums.Data(), 2 * size, 0.0F);
      for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
        for (int64_t block = 0; block < BlockCount(*this); ++block) {
          QueryBlock(team.kernels, *this, sequence, head, block)
              .Backward(result_gradient, gradient, sums.Data(), sums.Data() + size);
        }
      }
      for (int64_t row = 0; row < 2 * steps; ++row) {
        const int64_t head = heads + row / steps * key_heads + key_head;
        const int64_t at = (sequence * steps + row % steps) * (heads + 2 * key_heads) + head;
        team.kernels.sum(sums.Data() + row * head_size, {}, head_size, gradient + at * head_size);
      }
    }
  });
}

}  // namespace trainbench::worker
