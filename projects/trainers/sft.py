"""A trainer's own command must teach a tiny Qwen2 one answer, on the npu."""

import argparse
import os
import runpy
import sys
import tempfile
from pathlib import Path

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen2Config

QUESTION = {"role": "user", "content": "Name a river."}
ANSWER = {"role": "assistant", "content": "The Volga flows south."}
STEPS = 60
ARGUMENTS = f"""--max_steps {STEPS} --learning_rate 1e-2 --lr_scheduler_type constant
--per_device_train_batch_size 1 --gradient_accumulation_steps 1 --report_to none --output_dir out"""
COMMANDS = {
    "trl": f"trl.scripts.sft --model_name_or_path model --dataset_name data {ARGUMENTS}",
    "ms-swift": f"""swift.cli.sft --model model --model_type qwen2 --template chatml --use_hf true
        --check_model false --dataset data/train.jsonl --tuner_type full --dataloader_num_workers 0
        {ARGUMENTS}""",
    "verl": f"""verl.trainer.sft_trainer model.path=model data.train_files=train.parquet
        data.train_batch_size=1 data.num_workers=0 optim.lr=1e-2 trainer.total_epochs=1
        trainer.logger=[console] trainer.default_local_dir=out trainer.save_freq={STEPS}
        checkpoint.save_contents=[hf_model]""",
}
#: What torchrun would set. verl always starts a process group.
ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}


def main(trainer: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.save_pretrained("model")
    torch.manual_seed(0)
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 32, "intermediate_size": 64}
    heads = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    AutoModelForCausalLM.from_config(Qwen2Config(**sizes, **heads)).save_pretrained("model")
    data = Dataset.from_list([{"messages": [QUESTION, ANSWER]}] * STEPS)
    data.to_json("data/train.jsonl")
    data.to_parquet("train.parquet")

    devices = set()
    watch = torch.nn.modules.module.register_module_forward_hook(
        lambda _, __, result: devices.add(result.device.type) if torch.is_tensor(result) else None
    )
    if trainer == "verl":
        os.environ.update(ONE_RANK, MASTER_ADDR="127.0.0.1", MASTER_PORT="29513")
    module, *sys.argv[1:] = COMMANDS[trainer].split()
    with watch:
        runpy.run_module(module, run_name="__main__", alter_sys=True)

    saved = min(Path("out").rglob("*.safetensors")).parent
    # ms-swift has patched the model's class, which no longer runs on the CPU.
    model = AutoModelForCausalLM.from_pretrained(saved).to("npu")
    prompt = tokenizer.apply_chat_template(
        [QUESTION], add_generation_prompt=True, return_tensors="pt"
    ).to("npu")
    length = len(tokenizer.encode(ANSWER["content"]))
    answer = tokenizer.decode(model.generate(**prompt, max_new_tokens=length)[0, -length:])
    print(f"{trainer}: trained on {devices}, and the saved model answers {answer!r}")
    if (devices, answer) != ({"npu"}, ANSWER["content"]):
        raise SystemExit(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", choices=COMMANDS)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(parser.parse_args().trainer)
