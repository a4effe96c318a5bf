import pytest

from bench.errors import InputError
from bench.sweeps.experiment import read_experiment
from bench.sweeps.yamlfile import read

CLEAN = "account: équipe\ntime: 12:00:00\nsgdm:\n  lr: [1e-3, 2]\nsetup: |\n  module load cuda\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(" ", "\xa0"),
        "\ufeff" + CLEAN.replace("time", "\ufefftime"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "---\n" + CLEAN.replace("\ntime", " # ours\n  \ntime"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_as_people_save_or_paste_it(tmp_path, saved, encoding):
    (tmp_path / "a.yaml").write_bytes(saved.encode(encoding))
    assert read(tmp_path / "a.yaml") == {
        "account": "équipe",
        "time": "12:00:00",
        "sgdm": {"lr": ["1e-3", "2"]},
        "setup": "module load cuda\n",
    }


@pytest.mark.parametrize("line", ["time:\t1", "time: 1\t# an hour", "\t"])
def test_a_tab_is_named_with_its_line(tmp_path, line):
    (tmp_path / "a.yaml").write_text(f"cpus: 1\r\n{line}\r\ngpus: 1\r\n")
    with pytest.raises(InputError, match="line 2: a tab"):
        read(tmp_path / "a.yaml")


def multiplied(levels):
    rows = [f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 9)}]" for level in range(levels)]
    return "\n".join(["a0: &a0 [1, 1, 1]", *rows])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (multiplied(9), "2,000 entries"),
        (f"a: [{'1,' * 40_000}]", "2,000 entries"),
        (f"a: {'[' * 5000}{']' * 5000}", "20 levels"),
        ("".join(f"{' ' * depth}a:\n" for depth in range(400)), "20 levels"),
        ("a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(30)), "20 levels"),
        ("a: &a [*a]\nb: *a", "20 levels"),
        (f"a: &a 1\nb: [{'*a, ' * 101}]", "100 aliases"),
        (f"a: &a {'x' * 60_000}\nb: *a", "100,000 characters"),
        ("#" * 100_001, "100,000 bytes"),
    ],
    ids=lambda text: text[:18],
)
def test_a_file_past_a_limit_is_refused(tmp_path, text, limit):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=f"has over {limit}"):
        read(tmp_path / "a.yaml")


def test_a_few_aliases_are_read(tmp_path):
    (tmp_path / "a.yaml").write_text("sgdm: &both {lr: [1, 2]}\nadam: *both\n")
    assert read(tmp_path / "a.yaml") == {"sgdm": {"lr": ["1", "2"]}, "adam": {"lr": ["1", "2"]}}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("steps: 1,200", r"thousands separator.*Write 1200 for one number, or \[1, 200\]"),
        ("steps: 1,000,000", "Write 1000000 "),
        ("steps: 600, 1,200", "Write 1200 "),
        ("steps: ['1,200', 5]", "Write 1200 "),
        ("steps: [1,000, 2,000]", "lists 000"),
        ("clip: 1,200.5", "Write 1200.5 "),
        ("sgdm: {lr: '0,5'}", "decimal comma.*Write 0.5 "),
        ("optimizer.lr: 0,001", "decimal comma.*Write 0.001 "),
        ("optimizer.lr: 2,5e-3", "decimal comma.*Write 2.5e-3 "),
        (f"steps: '{'[' * 3000}'", "nests over 10 brackets"),
    ],
    ids=lambda text: text[:22],
)
def test_an_ambiguous_value_is_refused_with_its_cause(tmp_path, line, message):
    (tmp_path / "a.yaml").write_text(line)
    with pytest.raises(InputError, match=message):
        read_experiment(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("line", "swept"),
    [
        ("steps: [1,200]", (1, 200)),
        ("steps: 1, 200", (1, 200)),
        ("steps: 1000,2000", (1000, 2000)),
        ("seed: 3,4", (3, 4)),
        ("steps: range(100,300,100)", (100, 200)),
        ("optimizer.lr: 0.1,1", (0.1, 1)),
        ("optimizer.lr: 1e-3,1e-2", (0.001, 0.01)),
        ("optimizer.lr: 1e-3,1", (0.001, 1)),
        ("optimizer.lr: 1,2,4", (1, 2, 4)),
    ],
)
def test_a_plain_sweep_is_read(tmp_path, line, swept):
    (tmp_path / "a.yaml").write_text(line)
    assert list(read_experiment(tmp_path / "a.yaml").values()) == [swept]
