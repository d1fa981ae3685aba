# Trains a tissue classifier. Any key can be overridden, as in --loss::gamma 1.0.
imports:
- $import torch
- $import monai_vstain

# Options
manifest: null
output_dir: runs/stepff
dataset_dir: null
stainer: null
counter: auto
arms: null
readers: null
init: null
preset: "$@initial.facts.preset if @initial else 'compact'"
pretrained: "$@initial.network.arguments['imagenet'] if @initial else @weights_file is not None"
weights_file: null
max_steps: null
max_minutes: null
seed: 0
folds: null
group_by: null
field_size: null
mpp: null
channels: null
scaling: null
nuclei: null
nuclei_channel: null
normalise: none
patch_size: $@recipe['patch_size']
batch_size: $@recipe['batch_size']
learning_rate: "$@recipe['pretrained_rate' if @pretrained else 'learning_rate'] * (0.2 if @initial else 1)"
num_workers: "$0 if @chosen_device.type == 'cpu' else 8"
device: $monai_vstain.models.select_device()
overwrite: false
license: null  # The terms that follow from the data, for the model's card.
cache_dir: $str(@output_dir) + '/checkpoints/tiles'
bundle_root: $monai_vstain.bundle.own_folder()

recipe: $@presets[@preset]
presets:
  compact:
    passes: 25  # Over the training tiles, but within these bounds on the steps.
    steps: [300, 6000]
    validations: 4
    patience: 2
    side: 192
    patch_size: 80
    batch_size: 16
    encoder: texture
    hidden: 32
    late: true
    optimizer: soap
    learning_rate: 3.0e-3
    pretrained_rate: 3.0e-4
    rate_schedule: {warm_up: 0.05, decay_from: 0.3}
    augment: true
    balance: true
    counter_flips: false
  paper:
    passes: 1000
    steps: [1000, 100000000]
    validations: 1000
    patience: 30
    side: null
    patch_size: null
    batch_size: 32
    encoder: resnet18
    hidden: 0
    late: false
    optimizer: adam
    learning_rate: 1.0e-4
    pretrained_rate: 1.0e-4
    rate_schedule: {warm_up: 0.0, decay_from: 1.0}
    augment: false
    balance: false
    counter_flips: true

chosen_device: $monai_vstain.models.select_device(@device)
initial: $monai_vstain.load_model(@init, 'cpu', bundle='stepff') if @init else None
data:
  _target_: monai_vstain.engines.ClassTrainingSet
  manifest: "@manifest"
  cache_dir: "@cache_dir"
  dataset_dir: "@dataset_dir"
  folds: "@folds"
  group_by: "@group_by"
  seed: "@seed"
  arms: "@arms"
  readers: "@readers"
  mpp: "@mpp"
  channels: "@channels"
  stainer: "@stainer"
  counter: "@counter"
  counter_flips: $@recipe['counter_flips']
  field_size: "@field_size"
  side: $@recipe['side']
  scaling: "@scaling"
  nuclei: "@nuclei"
  nuclei_channel: "@nuclei_channel"
  normalise: "@normalise"
  device: "@chosen_device"
