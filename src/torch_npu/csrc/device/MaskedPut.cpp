#include "MaskedPut.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/where.h>

namespace npu {

bool put_by_mask(torch::jit::Stack& stack) {
  const auto arguments = torch::jit::last(stack, 5);
  at::Tensor self = arguments[0].toTensor();
  const at::Tensor& value = arguments[2].toTensor();
  if (/*accumulate*/ arguments[3].toBool() || value.dim() != 0 || value.device() != self.device() ||
      value.dtype() != self.dtype() || value.is_alias_of(self) ||
      at::has_internal_overlap(self) == at::MemOverlap::Yes) {
    return false;
  }
  at::Tensor mask;
  int64_t covered = 0; // dimensions of `self`, up to the mask's last
  for (const c10::IValue& index : arguments[1].toListRef()) {
    const bool is_given = index.isTensor() && index.toTensor().defined();
    if (mask.defined()) {
      return false;
    }
    mask = is_given ? index.toTensor() : mask;
    covered += is_given ? mask.dim() : 1;
  }
  if (!mask.defined() || mask.dtype() != at::kBool || mask.device() != self.device() ||
      covered > self.dim() || mask.sizes() != self.sizes().slice(covered - mask.dim(), mask.dim())) {
    return false;
  }
  for (; covered < self.dim(); ++covered) {
    mask = mask.unsqueeze(-1);
  }
  at::where_out(self, mask, value, self);
  torch::jit::drop(stack, 4); // `self` is the result
  return true;
}

} // namespace npu
