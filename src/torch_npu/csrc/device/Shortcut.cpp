#include "Shortcut.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include <unordered_map>
#include <utility>

#include "Backing.h"

namespace npu {
namespace {

// A program whose shapes keep changing starts afresh at this size.
constexpr size_t kMostShortcuts = 1024;

using Shortcut = std::function<void(torch::jit::Stack&)>;

struct Pending {
  const c10::OperatorHandle& op;
  Shortcut shortcut;
};

thread_local std::unordered_map<std::string, Shortcut> shortcuts;
thread_local Pending* pending = nullptr;

template <typename T>
void append_bytes(std::string& key, const T* items, size_t count = 1) {
  key.append(reinterpret_cast<const char*>(&count), sizeof(count));
  key.append(reinterpret_cast<const char*>(items), count * sizeof(T));
}

uintptr_t address_of(const c10::IValue& value) {
  const bool has_data = value.isTensor() && value.toTensor().defined();
  return has_data ? reinterpret_cast<uintptr_t>(value.toTensor().const_data_ptr()) : 0;
}

bool is_pending(const std::string& op) {
  return pending && pending->op.operator_name().name == op;
}

// All that the arguments hold beside data. Empty if one is of a kind that is not described here.
std::string signature_of(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  std::string key = op.operator_name().name + '.' + op.operator_name().overload_name + '(';
  for (const c10::IValue& value : torch::jit::last(stack, op.schema().arguments().size())) {
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().has_storage()) {
      const at::Tensor& tensor = value.toTensor();
      key.append({'t', static_cast<char>(tensor.scalar_type())});
      append_bytes(key, tensor.sizes().data(), tensor.dim());
      append_bytes(key, tensor.strides().data(), tensor.dim());
      if (tensor.is_cuda()) { // Triton compiles a kernel for each GPU, and for aligned addresses
        key.append({'g', static_cast<char>(tensor.get_device()), address_of(value) % 16 == 0});
      }
    } else if (value.isBool()) {
      key += value.toBool() ? 'y' : 'x';
    } else if (value.isIntList()) {
      const at::DimVector numbers = value.toDimVector();
      append_bytes(key += 'l', numbers.data(), numbers.size());
    } else if (value.isInt()) {
      const int64_t number = value.toInt();
      append_bytes(key += 'i', &number);
    } else if (value.isDouble()) {
      const double number = value.toDouble();
      append_bytes(key += 'd', &number);
    } else if (value.isString()) {
      append_bytes(key += 's', value.toStringRef().data(), value.toStringRef().size());
    } else if (value.isNone()) {
      key += 'n';
    } else {
      return {};
    }
  }
  return key;
}

} // namespace

void run_by_shortcut(
    const c10::OperatorHandle& op,
    torch::jit::Stack& stack,
    c10::function_ref<void()> usual) {
  const std::string key = signature_of(op, stack);
  if (const auto found = shortcuts.find(key); found != shortcuts.end()) {
    return found->second(stack);
  }
  Pending call{op, {}};
  const auto restore =
      c10::make_scope_exit([outer = std::exchange(pending, &call)] { pending = outer; });
  usual();
  if (call.shortcut && !key.empty()) {
    if (shortcuts.size() >= kMostShortcuts) {
      shortcuts.clear();
    }
    shortcuts.emplace(key, std::move(call.shortcut));
  }
}

void add_shortcut(const std::string& op, const std::string& kernel, std::vector<size_t> places) {
  if (!is_pending(op)) {
    return;
  }
  // The kernel's library may not have been loaded yet.
  pending->shortcut = [kernel, places, count = pending->op.schema().arguments().size(),
                       found = std::optional<c10::OperatorHandle>()](auto& stack) mutable {
    if (!found) {
      found = c10::Dispatcher::singleton().findSchemaOrThrow(kernel.c_str(), "");
    }
    const size_t first = stack.size() - count;
    for (const size_t place : places) {
      stack.push_back(c10::IValue(stack[first + place]));
    }
    stack.erase(stack.begin() + first, stack.begin() + first + count);
    found->callBoxed(stack);
  };
}

void add_launch_shortcut(const std::string& op, std::vector<Result> results, Launch launch) {
  if (!is_pending(op)) {
    return;
  }
  const size_t count = pending->op.schema().arguments().size();
  pending->shortcut = [count, results, launch](torch::jit::Stack& stack) {
    const size_t first = stack.size() - count;
    const at::TensorOptions on_gpu(backing_device(BackingScope::device()));
    for (const Result& result : results) {
      const auto* fresh = std::get_if<1>(&result);
      stack.push_back(
          fresh ? at::empty(fresh->first, on_gpu.dtype(fresh->second))
                : stack[first + std::get<0>(result)].toTensor());
    }
    c10::SmallVector<uintptr_t, 16> addresses;
    std::transform(stack.begin() + first, stack.end(), std::back_inserter(addresses), address_of);
    launch(addresses);
    stack.erase(stack.begin() + first, stack.begin() + first + count);
  };
}

void forget_shortcuts() {
  shortcuts.clear();
}

} // namespace npu
