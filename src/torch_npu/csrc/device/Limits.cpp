#include "Limits.h"

#include <torch/library.h>

#include <algorithm>
#include <atomic>

#include "Relabel.h"

namespace npu {
namespace {

constexpr int64_t kMaxRank = 8;

std::atomic<const Judge*> active_judge{nullptr};
std::atomic<uint64_t> unusual_dtypes{0};

uint64_t dtype_bit(at::ScalarType dtype) {
  return uint64_t{1} << static_cast<int>(dtype);
}

bool is_unusual(const c10::IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    return on_npu(tensor) &&
        (tensor.dim() > kMaxRank || (dtype_bit(tensor.scalar_type()) & unusual_dtypes.load()));
  }
  return value.isTensorList() && std::ranges::any_of(value.toListRef(), is_unusual);
}

bool asks_for_channels_last(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  if (op.schema().arguments().back().name() != "memory_format" || arguments.back().isNone()) {
    return false;
  }
  const auto format = arguments.back().toMemoryFormat();
  // PyTorch's own composites ask for the format that a tensor already leans to.
  return format != at::MemoryFormat::Contiguous && format != at::MemoryFormat::Preserve &&
      format != arguments.front().toTensor().suggest_memory_format();
}

// Composite operators fall apart before they reach forwarding, so they are screened on their own.
void screen_composite(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (const Judge* judge = active_judge.load()) {
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    const bool casts_to_double = op.operator_name().overload_name == "dtype" &&
        arguments[1].toScalarType() == at::kDouble &&
        arguments[0].toTensor().scalar_type() != at::kDouble;
    const bool repeats = op.operator_name().name == "aten::repeat_interleave";
    if ((casts_to_double || (repeats && is_unusual(arguments[0])) ||
         asks_for_channels_last(op, arguments)) &&
        (*judge)(op, arguments) && casts_to_double) {
      torch::jit::peek(*stack, 1, arguments.size()) = at::kFloat;
    }
  }
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

void register_composites(c10::DispatchKey key) {
  auto* aten = new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
  for (const char* name :
       {"contiguous", "to.dtype", "to.dtype_layout", "to.device", "repeat_interleave.self_int",
        "repeat_interleave.self_Tensor"}) {
    aten->impl(name, torch::CppFunction::makeFromBoxedFunction<&screen_composite>());
  }
}

} // namespace

void set_judge(const Judge* judge, const std::vector<at::ScalarType>& dtypes) {
  [[maybe_unused]] static const bool registered = [] {
    register_composites(c10::DispatchKey::AutogradPrivateUse1);
    register_composites(c10::DispatchKey::PrivateUse1); // for inference mode
    return true;
  }();
  uint64_t mask = 0;
  for (const at::ScalarType dtype : dtypes) {
    mask |= dtype_bit(dtype);
  }
  unusual_dtypes = mask;
  active_judge = judge;
}

void screen(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const Judge* judge = active_judge.load();
  if (judge && std::ranges::any_of(arguments, is_unusual)) {
    (*judge)(op, arguments);
  }
}

} // namespace npu
