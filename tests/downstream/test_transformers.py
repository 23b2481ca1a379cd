"""transformers and peft, unmodified, on the paths that they take when they find an npu."""

import pytest
import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from tests.downstream.support import (
    LAYERS,
    VOCABULARY,
    counting_sequences,
    npu_calls,
    relative_error,
    tiny_llama,
)

FLASH = "flash_attention_2"
STEPS = 6


def lora_trainer(folder, **arguments):
    # With dropout, a resumed run matches only if the npu's generator was restored.
    lora = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", lora_dropout=0.1)
    arguments = TrainingArguments(
        folder,
        bf16=True,
        max_steps=STEPS,
        save_steps=STEPS // 2,
        logging_steps=1,
        learning_rate=1e-2,
        per_device_train_batch_size=4,
        report_to="none",
        disable_tqdm=True,
        **arguments,
    )
    model = get_peft_model(tiny_llama(FLASH, torch.bfloat16), lora)
    return Trainer(model, arguments, train_dataset=counting_sequences(8))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"optim": "adamw_torch_npu_fused", "activation_checkpointing": True}],
    ids=["defaults", "fused optimizer and recomputation"],
)
def test_lora_learns_and_resumes_exactly(tmp_path, arguments):
    whole = lora_trainer(tmp_path / "whole", **arguments)
    whole.train()
    losses = [entry["loss"] for entry in whole.state.log_history if "loss" in entry]
    assert whole.model.device.type == "npu"
    assert losses[-1] < losses[0] - 1

    resumed = lora_trainer(tmp_path / "resumed", **arguments)
    with npu_calls() as calls:
        resumed.train(resume_from_checkpoint=str(tmp_path / "whole" / f"checkpoint-{STEPS // 2}"))
    assert calls["npu_fusion_attention_grad"] == LAYERS * STEPS // 2
    adapters = [get_peft_model_state_dict(trainer.model) for trainer in (resumed, whole)]
    torch.testing.assert_close(*adapters, rtol=0, atol=0)


def batch_of(kind):
    """The arguments of a forward pass, and which of its tokens are real."""
    tokens = torch.randint(1, VOCABULARY, (2, 10), generator=torch.Generator().manual_seed(0))
    real = torch.ones_like(tokens, dtype=torch.bool)
    if kind == "packed":
        positions = torch.cat([torch.arange(13), torch.arange(7)])
        return {"input_ids": tokens.view(1, -1), "position_ids": positions[None]}, real.view(1, -1)
    if kind == "padded":
        real[0, :4] = False
    return {"input_ids": tokens, "attention_mask": real.long()}, real


@pytest.mark.parametrize("kind", ["full", "padded", "packed"])
def test_flash_attention_is_as_exact_as_eager_attention(kind):
    batch, real = batch_of(kind)

    def logits_and_gradient(attention, dtype, device):
        model = tiny_llama(attention, torch.float16).to(device, dtype)
        inputs = {name: tensor.to(device) for name, tensor in batch.items()}
        logits = model(**inputs, use_cache=False).logits[real]
        logits.float().logsumexp(-1).sum().backward()
        return logits, model.model.layers[0].self_attn.k_proj.weight.grad

    exact = logits_and_gradient("eager", torch.float32, "cpu")
    eager = logits_and_gradient("eager", torch.float16, "cpu")
    with npu_calls() as calls:
        flash = logits_and_gradient(FLASH, torch.float16, "npu")
    assert calls["npu_fusion_attention"] == LAYERS
    for ours, theirs, truth in zip(flash, eager, exact, strict=True):
        assert relative_error(ours, truth) < 2 * relative_error(theirs, truth)


@pytest.mark.parametrize("attention", ["sdpa", FLASH])
def test_a_loaded_model_generates_what_it_does_on_the_cpu(tmp_path, attention):
    model = tiny_llama("eager", torch.float16)
    model.save_pretrained(tmp_path)
    batch, _ = batch_of("padded")
    expected = model.generate(**batch, max_new_tokens=5)

    model = AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map="auto", attn_implementation=attention
    )
    with npu_calls() as calls:
        tokens = model.generate(**{k: v.npu() for k, v in batch.items()}, max_new_tokens=5)
    assert {parameter.device.type for parameter in model.parameters()} == {"npu"}
    assert tokens.tolist() == expected.tolist()
    assert attention != FLASH or calls["npu_fusion_attention"] == LAYERS * 5


def test_sampling_follows_the_npu_seed():
    model = tiny_llama("sdpa", torch.bfloat16).npu()
    prompt = torch.tensor([[1, 2, 3]], device="npu")

    def sample(seed):
        torch.npu.manual_seed(seed)
        return model.generate(prompt, do_sample=True, top_p=0.9, max_new_tokens=8).tolist()

    assert sample(1) == sample(1) != sample(2)
