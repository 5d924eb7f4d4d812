import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import module

from tokengraft.model.safetensors import Rows, rewrite, to_bytes, to_floats


@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1))
def test_bfloat16_rounds_as_torch_does(values):
    expected = module("torch").tensor(values).bfloat16().float().numpy()
    assert to_floats(to_bytes(np.array(values, np.float32), "BF16"), "BF16").tobytes() == expected.tobytes()


@given(st.sets(st.integers(0, 11), min_size=1), st.sampled_from([(8, 3), (8,), (1, 8)]))
def test_a_rewritten_file_differs_in_the_given_rows_alone(tmp_path, ids, shape):
    from safetensors.numpy import load_file, save_file

    ids = sorted(ids | set(range(8, max(ids))))
    old = {"a": np.arange(5), "table": np.ones(shape, np.float16), "z": np.arange(7, dtype=np.uint8)}
    save_file(old, tmp_path / "old")
    values = np.full((len(ids), old["table"].size // 8), 2, np.float32)
    rewrite(tmp_path / "old", tmp_path / "new", {"table": Rows(np.array(ids), values)}, lambda _: None)
    new, rows = load_file(tmp_path / "new"), max(8, ids[-1] + 1)
    assert new["table"].shape == tuple(rows if size == 8 else size for size in shape)
    assert ([2 if i in ids else 1 for i in range(rows)] == new["table"].reshape(rows, -1).T).all()
    assert np.array_equal(new["a"], old["a"]) and np.array_equal(new["z"], old["z"])
