"""The model that is trained is the model that is written, and with its changes off it is the base."""

import json
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import pytest
from small_models import SMOL, adapt, contents, tensors, tiny
from support import module

torch, transformers, _ = module("torch"), module("transformers"), module("accelerate")
from tokengraft import progress  # noqa: E402
from tokengraft.distill import distilling  # noqa: E402
from tokengraft.distill.config import CONFIGS  # noqa: E402
from tokengraft.distill.data import Text  # noqa: E402
from tokengraft.distill.memory import checkpoint_layers, fit_passes  # noqa: E402
from tokengraft.distill.sampling import token_count  # noqa: E402
from tokengraft.model.checkpoint import Checkpoint  # noqa: E402
from tokengraft.model.lines import sample_passages  # noqa: E402
from tokengraft.model.rows import initialized  # noqa: E402
from tokengraft.vocab.source import fetch_tokenizer  # noqa: E402

HEADS = {"num_key_value_heads": 2, "head_dim": 8}
POOLED = [
    {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
    {"idx": 1, "name": "1", "path": "pooling", "type": "sentence_transformers.models.Pooling"},
]
ARCHITECTURES = {
    "LlamaForCausalLM": {"tie_word_embeddings": False},
    "Qwen3ForCausalLM": HEADS | {"tie_word_embeddings": True},
    "GPT2LMHeadModel": {},  # transposed weights
    "Gemma2ForCausalLM": HEADS | {"final_logit_softcapping": 2.0},  # and scaled embeddings
    "GraniteForCausalLM": {"logits_scaling": 4.0, "embedding_multiplier": 3.0},
    "PhiForCausalLM": {},  # a bias in the head
    "MixtralForCausalLM": HEADS | {"num_local_experts": 2},  # experts are joined as they load
    "BertForMaskedLM": {},
}


@pytest.fixture
def prepared(arabic, monkeypatch):
    monkeypatch.setattr(distilling, "fastest_dtype", lambda _: torch.float32)
    with ExitStack() as stack:

        def prepare(model, tokenizer, corpus=arabic, **options):
            checkpoint, files = Checkpoint(str(model)), fetch_tokenizer(str(tokenizer))
            start, paths = stack.enter_context(initialized(checkpoint, files)), stack.enter_context(checkpoint.local())
            text = Text(corpus if isinstance(corpus, list) else corpus.read_text().splitlines())
            return distilling.Setup(
                checkpoint, paths, files, start.files, text, **{"tokens": 500} | options
            ).training(), start

        yield prepare


def logits(student, ids):
    return student.model.logits(student.model.states([ids]).last).cpu()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_teacher_is_the_base_and_the_merged_model_the_student(prepared, base, adapted, tmp_path, architecture):
    model = tiny(tmp_path / "base", base, architecture, **ARCHITECTURES[architecture])
    (model / "tokenizer_config.json").write_text('{"mask_token": "<unk>"}')
    training, start = prepared(model, adapted)
    student, load = training.loss.student, getattr(transformers, architecture).from_pretrained
    ids = [1, 400, *student.ids[:3].tolist(), 500]
    for parameter in training.parameters:
        parameter.data += torch.randn_like(parameter) * 0.1

    with student.as_teacher():
        torch.testing.assert_close(logits(student, ids), load(model)(torch.tensor([ids])).logits[0], atol=1e-4, rtol=0)
    (out := tmp_path / "out").mkdir()
    for name, path in (start.files | student.write(tmp_path)).items():
        (out / name).write_bytes(path.read_bytes())
    (out / "config.json").write_bytes(contents(model)["config.json"])
    merged = load(out)(torch.tensor([ids])).logits[0]
    torch.testing.assert_close(logits(student, ids), merged, atol=1e-3, rtol=0)
    assert len(student.adapters) >= 4 and tensors(out).keys() == tensors(model).keys()
    assert all(not tensors(out)[name].equal(tensors(model)[name]) for name in student.adapters)


def gradient(training, examples):
    for parameter in training.parameters:
        parameter.grad = None
    training.loss(training.loss.collate(examples)).backward()
    return torch.cat([one.grad.flatten() for one in training.parameters])


def test_the_gradient_does_not_depend_on_how_many_logits_are_held(prepared, base, adapted, monkeypatch):
    training, _ = prepared(base, adapted)
    examples, widest = training.data.examples(training.data.steps[0]), []
    training.loss.model.head.register_forward_hook(lambda _, __, made: widest.append(made.numel()))
    whole = gradient(training, examples)
    monkeypatch.setattr("tokengraft.model.running._LOGITS", {"cpu": 10 * 8000, "cuda": 10 * 8000})
    widest.clear()
    torch.testing.assert_close(gradient(training, examples), whole, atol=1e-3, rtol=1e-3)
    assert whole.any() and max(widest) == 10 * 8000
    assert {one for one in training.loss.parameters() if one.grad is not None} == {*training.parameters}


def test_gradient_checkpointing_runs_each_layer_again_and_brings_no_dropout(prepared, base, adapted, tmp_path):
    model = tiny(tmp_path / "base", base, "OPTForCausalLM", dropout=0.5, attention_dropout=0.5, word_embed_proj_dim=16)
    training, _ = prepared(model, adapted)
    examples, calls = training.data.examples(training.data.steps[0]), []
    training.loss.network.model.decoder.layers[0].fc1.register_forward_pre_hook(lambda *_: calls.append(1))
    plain, before = gradient(training, examples), len(calls)
    checkpoint_layers(training.loss.model)
    torch.testing.assert_close(gradient(training, examples), plain)
    assert len(calls) > 2 * before


@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "BloomForCausalLM"])  # Bloom has no fused attention
@pytest.mark.parametrize("in_bfloat16", [False, True])
def test_a_long_text_keeps_no_more_for_its_gradient_than_fits(
    prepared, base, adapted, tmp_path, monkeypatch, architecture, in_bfloat16
):
    monkeypatch.setattr(distilling, "fastest_dtype", lambda _: torch.bfloat16 if in_bfloat16 else torch.float32)
    model = prepared(tiny(tmp_path / "base", base, architecture), adapted)[0].loss.model
    free, length, kept = 16_000_000, 1000, {}
    monkeypatch.setattr("tokengraft.distill.memory.available_memory", lambda: free)
    model.spare_memory = free
    fit_passes(model, length)

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model.states([list(range(length))])
    assert 0 < sum(kept.values()) < free


