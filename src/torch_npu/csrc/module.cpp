// The device core's Python bindings.
#include <ATen/ScalarOps.h>
#include <ATen/ThreadLocalPythonObjects.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/Event.h>
#include <torch/csrc/PyInterpreter.h>
#include <torch/csrc/utils/pybind.h>

#include "device/Allocator.h"
#include "device/Autocast.h"
#include "device/DryRun.h"
#include "device/Formats.h"
#include "device/Forward.h"
#include "device/Generator.h"
#include "device/Guard.h"
#include "device/Hooks.h"
#include "device/PageCache.h"
#include "device/Products.h"
#include "device/Registration.h"
#include "device/Relabel.h"
#include "device/Replay.h"
#include "device/Screen.h"
#include "device/Shortcut.h"
#include "device/TorchVersions.h"
#include "device/Trace.h"

namespace torch::jit {
// From jit/python/pybind_utils.h, which takes longer to compile than the rest of the core.
TORCH_PYTHON_API py::object toPyObject(c10::IValue value);
TORCH_PYTHON_API c10::IValue toIValue(py::handle, const c10::TypePtr&, std::optional<int32_t>);
} // namespace torch::jit

namespace npu {
namespace {

// Calls `function` with the operator's name and a list of its arguments, until it returns False for
// that operator. The result is leaked, since another thread may be inside it when it is replaced.
const Observer* observer_for(const std::optional<py::function>& function) {
  if (!function) {
    return nullptr;
  }
  auto* unwanted = new std::unordered_set<c10::OperatorName>;
  return new Observer([function = *function, unwanted](const auto& op, auto arguments) {
    const py::gil_scoped_acquire gil;
    if (unwanted->contains(op.operator_name())) {
      return;
    }
    py::list values;
    for (const c10::IValue& argument : arguments) {
      values.append(torch::jit::toPyObject(argument));
    }
    if (function(c10::toString(op.operator_name()), values).ptr() == Py_False) {
      unwanted->insert(op.operator_name());
    }
  });
}

// Leaks `function`, which PyTorch keeps until after Python has shut down.
MetadataHook metadata_hook(py::function function) {
  return [handle = function.release()](const at::Tensor& tensor, TensorMetadata& metadata) {
    const py::gil_scoped_acquire gil;
    if (const py::object added = handle(tensor, metadata); !added.is_none()) {
      metadata.merge(added.cast<TensorMetadata>());
    }
  };
}

// For an owner that may let go of it without the GIL, or after Python has shut down.
std::shared_ptr<c10::SafePyObject> kept(py::object object) {
  return std::make_shared<c10::SafePyObject>(object.release().ptr(), getPyInterpreter());
}

Allocation& allocation_of(const c10::Storage& storage) {
  Allocation* allocation = find_allocation(storage.data_ptr());
  TORCH_CHECK(allocation, "expected memory that an npu allocated, not memory from elsewhere");
  return *allocation;
}

const c10::Event& event_of(const py::handle& event) {
  TORCH_CHECK_TYPE(THPEvent_Check(event.ptr()), "expected an event");
  return reinterpret_cast<THPEvent*>(event.ptr())->event;
}

// As a Python kernel gets it: the dispatcher holds dtypes and memory formats as numbers.
py::object to_python(const c10::Argument& argument, const c10::IValue& value) {
  if (value.isInt()) {
    const auto optional = argument.real_type()->cast<c10::OptionalType>();
    const auto kind = (optional ? optional->getElementType() : argument.real_type())->kind();
    if (kind == c10::TypeKind::ScalarTypeType) {
      return py::cast(value.toScalarType());
    }
    if (kind == c10::TypeKind::MemoryFormatType) {
      return py::cast(value.toMemoryFormat());
    }
  }
  return torch::jit::toPyObject(value);
}

py::dict by_name(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> values) {
  py::dict arguments;
  for (size_t i = 0; i < values.size(); ++i) {
    const c10::Argument& argument = op.schema().arguments()[i];
    arguments[argument.name().c_str()] = to_python(argument, values[i]);
  }
  return arguments;
}

// Appends a `Touch` of _runtime/trace.py for each dense npu tensor in `value`.
void add_touches(py::list& touches, const c10::IValue& value, int64_t place) {
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) {
      add_touches(touches, item, place);
    }
  }
  if (!value.isTensor()) {
    return;
  }
  const at::Tensor& tensor = value.toTensor();
  const bool is_dense = on_npu(tensor) && tensor.has_storage() && !tensor.is_nested();
  Allocation* allocation = is_dense ? find_allocation(tensor.storage().data_ptr()) : nullptr;
  if (!allocation || tensor.numel() == 0) {
    return;
  }
  const size_t bytes = tensor.storage().nbytes();
  py::object part = py::none();
  if (tensor.nbytes() != bytes || !tensor.is_non_overlapping_and_dense()) {
    part = py::make_tuple(
        tensor.itemsize(), tensor.storage_offset(), py::tuple(py::cast(tensor.sizes().vec())),
        py::tuple(py::cast(tensor.strides().vec())));
  }
  trace::Origin& origin = allocation->origin;
  touches.append(
      py::make_tuple(place, origin.name(), part, tensor.get_device(), origin.stream, bytes));
}

