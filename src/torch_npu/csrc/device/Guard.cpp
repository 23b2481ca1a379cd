#include "Guard.h"

#include <ATen/ThreadLocalPythonObjects.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <chrono>
#include <utility>

#include "Backing.h"
#include "TorchVersions.h"
#include "Trace.h"

namespace npu {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

thread_local DeviceIndex selected_device = 0;

Stream npu_stream(Device device, c10::StreamId id) {
  return Stream(Stream::UNSAFE, Device(kNpu, resolve_device(device.index())), id);
}

struct DeviceSelector : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override {
    return kNpu;
  }
  DeviceIndex deviceCount() const noexcept override {
    return config.device_count;
  }
  Device getDevice() const override {
    return {kNpu, selected_device};
  }
  Device exchangeDevice(Device device) const override {
    const Device previous = getDevice();
    setDevice(device);
    return previous;
  }
  void setDevice(Device device) const override {
    uncheckedSetDevice({kNpu, resolve_device(device.index())});
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) {
      selected_device = device.index();
    }
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    compat::getDeviceAllocator(kNpu)->recordStream(data, stream);
  }
  // An override only where PyTorch is new enough to ask.
  virtual bool isStreamCapturing(const Stream&) const {
    return is_capturing();
  }
};

// A CPU kernel has finished when its call returns, so a stream is a name and an event is a time.
struct CpuGuard : DeviceSelector {
  using Time = std::chrono::steady_clock::time_point;
  static inline thread_local std::array<c10::StreamId, kMaxDevices> current_streams{};
  static inline std::array<std::atomic<uint32_t>, 2> streams_taken{};

  Stream getStream(Device device) const override {
    return npu_stream(device, current_streams[resolve_device(device.index())]);
  }
  Stream getDefaultStream(Device device) const override {
    return npu_stream(device, 0);
  }
  // As on a chip, each priority has a pool of 32 streams, which are handed out in turn.
  Stream getNewStream(Device device, int priority) const override {
    const bool urgent = priority < 0;
    return npu_stream(device, (3 + urgent) * 32 + streams_taken[urgent]++ % 32);
  }
  Stream getStreamFromGlobalPool(Device device, bool high_priority) const override {
    return getNewStream(device, high_priority ? -1 : 0);
  }
  Stream exchangeStream(Stream stream) const override {
    auto& current = current_streams[resolve_device(stream.device_index())];
    return npu_stream(stream.device(), std::exchange(current, stream.id()));
  }
  bool queryStream(const Stream&) const override {
    return true;
  }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeDevice(DeviceIndex) const override {}

  void record(void** event, const Stream&, DeviceIndex, c10::EventFlag) const override {
    if (*event == nullptr) {
      *event = new Time;
    }
    *static_cast<Time*>(*event) = std::chrono::steady_clock::now();
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override {
    delete static_cast<Time*>(event);
  }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override {
    return true;
  }
  void synchronizeEvent(void*) const override {}
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    TORCH_CHECK(start && end, "Both events must be recorded before calculating elapsed time.");
    const auto elapsed = *static_cast<Time*>(end) - *static_cast<Time*>(start);
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
};

// An npu stream is the GPU stream of the same id, and an npu event is a GPU event.
struct GpuGuard : DeviceSelector {
  const DeviceGuardImplInterface& gpu = *c10::impl::getDeviceGuardImpl(config.backing);

  static Device lower(Device device) {
    return backing_device(resolve_device(device.index()));
  }
  static DeviceIndex lower(DeviceIndex index) {
    return index < 0 ? index : backing_device(index).index();
  }
  static Stream lower(const Stream& stream) {
    return Stream(Stream::UNSAFE, lower(stream.device()), stream.id());
  }

