"""An installed copy runs the main job outside the checkout. Its dependencies are borrowed from this environment."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from grafting import ARABIC, new_pieces
from support import ROOT, program

SOURCES = ("tokengraft", "flows", "tasks", "deployments")


def run(*argv, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, argv)), cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(origin, mistral, prefect_server, tmp_path):
    source = tmp_path / "source"
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index", "--no-build-isolation")
    if origin == "wheel":
        run(*pip, "wheel", *offline, source, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = (program("git"), "-c", "user.name=tests", "-c", "user.email=tests@example.invalid")
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            run(*git, *step, cwd=source)
        requirement = f"git+{source.as_uri()}"

    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    packages = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])", cwd=tmp_path).strip())
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(python, "-m", "pip", "install", *offline, "--ignore-installed", requirement, cwd=tmp_path)
    assert {path.name for path in packages.iterdir() if not path.suffix} == {"tokengraft"}
    shipped = {path.relative_to(packages) for path in (packages / "tokengraft").rglob("*")}
    assert {path.relative_to(source) for path in (source / "tokengraft").rglob("*") if path.is_file()} <= shipped
    shutil.rmtree(source)
    assert run(python, "-c", "import tokengraft; print(tokengraft.__file__)", cwd=tmp_path).startswith(str(packages))

    options = ("--training-data", ARABIC, "--replacement-languages", "CJK_merged", "--vocab-size", 50, "--evaluate")
    run(python.with_name("tokenizer"), "pipeline", "--original", mistral, *options, "--output", "out", cwd=tmp_path)
    assert len(new_pieces(mistral, tmp_path / "out")) == 50
    assert (tmp_path / "out/report.html").exists()
