// A decoder cut before each of its matrix products, so that it can run a layer at a time.
//
// All sequences pass one stage before any enters the next. So only one stage's weights are packed
// and only its inputs' moments are held, however deep the model is; and a run with one matrix
// rounded can start from the float run's values at that matrix.
#pragma once

#include <map>

#include "converter/quantize/blocks.h"
#include "converter/quantize/matrices.h"
#include "converter/quantize/samples.h"

namespace skiff {

// What one sequence holds between two stages. Copies share the elements.
using LiveValues = std::map<TensorId, OwnedTensor>;

// A graph of its own. The other ids are those of LiveValues.
struct ModelStage {
  struct Use {
    size_t matrix;
    TensorId weights;  // in `graph`
    TensorId input;    // of a product; kAbsent for a table
  };

  Graph graph;
  std::vector<Use> uses;
  std::vector<TensorId> inputs, outputs;
  std::vector<TensorId> last_read;  // those that no later stage needs
};

struct StagedModel {
  std::vector<ModelStage> stages;
  TensorId input = kAbsent, output = kAbsent;
};

// One input varies, and one output counts. The other inputs, and all shapes, are as in `example`.
StagedModel cut_into_stages(Graph graph, std::span<const Matrix> matrices,
                            const std::vector<OwnedTensor>& example, size_t input, size_t output,
                            const Options& options);

class StageRunner {
 public:
  StageRunner(const ModelStage& stage, const Options& options);

  // Before the first run: has it use these weights for a matrix.
  void replace(TensorId weights, const BlockMatrix& rounded);
  void run(LiveValues& values);

 private:
  const ModelStage& stage_;
  const Options& options_;
  Graph graph_;
  std::unique_ptr<Session> session_;
};

}  // namespace skiff
