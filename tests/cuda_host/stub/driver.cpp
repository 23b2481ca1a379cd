// CUDA's driver, which Triton and PyTorch's run-time compiler use, and NVML.
#include <cstring>

#include "machine.h"

using namespace stub;

namespace {

template <typename Target, typename Value>
CUresult tell(Target* target, Value value) {
  *target = value;
  return CUDA_SUCCESS;
}

} // namespace

extern "C" {

CUresult cuDriverGetVersion(int* version) { return tell(version, kCudaVersion); }
CUresult cuGetErrorString(CUresult, const char** text) { return tell(text, "an error of the stub"); }
CUresult cuDeviceGet(CUdevice* gpu, int index) { return tell(gpu, index); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) { return tell(value, attribute(which)); }
CUresult cuCtxGetDevice(CUdevice* gpu) { return tell(gpu, current_gpu); }
CUresult cuCtxGetCurrent(CUcontext* context) { return tell(context, reinterpret_cast<CUcontext>(0x100l + current_gpu)); }
CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned* flags, int* is_active) {
  *flags = 0;
  return tell(is_active, machine().contexts >> gpu & 1);
}
CUresult cuPointerGetAttribute(void* address, CUpointer_attribute, CUdeviceptr pointer) {
  const bool is_known = place_of(reinterpret_cast<void*>(pointer)) != kPageable;
  return is_known ? tell(static_cast<CUdeviceptr*>(address), pointer) : CUDA_ERROR_INVALID_VALUE;
}

// A function's handle is its name.
CUresult cuModuleLoad(CUmodule* module, const char*) { return tell(module, new_handle<CUmodule>()); }
CUresult cuModuleLoadData(CUmodule* module, const void*) { return tell(module, new_handle<CUmodule>()); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return tell(function, reinterpret_cast<CUfunction>(strdup(name)));
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
  return tell(value, which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : which == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0);
}
CUresult cuLaunchKernel(
    CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x, unsigned threads_y,
    unsigned threads_z, unsigned, CUstream stream, void**, void**) {
  const bool fits = launch(reinterpret_cast<char*>(function), {x, y, z}, {threads_x, threads_y, threads_z}, stream);
  return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void**, void**) {
  return cuLaunchKernel(
      function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
      config->blockDimY, config->blockDimZ, 0, config->hStream, nullptr, nullptr);
}

// NVML counts GPUs without starting CUDA.
int nvmlInit() { return 0; }
int nvmlInit_v2() { return 0; }
int nvmlDeviceGetCount_v2(int* count) { return tell(count, installed_gpus()); }

} // extern "C"
