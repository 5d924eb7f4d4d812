import errno
import subprocess
import sys
from dataclasses import replace

import pytest
from fsspec.implementations.local import LocalFileSystem
from small_models import contents, tensors
from support import ROOT, free_port, module

from tokengraft.errors import TokengraftError
from tokengraft.progress import Stopped
from tokengraft.storage.locations import filesystem


def weights(folder):
    return {name: content for name, content in contents(folder).items() if name.endswith(".safetensors")}


@pytest.fixture
def steps(monkeypatch):
    """The steps that were taken. The run is stopped once, before its fourth."""
    from tokengraft.distill.training import Training

    taken, step = [], Training._step

    def counted(self):
        taken.append(self.progress.step)
        if len(taken) == 4:
            raise Stopped
        step(self)

    monkeypatch.setattr(Training, "_step", counted)
    return taken


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_stopped_run_goes_on_and_ends_in_the_same_bytes(distil, adapted, steps, tmp_path, request, place):
    store = request.getfixturevalue("s3") if place == "s3" else str(tmp_path / "store")
    with pytest.raises(Stopped):
        distil(adapted, tokens=1500, store=store)
    patch = pytest.MonkeyPatch()
    request.addfinalizer(patch.undo)
    patch.setattr("tokengraft.distill.teacher.generate", lambda *_, **__: 1 / 0)  # what the base wrote is saved too
    fs, root = filesystem(store)
    state = min(fs.ls(f"{root}/training", detail=False))
    saved = module("safetensors").torch.load(fs.cat_file(state))
    resumed = distil(adapted, tokens=1500, store=store)["weights"]["distillation"]
    assert steps == [0, 1, 2, 3, *range(3, resumed["steps"])] and not fs.exists(state)
    patch.undo()
    # Each trained value, its two moments, and the best so far.
    assert sum(one.numel() for name, one in saved.items() if "step" not in name) == 4 * resumed["trained_values"]

    assert distil(adapted, "whole", tokens=1500, store=store)["weights"]["distillation"] == resumed
    assert weights(tmp_path / "whole") == weights(tmp_path / "out")


def test_a_damaged_state_is_not_gone_on_from(distil, adapted, steps, tmp_path):
    with pytest.raises(Stopped):
        distil(adapted, tokens=1500)
    state = min((tmp_path / "store/training").iterdir())
    state.write_bytes(state.read_bytes()[:-4] + b"\1\2\3\4")
    summary = distil(adapted, tokens=1500)["weights"]["distillation"]
    assert steps[4:] == list(range(summary["steps"]))


def test_a_cancel_between_two_checks_saves_at_once(distil, adapted, steps, monkeypatch):
    from tokengraft.distill.config import CONFIGS

    monkeypatch.setitem(CONFIGS, "causal", replace(CONFIGS["causal"], checks=1))
    with pytest.raises(Stopped):
        distil(adapted, tokens=1500)
    distil(adapted, tokens=1500)
    assert steps[:6] == [0, 1, 2, 3, 3, 4]


def test_a_step_that_is_not_finite_is_skipped_and_the_best_checkpoint_written(distil, adapted, tmp_path, monkeypatch):
    from tokengraft.distill.training import Training

    backward = Training._backward

    def spoilt(self, examples):
        loss = backward(self, examples)
        if self.progress.step == 2:
            self.parameters[0].grad[0, 0] = float("nan")
        return loss

    monkeypatch.setattr(Training, "_backward", spoilt)
    written = distil(adapted, tokens=1500)["weights"]
    assert written["notes"][0].startswith("1 of ") and "skipped" in written["notes"][0]
    assert written["distillation"]["best_tokens"] > 1000
    assert all(one.isfinite().all() for one in tensors(tmp_path / "out").values())


def test_a_full_disk_is_a_plain_error_and_leaves_the_last_save(distil, adapted, steps, tmp_path, monkeypatch):
    with pytest.raises(Stopped):
        distil(adapted, tokens=1500)
    folder = tmp_path / "store/training"
    before, write = contents(folder), LocalFileSystem.pipe_file

    def full(self, path, *given):
        if "/training/" in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, path, *given)

    monkeypatch.setattr(LocalFileSystem, "pipe_file", full)
    with pytest.raises(TokengraftError, match=r"space|full"):
        distil(adapted, tokens=1500)
    assert contents(folder) == before


@pytest.fixture
def without_gpu(monkeypatch):
    """Two processes cannot share one. accelerate remembers the device of the first call."""
    reset = module("accelerate").PartialState._reset_state
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    reset()
    yield
    reset()


@pytest.mark.usefixtures("prefect_server", "without_gpu")
@pytest.mark.parametrize("fsdp", [False, True])
def test_two_processes_train_the_model_that_one_does(distil, small, adapted, arabic, tmp_path, monkeypatch, fsdp):
    from small_models import llama

    model = llama(tmp_path / "base", small, num_hidden_layers=2)
    alone = distil(adapted, checkpoint=str(model))["weights"]["distillation"]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--use_fsdp" if fsdp else "--multi_gpu",
        "--num_processes",
        2,
    ]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port(), ROOT / "tests/with_outages.py"]
    given = [adapted, "--checkpoint", model, "--training-data", arabic, "--tokens", 700, "--no-measure-model"]
    argv = [*launch, "distill", *given, "--output", tmp_path / "two", "--json"]
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    together = module("json").loads(done.stdout)["weights"]["distillation"]
    assert (together["processes"], together["best_tokens"]) == (2, alone["best_tokens"])
    assert together["sharded"] == fsdp
    assert together["curve"][-1] == pytest.approx(alone["curve"][-1], rel=1e-3)

    def change(folder):
        return module("torch").cat([(tensors(folder)[name] - one).flatten() for name, one in tensors(model).items()])

    assert (change(tmp_path / "two") - change(tmp_path / "out")).norm() < 0.05 * change(tmp_path / "out").norm()


def test_the_state_that_an_earlier_release_saved_opens_whole():
    module("accelerate")
    from tokengraft.distill.state import load_state

    tensors, progress = load_state(str(ROOT / "tests/data/lineage1/state.safetensors"))
    assert tensors["0.value"].tolist() == [[1, 2]] and len(tensors) == 5
    assert (progress.step, progress.curve[0].held_out, progress.losses) == (3, 4.5, [2.5])
