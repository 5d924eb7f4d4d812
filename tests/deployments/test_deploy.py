import codecs
import socket

import httpx
import pytest
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Router
from starlette.testclient import TestClient
from support import ROOT

from tokengraft.adapt.settings import Settings
from tokengraft.deployments import register
from tokengraft.deployments.definitions import read_definitions
from tokengraft.deployments.register import parameter_schema
from tokengraft.deployments.server import repeating_when_busy
from tokengraft.errors import TokengraftError, describe_invalid
from tokengraft.jobs import JOBS
from tokengraft.settings.forms import FROM_DEPLOYMENT
from tokengraft.storage.locations import absolute

TABLE = {"original": "org/base", "training_data": "./corpus", "grow": 10, "output": "out"}


@pytest.fixture
def api(prefect_server):
    with httpx.Client(base_url=prefect_server, timeout=60) as client:
        yield client


def test_deploying_twice_changes_nothing_and_an_edit_only_its_own_table(api, cli, write_settings, tmp_path):
    def deploy(**nightly):
        tables = {"retrain.nightly": TABLE | nightly, "adapt.by-hand": TABLE | {"output": "other"}}
        outcomes = cli("deploy", write_settings(tmp_path / "settings.toml", tables), "--json").json["deployments"]
        return {name: outcome for name, outcome in outcomes.items() if outcome != "unchanged"}

    def everything():
        return [api.post(f"/{kind}/filter").json() for kind in ("work_pools", "deployments", "automations")]

    def deployed():
        return api.get("/deployments/name/retrain/nightly").json()

    timing = {"cron": "0 3 * * *", "timezone": "Asia/Bangkok"}
    names = [
        "adapt/custom",
        "retrain/custom",
        "build/custom",
        "trim/custom",
        "distill/custom",
        "retrain/nightly",
        "adapt/by-hand",
    ]
    assert deploy(**timing) == dict.fromkeys(names, "created")
    [schedule] = deployed()["schedules"]
    assert timing.items() <= schedule["schedule"].items()
    assert deployed()["parameters"]["settings"]["training_data"] == [str(tmp_path / "corpus")]

    api.post(f"/deployments/{deployed()['id']}/pause_deployment").raise_for_status()
    before = everything()
    assert deploy(**timing) == {}
    assert everything() == before

    assert deploy(**timing, grow=20) == {"retrain/nightly": "updated"}
    assert deployed()["parameters"]["settings"]["grow"] == 20 and len(deployed()["schedules"]) == 1
    assert deploy(grow=20) == {"retrain/nightly": "updated"}
    assert deployed()["schedules"] == []
    [automation] = everything()[2]
    assert automation["trigger"]["expect"] == ["corpus.changed"]
    assert [action["deployment_id"] for action in automation["actions"]] == [deployed()["id"]]

    # One bad table stops the whole file.
    before = everything()
    tables = {"adapt.fine": TABLE, "retrain.nightly": TABLE | {"output": "other", "cron": "every night"}}
    refused = cli("deploy", write_settings(tmp_path / "settings.toml", tables))
    assert refused.status == 1 and "[retrain.nightly]: cron" in refused.err
    assert everything() == before


def test_what_is_made_in_the_ui_stays(api, cli, write_settings, tmp_path, monkeypatch):
    def deploy(**changes):
        file = write_settings(tmp_path / "settings.toml", {"retrain.edited": TABLE | {"cron": "0 3 * * *"} | changes})
        assert cli("deploy", file).status == 0

    def state(name):
        found = api.get(f"/deployments/name/retrain/{name}").json()
        schedules = sorted((one["schedule"]["cron"], one["active"]) for one in found["schedules"])
        return found["parameters"]["settings"], schedules, found["tags"], found["job_variables"]["env"].get("MINE")

    deploy()
    for name in ("custom", "edited"):
        found = api.get(f"/deployments/name/retrain/{name}").json()
        url, env = f"/deployments/{found['id']}", found["job_variables"]["env"] | {"MINE": "1"}
        mine = {"original": ["a"], "training_data": ["/b"], "output": "/c", "grow": 5, "vocab_size": 7}
        edits = {"parameters": {"settings": mine}, "tags": ["mine"], "job_variables": {"env": env}}
        api.patch(url, json=edits).raise_for_status()
        api.post(f"{url}/schedules", json=[{"schedule": {"cron": "0 5 * * *"}}]).raise_for_status()
        for own in found["schedules"]:
            edits = {"schedule": {"cron": "0 4 * * *"}, "active": False}
            api.patch(f"{url}/schedules/{own['id']}", json=edits).raise_for_status()
    before = state("custom"), state("edited")
    deploy()
    monkeypatch.setattr(register, "__version__", "9.0")  # an upgrade
    deploy()
    assert (state("custom"), state("edited")) == before

    deploy(grow=30, cron="0 6 * * *")
    assert state("edited") == (mine | {"grow": 30}, [("0 5 * * *", True), ("0 6 * * *", False)], ["mine"], "1")
    assert state("custom") == before[0]


