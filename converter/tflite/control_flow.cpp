// IF, WHILE and resource variables. A resource is known at import, so no graph carries one.
#include "converter/tflite/node.h"
#include "converter/tflite/variables.h"

namespace skiff::tflite {
namespace {

using Touched = std::map<VariableKey, const fb::Tensor*>;

bool is_resource(const fb::Tensor& stored) { return stored.type() == fb::TensorType::RESOURCE; }

VariableKey key_of(Scope& scope, int32_t index) {
  require(is_resource(scope.stored(index)), "its variable is not a resource");
  const auto found = scope.handles().find(index);
  require_supported(found != scope.handles().end(), "its resource is not a variable");
  return found->second;
}

// What a node passes to a subgraph, or gets back: a tensor or a variable.
struct Operand {
  TensorId tensor = kAbsent;
  std::optional<VariableKey> variable;
};

std::vector<Operand> operands_of(const TfliteNode& node, size_t first) {
  std::vector<Operand> operands;
  for (size_t index = first; index < node.input_count(); ++index) {
    if (is_resource(node.stored_input(index))) {
      operands.push_back({kAbsent, key_of(node.scope(), node.input_index(index))});
    } else {
      operands.push_back({node.input(index), {}});
    }
  }
  return operands;
}

std::vector<TensorId> tensors_of(const std::vector<Operand>& operands) {
  std::vector<TensorId> tensors;
  for (const Operand& operand : operands) {
    if (!operand.variable) tensors.push_back(operand.tensor);
  }
  return tensors;
}

// Writes the scope's subgraph. Its inputs read the raw elements of the given tensors.
std::vector<Operand> call(Scope& scope, const std::vector<Operand>& arguments) {
  const fb::SubGraph& source = scope.source();
  require(size_of(source.inputs()) == arguments.size(), "it passes ", arguments.size(),
          " inputs, but its subgraph takes ", size_of(source.inputs()));
  for (flatbuffers::uoffset_t i = 0; i < arguments.size(); ++i) {
    const int32_t index = source.inputs()->Get(i);
    if (arguments[i].variable) {
      scope.handles()[index] = *arguments[i].variable;
      continue;
    }
    const TensorId input = scope.tensor(index);
    scope.builder().op_into({input}, "Cast", {arguments[i].tensor},
                            {{"to", scope.builder()[input].type}});
  }
  scope.import_operators();
  std::vector<Operand> results;
  for (flatbuffers::uoffset_t i = 0; i < size_of(source.outputs()); ++i) {
    const int32_t index = source.outputs()->Get(i);
    scope.file().spend(sizeof(Tensor));
    require_supported(!is_complex(scope.stored(index)), "complex tensors cannot leave a subgraph");
    results.push_back(is_resource(scope.stored(index)) ? Operand{kAbsent, key_of(scope, index)}
                                                       : Operand{scope.tensor(index), {}});
  }
  return results;
}

// A subgraph as a graph of its own, with an input for each of the tensors that it is passed.
class Body {
 public:
  Body(const TfliteNode& node, int32_t subgraph, std::vector<Operand> arguments)
      : builder_(*graph_, node.scope().file()),
        scope_(node.scope().file(), builder_, subgraph, &node.scope()) {
    builder_.begin_node(node.name());
    scope_.file().spend(arguments.size(), sizeof(Tensor));
    for (Operand& argument : arguments) {
      if (!argument.variable) graph_->inputs.push_back(argument.tensor = builder_.tensor());
    }
    results_ = call(scope_, arguments);
    graph_->outputs = tensors_of(results_);
  }

  const std::shared_ptr<Graph>& graph() const { return graph_; }
  Scope& scope() { return scope_; }
  const std::vector<Operand>& results() const { return results_; }

  void list_variables(Touched& touched) {
    for (const auto& [key, use] : scope_.variables().uses) touched.emplace(key, use.model);
  }

  void pass_variables(const Touched& touched) {
    for (const auto& [key, model] : touched) {
      scope_.file().spend(2 * sizeof(Tensor));
      graph_->outputs.push_back(read_variable(scope_, key, *model));
      const TensorId first = scope_.variables().uses.at(key).first;
      graph_->inputs.push_back(first != kAbsent ? first : builder_.tensor());
    }
  }

