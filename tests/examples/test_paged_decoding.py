import pytest
import torch

transformers = pytest.importorskip("transformers")

from examples.paged_decoding import Decoder, generate_plainly  # noqa: E402

PROMPTS = [[3, 1, 4, 1, 5, 9, 2], [6], [5, 3, 5]]


@pytest.fixture
def model():
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=32,
        initializer_range=0.2,
    )
    return transformers.LlamaForCausalLM(config).eval()


def test_float32_gives_the_tokens_of_plain_pytorch(model):
    expected = generate_plainly(model, PROMPTS, 10)
    assert expected.unique().numel() > 10  # so that it is hard to agree by chance
    assert torch.equal(Decoder(model, block_size=4).generate(PROMPTS, 10), expected)


def test_int8_mostly_picks_the_same_next_token(model):
    expected, decoder = generate_plainly(model, PROMPTS, 10), Decoder(model, True, block_size=4)
    assert decoder.layers[0].qkv.weight.dtype == torch.int8
    assert (decoder.generate(PROMPTS, 10, follow=expected) == expected).float().mean() >= 0.85
