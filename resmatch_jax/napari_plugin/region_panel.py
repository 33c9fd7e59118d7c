"""The table of drawn regions, which follows the visible plane."""

import math

import numpy as np
from napari.components import ViewerModel
from napari.layers import Shapes
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QLabel, QPushButton, QTableWidget, QTableWidgetItem, QVBoxLayout, QWidget

from resmatch_jax.napari_plugin.layer_input import find_visible_plane
from resmatch_jax.napari_plugin.regions import RegionMeasurement, measure_region
from resmatch_jax.napari_plugin.result_layers import ResultLayers

_COLUMN_NAMES = ("Pixels", "Mean intensity", "95% interval")


def create_message_label() -> QLabel:
    """Return a label for text that may contain layer names and paths, and is therefore never parsed as HTML."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    return label


class RegionPanel(QWidget):
    """Measures the shapes of its own layer in the newest result that has the visible plane."""

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        self._viewer = viewer
        self._results: list[ResultLayers] = []
        self._shapes: Shapes | None = None
        self.draw_button, self.caption = QPushButton("Draw a region"), create_message_label()
        self.table = QTableWidget(0, len(_COLUMN_NAMES))
        self.table.setHorizontalHeaderLabels(_COLUMN_NAMES)
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.table.horizontalHeader().setStretchLastSection(True)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.draw_button, self.caption, self.table):
            layout.addWidget(widget)
        self.draw_button.clicked.connect(self._start_drawing)
        for event in (viewer.dims.events.point, viewer.dims.events.order, viewer.dims.events.ndisplay):
            event.connect(self._update_table)
        viewer.layers.events.removed.connect(self._forget_removed_layers)
        self._update_table()

    def add_result(self, layers: ResultLayers) -> None:
        """Measure in `layers` from now on, and keep the regions on top of them."""
        self._results.insert(0, layers)
        if self._shapes is not None:
            self._viewer.layers.move(self._viewer.layers.index(self._shapes), len(self._viewer.layers))
        self._update_table()

    def _start_drawing(self) -> None:
        if self._shapes is None:
            mean = self._results[0].mean
            self._shapes = self._viewer.add_shapes(
                name="regions",
                ndim=2,
                scale=mean.scale[-2:],
                units=mean.units[-2:],
                edge_color="yellow",
                edge_width=2,
                face_color="transparent",
            )
            self._shapes.events.data.connect(self._update_regions)
        self._viewer.layers.selection.active = self._shapes
        self._shapes.mode = "add_rectangle"

    def _forget_removed_layers(self) -> None:
        layers = self._viewer.layers
        self._results = [
            result if result.samples is not None and result.samples in layers else result._replace(samples=None)
            for result in self._results
            if result.mean in layers
        ]
        if self._shapes is not None and self._shapes not in layers:
            self._shapes = None
        self._update_table()

    def _update_regions(self, event: object) -> None:
        if self._shapes is not None and getattr(event, "action", None) in ("added", "changed", "removed"):
            numbers = [str(index + 1) for index in range(self._shapes.nshapes)]
            self._shapes.text = {"string": numbers, "color": "yellow", "anchor": "upper_left"}
            self._update_table()

    def _update_table(self) -> None:
        self.draw_button.setEnabled(bool(self._results))
        self.table.setRowCount(0)
        for result in self._results:
            if (plane_index := find_visible_plane(result.mean, self._viewer.dims)) is not None:
                self._show_measurements(result, plane_index)
                return
        self.caption.setText("To measure regions, restore the visible plane.")

    def _show_measurements(self, result: ResultLayers, plane_index: tuple[int, ...]) -> None:
        mean = result.mean.data[plane_index]
        samples = None if result.samples is None else result.samples.data[:, *plane_index]
        sample_count = 0 if samples is None else len(samples)
        detail = f"from {sample_count} samples" if sample_count >= 2 else "require at least 2 samples"
        self.caption.setText(f"Regions in the visible plane of '{result.mean.name}'. Intervals {detail}.")
        if (shapes := self._shapes) is None:
            return
        self.table.setRowCount(shapes.nshapes)
        for row, (vertices, shape_type) in enumerate(zip(shapes.data, shapes.shape_type, strict=True)):
            points = [(*self._viewer.dims.point[:-2], *shapes.data_to_world(vertex)) for vertex in vertices]
            pixel_vertices = np.array([result.mean.world_to_data(point)[-2:] for point in points])
            for column, text in enumerate(_format_cells(measure_region(pixel_vertices, shape_type, mean, samples))):
                self.table.setItem(row, column, QTableWidgetItem(text))


def _format_cells(measurement: RegionMeasurement | None) -> list[str]:
    if measurement is None:
        return ["0"]
    pixel_count, intensity, interval = measurement
    if interval is None or interval[0] == interval[1]:
        return [str(pixel_count), f"{intensity:.6g}"]
    lower, upper = interval
    decimal_count = max(1 - math.floor(math.log10(upper - lower)), 0)  # two significant digits of the width
    return [
        str(pixel_count),
        f"{intensity:.{decimal_count}f}",
        f"{lower:.{decimal_count}f} to {upper:.{decimal_count}f}",
    ]
