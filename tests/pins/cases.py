"""The runs whose ids, curves and measurements are pinned."""

from pathlib import Path

HERE = Path(__file__).parent
WAVES = f"task={HERE / 'plugins.py'}:Waves"
DECAYING = f"optimizer={HERE / 'plugins.py'}:Decaying"
PLACE = ("accelerator=cpu", "wandb.mode=disabled", "threads=1")
DROPOUT = "task.dropout=0.2 task.dropout_embedding=0.2 task.weight_drop=0.2"

# A case is the fixture that gives its data, if it needs one, and its settings.
CURVES = {
    "ptb_small": (None, "steps=20 evaluations=1 optimizer=amsgrad task.hidden=16 task.embedding=16"),
    "text": ("tiny_text", f"{DROPOUT} optimizer=adagrad_norm accumulate=2 iterate=min_grad"),
    "text_adamw": ("tiny_text", "optimizer=adamw schedule=cosine schedule.warmup=4 clip=null iterate=random"),
    "image": ("tiny_images", "optimizer.lr=0.001 steps=4"),
    "gpt": ("tiny_gpt", "optimizer.lr=0.3 optimizer.momentum=0.9"),
    "vit": ("tiny_vit", "optimizer.lr=0.03"),
    "custom": (None, f"{WAVES} optimizer=rmsprop optimizer.lr=0.01 iterate=average"),
    "text_closure": ("tiny_text", f"{DECAYING} optimizer.lr=2"),
    "quadratic": (None, "task=quadratic task.dim=8 steps=40 optimizer=adagrad clip=3 evaluations=4"),
    "nonconvex": (None, "task=nonconvex task.dim=8 steps=40 optimizer=adagrad_delayed evaluations=4"),
    "sparse": (None, "task=sparse task.dim=8 steps=40 optimizer=sgdm evaluations=4"),
    "logistic": (None, "task=logistic steps=40 optimizer=adam iterate=min_grad evaluations=4"),
    "reddi": (None, "task=reddi steps=40 optimizer=amsgrad iterate=average evaluations=4"),
    "li_example": (None, "task=li_example steps=40 optimizer=adagrad_norm evaluations=4"),
    "quartic": (None, "task=quartic task.dim=8 task.distance=4 steps=40 optimizer=sgd evaluations=4"),
}

# Settings whose ids are pinned, besides those of every built-in optimizer on every built-in task.
IDS = [
    "seed=7 epochs=2 accumulate=2 precision=fp16 iterate=min_grad evaluations=3",
    "growth=false probes.strata=0",
    "probes.strata=5 probes.draws=3 clip=null",
    "schedule=step schedule.milestones=[0.3,0.6] schedule.warmup=5",
    "schedule=zhou task=quadratic task.dim=7 optimizer=amsgrad optimizer.lr=1",
    "task=cifar10 devices=2 precision=bf16",
]
