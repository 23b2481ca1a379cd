#include "Forward.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "DryRun.h"
#include "Generator.h"
#include "HalfPrecision.h"
#include "MaskedPut.h"
#include "Policy.h"
#include "Products.h"
#include "Relabel.h"
#include "Screen.h"
#include "Shortcut.h"
#include "SmallOperands.h"
#include "Sparse.h"
#include "Trace.h"
#include "Tuned.h"
#include "Widening.h"

namespace npu {
namespace {

using at::Tensor;
using c10::IValue;

std::atomic<const Observer*> active_observer{nullptr};
std::atomic<const Observer*> active_result_observer{nullptr};

std::atomic<bool> marks_kernels{false};

// Whether something must see, or replace, the run of each backing kernel.
bool is_kernel_watched() {
  return marks_kernels || active_result_observer || dry_run::hooks;
}

// What an operator's schema says about forwarding it, worked out once.
struct Plan {
  struct Argument {
    bool written;
    bool any_device;
  };
  c10::SmallVector<Argument, 8> arguments;
  bool is_aten;
  bool takes_device = false;
  // Our own operators promise new, contiguous results, as a chip gives.
  bool fresh_results;
  bool has_our_kernel;
  bool may_put_by_mask;
  bool is_product;
  SmallKernel small_kernel;
  std::optional<size_t> generator;
  bool draws_from_default_generator;
  std::optional<size_t> dropout_probability;
  HalfRoute half_route;
  Widening widening;
  const Screen& screen;

  Plan(const c10::OperatorHandle& op, const std::vector<std::string>& any_device)
      : is_aten(op.operator_name().getNamespace() == "aten"),
        fresh_results(op.operator_name().getNamespace() == "npu"),
        has_our_kernel(fresh_results || has_trait(op.operator_name(), "our_kernel")),
        may_put_by_mask(has_trait(op.operator_name(), "masked_put")),
        is_product(has_trait(op.operator_name(), "routed_product")),
        small_kernel(small_kernel_for(op.operator_name())),
        half_route(op.operator_name()),
        widening(op.operator_name()),
        screen(screen_of(op.operator_name())) {
    for (const c10::Argument& argument : op.schema().arguments()) {
      const auto& name = argument.name();
      if (*argument.type() == *c10::OptionalType::get(c10::GeneratorType::get())) {
        generator = arguments.size();
      } else if (name == "dropout_p" || name == "dropout") {
        dropout_probability = arguments.size();
      } else if (name == "device") {
        takes_device = true;
      }
      arguments.push_back(
          {argument.alias_info() && argument.alias_info()->isWrite(),
           std::find(any_device.begin(), any_device.end(), name) != any_device.end()});
    }
    // Our own kernels ask for the npu's generator themselves.
    draws_from_default_generator =
        !has_our_kernel && !generator && op.hasTag(at::Tag::nondeterministic_seeded);
  }
};

// A Tensor?[]. IValue's own test compares type pointers, so it misses the lists of TorchScript.
bool is_index_list(const IValue& value) {
  return value.isList() && *value.toList().elementType() == *c10::OptionalType::ofTensor();
}

// Replaces each tensor in `value`, at any depth. Lists are rebuilt: the caller may share them.
template <typename Function>
void map_tensors(IValue& value, Function&& function) {
  if (value.isTensor()) {
    value = function(value.toTensor());
  } else if (value.isTensorList() || is_index_list(value)) {
    c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      if (const IValue item = list.get(i); item.isTensor()) {
        list.set(i, function(item.toTensor()));
      }
    }
    value = std::move(list);
  }
}

class Call {
 public:
  Call(
      const Plan& plan,
      const c10::OperatorHandle& op,
      c10::DispatchKey backing_kernel,
      torch::jit::Stack& stack)
      : plan_(plan),
        op_(op),
        backing_kernel_(backing_kernel),
        stack_(stack),
        first_(stack.size() - plan.arguments.size()) {}

