"""Makes a result of each Pillow image that a cell shows, or saves to a file."""

import functools
import io
import os
import sys
import sysconfig
from contextlib import suppress
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from .channel import Channel
from .randomness import AfterImport

# A cell that converts a data set is not asking to see all of it.
_MAX_SAVED = 20
# A larger image is scaled down, so that its PNG always fits in a result.
_MAX_PIXELS = 2048 * 2048

_PNG_MODES = "1", "L", "LA", "P", "RGB", "RGBA", "I;16"


class Images:
    def __init__(self, shell: InteractiveShell, channel: Channel) -> None:
        self._shell = shell
        self._channel = channel
        self._saved = 0
        shell.events.register("post_execute", self._reset)
        AfterImport("PIL.Image", self._watch)

    def _reset(self) -> None:
        self._saved = 0

    def _watch(self, module: Any) -> None:
        plain_save = module.Image.save

        @functools.wraps(plain_save)
        def save(image: Any, fp: Any, *args: Any, **options: Any) -> None:
            plain_save(image, fp, *args, **options)
            caller = sys._getframe(1).f_code.co_filename
            if self._saved < _MAX_SAVED and _is_file(fp) and not _is_library(caller):
                self._saved += 1
                with suppress(Exception):  # the file has been saved, and that is what was asked
                    self._publish(image)

        # Pillow's own would look for a desktop's viewer first.
        @functools.wraps(module.Image.show)
        def show(image: Any, title: str | None = None) -> None:
            self._publish(image)

        module.Image.save = save
        module.Image.show = show

    def _publish(self, image: Any) -> None:
        if self._channel.forked:
            return
        text = f"<{type(image).__name__} mode={image.mode} size={image.width}x{image.height}>"
        if (shrink := (_MAX_PIXELS / (image.width * image.height)) ** 0.5) < 1:
            image = image.resize([max(int(side * shrink), 1) for side in image.size])
        if image.mode not in _PNG_MODES:
            image = image.convert("RGBA" if "A" in image.getbands() else "RGB")
        png = io.BytesIO()
        image.save(png, "PNG", compress_level=1)
        self._shell.display_pub.publish({"image/png": png.getvalue(), "text/plain": text})


def _is_file(target: object) -> bool:
    """An image that is saved to memory is only being encoded."""
    name = (
        target if isinstance(target, str | bytes | os.PathLike) else getattr(target, "name", None)
    )
    return name is not None


def _is_library(source: str) -> bool:
    """Libraries save images for their own ends, as matplotlib does for each figure."""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(source.split(os.sep))
    return is_installed or source.startswith(sysconfig.get_path("stdlib") + os.sep)