def test_a_deployment_of_the_first_release_is_taken_over(api, cli, write_settings, tmp_path):
    register.create_pool()
    flow = api.post("/flows/", json={"name": "adapt"}).json()["id"]
    old = {"flow_id": flow, "name": "old", "version": "0.1.0+0", "schedules": [{"schedule": {"cron": "0 3 * * *"}}]}
    api.post("/deployments/", json=old | {"parameters": {"settings": {"gguf": True}}}).raise_for_status()
    assert cli("deploy", write_settings(tmp_path / "s.toml", {"adapt.old": TABLE | {"cron": "0 4 * * *"}})).status == 0
    found = api.get("/deployments/name/adapt/old").json()
    assert [one["schedule"]["cron"] for one in found["schedules"]] == ["0 4 * * *"]
    assert {"gguf": True, "grow": 10}.items() <= found["parameters"]["settings"].items()


def test_a_form_still_takes_null_for_an_optional_field(api, cli):
    assert cli("deploy").status == 0
    form = api.get("/deployments/name/adapt/custom").json()["id"]
    settings = {"original": ["a"], "training_data": ["/b"], "output": "/c", "vocab_size": None, "store": None}
    for reading, status in ({"data_format": None, "split": None}, 201), ({"data_format": "doc"}, 409):
        parameters = {"settings": settings | {"reading": reading}}
        assert api.post(f"/deployments/{form}/create_flow_run", json={"parameters": parameters}).status_code == status


def test_a_misspelt_script_is_not_answered_with_every_script(api, cli):
    assert cli("deploy").status == 0
    form = api.get("/deployments/name/adapt/custom").json()["id"]
    settings = {"original": ["a"], "training_data": ["/b"], "output": "/c", "replacement_languages": ["Cyrilic"]}
    answer = api.post(f"/deployments/{form}/create_flow_run", json={"parameters": {"settings": settings}})
    assert "Ethiopic" not in answer.text
    with pytest.raises(ValidationError) as refusal:
        Settings(**settings)
    assert "Cyrillic" in describe_invalid(refusal.value) and len(describe_invalid(refusal.value)) < 400


def test_the_trim_form_keeps_no_script_unasked():
    schema = parameter_schema(JOBS["trim"], {}, blank=True)
    assert schema["definitions"]["TrimSettings"]["properties"]["keep_languages"]["default"] == []


def test_deploying_mends_a_copy_that_has_no_entrypoint(api, cli):
    assert cli("deploy").status == 0
    form = api.get("/deployments/name/trim/custom").json()
    copy = {key: form[key] for key in ("flow_id", "parameter_openapi_schema", "work_pool_name")}
    api.post("/deployments/", json=copy | {"name": "copied"}).raise_for_status()
    assert cli("deploy", "--json").json["deployments"]["trim/copied"] == "updated"
    assert api.get("/deployments/name/trim/copied").json()["entrypoint"] == "tokengraft.flows.trim.trim"


def test_a_request_that_finds_the_database_busy_is_repeated_with_its_body():
    bodies = []

    async def app(scope, receive, send):
        bodies.append(await Request(scope, receive).body())
        await Response("done", 503 if len(bodies) < 3 else 201)(scope, receive, send)

    answer = TestClient(repeating_when_busy(Router([Mount("/api", app)]))).post("/api/runs", content=b"settings")
    assert (answer.status_code, answer.text, bodies) == (201, "done", [b"settings"] * 3)


