# Trains a virtual stain on roughly aligned pairs. Any key can be overridden, as in --weights::adversarial 0.05.
imports:
- $import torch
- $import monai_vstain

# Options
manifest: null
output_dir: runs/registain
dataset_dir: null
init: null
preset: "$@initial.facts.preset if @initial else 'compact'"
max_steps: null
max_minutes: null
seed: 0
registration: $@preset != 'transunet'
adversary: true
scaling: "$@initial.facts.scaling if @initial else 'fixed'"
group_by: null
mpp: null
channels: null
patch_size: $@recipe['patch_size']
batch_size: $@recipe['batch_size']
learning_rate: $@recipe['learning_rate']
normalise: none
target_kind: null
targets: null
stain: he
counter: auto
license: null  # The terms that follow from the data, for the model's card.
num_workers: "$0 if @chosen_device.type == 'cpu' else 4"
device: $monai_vstain.models.select_device()
overwrite: false
bundle_root: $monai_vstain.bundle.own_folder()

# Presets. `_mode_: callable` puts off building a network until its preset is chosen.
recipe: $@presets[@preset]
presets:
  compact:
    steps: 10000
    # Each takes seconds, so a short run has fewer.
    validations: $3 + int(min(@max_minutes or 6, (@max_steps or 6000) / 1000, 6) / 2)
    patch_size: 144
    batch_size: 3
    drift: true
    generator: {_target_: monai_vstain.networks.CompactUNet, _mode_: callable}
    optimizer: {_target_: monai_vstain.engines.Soap, _mode_: callable, weight_decay: 0.02, refresh: 50, factored: true}
    discriminator: {_target_: monai_vstain.networks.PatchCritic, _mode_: callable}
    registration: {_target_: monai_vstain.networks.CorrelationFlowNet, _mode_: callable}
    flow_blur: {sigma_px: 4.0, radius_px: 8}
    berhu_threshold: 0.2
    ncc_stride: 4
    weights:
      {pixel: 1.0, structure: 0.75, sharpness: 4.0, variation: 0.0, grid: 1.0, adversarial: 0.1, features: 0.3,
       marker: 3.0, similarity: 1.0, smoothness: 1.0}
    learning_rate: 3.0e-3
    discriminator_rate: 1.0e-3
    registration_rate: 2.0e-3
    betas: [0.9, 0.99]
    discriminator_betas: [0.5, 0.99]
    rate_schedule: {warm_up: 0.01, decay_from: 0.5}
    generator_steps: {most: 2, least: 2}
    adversary_from: 0.65
    average: 0.99
  paper:
    steps: 440000
    validations: 100
    patch_size: 256
    batch_size: 4
    drift: false
    generator:
      _target_: monai_vstain.networks.AttentionUNet
      _mode_: callable
      channels: [32, 64, 128, 256, 512]
      depth: 3
      fold: 1
      additive: false
      momentum: 0.01
    optimizer: {_target_: torch.optim.Adam, _mode_: callable, eps: 1.0e-7, fused: true}
    discriminator: {_target_: monai_vstain.networks.GlobalDiscriminator, _mode_: callable}
    registration: {_target_: monai_vstain.networks.FlowUNet, _mode_: callable}
    flow_blur: {sigma_px: 40.0, radius_px: 40}
    berhu_threshold: 0.2
    ncc_stride: 1
    weights:
      {pixel: 1.0, structure: 0.0, variation: 0.02, adversarial: 50.0, features: 0.0,
       marker: 3.0, similarity: 1.0, smoothness: 1.0}
    learning_rate: 1.0e-4
    discriminator_rate: 1.0e-5
    registration_rate: 1.0e-4
    betas: [0.9, 0.999]
    discriminator_betas: [0.9, 0.999]
    rate_schedule: {warm_up: 0.0, decay_from: 1.0}
    generator_steps: {most: 12, least: 3}
    adversary_from: 0.0
    average: 0.0
  # The paper's supervised baseline: compact's recipe with another generator, and without R.
  transunet: "$@presets::compact | {'generator': @transunet_generator}"
transunet_generator: {_target_: monai_vstain.networks.TransUNet, _mode_: callable, channels: [24, 48, 96], layers: 2}

