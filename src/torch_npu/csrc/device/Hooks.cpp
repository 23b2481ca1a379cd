#include "Hooks.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <map>
#include <mutex>

#include "Allocator.h"
#include "AutogradThreads.h"
#include "Backing.h"
#include "Generator.h"
#include "TorchVersions.h"

namespace npu {
namespace {

// With no GPU there is nothing to pin memory for, but is_pinned() must still tell the two apart.
class PinnedAllocator final : public compat::HostAllocator {
 public:
  static PinnedAllocator& instance() {
    static auto* allocator = new PinnedAllocator;
    return *allocator;
  }
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    if (data != nullptr) {
      std::lock_guard lock(mutex_);
      blocks_.emplace(data, bytes);
      count_.increase(1);
      bytes_.increase(bytes);
    }
    return {data, data, &release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool owns(const void* data) {
    std::lock_guard lock(mutex_);
    return blocks_.count(data) > 0;
  }

  // Copies have finished when they return, so no block ever waits and none is cached.
  bool record_event(void* data, void*, c10::Stream) override {
    return owns(data);
  }
  void empty_cache() override {}

  at::HostStats get_stats() override {
    std::lock_guard lock(mutex_);
    at::HostStats stats;
    compat::figures_of(stats) = std::tie(count_, bytes_, count_, bytes_);
    return stats;
  }
  void reset_accumulated_stats() override {
    std::lock_guard lock(mutex_);
    count_.reset_accumulated();
    bytes_.reset_accumulated();
  }
  void reset_peak_stats() override {
    std::lock_guard lock(mutex_);
    count_.reset_peak();
    bytes_.reset_peak();
  }

 private:
  // DataLoader forks its workers while another loader's thread is pinning.
  PinnedAllocator() {
    const auto unlock = [] { mutex_.unlock(); };
    pthread_atfork([] { mutex_.lock(); }, unlock, unlock);
  }

  static void release(void* data) {
    std::lock_guard lock(mutex_);
    PinnedAllocator& self = instance();
    if (const auto block = self.blocks_.extract(data)) {
      self.count_.decrease(1);
      self.bytes_.decrease(block.mapped());
      c10::free_cpu(data);
    }
  }

  static inline std::mutex mutex_;
  std::map<const void*, size_t> blocks_;
  c10::CachingAllocator::Stat count_;
  c10::CachingAllocator::Stat bytes_;
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override {
    return true;
  }
  bool isAvailable() const override {
    return config.device_count > 0;
  }
  bool hasPrimaryContext(c10::DeviceIndex) const override {
    start_autograd_threads_if_wanted(); // autograd asks this before a pass through npu tensors
    return true;
  }
  c10::DeviceIndex deviceCount() const override {
    return config.device_count;
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    return default_generator(device);
  }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    return new_generator(device);
  }
  at::Allocator* getPinnedMemoryAllocator() const override {
    return backed_by_cpu() ? &PinnedAllocator::instance()
                           : at::detail::getCUDAHooks().getPinnedMemoryAllocator();
  }
  bool isPinnedPtr(const void* data) const override {
    return backed_by_cpu() ? PinnedAllocator::instance().owns(data)
                           : at::detail::getCUDAHooks().isPinnedPtr(data);
  }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

} // namespace

void register_hooks() {
  keep_autograd_whole_in_forks();
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  compat::setHostAllocator(
      kNpu,
      backed_by_cpu() ? &PinnedAllocator::instance() : compat::getHostAllocator(config.backing));
}

} // namespace npu
