# Stains a slide, a folder or a manifest with the model in bundle_root.
imports:
- $import monai_vstain

# Options
bundle_root: $monai_vstain.bundle.own_folder()
input: null
output_dir: stained
dataset_dir: null
mpp: null
channels: null
regions: null
tile_size: $monai_vstain.inferers.fitted_tile_size(monai_vstain.models.select_device(@device), @network_def)
batch_size: 1
half: null
compression: jpeg
output_ext: .ome.tif
join_study: false
trust: true
min_quality: 0.8
device: $monai_vstain.models.select_device()
shard: null
overwrite: false

network_def: {_target_: monai_vstain.models.build_network, path: "@bundle_root"}
inferer:
  _target_: monai_vstain.inferers.SlideInferer
  tile_size: "@tile_size"
  batch_size: "@batch_size"
  half: "@half"
model:
  _target_: monai_vstain.models.load_model
  path: "@bundle_root"
  network: "@network_def"
  device: "@device"
  inferer: "@inferer"
  bundle: ecut
dataset: {_target_: monai_vstain.data.list_inputs, source: "@input", dataset_dir: "@dataset_dir"}
evaluator:
  _target_: monai_vstain.engines.CohortStainer
  model: "@model"
  dataset: "@dataset"
  output_dir: "@output_dir"
  output_ext: "@output_ext"
  join_study: "@join_study"
  compression: "@compression"
  trust: "@trust"
  min_quality: "@min_quality"
  mpp: "@mpp"
  channels: "@channels"
  regions: "@regions"
  shard: "@shard"
  overwrite: "@overwrite"

inference: $monai_vstain.bundle.run_component('evaluator')
run: "%inference"
