"""VMAS's pictures, drawn with Pillow. Its own viewer needs OpenGL and a display or a GPU."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import Mock, patch

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize
from numpy.typing import NDArray
from PIL import Image, ImageDraw

_RENDERING = "vmas.simulator.rendering"
_OVERSAMPLING = 2  # Pillow does not smooth edges.


def draw(env: Any) -> NDArray[np.uint8]:
    """The first copy, as VMAS frames it and with all that the scenario adds."""
    shapes = _shapes()
    with (
        _modules({_RENDERING: shapes}),
        patch("vmas.simulator.rendering", shapes, create=True),
    ):
        if not isinstance(env.viewer, _Canvas):
            env._init_rendering()
        return type(env).render.__wrapped__(env, mode="rgb_array")


@functools.cache
def _shapes() -> ModuleType:
    """A private copy of VMAS's module of shapes, which holds their data and never loads OpenGL."""
    spec = importlib.util.find_spec(_RENDERING)
    assert spec is not None
    assert spec.loader is not None
    module: Any = importlib.util.module_from_spec(spec)
    pyglet = Mock()
    pyglet.text.Label = lambda text, **place: SimpleNamespace(text=text, **place)
    with _modules({"pyglet": pyglet, "pyglet.gl": pyglet.gl}):
        spec.loader.exec_module(module)
    module.Viewer = _Canvas
    module.Image = lambda pixels, **place: SimpleNamespace(pixels=pixels, **place)
    module.x_to_rgb_colormap = _coloured  # Its own needs an older Matplotlib.
    return module


def _coloured(values: Any, low: Any, high: Any, alpha: float, cmap_name: str) -> Any:
    return colormaps[cmap_name](Normalize(low, high)(values), alpha)


@contextlib.contextmanager
def _modules(replacements: Mapping[str, Any]) -> Iterator[None]:
    kept = {name: sys.modules[name] for name in replacements if name in sys.modules}
    sys.modules.update(replacements)
    try:
        yield
    finally:
        for name in replacements:
            del sys.modules[name]
        sys.modules.update(kept)


class _Canvas:
    """What VMAS asks of a viewer."""

    def __init__(self, width: int, height: int, visible: bool = False) -> None:
        self._size = np.array([width, height]) * _OVERSAMPLING
        self.geoms: list[Any] = []
        self._once: list[Any] = []
        self.add_onetime, self.add_onetime_list = self._once.append, self._once.extend

    def set_bounds(self, *bounds: Any) -> None:
        left, right, bottom, top = self.bounds = np.array([float(side) for side in bounds])
        self._corner, self._scale = (left, top), self._size / (right - left, bottom - top)

    def render(self, return_rgb_array: bool) -> NDArray[np.uint8]:
        image = Image.new("RGB", self._size.tolist(), "white")
        pen = ImageDraw.Draw(image, "RGBA")
        for geom in sorted([*self.geoms, *self._once], key=lambda geom: hasattr(geom, "label")):
            if hasattr(geom, "pixels"):
                self._paste(image, geom)
            else:
                self._paint(pen, geom, [])
        self._once.clear()
        return np.asarray(image.reduce(_OVERSAMPLING))

    def _paste(self, image: Image.Image, geom: Any) -> None:
        layer = Image.fromarray(geom.pixels[::-1].astype(np.uint8))
        extent = np.array(layer.size) * geom.scale
        left, top = (np.array([geom.x, geom.y + extent[1]]) - self._corner) * self._scale
        layer = layer.resize(np.abs(extent * self._scale).astype(int).tolist())
        image.paste(layer, (round(left), round(top)), layer)

    def _paint(self, pen: ImageDraw.ImageDraw, geom: Any, outer: list[Any]) -> None:
        attributes = [*getattr(geom, "attrs", ()), *outer]
        for part in getattr(geom, "gs", ()):
            self._paint(pen, part, attributes)
        if label := getattr(geom, "label", None):
            place = (label.x * _OVERSAMPLING, self._size[1] - label.y * _OVERSAMPLING)
            pen.text(place, label.text, "black", anchor="ld", font_size=label.font_size * 2.5)
        for outline in _outlines(geom):
            points = (_placed(outline, attributes) - self._corner) * self._scale
            path = points.ravel().tolist()
            rgba = next(each.vec4 for each in attributes if hasattr(each, "vec4"))
            colour = tuple(round(255 * float(part)) for part in rgba)
            if not hasattr(geom, "draw_border"):
                pen.line(path, colour, max(round(geom.linewidth.stroke * _OVERSAMPLING), 1))
                continue
            pen.polygon(path, colour)
            if geom.draw_border:
                pen.line(path + path[:2], tuple(part // 2 for part in colour), 2 * _OVERSAMPLING)

    def close(self) -> None:
        pass


def _outlines(geom: Any) -> list[Any]:
    if hasattr(geom, "v"):
        return [[*geom.v, geom.v[0]] if getattr(geom, "close", False) else geom.v]
    if hasattr(geom, "start"):
        return [[geom.start, geom.end]]
    if hasattr(geom, "spacing"):
        end = geom.length / 2
        rules = [np.array([(at, -end), (at, end)]) for at in np.arange(-end, end, geom.spacing)]
        return [*rules, *(rule[:, ::-1] for rule in rules)]
    return []


def _placed(outline: Any, attributes: list[Any]) -> NDArray[Any]:
    points = np.array([(float(point[0]), float(point[1])) for point in outline])
    for move in (each for each in attributes if hasattr(each, "translation")):
        cos, sin = np.cos(move.rotation), np.sin(move.rotation)
        points = (points * move.scale) @ [[cos, sin], [-sin, cos]] + move.translation
    return points