void bind_trace(py::module_& module) {
  // The tracer is leaked, like an observer. It gets the arguments of the `detailed` operators only.
  module.def(
      "start_trace",
      [](py::function ran, py::function host_waited, std::unordered_set<std::string> detailed) {
        const auto tell = [ran, detailed](
                              const c10::OperatorHandle& op, c10::Stream stream,
                              trace::Values arguments, trace::Values results) {
          const py::gil_scoped_acquire gil;
          py::list touches;
          int64_t place = 0;
          for (const trace::Values values : {arguments, results}) {
            for (const c10::IValue& value : values) {
              add_touches(touches, value, place++);
            }
          }
          const c10::OperatorName& name = op.operator_name();
          ran(py::make_tuple(name.name, name.overload_name),
              py::make_tuple(static_cast<int>(stream.device_index()), stream.id()), touches,
              detailed.contains(name.name) ? py::object(by_name(op, arguments)) : py::none());
        };
        trace::active_tracer = new trace::Tracer{tell, [host_waited] {
                                                   const py::gil_scoped_acquire gil;
                                                   host_waited();
                                                 }};
      });
  module.def("stop_trace", [] { trace::active_tracer = nullptr; });
  module.def("take_trace", &trace::take);
  module.def("is_traced", [] { return trace::tracer() != nullptr; });
  module.def("nest_untraced", [](int step) { trace::muted_depth += step; });
  module.def("touches", [](const std::vector<at::Tensor>& tensors, int64_t place) {
    py::list touches;
    add_touches(touches, tensors, place);
    return touches;
  });
}

void bind_screens(py::module_& module) {
  using DtypeList = std::vector<std::optional<at::ScalarType>>;
  const auto as_set = [](const DtypeList& list) {
    Dtypes dtypes;
    for (const auto dtype : list) {
      dtypes.set(static_cast<size_t>(dtype.value_or(at::ScalarType::Undefined)));
    }
    return dtypes;
  };
  py::class_<Screen>(module, "Screen")
      .def(
          py::init([as_set](bool every_call, const DtypeList& dtypes, int64_t rank_above,
                            const DtypeList& casts_to, bool channels_last, bool sparse,
                            const std::vector<int64_t>& formats) {
            return Screen{
                every_call, as_set(dtypes), rank_above, as_set(casts_to), channels_last, sparse, formats};
          }),
          py::arg("every_call"), py::arg("dtypes"), py::arg("rank_above"), py::arg("casts_to"),
          py::arg("channels_last"), py::arg("sparse"), py::arg("formats"));
  py::enum_<Verdict>(module, "Verdict")
      .value("passed", Verdict::kPassed)
      .value("refused", Verdict::kRefused)
      .value("casts_to_float", Verdict::kCastsToFloat);
  module.def("set_screens", [](py::function judge, const std::unordered_map<std::string, Screen>& screens) {
    const auto call = [judge](const c10::OperatorHandle& op, auto values, bool computes) {
      const py::gil_scoped_acquire gil;
      ++trace::muted_depth;
      const auto unmute = c10::make_scope_exit([] { --trace::muted_depth; });
      const py::dict arguments = by_name(op, values);
      return py::cast<Verdict>(judge(c10::toString(op.operator_name()), arguments, computes));
    };
    set_screens(new Judge(call), screens);
  });
  module.def("nest_unjudged", [](int step) { return unjudged_depth += step; });
}

