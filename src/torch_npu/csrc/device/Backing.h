// The backing device: the CPU or GPU whose memory and kernels stand behind `npu`.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/DispatchKeySet.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <array>

namespace npu {

constexpr auto kNpu = c10::DeviceType::PrivateUse1;
constexpr c10::DeviceIndex kMaxDevices = 16;

// Written once, before the first npu tensor exists.
struct Config {
  c10::DeviceType backing = c10::kCPU;
  c10::DeviceIndex device_count = 0;
  int64_t capacity = 0; // bytes of each npu
  bool slow_half = false; // the CPU has no float16 matrix units
  bool slow_bfloat16 = false;
};
extern Config config;

inline bool backed_by_cpu() {
  return config.backing == c10::kCPU;
}

inline c10::DispatchKey backing_key() {
  return backed_by_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA;
}

// The GPU behind each npu. Written at the device's first use, since GPUs can be hidden until then.
inline std::array<c10::DeviceIndex, kMaxDevices> gpus{};

c10::Device backing_device(c10::DeviceIndex npu);

c10::DeviceIndex current_device();

// Turns -1 into the current device, and refuses an index that does not exist.
c10::DeviceIndex resolve_device(c10::DeviceIndex index);

// Marks the thread as computing on backing tensors on behalf of one npu.
class BackingScope {
 public:
  explicit BackingScope(c10::DeviceIndex npu);
  ~BackingScope();
  BackingScope(const BackingScope&) = delete;
  BackingScope& operator=(const BackingScope&) = delete;

  // The npu that the innermost scope works for, or -1 outside any.
  static c10::DeviceIndex device();

 private:
  c10::DeviceIndex outer_;
  c10::OptionalDeviceGuard gpu_;
  c10::impl::ExcludeDispatchKeyGuard no_autograd_or_autocast_;
};

} // namespace npu
