import pytest

from bench.config.overrides import Axis, parse


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("optimizer=my.py:Mine,sgdm", Axis(["my.py:Mine", "sgdm"])),
        ("optimizer=sgdm, my.py:Mine", Axis(["sgdm", "my.py:Mine"])),
        ("optimizer=a,b.py:Mine", "a,b.py:Mine"),
        (f"optimizer={'sgdm,' * 99}sgdm", Axis(["sgdm"] * 100)),
        ("optimizer.lr=range(0.1,0.5,0.1)", Axis([0.1, 0.2, 0.3, 0.4])),
        ("schedule.milestones=[0.5,0.75]", [0.5, 0.75]),
        ("schedule.milestones=[0.5,0.75],[0.3]", Axis([[0.5, 0.75], [0.3]])),
        ("clip=0.25,null", Axis([0.25, None])),
        ("steps=1,200", Axis([1, 200])),
        ("targets={ptb:300, a/gpt.py:GPT: 1.6}", {"ptb": 300, "a/gpt.py:GPT": 1.6}),
        ("optimizer.mode='a b',c,true", Axis(["a b", "c", True])),
    ],
)
def test_lists_ranges_and_paths_with_commas(tmp_path, monkeypatch, argument, expected):
    monkeypatch.chdir(tmp_path)
    for name in ("my.py", "a,b.py"):
        (tmp_path / name).touch()
    (value,) = parse([argument]).values()
    assert (value, type(value)) == (expected, type(expected))