steps: $min(max(@recipe['passes'] * @data.training_tiles // @batch_size, @recipe['steps'][0]), @recipe['steps'][1])

seeded: {_target_: torch.manual_seed, _requires_: "@data", seed: "@seed"}
network_def:
  _target_: monai_vstain.networks.StepFFEnsemble
  arms: $@data.arms
  classes: $len(@data.classes)
  folds: $@data.folds
  helpers: {_target_: monai_vstain.bundle.carried_networks, data: "@data"}
  encoder: "$'resnet18' if @pretrained else @recipe['encoder']"
  hidden: $@recipe['hidden']
  imagenet: "@pretrained"
  late: $@recipe['late']
network:
  _target_: monai_vstain.bundle.start_classifier
  _requires_: "@seeded"
  network: "@network_def"
  data: "@data"
  pretrained: "@pretrained"
  weights_file: "@weights_file"
  initial: "@initial"
# Give it a weight for each class, in alphabetical order, as in --loss::weight "[1,3]".
loss: {_target_: monai.losses.FocalLoss, gamma: 2.0, use_softmax: true, to_onehot_y: true, weight: null}
optimizers:
  adam: {_target_: torch.optim.Adam, _mode_: callable, lr: "@learning_rate"}
  soap: {_target_: monai_vstain.engines.Soap, _mode_: callable, lr: "@learning_rate", weight_decay: 0.05, max_side: 300}
optimizer: {_target_: "$@optimizers[@recipe['optimizer']]", params: $@network.members.parameters()}
# A MONAI dictionary transform. It gets each of a patch's sources in turn as image, with the same random draws.
augmentation:
  _target_: monai.transforms.Compose
  transforms:
  - {_target_: monai_vstain.transforms.RandFlipTurnd, keys: image, turns: "$@recipe['augment']"}
  - {_target_: monai_vstain.transforms.RandSourceJitterd, _disabled_: "$not @recipe['augment']", keys: image}

validate:
  dataset: $@data.val
  evaluator:
    _target_: monai_vstain.engines.ClassValidator
    folds: "@validate::dataset"
    tiles: $@data.tiles
    loss: "@loss"
    balance: $@recipe['balance']
  handlers: []

# A run resumes only with the same pixels, labels, starting weights and settings, wherever those lie and run.
settings:
  _target_: monai_vstain.bundle.settings_digests
  ignore: [manifest, output_dir, dataset_dir, cache_dir, init, stainer, counter, bundle_root, num_workers, device,
    overwrite, checkpoint_seconds]
checkpoint_seconds: 60

# The handlers that make a run. Add your own to train::handlers or validate::handlers.
keep_best:
  _target_: monai_vstain.engines.KeepBest
  validator: "@validate::evaluator"
  patience: $@recipe['patience']
  handlers: "@validate::handlers"
  facts:
    _target_: monai_vstain.bundle.stepff_facts
    preset: "@preset"
    network: "@network"
    data: "@data"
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
    _target_: monai_vstain.data.ClassPatches
    folds: $@data.train
    stored: $@data.tiles
    sources: $@data.chain.settings.sources
    real_apart: $@data.real_apart
    patch_size: "@patch_size"
    balance: $@recipe['balance']
    augmentation: "@augmentation"
    seed: "@seed"
  dataloader:
    _target_: monai_vstain.data.StepLoader
    dataset: "@train::dataset"
    batch_size: "@batch_size"
    num_workers: "@num_workers"
  inferer: {_target_: monai.inferers.SimpleInferer}
  handlers:
  - {_target_: monai_vstain.handlers.TensorBoardLog, folder: $str(@output_dir) + '/report/tensorboard'}
  - {_target_: monai_vstain.handlers.TrainingProgress, scores: [accuracy, auroc]}
  trainer:
    _target_: monai_vstain.engines.StepFFTrainer
    device: "@chosen_device"
    data_loader: "@train::dataloader"
    inferer: "@train::inferer"
    network: "@network"
    data: "@data"
    optimizer: "@optimizer"
    loss: "@loss"
    lr_schedule:
      _target_: monai_vstain.engines.LinearDecay
      warm_up: $@recipe['rate_schedule']['warm_up']
      decay_from: $@recipe['rate_schedule']['decay_from']
    max_steps: $@max_steps if @max_steps or @max_minutes else @steps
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
    _target_: monai_vstain.engines.ClassEvaluator
    cases: $@data.scored
    tiles: $@data.tiles
    readers: $@data.readers
    validator: "@validate::evaluator"
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"
  overwrite: "@overwrite"
  init: "@init"
  prepare: $@data.tiles.fill

training: $monai_vstain.bundle.run_component('training_run')
run: "%training"
