// CUDA's runtime, as far as PyTorch needs answers from it.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstring>
#include <tuple>
#include <utility>

#include "machine.h"

using namespace stub;

namespace {

constexpr size_t kSmallBlock = 2 << 20; // from which PyTorch's allocator cuts small tensors

thread_local cudaError_t last_error = cudaSuccess;
thread_local std::tuple<dim3, dim3, size_t, void*> next_launch;

template <typename Target, typename Value>
cudaError_t answer(Target* target, Value value) {
  if (target) {
    *target = value;
  }
  return cudaSuccess;
}

cudaError_t launch_registered(const void* function, dim3 grid, dim3 block, cudaStream_t stream) {
  const auto held = lock();
  const char* name = machine().kernel_names[function];
  return launch(name ? name : "unnamed", grid, block, stream)
      ? cudaSuccess
      : last_error = cudaErrorInvalidConfiguration;
}

cudaError_t allocate(void** pointer, size_t bytes, int place) {
  const auto held = lock();
  machine().contexts |= 1 << current_gpu;
  *pointer = bytes > kMemory
      ? MAP_FAILED
      : mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*pointer == MAP_FAILED) {
    return last_error = cudaErrorMemoryAllocation;
  }
  // No kernel writes its results, so a test that reads one would get another test's leftovers.
  // Junk makes it fail even when it runs alone.
  std::memset(*pointer, 0x7f, std::min(bytes, kSmallBlock));
  machine().blocks[static_cast<char*>(*pointer)] = {bytes, place};
  return cudaSuccess;
}

cudaError_t copy(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  const auto name = [](const void* pointer) -> std::string {
    const int place = place_of(pointer);
    return place == kPageable ? "pageable" : place == kPinned ? "pinned" : "gpu";
  };
  note("copy", name(from) + " to " + name(to), stream);
  if (!capture_of(stream)) {
    std::memmove(to, from, bytes);
  }
  return cudaSuccess;
}

cudaError_t wait_for(const char* what, const void* handle, bool is_captured) {
  note("wait", what, handle);
  return is_captured ? last_error = cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

cudaError_t progress() {
  return machine().is_busy ? cudaErrorNotReady : cudaSuccess;
}

// Streams join a capture through the events that they wait for.
cudaError_t order(const char* kind, cudaEvent_t event, cudaStream_t stream, const void* from, const void* to) {
  const auto held = lock();
  note(kind, std::to_string(reinterpret_cast<uintptr_t>(event)), stream);
  if (const uintptr_t capture = capture_of(from)) {
    machine().captures[to] = capture;
  }
  return cudaSuccess;
}

int succeed() {
  return 0;
}

} // namespace

extern "C" {

// What nvcc's generated code calls.

void** __cudaRegisterFatBinary(void*) {
  static void* binary;
  return &binary;
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterFunction(void**, const char* function, char*, const char* name) {
  const auto held = lock();
  machine().kernel_names[function] = name;
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  next_launch = {grid, block, shared, stream};
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  std::tie(*grid, *block, *shared, *stream) = next_launch;
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* function) { return answer(kernel, function); }
cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t, cudaStream_t stream) {
  return launch_registered(kernel, grid, block, stream);
}

// Kernels and errors.

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t, cudaStream_t stream) {
  return launch_registered(kernel, grid, block, stream);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void**) {
  return launch_registered(kernel, config->gridDim, config->blockDim, config->stream);
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  attributes->maxDynamicSharedSizeBytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  attributes->ptxVersion = attributes->binaryVersion = 90;
  attributes->numRegs = 32;
  return cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return answer(blocks, 2);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  return answer(blocks, 2);
}
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    default: return "an error of the stub";
  }
}
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

// Devices.

