#include "Hooks.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <mutex>
#include <set>

#include "Allocator.h"
#include "Backing.h"
#include "Generator.h"

namespace npu {
namespace {

// With no GPU there is nothing to pin memory for, but is_pinned() must still tell the two apart.
struct PinnedAllocator final : c10::Allocator {
  std::mutex mutex;
  std::set<const void*> blocks;

  static PinnedAllocator& instance() {
    static auto* allocator = new PinnedAllocator;
    return *allocator;
  }
  static void release(void* data) {
    std::lock_guard lock(instance().mutex);
    instance().blocks.erase(data);
    c10::free_cpu(data);
  }
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    std::lock_guard lock(mutex);
    blocks.insert(data);
    return {data, data, &release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool owns(const void* data) {
    std::lock_guard lock(mutex);
    return data != nullptr && blocks.count(data) > 0;
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override {
    return true;
  }
  bool isAvailable() const override {
    return config.device_count > 0;
  }
  bool hasPrimaryContext(c10::DeviceIndex) const override {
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
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

} // namespace npu
