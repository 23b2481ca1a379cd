#include "Screen.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <algorithm>
#include <mutex>

#include "Allocator.h"
#include "Registration.h"
#include "Relabel.h"
#include "Sparse.h"
#include "TorchVersions.h"

namespace npu {
namespace {

struct ScreenEntry {
  Screen screen;
  bool applied = false; // by the forwarding kernel, or by a Screener
};

const Judge* active_judge = nullptr;
Screen every_operator;
std::mutex screens_mutex;
auto& screen_entries = *new std::unordered_map<c10::OperatorName, ScreenEntry>;

bool has_one_of(const std::vector<int64_t>& formats, const at::Tensor& tensor) {
  if (formats.empty() || !tensor.has_storage()) {
    return false;
  }
  const Allocation* allocation = find_allocation(tensor.storage().data_ptr());
  return allocation && std::ranges::count(formats, allocation->format);
}

bool holds_unusual_tensor(const Screen& screen, const c10::IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    const bool has_dtype = screen.dtypes[static_cast<size_t>(tensor.scalar_type())];
    if (!tensor.defined()) {
      return has_dtype;
    }
    return on_npu(tensor) &&
        (has_dtype || tensor.dim() > screen.rank_above || (screen.sparse && is_sparse(tensor)) ||
         has_one_of(screen.formats, tensor));
  }
  return value.isTensorList() && std::ranges::any_of(value.toListRef(), [&](const auto& item) {
           return holds_unusual_tensor(screen, item);
         });
}

bool lets_through(
    const Screen& screen,
    const c10::OperatorHandle& op,
    c10::ArrayRef<c10::IValue> arguments) {
  const bool reads_numbers = screen.casts_to.any() || screen.channels_last;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (holds_unusual_tensor(screen, arguments[i])) {
      return true;
    }
    if (reads_numbers && arguments[i].isInt()) {
      const std::string& name = op.schema().arguments()[i].name();
      const auto format = arguments[i].toMemoryFormat();
      const size_t number = arguments[i].toInt(); // upstream numbers dtypes beyond PyTorch's
      if ((name == "dtype" && (number >= screen.casts_to.size() || screen.casts_to[number])) ||
          (name == "memory_format" && screen.channels_last &&
           format != at::MemoryFormat::Contiguous && format != at::MemoryFormat::Preserve)) {
        return true;
      }
    }
  }
  return screen.every_call;
}

// Stands in front of a kernel that is not forwarded: a composite, a view or one of our own.
class Screener final : public c10::OperatorKernel {
 public:
  Screener(const Screen& screen, compat::KeptKernel kernel)
      : screen_(screen), kernel_(std::move(kernel)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const size_t count = op.schema().arguments().size();
    const auto arguments = torch::jit::last(*stack, count);
    const Verdict verdict = !unjudged_depth && lets_through(screen_, op, arguments)
        ? (*active_judge)(op, arguments, /*computes=*/false)
        : Verdict::kPassed;
    if (verdict == Verdict::kCastsToFloat) {
      torch::jit::peek(*stack, *op.schema().argumentIndexWithName("dtype"), count) = at::kFloat;
    }
    // A refusal belongs to the whole call, and its parts would only repeat it.
    const bool refused = verdict == Verdict::kRefused;
    unjudged_depth += refused;
    const auto restore = c10::make_scope_exit([refused] { unjudged_depth -= refused; });
    kernel_.callBoxed(op, keys, stack);
  }

 private:
  const Screen& screen_;
  const compat::KeptKernel kernel_;
};

void put_screener_before(const c10::OperatorHandle& op, const Screen& screen) {
  using Key = c10::DispatchKey;
  std::vector<std::pair<Key, compat::KeptKernel>> kernels;
  kernels.emplace_back(Key::PrivateUse1, compat::current_kernel(op, Key::PrivateUse1));
  // A composite falls apart in autograd, and reaches the device's key only in inference mode.
  if (op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd)) {
    constexpr Key key = Key::AutogradPrivateUse1;
    kernels.emplace_back(key, compat::current_kernel(op, key));
  }
  // PyTorch warns of a kernel that hides another, as this one means to.
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
  const std::string name_space(*op.operator_name().getNamespace());
  for (auto& [key, kernel] : kernels) {
    new_library(name_space.c_str(), key)
        .impl(
            c10::toString(op.operator_name()).c_str(),
            torch::CppFunction::makeFromBoxedFunctor(
                std::make_unique<Screener>(screen, std::move(kernel))));
  }
}

} // namespace

void set_screens(const Judge* judge, const std::unordered_map<std::string, Screen>& screens) {
  const std::scoped_lock lock(screens_mutex);
  active_judge = judge;
  every_operator = {};
  for (auto& [name, entry] : screen_entries) {
    entry.screen = {};
  }
  for (const auto& [name, screen] : screens) {
    if (name == "*") {
      every_operator = screen;
      continue;
    }
    const auto op = c10::Dispatcher::singleton().findSchema(torch::jit::parseName(name));
    TORCH_CHECK(op, "there is no operator ", name, " to screen");
    ScreenEntry& entry = screen_entries[op->operator_name()];
    entry.screen = screen;
    if (!std::exchange(entry.applied, true)) {
      put_screener_before(*op, entry.screen);
    }
  }
}

const Screen& screen_of(const c10::OperatorName& name) {
  const std::scoped_lock lock(screens_mutex);
  return screen_entries[name].screen;
}

void note_forwarded(const c10::OperatorName& name) {
  const std::scoped_lock lock(screens_mutex);
  screen_entries[name].applied = true;
}

void screen_forwarded(
    const Screen& screen,
    const c10::OperatorHandle& op,
    c10::ArrayRef<c10::IValue> arguments) {
  if ((lets_through(screen, op, arguments) || lets_through(every_operator, op, arguments)) &&
      !unjudged_depth) {
    (*active_judge)(op, arguments, /*computes=*/true);
  }
}

} // namespace npu