// `plan` answers with the results, or else the kernel runs. If it answers with a function, that is
// given the kernel's results or its error's text, and may in turn answer with results.
void call_as_planned(
    const py::function& plan,
    const c10::OperatorHandle& op,
    torch::jit::Stack& stack,
    dry_run::Kernel kernel,
    bool takes_stand_in) {
  const py::gil_scoped_acquire gil;
  const size_t count = op.schema().arguments().size(), first = stack.size() - count;
  py::object answer = plan(
      c10::toString(op.operator_name()), by_name(op, torch::jit::last(stack, count)), takes_stand_in);
  if (!py::isinstance<py::list>(answer)) {
    const py::object then = std::exchange(answer, py::none());
    try {
      const py::gil_scoped_release released;
      kernel();
    } catch (const c10::Error& error) {
      if (then.is_none() || (answer = then(error.what_without_backtrace())).is_none()) {
        throw;
      }
    }
    if (answer.is_none() && !then.is_none()) {
      py::list results;
      for (const c10::IValue& result : torch::jit::last(stack, stack.size() - first)) {
        results.append(torch::jit::toPyObject(result));
      }
      answer = then(results);
    }
  }
  if (!answer.is_none()) {
    stack.resize(first);
    for (const py::handle result : answer) {
      const c10::Argument& declared = op.schema().returns().at(stack.size() - first);
      stack.push_back(torch::jit::toIValue(result, declared.type(), std::nullopt));
    }
  }
}

void bind_dry_run(py::module_& module) {
  // The hooks are leaked, like an observer.
  module.def(
      "start_dry_run",
      [](py::function plan, py::function allocated, py::function may_overflow,
         int64_t small_elements, const std::vector<std::string>& host_operators) {
        const auto* hooks = new dry_run::Hooks{
            [plan](const auto& op, auto& stack, auto kernel, bool takes_stand_in) {
              call_as_planned(plan, op, stack, kernel, takes_stand_in);
            },
            [allocated](uintptr_t identity, int device, int64_t bytes) {
              const py::gil_scoped_acquire gil;
              allocated(identity, device, bytes);
            },
            [may_overflow](int device) {
              const py::gil_scoped_acquire gil;
              return may_overflow(device).cast<bool>();
            },
            small_elements};
        dry_run::start(hooks, host_operators);
      });
  module.def("stop_dry_run", [] { dry_run::hooks = nullptr; });
  module.def("nest_computing", [](int step) { return dry_run::computing_depth += step; });
  module.def("take_freed", &dry_run::take_freed);
  module.def("memory_identity", [](const at::Tensor& tensor) {
    return reinterpret_cast<uintptr_t>(find_allocation(tensor.storage().data_ptr()));
  });
  const auto values_of = [](const at::Tensor& tensor) {
    return on_npu(tensor) ? backing_storage(tensor.storage()) : tensor.storage();
  };
  module.def("is_stand_in", [values_of](const at::Tensor& tensor) {
    return tensor.has_storage() && dry_run::is_stand_in(values_of(tensor));
  });
  module.def("set_stand_in", [values_of](const at::Tensor& tensor, bool stands_in) {
    if (tensor.has_storage()) {
      dry_run::set_stand_in(values_of(tensor), stands_in);
    }
  });
}

// As the dispatcher takes it from Python, where a number may stand for a tensor.
c10::IValue from_python(const c10::Argument& argument, py::handle value) {
  const bool is_number =
      PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()) || PyComplex_Check(value.ptr());
  if (!is_number || argument.type()->kind() != c10::TypeKind::TensorType) {
    return torch::jit::toIValue(value, argument.real_type(), argument.N());
  }
  const c10::IValue number = torch::jit::toIValue(value, c10::NumberType::get(), std::nullopt);
  return at::native::wrapped_scalar_tensor(number.toScalar());
}

