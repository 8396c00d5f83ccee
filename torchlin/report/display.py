"""A Result or a Study for a person to look at. `results.py` imports this only when it is asked to."""

import base64
import html
import io
from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib.figure import Figure
from matplotlib.image import imread

from torchlin.report import style
from torchlin.report.charts import chart
from torchlin.report.content import Panel, Series


def study_figure(saved: bytes | Iterable[Mapping[str, Any]]) -> Figure:
    """From its panels as plain data, or where a folder has none from its PNG file."""
    if not isinstance(saved, bytes):
        return chart([Panel(**{**panel, "series": [Series(**each) for each in panel["series"]]}) for panel in saved])
    pixels = imread(io.BytesIO(saved))
    figure, (axes,) = style.new_figure(width=pixels.shape[1] / 150, height=pixels.shape[0] / 150)
    axes.imshow(pixels)
    axes.set_axis_off()
    return figure


def notebook(text: str, figures: Iterable[Figure]) -> str:
    pngs = (base64.b64encode(style.render(figure)).decode() for figure in figures)
    images = (f'<img style="max-height:30rem" src="data:image/png;base64,{png}">' for png in pngs)
    return f"<pre>{html.escape(text)}</pre>{''.join(images)}"