# Data
chosen_device: $monai_vstain.models.select_device(@device)
initial: $monai_vstain.load_model(@init, @chosen_device, bundle='registain') if @init else None
data:
  _target_: monai_vstain.data.PairedTrainingSet
  manifest: "@manifest"
  dataset_dir: "@dataset_dir"
  channels: "@channels"
  mpp: "@mpp"
  scaling: "@scaling"
  group_by: "@group_by"
  seed: "@seed"
  normalise: "@normalise"
  target_kind: "@target_kind"
  targets: "@targets"
  model_targets: $@initial and @initial.targets
  model_channels: $@initial and @initial.facts.channel_names
  model_mpp: $@initial and @initial.facts.mpp
# A MONAI dictionary transform of each patch: image is scaled, and label is the stain in [0, 1].
augmentation: "$@drift if @recipe['drift'] else @flips"
flips: {_target_: monai_vstain.transforms.RandFlipTurnd, keys: [image, label]}
# How another day's scan may differ.
drift:
  _target_: monai_vstain.transforms.RandScannerJitterd
  keys: image
  exposure: "$0.08 if @data.stained_input else 0.35"  # Brightfield scanners set their own white.
  gain: 0.08
  haze: 0.6
  blur_px: 1.0
  colour_blur_px: 1.2
  noise: 0.2
  prob: 0.15
  black: $@data.scaled_range[0]
  white: $@data.scaled_range[1]
# Beside drift, batches are flipped and turned; to the end, if the optics have no direction. null never does.
turning:
  _target_: monai_vstain.engines.Turning
  _disabled_: $not @recipe['drift']
  patches:
    _target_: monai_vstain.data.PairedPatches
    pairs: $@data.val
    scalings: $@data.val_scalings
    patch_size: "@patch_size"
    targets: $@data.targets
    augmentation: null

# Networks, drawn from the seed in this order
seeded: {_target_: torch.manual_seed, _requires_: "@data", seed: "@seed"}
# Any 2D image-to-image network can stand here, such as {_target_: monai.networks.nets.SegResNet, ...}.
network_def:
  _target_: $@recipe['generator']
  in_channels: $len(@data.channel_names)
  out_channels: $@data.out_channels
network:
  _target_: monai_vstain.bundle.adapt_network
  _requires_: "@seeded"
  network: "@network_def"
  role: registain
  in_channels: $len(@data.channel_names)
  out_channels: $@data.out_channels
  patch_size: "@patch_size"
  initial: "@initial"
  device: "@chosen_device"
discriminator:
  _target_: monai_vstain.networks.per_target
  _requires_: "@network"
  make: $@recipe['discriminator']
  targets: $[target for target in @data.targets if target.rgb] or @data.targets
registration_network:
  _target_: monai_vstain.networks.per_target
  _requires_: "@discriminator"
  make: $@recipe['registration']
  targets: $@data.targets
alignment:
  _target_: monai_vstain.engines.TargetAlignment
  network: "@registration_network"
  smooth:
    _target_: monai_vstain.networks.SmoothFlow
    sigma_px: $@recipe['flow_blur']['sigma_px']
    radius_px: $@recipe['flow_blur']['radius_px']
    limit_px: 30.0
  anchor: 2.0
  strength: 0.9
  whole_pixels: $bool(@recipe['weights'].get('sharpness'))

# Losses and optimisers
losses:
  pixel: {_target_: monai_vstain.losses.BerHuLoss, threshold: "$@recipe['berhu_threshold']"}
  structure: {_target_: monai_vstain.losses.LocalStructureLoss, window: 8, scales: [1, 2, 4]}
  sharpness: {_target_: monai_vstain.losses.SharpnessLoss, window: 16}
  marker: {_target_: monai_vstain.losses.MarkerLoss}
  grid: {_target_: monai_vstain.losses.GridLoss, period: 4}
  variation: {_target_: monai_vstain.losses.TotalVariationLoss}
  adversarial:
    _target_: monai_vstain.losses.DeviceAdversarialLoss
    criterion: least_squares
    no_activation_leastsq: true
  features: {_target_: monai_vstain.losses.FeatureMatchingLoss}
  similarity:
    _target_: monai_vstain.losses.LocalNCCLoss
    window: 20
    stride: $@recipe['ncc_stride']
    squared: false
    pooled: false
  smoothness: {_target_: monai_vstain.losses.FlowSmoothnessLoss}
