"""Drives the plug-in in a real napari window, which requires OpenGL: see .ci/test-integrations."""

import dataclasses
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import resmatch_jax

pytest.importorskip("napari")
pytest.importorskip("pytestqt")

MODEL_NAME = "widefield-2x"
TIMEOUT_MS = 300_000


@pytest.fixture(scope="module")
def model():
    return resmatch_jax.load(MODEL_NAME)


@pytest.fixture(scope="module")
def stack():
    return resmatch_jax.example_pair(side=256)[0].read()[32:96, 32:96].reshape(2, 32, 64)


@pytest.fixture
def viewer(make_napari_viewer):
    return make_napari_viewer()


@pytest.fixture
def widget(viewer, model, monkeypatch):
    from resmatch_jax.napari_plugin.widget import RestorationWidget

    load = resmatch_jax.load  # all tests share one model, so that it is compiled once
    monkeypatch.setattr(resmatch_jax, "load", lambda name: model if name == MODEL_NAME else load(name))
    widget = RestorationWidget(viewer)
    viewer.window.add_dock_widget(widget)
    widget.form.model_box.setCurrentText(MODEL_NAME)
    widget.form.sample_count_box.setValue(3)
    return widget


@pytest.fixture
def click_and_wait(widget, qtbot):
    def click_button(button):
        button.click()
        qtbot.waitUntil(widget.restore_button.isEnabled, timeout=TIMEOUT_MS)
        return widget.status_label.text()

    return click_button


def get_layer_names(viewer):
    return [layer.name for layer in viewer.layers]


def read_table_row(widget, row):
    table = widget.region_panel.table
    return [item.text() for column in range(table.columnCount()) if (item := table.item(row, column))]


def test_manifest_provides_the_widget_and_the_sample(viewer, npe2pm):
    with npe2pm.tmp_plugin(package="resmatch-jax"):
        _, widget = viewer.window.add_plugin_dock_widget("resmatch-jax", "Restore")
        [layer] = viewer.open_sample("resmatch-jax", "cell")
    assert widget.form.get_layer() is layer
    assert widget.form.pixel_size_box.value() == pytest.approx(0.0626)
    assert widget.form.model_box.currentText() == resmatch_jax.load().name


def test_stack_equals_predict_and_replaces_the_preview(viewer, widget, click_and_wait, model, stack):
    viewer.add_image(stack, name="cell", scale=(300, 65, 65), units=["nm"] * 3, axis_labels=("time", "y", "x"))
    assert (widget.form.axes_edit.text(), widget.form.pixel_size_box.value()) == ("TYX", 0.065)
    viewer.dims.set_current_step(0, 1)
    for _ in range(2):
        assert click_and_wait(widget.preview_button) == f"Restored with {MODEL_NAME}."
    assert get_layer_names(viewer) == ["cell", "cell preview samples", "cell preview std", "cell preview mean"]
    preview = viewer.layers["cell preview mean"]
    np.testing.assert_array_equal(preview.data[0], model.predict(stack[1], samples=3).mean)
    assert preview.data_to_world((0, 0, 0))[0] == viewer.dims.point[-3] == 300

    click_and_wait(widget.restore_button)
    assert get_layer_names(viewer) == ["cell", "cell samples", "cell std", "cell mean"]
    assert viewer.dims.point[-3] == 300
    assert widget.form.layer_box.count() == 1
    expected = model.predict(stack, "TYX", samples=3)
    for kind in ("mean", "std", "samples"):
        np.testing.assert_array_equal(viewer.layers[f"cell {kind}"].data, getattr(expected, kind))


@pytest.mark.parametrize("plane_index", [(), (1,)])
def test_results_overlay_a_transformed_layer(viewer, model, stack, plane_index):
    from resmatch_jax.napari_plugin.restoration import Restoration
    from resmatch_jax.napari_plugin.result_layers import add_result_layers

    affine = np.array([[2, 0, 0, 1], [0, 1, 0.2, -4], [0, 0, 3, 5], [0, 0, 0, 1]])
    transforms = {"scale": (3, 0.5, 0.5), "translate": (6, 7, 8), "rotate": 30, "shear": (0, 0, 0.4), "affine": affine}
    source, pixels = viewer.add_image(stack, **transforms), np.zeros((2 - len(plane_index), 96, 192))
    shifted_model = resmatch_jax.Model(dataclasses.replace(model.description, scale=3, offset=(1.0, 0.25)), {})
    restoration = Restoration(SimpleNamespace(mean=pixels, std=pixels, samples=pixels[None]), shifted_model, [])
    for layer in add_result_layers(viewer, source, restoration, "result", plane_index):
        position = layer.data_to_world((1 - len(plane_index), 3 * 10 + 1, 3 * 20 + 0.25))[-3:]
        np.testing.assert_allclose(position, source.data_to_world((1, 10, 20)), atol=1e-6)


