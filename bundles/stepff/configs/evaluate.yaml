# Scores the model in bundle_root on the held-out rows of a manifest, or out of fold on those it learned from.
imports:
- $import monai_vstain

# Options
bundle_root: $monai_vstain.bundle.own_folder()
manifest: null
output_dir: evaluation
dataset_dir: null
by: null
readers: null
mpp: null
channels: null
tile_size: 1024
device: $monai_vstain.models.select_device()
overwrite: false

network_def: {_target_: monai_vstain.models.build_network, path: "@bundle_root"}
inferer: {_target_: monai_vstain.inferers.SlideInferer, tile_size: "@tile_size", batch_size: 8}
model:
  _target_: monai_vstain.models.load_model
  path: "@bundle_root"
  network: "@network_def"
  device: "@device"
  inferer: "@inferer"
  bundle: stepff
rows:
  _target_: monai_vstain.data.OutOfFoldRows
  manifest: "@manifest"
  trained_on: $@model.facts.trained_on
  dataset_dir: "@dataset_dir"
  columns: $@model.chain.columns
dataset:
  _target_: monai_vstain.engines.HeldOutTiles
  held_out: "@rows"
  model: "@model"
  mpp: "@mpp"
  channels: "@channels"
evaluator:
  _target_: monai_vstain.engines.ClassEvaluator
  cases: $@dataset.cases
  tiles: "@dataset"
  model: "@model"
  readers: "@readers"
evaluation_run:
  _target_: monai_vstain.bundle.EvaluationRun
  evaluator: "@evaluator"
  rows: "@rows"
  output_dir: "@output_dir"
  settings:
    _target_: monai_vstain.bundle.settings_digests
    ignore: [bundle_root, network_def, manifest, output_dir, dataset_dir, tile_size, device, overwrite]
  by: "@by"
  overwrite: "@overwrite"

evaluation: $monai_vstain.bundle.run_component('evaluation_run')
run: "%evaluation"
