"""What can be checked of docker/ with no Docker engine."""

import json
import re
import subprocess
import tomllib

import pytest
from support import ROOT, program

from tokengraft.cli import make_parser
from tokengraft.deployments.definitions import WORK_POOL

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
SECRETS = re.findall(r"^(\w+)=$", (ROOT / "docker/env.example").read_text(), re.MULTILINE)


def configure(names):
    files = ["-f", ROOT / "docker/compose.yaml", "--env-file", ROOT / "docker/env.example"]
    argv = [program("docker-compose"), *files, "--profile", "gpu", "config", "--format", "json"]
    return subprocess.run(argv, env={name: f"dummy:{name}" for name in names}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = configure(SECRETS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def test_no_secret_has_a_default():
    assert len(SECRETS) == 4
    for left_out in SECRETS:
        result = configure({*SECRETS} - {left_out})
        assert result.returncode and left_out in result.stderr


def test_the_stack_is_on_loopback_behind_a_password(services):
    assert [port["host_ip"] for one in services.values() for port in one.get("ports", [])] == ["127.0.0.1"] * 2
    password = services["server"]["environment"]["PREFECT_SERVER_API_AUTH_STRING"]
    assert password == services["worker"]["environment"]["PREFECT_API_AUTH_STRING"] == "dummy:PREFECT_API_AUTH_STRING"


def test_every_pool_that_setup_fills_has_a_worker_and_the_one_that_distils_has_torch(services):
    deploy = make_parser().parse_args(services["setup"]["command"][-1].partition("&& tokenizer ")[2].split())
    workers = {one["command"][4]: one for one in services.values() if (one["command"] or [])[1:2] == ["worker"]}
    assert workers.keys() == {WORK_POOL, deploy.distill_pool}
    assert "torch" in workers[deploy.distill_pool]["build"]["args"]["EXTRAS"]


def test_prefect_knows_every_setting_that_it_is_given(services):
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    given = set(re.findall(r"PREFECT_\w+", DOCKERFILE + str([list(one["environment"]) for one in services.values()])))
    assert len(given) > 10 and given <= _get_valid_setting_names(Settings)


def test_the_image_gets_the_whole_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", project["project"]["readme"], *project["tool"]["setuptools"]["package-dir"].values()}
    copied = {name for line in re.findall(r"^COPY (?!--)(.+) \S+$", DOCKERFILE, re.MULTILINE) for name in line.split()}
    sent = set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert needed <= copied == sent and all((ROOT / name).exists() for name in copied)