def test_every_tensor_is_made_on_the_models_device(prepared, base, adapted):
    """In place of a GPU, the default device is another than the model's."""
    training, _ = prepared(base, adapted)
    examples = training.data.examples(training.data.steps[0])
    with torch.device("meta"):
        loss, _ = training.gradients(examples)
        assert loss > 0
        with pytest.raises((RuntimeError, NotImplementedError)):  # as any stray tensor would
            training.parameters[0] + torch.ones(16)


def test_each_part_of_a_causal_loss_acts_where_it_should(prepared, base, adapted):
    training, _ = prepared(base, adapted)
    loss, data = training.loss, training.data
    for parameter in training.parameters:
        parameter.data += torch.randn_like(parameter) * 0.1

    def matters(samples, **changed):
        examples, config = data.examples(samples[:4]), loss.config
        before, loss.config = loss.held_out(examples), replace(config, **changed)
        after, loss.config = loss.held_out(examples), config
        return after != before

    with torch.no_grad():
        assert matters(data.pool, ce_weight=0) and not matters(data.kept, ce_weight=0)
        assert matters(data.kept, kept_weight=1) and not matters(data.pool, kept_weight=1)
        assert matters(data.pool, hidden_weight=0) and matters(data.pool, stray_weight=0)
    assert not [name for name in loss.student.adapters if "q_proj" in name or "k_proj" in name]


def test_without_a_start_token_a_new_one_keeps_the_states_of_a_first_token(prepared, hub_model, arabic, tmp_path):
    model = tiny(tmp_path / "base", hub_model(SMOL), "LlamaForCausalLM")
    grown = adapt(model, arabic, tmp_path / "grown", "--grow", 8)

    def distance(**options):
        training, _ = prepared(model, grown, tokens=3000, batch_tokens=64, chat_share=0, task_share=0, **options)
        training.run()
        student, parts = training.loss.student, training.data.parts
        with student.as_teacher():
            wanted = student.model.states([spelling[:1] for spelling in parts.values()], [1]).layers[0]
        return (student.model.states([[i] for i in parts], [1]).layers[0] - wanted).norm()

    assert distance() < 0.9 * distance(first_share=0)


def test_after_a_start_token_no_new_one_is_trained_to_come_first(prepared, base, adapted):
    data = prepared(base, adapted)[0].data
    assert data.step(0) == data.examples(data.steps[0])


def test_output_rows_move_less_along_the_direction_that_all_states_share(prepared, base, adapted):
    def moved(**options):
        training, _ = prepared(base, adapted, rows_only=True, **options)
        rows, ids = training.loss.student.output_rows, training.held_out[0][0].student
        start, shared = rows.detach().clone(), training.loss.model.states([ids]).last.mean(0)
        training.run()
        return ((rows - start) @ shared).norm() / (rows - start).norm()

    assert moved() < moved(damped_rank=0) / 2


def test_a_larger_budget_gives_an_embedder_more_windows_and_no_longer_ones(prepared, base, adapted, tmp_path):
    module("sentence_transformers")
    encoder = tiny(tmp_path / "encoder", base, "BertModel")
    (encoder / "modules.json").write_text(json.dumps(POOLED))
    (encoder / "pooling").mkdir()
    (encoder / "pooling/config.json").write_text('{"word_embedding_dimension": 32, "pooling_mode_mean_tokens": true}')
    small, large = (prepared(encoder, adapted, tokens=None, tokens_per_row=each)[0].data for each in (100, 10_000))
    assert large.model.kind == "sentence" and token_count(large.steps[0]) > 1.3 * token_count(small.steps[0])
    assert max(len(one.ids) for one in large.pool) == max(len(one.ids) for one in small.pool) == 14


