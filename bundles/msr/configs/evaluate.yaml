# Scores the model in bundle_root on the held-out rows of a manifest.
imports:
- $import monai_vstain

# Options
bundle_root: $monai_vstain.bundle.own_folder()
manifest: null
output_dir: evaluation
dataset_dir: null
by: null
degradation: bicubic
stain: he
counter: auto
mpp: null
channels: null
tile_size: 2048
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
  bundle: msr
rows:
  _target_: monai_vstain.data.HeldOutRows
  manifest: "@manifest"
  trained_on: $@model.facts.trained_on
  dataset_dir: "@dataset_dir"
  columns: [image]
scans:
  _target_: monai_vstain.engines.held_out_scans
  held_out: "@rows"
  model: "@model"
  mpp: "@mpp"
  channels: "@channels"
dataset: {_target_: monai_vstain.engines.scan_fields, scans: "@scans", field_size: 256}
evaluator:
  _target_: monai_vstain.engines.MsrEvaluator
  fields: "@dataset"
  model: "@model"
  degradation:
    _target_: monai_vstain.transforms.RandScanDegradation
    _disabled_: $@degradation != 'realistic'
    sharp: 0.55
  counter: "$@counter if @stain == 'he' else None"
  device: "@device"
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
