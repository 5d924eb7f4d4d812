from small_models import add_tensor, contents, llama, tensors
from support import module


def test_the_stages_are_cached_until_the_checkpoint_changes(cli, prefect_server, small, arabic, tmp_path, monkeypatch):
    module("torch")
    monkeypatch.setattr("tokengraft.distill.calibrating.CALIBRATION_TOKENS", 700)
    monkeypatch.setattr("tokengraft.distill.fitting.FIT_STEPS", 15)
    base, out = llama(tmp_path / "base", small), tmp_path / "out"

    def computed(*more):
        given = ("--original", base, "--training-data", arabic, "--grow", 50, "--store", tmp_path / "store")
        report = cli("pipeline", *given, "--output", out, "--json", *more).json
        stages = {stage["name"] for stage in report["stages"] if not stage["cached"]}
        return report, stages & {"train", "weights", "calibrate"}

    assert computed("--weights")[1] == {"train", "weights"}
    assert len(tensors(out)["lm_head.weight"]) == 8050
    assert cli("weights", out, "--output", tmp_path / "alone").status == 0
    assert contents(tmp_path / "alone")["model.safetensors"] == contents(out)["model.safetensors"]

    report, stages = computed("--calibrate")
    assert stages == {"calibrate"}
    assert report["weights"]["bits_per_byte"].keys() == {"base", "before", "after"}
    assert contents(tmp_path / "alone")["model.safetensors"] != contents(out)["model.safetensors"]

    # Further training changes values, and neither a size nor a config.
    add_tensor(base, "model.norm.weight", trained := tensors(base)["model.norm.weight"] + 1)
    assert computed("--weights")[1] == {"weights"}
    assert tensors(out)["model.norm.weight"].equal(trained)
    assert computed("--weights")[1] == set()


def test_a_version_of_a_retraining_gives_a_model_and_stays_as_it_is(cli, prefect_server, base, arabic, tmp_path):
    history, out = tmp_path / "history", tmp_path / "out"
    table = f"[retrain.ar]\noriginal = '{base}'\ntraining_data = '{arabic}'\ngrow = 50\noutput = 'history'"
    (tmp_path / "settings.toml").write_text(table)
    assert cli("retrain", tmp_path / "settings.toml").status == 0
    before = contents(history / "latest")
    assert "never changes" in cli("weights", history / "latest").err
    assert cli("weights", history / "latest", "--output", out, "--json").json["appended"] == 50
    assert cli("weights", out).status == 0
    assert contents(history / "latest") == before