def test_region_follows_the_visible_plane(viewer, widget, click_and_wait, stack):
    viewer.add_image(stack, name="cell", scale=(1, 4, 4), translate=(0, 100, 0))
    assert not widget.region_panel.draw_button.isEnabled()
    click_and_wait(widget.restore_button)
    widget.region_panel.draw_button.click()
    regions, mean, samples = (viewer.layers[name] for name in ("regions", "cell mean", "cell samples"))
    assert viewer.layers.selection.active is regions and regions.mode == "add_rectangle"
    corners = [regions.world_to_data(mean.data_to_world(point)) for point in [(0, 9.5, 19.5), (0, 29.5, 49.5)]]
    regions.add_rectangles(np.array(corners))
    for index in range(2):
        viewer.dims.set_current_step(1, index)
        pixel_count, intensity, interval = read_table_row(widget, 0)
        bounds = resmatch_jax.compute_prediction_interval(samples.data[:, index, 10:30, 20:50].mean((1, 2)))
        actual = [float(intensity), *map(float, interval.split(" to "))]
        assert pixel_count == "600"
        assert actual == pytest.approx([mean.data[index, 10:30, 20:50].mean(), *bounds], abs=0.06 * np.ptp(bounds))

    viewer.layers.remove(samples)
    assert len(read_table_row(widget, 0)) == 2 and "at least 2 samples" in widget.region_panel.caption.text()
    regions.selected_data = {0}
    regions.remove_selected()
    assert widget.region_panel.table.rowCount() == 0
    viewer.layers.clear()
    assert not widget.region_panel.draw_button.isEnabled()


def test_single_plane_is_restored_repeatedly_and_measured(viewer, widget, click_and_wait, stack):
    viewer.add_image(stack[0], name="cell")
    click_and_wait(widget.preview_button)
    widget.region_panel.draw_button.click()
    viewer.layers["regions"].add_rectangles(np.array([[0.5, 0.5], [10.5, 20.5]]))
    preview_row = read_table_row(widget, 0)
    click_and_wait(widget.restore_button)
    assert get_layer_names(viewer) == ["cell", "cell samples", "cell std", "cell mean", "regions"]
    assert read_table_row(widget, 0) == preview_row and len(preview_row) == 3


def test_preview_reads_one_plane_of_a_multiscale_layer(viewer, stack):
    from resmatch_jax.napari_plugin.layer_input import open_layer

    levels = [pytest.importorskip("dask.array").from_array(level) for level in (stack, stack[:, ::2, ::2])]
    image = open_layer(viewer.add_image(levels, multiscale=True), "zyx", None, (1,))
    np.testing.assert_array_equal(image.read(), stack[1:])
    np.testing.assert_array_equal(image.read(Z=0, X=slice(3, 9)), stack[1, :, 3:9])


def test_cancel_stops_the_worker_and_adds_no_layers(viewer, widget, qtbot, stack, monkeypatch):
    may_continue, completed_fractions = threading.Event(), []

    def predict_slowly(*_, **__):
        for fraction in (0.25, 0.5, 0.75):
            completed_fractions.append(fraction)
            yield fraction
            may_continue.wait(TIMEOUT_MS / 1000)

    monkeypatch.setattr(resmatch_jax, "predict_incrementally", predict_slowly)
    viewer.add_image(stack, name="cell")
    widget.restore_button.click()
    qtbot.waitUntil(lambda: widget.progress_bar.value() == 25, timeout=TIMEOUT_MS)
    widget.cancel_button.click()
    may_continue.set()
    qtbot.waitUntil(widget.restore_button.isEnabled, timeout=TIMEOUT_MS)
    assert widget.status_label.text() == "Cancelled."
    assert 0.75 not in completed_fractions and get_layer_names(viewer) == ["cell"]


def test_runtime_error_is_shown_and_enables_the_buttons(viewer, widget, click_and_wait, stack, monkeypatch):
    def raise_error(*_, **__):
        raise RuntimeError("RESOURCE_EXHAUSTED")

    monkeypatch.setattr(resmatch_jax, "predict_incrementally", raise_error)
    viewer.add_image(stack)
    assert "RESOURCE_EXHAUSTED" in click_and_wait(widget.restore_button)


def test_user_errors_and_warnings_are_shown(viewer, widget, click_and_wait, stack, monkeypatch):
    form = widget.form
    assert "Open an image" in click_and_wait(widget.restore_button)
    viewer.add_image(np.zeros((40, 40, 3), np.uint8), rgb=True)
    assert "Split RGB" in click_and_wait(widget.preview_button)
    viewer.layers.clear()
    viewer.add_image(stack.clip(max=np.percentile(stack, 80)).astype(np.uint16), name="<b>cell</b>")
    form.axes_edit.setText("YX")
    assert "'<b>cell</b>' has 3 axes" in click_and_wait(widget.restore_button)
    form.axes_edit.setText("ZYX")
    viewer.dims.roll()
    assert "No YX plane" in click_and_wait(widget.preview_button)
    form.model_box.setCurrentText("missing")
    assert "is not a model" in click_and_wait(widget.restore_button)
    form.model_box.setCurrentText(MODEL_NAME)
    form.pixel_size_box.setValue(2)
    assert "pixel size of 2 µm" in click_and_wait(widget.restore_button)
    form.mismatch_box.setChecked(True)
    with monkeypatch.context() as patch:
        patch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
        assert "Reduce Samples" in click_and_wait(widget.restore_button)
    assert "are saturated" in click_and_wait(widget.restore_button)
