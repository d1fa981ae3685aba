# Trains a network to find nuclei. Any key can be overridden, as in --train::dataset::zoom 1.5.
imports:
- $import torch
- $import monai_vstain

# Options
manifest: null
output_dir: runs/nuclei
dataset_dir: null
init: null
preset: "$@initial.facts.preset if @initial else 'compact'"
max_steps: null
max_minutes: null
seed: 0
folds: $len(@initial.network.members) if @initial else @recipe['folds']
group_by: null
mpp: null
channels: null
patch_size: $@recipe['patch_size']
batch_size: $@recipe['batch_size']
learning_rate: $@recipe['learning_rate'] * (0.2 if @initial else 1)
num_workers: "$0 if @chosen_device.type == 'cpu' else 8"
device: $monai_vstain.models.select_device()
overwrite: false
license: null  # The terms that follow from the data, for the model's card.
bundle_root: $monai_vstain.bundle.own_folder()

recipe: $@presets[@preset]
presets:
  compact:
    steps: 9000
    validations: 10
    patience: 0
    folds: 1
    flips: false
    finest_mpp: 0.5
    patch_size: 96
    batch_size: 8
    kind: grouped
    widths: [24, 48, 96, 128]
    learning_rate: 4.0e-3
    weight_decay: 0.05
    rate_schedule: {warm_up: 0.02, decay_from: 0.3}
    average: 0.99
    choices: {min_area_px: [30, 60, 100], seed_level: [0.2, 0.25, 0.3, 0.4], threshold: [0.5, 0.45, 0.4]}
  paper:
    steps: 9000
    validations: 300
    patience: 30
    folds: 5
    flips: true
    finest_mpp: 0.0
    patch_size: 224
    batch_size: 64
    kind: plain
    widths: [64, 128, 256, 512, 1024]
    learning_rate: 1.0e-4
    weight_decay: 0.0
    rate_schedule: {warm_up: 0.0, decay_from: 1.0}
    average: 0.0
    choices: {}

chosen_device: $monai_vstain.models.select_device(@device)
initial: $monai_vstain.load_model(@init, @chosen_device, bundle='nuclei') if @init else None
data:
  _target_: monai_vstain.data.NucleiTrainingSet
  manifest: "@manifest"
  dataset_dir: "@dataset_dir"
  channels: "@channels"
  mpp: "@mpp"
  folds: "@folds"
  group_by: "@group_by"
  seed: "@seed"
  finest_mpp: $@recipe['finest_mpp']
  model_mpp: $@initial and @initial.facts.mpp
# A MONAI dictionary transform of each patch, after it is cut at any angle: image is in [0, 1], and label holds the
# maps of nucleus, depth and outline, then the mask of labelled pixels.
augmentation: {_target_: monai_vstain.transforms.RandStainJitterd, keys: image, strength: 1.0, grey: 0.12}

seeded: {_target_: torch.manual_seed, _requires_: "@data", seed: "@seed"}
# Any 2D image-to-image network can stand here, with out_channels 3 for those maps, or 1 for nucleus alone.
network_def:
  _target_: monai_vstain.networks.NucleiEnsemble
  kind: $@recipe['kind']
  channels: $@recipe['widths']
  folds: "@folds"
  flips: $@recipe['flips']
network:
  _target_: monai_vstain.bundle.adapt_network
  _requires_: "@seeded"
  network: "@network_def"
  role: nuclei
  folds: "@folds"
  flips: $@recipe['flips']
  patch_size: "@patch_size"
  initial: "@initial"
  device: "@chosen_device"
loss: {_target_: monai_vstain.losses.NucleiLoss, dice_weight: 1.0}
optimizer:
  _target_: torch.optim.AdamW
  params: $@network.parameters()
  lr: "@learning_rate"
  weight_decay: $@recipe['weight_decay']
  fused: true
# The arguments of monai_vstain.transforms.SplitNuclei, which the model stores once the preset's choices are made.
split: {threshold: 0.5, seed_level: 0.3, spacing_px: 4, min_area_px: 30}

validate:
  dataset: $@data.val
  evaluator: {_target_: monai_vstain.engines.NucleiEvaluator, folds: "@validate::dataset", baseline: false, pictures: 4}
  handlers: []

# A run resumes only with the same pixels, starting weights and settings, wherever those lie and run.
settings:
  _target_: monai_vstain.bundle.settings_digests
  ignore: [manifest, output_dir, dataset_dir, init, bundle_root, num_workers, device, overwrite, checkpoint_seconds]
checkpoint_seconds: 60

# The handlers that make a run. Add your own to train::handlers or validate::handlers.
keep_best:
  _target_: monai_vstain.engines.KeepBest
  validator: "@validate::evaluator"
  patience: $@recipe['patience']
  handlers: "@validate::handlers"
  facts:
    _target_: monai_vstain.bundle.nuclei_facts
    preset: "@preset"
    network: "@network"
    data: "@data"
    split: "@split"
    initial: "@initial"
    license: "@license"
checkpointer:
  _target_: monai_vstain.handlers.Checkpointer
  folder: $str(@output_dir) + '/checkpoints'
  fingerprint: $monai_vstain.utils.digest_values(@settings, @data.digest, @initial and @initial.id)
  settings: "@settings"
  parts: {best: "@keep_best"}
  every_seconds: "@checkpoint_seconds"

train:
  dataset:
    _target_: monai_vstain.data.NucleiPatches
    folds: $@data.train
    mpp: $@data.mpp
    patch_size: "@patch_size"
    zoom: 1.3
    augmentation: "@augmentation"
    seed: "@seed"
  dataloader:
    _target_: monai_vstain.data.StepLoader
    dataset: "@train::dataset"
    batch_size: "@batch_size"
    num_workers: "@num_workers"
  inferer: {_target_: monai.inferers.SimpleInferer}
  handlers:
  - _target_: monai_vstain.handlers.TensorBoardLog
    folder: $str(@output_dir) + '/report/tensorboard'
    pictures: $@validate::evaluator.strips
  - {_target_: monai_vstain.handlers.TrainingProgress, scores: [dice, aji]}
  trainer:
    _target_: monai_vstain.engines.NucleiTrainer
    device: "@chosen_device"
    data_loader: "@train::dataloader"
    inferer: "@train::inferer"
    network: "@network"
    optimizer: "@optimizer"
    loss: "@loss"
    lr_schedule:
      _target_: monai_vstain.engines.LinearDecay
      warm_up: $@recipe['rate_schedule']['warm_up']
      decay_from: $@recipe['rate_schedule']['decay_from']
    average: $@recipe['average']
    max_steps: $@max_steps if @max_steps or @max_minutes else @recipe['steps']
    max_minutes: "@max_minutes"
    max_epochs: $@recipe['validations']
    handlers: $[@keep_best, @checkpointer, *@train::handlers]

training_run:
  _target_: monai_vstain.bundle.TrainingRun
  trainer: "@train::trainer"
  checkpoints: "@checkpointer"
  best: "@keep_best"
  training_set: "@data"
  reporter:
    _target_: monai_vstain.engines.NucleiEvaluator
    folds: "@validate::dataset"
    choices: $@recipe['choices']
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"
  overwrite: "@overwrite"
  init: "@init"

training: $monai_vstain.bundle.run_component('training_run')
run: "%training"
