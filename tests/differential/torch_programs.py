"""Programs that use PyTorch alone, chosen where it asks whether there is an accelerator."""

import copy
import io
import multiprocessing
import os
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.attention.flex_attention import create_block_mask
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

_fork = multiprocessing.get_context("fork")


def _model():
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(0.2), nn.Linear(8, 2))


def _gradients(model, run=None):
    model.zero_grad()
    (run or model)(torch.randn(6, 4, requires_grad=True)).square().sum().backward()
    return [parameter.grad for parameter in model.parameters()]


def _slope(at):
    x = torch.tensor(float(at), requires_grad=True)
    x.pow(3).backward()
    return x.grad.item()


def _start_group(backend=None):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)


def higher_derivatives():
    x = torch.randn(3, dtype=torch.float64)
    cubes = lambda x: x.pow(3).sum()  # noqa: E731
    return (
        torch.autograd.functional.hessian(cubes, x, vectorize=True),
        torch.func.jacfwd(torch.func.grad(cubes))(x),
        torch.autograd.gradcheck(torch.sin, x.requires_grad_()),
    )


def backward_runs_in_the_calling_thread_and_starts_none():
    def same_thread():
        x, seen = torch.ones(1, requires_grad=True), []
        x.register_hook(lambda _: seen.append(threading.get_ident()))
        (x * 2).backward()
        return seen == [threading.get_ident()]

    here, threads = same_thread(), len(os.listdir("/proc/self/task"))
    with ThreadPoolExecutor() as pool:
        return here, threads, pool.submit(same_thread).result()


def deeply_reentrant_backward():
    def nested(depth, x):
        return checkpoint(nested, depth - 1, x.sin(), use_reentrant=True) if depth else x * 2

    x = torch.ones(1, requires_grad=True)
    nested(70, x).backward()  # past 60 levels, autograd continues in a pool of threads
    return x.grad


def activation_checkpointing():
    model = _model()
    return [
        _gradients(model, lambda x, way=way: checkpoint(model, x, use_reentrant=way))
        for way in (True, False)
    ]


def first_compilation_inside_a_checkpoint():
    model = _model()
    compiled = torch.compile(model, backend="eager")
    return _gradients(model, lambda x: checkpoint(compiled, x, use_reentrant=False))


def backward_then_fork():
    first = _slope(1)
    with _fork.Pool(1) as pool:
        return first, pool.map(_slope, [2, 3])


def backward_in_loader_workers():
    first, collate = _slope(1), lambda batch: [*map(_slope, batch)]
    return first, list(DataLoader(range(4), 2, num_workers=1, collate_fn=collate))


def shared_memory():
    shared, queue = torch.zeros(3).share_memory_(), _fork.SimpleQueue()
    queue.put(nn.Parameter(torch.arange(3.0)))
    child = _fork.Process(target=lambda: shared.add_(queue.get().detach()))
    child.start(), child.join()
    return shared, child.exitcode


def shuffled_and_seeded_loading():
    noisy = lambda batch: torch.tensor(batch) + torch.rand(2)  # noqa: E731
    return list(DataLoader(range(8), 2, shuffle=True, num_workers=2, collate_fn=noisy))


def pinned_loading_then_fork():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*pin_memory")  # that there is nothing to pin for
        loader = DataLoader(torch.randn(4, 2), 2, pin_memory=True, num_workers=1)
        return list(loader), list(loader), backward_then_fork()


def random_numbers():
    with torch.random.fork_rng():
        inside = torch.rand(2)
    own = torch.Generator().manual_seed(1)
    return inside, torch.randn(3), torch.randperm(5, generator=own), torch.get_rng_state()