  void run() {
    const trace::Tracer* tracer = trace::tracer();
    if (!tracer) {
      return forward_call();
    }
    const auto arguments = torch::jit::last(stack_, plan_.arguments.size()).vec();
    forward_call();
    const auto results = torch::jit::last(stack_, stack_.size() - first_);
    tracer->ran(op_, trace::current_stream(device_), arguments, results);
  }

 private:
  void forward_call() {
    if (const Observer* observer = active_observer.load(std::memory_order_acquire)) {
      (*observer)(op_, torch::jit::last(stack_, plan_.arguments.size()));
    }
    screen_forwarded(plan_.screen, op_, torch::jit::last(stack_, plan_.arguments.size()));
    if (plan_.small_kernel && !is_kernel_watched() && plan_.small_kernel(stack_)) {
      return;
    }
    lower_arguments();
    const BackingScope scope(device_);
    std::optional<at::RecordFunction> range;
    if (marks_kernels.load(std::memory_order_relaxed)) {
      range.emplace(at::RecordScope::USER_SCOPE);
      range->before(c10::str("npu:", static_cast<int>(device_), " ", op_.operator_name().name));
    }
    try {
      const dry_run::Hooks* dry = dry_run::hooks.load(std::memory_order_acquire);
      dry ? dry_run::run(*dry, op_, stack_, [this] { run_backing_kernel(); }) : run_backing_kernel();
    } catch (const c10::Error& error) {
      follow_written(); // it may have freed an argument's memory before it failed
      Widening::rethrow_for_npu(op_, error);
    } catch (...) {
      follow_written();
      throw;
    }
    follow_written();
    if (const Observer* observer = active_result_observer.load(std::memory_order_acquire)) {
      (*observer)(op_, torch::jit::last(stack_, stack_.size() - first_));
    }
    for (size_t i = first_; i < stack_.size(); ++i) {
      map_tensors(stack_[i], [this](const Tensor& result) { return lift(result); });
    }
  }

  struct Pair {
    Tensor tensor;
    Tensor twin;
    bool written;
    // The twin's at first: cuDNN rebinds the weights that it is given. Null if it is sparse.
    const c10::StorageImpl* storage;
  };

  static const c10::StorageImpl* storage_of(const Tensor& tensor) {
    return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
  }

  Tensor remember(const Tensor& tensor, Tensor twin, bool written) {
    pairs_.push_back({tensor, twin, written, storage_of(twin)});
    return twin;
  }

  void lower_arguments() {
    for (size_t i = 0; i < plan_.arguments.size(); ++i) {
      IValue& value = stack_[first_ + i];
      if (value.isDevice() && value.toDevice().type() == kNpu) {
        device_ = resolve_device(value.toDevice().index());
        value = backing_device(device_);
      } else if (value.isDevice()) {
        results_stay_off_npu_ = plan_.takes_device;
      } else {
        const bool in_list = !value.isTensor();
        // As on CUDA, advanced indexing takes its indices from the CPU too.
        const bool is_index = plan_.is_aten && in_list && is_index_list(value);
        map_tensors(value, [&](const Tensor& tensor) {
          check_device(tensor, i, is_index);
          if (plan_.has_our_kernel) {
            check_storage(tensor, i);
          }
          return lower(tensor, plan_.arguments[i].written, in_list);
        });
      }
    }
    device_ = resolve_device(device_ < 0 ? fallback_device_ : device_);
    if (stray_) {
      refuse_device(stray_->first, stray_->second);
    }
  }

  void check_device(const Tensor& tensor, size_t argument, bool is_index) {
    if (!tensor.defined()) {
      return;
    }
    const auto [written, any_device] = plan_.arguments[argument];
    if (any_device || (plan_.is_aten && plan_.takes_device)) {
      if (on_npu(tensor) && fallback_device_ < 0) {
        fallback_device_ = tensor.get_device();
      }
    } else if (on_npu(tensor)) {
      if (device_ >= 0 && device_ != tensor.get_device()) {
        refuse_device(argument, tensor.device());
      }
      device_ = tensor.get_device();
    } else if (!tensor.is_cpu() || written || !(is_index || tensor.dim() == 0)) {
      stray_.emplace(argument, tensor.device());
    }
  }

