from tokengraft.output import pruning
from tokengraft.output.pruning import in_use, pin
from tokengraft.storage.store import Store, write_whole


def test_pruning_removes_only_cached_files_that_no_version_needs(place, cli, contents):
    store = Store(place)
    needed, spare = store.put(b"needed"), store.put(b"spare" * 200)
    pin(store, "/models/thai", [store.url(needed)])
    for name in ("objects/notes.txt", "results/figures.csv", "thesis.tex"):
        write_whole(f"{place}/{name}", b"the user's")
    before = contents(place)

    shown = cli("store", "--store", place, "--prune", "--dry-run", "--json").json
    assert (shown["unneeded_bytes"], shown["outputs"]) == (1000, ["/models/thai"])
    assert [f"{place}/{name}" for name in shown["dry_run"]] == [store.url(spare)]
    assert "1.0 kB that --prune would remove" in cli("store", "--store", place).out
    assert contents(place) == before

    assert "1.0 kB removed" in cli("store", "--store", place, "--prune").out
    assert before.keys() - contents(place).keys() == set(shown["dry_run"])

    assert "No version in /models/th " in cli("store", "--store", place, "--prune", "--forget", "/models/th").err
    assert cli("store", "--store", place, "--prune", "--forget", "/models").status == 0
    assert contents(place).keys() == {"objects/notes.txt", "results/figures.csv", "thesis.tex"}


def test_a_run_holds_off_pruning_until_it_ends_or_falls_silent(place, cli, contents, monkeypatch):
    store = Store(place)
    with in_use(store):
        artifact = store.put(b"about to be read")
        assert "A run is using" in cli("store", "--store", place, "--prune").err
        assert store.holds(artifact)
    assert cli("store", "--store", place, "--prune").status == 0

    write_whole(f"{place}/active/{'0' * 32}", b"")  # as a killed run leaves it
    monkeypatch.setattr(pruning, "SILENCE_SECONDS", -5)
    assert cli("store", "--store", place, "--prune").status == 0
    assert not contents(place)


def test_a_damaged_pin_stops_pruning(tmp_path, cli):
    store = Store(str(tmp_path))
    artifact = store.put(b"needed")
    pin(store, "/models/thai", [store.url(artifact)])
    next((tmp_path / "pins").iterdir()).write_text('{"format": 1, "output": "/models/thai", "paths": []}')
    assert "is damaged" in cli("store", "--store", tmp_path, "--prune").err
    assert store.holds(artifact)


def test_pruning_removes_remembered_digests(tmp_path, cli, contents):
    write_whole(f"{tmp_path}/digests/{'a' * 64}", b"b" * 64)
    assert cli("store", "--store", tmp_path, "--prune", "--json").json["unneeded_bytes"] == 64
    assert not contents(tmp_path)
