// cuBLAS, cuDNN and NCCL. Their headers are not used, so handles and enumerations are bare.
#include <cstring>

#include "machine.h"

using namespace stub;

namespace {

constexpr int kCudnnVersion[] = {9, 24, 0};
constexpr int kCudnnInt64 = 3, kCudnnDescriptor = 15;
constexpr size_t kCublasHeuristicBytes = 96;

struct NcclId {
  char bytes[128];
};
struct Communicator {
  int size, rank;
};

// A library's handle holds its stream.
int create(void*** handle) {
  *handle = new void*();
  return 0;
}

int communicate(const char* name, void* stream) {
  note("nccl", name, stream);
  return 0;
}

} // namespace

extern "C" {

int stub_library_launch(const char* name, void* stream) { return !launch(name, 1, 1, stream); }

int cublasCreate_v2(void*** handle) { return create(handle); }
int cublasLtCreate(void*** handle) { return create(handle); }
int cublasSetStream_v2(void** handle, void* stream) { return *handle = stream, 0; }
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void* results, int* count) {
  std::memset(results, 0, kCublasHeuristicBytes);
  return *count = 1, 0;
}
int cublasLtMatmul(
    void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, size_t, void* stream) {
  return stub_library_launch("cublasLtMatmul", stream);
}

size_t cudnnGetVersion() { return kCudnnVersion[0] * 10000 + kCudnnVersion[1] * 100 + kCudnnVersion[2]; }
size_t cudnnGetCudartVersion() { return kCudaVersion; }
int cudnnGetProperty(int part, int* value) { return *value = kCudnnVersion[part], 0; }
const char* cudnnGetErrorString(int) { return "an error of the stub"; }
void cudnnGetLastErrorString(char* text, size_t) { *text = 0; }
int cudnnCreate(void*** handle) { return create(handle); }
int cudnnSetStream(void** handle, void* stream) { return *handle = stream, 0; }
int cudnnBackendCreateDescriptor(int, void** descriptor) { return *descriptor = new_handle(), 0; }
// Every problem has one engine, which needs no workspace.
int cudnnBackendGetAttribute(void*, int, int type, int64_t wanted, int64_t* count, int64_t* values) {
  if (count) {
    *count = type == kCudnnInt64 || type == kCudnnDescriptor;
  }
  if (values && wanted && type == kCudnnInt64) {
    *values = 0;
  }
  return 0;
}
int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void*, int, int, void*, void*, void*, void*, void*, size_t* bytes) {
  return *bytes = 0;
}
int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void*, int, int, void*, void*, size_t* bytes) { return *bytes = 0; }
int cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    void*, int, int, void*, void*, void*, void*, void*, void*, void*, size_t* bytes) {
  return *bytes = 0;
}

int ncclGetVersion(int* version) { return *version = 23007, 0; }
const char* ncclGetErrorString(int) { return "an error of the stub"; }
const char* ncclGetLastError(void*) { return "an error of the stub"; }
int ncclGetUniqueId(NcclId* id) { return *id = {{1}}, 0; }
int ncclCommInitRankConfig(Communicator** communicator, int size, NcclId, int rank, void*) {
  *communicator = new Communicator{size, rank};
  return 0;
}
int ncclCommInitRank(Communicator** communicator, int size, NcclId id, int rank) {
  return ncclCommInitRankConfig(communicator, size, id, rank, nullptr);
}
int ncclCommGetAsyncError(Communicator*, int* error) { return *error = 0; }
int ncclCommCount(Communicator* communicator, int* size) { return *size = communicator->size, 0; }
int ncclCommUserRank(Communicator* communicator, int* rank) { return *rank = communicator->rank, 0; }
int ncclAllReduce(void*, void*, size_t, int, int, void*, void* stream) { return communicate("AllReduce", stream); }
int ncclReduce(void*, void*, size_t, int, int, int, void*, void* stream) { return communicate("Reduce", stream); }
int ncclReduceScatter(void*, void*, size_t, int, int, void*, void* stream) { return communicate("ReduceScatter", stream); }
int ncclAllGather(void*, void*, size_t, int, void*, void* stream) { return communicate("AllGather", stream); }
int ncclAlltoAll(void*, void*, size_t, int, void*, void* stream) { return communicate("AllToAll", stream); }
int ncclBcast(void*, size_t, int, int, void*, void* stream) { return communicate("Broadcast", stream); }
int ncclSend(void*, size_t, int, int, void*, void* stream) { return communicate("Send", stream); }
int ncclRecv(void*, size_t, int, int, void*, void* stream) { return communicate("Recv", stream); }

} // extern "C"
