#include "Tuned.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <torch/library.h>

#include <atomic>
#include <shared_mutex>
#include <unordered_map>

#include "Backing.h"
#include "HalfPrecision.h"

// at::set_num_threads rebuilds thread pools and drops oneDNN's cache, which is too slow for one
// call. These affect only the calling thread. They are null where torch was built without them.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void omp_set_num_threads(int);
[[gnu::weak, gnu::visibility("default")]] int MKL_Set_Num_Threads_Local(int);
}

namespace npu {
namespace {

struct Choice {
  c10::OperatorHandle kernel; // the operator itself, or another with the same arguments
  std::optional<HalfRoute> in_float;
  int threads;
};

struct Choices {
  std::unordered_map<std::string, std::optional<Choice>> by_call;
  bool tunes_new_calls = false;
};

std::atomic<bool> anything_tuned{false};
std::shared_mutex choices_mutex;
auto& choices = *new std::unordered_map<c10::OperatorName, Choices>;

class ThreadLimit {
 public:
  explicit ThreadLimit(int threads) : usual_(at::get_num_threads()) {
    limited_ = threads < usual_ && omp_set_num_threads;
    if (limited_) {
      omp_set_num_threads(threads);
      usual_in_mkl_ = MKL_Set_Num_Threads_Local ? MKL_Set_Num_Threads_Local(threads) : 0;
    }
  }
  ~ThreadLimit() {
    if (limited_) {
      omp_set_num_threads(usual_);
      if (MKL_Set_Num_Threads_Local) {
        MKL_Set_Num_Threads_Local(usual_in_mkl_);
      }
    }
  }

 private:
  const int usual_;
  int usual_in_mkl_ = 0;
  bool limited_;
};

template <typename List>
void append_list(std::string& text, const List& items) {
  text += '[';
  for (size_t i = 0; i < items.size(); ++i) {
    text += i ? "," : "";
    text += std::to_string(static_cast<int64_t>(items[i]));
  }
  text += ']';
}

// The same JSON as `Call.key` in _tuning/calls.py. Real numbers never change the best kernel.
std::string key_of(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  const auto& schema = op.schema().arguments();
  const auto arguments = torch::jit::last(stack, schema.size());
  std::string key = "[\"" + op.schema().name() + "\"," + std::to_string(at::get_num_threads());
  for (size_t i = 0; i < schema.size(); ++i) {
    const c10::IValue& value = arguments[i];
    key += ',';
    if (value.isTensor() && value.toTensor().defined()) {
      const at::Tensor& tensor = value.toTensor();
      key.append("[\"").append(c10::toString(tensor.scalar_type())).append("\",");
      append_list(key, tensor.sizes());
      key += ',';
      append_list(key, tensor.strides());
      key += ']';
    } else if (value.isIntList()) {
      append_list(key, value.toDimVector());
    } else if (value.isBoolList()) {
      append_list(key, value.toBoolList().vec());
    } else if (schema[i].type()->kind() == c10::NumberType::Kind) {
      key += "null";
    } else if (value.isInt() || value.isBool()) {
      key += std::to_string(value.isInt() ? value.toInt() : value.toBool());
    } else {
      key += "null";
    }
  }
  return key + ']';
}

c10::OperatorHandle find_operator(const std::string& name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "");
}

std::optional<Choice> choice_for(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  std::shared_lock lock(choices_mutex);
  const auto known = choices.find(op.operator_name());
  if (known == choices.end()) {
    return std::nullopt;
  }
  const std::string key = key_of(op, stack);
  if (const auto found = known->second.by_call.find(key); found != known->second.by_call.end()) {
    return found->second;
  }
  if (known->second.tunes_new_calls) {
    lock.unlock();
    torch::jit::Stack arguments{key};
    find_operator("npu_tuning::tune").callBoxed(arguments); // for the next time
  }
  return std::nullopt;
}

template <typename Function>
void edit_choices(const std::string& op, Function&& edit) {
  const std::unique_lock lock(choices_mutex);
  edit(choices[{op, ""}]);
  anything_tuned = true;
}

void choose(std::string op, std::string key, std::string kernel, bool in_float, int64_t threads) {
  const Choice choice{
      find_operator(kernel),
      in_float ? std::optional(HalfRoute({op, ""})) : std::nullopt,
      static_cast<int>(threads)};
  edit_choices(op, [&](Choices& known) { known.by_call.insert_or_assign(key, choice); });
}

void choose_default(std::string op, std::string key) {
  edit_choices(op, [&](Choices& known) { known.by_call.insert_or_assign(key, std::nullopt); });
}

void tune_new_calls(std::string op, bool enabled) {
  edit_choices(op, [&](Choices& known) { known.tunes_new_calls = enabled; });
}

void forget_choices() {
  const std::unique_lock lock(choices_mutex);
  choices.clear();
  anything_tuned = false;
}

} // namespace

bool run_tuned(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  // Choices come from timings, so two machines may round differently.
  if (!anything_tuned.load(std::memory_order_relaxed) ||
      at::globalContext().deterministicAlgorithms()) {
    return false;
  }
  const std::optional<Choice> choice = choice_for(op, stack);
  if (!choice) {
    return false;
  }
  const ThreadLimit limit(choice->threads);
  if (!choice->in_float || !choice->in_float->always_run_in_float(choice->kernel, stack)) {
    choice->kernel.redispatchBoxed(c10::DispatchKeySet(backing_key()), &stack);
  }
  return true;
}

TORCH_LIBRARY_FRAGMENT(npu_tuning, library) {
  library.def("choose", choose);
  library.def("choose_default", choose_default);
  library.def("tune_new_calls", tune_new_calls);
  library.def("forget_choices", forget_choices);
}

} // namespace npu
