# Scores the model in bundle_root on the held-out rows of a manifest.
imports:
- $import monai_vstain

# Options
bundle_root: $monai_vstain.bundle.own_folder()
manifest: null
output_dir: evaluation
dataset_dir: null
by: null
store: false
stain: he
counter: auto
save_flow: false
mpp: null
channels: null
targets: null
tile_size: 1024
device: $monai_vstain.models.select_device()
overwrite: false

network_def: {_target_: monai_vstain.models.build_network, path: "@bundle_root"}
inferer: {_target_: monai_vstain.inferers.SlideInferer, tile_size: "@tile_size"}
model:
  _target_: monai_vstain.models.load_model
  path: "@bundle_root"
  network: "@network_def"
  device: "@device"
  inferer: "@inferer"
  bundle: registain
  targets: "@targets"
rows:
  _target_: monai_vstain.data.HeldOutRows
  manifest: "@manifest"
  trained_on: $@model.facts.trained_on
  dataset_dir: "@dataset_dir"
dataset:
  _target_: monai_vstain.engines.held_out_fields
  held_out: "@rows"
  model: "@model"
  mpp: "@mpp"
  channels: "@channels"
  field_size: 2048
evaluator:
  _target_: monai_vstain.engines.StainEvaluator
  fields: "@dataset"
  model: "@model"
  checks:
  - _target_: monai_vstain.engines.StainQualityCheck
    _disabled_: $@stain != 'he'
    nuclear_fraction: 0.01
    eosin_intensity: 0.07
  - _target_: monai_vstain.engines.NucleiCheck
    _disabled_: $@stain != 'he'
    fields: "@dataset"
    counter: "@counter"
    device: "@device"
  - _target_: monai_vstain.engines.FlowExport
    _disabled_: $not @save_flow
    model: "@bundle_root"
    folder: $str(@output_dir) + '/flow'
evaluation_run:
  _target_: monai_vstain.bundle.EvaluationRun
  evaluator: "@evaluator"
  rows: "@rows"
  output_dir: "@output_dir"
  settings:
    _target_: monai_vstain.bundle.settings_digests
    ignore: [bundle_root, network_def, manifest, output_dir, dataset_dir, tile_size, device, overwrite, store]
  by: "@by"
  store_in: $@bundle_root if @store else None
  overwrite: "@overwrite"

evaluation: $monai_vstain.bundle.run_component('evaluation_run')
run: "%evaluation"
