"""A dry run of a model needs the memory, and has the findings, of a real run."""

import contextlib
import gc
import json

import psutil
import pytest
import torch
import torch.distributed as dist

from torch_npu._check.dry_run.session import make_dry
from torch_npu._check.recorder import Recorder

SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1000}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}


@contextlib.contextmanager
def checked(folder, dry):
    folder.mkdir()
    recorder = Recorder(folder)
    if dry:
        make_dry(recorder)
    with recorder:
        yield


def language_model(family, **settings):
    from transformers import AutoConfig, AutoModelForCausalLM

    return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES | settings))


def train(model, loss_of):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        loss_of(model).backward()
        optimizer.step()
        optimizer.zero_grad()


def next_token_loss(model):
    tokens = torch.randint(1000, (2, 256), device="npu")
    return model(tokens, labels=tokens).loss.double()


def llama():
    train(language_model("llama").npu(), next_token_loss)


def moe():
    train(language_model("mixtral", num_local_experts=4).npu(), next_token_loss)


def unet():
    from diffusers import UNet2DModel

    blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D")}
    blocks |= {"up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
    model = UNet2DModel(block_out_channels=(32, 64), layers_per_block=1, **blocks).npu()
    train(model, lambda m: m(torch.randn(3, 3, 32, 32).npu(), 10).sample.square().mean().double())


def generation():
    prompt = torch.randint(3, 1000, (2, 200), device="npu")
    model = language_model("llama").npu()
    model.generate(prompt, do_sample=True, top_p=0.9, min_new_tokens=4, max_new_tokens=4).double()


@pytest.mark.parametrize("program", [llama, moe, unet, generation])
def test_the_peak_and_the_findings_are_those_of_a_real_run(program, tmp_path):
    def run(dry):
        gc.collect()
        torch.npu.reset_peak_memory_stats()
        before = torch.npu.memory_allocated()
        with checked(tmp_path / str(dry), dry):
            program()
        record = json.loads(next((tmp_path / str(dry)).glob("*.json")).read_text())
        assert record["memory"] is None or sum(record["memory"]["parts"].values()) > 2**20
        findings = {(f["rule"], f["line"], f["via"], f["in_backward"]) for f in record["findings"]}
        return record["peak"] - before, findings

    (real_peak, real_findings), (dry_peak, dry_findings) = run(dry=False), run(dry=True)
    print(f"real {real_peak}, dry {dry_peak}, {len(real_findings)} findings")
    assert dry_peak == pytest.approx(real_peak, rel=0.02)
    assert dry_findings == real_findings != set()


def test_attention_with_dropout_has_a_backward_pass(tmp_path):
    with checked(tmp_path / "dry", dry=True):
        x = torch.randn(4, 8, 2048, 64, device="npu", requires_grad=True)
        torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.1).sum().backward()
        assert x.grad.shape == x.shape


def test_pretrained_weights_stay_on_disk(tmp_path):
    from transformers import AutoModelForCausalLM

    language_model("llama", vocab_size=2**16).save_pretrained(tmp_path / "model")  # 128 MiB
    AutoModelForCausalLM.from_pretrained(tmp_path / "model")  # for its imports
    with checked(tmp_path / "check", dry=True):
        before = psutil.Process().memory_info().rss
        on_host = AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype=torch.bfloat16)
        on_npu = AutoModelForCausalLM.from_pretrained(tmp_path / "model", device_map="npu")
        assert psutil.Process().memory_info().rss - before < 2**25
        assert next_token_loss(on_host.npu()).isfinite() and next_token_loss(on_npu).isfinite()
        on_npu.save_pretrained(tmp_path / "saved")
    assert not list((tmp_path / "saved").glob("*.safetensors"))


def fsdp(model):
    from torch.distributed.fsdp import fully_shard

    return fully_shard(model)


def tensor_parallel(model):
    from torch.distributed.tensor import parallel

    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, dist.init_device_mesh("npu", (8,)), plan)


@pytest.mark.parametrize(
    ("spread", "backend", "share"),
    [
        (fsdp, "hccl", 8),
        (tensor_parallel, None, 8),
        (torch.nn.parallel.DistributedDataParallel, "cpu:gloo,npu:hccl", 1),
    ],
)
def test_one_rank_of_eight(spread, backend, share, tmp_path):
    with checked(tmp_path / "check", dry=True):
        dist.init_process_group(backend, rank=0, world_size=8)
        try:
            layers = [torch.nn.Linear(2048, 2048, bias=False) for _ in range(2)]
            model = spread(torch.nn.Sequential(*layers).npu())
            rows = 8192  # so that the peak lies in a step, and not before the model is spread
            train(model, lambda model: model(torch.ones(rows, 2048).npu()).sum())
            names = [None] * 8
            dist.all_gather_object(names, "x" * 2**18)
            dist.barrier()
        finally:
            dist.destroy_process_group()
    assert names == ["x" * 2**18] * 8
    memory = json.loads(next((tmp_path / "check").glob("*.json")).read_text())["memory"]
    assert memory["parts"]["optimizer state"] == 2 * 2 * 2048**2 * 4 // share
