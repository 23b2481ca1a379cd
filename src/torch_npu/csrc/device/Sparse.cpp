#include "Sparse.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>

namespace npu {
namespace {

template <typename Impl>
Impl& impl_of(const at::Tensor& tensor) {
  return *static_cast<Impl*>(tensor.unsafeGetTensorImpl());
}

} // namespace

at::Tensor relabel_sparse(const at::Tensor& sparse, c10::Device device, RelabelPart relabel) {
  const c10::DeviceGuard guard(device); // a new sparse tensor is on the current device
  const c10::DispatchKeySet keys(
      c10::computeDispatchKey(sparse.scalar_type(), sparse.layout(), device));
  const at::Tensor result = sparse.is_sparse()
      ? at::detail::make_tensor<at::SparseTensorImpl>(keys, sparse.dtype())
      : at::detail::make_tensor<at::SparseCsrTensorImpl>(
            keys, device, sparse.layout(), sparse.dtype());
  assign_sparse(result, sparse, relabel);
  return result;
}

void assign_sparse(const at::Tensor& target, const at::Tensor& source, RelabelPart relabel) {
  if (source.is_sparse()) {
    const auto& from = impl_of<at::SparseTensorImpl>(source);
    auto& to = impl_of<at::SparseTensorImpl>(target);
    to.raw_resize_(from.sparse_dim(), from.dense_dim(), source.sizes());
    to.set_indices_and_values_unsafe(relabel(from.indices()), relabel(from.values()));
    to.set_coalesced(from.coalesced());
  } else {
    const auto& from = impl_of<at::SparseCsrTensorImpl>(source);
    impl_of<at::SparseCsrTensorImpl>(target).set_member_tensors(
        relabel(from.compressed_indices()), relabel(from.plain_indices()), relabel(from.values()),
        source.sizes());
  }
}

} // namespace npu
