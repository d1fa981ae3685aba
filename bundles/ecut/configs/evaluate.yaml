# Scores the model in bundle_root on the held-out rows of a manifest: as two lists, or with --paired as pairs.
imports:
- $import monai_vstain

# Options
bundle_root: $monai_vstain.bundle.own_folder()
manifest: null
output_dir: evaluation
dataset_dir: null
paired: false
features: resnet18
weights_file: null
by: null
store: false
stain: he
counter: auto
mpp: null
target_mpp: null
channels: null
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
  bundle: ecut
reader: $monai_vstain.data.HeldOutRows if @paired else monai_vstain.data.HeldOutLists
rows: $@reader(@manifest, @model.facts.trained_on, @dataset_dir)
opener: $monai_vstain.engines.held_out_fields if @paired else monai_vstain.engines.held_out_inputs
dataset: $@opener(@rows, @model, @mpp, @channels)
nuclei_check:
  _target_: monai_vstain.engines.NucleiCheck
  _disabled_: $@stain != 'he'
  fields: "@dataset"
  counter: "@counter"
  device: "@device"
as_lists:
  _target_: monai_vstain.engines.UnpairedEvaluator
  _disabled_: $@paired
  fields: "@dataset"
  stains: $None if @paired else monai_vstain.engines.held_out_stains(@rows, @model, @target_mpp)
  model: "@model"
  counter: "@nuclei_check"
  features:
    _target_: monai_vstain.engines.TileFeatures
    _disabled_: $@paired
    network: "@features"
    weights_file: "@weights_file"
    device: $monai_vstain.models.select_device(@device)
as_pairs:
  _target_: monai_vstain.engines.StainEvaluator
  _disabled_: $not @paired
  fields: "@dataset"
  model: "@model"
  checks: $[monai_vstain.engines.StainQualityCheck(), @nuclei_check] if @nuclei_check else []
evaluator: $@as_pairs or @as_lists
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
