"""The three measurements in a Lightning project of your own.

python examples/plain_lightning.py
"""

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import optimizers
from bench.callbacks import GradientNorm, GrowthRate, SeedQuantiles


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = torch.nn.Linear(20, 1)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        inputs, targets = batch
        loss = torch.nn.functional.mse_loss(self.model(inputs), targets)
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return optimizers.create("adagrad", self, lr=0.2)


def main() -> None:
    torch.manual_seed(0)
    inputs = torch.randn(1024, 20)
    data = TensorDataset(inputs, inputs.sum(1, keepdim=True) + torch.randn(1024, 1))
    quantiles = SeedQuantiles("loss")  # one instance for all the seeds
    for seed in range(5):
        torch.manual_seed(seed)
        growth, norms = GrowthRate(), GradientNorm()
        trainer = lightning.Trainer(
            max_epochs=5,
            devices=1,
            callbacks=[growth, norms, quantiles],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(Regression(), DataLoader(data, batch_size=32, shuffle=True))
        s, low, high = (
            growth.metrics["s"],
            *(norms.metrics[f"avg_sq_grad_norm_{end}"] for end in ("low", "high")),
        )
        print(f"seed {seed}: s = {s:.3f}, average squared gradient norm from {low:.2f} to {high:.2f}")
    median = quantiles.metrics["loss"][0.5]
    print(f"median loss {median['value']:.3f}, and at most {median['bound']:.3f} with 95% confidence")


if __name__ == "__main__":
    main()
