#include "Allocator.h"

#include <ATen/core/Tensor.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <pthread.h>

#include <array>
#include <mutex>

#include "Backing.h"
#include "DryRun.h"
#include "PageCache.h"

namespace npu {
namespace {

using c10::CachingAllocator::Stat;
using c10::CachingDeviceAllocator::DeviceStats;
using compat::format_size;

class Ledger {
 public:
  struct Account {
    Stat allocations;
    Stat bytes;
    int64_t refusals = 0;
    double fraction = 1;

    int64_t allowed_bytes() const {
      return static_cast<int64_t>(static_cast<double>(config.capacity) * fraction);
    }
    size_t free_bytes() const {
      return std::max<int64_t>(config.capacity - bytes.current, 0);
    }
  };

  Ledger() {
    const auto unlock = [] { mutex_.unlock(); };
    pthread_atfork([] { mutex_.lock(); }, unlock, unlock);
  }

  template <typename Function>
  auto with(c10::DeviceIndex device, Function&& function) {
    std::lock_guard lock(mutex_);
    return function(accounts_[device]);
  }

 private:
  static inline std::mutex mutex_;
  std::array<Account, kMaxDevices> accounts_{};
} ledger;

void release_allocation(void* context) {
  const std::unique_ptr<Allocation> allocation(static_cast<Allocation*>(context));
  allocation->origin.note_freed();
  if (dry_run::hooks) {
    dry_run::note_freed(reinterpret_cast<uintptr_t>(context));
  }
  ledger.with(allocation->device, [&](auto& account) {
    account.allocations.decrease(allocation->counted_bytes > 0);
    account.bytes.decrease(allocation->counted_bytes);
  });
}

c10::Storage new_backing_storage(size_t bytes, c10::DeviceIndex device) {
  check_capacity(device, bytes);
  const BackingScope scope(device);
  return c10::Storage({}, bytes, c10::GetAllocator(config.backing), /*resizable=*/true);
}

at::Tensor first_bytes(c10::Storage backing, int64_t count) {
  auto bytes = at::detail::make_tensor<c10::TensorImpl>(
      std::move(backing), c10::DispatchKeySet(backing_key()), caffe2::TypeMeta::Make<uint8_t>());
  bytes.unsafeGetTensorImpl()->set_sizes_contiguous({count});
  return bytes;
}

struct NpuAllocator final : compat::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    const auto device = resolve_device(-1);
    return label(new_backing_storage(bytes, device), device, kNoFormat);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    c10::GetAllocator(config.backing)->copy_data(to, from, bytes);
  }
  bool initialized() override {
    return true;
  }
  void emptyCache(compat::MempoolId_t pool) override {
    backed_by_cpu() ? page_cache::release_idle()
                    : compat::getDeviceAllocator(config.backing)->emptyCache(pool);
  }
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    Allocation* allocation = find_allocation(data);
    if (allocation && trace::tracer()) {
      trace::note("kept_for", allocation->origin.name(), stream.device_index(), stream.id());
    }
    if (allocation && !backed_by_cpu()) {
      compat::getDeviceAllocator(config.backing)->recordStream(
          allocation->backing.data_ptr(),
          c10::Stream(c10::Stream::UNSAFE, backing_device(stream.device_index()), stream.id()));
    }
  }
  DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    return ledger.with(resolve_device(device), [](auto& account) {
      constexpr auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
      DeviceStats stats;
      stats.allocation[all] = stats.active[all] = stats.segment[all] = account.allocations;
      stats.allocated_bytes[all] = stats.active_bytes[all] = account.bytes;
      stats.requested_bytes[all] = stats.reserved_bytes[all] = account.bytes;
      stats.num_ooms = account.refusals;
      return stats;
    });
  }
  void resetAccumulatedStats(c10::DeviceIndex device) override {
    ledger.with(resolve_device(device), [](auto& account) {
      account.allocations.reset_accumulated();
      account.bytes.reset_accumulated();
      account.refusals = 0;
    });
  }
  void resetPeakStats(c10::DeviceIndex device) override {
    ledger.with(resolve_device(device), [](auto& account) {
      account.allocations.reset_peak();
      account.bytes.reset_peak();
    });
  }
  // An override only where PyTorch is new enough to ask.
  virtual std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) {
    return memory_info(device);
  }
};

} // namespace

compat::DeviceAllocator* allocator() {
  static auto* instance = new NpuAllocator;
  return instance;
}

std::pair<size_t, size_t> memory_info(c10::DeviceIndex device) {
  device = resolve_device(device);
  size_t free = ledger.with(device, [](auto& account) { return account.free_bytes(); });
  if (!backed_by_cpu()) { // programs size their caches by this, and the GPU may be the smaller
    free = std::min(free, compat::free_bytes_of(backing_device(device)));
  }
  return {free, config.capacity};
}

