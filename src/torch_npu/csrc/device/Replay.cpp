#include "Replay.h"

#include <ATen/EmptyTensor.h>

#include "Relabel.h"

namespace npu::replay {
namespace {

void collect_tensors(const c10::IValue& value, c10::SmallVectorImpl<at::Tensor>& tensors) {
  if (value.isTensor() && value.toTensor().defined()) {
    tensors.push_back(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) {
      collect_tensors(item, tensors);
    }
  }
}

} // namespace

at::Tensor Memory::resolve(const View& view) const {
  const auto found = kept.find(view.slot);
  const at::Tensor& base = found != kept.end() ? found->second : temporaries.at(view.slot);
  if (base.is_quantized()) {
    return base.as_strided(view.sizes, view.strides, view.offset);
  }
  const size_t needed = at::detail::computeStorageNbytes(
      view.sizes, view.strides, c10::elementSize(view.dtype), view.offset);
  TORCH_CHECK(
      needed <= base.storage().nbytes(), "An NPUGraph uses ", needed,
      " bytes of a storage that has since been resized to ", base.storage().nbytes());
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(base.storage()),
      c10::DispatchKeySet(key_for(c10::DispatchKey::Dense, base.device().type())),
      c10::scalarTypeToTypeMeta(view.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(view.sizes, view.strides, view.offset);
  tensor._set_conj(view.is_conj);
  tensor._set_neg(view.is_neg);
  return tensor;
}

void Step::run(Memory& memory, c10::function_ref<void(const c10::IValue&)> wait_for) const {
  torch::jit::Stack stack;
  stack.reserve(arguments.size());
  for (const auto& [value, views] : arguments) {
    if (views.empty()) {
      stack.push_back(value);
    } else if (value.isList()) {
      c10::impl::GenericList items = value.toList().copy();
      for (const auto& [place, view] : views) {
        items.set(place, memory.resolve(view));
      }
      stack.emplace_back(std::move(items));
    } else {
      stack.emplace_back(memory.resolve(views.front().second));
    }
  }
  op.callBoxed(stack);
  if (!stack.empty() && stack.back().isObject()) {
    wait_for(stack.back());
  }

  c10::SmallVector<at::Tensor, 4> results;
  for (const c10::IValue& result : stack) {
    collect_tensors(result, results);
  }
  for (const auto& [place, view] : new_results) {
    TORCH_CHECK(place < results.size(), op.operator_name(), " gave fewer results than in the capture");
    if (memory.kept.contains(view.slot)) {
      memory.resolve(view).copy_(results[place]);
    } else {
      memory.temporaries.insert_or_assign(view.slot, results[place]);
    }
  }
  for (const Slot slot : last_uses) {
    memory.temporaries.erase(slot);
  }
}

} // namespace npu::replay
