"""A distilled SmolLM2 in the programs that serve and judge models, each beside transformers."""

import json
import subprocess
import sys

import httpx
import pytest
from distilling import distil_stages
from llama_cpp_runs import assert_runs_as_in_transformers
from small_models import SMOL, adapt
from support import EXAMPLES, answers, background, free_port, module, program, wait_until

from tokengraft.cli import main
from tokengraft.distill.settings import DistillSettings
from tokengraft.vocab.scripts import scripts_in

TEXT, PROMPT = EXAMPLES / "arabic.txt", "ذهب الطلاب إلى المكتبة في"


@pytest.fixture(scope="module")
def trained(hub_model, tmp_path_factory):
    module("accelerate")
    root = tmp_path_factory.mktemp("served")
    folder = adapt(hub_model(SMOL), TEXT, root / "ar", "--grow", 60)
    options = {"training_data": [str(TEXT)], "tokens": 150, "store": str(root / "store"), "measure_model": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokengraft.distill.data._HELD_OUT_TOKENS", 50)
        patch.setattr("tokengraft.distill.data.own_text", lambda *_: ["The sea is calm today.", "def main():"])
        summary = distil_stages(DistillSettings(folder=str(folder), **options))["weights"]["distillation"]
    assert summary["lora_layers"] == 150 and summary["best_tokens"]
    return folder


@pytest.fixture(scope="module")
def gguf(trained):
    program("convert_hf_to_gguf.py")
    assert (
        main(["gguf", str(trained), "--output", str(trained.with_name("m.gguf")), "--model", "--outtype", "f32"]) == 0
    )
    return trained.with_name("m.gguf")


@pytest.fixture(scope="module")
def loaded(trained):
    transformers = module("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(trained, dtype="float32")
    return transformers.AutoTokenizer.from_pretrained(trained), model


def greedy(loaded, prompt, count):
    tokenizer, model = loaded
    given = tokenizer(prompt, return_tensors="pt")
    written = model.generate(**given, max_new_tokens=count, do_sample=False)[0, given.input_ids.shape[1] :]
    return given.input_ids[0].tolist(), tokenizer.decode(written, skip_special_tokens=True)


def test_llama_cpp_writes_the_same_arabic(cli, trained, gguf):
    assert cli("verify", trained, "--original", SMOL).status == 0
    ids, text = assert_runs_as_in_transformers(gguf, trained, PROMPT)
    assert max(ids) >= 49152 and scripts_in(text) == {"Arabic"}


def test_ollama_reads_the_same_chats_and_writes_the_same_answers(gguf, loaded, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    env = {"OLLAMA_HOST": address, "HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1", "NO_PROXY": "127.0.0.1"}
    turns = [("system", 'Be "brief".'), ("user", "Hello"), ("assistant", "Hi."), ("user", PROMPT)]
    chat = [{"role": role, "content": text} for role, text in turns]
    with background([program("ollama"), "serve"], tmp_path / "log", env):
        wait_until(lambda: answers(f"http://{address}"), what="Ollama")
        with background(
            [program("ollama"), "create", "ar", "-f", gguf.with_suffix(".Modelfile")], tmp_path / "log", env
        ) as creating:
            assert creating.wait(120) == 0, (tmp_path / "log").read_text()
        for messages in (chat, chat[-1:]):
            asked = {"model": "ar", "messages": messages, "stream": False}
            asked["options"] = {"temperature": 0, "num_predict": 4, "num_thread": 1, "num_ctx": 256}
            prompt = loaded[0].apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
            shown = httpx.post(f"http://{address}/api/chat", json=asked | {"_debug_render_only": True}, timeout=120)
            assert shown.is_success, shown.text + (tmp_path / "log").read_text()[-3000:]
            assert shown.json()["_debug_info"]["rendered_template"] == prompt
            said, (ids, text) = (
                httpx.post(f"http://{address}/api/chat", json=asked, timeout=120).json(),
                greedy(loaded, prompt, 4),
            )
            assert (said["prompt_eval_count"], said["message"]["content"]) == (len(ids), text)


def test_a_modelfile_that_the_user_edited_stays(gguf, trained):
    from tokengraft.model.modelfile import write_modelfile
    from tokengraft.vocab.source import fetch_tokenizer

    files, path = fetch_tokenizer(str(trained)), gguf.with_name("other.Modelfile")
    assert all("ollama create" in write_modelfile(files, str(path.with_suffix(".gguf"))) for _ in range(2))
    path.write_text(edited := "SYSTEM mine\n" + path.read_text())
    assert "is yours" in write_modelfile(files, str(path.with_suffix(".gguf"))) and path.read_text() == edited


def test_lm_evaluation_harness_scores_and_writes_as_transformers_does(trained, loaded, tmp_path, monkeypatch):
    torch, _ = module("torch"), module("lm_eval")
    (tmp_path / "cases.jsonl").write_text(json.dumps({"question": PROMPT, "answer": "الصباح"}))
    task = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(tmp_path / "cases.jsonl")}}}
    task |= {"test_split": "test", "doc_to_text": "{{question}}", "doc_to_target": "{{answer}}"}
    writing = {"output_type": "generate_until", "generation_kwargs": {"until": ["\u2603"], "max_gen_toks": 4}}
    for name, own in {
        "scored": {"output_type": "loglikelihood", "doc_to_target": " {{answer}}"},
        "written": writing,
    }.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps(task | own | {"task": name}, ensure_ascii=False))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    options = ["--model_args", f"pretrained={trained},dtype=float32", "--device", "cpu", "--tasks", "scored,written"]
    options += ["--include_path", tmp_path, "--log_samples", "--output_path", tmp_path / "out"]
    done = subprocess.run([sys.executable, "-m", "lm_eval", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    def result(name):
        (path,) = (tmp_path / "out").rglob(f"samples_{name}*")
        return json.loads(path.read_text())["resps"][0][0]

    prompt, text = greedy(loaded, PROMPT, 4)
    ids = torch.tensor([loaded[0].encode(f"{PROMPT} الصباح")])
    chances = loaded[1](ids).logits[0, :-1].log_softmax(1).gather(1, ids[0, 1:, None])[len(prompt) - 1 :]
    assert result("written") == text and float(result("scored")[0]) == pytest.approx(chances.sum().item(), abs=1e-3)