  [[noreturn]] void refuse_device(size_t argument, c10::Device found) const {
    TORCH_CHECK(
        false,
        "Expected all tensors to be on the same device, but found at least two devices, ",
        c10::Device(kNpu, device_), " and ", found, "! (when checking argument ",
        op_.schema().arguments()[argument].name(), " of ", op_.operator_name(), ")");
  }

  // A storage can be shrunk under its tensors, as FSDP does to free a parameter.
  void check_storage(const Tensor& tensor, size_t argument) const {
    if (!tensor.has_storage() || tensor.is_nested() || tensor.numel() == 0) {
      return;
    }
    const size_t needed = tensor.is_contiguous()
        ? (tensor.storage_offset() + tensor.numel()) * tensor.itemsize()
        : at::detail::computeStorageNbytes(
              tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
    TORCH_CHECK(
        needed <= tensor.storage().nbytes() || tensor._is_zerotensor(),
        op_.operator_name(), ": ", op_.schema().arguments()[argument].name(), " needs ", needed,
        " bytes, but its storage has been resized to ", tensor.storage().nbytes());
  }

  Tensor lower(const Tensor& tensor, bool written, bool in_list) {
    if (!tensor.defined() || !(on_npu(tensor) || written)) {
      return tensor;
    }
    writes_ |= written;
    may_widen_ |= !plan_.fresh_results && plan_.widening.concerns(tensor.scalar_type());
    // Kernels test `out.is_same(self)`. Lists are not searched: they can be thousands long.
    if (!in_list) {
      for (Pair& pair : pairs_) {
        if (pair.tensor.is_same(tensor)) {
          pair.written |= written;
          return pair.twin;
        }
      }
    }
    if (on_npu(tensor) && is_sparse(tensor)) {
      const auto lower_part = [&](const Tensor& part) { return lower(part, written, in_list); };
      const c10::Device backing = backing_device(tensor.get_device());
      return remember(tensor, relabel_sparse(tensor, backing, lower_part), written);
    }
    return remember(tensor, on_npu(tensor) ? to_backing(tensor) : tensor, written);
  }

  void run_backing_kernel() {
    std::optional<BorrowedDefaultGenerator> borrowed;
    if (plan_.generator) {
      IValue& generator = stack_[first_ + *plan_.generator];
      generator = draw_generator(
          generator.isNone() ? default_generator(device_) : generator.toGenerator(), device_);
    } else if (plan_.draws_from_default_generator && !dropout_is_off()) {
      borrowed.emplace(device_);
    }
    const auto kernel = [&] { op_.redispatchBoxed(c10::DispatchKeySet(backing_kernel_), &stack_); };
    if (backing_kernel_ != backing_key()) {
      show_requires_grad();
      kernel();
    } else if (run_tuned(op_, stack_) || (plan_.may_put_by_mask && put_by_mask(stack_)) ||
               (plan_.is_product && run_product(op_, stack_))) {
      return;
    } else if (plan_.fresh_results) {
      run_by_shortcut(op_, stack_, kernel);
    } else if (!plan_.half_route.run_in_float(op_, stack_)) {
      may_widen_ ? plan_.widening.run(op_, stack_, kernel) : kernel();
    }
  }

  // A sparse kernel may look at it to decide what to save for backward.
  void show_requires_grad() const {
    for (const Pair& pair : pairs_) {
      if (pair.tensor.requires_grad() && !pair.twin.is_inference() && on_npu(pair.tensor)) {
        pair.twin.unsafeGetTensorImpl()->set_requires_grad(true);
      }
    }
  }

  bool dropout_is_off() const {
    if (!plan_.dropout_probability) {
      return false;
    }
    const IValue& probability = stack_[first_ + *plan_.dropout_probability];
    return probability.isDouble() && probability.toDouble() == 0;
  }

  void follow_written() {
    if (!writes_) {
      return;
    }
    // A sparse tensor comes after its parts. Lifting them adds pairs, so no reference would last.
    for (size_t i = 0; i < pairs_.size(); ++i) {
      if (!pairs_[i].written || !on_npu(pairs_[i].tensor)) {
        continue;
      }
      const Pair pair = pairs_[i];
      if (is_sparse(pair.tensor)) {
        assign_sparse(pair.tensor, pair.twin, [this](const Tensor& part) { return lift(part); });
      } else {
        follow_twin(pair.tensor, pair.twin);
      }
      // PyTorch generates this step for ATen only. Autograd needs it to notice the write.
      if (plan_.fresh_results && !pair.tensor.is_inference()) {
        pair.tensor.unsafeGetTensorImpl()->bump_version();
      }
    }
  }

  Tensor lift(const Tensor& result) {
    if (!result.defined()) {
      return result;
    }
    const c10::StorageImpl* storage = storage_of(result);
    const Pair* alias = nullptr;
    if (writes_ || (storage && result.storage().use_count() > 1)) {
      for (const Pair& pair : pairs_) {
        if (pair.written && pair.twin.is_same(result)) {
          return pair.tensor;
        }
        if (storage && pair.storage == storage && on_npu(pair.tensor)) {
          alias = &pair;
        }
      }
    }
    if (result.device().type() != config.backing || results_stay_off_npu_) {
      return result;
    }
    if (is_sparse(result)) {
      return relabel_sparse(
          result, {kNpu, device_}, [this](const Tensor& part) { return lift(part); });
    }
    TORCH_CHECK_NOT_IMPLEMENTED(storage, "npu has no tensors of layout ", result.layout());
    if (plan_.fresh_results && (alias || !result.is_contiguous() || result.storage_offset() != 0)) {
      return to_npu(result.clone(at::MemoryFormat::Contiguous), device_);
    }
    // One backing storage must never have two npu storages: resizing one would strand the other.
    Tensor lifted = alias ? npu_view(alias->tensor.storage(), result) : to_npu(result, device_);
    remember(lifted, result, false);
    return lifted;
  }

  const Plan& plan_;
  const c10::OperatorHandle& op_;
  const c10::DispatchKey backing_kernel_;
  torch::jit::Stack& stack_;
  const size_t first_;
  c10::DeviceIndex device_ = -1;
  c10::DeviceIndex fallback_device_ = -1;
  bool writes_ = false;
  bool may_widen_ = false;
  bool results_stay_off_npu_ = false;
  std::optional<std::pair<size_t, c10::Device>> stray_;
  c10::SmallVector<Pair, 6> pairs_;
};

c10::DispatchKey kernel_key(c10::DispatchKeySet keys, c10::DeviceType device) {
  return key_for(kind_of(keys), device);
}

class Forwarder final : public c10::OperatorKernel {
 public:
  explicit Forwarder(Plan plan) : plan_(std::move(plan)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    Call(plan_, op, kernel_key(keys, config.backing), *stack).run();
  }

