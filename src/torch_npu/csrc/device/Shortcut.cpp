#include "Shortcut.h"

#include <c10/util/ScopeExit.h>

#include <unordered_map>
#include <utility>

namespace npu {
namespace {

// A program whose shapes keep changing starts afresh at this size.
constexpr size_t kMostShortcuts = 1024;

struct Pending {
  const c10::OperatorHandle& op;
  std::string kernel;
};

thread_local std::unordered_map<std::string, c10::OperatorHandle> shortcuts;
thread_local Pending* pending = nullptr;

template <typename T>
void append_bytes(std::string& key, const T* items, size_t count = 1) {
  key.append(reinterpret_cast<const char*>(&count), sizeof(count));
  key.append(reinterpret_cast<const char*>(items), count * sizeof(T));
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
    return found->second.callBoxed(stack);
  }
  Pending call{op, {}};
  const auto restore =
      c10::make_scope_exit([outer = std::exchange(pending, &call)] { pending = outer; });
  usual();
  if (!call.kernel.empty() && !key.empty()) {
    if (shortcuts.size() >= kMostShortcuts) {
      shortcuts.clear();
    }
    shortcuts.emplace(key, c10::Dispatcher::singleton().findSchemaOrThrow(call.kernel.c_str(), ""));
  }
}

void add_shortcut(const std::string& op, const std::string& kernel) {
  if (pending && pending->op.operator_name().name == op) {
    pending->kernel = kernel;
  }
}

void forget_shortcuts() {
  shortcuts.clear();
}

} // namespace npu