weights: {}  # Entries here replace the preset's.
optimizer:
  _target_: $@recipe['optimizer']
  params: $@network.parameters()
  lr: "@learning_rate"
  betas: $@recipe['betas']
discriminator_optimizer:
  _target_: torch.optim.Adam
  params: $@discriminator.parameters()
  lr: $@recipe['discriminator_rate']
  betas: $@recipe['discriminator_betas']
  eps: 1.0e-7
  fused: true
registration_optimizer:
  _target_: torch.optim.Adam
  params: $@registration_network.parameters()
  lr: $@recipe['registration_rate']
  betas: $@recipe['betas']
  eps: 1.0e-7
  fused: true

validate:
  dataset:
    _target_: monai_vstain.engines.list_fields
    pairs: $@data.val
    scalings: $@data.val_scalings
    field_size: 1280
    max_megapixels: 3  # The same on every device, so that a run may resume on another.
  checks:
  - _target_: monai_vstain.engines.NucleiCheck
    _disabled_: $@stain != 'he'
    fields: "@validate::dataset"
    counter: "@counter"
    device: "@chosen_device"
    remember: true
  evaluator:
    _target_: monai_vstain.engines.StainEvaluator
    fields: "@validate::dataset"
    checks: "@validate::checks"
    thorough: false
    pictures: 4
  handlers: []

# A run resumes only with the same pixels, starting weights and settings, wherever those lie and run.
settings:
  _target_: monai_vstain.bundle.settings_digests
  ignore: [manifest, output_dir, dataset_dir, init, bundle_root, num_workers, device, overwrite, checkpoint_seconds]
checkpoint_seconds: 30

# The handlers that make a run. Add your own to train::handlers or validate::handlers.
keep_best:
  _target_: monai_vstain.engines.KeepBest
  validator: "@validate::evaluator"
  handlers: "@validate::handlers"
  facts:
    _target_: monai_vstain.bundle.stain_facts
    bundle: registain
    preset: "@preset"
    network: "@network"
    data: "@data"
    initial: "@initial"
    license: "@license"
    alignment: $@alignment if @registration else None
checkpointer:
  _target_: monai_vstain.handlers.Checkpointer
  folder: $str(@output_dir) + '/checkpoints'
  fingerprint: $monai_vstain.utils.digest_values(@settings, @data.digest, @initial and @initial.id)
  settings: "@settings"
  parts: {best: "@keep_best"}
  every_seconds: "@checkpoint_seconds"

train:
  dataset:
    _target_: monai_vstain.data.PairedPatches
    pairs: $@data.train
    scalings: $@data.train_scalings
    patch_size: "@patch_size"
    targets: $@data.targets
    anywhere: 0.1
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
  - _target_: monai_vstain.handlers.TrainingProgress
  trainer:
    _target_: monai_vstain.engines.RegiStainTrainer
    device: "@chosen_device"
    data_loader: "@train::dataloader"
    inferer: "@train::inferer"
    network: "@network"
    optimizer: "@optimizer"
    discriminator: $@discriminator if @adversary else None
    discriminator_optimizer: "@discriminator_optimizer"
    registration: $@alignment if @registration else None
    registration_optimizer: "@registration_optimizer"
    turning: "@turning"
    targets: $@data.targets
    losses: "@losses"
    weights: $@recipe['weights'] | @weights
    schedule:
      _target_: monai_vstain.engines.AlternatingSchedule
      most: $@recipe['generator_steps']['most']
      least: $@recipe['generator_steps']['least']
      every: 4000
      block: 0
    lr_schedule:
      _target_: monai_vstain.engines.LinearDecay
      warm_up: $@recipe['rate_schedule']['warm_up']
      decay_from: $@recipe['rate_schedule']['decay_from']
    align_from: "$0.0 if @initial and @preset == 'compact' else 0.05"
    adversary_from: $@recipe['adversary_from']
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
  reporter:
    _target_: monai_vstain.engines.StainEvaluator
    fields:
      _target_: monai_vstain.engines.list_fields
      pairs: $@data.val
      scalings: $@data.val_scalings
      field_size: 1280
      max_megapixels: 6
    checks: "@validate::checks"
    training_set: "@data"
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"
  overwrite: "@overwrite"
  init: "@init"
  registration: $@registration_network if @registration else None

training: $monai_vstain.bundle.run_component('training_run')
run: "%training"
