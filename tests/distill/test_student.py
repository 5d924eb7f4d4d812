"""The model that is trained is the model that is written, and with its changes off it is the base."""

from contextlib import ExitStack

import pytest
from small_models import contents, tensors, tiny
from support import module

torch, transformers, _ = module("torch"), module("transformers"), module("peft")
from tokengraft.distill import distilling  # noqa: E402
from tokengraft.distill.course import Text  # noqa: E402
from tokengraft.model.checkpoint import Checkpoint  # noqa: E402
from tokengraft.model.rows import initialized  # noqa: E402
from tokengraft.vocab.source import fetch_tokenizer  # noqa: E402

HEADS = {"num_key_value_heads": 2, "head_dim": 8}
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
    monkeypatch.setattr(distilling, "has_fast_bfloat16", lambda _: False)
    with ExitStack() as stack:

        def prepare(model, tokenizer, **options):
            checkpoint, files = Checkpoint(str(model)), fetch_tokenizer(str(tokenizer))
            start, paths = stack.enter_context(initialized(checkpoint, files)), stack.enter_context(checkpoint.local())
            text = Text(arabic.read_text().splitlines())
            return distilling.prepare(checkpoint, paths, files, start.files, text, 500, False, **options), start

        yield prepare


def logits(student, ids):
    return student.model.logits(student.model.states([ids]).last)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_teacher_is_the_base_and_the_merged_model_the_student(prepared, base, adapted, tmp_path, architecture):
    model = tiny(tmp_path / "base", base, architecture, **ARCHITECTURES[architecture])
    (model / "tokenizer_config.json").write_text('{"mask_token": "<unk>"}')
    training, start = prepared(model, adapted)
    student, load = training.objective.student, getattr(transformers, architecture).from_pretrained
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
    assert len(student.adapters) >= 8 and tensors(out).keys() == tensors(model).keys()
    assert all(not tensors(out)[name].equal(tensors(model)[name]) for name in student.adapters)


def test_the_gradient_does_not_depend_on_how_many_logits_are_held(prepared, base, adapted, monkeypatch):
    training, _ = prepared(base, adapted)
    examples, widest = training.course.examples(training.course.steps[0]), []
    training.objective.student.model.head.register_forward_hook(lambda _, __, made: widest.append(made.numel()))

    def gradient():
        for parameter in training.parameters:
            parameter.grad = None
        training.objective.backward(examples)
        return torch.cat([one.grad.flatten() for one in training.parameters])

    whole = gradient()
    monkeypatch.setattr("tokengraft.model.running._LOGITS", 10 * 8000)
    widest.clear()
    torch.testing.assert_close(gradient(), whole, atol=1e-3, rtol=1e-3)
    assert whole.any() and max(widest) == 10 * 8000
    assert {one for one in training.objective.student.model.network.parameters() if one.grad is not None} <= {
        *training.parameters
    }


def test_bfloat16_trains_float32_masters(prepared, base, adapted, monkeypatch):
    monkeypatch.setattr(distilling, "has_fast_bfloat16", lambda _: True)
    training, _ = prepared(base, adapted)
    curve = training.run()
    assert training.objective.student.model.network.dtype == torch.bfloat16
    assert {one.dtype for one in training.parameters} == {torch.float32}
    assert curve[-1].held_out < curve[0].held_out


def test_lora_does_not_read_the_direction_that_all_kept_text_shares(prepared, base, adapted):
    """This base's states all lean one way, as a trained model's do."""
    training, _ = prepared(base, adapted)
    training.run()
    layer, seen = training.objective.student.adapters["model.layers.0.self_attn.v_proj.weight"], []
    layer.register_forward_pre_hook(lambda _, given: seen.append(given[0][0]))
    training.objective.student.model.states([training.held_out[1][0].student])
    shared, change = seen[0].mean(0), layer.get_delta_weight("default")
    by_chance = change.norm() * shared.norm() / len(shared) ** 0.5
    assert (change @ shared).norm() < by_chance / 3