def defaults():
    torch.set_num_interop_threads(1)  # refused once any parallel work has started
    return (
        torch.empty(0),
        str(torch.get_default_device()),
        (torch.get_num_threads(), torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        (torch.backends.mkldnn.enabled, torch.get_float32_matmul_precision()),
        (
            torch.ones(1).is_pinned(),
            repr(torch.ones(2, 2).double()),
            torch.ones(1).__dlpack_device__(),
        ),
    )


def what_a_chip_refuses():
    image = torch.randn(1, 2, 3, 3).contiguous(memory_format=torch.channels_last)
    return torch.ones([2] * 9).sum(0), torch.ones(2).double() / 3, image.stride()


def half_precision_and_autocast():
    model, scaler = _model(), torch.amp.GradScaler("cpu")
    with torch.autocast("cpu"):
        loss = model(torch.randn(3, 4)).sum()
    scaler.scale(loss).backward()
    a, q = torch.randn(64, 512).half(), torch.randn(1, 2, 9, 8).bfloat16()
    return loss, model[0].weight.grad, a @ a.T, F.scaled_dot_product_attention(q, q, q)


def optimizers():
    results = []
    for kind in ("SGD", "Adam", "AdamW", "Adagrad"):
        for options in ({}, {"foreach": True}, {"fused": True}):
            model = _model()
            optimizer = getattr(torch.optim, kind)(model.parameters(), lr=0.1, **options)
            _gradients(model)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            results.append([list(model.parameters()), optimizer.state_dict()])
    return results


def saving_and_copying():
    state, file = _model().state_dict(), io.BytesIO()
    torch.save(state, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    return len(file.getvalue()), loaded, copy.deepcopy(state), pickle.loads(pickle.dumps(state))


def distributed_checkpoint():
    # Torch 2.9 writes through another loader where there is a device, and only one of them warns.
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")
    _start_group()
    source, target = _model().state_dict(), _model().state_dict()
    dcp.save(source, checkpoint_id="now")
    dcp.async_save(source, checkpoint_id="later").result()
    dcp.load(target, checkpoint_id="later")
    return target


def torchscript():
    model, x, file = _model().eval(), torch.randn(2, 4), io.BytesIO()
    torch.jit.save(torch.jit.trace(model, x), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))(x), _gradients(torch.jit.script(model))


def compiling_then_fork():
    model = _model()
    return _gradients(model, torch.compile(model, backend="aot_eager")), backward_then_fork()


def inductor():
    model = _model().eval()
    return _gradients(model, torch.compile(model, fullgraph=True))


def exporting():
    x = torch.randn(2, 4)
    program = torch.export.export(_model().eval(), (x,))
    return str(program.graph), program.module()(x)


def block_mask():
    return create_block_mask(lambda b, h, q, k: q >= k, None, None, 256, 256).to_dense()


def profiling():
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.ones(256, 256).mm(torch.ones(256, 256))
    return [(row.key, row.count, row.cpu_memory_usage) for row in profile.key_averages()]


def data_parallel():
    return [_gradients(nn.DataParallel(_model(), ids)) for ids in (None, [0], [0, 1])]


def _collectives(backend):
    _start_group(backend)
    x, objects = torch.ones(2), [None]
    dist.all_reduce(x, group=dist.new_group([0]))
    dist.all_gather_object(objects, "text")
    dist.barrier()
    dist.barrier(device_ids=[0])
    sharded = distribute_tensor(torch.randn(4), init_device_mesh("cpu", (1,)), [Shard(0)])
    gradients = _gradients(nn.parallel.DistributedDataParallel(_model()))
    return x, objects, dist.get_backend(), sharded.full_tensor(), gradients


def group_with_no_backend():
    return _collectives(None)


def gloo_group():
    return _collectives("gloo"), dist.monitored_barrier()


def gloo_group_by_device():
    return _collectives("cpu:gloo")


def two_ranks_with_no_backend():
    def rank(index):
        dist.init_process_group(init_method=f"file://{os.getcwd()}/store", rank=index, world_size=2)
        total = torch.full((2,), index + 1.0)
        dist.all_reduce(total)
        dist.barrier()
        dist.destroy_process_group()
        return total

    other = _fork.Process(target=rank, args=(1,))
    other.start()
    total = rank(0)
    other.join()
    return total, other.exitcode


def sharding_in_a_gloo_group():
    _start_group("gloo")
    return [gradient.full_tensor() for gradient in _gradients(fully_shard(_model()))]
