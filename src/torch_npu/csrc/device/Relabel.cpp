#include "Relabel.h"

#include "Allocator.h"

namespace npu {
namespace {

at::Tensor view_like(c10::Storage storage, c10::DispatchKey key, const at::Tensor& like) {
  constexpr c10::DispatchKeySet kLazyMath(
      {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative, c10::DispatchKey::ZeroTensor});
  const auto keys = c10::DispatchKeySet(key) | (like.key_set() & kLazyMath);
  auto view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(
      like.sizes(), like.strides(), like.storage_offset());
  return view;
}

} // namespace

at::Tensor to_backing(const at::Tensor& tensor) {
  auto twin = view_like(backing_storage(tensor.storage()), backing_key(), tensor);
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    twin.unsafeGetTensorImpl()->set_wrapped_number(true);
  }
  return twin;
}

at::Tensor npu_view(c10::Storage storage, const at::Tensor& like) {
  return view_like(std::move(storage), c10::DispatchKey::PrivateUse1, like);
}

at::Tensor to_npu(const at::Tensor& tensor, c10::DeviceIndex device) {
  const c10::Storage& backing = tensor.storage();
  check_capacity(device, backing.nbytes());
  c10::Storage storage(
      c10::Storage::use_byte_size_t(),
      backing.nbytes(),
      label(backing, device, format_for_rank(tensor.dim())),
      allocator(),
      /*resizable=*/true);
  return npu_view(std::move(storage), tensor);
}

void follow_twin(const at::Tensor& tensor, const at::Tensor& twin) {
  const c10::Storage& storage = tensor.storage();
  const c10::Storage& backing = twin.storage();
  if (storage.data() != backing.data() || storage.nbytes() != backing.nbytes()) {
    // No capacity check: the old bytes are gone, so failing would leave dangling views.
    storage.set_data_ptr_noswap(label(backing, tensor.get_device(), format_for_rank(twin.dim())));
    storage.set_nbytes(backing.nbytes());
  }
  if (tensor.sizes() != twin.sizes() || tensor.strides() != twin.strides() ||
      tensor.storage_offset() != twin.storage_offset()) {
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
        twin.sizes(), twin.strides(), twin.storage_offset());
  }
}

} // namespace npu
