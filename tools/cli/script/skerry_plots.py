"""A matplotlib backend that saves figures where `skerry run` collects them."""

import atexit
import os
from itertools import count
from typing import Any

from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

# What the files' paths start with.
_PREFIX = os.environ["SKERRY_PLOTS"]


def _save(figure: Figure) -> None:
    paths = (f"{_PREFIX}-{n}.png" for n in count(1))
    figure.savefig(next(p for p in paths if not os.path.lexists(p)), bbox_inches="tight")


class FigureManager(FigureManagerBase):
    def show(self) -> None:
        _save(self.canvas.figure)

    @classmethod
    def pyplot_show(cls, *, block: bool | None = None) -> None:
        if block is False:  # the script goes on drawing, as with plt.pause
            return
        for manager in Gcf.get_all_fig_managers():
            manager.show()
        Gcf.destroy_all()


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager
    collected = False

    def print_figure(self, filename: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(filename, str | os.PathLike):
            self.collected |= os.path.dirname(os.path.abspath(filename)) == os.path.dirname(_PREFIX)
        return super().print_figure(filename, *args, **kwargs)


@atexit.register
def _save_the_rest() -> None:
    for manager in Gcf.get_all_fig_managers():
        if not getattr(manager.canvas, "collected", False):
            manager.show()