void check_capacity(c10::DeviceIndex device, size_t bytes) {
  const auto has_room = [bytes](auto& account) {
    const size_t room = std::max<int64_t>(account.allowed_bytes() - account.bytes.current, 0);
    return bytes <= room;
  };
  const dry_run::Hooks* dry = dry_run::hooks;
  if (dry && (ledger.with(device, has_room) || dry->may_overflow(device))) {
    return;
  }
  ledger.with(device, [&](auto& account) {
    const bool fits = has_room(account);
    account.refusals += !fits;
    TORCH_CHECK_WITH(
        OutOfMemoryError, fits,
        "NPU out of memory. Tried to allocate ", format_size(bytes), " (NPU ",
        static_cast<int>(device), "; ", format_size(config.capacity), " total capacity; ",
        format_size(account.bytes.current), " already allocated; ",
        format_size(account.allowed_bytes()), " allowed).");
  });
}

double memory_fraction(c10::DeviceIndex device) {
  return ledger.with(resolve_device(device), [](auto& account) { return account.fraction; });
}

void set_memory_fraction(c10::DeviceIndex device, double fraction) {
  ledger.with(resolve_device(device), [&](auto& account) { account.fraction = fraction; });
}

c10::DataPtr label(c10::Storage backing, c10::DeviceIndex device, int64_t format) {
  const auto bytes = static_cast<int64_t>(backing.nbytes());
  ledger.with(device, [&](auto& account) {
    account.allocations.increase(bytes > 0);
    account.bytes.increase(bytes);
  });
  void* data = backing.mutable_data();
  auto* allocation = new Allocation{std::move(backing), device, bytes, format};
  c10::DataPtr owner(data, allocation, &release_allocation, {kNpu, device});
  if (const dry_run::Hooks* dry = dry_run::hooks; dry && bytes) {
    dry->allocated(reinterpret_cast<uintptr_t>(allocation), device, bytes);
  }
  return owner;
}

c10::Storage uncounted_storage(c10::Storage backing, c10::DeviceIndex device) {
  device = resolve_device(device);
  TORCH_CHECK(
      backing.device() == backing_device(device),
      "memory on ", backing.device(), " cannot back npu:", static_cast<int>(device));
  const size_t bytes = backing.nbytes();
  void* data = backing.mutable_data();
  auto* allocation = new Allocation{std::move(backing), device, 0, kNoFormat};
  c10::DataPtr owner(data, allocation, &release_allocation, {kNpu, device});
  return {c10::Storage::use_byte_size_t(), bytes, std::move(owner), allocator()};
}

void follow_backing(const c10::Storage& storage) {
  if (Allocation* allocation = find_allocation(storage.data_ptr())) {
    storage.mutable_data_ptr().release_context();
    storage.set_data_ptr_noswap(
        {allocation->backing.mutable_data(), allocation, &release_allocation, storage.device()});
  }
}

Allocation* find_allocation(const c10::DataPtr& data) {
  return data.cast_context<Allocation>(&release_allocation);
}

c10::Storage backing_storage(const c10::Storage& storage) {
  if (const Allocation* allocation = find_allocation(storage.data_ptr())) {
    return allocation->backing;
  }
  c10::DataPtr borrowed(
      const_cast<void*>(storage.data()),
      new c10::Storage(storage),
      [](void* owner) { delete static_cast<c10::Storage*>(owner); },
      backing_device(resolve_device(storage.device().index())));
  return {c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(borrowed)};
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  const Allocation* old = find_allocation(storage.data_ptr());
  TORCH_CHECK(storage.resizable() && old, "Trying to resize storage that is not resizable");
  c10::Storage resized = new_backing_storage(bytes, old->device);
  if (const size_t kept = std::min(bytes, storage.nbytes())) {
    const BackingScope scope(old->device);
    c10::impl::getDeviceGuardImpl(kNpu)->synchronizeDevice(old->device);
    if (backed_by_cpu()) {
      allocator()->copy_data(resized.mutable_data(), storage.data(), kept);
    } else {
      // Not by `copy_data`, whose legacy stream later work on the current one would not wait for.
      const c10::impl::ExcludeDispatchKeyGuard no_modes(c10::python_ks);
      first_bytes(resized, kept).copy_(first_bytes(old->backing, kept));
    }
  }
  storage.set_data_ptr_noswap(label(std::move(resized), old->device, old->format));
  storage.set_nbytes(bytes);
}

} // namespace npu