def test_bfloat16_trains_float32_masters(prepared, base, adapted, monkeypatch):
    monkeypatch.setattr(distilling, "fastest_dtype", lambda _: torch.bfloat16)
    training, _ = prepared(base, adapted)
    curve = training.run()
    assert training.loss.student.model.network.dtype == torch.bfloat16
    assert {one.dtype for one in training.parameters} == {torch.float32}
    assert curve[-1].held_out < curve[0].held_out


def test_sixteen_times_the_rank_moves_the_layers_under_twice_as_far(prepared, base, adapted):
    def moved(rank):
        training, _ = prepared(base, adapted, lora_rank=rank)
        training.gradients(training.data.step(0))
        training.optimizer.step(1)
        return sum(one.change().norm().item() for one in training.loss.student.adapters.values())

    assert moved(64) < 2 * moved(4)


@pytest.mark.parametrize(
    ("architecture", "config", "packs"),
    [
        ("LlamaForCausalLM", {}, True),
        ("MistralForCausalLM", HEADS | {"sliding_window": 6}, True),
        ("MambaForCausalLM", {}, False),
        ("BloomForCausalLM", {}, False),
        ("Lfm2ForCausalLM", HEADS | {"layer_types": ["conv", "full_attention"]}, False),
    ],
)
def test_texts_share_a_line_only_where_that_changes_nothing(
    prepared, base, adapted, tmp_path, architecture, config, packs
):
    training, _ = prepared(tiny(tmp_path / "base", base, architecture, **config), adapted)
    model, examples = training.loss.model, training.data.step(0)
    assert model.can_pack() == packs
    if packs:
        lines = []
        model.network.register_forward_pre_hook(
            lambda _, __, given: lines.append(len(given["input_ids"])), with_kwargs=True
        )
        model.packs = False
        apart = gradient(training, examples)
        model.packs, lines[:] = True, []
        torch.testing.assert_close(gradient(training, examples), apart, atol=1e-3, rtol=1e-3)
        assert len(lines) == 2 and max(lines) < len(examples)


@pytest.mark.parametrize("for_teacher", [False, True])
def test_a_packed_batch_has_no_more_tokens_than_fit(prepared, base, adapted, for_teacher):
    model, sizes = prepared(base, adapted)[0].loss.model, []
    model.packs, model.batch_tokens = True, 40
    model.network.get_input_embeddings().register_forward_hook(lambda _, given, __: sizes.append(given[0].numel()))
    with torch.set_grad_enabled(not for_teacher):
        model.states([list(range(10, 30))] * 16)
    assert sizes == ([160] * 2 if for_teacher else [40] * 8)


@pytest.mark.parametrize(("options", "recipe"), [([], "causal"), (["--phrases"], "phrases")])
def test_the_recipe_for_phrases_is_for_a_tokenizer_that_mostly_adds_those(prepared, base, tmp_path, options, recipe):
    rows = (
        f"Bed {n} is one of the ones in the north wing, and it is to be made at the end of the day." for n in range(500)
    )
    (tmp_path / "beds.txt").write_text("\n".join(rows))
    grown = adapt(base, tmp_path / "beds.txt", tmp_path / "out", "--grow", 60, *options)
    training, _ = prepared(base, grown, corpus=tmp_path / "beds.txt", tokens=2000)
    assert training.config == replace(CONFIGS[recipe], tokens=2000)
    recalled = [one.text[one.scored_from :] for step in training.data.steps for one in step if one.untaught]
    assert any(text.strip() in (tmp_path / "beds.txt").read_text() for text in recalled) == (recipe == "phrases")


def test_each_round_of_sampling_has_its_own_label(prepared, base, adapted):
    labels = []
    with progress.showing(lambda work: nullcontext(labels.append(work.label))):
        prepared(base, adapted)
    sampling = [label for label in labels if label.startswith("Sampling")]
    assert len(set(sampling)) == len(sampling) > 1


@pytest.mark.parametrize(("indent", "options"), [("", []), ("", ["--phrases"]), ("    ", [])])
def test_blank_lines_are_trained_on_in_a_program_and_for_phrases(prepared, hub_model, tmp_path, indent, options):
    base = tiny(tmp_path / "base", hub_model(SMOL), "LlamaForCausalLM")
    rows = [f"Bed {n} is in the Nordflügel (north wing),\n{indent}and it is made (or not),\n" for n in range(500)]
    (tmp_path / "beds.txt").write_text("\n".join(rows))
    grown = adapt(base, tmp_path / "beds.txt", tmp_path / "out", "--grow", 30, *options)
    training, _ = prepared(base, grown, corpus=sample_passages("\n".join(rows).splitlines()))
    assert any(",\n\nBed" in one.text for one in training.data.pool) == bool(indent or options)
