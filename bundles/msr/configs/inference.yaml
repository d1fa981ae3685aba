# Enlarges a slide, a folder or a manifest with the model in bundle_root.
imports:
- $import monai_vstain

# Options
bundle_root: $monai_vstain.bundle.own_folder()
input: null
output_dir: enlarged
dataset_dir: null
scale: null  # The largest that the model learned.
mpp: null
channels: null
regions: null
tile_size: 2048  # In output pixels.
batch_size: 1
half: null
compression: jpeg
output_ext: .ome.tif
join_study: false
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
  bundle: msr
dataset: {_target_: monai_vstain.data.list_inputs, source: "@input", dataset_dir: "@dataset_dir", skip: [.x2, .x4, .x8]}
evaluator:
  _target_: monai_vstain.engines.CohortEnlarger
  model: "@model"
  dataset: "@dataset"
  output_dir: "@output_dir"
  scale: "@scale"
  output_ext: "@output_ext"
  join_study: "@join_study"
  compression: "@compression"
  mpp: "@mpp"
  channels: "@channels"
  regions: "@regions"
  shard: "@shard"
  overwrite: "@overwrite"

inference: $monai_vstain.bundle.run_component('evaluator')
run: "%inference"
