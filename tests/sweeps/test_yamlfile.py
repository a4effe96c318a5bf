import pytest

from bench.errors import InputError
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