void bind_replay(py::module_& module) {
  using namespace replay;
  using Numbers = std::vector<int64_t>;
  py::class_<View>(module, "View")
      .def(py::init<Slot, at::ScalarType, Numbers, Numbers, int64_t, bool, bool>());
  py::class_<Memory>(module, "Memory")
      .def(py::init<decltype(Memory::kept)>())
      .def_readonly("temporaries", &Memory::temporaries);
  py::class_<Step>(module, "Step")
      .def(py::init([](const char* name, const char* overload, PlacedViews results, std::vector<Slot> last_uses) {
        Step step{c10::Dispatcher::singleton().findSchemaOrThrow(name, overload), {}, results, last_uses};
        for (const c10::Argument& argument : step.op.schema().arguments()) {
          step.arguments.push_back({argument.default_value().value_or(c10::IValue())});
        }
        return step;
      }))
      .def("set", [](Step& step, const std::string& name, py::handle value, PlacedViews views) {
        const size_t place = step.op.schema().argumentIndexWithName(name).value();
        step.arguments[place] = {from_python(step.op.schema().arguments()[place], value), views};
      });
  module.def("run_steps", [](const std::vector<Step*>& steps, Memory& memory, py::function wait_for) {
    const py::gil_scoped_release released;
    for (const Step* step : steps) {
      step->run(memory, [&](const c10::IValue& work) {
        const py::gil_scoped_acquire gil;
        wait_for(torch::jit::toPyObject(work));
      });
    }
  });
}

void bind_memory(py::module_& module) {
  module.def("idle_host_bytes", &page_cache::idle_bytes);
  module.def("memory_fraction", &memory_fraction);
  module.def("set_memory_fraction", &set_memory_fraction);
  module.def("follow_backing", &follow_backing);
  module.def("uncounted_storage", &uncounted_storage);

  const auto figures = [](const c10::CachingAllocator::Stat& stat) {
    return py::dict(
        py::arg("current") = stat.current, py::arg("peak") = stat.peak,
        py::arg("allocated") = stat.allocated, py::arg("freed") = stat.freed);
  };
  // For the versions whose torch.accelerator cannot ask the allocator.
  module.def("memory_info", [](c10::DeviceIndex device) {
    return std::pair(memory_info(device), backing_device(resolve_device(device)));
  });
  module.def("memory_stats", [figures](c10::DeviceIndex device) {
    const auto stats = allocator()->getDeviceStats(device);
    return py::make_tuple(
        figures(stats.allocation.front()), figures(stats.allocated_bytes.front()), stats.num_ooms);
  });
  module.def("empty_cache", [] { allocator()->emptyCache(); });
  module.def("reset_peaks", [](c10::DeviceIndex device) { allocator()->resetPeakStats(device); });
  module.def("reset_totals", [](c10::DeviceIndex device) {
    allocator()->resetAccumulatedStats(device);
  });

  const auto pinned = [] { return compat::getHostAllocator(kNpu); };
  module.def("pinned_stats", [pinned, figures] {
    at::HostStats stats = pinned()->get_stats();
    const auto [held, held_bytes, used, used_bytes] = compat::figures_of(stats);
    return py::dict(
        py::arg("allocations") = figures(held), py::arg("allocated_bytes") = figures(held_bytes),
        py::arg("active_requests") = figures(used), py::arg("active_bytes") = figures(used_bytes));
  });
  module.def("empty_pinned_cache", [pinned] { pinned()->empty_cache(); });
  module.def("reset_pinned_peaks", [pinned] { pinned()->reset_peak_stats(); });
  module.def("reset_pinned_totals", [pinned] { pinned()->reset_accumulated_stats(); });
}

void bind_formats(py::module_& module) {
  using Shape = std::optional<std::vector<int64_t>>;
  module.def("register_formats", [](const py::function& describe, const py::function& restore) {
    register_formats(metadata_hook(describe), metadata_hook(restore));
  });
  module.def("get_format", [](const c10::Storage& storage) -> std::pair<int64_t, Shape> {
    if (const Allocation* allocation = find_allocation(storage.data_ptr())) {
      return {allocation->format, allocation->cast_shape};
    }
    return {kNoFormat, std::nullopt};
  });
  module.def("set_format", [](const c10::Storage& storage, int64_t format, const Shape& shape) {
    allocation_of(storage).format = format;
    allocation_of(storage).cast_shape = shape;
  });
}

} // namespace

