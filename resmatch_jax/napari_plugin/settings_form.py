"""The controls that select the input, the model and the options."""

from typing import Any

from napari.components import ViewerModel
from napari.layers import Image as ImageLayer
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLineEdit,
    QPushButton,
    QSpinBox,
    QWidget,
)

import resmatch_jax
from resmatch_jax.napari_plugin.layer_input import infer_axes, infer_pixel_size

DEFAULT_SAMPLE_COUNT = 8


class SettingsForm(QWidget):
    """The labels are the names of the options of `resmatch predict`, which error messages refer to."""

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        self._viewer = viewer
        self._layers: list[ImageLayer] = []
        self.layer_box, self.model_box = _create_combo_box(), _create_combo_box()
        self.model_box.setEditable(True)
        self.model_box.addItems(resmatch_jax.list_shipped_models())
        browse_button, model_row = QPushButton("…"), QHBoxLayout()
        browse_button.setToolTip("Select the directory of a trained model.")
        model_row.addWidget(self.model_box, 1)
        model_row.addWidget(browse_button)
        self.axes_edit, self.mismatch_box = QLineEdit(), QCheckBox()
        self.pixel_size_box, self.psf_fwhm_box = _create_length_box(), _create_length_box()
        self.sample_count_box = QSpinBox()
        self.sample_count_box.setRange(0, 1000)
        self.sample_count_box.setValue(DEFAULT_SAMPLE_COUNT)

        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for label, field, tooltip in (
            ("Image", self.layer_box, "The raw image."),
            ("Model", model_row, "A shipped model, or the directory of a trained one."),
            ("Axes", self.axes_edit, "One letter of TCZYX for each axis. Channels (C) are standardized separately."),
            ("Pixel size", self.pixel_size_box, "It is checked against the pixel sizes that the model accepts."),
            ("PSF FWHM", self.psf_fwhm_box, "The PSF's width, if known. It requires the pixel size."),
            ("Samples", self.sample_count_box, "Posterior samples. A region's interval requires at least 2."),
            ("Allow mismatch", self.mismatch_box, "Accept an image that differs from the model's training data."),
        ):
            layout.addRow(label, field)
            layout.labelForField(field).setToolTip(tooltip)

        browse_button.clicked.connect(self._browse_model)
        self.layer_box.currentIndexChanged.connect(self._copy_layer_metadata)
        for event in (viewer.layers.events.inserted, viewer.layers.events.removed, viewer.layers.events.renamed):
            event.connect(self._update_layer_choices)
        self._update_layer_choices()

    def get_layer(self) -> ImageLayer | None:
        """Return the selected input, if the viewer has one."""
        return self._layers[self.layer_box.currentIndex()] if self._layers else None

    def get_predict_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `predict_incrementally`."""
        return {
            "samples": self.sample_count_box.value(),
            "psf_fwhm": self.psf_fwhm_box.value() or None,
            "allow_mismatch": self.mismatch_box.isChecked(),
        }

    def _browse_model(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Select the directory of a model"):
            self.model_box.setCurrentText(directory)

    def _update_layer_choices(self) -> None:
        previous = self.get_layer()
        self._layers = [
            layer for layer in self._viewer.layers if isinstance(layer, ImageLayer) and "resmatch" not in layer.metadata
        ]
        self.layer_box.blockSignals(True)
        self.layer_box.clear()
        self.layer_box.addItems([layer.name for layer in self._layers])
        if previous in self._layers:
            self.layer_box.setCurrentIndex(self._layers.index(previous))
        self.layer_box.blockSignals(False)
        if self.get_layer() is not previous:
            self._copy_layer_metadata()

    def _copy_layer_metadata(self) -> None:
        if (layer := self.get_layer()) is not None:
            self.axes_edit.setText(infer_axes(layer))
            self.pixel_size_box.setValue(infer_pixel_size(layer) or 0)


def _create_combo_box() -> QComboBox:
    box = QComboBox()
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)  # names may be long
    box.setMinimumContentsLength(12)
    return box


def _create_length_box() -> QDoubleSpinBox:
    box = QDoubleSpinBox()
    box.setDecimals(4)
    box.setRange(0, 1000)
    box.setSingleStep(0.01)
    box.setSuffix(" µm")
    box.setSpecialValueText("unknown")
    return box
