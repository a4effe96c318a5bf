import json
import time

import pytest
from PIL import Image

from bench import cli, tracking
from bench.config.settings import WandbSettings
from bench.errors import WorkError
from bench.results.folder import TRIAL_SEEDS
from bench.results.lease import Lease
from bench.tracking import upload
from tests.tracking.folders import folder_of, offline_runs, write_run
from tests.tracking.server import Stored

AUTO = WandbSettings()


def write_report(results, score=3.5):
    (results / "report" / "figures").mkdir(parents=True, exist_ok=True)
    (results / "report" / "leaderboard.csv").write_text(
        f"optimizer,score,note,command\nNone,{score},,data=/secret\nb,,1/2 root=/home/secret/x,\n"
    )
    (results / "report" / "quantiles.csv").write_text("group,delta\n0123,0.5\n")
    Image.new("RGB", (4, 4)).save(results / "report" / "figures" / "curves.png")


def table(run, name):
    return json.loads(run.files[run.summary[name]["path"]])


def test_the_command_uploads_offline_runs_once(tmp_path, server, capfd):
    for seed in range(3):
        with tracking.follow(folder_of(tmp_path, seed), WandbSettings(mode="offline")):
            write_run(tmp_path, seed)
    arguments = ["sync", f"results={tmp_path}", "wandb.project=thesis"]
    assert cli.main(arguments) == 0
    assert capfd.readouterr().out.startswith(
        "Runs uploaded to the W&B project thesis: 3, and 0 already there."
    )
    runs = server.runs(project="thesis")
    assert list(runs) == [run.run.run_id for run in offline_runs(tmp_path)]
    assert [run.summary["test_loss/q50"] for run in server.runs("quantiles", "thesis").values()] == [2]

    server.requests.clear()
    assert cli.main([*arguments, "--json"]) == 0
    done = json.loads(capfd.readouterr().out)
    assert (done["uploaded"], done["unchanged"], done["quantiles"]) == (0, 3, 0)
    assert not any(b"UpsertBucket" in request for request in server.requests)
    assert [run.steps for run in runs.values()] == [[1, 2, 5]] * 3


def test_the_seed_of_a_tuning_trial_is_not_among_a_groups_quantiles(tmp_path, server):
    write_run(tmp_path, seed=4)
    write_run(tmp_path, seed=TRIAL_SEEDS[0], metrics={"test_loss": 0.0})
    tracking.sync(tmp_path, AUTO)
    (group,) = server.runs("quantiles").values()
    assert (group.summary["seeds"], group.summary["test_loss/q50"]) == (1, 5)


def test_a_run_that_went_on_gets_only_its_new_steps(tmp_path, server):
    write_run(tmp_path, steps=(1, 2), status="interrupted")
    tracking.sync(tmp_path, AUTO)
    with tracking.follow(folder_of(tmp_path), AUTO):
        write_run(tmp_path, steps=(1, 2, 3), status="interrupted")
    assert tracking.sync(tmp_path, AUTO)["uploaded"] == 0
    write_run(tmp_path, steps=(1, 2, 3, 4))
    tracking.sync(tmp_path, AUTO)
    assert [(run.steps, run.state) for run in server.runs().values()] == [([1, 2, 3, 4], "finished")]


def test_many_runs_go_through_several_clients(tmp_path, server):
    for seed in range(11):
        write_run(tmp_path, seed)
    assert tracking.sync(tmp_path, AUTO)["uploaded"] == 11
    assert sorted(run.summary["test_loss"] for run in server.runs().values()) == list(range(1, 12))


def test_a_shared_project_is_asked_only_for_our_own_runs_a_few_at_a_time(tmp_path, server, monkeypatch):
    monkeypatch.setattr(upload, "ENTRIES_A_QUERY", 2)
    server.projects["adabench"]["of-a-colleague"] = Stored(state="finished")
    ours = {write_run(tmp_path, seed).path.name for seed in range(2)}
    tracking.sync(tmp_path, AUTO)
    server.requests.clear()
    assert tracking.sync(tmp_path, AUTO)["unchanged"] == 2
    assert ours < set(server.listed) and "of-a-colleague" not in server.listed
    assert sum(b"query Runs" in request for request in server.requests) == 2


