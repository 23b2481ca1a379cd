// Views of one tensor's memory as an npu tensor and as a backing tensor. Nothing is copied.
#pragma once

#include <ATen/core/Tensor.h>

#include "Backing.h"

namespace npu {

inline bool on_npu(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_privateuseone();
}

// The dispatch key of one kind of tensor (Dense, Sparse, Quantized ...) on one device.
inline c10::DispatchKey key_for(c10::DispatchKey kind, c10::DeviceType device) {
  using Bit = c10::BackendComponent;
  const Bit backend =
      device == kNpu ? Bit::PrivateUse1Bit : device == c10::kCPU ? Bit::CPUBit : Bit::CUDABit;
  return c10::toRuntimePerBackendFunctionalityKey(kind, backend);
}

// The kind of tensor that a call is for. Under torch.compile, `keys` still has every higher key.
inline c10::DispatchKey kind_of(c10::DispatchKeySet keys) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kOthers(
      {Key::Sparse, Key::SparseCsr, Key::Quantized, Key::NestedTensor});
  return ((keys & kOthers) | c10::DispatchKeySet(Key::Dense)).highestFunctionalityKey();
}

// The twin has no autograd history.
at::Tensor to_backing(const at::Tensor& tensor);

// The result takes over the backing storage: resize it only through the npu tensor from now on.
at::Tensor to_npu(const at::Tensor& tensor, c10::DeviceIndex device);

// An npu tensor on `storage` with the dtype and geometry of `like`.
at::Tensor npu_view(c10::Storage storage, const at::Tensor& like);

// A kernel may resize what it writes to: gives `tensor` the memory and geometry of its twin.
// For sparse tensors, see `assign_sparse`.
void follow_twin(const at::Tensor& tensor, const at::Tensor& twin);

} // namespace npu
