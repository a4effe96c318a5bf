"""One image file as 32 × 32 RGB pixels."""

import warnings

import numpy as np
from PIL import Image, ImageOps

from datamodules.errors import DataError

SIDE = 32


def decode(path: str) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(ImageOps.fit(_as_rgb(image), (SIDE, SIDE)))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot decode {path} ({error}); replace it or remove it") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips wide pixels at 255, and shows whatever colour transparency hid.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):  # 16-bit PGM opens as I
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
