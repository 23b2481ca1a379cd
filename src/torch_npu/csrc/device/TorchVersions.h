// All that differs between the versions of PyTorch's C++ that we support. Python's differences are
// in _runtime/torch_versions.py.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Stream.h>
#include <torch/csrc/api/include/torch/version.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <array>
#include <limits>
#include <tuple>

#define NPU_TORCH_SINCE(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

// A c10d backend can be split, and asked for its options, a new timeout or a wait on a stream.
#define NPU_C10D_SPLITS NPU_TORCH_SINCE(9)

#if NPU_TORCH_SINCE(9)
#include <torch/csrc/jit/serialization/pickler_helper.h>
#else
// An operator shows its dispatch table to this template only.
template <>
class c10::TypedOperatorHandle<c10::KernelFunction> {
 public:
  static KernelFunction kernel_for(const OperatorHandle& op, DispatchKey key) {
    return op.operatorDef_->op.lookup(DispatchKeySet(key));
  }
};
#endif

namespace npu::compat {

#if NPU_TORCH_SINCE(9)
using at::getHostAllocator;
using at::HostAllocator;
using at::setHostAllocator;
using c10::DeviceAllocator;
using c10::getDeviceAllocator;
using c10::MempoolId_t;
using c10::CachingAllocator::format_size;
#else
// There is no interface for a device's allocators, so only our own can be reached, and no GPU's.
using c10::CachingDeviceAllocator::format_size;
using MempoolId_t = std::pair<uint64_t, uint64_t>;

struct DeviceAllocator : c10::Allocator {
  virtual bool initialized() = 0;
  virtual void emptyCache(MempoolId_t pool = {}) = 0;
  virtual void recordStream(const c10::DataPtr&, c10::Stream) = 0;
  virtual c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) = 0;
  virtual void resetAccumulatedStats(c10::DeviceIndex) = 0;
  virtual void resetPeakStats(c10::DeviceIndex) = 0;
};

inline DeviceAllocator* getDeviceAllocator(c10::DeviceType type) {
  return &dynamic_cast<DeviceAllocator&>(*c10::GetAllocator(type));
}

struct HostAllocator : c10::Allocator {
  virtual bool record_event(void* data, void* context, c10::Stream) = 0;
  virtual void empty_cache() = 0;
  virtual at::HostStats get_stats() = 0;
  virtual void reset_accumulated_stats() = 0;
  virtual void reset_peak_stats() = 0;
};

inline std::array<HostAllocator*, c10::COMPILE_TIME_MAX_DEVICE_TYPES> host_allocators{};

inline HostAllocator* getHostAllocator(c10::DeviceType type) {
  return host_allocators[static_cast<size_t>(type)];
}
inline void setHostAllocator(c10::DeviceType type, HostAllocator* allocator) {
  host_allocators[static_cast<size_t>(type)] = allocator;
}
#endif

// What runs for `key` now. It stays callable after another kernel has taken its place.
inline auto current_kernel(const c10::OperatorHandle& op, c10::DispatchKey key) {
#if NPU_TORCH_SINCE(9)
  return op.getComputedKernelForDispatchKey(key);
#else
  return c10::TypedOperatorHandle<c10::KernelFunction>::kernel_for(op, key);
#endif
}
using KeptKernel = decltype(current_kernel(std::declval<c10::OperatorHandle>(), {}));

// Has checkpoints save and load what a device knows of a tensor. Before 2.9 the table of these hooks
// is not exported, so _patches/serialization.py calls them.
template <typename Hook>
void register_metadata_hooks([[maybe_unused]] Hook describe, [[maybe_unused]] Hook restore) {
#if NPU_TORCH_SINCE(9)
  torch::jit::TensorBackendMetaRegistry(c10::kPrivateUse1, describe, restore);
#endif
}

// Lets an operator with no derivative through autograd, as on every other device. Older versions
// leave that to the device.
inline void ensure_autograd_fallback() {
  constexpr auto key = c10::DispatchKey::AutogradPrivateUse1;
  if (!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(key)) {
    static auto& all = *new torch::Library(torch::Library::IMPL, "_", key, __FILE__, __LINE__);
    all.fallback(torch::autograd::basicAutogradNotImplementedFallback());
  }
}

// The number and bytes of the blocks that an allocator holds, then of those that are in use.
inline auto figures_of(at::HostStats& stats) {
#if NPU_TORCH_SINCE(10)
  return std::tie(stats.allocations, stats.allocated_bytes, stats.active_requests, stats.active_bytes);
#else
  return std::tie(stats.segment, stats.reserved_bytes, stats.allocation, stats.allocated_bytes);
#endif
}

inline size_t free_bytes_of([[maybe_unused]] c10::Device gpu) {
#if NPU_TORCH_SINCE(10)
  return getDeviceAllocator(gpu.type())->getMemoryInfo(gpu.index()).first;
#else
  return std::numeric_limits<size_t>::max(); // only Python can ask
#endif
}

} // namespace npu::compat
