"""Decodes several prompts at once from a paged cache, the way serving code for Ascend does.

Each step after the prompts is one replay of an NPUGraph. In float32 the text must be that of plain
PyTorch. With --int8, the decoder's weights and activations are quantized, and each next token is
compared. Needs `pip install transformers`, and downloads 270 MB.
"""

import argparse
import itertools
from collections.abc import Iterator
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


class Pages:
    """Hands out the cache's blocks in order, so that the sequences' blocks end up interleaved."""

    def __init__(self, final_lengths: list[int], block_size: int) -> None:
        self.block_size = block_size
        needed = [-(-length // block_size) for length in final_lengths]
        self.count, self.width = sum(needed), max(needed)
        self.free = iter(range(self.count))
        self.owned: list[list[int]] = [[] for _ in final_lengths]

    def slot(self, sequence: int, position: int) -> int:
        """A sequence gets a new block whenever its last one is full."""
        index, offset = divmod(position, self.block_size)
        if index == len(self.owned[sequence]):
            self.owned[sequence].append(next(self.free))
        return self.owned[sequence][index] * self.block_size + offset

    def table(self) -> list[list[int]]:
        return [blocks + [-1] * (self.width - len(blocks)) for blocks in self.owned]


class Step:
    """Where one step's tokens belong."""

    def __init__(self, counts: list[int], before: list[int], pages: Pages) -> None:
        self.query_ends = list(itertools.accumulate(counts))
        self.key_lengths = [old + new for old, new in zip(before, counts, strict=True)]
        runs = map(range, before, self.key_lengths)
        places = [(sequence, position) for sequence, run in enumerate(runs) for position in run]
        self.positions = torch.tensor([position for _, position in places]).npu()
        self.slots = torch.tensor([pages.slot(*place) for place in places], dtype=torch.int32).npu()
        self.block_table = torch.tensor(pages.table(), dtype=torch.int32).npu()

    def become(self, other: "Step") -> None:
        """In place, since a graph reads the tensors that it captured."""
        self.key_lengths = other.key_lengths
        for name in ("positions", "slots", "block_table"):
            getattr(self, name).copy_(getattr(other, name))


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
        self.cos_sin = torch.cat([angles.cos(), angles.sin()], dim=-1).to(self.embedding)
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

    def hidden_states(self, tokens: Tensor, caches: Tensor, step: Step) -> Tensor:
        epsilon = self.config.rms_norm_eps
        stream = self.embedding[tokens]
        change = torch.zeros_like(stream)
        for layer, cache in zip(self.layers, caches, strict=True):
            x, _, stream = torch_npu.npu_add_rms_norm(stream, change, layer.attention_norm, epsilon)
            change = layer.mix(self.attention(layer.qkv(x), cache, step))
            x, _, stream = torch_npu.npu_add_rms_norm(stream, change, layer.mlp_norm, epsilon)
            change = layer.down(torch_npu.npu_swiglu(layer.gate_and_up(x)))
        return torch_npu.npu_add_rms_norm(stream, change, self.norm, epsilon)[0]

    def steps(self, prompts: list[list[int]], length: int) -> Iterator[Tensor]:
        """Each sequence's greedy next token. The caller may overwrite it before the next step."""
        pages = Pages([len(prompt) + length for prompt in prompts], self.block_size)
        token_shape = self.config.num_key_value_heads, self.config.head_dim
        shape = len(self.layers), 2, pages.count, self.block_size, *token_shape
        caches = self.embedding.new_empty(shape)
        step = Step([len(prompt) for prompt in prompts], [0] * len(prompts), pages)
        states = self.hidden_states(torch.tensor([*itertools.chain(*prompts)]).npu(), caches, step)
        tokens = self.head(states[[end - 1 for end in step.query_ends]]).argmax(-1)
        yield tokens

        one_each = [1] * len(prompts)
        step, graph = Step(one_each, step.key_lengths, pages), torch.npu.NPUGraph()
        with torch.npu.graph(graph, auto_dispatch_capture=True):
            tokens.copy_(self.head(self.hidden_states(tokens, caches, step)).argmax(-1))
        for _ in range(length - 1):
            graph.update([{"actual_seq_lengths_kv": step.key_lengths}])
            graph.replay()
            yield tokens
            step.become(Step(one_each, step.key_lengths, pages))

    def generate(
        self, prompts: list[list[int]], length: int, follow: Tensor | None = None
    ) -> Tensor:
        """The greedy tokens, [prompts, length]. With `follow`, each comes after those instead."""
        chosen = []
        for index, tokens in enumerate(self.steps(prompts, length)):
            chosen.append(tokens.cpu())
            if follow is not None:
                tokens.copy_(follow[:, index])
        return torch.stack(chosen, dim=1)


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
