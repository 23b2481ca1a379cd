#include "PageCache.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>
#include <sys/mman.h>

#include <map>
#include <mutex>
#include <unordered_map>

#include "Allocator.h"
#include "Backing.h"
#include "DryRun.h"
#include "TorchVersions.h"

namespace npu::page_cache {
namespace {

// malloc recycles smaller blocks well by itself.
constexpr size_t kSmallestCached = 64 * 1024;

// They spare a large weight most of its misses in the TLB. A dry run's blocks must stay unmapped.
void ask_for_huge_pages(void* data, size_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage, end = (start + bytes) & -kHugePage;
  if (first < end && !dry_run::hooks) {
    madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
  }
}

class Cache {
 public:
  std::mutex mutex;

  void* take(size_t bytes) {
    std::lock_guard lock(mutex);
    void* data = nullptr;
    const auto fit = idle_.lower_bound(bytes);
    if (fit != idle_.end() && fit->first <= bytes + bytes / 4) {
      std::tie(bytes, data) = *fit;
      idle_bytes_ -= bytes;
      idle_.erase(fit);
    } else {
      // Shapes that keep changing must not grow the process: hold at most 1.5 times the peak.
      const size_t needed = live_bytes_ + bytes;
      shrink_to(std::max(peak_bytes_, needed) / 2 * 3 - needed);
      data = fresh_block(bytes);
      ask_for_huge_pages(data, bytes);
    }
    live_.emplace(data, bytes);
    live_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
    return data;
  }

  bool give_back(void* data) {
    std::lock_guard lock(mutex);
    const auto block = live_.extract(data);
    if (block.empty()) {
      return false;
    }
    const size_t bytes = block.mapped();
    // In front of its equals: the block freed last is the likeliest to be in the CPU's cache.
    idle_.emplace_hint(idle_.lower_bound(bytes), bytes, data);
    live_bytes_ -= bytes;
    idle_bytes_ += bytes;
    return true;
  }

  void release_idle() {
    std::lock_guard lock(mutex);
    shrink_to(0);
    peak_bytes_ = live_bytes_;
  }

  size_t idle_bytes() {
    std::lock_guard lock(mutex);
    return idle_bytes_;
  }

 private:
  void* fresh_block(size_t bytes) {
    try {
      return c10::alloc_cpu(bytes);
    } catch (const c10::Error&) {
      shrink_to(0);
      TORCH_CHECK_WITH(
          OutOfMemoryError, false,
          "NPU out of memory. The chip has room for ", compat::format_size(bytes),
          ", but the host that stands in for it has not.");
    }
  }

  void shrink_to(size_t bytes) {
    while (idle_bytes_ > bytes) {
      const auto smallest = idle_.extract(idle_.begin());
      idle_bytes_ -= smallest.key();
      c10::free_cpu(smallest.mapped());
    }
  }

  std::multimap<size_t, void*> idle_;
  std::unordered_map<void*, size_t> live_;
  size_t idle_bytes_ = 0;
  size_t live_bytes_ = 0;
  size_t peak_bytes_ = 0;
};

Cache& cache = *new Cache;
c10::Allocator* host_allocator = nullptr;

// Kernels allocate their own results, so the cache has to stand in as the CPU allocator.
struct CachingCpuAllocator final : c10::Allocator {
  static void release(void* data) {
    if (!cache.give_back(data)) {
      host_allocator->raw_deallocate(data);
    }
  }
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes < kSmallestCached || BackingScope::device() < 0) {
      return host_allocator->allocate(bytes);
    }
    // Before the kernel fills it, since the host may have far less memory than the chip.
    check_capacity(BackingScope::device(), bytes);
    void* data = cache.take(bytes);
    return {data, data, &release, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override {
    return &release;
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

} // namespace

void install() {
  host_allocator = c10::GetCPUAllocator();
  c10::SetCPUAllocator(new CachingCpuAllocator);
  // A forked child must not inherit the lock from a thread that it does not have.
  const auto unlock = [] { cache.mutex.unlock(); };
  pthread_atfork([] { cache.mutex.lock(); }, unlock, unlock);
}

void release_idle() {
  cache.release_idle();
}

size_t idle_bytes() {
  return cache.idle_bytes();
}

} // namespace npu::page_cache
