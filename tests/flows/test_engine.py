import os
import re
import subprocess
import sys

import httpx
import pytest
from support import answers, free_port, wait_until

from tokengraft.errors import NetworkError
from tokengraft.flows.engine import run_flow

# As in a notebook: logging is set up, an event loop is running, and flows are called more than once.
SCRIPT = """
import asyncio, logging, sys
logging.basicConfig()
from tokengraft.flows.engine import run_flow, warm_up
warm_up()
from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.settings import get_current_settings

@flow
def divide(by):
    create_markdown_artifact("text", key="summary")
    task(lambda: 1 / by)()
    return get_current_settings().api.url

async def cell():
    first = run_flow(divide, by=1)
    try:
        run_flow(divide, by=0)
    except ZeroDivisionError:
        assert run_flow(divide, by=2) == first
        print(first, flush=True)

asyncio.run(cell())
sys.stdin.read()
"""


def test_runs_without_a_server_are_silent_apart_and_leave_nothing_behind(tmp_path):
    home, scratch = tmp_path / "home", tmp_path / "scratch"
    home.mkdir()
    scratch.mkdir()
    (home / "prefect.db").write_text("another program's file")
    env = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    env |= {"PREFECT_HOME": str(home), "TMPDIR": str(scratch)}
    env |= {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    ending, killed = (subprocess.Popen([sys.executable, "-c", SCRIPT], env=env, text=True, **pipes) for _ in range(2))
    urls = [run.stdout.readline().strip() for run in (ending, killed)]
    assert all(urls), ending.communicate()[1] + killed.communicate()[1]
    assert urls[0] != urls[1] and all(answers(f"{url}/health") for url in urls)
    guessed = re.sub(r"/\w+/api$", "/api", urls[0])
    assert [httpx.post(f"{url}/flows/filter").status_code for url in (urls[0], guessed)] == [200, 404]

    killed.kill()
    assert ending.communicate() == killed.communicate() == ("", "")
    assert ending.returncode == 0
    wait_until(lambda: not any(answers(f"{url}/health") for url in urls), what="the servers to end")
    assert not list(scratch.iterdir())
    assert (home / "prefect.db").read_text() == "another program's file"


def test_a_configured_server_that_is_down_is_named():
    from prefect.settings import PREFECT_API_URL, temporary_settings

    down = {PREFECT_API_URL: f"http://127.0.0.1:{free_port()}/api"}
    with temporary_settings(down), pytest.raises(NetworkError, match="PREFECT_API_URL"):
        run_flow(lambda: None)
