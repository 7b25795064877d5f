#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/catalog/fields.h"
#include "common/model/model.h"

namespace trainbench::catalog {

// Returns whether the shape has more than 2^31 values, also where their count would overflow.
bool IsTooLarge(const model::Shape& shape);

// Turns a description's lists of layers into one network's operators. Throws InputError.
class NetworkBuilder {
 public:
  // `prefix` goes before the names of operators. `blocks` holds the description's named lists of
  // layers; it may be null, and else must outlive this. Unless `cut` is 0, it bounds each `times`.
  NetworkBuilder(std::string name, std::string prefix, const Yaml* blocks, int64_t cut);

  // Starts a path at a new input, of tokens unless `vocabulary` is 0.
  void AddInput(const Yaml& where, const model::Shape& shape, int64_t vocabulary = 0,
                bool source = false);
  void AddLayers(const Yaml& layers, const Variables& variables);
  // Makes the end of the path what cross-attention attends to.
  void EndEncoder() { encoder_ = tip_; }
  model::Network Finish(const Yaml& where) &&;

  // The rest serves the kinds of layer (layers.h).

  // Returns the operator at the end of the path.
  const model::Operator& Tip() const { return network_.operators[tip_]; }
  bool TipIsTokens() const { return vocabulary_ > 0 && Tip().inputs.empty(); }
  int64_t Vocabulary() const { return vocabulary_; }

  // Names the next operator after `kind`, and sets the place of errors about it.
  void Begin(const std::string& kind, const Yaml& where);
  // Returns an error that reads "layer NAME needs WHAT, but TIP gives SHAPE; ADVICE".
  InputError Needs(const std::string& what, const std::string& advice) const;
  // Appends the operator that Begin named, reading the tip and then `more_inputs`.
  void Emit(const model::Operation& operation, model::Shape shape,
            const std::vector<int>& more_inputs = {});
  // Gives the operator just emitted its next parameter.
  void AddParameter(const std::string& role, model::Shape shape, model::Distribution distribution,
                    double scale);
  // Gives it the first embedding's weight instead, which must be of `shape`, and returns that.
  model::Parameter& TieToEmbedding(const model::Shape& shape);
  // Whether the first embedding has an `init` of its own, which a tied layer must leave alone.
  bool EmbeddingHasInit() const { return embedding_has_init_.value_or(false); }
  void NoteEmbedding(bool has_init) {
    embedding_has_init_ = embedding_has_init_.value_or(has_init);
  }
  // Throws if a tensor of the operator that Begin named would be too large.
  void CheckSize(const model::Shape& shape) const;
  // Returns the index and shape of the encoder's output.
  std::pair<int, model::Shape> UseEncoder();

 private:
  void AddLayer(const Yaml& layer, const Variables& variables);
  void AddRepeat(const Fields& fields);
  void AddBlock(const Yaml& use, const Variables& variables);
  void AddResidual(const Fields& fields);
  void AddConcat(const Fields& fields);
  // Follows `layers` from operator `start`, and returns where they end.
  int Branch(int start, const Yaml& layers, const Variables& variables);
  InputError Problem(const std::string& cause, const std::string& advice) const;

  model::Network network_;
  std::string prefix_;
  const Yaml* blocks_;
  int64_t cut_;
  int64_t vocabulary_ = 0;
  int tip_ = -1;
  std::optional<int> encoder_;
  bool encoder_used_ = false;
  std::optional<bool> embedding_has_init_;
  std::map<std::string, int> counts_;
  std::string name_;
  std::optional<Yaml> where_;
  size_t depth_ = 0;
  size_t effort_ = 0;
};

// Returns the networks that `objective` needs, from the top level of a description, each checked to
// end in what its loss takes. Throws InputError.
std::vector<model::Network> BuildNetworks(const Fields& top, const model::Data& data,
                                          model::Objective objective, int64_t cut);

}  // namespace trainbench::catalog
