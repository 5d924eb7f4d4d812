"""Published models give the same pieces, hidden states and answers after trimming."""

import csv
import shutil

import pytest
from sentencepiece import SentencePieceProcessor
from small_models import SMOL, XLMR
from support import module

FINNISH = ["Hyvää huomenta, miten Åsan matka Tšekkiin sujui?", "Annos on 25 µg, ja se maksaa 3,50 €."]
ENGLISH = ["The committee will meet again on Thursday.", "translate English to German: The house is small."]
LINES = FINNISH + ENGLISH


@pytest.fixture
def trimmed(trim, hub_model):
    """The folder, and its old ids. It is removed afterwards, since it is large."""
    folders = []

    def run(repo, *scripts, **options):
        folders.append(trim(hub_model(repo), *scripts, weights=True, **options))
        with (folders[-1] / "id_map.csv").open(encoding="utf-8", newline="") as file:
            return folders[-1], module("torch").tensor([int(row["old_id"]) for row in csv.DictReader(file)])

    torch = module("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # more only wait for each other on inputs this small
    with torch.no_grad():
        yield run
    torch.set_num_threads(threads)
    shutil.rmtree(folders[0].parent)


def load(kind, location):
    transformers = module("transformers")
    model = getattr(transformers, kind).from_pretrained(location, dtype="float32")
    return transformers.AutoTokenizer.from_pretrained(location), model


def test_xlm_roberta_fills_a_mask_as_before(trimmed):
    torch, (folder, kept) = module("torch"), trimmed(XLMR, text=LINES)
    inputs, outputs = [], []
    for location in (XLMR, folder):
        tokenizer, model = load("AutoModelForMaskedLM", location)
        inputs.append(tokenizer([*LINES, "Hyvää <mask> miten"], padding=True, return_tensors="pt"))
        outputs.append(model(**inputs[-1], output_hidden_states=True))
    assert len(tokenizer) == model.config.vocab_size == len(kept) < 3000
    assert torch.equal(kept[inputs[1].input_ids], inputs[0].input_ids)
    assert torch.equal(outputs[0].hidden_states[-1], outputs[1].hidden_states[-1])
    torch.testing.assert_close(outputs[0].logits[..., kept], outputs[1].logits, atol=1e-3, rtol=1e-4)
    # The class numbers SentencePiece's ids one higher, and puts <mask> last.
    processor = SentencePieceProcessor(str(folder / "sentencepiece.bpe.model"))
    assert [i + 1 for i in processor.encode(LINES[0])] == tokenizer(LINES[0]).input_ids[1:-1]
    assert tokenizer.mask_token_id == processor.get_piece_size() + 1


def test_a_sentence_transformer_embeds_as_before(trimmed):
    repo, loaded = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", module("sentence_transformers")
    folder, _ = trimmed(repo, text=LINES)
    before, after = (loaded.SentenceTransformer(str(one), device="cpu").encode(LINES) for one in (repo, folder))
    assert (before == after).all()
    assert (folder / "model.safetensors").stat().st_size < 100e6


def test_flan_t5_translates_as_before_and_stops(trimmed):
    torch, repo = module("torch"), "google/flan-t5-small"
    tokenizer, model = load("AutoModelForSeq2SeqLM", repo)
    prompts = [ENGLISH[1], "The <extra_id_0> is <extra_id_99> small."]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    answer, states = (
        model.generate(**{key: rows[:1] for key, rows in inputs.items()}, max_new_tokens=20),
        model.encoder(**inputs).last_hidden_state,
    )
    folder, kept = trimmed(repo, text=[*prompts, tokenizer.decode(answer[0], skip_special_tokens=True)], size=2000)
    tokenizer, model = load("AutoModelForSeq2SeqLM", folder)
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    assert (len(tokenizer), tokenizer.convert_tokens_to_ids("<extra_id_0>")) == (2000, 1999)
    assert torch.equal(model.encoder(**inputs).last_hidden_state, states)
    assert torch.equal(
        kept[model.generate(**{key: rows[:1] for key, rows in inputs.items()}, max_new_tokens=20)], answer
    )
    assert answer[0, -1] == tokenizer.eos_token_id


def test_smollm_chats_as_before_and_stops(trimmed):
    torch, chat = module("torch"), [{"role": "user", "content": "What is the capital of France?"}]
    folder, kept = trimmed(SMOL, text=[chat[0]["content"], "The capital of France is Paris."], size=8000)
    answers, states = [], []
    for location in (SMOL, folder):
        tokenizer, model = load("AutoModelForCausalLM", location)
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        states.append(model.model(**prompt).last_hidden_state)
        answers.append(model.generate(**prompt, max_new_tokens=20, do_sample=False)[0])
    assert torch.equal(*states) and torch.equal(answers[0], kept[answers[1]])
    assert tokenizer.decode(answers[1]).endswith("Paris.<|im_end|>")
