"""The `tokenizer` command for a launcher. The storage fails once as the weights are stored, and once in publishing."""

import os
import sys

from tokengraft.cli import main
from tokengraft.distill import stages
from tokengraft.errors import NetworkError
from tokengraft.results import destination

failed = set()


def fail_once(module, name):
    function = getattr(module, name)

    def call(*arguments, **options):
        if name in failed:
            return function(*arguments, **options)
        failed.add(name)
        assert main(["store", "--prune"]) == 1, "The run does not hold its store."
        raise NetworkError("503")

    setattr(module, name, call)


if __name__ == "__main__":
    fail_once(stages, "_stored")
    fail_once(destination, "write_result")
    assert main(sys.argv[1:]) == 0
    assert len(failed) == (2 if os.environ["RANK"] == "0" else 0)