PYBIND11_MODULE(npu_core, module) {
  module.def(
      "start",
      [](c10::Device backing, int device_count, int64_t capacity,
         bool slow_half, bool slow_bfloat16, const std::vector<std::string>& overridden,
         const ByOperator& traits, const ByOperator& any_device) {
        TORCH_CHECK(!at::isPrivateUse1HooksRegistered(), "another device already holds PrivateUse1");
        config = {
            backing.type(), static_cast<c10::DeviceIndex>(device_count), capacity, slow_half,
            slow_bfloat16};
        npu::traits = traits;
        if (backed_by_cpu()) {
          page_cache::install();
        }
        c10::SetAllocator(kNpu, allocator());
        register_guard();
        register_hooks();
        register_aten(overridden, any_device);
      },
      py::arg("backing"), py::arg("device_count"), py::arg("capacity"),
      py::arg("slow_half"), py::arg("slow_bfloat16"), py::arg("overridden"), py::arg("traits"),
      py::arg("any_device"));
  module.def("route_products", [](std::optional<py::function> load_kernel, int64_t linear_rows, int64_t onednn_rows) {
    product_policy.most_linear_rows = linear_rows;
    product_policy.most_onednn_rows = onednn_rows;
    if (load_kernel) {
      product_policy.load_kernel = [load = load_kernel->release()] {
        const py::gil_scoped_acquire gil;
        return load().cast<bool>();
      };
    }
  });
  module.def("set_gpu", [](size_t npu, c10::DeviceIndex gpu) { gpus.at(npu) = gpu; });
  module.def("register_operator", &register_npu_operator);
  module.def(
      "register_autocast", &register_autocast, py::arg("lower_precision"), py::arg("float32"),
      py::arg("float32_result"), py::arg("widest"));
  module.def("add_shortcut", &add_shortcut);
  module.def("add_launch_shortcut", [](const std::string& op, std::vector<Result> results, py::function launch) {
    const auto call = [launch = kept(std::move(launch))](c10::ArrayRef<uintptr_t> addresses) {
      const py::gil_scoped_acquire gil;
      py::handle(launch->ptr(getPyInterpreter()))(addresses.vec());
    };
    add_launch_shortcut(op, std::move(results), call);
  });
  module.def("forget_shortcuts", &forget_shortcuts);
  module.def("mark_kernels", &mark_kernels);
  module.def("observe", [](const std::optional<py::function>& observer) {
    set_observer(observer_for(observer));
  });
  module.def("observe_results", [](const std::optional<py::function>& observer) {
    set_result_observer(observer_for(observer));
  });
  bind_screens(module);
  bind_trace(module);
  bind_dry_run(module);
  bind_replay(module);
  bind_memory(module);
  bind_formats(module);

  module.def("current_device", [] { return static_cast<int>(current_device()); });
  module.def("set_device", [](c10::DeviceIndex index) {
    c10::impl::getDeviceGuardImpl(kNpu)->setDevice({kNpu, index});
  });
  module.def("in_backing_scope", [] { return BackingScope::device() >= 0; });
  module.def("backing_scope_device", [] { return static_cast<int>(BackingScope::device()); });
  module.def("call_in_backing_scope", [](c10::DeviceIndex device, const py::function& function) {
    const BackingScope scope(resolve_device(device));
    return function();
  });

  module.def("default_stream", [](c10::DeviceIndex index) {
    return c10::impl::getDeviceGuardImpl(kNpu)->getDefaultStream({kNpu, index}).id();
  });
  // torch.Event's own method refuses an event of a subclass.
  module.def("elapsed_time", [](const py::handle& start, const py::handle& end) {
    return event_of(start).elapsedTime(event_of(end));
  });
  module.def("is_capturing", &is_capturing);
  module.def("set_capturing", [](bool on) {
    at::impl::ThreadLocalPythonObjects::set(kCaptureKey, on ? kept(py::bool_(true)) : nullptr);
  });

  module.def("default_generator", &default_generator);
  module.def("draw_generator", [] {
    const auto device = resolve_device(BackingScope::device());
    return draw_generator(default_generator(device), device);
  });

  module.def("to_backing", [](const at::Tensor& tensor) {
    TORCH_CHECK(on_npu(tensor), "expected an npu tensor, but got one on ", tensor.device());
    return to_backing(tensor);
  });
  module.def("to_npu", [](const at::Tensor& tensor, c10::DeviceIndex device) {
    TORCH_CHECK(
        tensor.device() == backing_device(resolve_device(device)),
        "a tensor on ", tensor.device(), " cannot back npu:", static_cast<int>(device));
    return to_npu(tensor, resolve_device(device));
  });
}

} // namespace npu
