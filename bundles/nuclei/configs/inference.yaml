# Finds and measures the nuclei of a slide, a folder or a manifest with the model in bundle_root.
imports:
- $import monai_vstain

# Options
bundle_root: $monai_vstain.bundle.own_folder()
input: null
output_dir: nuclei_found
dataset_dir: null
mpp: null
channels: null
regions: null
# Networks that work at the image's full size would take over 2 GB with the larger tiles.
tile_size: "$1024 if getattr(@network_def, 'arguments', {}).get('kind') == 'grouped' else 512"
batch_size: 1
half: null
field_size: 512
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
  bundle: nuclei
dataset: {_target_: monai_vstain.data.list_inputs, source: "@input", dataset_dir: "@dataset_dir", column: image, skip: ""}
evaluator:
  _target_: monai_vstain.engines.CohortSegmenter
  model: "@model"
  dataset: "@dataset"
  output_dir: "@output_dir"
  field_size: "@field_size"
  mpp: "@mpp"
  channels: "@channels"
  regions: "@regions"
  shard: "@shard"
  overwrite: "@overwrite"

inference: $monai_vstain.bundle.run_component('evaluator')
run: "%inference"
