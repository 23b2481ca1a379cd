"""Decodes several prompts at once from a paged cache, the way serving code for Ascend does.

In float32 the text must be that of plain PyTorch. With --int8, the decoder's weights and
activations are quantized, and each next token is compared. Needs `pip install transformers`, and
downloads 270 MB.
"""

import argparse
import itertools
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_npu

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "Why is the sky blue?",
    "Name three uses of a paper clip.",
    "What is the capital of France, and what is it best known for?",
    "Write one sentence about the sea.",
]


class Linear:
    """Some projections of the same input, as one product."""

    def __init__(self, *parts: nn.Linear, int8: bool) -> None:
        self.weight = torch.cat([part.weight.detach() for part in parts]).npu()
        self.scale = None
        if int8:
            self.weight, self.scale = torch_npu.npu_dynamic_quant(self.weight)

    def __call__(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x @ self.weight.T
        codes, scale = torch_npu.npu_dynamic_quant(x)
        return torch_npu.npu_quant_matmul(
            codes, self.weight.T, self.scale, pertoken_scale=scale, output_dtype=x.dtype
        )


class Step:
    """Where one step's tokens belong. A sequence gets a new block whenever its last one is full."""

    def __init__(self, counts: list[int], before: list[int], pages: "Pages") -> None:
        self.query_ends = list(itertools.accumulate(counts))
        self.key_lengths = [old + new for old, new in zip(before, counts, strict=True)]
        self.block_table = pages.table_for(self.key_lengths)
        sequences = torch.repeat_interleave(torch.tensor(counts)).npu()
        self.positions = torch.cat(list(map(torch.arange, before, self.key_lengths))).npu()
        blocks = self.block_table[sequences, self.positions // pages.block_size]
        self.slots = (blocks * pages.block_size + self.positions % pages.block_size).int()


class Pages:
    """Hands out the cache's blocks in order, so that the sequences' blocks end up interleaved."""

    def __init__(self, final_lengths: list[int], block_size: int) -> None:
        self.block_size = block_size
        self.count = sum(-(-length // block_size) for length in final_lengths)
        self.free = iter(range(self.count))
        self.owned: list[list[int]] = [[] for _ in final_lengths]

    def table_for(self, lengths: list[int]) -> Tensor:
        for blocks, length in zip(self.owned, lengths, strict=True):
            while len(blocks) * self.block_size < length:
                blocks.append(next(self.free))
        width = max(map(len, self.owned))
        rows = [blocks + [-1] * (width - len(blocks)) for blocks in self.owned]
        return torch.tensor(rows, dtype=torch.int32).npu()


class Layer:
    def __init__(self, layer: Any, int8: bool) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.attention_norm = layer.input_layernorm.weight.detach().npu()
        self.qkv = Linear(attention.q_proj, attention.k_proj, attention.v_proj, int8=int8)
        self.mix = Linear(attention.o_proj, int8=int8)
        self.mlp_norm = layer.post_attention_layernorm.weight.detach().npu()
        self.gate_and_up = Linear(mlp.gate_proj, mlp.up_proj, int8=int8)
        self.down = Linear(mlp.down_proj, int8=int8)


class Decoder:
    """A Llama model's weights on the npu, run through the fused operators."""

    def __init__(self, model: Any, int8: bool = False, block_size: int = 16) -> None:
        self.config, self.block_size = model.config, block_size
        self.embedding = model.model.embed_tokens.weight.detach().npu()
        self.layers = [Layer(layer, int8) for layer in model.model.layers]
        self.norm = model.model.norm.weight.detach().npu()
        self.head = Linear(model.lm_head, int8=False)
        positions = torch.arange(self.config.max_position_embeddings)
        angles = torch.outer(positions.float(), model.model.rotary_emb.inv_freq)
        self.cos_sin = torch.cat([angles.cos(), angles.sin()], dim=-1).npu()
        self.triangle = torch.ones(2048, 2048, dtype=torch.bool, device="npu").triu(1)

    def attention(self, qkv: Tensor, cache: Tensor, step: Step) -> Tensor:
        heads, key_heads = self.config.num_attention_heads, self.config.num_key_value_heads
        size = self.config.head_dim
        query, key, value = qkv.unflatten(-1, (-1, size)).split([heads, key_heads, key_heads], 1)
        torch_npu._npu_rotary_embedding(step.positions, query, key, size, self.cos_sin, True)
        torch_npu._npu_reshape_and_cache(key, value, cache[0], cache[1], step.slots)
        output, _ = torch_npu.npu_fused_infer_attention_score(
            query,
            cache[0].flatten(2),
            cache[1].flatten(2),
            atten_mask=self.triangle,
            actual_seq_lengths=step.query_ends,
            actual_seq_lengths_kv=step.key_lengths,
            block_table=step.block_table,
            block_size=self.block_size,
            num_heads=heads,
            num_key_value_heads=key_heads,
            scale=size**-0.5,
            input_layout="TND",
            sparse_mode=3,
        )
        return output.flatten(1)

    def last_logits(self, tokens: Tensor, caches: Tensor, step: Step) -> Tensor:
        epsilon = self.config.rms_norm_eps
        stream = self.embedding[tokens]
        change = torch.zeros_like(stream)
        for layer, cache in zip(self.layers, caches, strict=True):
            x, _, stream = torch_npu.npu_add_rms_norm(stream, change, layer.attention_norm, epsilon)
            change = layer.mix(self.attention(layer.qkv(x), cache, step))
            x, _, stream = torch_npu.npu_add_rms_norm(stream, change, layer.mlp_norm, epsilon)
            change = layer.down(torch_npu.npu_swiglu(layer.gate_and_up(x)))
        x = torch_npu.npu_add_rms_norm(stream, change, self.norm, epsilon)[0]
        return self.head(x[[end - 1 for end in step.query_ends]])

    def generate(
        self, prompts: list[list[int]], length: int, follow: Tensor | None = None
    ) -> Tensor:
        """The greedy tokens, [prompts, length]. With `follow`, each comes after those instead."""
        pages = Pages([len(prompt) + length for prompt in prompts], self.block_size)
        shape = (
            pages.count,
            self.block_size,
            self.config.num_key_value_heads,
            self.config.head_dim,
        )
        caches = torch.empty(len(self.layers), 2, *shape, device="npu")
        tokens = torch.tensor(list(itertools.chain(*prompts))).npu()
        step = Step([len(prompt) for prompt in prompts], [0] * len(prompts), pages)
        chosen = []
        for index in range(length):
            chosen.append(self.last_logits(tokens, caches, step).argmax(-1))
            tokens = chosen[-1] if follow is None else follow[:, index].npu()
            step = Step([1] * len(prompts), step.key_lengths, pages)
        return torch.stack(chosen, dim=1).cpu()


def generate_plainly(model: Any, prompts: list[list[int]], length: int) -> Tensor:
    """transformers on the CPU, with the prompts padded on the left and no stop token."""
    width = max(map(len, prompts))
    padded = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts])
    options = {"max_new_tokens": length, "do_sample": False, "eos_token_id": None}
    return model.generate(padded.clamp(min=0), attention_mask=padded >= 0, **options)[:, width:]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--int8", action="store_true", help="quantize weights and activations")
    parser.add_argument("--tokens", type=int, default=24, help="how many to add to each prompt")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    expected = generate_plainly(model, prompts, options.tokens)

    decoder = Decoder(model, options.int8)
    answers = decoder.generate(prompts, options.tokens)
    for question, answer in zip(QUESTIONS, answers, strict=True):
        print(f"{question}\n    {tokenizer.decode(answer).partition(tokenizer.eos_token)[0]!r}")

    if options.int8:
        # One different word changes all that follows, so both go on from the same text.
        agreement = (decoder.generate(prompts, options.tokens, expected) == expected).float().mean()
        print(f"int8 picks float32's next token {agreement:.0%} of the time.")
    elif torch.equal(answers, expected):
        print("Plain PyTorch gives the same text.")
    else:
        raise SystemExit("Plain PyTorch gives another text.")


if __name__ == "__main__":
    main()
