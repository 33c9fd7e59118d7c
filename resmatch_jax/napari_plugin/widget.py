"""The dock widget, which runs restorations in a background thread."""

import functools

from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.qt.threading import GeneratorWorker
from napari.utils.notifications import notification_manager
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QVBoxLayout, QWidget

import resmatch_jax
from resmatch_jax.napari_plugin.layer_input import find_visible_plane, open_layer
from resmatch_jax.napari_plugin.region_panel import RegionPanel, create_message_label
from resmatch_jax.napari_plugin.restoration import Restoration, restore_image
from resmatch_jax.napari_plugin.result_layers import add_result_layers
from resmatch_jax.napari_plugin.settings_form import SettingsForm


class RestorationWidget(QWidget):
    """Restores the visible plane or all planes of a layer. napari passes its viewer as `napari_viewer`."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._worker: GeneratorWorker | None = None
        self._model: resmatch_jax.Model | None = None
        self.form, self.region_panel = SettingsForm(napari_viewer), RegionPanel(napari_viewer)
        self.preview_button, self.restore_button = QPushButton("Preview plane"), QPushButton("Restore all")
        self.cancel_button, self.progress_bar = QPushButton("Cancel"), QProgressBar()
        self.status_label = create_message_label()
        layout, button_row = QVBoxLayout(self), QHBoxLayout()
        for button in (self.preview_button, self.restore_button, self.cancel_button):
            button_row.addWidget(button)
        layout.addWidget(self.form)
        layout.addLayout(button_row)
        for widget in (self.progress_bar, self.status_label, self.region_panel):
            layout.addWidget(widget)
        self.preview_button.clicked.connect(lambda: self._start_restoration(is_preview=True))
        self.restore_button.clicked.connect(lambda: self._start_restoration(is_preview=False))
        self.cancel_button.clicked.connect(self._cancel_restoration)
        self._set_worker(None)

    def _set_worker(self, worker: GeneratorWorker | None) -> None:
        self._worker = worker
        for widget in (self.form, self.preview_button, self.restore_button):
            widget.setEnabled(worker is None)
        self.cancel_button.setEnabled(worker is not None)
        self.progress_bar.setVisible(worker is not None)
        self.progress_bar.setRange(0, 0)  # indeterminate until the first tile

    def _start_restoration(self, is_preview: bool) -> None:
        if (layer := self.form.get_layer()) is None:
            self.status_label.setText("There is no image layer. Open an image first.")
            return
        plane_index = find_visible_plane(layer, self._viewer.dims) if is_preview else ()
        try:
            pixel_size = self.form.pixel_size_box.value() or None
            image = open_layer(layer, self.form.axes_edit.text(), pixel_size, plane_index or ())
        except resmatch_jax.UserError as error:
            self._show_error(error)
            return
        if plane_index is None:
            self.status_label.setText(f"No YX plane of '{layer.name}' is visible. Show one in the 2D view.")
            return
        model_name = self.form.model_box.currentText().strip()
        worker = GeneratorWorker(restore_image, image, model_name, self._model, **self.form.get_predict_options())
        worker.yielded.connect(self._show_progress)
        worker.returned.connect(functools.partial(self._show_result, layer, plane_index, is_preview))
        worker.errored.connect(self._show_error)
        worker.finished.connect(self._finish_restoration)
        self.destroyed.connect(worker.quit)
        self._set_worker(worker)
        self.status_label.setText("Restoring. The first run at each image size also compiles the model.")
        worker.start()

    def _cancel_restoration(self) -> None:
        if self._worker is not None:
            self._worker.quit()
            self.cancel_button.setEnabled(False)
            self.status_label.setText("Cancelling after the current tile.")

    def _finish_restoration(self) -> None:
        if self._worker is not None:
            self.destroyed.disconnect(self._worker.quit)
        if not self.cancel_button.isEnabled():
            self.status_label.setText("Cancelled.")
        self._set_worker(None)

    def _show_progress(self, fraction: float) -> None:
        if fraction:
            self.progress_bar.setRange(0, 100)
            self.progress_bar.setValue(int(100 * fraction))

    def _show_error(self, error: Exception) -> None:
        self.status_label.setText(str(error))
        if not isinstance(error, resmatch_jax.UserError | OSError):
            notification_manager.receive_error(type(error), error, error.__traceback__)

    def _show_result(
        self, source: ImageLayer, plane_index: tuple[int, ...], is_preview: bool, restoration: Restoration
    ) -> None:
        self._model = restoration.model
        if not self.cancel_button.isEnabled():
            return
        for layer in list(self._viewer.layers):
            if layer.metadata.get("resmatch", {}).get("is_preview"):
                self._viewer.layers.remove(layer)
        name = f"{source.name} preview" if is_preview else source.name
        layers = add_result_layers(self._viewer, source, restoration, name, plane_index)
        for layer in filter(None, layers):
            layer.metadata["resmatch"]["is_preview"] = is_preview
        self.region_panel.add_result(layers)
        self.status_label.setText("\n".join([f"Restored with {restoration.model.name}.", *restoration.warnings]))