  void uncheckedSetDevice(Device device) const noexcept override {
    DeviceSelector::uncheckedSetDevice(device);
    gpu.uncheckedSetDevice(backing_device(selected_device));
  }
  Stream getStream(Device device) const override {
    return npu_stream(device, gpu.getStream(lower(device)).id());
  }
  Stream getDefaultStream(Device device) const override {
    return npu_stream(device, gpu.getDefaultStream(lower(device)).id());
  }
  Stream getNewStream(Device device, int priority) const override {
    return npu_stream(device, gpu.getNewStream(lower(device), priority).id());
  }
  Stream getStreamFromGlobalPool(Device device, bool high_priority) const override {
    return npu_stream(device, gpu.getStreamFromGlobalPool(lower(device), high_priority).id());
  }
  Stream exchangeStream(Stream stream) const override {
    return npu_stream(stream.device(), gpu.exchangeStream(lower(stream)).id());
  }
  bool queryStream(const Stream& stream) const override {
    return gpu.queryStream(lower(stream));
  }
  void synchronizeStream(const Stream& stream) const override {
    gpu.synchronizeStream(lower(stream));
  }
  void synchronizeDevice(DeviceIndex index) const override {
    gpu.synchronizeDevice(lower(resolve_device(index)));
  }

  void record(void** event, const Stream& stream, DeviceIndex index, c10::EventFlag flag)
      const override {
    gpu.record(event, lower(stream), lower(index), flag);
  }
  void destroyEvent(void* event, DeviceIndex index) const noexcept override {
    gpu.destroyEvent(event, lower(index));
  }
  void block(void* event, const Stream& stream) const override {
    gpu.block(event, lower(stream));
  }
  bool queryEvent(void* event) const override {
    return gpu.queryEvent(event);
  }
  void synchronizeEvent(void* event) const override {
    gpu.synchronizeEvent(event);
  }
  double elapsedTime(void* start, void* end, DeviceIndex index) const override {
    return gpu.elapsedTime(start, end, lower(index));
  }
};

// Every spelling of a wait ends here, autograd's and a future's too.
template <typename Guard>
struct Traced final : Guard {
  static uint64_t number(void* event) {
    return reinterpret_cast<uintptr_t>(event);
  }

  void record(void** event, const Stream& stream, DeviceIndex index, c10::EventFlag flag)
      const override {
    Guard::record(event, stream, index, flag);
    trace::note("recorded", number(*event), stream.device_index(), stream.id());
  }
  void destroyEvent(void* event, DeviceIndex index) const noexcept override {
    trace::note_destroyed(number(event));
    Guard::destroyEvent(event, index);
  }
  void block(void* event, const Stream& stream) const override {
    Guard::block(event, stream);
    trace::note("awaited", number(event), stream.device_index(), stream.id());
  }
  bool queryEvent(void* event) const override {
    const bool is_done = Guard::queryEvent(event);
    if (is_done) {
      trace::note_host_wait("event_done", number(event));
    }
    return is_done;
  }
  void synchronizeEvent(void* event) const override {
    Guard::synchronizeEvent(event);
    trace::note_host_wait("event_done", number(event));
  }
  bool queryStream(const Stream& stream) const override {
    const bool is_done = Guard::queryStream(stream);
    if (is_done) {
      trace::note_host_wait("stream_done", 0, stream.device_index(), stream.id());
    }
    return is_done;
  }
  void synchronizeStream(const Stream& stream) const override {
    Guard::synchronizeStream(stream);
    trace::note_host_wait("stream_done", 0, stream.device_index(), stream.id());
  }
  void synchronizeDevice(DeviceIndex index) const override {
    Guard::synchronizeDevice(index);
    trace::note_host_wait("device_done", 0, resolve_device(index));
  }
};

} // namespace

DeviceIndex current_device() {
  return selected_device;
}

bool is_capturing() {
  using State = at::impl::ThreadLocalPythonObjects;
  return State::contains(kCaptureKey) && State::get(kCaptureKey);
}

void register_guard() {
  // Leaked, like everything that a tensor may still need while the process exits.
  const auto* guard =
      backed_by_cpu() ? static_cast<DeviceSelector*>(new Traced<CpuGuard>) : new Traced<GpuGuard>;
  c10::impl::DeviceGuardImplRegistrar(kNpu, guard);
}

} // namespace npu
