#include "Composites.h"

#include <ATen/ExpandUtils.h>
#include <ATen/Functions.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/native/Normalization.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_batch_norm_impl_index_native.h>
#include <ATen/ops/lstm_cell_native.h>
#include <ATen/ops/one_hot_native.h>

#include "Backing.h"
#include "Forward.h"
#include "Relabel.h"

namespace npu {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

// Up to this many tokens, or a head's size, the scores are about as small as the inputs.
constexpr int64_t kShortSequence = 64;

// A backing tensor without memory, to ask PyTorch which kernel it would choose. Unlike a twin, it
// keeps requires_grad, and can stand in for a fake tensor with symbolic sizes.
Tensor stand_in(const OptionalTensor& tensor) {
  if (!tensor || !tensor->defined()) {
    return {};
  }
  const c10::Device device = backing_device(std::max<c10::DeviceIndex>(tensor->get_device(), 0));
  c10::Storage nothing(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(nullptr, device));
  Tensor result = at::detail::make_tensor<c10::TensorImpl>(
      std::move(nothing), c10::DispatchKeySet(backing_key()), tensor->dtype());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor->sym_sizes(), tensor->sym_strides());
  if (tensor->requires_grad() && !c10::InferenceMode::is_enabled()) {
    result.unsafeGetTensorImpl()->set_requires_grad(true);
  }
  return result;
}

// Tracers, function transforms and forward mode follow PyTorch's own formula.
bool is_plain(const Tensor& tensor) {
  return on_npu(tensor) && tensor.layout() == at::kStrided &&
      (tensor.key_set() & at::kTensorSubclassLike).empty() && !tensor._fw_grad(0).defined();
}

// Whether `_ops/attention/sdpa.py` takes the call, and the scores are large enough for it to pay.
// A call with bad arguments is left to PyTorch, which says what is wrong.
bool suits_our_attention(
    const Tensor& query,
    const Tensor& key,
    const Tensor& value,
    const OptionalTensor& mask,
    double dropout,
    bool is_causal,
    bool enable_gqa) {
  const int64_t rank = query.dim();
  const auto is_like_query = [&](const Tensor& tensor) {
    return is_plain(tensor) && tensor.numel() > 0 && tensor.dim() == rank &&
        (rank == 3 || (rank == 4 && tensor.size(0) == query.size(0)));
  };
  if (!is_like_query(query) || !is_like_query(key) || !is_like_query(value) ||
      !query.is_floating_point() || query.itemsize() == 1 || !(0 <= dropout && dropout < 1) ||
      key.size(-1) != query.size(-1) || key.size(-2) != value.size(-2)) {
    return false;
  }
  const int64_t heads = query.size(-3), key_heads = key.size(-3);
  if (value.size(-3) != key_heads || heads % key_heads != 0 ||
      !(enable_gqa || key_heads == heads || key_heads == 1)) {
    return false;
  }
  at::DimVector scores(query.sizes());
  scores.back() = key.size(-2);
  if (mask && mask->defined() &&
      (is_causal || !is_plain(*mask) || !at::is_expandable_to(mask->sizes(), scores))) {
    return false;
  }
  return std::min(query.size(-2), key.size(-2)) > std::max<int64_t>(query.size(-1), kShortSequence);
}

// scaled_dot_product_attention asks this stub, and without it builds the whole score matrix.
int64_t choose_attention(
    const Tensor& query,
    const Tensor& key,
    const Tensor& value,
    const OptionalTensor& mask,
    double dropout,
    bool is_causal,
    std::optional<double> scale,
    bool enable_gqa) {
  if (query.is_nested() || key.is_nested() || value.is_nested()) {
    return static_cast<int64_t>(at::SDPBackend::math);
  }
  const int64_t choice = at::_ops::_fused_sdp_choice::redispatch(
      c10::DispatchKeySet(backing_key()), stand_in(query), stand_in(key), stand_in(value),
      mask ? OptionalTensor(stand_in(mask)) : mask, dropout, is_causal, scale, enable_gqa);
  // Ours stands in for the flash kernel where that gives up, so it follows the same switch.
  const bool is_ours = choice == static_cast<int64_t>(at::SDPBackend::math) &&
      at::globalContext().userEnabledFlashSDP() &&
      suits_our_attention(query, key, value, mask, dropout, is_causal, enable_gqa);
  return is_ours ? static_cast<int64_t>(at::SDPBackend::overrideable) : choice;
}

