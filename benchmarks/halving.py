"""What `tune method=halving` saves, and what it loses against the full search.

    python -m benchmarks.halving FOLDER [task=ptb_small schedule=cosine …]

Both methods tune five optimizers in FOLDER, which they share, and where their winners differ both are scored
on fresh seeds. Then halving is replayed on random subsets of the full search's recorded curves, which gives
many searches at no cost, though without the finalists' further seeds. Stopped, the same command goes on.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
from pathlib import Path

from bench.results.folder import RunFolder
from bench.sweeps.search import DIVERGED, Search
from bench.sweeps.space import Range, Space
from benchmarks.timing import adabench, spread

OPTIMIZERS = "adamw,sgdm,adagrad,amsgrad,adagrad_norm"
SEEDS = 5
REPLAYS = 200
SUBSET = 16  # of the 20 trials


def answer_of(*arguments):
    command = adabench(*arguments, "wandb.mode=disabled")
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def fresh_losses(folder, tuned, record):
    """Returns the validation loss of a search's winner on each fresh seed."""
    command = next(run["command"] for run in tuned["trials"] if run["group"] == record["winner"])
    runs = answer_of("sweep", *command, f"seeds={SEEDS}", f"results={folder}")["runs"]
    if runs[0]["seeds"] > 1:
        return RunFolder.of(folder, runs[0]["id"]).read_seeds()["val_loss"].fillna(math.inf).tolist()
    return [run["metrics"].get("val_loss", math.inf) for run in runs]


def curve(folder, run):
    """Returns a trial's validation loss at each share of the run at which halving ranks it."""
    rows = [row for row in RunFolder.of(folder, run["id"]).read_history() if "val_loss" in row]
    counts = {share: int(share * run["config"]["evaluations"]) for share in (0.25, 0.5)}
    early = {share: rows[count - 1]["val_loss"] for share, count in counts.items() if count <= len(rows)}
    return early | {1: run["metrics"].get("val_loss")}


def replayed_loss(curves):
    """Returns how much higher the validation loss of halving's choice is than the lowest."""
    search = Search(
        Space({"trial": Range("choice", list(range(len(curves))))}, {}, []), len(curves), "halving"
    )
    rounds, scores = search.rounds(), None
    try:
        while wanted := rounds.send(scores):
            losses = [curves[point["trial"]].get(wanted.share) for point in wanted.points]
            scores = [DIVERGED if loss is None else (loss, loss) for loss in losses]
    except StopIteration:
        return search.winning_score[0] - min(each[1] for each in curves if each[1] is not None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="the results folder")
    parser.add_argument("settings", nargs="*", help="of `tune`")
    folder, settings = vars(parser.parse_args()).values()
    given = dict(word.split("=", 1) for word in (f"optimizer={OPTIMIZERS}", *settings))
    words = [*map("=".join, given.items()), "growth=false", "seeds=1", f"results={folder}"]
    halved, full = (answer_of("tune", *words, f"method={method}") for method in ("halving", "full"))
    print("| optimizer | steps | full search's winner | halving's winner | replayed loss: median, 90% |")
    print("|---|---|---|---|---|")
    for cheap, dear in zip(halved["tuning"], full["tuning"], strict=True):
        if cheap["winner"] == dear["winner"]:
            medians = "the same winner | the same winner"
        else:
            own, best = fresh_losses(folder, halved, cheap), fresh_losses(folder, full, dear)
            medians = f"{spread(best, 3)} | {spread(own, 3)}"
        curves = [curve(folder, run) for run in full["trials"] if run["group"] in dear["trial_groups"]]
        draw = random.Random(0)
        losses = sorted(replayed_loss(draw.sample(curves, SUBSET)) for _ in range(REPLAYS))
        replayed = f"{statistics.median(losses):.2g}, {losses[int(0.9 * REPLAYS)]:.2g}"
        share = cheap["budget_steps"] / dear["budget_steps"]
        print(f"| `{dear['optimizer']}` | {share:.1%} | {medians} | {replayed} |", flush=True)


if __name__ == "__main__":
    main()
