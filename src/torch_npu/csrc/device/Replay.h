// Runs the operators that an NPUGraph has captured. `npu/_tape.py` records them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <unordered_map>
#include <vector>

namespace npu::replay {

using Slot = uintptr_t; // names a storage

// A tensor of a capture: where it lies in a storage, without keeping that alive.
struct View {
  Slot slot;
  at::ScalarType dtype;
  std::vector<int64_t> sizes, strides;
  int64_t offset;
  bool is_conj, is_neg;
};

// A tensor on each storage of one replay.
struct Memory {
  std::unordered_map<Slot, at::Tensor> kept; // those that the program can reach
  std::unordered_map<Slot, at::Tensor> temporaries;

  at::Tensor resolve(const View& view) const;
};

// Views, each with its place among a list's items or among a call's results.
using PlacedViews = std::vector<std::pair<size_t, View>>;

struct Step {
  struct Argument {
    c10::IValue value;
    PlacedViews views; // these replace the value, or some of its items
  };

  c10::OperatorHandle op;
  std::vector<Argument> arguments;
  PlacedViews new_results; // the tensors among its results that had new memory
  std::vector<Slot> last_uses; // the storages that no later step needs

  // `wait_for` gets the handle that a collective returns.
  void run(Memory& memory, c10::function_ref<void(const c10::IValue&)> wait_for) const;
};

} // namespace npu::replay
