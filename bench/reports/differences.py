"""What rows of one table do not share: their recipes, and the searches that tuned them."""

from collections.abc import Sequence
from typing import Any

from bench.config.overrides import spell
from bench.config.settings import Training
from bench.reports.groups import partition
from bench.reports.tunings import TuningRecord
from bench.wording import plural

Settings = dict[str, Any]

IN_THE_TABLES_TITLE = ("steps", "epochs", "batch_size", "independent_batches", "precision")
RECIPE = ("schedule", *(key for key in Training.model_fields if key not in IN_THE_TABLES_TITLE))


def differing(settings: Sequence[Settings]) -> list[str]:
    """Returns the keys whose value is not the same in all."""
    keys = dict.fromkeys(key for own in settings for key in own)
    return [key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)]


def brief(settings: Settings) -> str:
    """Returns settings for a reader. Numbers keep their digits: cut to four, a β of 0.99996 would read 1."""
    return " ".join(
        spell(key, f"{value:.15g}" if isinstance(value, float) else value) for key, value in settings.items()
    )


def recipe_differences(rows: Sequence[Settings]) -> list[Settings]:
    """Returns each row's values of the recipe's settings in which the rows differ."""
    recipes = list(map(_recipe, rows))
    keys = differing(recipes)
    kinds = {own["decay"] for own in recipes if "decay" in own}
    if len(kinds) < 2 and "decay" in keys:  # the others have no decay, or did not record its kind
        keys.remove("decay")
    return [{key: own[key] for key in keys if key in own} for own in recipes]


def _recipe(settings: Settings) -> Settings:
    recipe = {key: value for key, value in settings.items() if key.partition(".")[0] in RECIPE}
    strength = settings.get("weight_decay.value", settings.get("optimizer.weight_decay")) or 0
    kind = settings.get("weight_decay.kind")
    return recipe | {"weight_decay": strength} | ({"decay": kind} if strength and kind else {})


def search_differences(tunings: Sequence[TuningRecord | None]) -> list[str]:
    """Returns in words what sets each row's search apart: its method, its budget and its ranges."""
    searches = [_search(tuning) for tuning in tunings if tuning]
    keys = differing(searches)

    def describe(tuning: TuningRecord | None) -> str:
        if not tuning:
            return "not tuned" if searches else ""
        search = _search(tuning)
        shared = [search[key] for key in keys if all(key in other for other in searches)]
        further = [search[key] for key in keys if key in search and search[key] not in shared]
        return ", ".join(shared + [f"also searched {' and '.join(further)}"] * bool(further))

    return list(map(describe, tunings))


def _search(tuning: TuningRecord) -> dict[str, str]:
    trials = plural(len(tuning.trial_groups), "trial")
    facts = {
        "method": f"method={tuning.method}",
        "budget": f"{plural(tuning.budget_steps, 'step')} in all" if tuning.budget_steps else trials,
        "trial seeds": f"{plural(len(tuning.trial_seeds), 'seed')} a trial",
    }
    return facts | {f"range of {name}": f"{name} {span}" for name, span in tuning.ranges.items()}


def search_note(labels: Sequence[str], searches: Sequence[str]) -> str:
    """Returns the rows' `search_differences` as one note, or nothing if there are none."""
    alike = partition(zip(labels, searches, strict=True), lambda pair: pair[1])
    parts = [f"{', '.join(label for label, _ in own)}: {text}." for text, own in alike.items() if text]
    return " ".join(["The searches differ.", *parts]) if parts else ""