def test_distillation_can_sit_on_a_pool_of_its_own(api, cli, write_settings, tmp_path):
    table = {"folder": "./out", "training_data": "./corpus", "work_pool": "large"}
    file = write_settings(tmp_path / "settings.toml", {"distill.large": table})
    assert cli("deploy", file, "--distill-pool", "gpu").status == 0
    names = "adapt/custom", "distill/custom", "distill/large"
    deployed = [api.get(f"/deployments/name/{name}").json() for name in names]
    assert [one["work_pool_name"] for one in deployed] == ["tokengraft", "gpu", "large"]
    assert deployed[2]["entrypoint"] == "tokengraft.flows.distill.distill"
    assert deployed[2]["parameters"]["settings"]["folder"] == str(tmp_path / "out")


@pytest.mark.parametrize("flow", ["adapt", "retrain", "build", "trim", "distill"])
def test_every_field_of_a_form_is_described(flow):
    models = JOBS[flow].flow.parameters.definitions.values()
    fields = {name: field for model in models for name, field in model["properties"].items()}
    assert {"keep_text" if flow == "trim" else "training_data", "text_column"} <= fields.keys()
    assert [name for name, field in fields.items() if not field.get("description")] == []
    assert {name for name in fields if "token" in name and not name.endswith("tokens")} == {"hf_token_block"}


def test_the_example_reads_the_same_as_windows_saves_it(tmp_path):
    content = (ROOT / "deployments/example.toml").read_bytes()
    (tmp_path / "plain.toml").write_bytes(content)
    (tmp_path / "saved.toml").write_bytes(codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n"))
    thai, compare, distill = read_definitions(str(tmp_path / "plain.toml"))
    assert read_definitions(str(tmp_path / "saved.toml")) == [thai, compare, distill]
    assert (distill.work_pool, distill.settings.folder) == ("gpu", "s3://tokenizers/thai/latest")
    assert (str(thai), thai.schedule.timezone, thai.settings.original) == (
        "retrain/thai",
        "Asia/Bangkok",
        ["mistralai/Mistral-7B-v0.1"],
    )
    assert compare.schedule is None and compare.settings.reading.text_column == "body"
    assert compare.settings.training_data == [f"{tmp_path}/corpus/*.jsonl"]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({}, "defines nothing"),
        ({"retrain": TABLE}, "has no name"),
        ({"retain.a": TABLE}, "'retain' is not expected"),
        ({"retrain.custom": TABLE}, "Choose a name"),
        ({"retrain.a": TABLE | {"hf_token": "hf_secret"}}, "no setting 'hf_token'"),
        ({"retrain.a": TABLE | {"hf_token_block": "hf_secret"}}, "hf_token_block"),
        ({"retrain.a": TABLE | {"store": "s3://key:hf_secret@bucket"}}, "AWS_"),
        ({"retrain.a": TABLE | {"cron": "0 3 * * *", "timezone": "Bangkok"}}, "timezone"),
        ({"retrain.a": TABLE | {"timezone": "UTC"}}, "cron"),
        ({"retrain.a": TABLE | {"training_data": [f"/{n:060}" for n in range(9000)]}}, "a glob in quotes"),
        ({"retrain.a": TABLE | {"grow": 0}}, "nowhere to go"),
        ({"retrain.a": TABLE, "adapt.b": TABLE | {"output": "./out/"}}, "write over each other"),
    ],
)
def test_bad_settings_are_named_without_their_secrets(tables, message, write_settings, tmp_path, cli):
    refused = cli("deploy", write_settings(tmp_path / "settings.toml", tables))
    assert refused.status == 1 and message in refused.err and "hf_secret" not in refused.err


def test_a_worker_refuses_a_relative_path(monkeypatch):
    monkeypatch.setenv(FROM_DEPLOYMENT, "1")
    assert absolute("/models/thai") == "/models/thai"
    with pytest.raises(TokengraftError, match="Give an absolute path"):
        absolute("models/thai")


def test_serving_on_a_taken_port_is_refused():
    from tokengraft.deployments.serve import serving

    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(TokengraftError, match="--port"):
        serving(taken.getsockname()[1], []).__enter__()
