name: resmatch-jax
display_name: ResMatch
categories: ["Image Processing", "Measurement"]
contributions:
  commands:
    - id: resmatch-jax.create_widget
      title: Restore a fluorescence image
      python_name: resmatch_jax.napari_plugin.widget:RestorationWidget
    - id: resmatch-jax.simulate_cell
      title: Simulate a widefield image of a cell
      python_name: resmatch_jax.napari_plugin.sample_data:simulate_cell
  widgets:
    - command: resmatch-jax.create_widget
      display_name: Restore
  sample_data:
    - command: resmatch-jax.simulate_cell
      key: cell
      display_name: Simulated cell