cudaError_t cudaDriverGetVersion(int* version) { return answer(version, kCudaVersion); }
cudaError_t cudaRuntimeGetVersion(int* version) { return answer(version, kCudaVersion); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, visible_gpus().size()); }
cudaError_t cudaGetDevice(int* gpu) { return answer(gpu, current_gpu); }
cudaError_t cudaSetDevice(int gpu) {
  if (static_cast<size_t>(gpu) >= visible_gpus().size()) {
    return last_error = cudaErrorInvalidDevice;
  }
  machine().contexts |= 1 << gpu;
  return answer(&current_gpu, gpu);
}
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return answer(can, 1); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) { return answer(value, attribute(which)); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  cudaDeviceProp& all = *properties = {};
  std::strcpy(all.name, "NVIDIA H100 (stub)");
  all.uuid.bytes[0] = all.pciBusID = visible_gpus().at(gpu) + 1;
  all.totalGlobalMem = kMemory;
  all.unifiedAddressing = 1;
  all.major = attribute(cudaDevAttrComputeCapabilityMajor);
  all.sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  all.sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  all.sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  all.regsPerBlock = all.regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerBlock);
  all.warpSize = attribute(cudaDevAttrWarpSize);
  all.maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  all.maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  all.maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
  all.multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
  all.l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  all.memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth);
  for (int axis = 0; axis < 3; ++axis) {
    all.maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
    all.maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
  }
  return cudaSuccess;
}
cudaError_t cudaGetDriverEntryPointByVersion(
    const char* name, void** function, unsigned, unsigned long long, cudaDriverEntryPointQueryResult* result) {
  void* found = dlsym(RTLD_DEFAULT, name);
  *function = found ? found : reinterpret_cast<void*>(&succeed);
  return answer(result, cudaDriverEntryPointSuccess);
}

// Memory.

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return allocate(pointer, bytes, current_gpu); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) { return allocate(pointer, bytes, kPinned); }
cudaError_t cudaFree(void* pointer) {
  const auto held = lock();
  if (const auto block = machine().blocks.extract(static_cast<char*>(pointer))) {
    munmap(pointer, block.mapped().bytes + 1);
  }
  return cudaSuccess;
}
cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto held = lock();
  *free = *total = kMemory;
  for (const auto& [start, block] : machine().blocks) {
    *free -= block.place == current_gpu ? block.bytes : 0;
  }
  return cudaSuccess;
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const int place = place_of(pointer);
  *attributes = {};
  attributes->type = place == kPageable ? cudaMemoryTypeUnregistered
      : place == kPinned                ? cudaMemoryTypeHost
                                        : cudaMemoryTypeDevice;
  attributes->device = std::max(place, 0);
  attributes->devicePointer = attributes->hostPointer = const_cast<void*>(pointer);
  return cudaSuccess;
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return copy(to, from, bytes, nullptr);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return copy(to, from, bytes, stream);
}
cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, cudaStream_t stream) {
  return copy(to, from, bytes, stream);
}
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  note("launch", "memset", stream);
  std::memset(to, byte, bytes);
  return cudaSuccess;
}

// Streams and events.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return answer(greatest, -5);
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return answer(stream, new_handle<cudaStream_t>()); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return answer(event, new_handle<cudaEvent_t>()); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return order("record", event, stream, stream, event); }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) { return cudaEventRecord(event, stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return order("follow", event, stream, event, stream);
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) { return answer(milliseconds, 1); }
cudaError_t cudaEventQuery(cudaEvent_t) { return progress(); }
cudaError_t cudaStreamQuery(cudaStream_t) { return progress(); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_for("event", event, capture_of(event)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait_for("stream", stream, capture_of(stream)); }
cudaError_t cudaDeviceSynchronize() {
  const auto held = lock();
  return wait_for("device", nullptr, !machine().captures.empty());
}

// Graphs.

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const auto held = lock();
  return answer(&machine().captures[stream], new_handle<uintptr_t>());
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto held = lock();
  std::erase_if(machine().captures, [ended = capture_of(stream)](auto entry) { return entry.second == ended; });
  return answer(graph, new_handle<cudaGraph_t>());
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return answer(status, capture_of(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}
cudaError_t cudaStreamGetCaptureInfo(
    cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id, cudaGraph_t* graph,
    const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t* dependencies) {
  answer(id, capture_of(stream));
  answer(graph, reinterpret_cast<cudaGraph_t>(capture_of(stream)));
  answer(dependencies, 0);
  return cudaStreamIsCapturing(stream, status);
}
cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, size_t* count) { return answer(count, 1); }
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* runnable, cudaGraph_t, unsigned long long) {
  return answer(runnable, new_handle<cudaGraphExec_t>());
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t stream) {
  note("graph", "", stream);
  return cudaSuccess;
}

} // extern "C"
