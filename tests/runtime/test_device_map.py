import numpy as np

from resmatch_jax.runtime.device_map import DeviceMap


def test_order_is_preserved_for_any_batch_size():
    items = [(f"item {index}", np.full(2, index, np.float32)) for index in range(7)]
    for batch_size in (1, 3):
        results = list(DeviceMap(lambda gain, x: gain * x.sum(), np.float32(10), batch_size)(items))
        assert results == [(f"item {index}", 20 * index) for index in range(7)]
