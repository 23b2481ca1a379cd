#include "Trace.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <pthread.h>

#include <mutex>
#include <utility>

#include "Backing.h"

namespace npu::trace {
namespace {

class Log {
 public:
  Log() {
    const auto unlock = [] { mutex_.unlock(); };
    pthread_atfork([] { mutex_.lock(); }, unlock, unlock);
  }
  void add(Entry entry) {
    const std::lock_guard lock(mutex_);
    entries_.push_back(entry);
  }
  std::vector<Entry> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(entries_, {});
  }

 private:
  static inline std::mutex mutex_;
  std::vector<Entry> entries_;
};

Log& pending = *new Log;
std::atomic<uint64_t> last_serial{0};

} // namespace

const Tracer* tracer() {
  const Tracer* active = active_tracer.load(std::memory_order_acquire);
  return active && !muted_depth && BackingScope::device() < 0 ? active : nullptr;
}

void note(const char* what, uint64_t subject, int device, c10::StreamId stream) {
  if (tracer()) {
    pending.add({what, subject, device, stream});
  }
}

void note_host_wait(const char* what, uint64_t subject, int device, c10::StreamId stream) {
  if (const Tracer* active = tracer()) {
    pending.add({what, subject, device, stream});
    active->host_waited();
  }
}

void note_destroyed(uint64_t event) {
  if (active_tracer) {
    pending.add({"destroyed", event, -1, 0});
  }
}

std::vector<Entry> take() {
  return pending.take();
}

c10::Stream current_stream(c10::DeviceIndex device) {
  return c10::impl::getDeviceGuardImpl(kNpu)->getStream({kNpu, device});
}

Origin Origin::now(c10::DeviceIndex device) {
  return active_tracer ? Origin{++last_serial, current_stream(device).id()} : Origin{};
}

uint64_t Origin::name() {
  is_named = true;
  return serial ? serial : serial = ++last_serial;
}

// In place of a stream, the entry has the last serial number that cannot reuse this memory.
void Origin::note_freed() const {
  if (is_named && active_tracer) {
    pending.add({"freed", serial, -1, static_cast<int64_t>(last_serial)});
  }
}

} // namespace npu::trace
