#include "SmallOperands.h"

#include <ATen/EmptyTensor.h>

#include <functional>

#include "Allocator.h"
#include "Policy.h"
#include "Relabel.h"

namespace npu {
namespace {

using at::Tensor;

// Beyond this, the CPU kernel's wider vectors repay its set-up.
constexpr int64_t kMostSmallElements = 4096;

bool is_small(const Tensor& tensor) {
  return on_npu(tensor) && tensor.layout() == at::kStrided && !tensor.is_nested() &&
      (tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kBFloat16) &&
      0 < tensor.numel() && tensor.numel() <= kMostSmallElements && tensor.is_contiguous() &&
      !tensor.is_neg() && !tensor._is_zerotensor() && tensor.get_device() == current_device() &&
      (tensor.storage_offset() + tensor.numel()) * tensor.itemsize() <= tensor.storage().nbytes();
}

template <typename Function>
void with_element_type(const Tensor& tensor, const Function& function) {
  tensor.scalar_type() == at::kFloat ? function(float()) : function(at::BFloat16());
}

// Whether broadcasting `part` to the shape of `whole` only repeats all of it.
bool repeats_within(const Tensor& part, const Tensor& whole) {
  at::IntArrayRef sizes = part.sizes();
  while (!sizes.empty() && sizes.front() == 1) {
    sizes = sizes.slice(1);
  }
  return part.dim() <= whole.dim() && sizes == whole.sizes().slice(whole.dim() - sizes.size());
}

template <typename Operation, typename T>
void combine(const T* a, int64_t a_size, const T* b, int64_t b_size, T* __restrict result) {
  const int64_t size = std::max(a_size, b_size), period = std::min(a_size, b_size);
  const auto run = [&](int64_t first, int64_t count, auto left, auto right) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      result[first + i] = Operation()(left(i), right(i));
    }
  };
  const auto from = [](const T* data) { return [data](int64_t i) -> float { return data[i]; }; };
  if (b_size == 1) {
    return run(0, size, from(a), [value = static_cast<float>(*b)](int64_t) { return value; });
  }
  for (int64_t first = 0; first < size; first += period) {
    run(first, period, from(a + first % a_size), from(b + first % b_size));
  }
}

template <typename Operation, bool kTakesAlpha>
bool run_binary(torch::jit::Stack& stack) {
  const auto arguments = torch::jit::last(stack, 2 + kTakesAlpha);
  const Tensor &a = arguments[0].toTensor(), &b = arguments[1].toTensor();
  if (!is_small(a) || !b.defined() ||
      (kTakesAlpha && !(arguments[2].isInt() && arguments[2].toInt() == 1))) {
    return false;
  }
  // Beside half precision, PyTorch's kernels differ in whether they round a Python number first.
  const bool takes_number = b.unsafeGetTensorImpl()->is_wrapped_number() && b.is_cpu() &&
      b.scalar_type() == at::kDouble && a.scalar_type() == at::kFloat;
  if (!takes_number && !(is_small(b) && b.dtype() == a.dtype())) {
    return false;
  }
  const Tensor* whole = repeats_within(b, a) ? &a : repeats_within(a, b) ? &b : nullptr;
  if (!whole) {
    return false;
  }
  Tensor result = at::detail::empty_generic(
      whole->sizes(), allocator(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
      a.scalar_type(), std::nullopt);
  find_allocation(result.storage().data_ptr())->format = format_for_rank(result.dim());
  with_element_type(a, [&]<typename T>(T) {
    const T number = takes_number ? *static_cast<const double*>(b.const_data_ptr()) : 0;
    combine<Operation>(
        static_cast<const T*>(a.const_data_ptr()), a.numel(),
        takes_number ? &number : static_cast<const T*>(b.const_data_ptr()), b.numel(),
        static_cast<T*>(result.mutable_data_ptr()));
  });
  torch::jit::drop(stack, arguments.size());
  stack.emplace_back(std::move(result));
  return true;
}

bool run_copy(torch::jit::Stack& stack) {
  const Tensor &target = stack.end()[-3].toTensor(), &source = stack.end()[-2].toTensor();
  if (!is_small(target) || !is_small(source) || target.sizes() != source.sizes() ||
      target.dtype() == source.dtype()) {
    return false;
  }
  const auto* first = static_cast<const char*>(source.const_data_ptr());
  auto* place = static_cast<char*>(target.mutable_data_ptr());
  if (first < place + target.nbytes() && place < first + source.nbytes()) {
    return false;
  }
  const auto convert = [size = target.numel()](const auto* from, auto* __restrict to) {
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) {
      to[i] = static_cast<float>(from[i]);
    }
  };
  target.scalar_type() == at::kFloat
      ? convert(reinterpret_cast<const at::BFloat16*>(first), reinterpret_cast<float*>(place))
      : convert(reinterpret_cast<const float*>(first), reinterpret_cast<at::BFloat16*>(place));
  torch::jit::drop(stack, 2);
  return true;
}

} // namespace

SmallKernel small_kernel_for(const c10::OperatorName& name) {
  static const std::unordered_map<std::string, SmallKernel> kernels{
      {"aten::add", &run_binary<std::plus<float>, true>},
      {"aten::sub", &run_binary<std::minus<float>, true>},
      {"aten::mul", &run_binary<std::multiplies<float>, false>},
      {"aten::div", &run_binary<std::divides<float>, false>},
      {"aten::copy_", &run_copy},
  };
  return has_trait(name, "small_operands") ? kernels.at(name.name) : nullptr;
}

} // namespace npu
