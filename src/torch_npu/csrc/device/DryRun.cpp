#include "DryRun.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>
#include <sys/mman.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "Registration.h"
#include "TorchVersions.h"

namespace npu::dry_run {
namespace {

constexpr size_t kSmallestMapped = 64 * 1024;

struct Books {
  std::mutex mutex;
  std::unordered_map<void*, size_t> mappings;
  // A weak reference keeps another storage from getting the address.
  std::unordered_map<const c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>> stand_ins;
  size_t sweep_at = 0;
  std::vector<uintptr_t> freed;
};

Books& books = *new Books;
c10::Allocator* usual_allocator = nullptr;

// Pages that nobody writes read as zeros and cost the host nothing, however many there are.
struct UntouchedPages final : c10::Allocator {
  static void release(void* data) {
    std::unique_lock lock(books.mutex);
    const auto mapping = books.mappings.extract(data);
    lock.unlock();
    mapping ? void(munmap(data, mapping.mapped())) : usual_allocator->raw_deallocate(data);
  }
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes < kSmallestMapped || !hooks) {
      return usual_allocator->allocate(bytes);
    }
    constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    TORCH_CHECK_WITH(
        OutOfMemoryError, data != MAP_FAILED,
        "The host has no address space for ", bytes, " more bytes of a dry run.");
    madvise(data, bytes, MADV_NOHUGEPAGE);
    const std::scoped_lock lock(books.mutex);
    books.mappings.emplace(data, bytes);
    return {data, data, &release, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override {
    return &release;
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

template <typename Predicate>
bool any_tensor(c10::ArrayRef<c10::IValue> values, const Predicate& predicate) {
  return std::ranges::any_of(values, [&](const c10::IValue& value) {
    if (value.isTensor()) {
      return value.toTensor().has_storage() && predicate(value.toTensor());
    }
    return value.isList() && any_tensor(value.toListRef(), predicate);
  });
}

bool takes_stand_in(c10::ArrayRef<c10::IValue> arguments) {
  return any_tensor(arguments, [](const at::Tensor& x) { return is_stand_in(x.storage()); });
}

auto computing() {
  ++computing_depth;
  return c10::make_scope_exit([] { --computing_depth; });
}

// Stands in front of a CPU kernel, so that a model can be built on the host first.
class HostGate final : public c10::OperatorKernel {
 public:
  explicit HostGate(compat::KeptKernel kernel) : kernel_(std::move(kernel)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const auto kernel = [&] { kernel_.callBoxed(op, keys, stack); };
    const Hooks* active = hooks;
    if (!active || computing_depth || at::in_parallel_region()) {
      return kernel();
    }
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    const auto is_large = [&](const at::Tensor& x) { return x.numel() > active->small_elements; };
    if (any_tensor(arguments, is_large) || takes_stand_in(arguments)) {
      return run(*active, op, *stack, kernel);
    }
    const auto scope = computing();
    kernel();
  }

 private:
  const compat::KeptKernel kernel_;
};

void gate_host_kernels(const std::vector<std::string>& operators) {
  // PyTorch warns of a kernel that hides another, as these mean to.
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
  torch::Library& library = new_library("aten", c10::DispatchKey::CPU);
  for (const std::string& name : operators) {
    const auto op = c10::Dispatcher::singleton().findSchema(torch::jit::parseName(name));
    TORCH_CHECK(op, "there is no operator ", name);
    auto gate = std::make_unique<HostGate>(compat::current_kernel(*op, c10::DispatchKey::CPU));
    library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(gate)));
  }
}

} // namespace

void start(const Hooks* new_hooks, const std::vector<std::string>& host_operators) {
  if (!usual_allocator) {
    gate_host_kernels(host_operators);
    usual_allocator = c10::GetCPUAllocator();
    c10::SetCPUAllocator(new UntouchedPages);
    const auto unlock = [] { books.mutex.unlock(); };
    pthread_atfork([] { books.mutex.lock(); }, unlock, unlock);
  }
  hooks = new_hooks;
}

void run(const Hooks& hooks, const c10::OperatorHandle& op, torch::jit::Stack& stack, Kernel kernel) {
  if (computing_depth) {
    return kernel();
  }
  const auto scope = computing();
  const c10::impl::ExcludeDispatchKeyGuard plain(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  hooks.call(op, stack, kernel, takes_stand_in(arguments));
}

bool is_stand_in(const c10::Storage& storage) {
  const std::scoped_lock lock(books.mutex);
  return books.stand_ins.contains(storage.unsafeGetStorageImpl());
}

void set_stand_in(const c10::Storage& storage, bool stands_in) {
  const std::scoped_lock lock(books.mutex);
  if (!stands_in) {
    books.stand_ins.erase(storage.unsafeGetStorageImpl());
    return;
  }
  if (books.stand_ins.size() >= books.sweep_at) {
    std::erase_if(books.stand_ins, [](const auto& entry) { return entry.second.expired(); });
    books.sweep_at = 2 * books.stand_ins.size() + 1024;
  }
  books.stand_ins.emplace(storage.unsafeGetStorageImpl(), storage.getWeakStorageImpl());
}

void note_freed(uintptr_t identity) {
  const std::scoped_lock lock(books.mutex);
  books.freed.push_back(identity);
}

std::vector<uintptr_t> take_freed() {
  const std::scoped_lock lock(books.mutex);
  return std::exchange(books.freed, {});
}

} // namespace npu::dry_run
