"""Continue pretraining a folder that `--weights` wrote: first its new rows alone, then LoRA as well.

Needs tokengraft's [training] extra. Copy this file and change it to suit your hardware.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import torch
from datasets import load_dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments


def read_report(folder):
    path = folder / "report.json"
    return json.loads(path.read_bytes()) if path.is_file() else {}


def blocks(tokenizer, files, length):
    """Each line is a document. They are shuffled, joined, and cut into blocks of one length."""
    start = [tokenizer.bos_token_id] if tokenizer.bos_token_id not in (None, tokenizer.eos_token_id) else []
    end = [tokenizer.eos_token_id] if tokenizer.eos_token_id is not None else []

    def pack(batch):
        documents = tokenizer(batch["text"], add_special_tokens=False)["input_ids"]
        ids = [i for document in documents for i in (*start, *document, *end)]
        cut = [ids[at : at + length] for at in range(0, len(ids) - length + 1, length)]
        return {"input_ids": cut, "labels": cut}

    lines = load_dataset("text", data_files=list(map(str, files)), split="train", encoding="utf-8-sig")
    lines = lines.filter(lambda row: row["text"].strip()).shuffle(seed=0)
    return lines.map(pack, batched=True, remove_columns="text")


def train(model, new_ids, data, args, callbacks=()):
    """The model after both phases, with its adapters merged."""
    tables = (model.get_input_embeddings(), model.get_output_embeddings())
    tied = tables[0].weight is tables[1].weight
    # PEFT carries the input rows over to a tied head, and must be told of an untied one.
    rows = {name: new_ids for name, module in model.named_modules() if module in tables[: 1 if tied else 2]}
    # Embeddings differ thirtyfold in size between models, so their rate follows it.
    row_rate = 0.02 * tables[0].weight[:1000].float().std().item()
    torch.manual_seed(0)
    model = get_peft_model(
        model,
        LoraConfig(r=args.rank, lora_alpha=2 * args.rank, target_modules="all-linear", trainable_token_indices=rows),
    )
    lora = [parameter for name, parameter in model.named_parameters() if "lora_" in name]
    for phase, (steps, rate) in enumerate([(args.row_steps, row_rate), (args.lora_steps, args.learning_rate)]):
        if not steps:
            continue
        for parameter in lora:
            parameter.requires_grad_(phase == 1)
        with tempfile.TemporaryDirectory() as scratch:
            settings = TrainingArguments(
                scratch,
                max_steps=steps,
                learning_rate=rate,
                warmup_steps=steps // 20,
                per_device_train_batch_size=args.batch_size,
                bf16=model.dtype == torch.bfloat16,
                dataloader_pin_memory=torch.cuda.is_available(),
                seed=phase,  # so that the second phase does not start with the first one's text
                logging_steps=10,
                save_strategy="no",
                report_to="none",
            )
            Trainer(model, settings, train_dataset=data, callbacks=list(callbacks)).train()
    return model.merge_and_unload()


def parser():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("result", type=Path, help="a folder written with --weights or --calibrate")
    add("--training-data", nargs="+", type=Path, required=True, help="text files, a document a line")
    add("--output", type=Path, required=True, help="a new folder for the merged model")
    add("--row-steps", type=int, default=200, help="steps on the new rows alone (default: 200)")
    add("--lora-steps", type=int, default=800, help="steps on the new rows and LoRA (default: 800)")
    add("--learning-rate", type=float, default=5e-4, help="of the LoRA phase (default: 5e-4)")
    add("--rank", type=int, default=16, help="LoRA's rank (default: 16)")
    add("--batch-size", type=int, default=8, help="blocks a step (default: 8)")
    add("--length", type=int, default=512, help="tokens a block (default: 512)")
    return parser


def main(argv=None):
    args = parser().parse_args(argv)
    report = read_report(args.result)
    if not (report.get("weights") and report.get("new_ids")):
        raise SystemExit(f"{args.result} has no new rows. Give a folder that `tokenizer pipeline --weights` wrote.")
    if args.output.exists():
        raise SystemExit(f"{args.output} exists. Name a new folder.")
    if missing := [file for file in args.training_data if not file.is_file()]:
        raise SystemExit(f"{missing[0]} is not a file. Give text files with --training-data.")
    data = blocks(AutoTokenizer.from_pretrained(args.result), args.training_data, args.length)
    if not len(data):
        raise SystemExit(f"The text does not fill one block of {args.length} tokens. Give more, or lower --length.")

    model = AutoModelForCausalLM.from_pretrained(args.result, dtype="auto")
    stored = model.dtype
    # float16 overflows in training, and processors are quickest in float32.
    model.to(stored if stored == torch.bfloat16 and torch.cuda.is_available() else torch.float32)
    model = train(model, report["new_ids"], data, args)

    # The tokenizer's own save_pretrained would drop files, tokenizer.model among them.
    shutil.copytree(args.result, args.output, ignore=shutil.ignore_patterns("model*.safetensors*"))
    model.to(stored).save_pretrained(args.output)


if __name__ == "__main__":
    main()