 private:
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  CheckingBuilder builder_;
  Scope scope_;
  std::vector<Operand> results_;
};

// Writes the node, with the variables after its other inputs and outputs.
void emit_with_variables(TfliteNode& node, std::string_view op, std::vector<TensorId> inputs,
                         const std::vector<Operand>& results, const Touched& touched,
                         Attributes attributes) {
  require(results.size() == node.output_count(), "it has ", node.output_count(),
          " outputs, but its subgraph gives ", results.size());
  std::vector<TensorId> outputs;
  for (size_t index = 0; index < results.size(); ++index) {
    if (results[index].variable) {
      node.scope().handles()[node.output_index(index)] = *results[index].variable;
    } else {
      outputs.push_back(node.output(index));
    }
  }
  for (const auto& [key, model] : touched) {
    inputs.push_back(read_variable(node.scope(), key, *model));
    outputs.push_back(node.graph().tensor());
    assign_variable(node.scope(), key, *model, outputs.back());
  }
  node.graph().begin_node(node.name());
  node.graph().op_into(std::move(outputs), op, std::move(inputs), std::move(attributes));
}

void require_same_variables(const std::vector<Operand>& a, const std::vector<Operand>& b) {
  require(a.size() == b.size(), "its subgraphs pass ", a.size(), " and ", b.size(), " values");
  for (size_t index = 0; index < a.size(); ++index) {
    require_supported(a[index].variable == b[index].variable, "which variable value ", index,
                      " stands for is known only in a run");
  }
}

void branch(TfliteNode& node) {
  const auto& options = node.options<fb::IfOptions>();
  const std::vector<Operand> arguments = operands_of(node, 1);
  Body taken(node, options.then_subgraph_index(), arguments);
  Body other(node, options.else_subgraph_index(), arguments);
  require_same_variables(taken.results(), other.results());
  Touched touched;
  for (Body* body : {&taken, &other}) body->list_variables(touched);
  for (Body* body : {&taken, &other}) body->pass_variables(touched);
  std::vector<TensorId> inputs = tensors_of(arguments);
  inputs.insert(inputs.begin(), node.input(0));
  emit_with_variables(node, "If", std::move(inputs), taken.results(), touched,
                      {{"then_branch", taken.graph()}, {"else_branch", other.graph()}});
}

TensorId evaluate_condition(Scope& outer, int32_t subgraph, const std::vector<Operand>& values) {
  Scope scope(outer.file(), outer.builder(), subgraph, &outer);
  const std::vector<TensorId> results = tensors_of(call(scope, values));
  require(results.size() == 1, "its condition gives ", results.size(), " values");
  return results[0];
}

// The condition is evaluated before the loop, and again at the end of its body.
void loop(TfliteNode& node) {
  const auto& options = node.options<fb::WhileOptions>();
  const std::vector<Operand> values = operands_of(node, 0);
  const TensorId enters = evaluate_condition(node.scope(), options.cond_subgraph_index(), values);
  Body body(node, options.body_subgraph_index(), values);
  require_same_variables(values, body.results());
  const TensorId repeats =
      evaluate_condition(body.scope(), options.cond_subgraph_index(), body.results());
  Touched touched;
  body.list_variables(touched);
  body.pass_variables(touched);
  Graph& graph = *body.graph();
  const size_t carried = graph.inputs.size();
  GraphBuilder& builder = body.scope().builder();
  graph.inputs.insert(graph.inputs.begin(), {builder.tensor(), builder.tensor()});
  graph.outputs.insert(graph.outputs.begin(), repeats);
  std::vector<TensorId> inputs = tensors_of(values);
  inputs.insert(inputs.begin(), {node.graph().integer(INT64_MAX), enters});
  emit_with_variables(node, "Loop", std::move(inputs), body.results(), touched,
                      {{"body", body.graph()}, {"carried", carried}});
}

void call_once(TfliteNode& node) { initialize_variables(node.scope()); }

void variable_handle(TfliteNode& node) {
  const auto& options = node.options<fb::VarHandleOptions>();
  node.scope().file().spend(view_of(options.container()).size() +
                            view_of(options.shared_name()).size());
  node.scope().handles()[node.output_index()] =
      variable_key(view_of(options.container()), view_of(options.shared_name()));
}

void read(TfliteNode& node) {
  node.emit_cast(
      read_variable(node.scope(), key_of(node.scope(), node.input_index(0)), node.stored_output()));
}

void assign(TfliteNode& node) {
  assign_variable(node.scope(), key_of(node.scope(), node.input_index(0)), node.stored_input(1),
                  node.input(1));
}

constexpr Handler kHandlers[] = {
    {"ASSIGN_VARIABLE", assign}, {"CALL_ONCE", call_once},        {"IF", branch},
    {"READ_VARIABLE", read},     {"VAR_HANDLE", variable_handle}, {"WHILE", loop},
};

}  // namespace

std::span<const Handler> control_flow_handlers() { return kHandlers; }

}  // namespace skiff::tflite
