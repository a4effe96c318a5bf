import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as reference

from datamodules.classfolders import EXTENSIONS
from datamodules.decoding import decode
from datamodules.images import ImageData
from datamodules.sources import DataError
from tests.datamodules.samples import ALL, noise, ready, write_images


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path / "pets", train=20)


def as_bytes(data, images):
    pixels = images.permute(0, 2, 3, 1) * data.tensors["std"] + data.tensors["mean"]
    return pixels.round().to(torch.uint8)


def evaluated(data, split, ranks=1):
    return sorted(
        (label.item(), image.numpy().tobytes())
        for rank in range(ranks)
        for batch in data.evaluation(split, rank, ranks)
        for image, label in zip(as_bytes(data, batch.images), batch.labels, strict=True)
    )


def originals(split, count):
    return sorted((label, noise([split, label, n]).tobytes()) for label in range(2) for n in range(count))


def test_validation_is_the_same_disjoint_unaugmented_tenth_under_any_seed(folder):
    first, second = ready(ImageData("cifar10", folder, 4, 0)), ready(ImageData("cifar10", folder, 9, 1))
    val = evaluated(first, "val")
    assert val == evaluated(second, "val", ranks=3)
    assert [label for label, _ in val] == [0, 0, 1, 1]
    assert sorted(val + evaluated(first, "train")) == originals(0, 20)
    assert evaluated(first, "test", ranks=7) == originals(1, 3)
    assert (first.classes, first.steps_per_epoch) == (2, 9)


def test_images_are_normalized_by_the_training_split_and_channels_last(folder):
    data = ready(ImageData("cifar10", folder, 4, 0))
    (train,) = data.evaluation("train")
    std, mean = torch.std_mean(train.images, dim=(0, 2, 3), correction=0)
    torch.testing.assert_close((mean, std), (torch.zeros(3), torch.ones(3)))
    for images in (train.images, data.batch(0, slice(1, 3)).images):
        assert (images.dtype, images.shape[1:]) == (torch.float32, (3, 32, 32))
        assert images.is_contiguous(memory_format=torch.channels_last)


def test_augmentation_is_every_one_of_torchvisions_crops_and_flips_and_nothing_else(tmp_path):
    data = ready(ImageData("cifar10", write_images(tmp_path, train=5), 9, 0))
    images, labels = data.tensors["train_images"].permute(0, 3, 1, 2), data.tensors["train_labels"]
    known = {}
    for top, left, flip in np.ndindex(9, 9, 2):
        moved = reference.crop(reference.pad(images, [4]), top, left, 32, 32)
        for number, image in enumerate(
            (reference.horizontal_flip(moved) if flip else moved).permute(0, 2, 3, 1)
        ):
            known[image.numpy().tobytes()] = number, (top, left, flip)
    seen = []
    for index in range(200):
        batch = data.batch(index, ALL)
        numbers, moves = zip(
            *(known[image.numpy().tobytes()] for image in as_bytes(data, batch.images)), strict=True
        )
        assert sorted(numbers) == list(range(9))
        assert torch.equal(batch.labels, labels[list(numbers)])
        seen += moves
    assert len(set(seen)) == 9 * 9 * 2
    assert np.mean([flip for *_, flip in seen]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("image", "options", "colour"),
    [
        (Image.new("L", (32, 32), 70), {}, (70, 70, 70)),
        (Image.new("1", (32, 32), 1), {}, (255, 255, 255)),
        (Image.new("I;16", (32, 32), 70 * 257), {}, (70, 70, 70)),
        (Image.new("I", (32, 32), 70 * 257), {"format": "PPM"}, (70, 70, 70)),
        (Image.new("RGBA", (32, 32), (9, 8, 7, 255)), {}, (9, 8, 7)),
        (Image.new("RGBA", (32, 32), (9, 8, 7, 0)), {}, (255, 255, 255)),
        (Image.new("LA", (32, 32), (0, 51)), {}, (204, 204, 204)),
        (Image.new("P", (32, 32), 0), {"transparency": 0}, (255, 255, 255)),
        (Image.new("CMYK", (32, 32), (255, 0, 0, 0)), {"format": "TIFF"}, (0, 255, 255)),
        (Image.new("RGB", (200, 50), (9, 8, 7)), {}, (9, 8, 7)),
    ],
)
def test_any_kind_of_image_becomes_the_rgb_that_a_viewer_shows(tmp_path, image, options, colour):
    image.save(tmp_path / "a.png", **options)
    np.testing.assert_array_equal(decode(str(tmp_path / "a.png")), np.full((32, 32, 3), colour))


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_every_extension_that_is_taken_can_be_decoded(tmp_path, extension):
    path = tmp_path / f"A{extension.upper()}"
    Image.new("RGB", (32, 32), (200, 100, 50)).save(path)
    np.testing.assert_allclose(decode(str(path)), np.full((32, 32, 3), (200, 100, 50)), atol=3)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(noise(0)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(decode(str(tmp_path / "a.png")), noise(0)[::-1, ::-1])


@pytest.mark.parametrize("kept", [5, 500])
def test_a_truncated_image_is_named_and_nothing_is_cached(folder, cache_folder, kept):
    path = folder / "train/dog/3.png"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"cannot decode .*dog/3\.png"):
        ImageData("cifar10", folder, 4, 0).prepare_data()
    assert list(cache_folder.glob("*.npz")) == []


def test_images_changed_after_they_were_identified_are_not_cached(folder, cache_folder):
    data = ImageData("cifar10", folder, 4, 0)
    (folder / "train/dog/3.png").unlink()
    with pytest.raises(DataError, match="changed"):
        data.prepare_data()
    assert list(cache_folder.glob("*.npz")) == []


def test_too_few_images_for_a_batch_are_refused(folder):
    with pytest.raises(DataError, match="36 training examples cannot fill a batch of 37"):
        ready(ImageData("cifar10", folder, 37, 0))
