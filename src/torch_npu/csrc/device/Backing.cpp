#include "Backing.h"

#include <utility>

namespace npu {
namespace {
thread_local c10::DeviceIndex scope_device = -1;
}

Config config;

c10::Device backing_device(c10::DeviceIndex npu) {
  if (backed_by_cpu()) {
    return c10::kCPU;
  }
  return {config.backing, gpus.at(npu)};
}

c10::DeviceIndex resolve_device(c10::DeviceIndex index) {
  const int wanted = index < 0 ? current_device() : index;
  TORCH_CHECK(
      wanted < config.device_count,
      "invalid device npu:", wanted, ": this process has ", static_cast<int>(config.device_count),
      " npu device(s). ASCEND_RT_VISIBLE_DEVICES=0,1,... gives one for each id.");
  return static_cast<c10::DeviceIndex>(wanted);
}

BackingScope::BackingScope(c10::DeviceIndex npu)
    : gpu_(backed_by_cpu() ? std::nullopt : std::optional(backing_device(npu))),
      no_autograd_or_autocast_(
          c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset) {
  outer_ = std::exchange(scope_device, npu);
}

BackingScope::~BackingScope() {
  scope_device = outer_;
}

c10::DeviceIndex BackingScope::device() {
  return scope_device;
}

} // namespace npu
