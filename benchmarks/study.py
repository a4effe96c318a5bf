"""The tables and figures of docs/results.md, from the study's table of seeds.

    python -m benchmarks.study [--collect FOLDER]

`--collect` first makes that table anew. FOLDER holds the results folder of each part of the study.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from scipy.stats import permutation_test

import bench
from bench.metrics import from_stored
from bench.reports.plot_style import COLOURS, LOOK
from bench.results.migrations import FORMAT_1_METRICS
from bench.stats import quantile
from benchmarks.timing import ROOT, header, row

TABLE, FIGURES = ROOT / "docs" / "study.csv", ROOT / "docs" / "figures"
PARTS = ("ptb_small", "unclipped", "cifar", "ptb", "precision_cifar", "precision_ptb")
KEYS = [
    "part",
    "id",
    "task",
    "optimizer",
    "seed",
    "trial",
    "status",
    "steps",
    "clip",
    "precision",
    "hardware",
]
GROWTH = ["s", "s_normalized", "s_slope", "s_mean"]
NORMS = ["avg_sq_grad_norm", "avg_sq_minibatch_grad_norm"]
METRICS = from_stored(FORMAT_1_METRICS.read_bytes())  # the study was stored in that format


def collect(folder: Path) -> None:
    table = pd.concat(bench.load(folder / part).assign(part=part) for part in PARTS)
    settings = sorted(name for name in table if name.startswith("optimizer."))
    metrics = [name for name in METRICS if name in table]
    table = table[KEYS + settings + metrics].sort_values(
        ["part", "trial", "optimizer", "precision", "seed", "id"]
    )
    table.to_csv(TABLE, index=False, float_format="%.7g")


def median(seeds: pd.DataFrame, name: str) -> float:
    """A diverged seed is the worst."""
    sign = METRICS[name].sign
    return sign * quantile(sign * seeds[name].where(seeds["status"] == "finished"), 0.5).value


def by_optimizer(seeds: pd.DataFrame, score: str) -> dict[str, pd.DataFrame]:
    groups = dict(list(seeds.groupby("optimizer")))
    return dict(sorted(groups.items(), key=lambda item: METRICS[score].sign * median(item[1], score)))


def p_value(first: pd.Series, second: pd.Series) -> str:
    """Of a two-sided permutation test on the difference of the means."""
    test = permutation_test((first, second), lambda a, b, axis: a.mean(axis) - b.mean(axis), rng=0)
    return f"{test.pvalue:.2g}"


def leaderboard(groups: dict[str, pd.DataFrame]) -> None:
    header("test perplexity", "median", "its bound", "90% quantile", "its bound", "rank there")
    tails = {name: quantile(seeds["test_perplexity"], 0.1) for name, seeds in groups.items()}
    for name, seeds in groups.items():
        middle, tail = quantile(seeds["test_perplexity"], 0.5), tails[name]
        rank = 1 + sum(other.value < tail.value for other in tails.values())
        row(
            f"`{name}`",
            *(f"{x:.1f}" for x in (middle.value, middle.bound, tail.value, tail.bound)),
            str(rank),
        )


def growth(groups: dict[str, pd.DataFrame], score: str) -> None:
    header("medians", *(f"`{name}`" for name in (*GROWTH, "clipped_fraction", score)), "diverged")
    for name, seeds in groups.items():
        cells = [f"{median(seeds, key):.3f}" for key in (*GROWTH, "clipped_fraction")]
        diverged = f"{(seeds['status'] == 'diverged').sum()} of {len(seeds)}"
        row(f"`{name}`", *cells, METRICS[score].show(median(seeds, score)), diverged)


def against_sgdm(groups: dict[str, pd.DataFrame]) -> None:
    header("mean less `sgdm`'s (p)", *(f"`{key}`" for key in GROWTH))
    for name, seeds in groups.items():
        pairs = [(seeds[key].dropna(), groups["sgdm"][key].dropna()) for key in GROWTH]
        if name != "sgdm":
            row(f"`{name}`", *(f"{a.mean() - b.mean():+.3f} ({p_value(a, b)})" for a, b in pairs))


def norms(groups: dict[str, pd.DataFrame]) -> None:
    header("mean ± standard error", "true ‖∇f‖²", "minibatch ‖g‖²", "ratio", "probes' ‖g‖²", "their share")
    for name, seeds in groups.items():
        true, minibatch = (seeds[key] for key in NORMS)
        ratio = f"{minibatch.mean() / true.mean():.1f}" if true.mean() > 2 * true.sem() else "unknown"
        share = min(1, (seeds["avg_sq_grad_norm_se"] ** 2).mean() / true.var())
        row(
            f"`{name}`",
            *(f"{x.mean():.3g} ± {x.sem():.2g}" for x in (true, minibatch)),
            ratio,
            f"{(true + seeds['noise_variance']).mean():.3g}",
            f"{share:.0%}",
        )


def precision(title: str, seeds: pd.DataFrame, score: str) -> None:
    header(title, "`32`: median (least–most)", "`bf16`", "p")
    for key in (score, "s", "s_normalized", *NORMS):
        sides = [seeds.loc[seeds["precision"] == name, key] for name in ("32", "bf16")]
        row(
            f"`{key}`",
            *(f"{x.median():.3g} ({x.min():.3g} to {x.max():.3g})" for x in sides),
            p_value(*sides),
        )


def strips(file: str, panels: dict[str, dict[str, pd.Series]], order: list[str]) -> None:
    """A dot a seed, and a row an optimizer. A panel has series by label, indexed by optimizer."""
    with plt.rc_context(LOOK):
        figure, (axes,) = plt.subplots(
            1,
            len(panels),
            figsize=(2.4 + 1.2 * len(panels), 2),
            sharey=True,
            squeeze=False,
            layout="constrained",
        )
        for ax, (title, series) in zip(axes, panels.items(), strict=True):
            for index, (label, values) in enumerate(series.items()):
                heights = values.index.map(order.index) + 0.3 * (index - (len(series) - 1) / 2)
                ax.plot(values, heights, "o", color=COLOURS[index], alpha=0.5, markeredgewidth=0, label=label)
            ax.set(xlabel=title)
        axes[0].set(yticks=range(len(order)), yticklabels=order, ylim=(len(order) - 0.5, -0.5))
        if len(series) > 1:
            figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
        figure.savefig(FIGURES / file, dpi=170)


def draw(clipped: pd.DataFrame, unclipped: pd.DataFrame, order: list[str]) -> None:
    clipped, unclipped = clipped.set_index("optimizer"), unclipped.set_index("optimizer")
    sides = {"clipped at 0.25": clipped, "unclipped": unclipped}
    panels = {key: {label: seeds[key] for label, seeds in sides.items()} for key in GROWTH}
    strips("study_growth.png", panels, order)
    both = dict(zip(("true", "minibatch"), (clipped[key] for key in NORMS), strict=True))
    strips("study_norms.png", {"average squared gradient norm": both}, order)
    strips("study_scores.png", {"test perplexity": {"": clipped["test_perplexity"]}}, order)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--collect", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if options.collect:
        collect(options.collect)
    table = pd.read_csv(TABLE, dtype={"precision": str, "id": str})
    parts = dict(list(table[~table["trial"]].groupby("part")))
    scores = {part: "test_accuracy" if "cifar" in part else "test_perplexity" for part in PARTS}
    for part in ("ptb_small", "unclipped", "cifar", "ptb"):
        print(f"\n## {part}")
        groups = by_optimizer(parts[part], scores[part])
        if part == "ptb_small":
            leaderboard(groups)
            draw(parts[part], parts["unclipped"], list(groups))
        growth(groups, scores[part])
        if part != "ptb":  # it has one seed
            against_sgdm(groups)
            norms(groups)
    print("\n## precision")
    images = pd.concat([parts["cifar"].query("optimizer == 'sgdm'"), parts["precision_cifar"]])
    precision("ResNet-18", images, "test_accuracy")
    precision("the full LSTM", parts["precision_ptb"], "test_perplexity")


if __name__ == "__main__":
    main()
