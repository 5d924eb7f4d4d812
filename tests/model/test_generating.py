import json
import shutil

import pytest
from small_models import cut_down, llama, tiny
from support import module

torch, transformers = module("torch"), module("transformers")
from tokengraft.model.chat import ChatFormat  # noqa: E402
from tokengraft.model.checkpoint import Checkpoint  # noqa: E402
from tokengraft.model.generating import generate  # noqa: E402
from tokengraft.model.measuring import whole  # noqa: E402
from tokengraft.model.running import Model  # noqa: E402

PROMPTS = ["The river", "In the year of the great flood, all of", "Why", "She said that it"]


@pytest.fixture(scope="module")
def vocabulary(mistral, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generating")
    return llama(folder / "llama", cut_down(mistral, folder / "small.model"))


def loaded(folder):
    with whole(Checkpoint(str(folder))) as files:
        return Model(files, "causal", torch.device("cpu"), torch.float32)


def alone(folder, model, prompt, tokens):
    ids = torch.tensor([model.start + model.tokens.encode([prompt])[0]])
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return network.generate(ids, max_new_tokens=tokens, do_sample=False)[0, ids.shape[1] :].tolist()


@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "GPT2LMHeadModel", "MambaForCausalLM"])
def test_rows_stop_at_the_generation_configs_ids_and_the_others_go_on_as_if_alone(vocabulary, tmp_path, architecture):
    folder = tiny(tmp_path, vocabulary, architecture)
    model = loaded(folder)
    free = [alone(folder, model, prompt, 20) for prompt in PROMPTS]
    stop = free[1][3]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, stop], "repetition_penalty": 9}))

    written, decode = generate(loaded(folder), PROMPTS, 20), model.tokens.tokenizer.decode
    assert [one.ended for one in written] == [stop in ids for ids in free] and not all(one.ended for one in written)
    for one, ids in zip(written, free, strict=True):
        end = [*ids, stop].index(stop)
        assert one.text.strip() == decode(ids[:end]).strip()
        assert one.verbatim.strip() == decode(ids[: end + 1], skip_special_tokens=False).strip()


def test_a_text_that_is_enough_stops_early(vocabulary):
    model = loaded(vocabulary)
    (short,), (long,) = (generate(model, ["Why"], 40, enough=enough) for enough in (bool, None))
    assert long.text.startswith(short.text) and len(short.text) < len(long.text) / 2 and not short.ended


def test_the_head_is_not_multiplied_once_for_each_prompt(vocabulary):
    model = loaded(vocabulary)
    with torch.profiler.profile(record_shapes=True) as profile:
        generate(model, PROMPTS, 1)
    shapes = [shape for event in profile.events() for shape in event.input_shapes]
    rows, width = model.head.weight.shape
    assert [width, rows] in shapes and [len(PROMPTS), width, rows] not in shapes


def test_a_template_that_prints_the_date_prints_the_same_one_every_day():
    chat = ChatFormat("{{ strftime_now('%Y') }} {{ date_string }} {{ messages[0].content }}", {})
    assert chat.prompt("Hi") == "2024 26 Jul 2024 Hi"


@pytest.mark.parametrize("model_type", ["qwen2_vl", "qwen3_vl"])
def test_a_model_that_remembers_its_rows_places_goes_on_when_one_leaves(vocabulary, tmp_path, model_type):
    from tiny_configs import tiny_model

    tiny_model(model_type, 8000).save_pretrained(tmp_path)
    for path in vocabulary.glob("tokenizer*"):
        shutil.copy(path, tmp_path)
    model = loaded(tmp_path)
    together = [one.text for one in generate(model, PROMPTS, 20)]
    first, *others = generate(model, PROMPTS, 20, enough=together[0].startswith)
    assert len(first.text) < len(together[0]) and [one.text for one in others] == together[1:]