def test_a_server_that_takes_four_seconds_over_a_new_run_is_asked_once(tmp_path, server, monkeypatch):
    monkeypatch.delenv("WANDB_INIT_TIMEOUT")
    delays = [4]
    server.fault = lambda _, body: time.sleep(delays.pop()) if delays and b"UpsertBucket" in body else None
    with tracking.follow(folder_of(tmp_path), AUTO):
        write_run(tmp_path)
    assert sum(b"query RunResumeStatus" in request for request in server.requests) == 1
    assert [run.steps for run in server.runs().values()] == [[1, 2, 5]]


def test_the_report_is_uploaded_as_tables_and_images_once(tmp_path, server):
    write_run(tmp_path)
    write_report(tmp_path)
    assert [tracking.sync(tmp_path, AUTO)["report"] for _ in range(2)] == [True, False]
    (run,) = server.runs("report").values()
    assert table(run, "leaderboard")["columns"] == ["optimizer", "score", "note"]
    assert table(run, "leaderboard")["data"][0][:2] == ["None", 3.5]
    assert table(run, "leaderboard")["data"][1][2] == "1/2 root=x"
    assert table(run, "quantiles")["data"] == [["0123", 0.5]]
    assert run.files[run.summary["figures/curves"]["path"]].startswith(b"\x89PNG")
    assert not any(str(tmp_path).encode() in request for request in server.requests)

    run.state, run.files = "crashed", {}  # as if the upload had broken off
    tracking.sync(tmp_path, AUTO)
    assert (run.steps, table(run, "quantiles")["data"]) == ([0], [["0123", 0.5]])

    write_report(tmp_path, score=2.5)
    tracking.sync(tmp_path, AUTO)
    assert [table(run, "leaderboard")["data"][0][1] for run in server.runs("report").values()] == [3.5, 2.5]


def test_a_link_out_of_the_results_folder_is_not_uploaded(tmp_path, server):
    write_run(tmp_path / "results")
    (tmp_path / "mine.csv").write_text("a\n1\n")
    (tmp_path / "results" / "report").mkdir()
    (tmp_path / "results" / "report" / "leaderboard.csv").symlink_to(tmp_path / "mine.csv")
    assert not tracking.sync(tmp_path / "results", AUTO)["report"]


@pytest.mark.parametrize("status", [409, 410])
def test_a_run_deleted_on_the_server_comes_back_once_under_a_new_id(tmp_path, server, status):
    name = write_run(tmp_path).path.name
    server.deleted[name] = status
    assert [tracking.sync(tmp_path, AUTO)["uploaded"] for _ in range(2)] == [1, 0]
    assert {name: run.steps for name, run in server.runs().items()} == {f"{name}-2": [1, 2, 5]}


def test_damaged_and_running_runs_are_counted_and_the_rest_uploaded(tmp_path, server, capfd):
    folders = [write_run(tmp_path, seed, status="running" if seed == 4 else "finished") for seed in range(5)]
    (folders[1].path / "summary.json").write_text("{")
    (folders[2].path / "history.jsonl").write_text("{")
    (folders[3].path / "history.jsonl").write_text("7\n")
    lease = Lease(folders[4].path)
    assert cli.main(["sync", f"results={tmp_path}", "--json"]) == 1
    lease.release()
    done = json.loads(capfd.readouterr().out)
    assert (done["running"], done["corrupt"]) == (1, [str(folder.path) for folder in folders[1:4]])
    assert list(server.runs()) == [folders[0].path.name]


def test_a_hanging_server_ends_sync_with_one_line(tmp_path, server, monkeypatch):
    write_run(tmp_path)
    monkeypatch.setattr(upload, "PATIENCE_SECONDS", 0.5)
    server.fault = lambda *_: "hang"
    with pytest.raises(WorkError, match=r"^W&B failed after 0 runs .* Run sync again"):
        tracking.sync(tmp_path, AUTO)


def test_bad_input_is_refused_before_any_request(tmp_path, server, monkeypatch, capfd):
    def refusal(*arguments):
        assert cli.main(["sync", f"results={tmp_path}", *arguments]) == 2
        return capfd.readouterr().err

    monkeypatch.delenv("WANDB_API_KEY")
    assert "There are no runs" in refusal()
    write_run(tmp_path)
    assert "wandb.mode=offline" in refusal("wandb.mode=offline")
    assert "wandb login" in refusal()
    assert server.requests == []