// Having chosen flash attention, PyTorch calls the CPU's operator for any device not named cuda.
std::tuple<Tensor, Tensor> flash_attention_on_gpu(
    const Tensor& query,
    const Tensor& key,
    const Tensor& value,
    double dropout,
    bool is_causal,
    const OptionalTensor& mask,
    std::optional<double> scale) {
  TORCH_CHECK(!mask || !mask->defined(), "flash attention on a GPU takes no mask");
  const int64_t head_size = query.sym_size(-1).guard_int(__FILE__, __LINE__);
  const int64_t padding = -head_size & 7; // the kernel wants a multiple of 8
  const auto pad = [&](const Tensor& x) { return padding ? at::pad(x, {0, padding}) : x; };
  const auto results = at::_scaled_dot_product_flash_attention(
      pad(query), pad(key), pad(value), dropout, is_causal, /*return_debug_mask=*/false,
      scale.value_or(1 / std::sqrt(head_size)));
  const Tensor& output = std::get<0>(results);
  return {padding ? output.narrow(-1, 0, head_size) : output, std::get<1>(results)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, int64_t> batch_norm_on_gpu(
    const Tensor& input,
    const OptionalTensor& weight,
    const OptionalTensor& bias,
    const OptionalTensor& mean,
    const OptionalTensor& variance,
    bool training,
    double momentum,
    double eps,
    bool cudnn_enabled) {
  constexpr auto kCudnn = at::native::BatchNormBackend::Cudnn;
  if (at::isTensorSubclassLike(input) || input.numel() == 0 ||
      at::native::_select_batch_norm_backend(
          stand_in(input), stand_in(weight), stand_in(bias), stand_in(mean), stand_in(variance),
          training, eps) != kCudnn) {
    return at::native::_batch_norm_impl_index(
        input, weight, bias, mean, variance, training, momentum, eps, cudnn_enabled);
  }
  const auto dense = [](const OptionalTensor& x) {
    return x && x->defined() ? x->contiguous() : Tensor();
  };
  return std::tuple_cat(
      at::cudnn_batch_norm(
          input.contiguous(input.suggest_memory_format()), dense(weight), dense(bias), dense(mean),
          dense(variance), training, momentum, eps),
      std::tuple(static_cast<int64_t>(kCudnn)));
}

// The CPU's kernel takes no generator, and other threads may be drawing from its default one.
std::tuple<Tensor, Tensor> dropout_on_cpu(
    const Tensor& input,
    double probability,
    std::optional<bool> train) {
  if (!train.value_or(true)) {
    return {input.clone(), at::ones_like(input, at::kBool)};
  }
  Tensor output = at::empty_like(input).bernoulli_(1 - probability);
  Tensor mask = output.to(at::kBool, /*non_blocking=*/false, /*copy=*/true);
  output.mul_(input).mul_(probability == 1 ? 0 : 1 / (1 - probability));
  return {std::move(output), std::move(mask)};
}

void forward_dense(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  forward(op, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), stack);
}

// Where no gradient is wanted, the CPU has a kernel that finds no indices.
void max_pool1d_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Tensor& input = torch::jit::last(*stack, op.schema().arguments().size())[0].toTensor();
  if (at::isTensorSubclassLike(input) || input._fw_grad(0).defined() ||
      (at::GradMode::is_enabled() && input.requires_grad())) {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack); // the composite
  } else {
    forward_dense(op, stack);
  }
}

// The CPU has no softmax from half precision to float32, which `half_to_float` asks for.
void softmax_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  c10::IValue &input = stack->end()[-3], &half_to_float = stack->back();
  if (half_to_float.toBool() && at::isReducedFloatingType(input.toTensor().scalar_type())) {
    input = input.toTensor().to(at::kFloat);
    half_to_float = false;
  }
  forward_dense(op, stack);
}

void softmax_backward_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const at::ScalarType input_dtype = stack->back().toScalarType();
  stack->back() = stack->end()[-4].toTensor().scalar_type();
  forward_dense(op, stack);
  stack->back() = stack->back().toTensor().to(input_dtype);
}

// A chip takes int32 classes too, and then answers in int32.
Tensor one_hot(const Tensor& classes, int64_t count) {
  if (classes.scalar_type() == at::kInt) {
    return at::native::one_hot(classes.to(at::kLong), count).to(at::kInt);
  }
  return at::native::one_hot(classes, count);
}

// A chip's cell takes half-precision inputs and states with float32 weights.
std::tuple<Tensor, Tensor> mixed_lstm_cell(
    const Tensor& input,
    at::TensorList states,
    const Tensor& w_ih,
    const Tensor& w_hh,
    const OptionalTensor& b_ih,
    const OptionalTensor& b_hh) {
  const at::ScalarType dtype = input.scalar_type();
  if (!at::isReducedFloatingType(dtype) || w_ih.scalar_type() != at::kFloat || states.size() != 2) {
    return at::native::lstm_cell(input, states, w_ih, w_hh, b_ih, b_hh);
  }
  const auto [h, c] = at::native::lstm_cell(
      input.to(at::kFloat), {states[0].to(at::kFloat), states[1].to(at::kFloat)}, w_ih, w_hh, b_ih,
      b_hh);
  return {h.to(dtype), c.to(dtype)};
}

} // namespace

void register_composites(Overrides& overrides) {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&choose_attention);
  overrides.add_composite("aten::one_hot", TORCH_FN(one_hot));
  overrides.add_composite("aten::lstm_cell", TORCH_FN(mixed_lstm_cell));
  if (backed_by_cpu()) {
    overrides.add("aten::native_dropout", TORCH_FN(dropout_on_cpu));
    overrides.add_boxed_composite<&max_pool1d_on_cpu>("aten::max_pool1d");
    for (const char* name : {"aten::_softmax", "aten::_log_softmax"}) {
      overrides.add(name, torch::CppFunction::makeFromBoxedFunction<&softmax_on_cpu>());
    }
    for (const char* name : {"aten::_softmax_backward_data", "aten::_log_softmax_backward_data"}) {
      overrides.add(name, torch::CppFunction::makeFromBoxedFunction<&softmax_backward_on_cpu>());
    }
    register_recurrent_cells(overrides);
  } else {
    overrides.add_composite("aten::_batch_norm_impl_index", TORCH_FN(batch_norm_on_gpu));
    overrides.add_composite(
        "aten::_scaled_dot_product_flash_attention_for_cpu", TORCH_FN(flash_attention_on_gpu));
  }
}

} // namespace npu