 private:
  const Plan plan_;
};

} // namespace

torch::CppFunction forwarding_kernel(
    const c10::OperatorHandle& op,
    const std::vector<std::string>& any_device) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Forwarder>(Plan(op, any_device)));
}

void forward(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const c10::DispatchKey backing_kernel = kernel_key(keys, config.backing);
  if (op.hasComputedKernelForDispatchKey(backing_kernel)) {
    const Plan plan(op, {});
    return Call(plan, op, backing_kernel, *stack).run();
  }
  const c10::DispatchKey kind = kind_of(keys);
  TORCH_CHECK_NOT_IMPLEMENTED(
      kind == c10::DispatchKey::Dense && op.hasKernelForDispatchKey(c10::DispatchKey::CPU),
      op.operator_name(), " is not implemented for ",
      kind == c10::DispatchKey::Dense ? "" : c10::str(kind, " "), "tensors on npu");
  // As on a chip.
  TORCH_WARN(op.operator_name(), " has no npu kernel and will fall back to run on the CPU.");
  at::native::cpu_fallback(op, stack);
}

void mark_kernels(bool on) {
  marks_kernels = on;
}

void set_observer(const Observer* observer) {
  active_observer.store(observer, std::memory_order_release);
}

void set_result_observer(const Observer* observer) {
  active_result_observer.store(observer, std::memory_order_release);
}

} // namespace npu
