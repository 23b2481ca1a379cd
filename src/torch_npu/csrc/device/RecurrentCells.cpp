// Each cell returns a workspace, which autograd hands to its backward. Like the GPU's, it holds
// the gates after their activations, side by side.
#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include "Composites.h"

namespace npu {
namespace {

using at::Tensor;

bool is_given(const std::optional<Tensor>& tensor) {
  return tensor && tensor->defined();
}

Tensor plus(const Tensor& tensor, const std::optional<Tensor>& addend) {
  return is_given(addend) ? tensor + *addend : tensor;
}

Tensor bias_gradient(const Tensor& grad_gates, bool has_bias) {
  return has_bias ? grad_gates.sum(0) : Tensor();
}

template <size_t N>
std::array<Tensor, N> split_gates(const Tensor& gates) {
  TORCH_CHECK(
      gates.dim() == 2 && gates.size(1) % N == 0,
      "expected gates of shape [batch, ", N, " * hidden], but got ", gates.sizes());
  std::array<Tensor, N> parts;
  std::ranges::move(gates.unsafe_chunk(N, 1), parts.begin());
  return parts;
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell(
    const Tensor& input_gates,
    const Tensor& hidden_gates,
    const Tensor& cx,
    const std::optional<Tensor>& input_bias,
    const std::optional<Tensor>& hidden_bias) {
  const Tensor gates = plus(input_gates, input_bias) + plus(hidden_gates, hidden_bias);
  const auto [input, forget, candidate, output] = split_gates<4>(gates);
  const Tensor cy = (forget.sigmoid_() * cx).addcmul_(input.sigmoid_(), candidate.tanh_());
  return {cy.tanh().mul_(output.sigmoid_()), cy, gates};
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(
    const std::optional<Tensor>& grad_hy,
    const std::optional<Tensor>& grad_cy,
    const Tensor& cx,
    const Tensor& cy,
    const Tensor& workspace,
    bool has_bias) {
  const auto [input, forget, candidate, output] = split_gates<4>(workspace);
  const Tensor squashed = cy.tanh();
  const Tensor grad_h = is_given(grad_hy) ? *grad_hy : at::zeros_like(cy);
  const Tensor grad_c = plus(at::tanh_backward(grad_h * output, squashed), grad_cy);
  const Tensor grad_gates = at::cat(
      {at::sigmoid_backward(grad_c * candidate, input),
       at::sigmoid_backward(grad_c * cx, forget),
       at::tanh_backward(grad_c * input, candidate),
       at::sigmoid_backward(grad_h * squashed, output)},
      1);
  return {grad_gates, grad_c * forget, bias_gradient(grad_gates, has_bias)};
}

std::tuple<Tensor, Tensor> gru_cell(
    const Tensor& input_gates,
    const Tensor& hidden_gates,
    const Tensor& hx,
    const std::optional<Tensor>& input_bias,
    const std::optional<Tensor>& hidden_bias) {
  const auto [x_reset, x_update, x_new] = split_gates<3>(plus(input_gates, input_bias));
  const auto [h_reset, h_update, h_new] = split_gates<3>(plus(hidden_gates, hidden_bias));
  const Tensor reset = (x_reset + h_reset).sigmoid_();
  const Tensor update = (x_update + h_update).sigmoid_();
  const Tensor candidate = at::addcmul(x_new, reset, h_new).tanh_();
  return {
      at::addcmul(candidate, update, hx - candidate),
      at::cat({reset, update, candidate, hx, h_new}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>
gru_cell_backward(const Tensor& grad_hy, const Tensor& workspace, bool has_bias) {
  const auto [reset, update, candidate, hx, h_new] = split_gates<5>(workspace);
  const Tensor grad_hx = grad_hy * update;
  const Tensor grad_new = at::tanh_backward(grad_hy - grad_hx, candidate);
  const Tensor grad_reset = at::sigmoid_backward(grad_new * h_new, reset);
  const Tensor grad_update = at::sigmoid_backward(grad_hy * (hx - candidate), update);
  const Tensor grad_input = at::cat({grad_reset, grad_update, grad_new}, 1);
  const Tensor grad_hidden = at::cat({grad_reset, grad_update, grad_new * reset}, 1);
  return {
      grad_input, grad_hidden, grad_hx, bias_gradient(grad_input, has_bias),
      bias_gradient(grad_hidden, has_bias)};
}

} // namespace

void register_recurrent_cells(Overrides& overrides) {
  overrides.add("aten::_thnn_fused_lstm_cell", TORCH_FN(lstm_cell));
  overrides.add("aten::_thnn_fused_lstm_cell_backward_impl", TORCH_FN(lstm_cell_backward));
  overrides.add("aten::_thnn_fused_gru_cell", TORCH_FN(gru_cell));
  overrides.add("aten::_thnn_fused_gru_cell_backward", TORCH_FN(gru_cell_backward));
}

} // namespace npu
