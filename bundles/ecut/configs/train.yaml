# Trains a virtual stain without pairs. Any key can be overridden, as in --weights::saliency 2.
imports:
- $import torch
- $import monai_vstain

# Options
manifest: null
nuclei: "$@initial and ('bright' if @initial.facts.preparation['invert'] else 'dark')"
output_dir: runs/ecut
dataset_dir: null
init: null
method: "$@initial.facts.method if @initial else 'ecut'"
preset: "$@initial.facts.preset if @initial else 'compact'"
max_steps: null
max_minutes: null
seed: 0
preprocess: $@recipe['preprocess']
nuclear: $@initial and @initial.facts.preparation.get('nuclear')
thresholds: null
scaling: "$@initial.facts.scaling if @initial else 'fixed'"
group_by: null
mpp: null
target_mpp: null
channels: null
patch_size: $@recipe['patch_size']
batch_size: $@recipe['batch_size']
learning_rate: $@recipe['learning_rate']
license: null  # The terms that follow from the data, for the model's card.
num_workers: "$0 if @chosen_device.type == 'cpu' else 4"
device: $monai_vstain.models.select_device()
overwrite: false
bundle_root: $monai_vstain.bundle.own_folder()

# Presets. `_mode_: callable` puts off building a network until its preset is chosen.
recipe: $@presets[@preset]
presets:
  compact:
    steps: 3000
    validations: 10
    patch_size: 64
    batch_size: 4
    preprocess: [contrast, background, guess]
    drift: true
    generator: {_target_: monai_vstain.networks.CompactGenerator, _mode_: callable}
    discriminator: {_target_: monai_vstain.networks.PatchCritic, _mode_: callable, channels: [24, 48, 64, 64]}
    nce: {width: 64, places: 64}
    saliency: {slope: 8.0, window: 9}
    contrastive: {adversarial: 1.0, nce: 0.02, nce_identity: 0.02, steadiness: 5.0}
    cyclic: {adversarial: 1.0, cycle: 1.0, identity: 0.0, steadiness: 5.0}
    explainable: {saliency: 0.1, glass: 0.3, structure: 2.0}
    learning_rate: 2.0e-3
    discriminator_rate: 3.0e-3
    optimizer: {_target_: monai_vstain.engines.Soap, _mode_: callable, betas: [0.5, 0.99], refresh: 50}
    rate_schedule: {warm_up: 0.01, decay_from: 0.5}
    average: 0.99
  paper:
    steps: 400000
    validations: 100
    patch_size: 512
    batch_size: 1
    preprocess: [contrast, denoise, background]
    drift: false
    generator: {_target_: monai_vstain.networks.ResNetGenerator, _mode_: callable, width: 64, blocks: 9}
    discriminator: {_target_: monai_vstain.networks.BlurPatchGAN, _mode_: callable, channels: [64, 128, 256, 512]}
    nce: {width: 256, places: 256}
    saliency: {slope: 100.0, window: 1}
    contrastive: {adversarial: 1.0, nce: 0.5, nce_identity: 0.5}
    cyclic: {adversarial: 1.0, cycle: 10.0, identity: 5.0}
    explainable: {saliency: 1.0}
    learning_rate: 2.0e-4
    discriminator_rate: 2.0e-4
    optimizer: {_target_: torch.optim.Adam, _mode_: callable, betas: [0.5, 0.999], fused: true}
    rate_schedule: {warm_up: 0.0, decay_from: 0.5}
    average: 0.0

# Data
chosen_device: $monai_vstain.models.select_device(@device)
initial: $monai_vstain.load_model(@init, @chosen_device, bundle='ecut') if @init else None
data:
  _target_: monai_vstain.data.UnpairedTrainingSet
  manifest: "@manifest"
  nuclei: "@nuclei"
  dataset_dir: "@dataset_dir"
  preprocess: "@preprocess"
  nuclear: "@nuclear"
  thresholds: "@thresholds"
  channels: "@channels"
  mpp: "@mpp"
  target_mpp: "@target_mpp"
  scaling: "@scaling"
  group_by: "@group_by"
  seed: "@seed"
  headroom: $1.0 if @recipe['drift'] else 0.0
  model_channels: $@initial and @initial.facts.channel_names
  model_mpp: $@initial and @initial.facts.mpp
# A MONAI dictionary transform of each patch: image is scaled, and label is an unrelated stain in [0, 1].
augmentation: {_target_: monai_vstain.transforms.RandFlipTurnd, keys: [image, label]}
# How another day's scan may differ. The generator sees a patch after this, and is held to the patch as it was.
drift:
  _target_: monai_vstain.transforms.RandScannerJitter
  _disabled_: $not @recipe['drift']
  exposure: 0.35
  gain: 0.08
  haze: 0.6
  blur_px: 1.0
  noise: 0.2
  prob: 0.2
  black: $@data.scaled_range[0]
  white: $@data.scaled_range[1]

# Networks, drawn from the seed in this order, so that the four methods start alike
cyclic: $@method.endswith('cyclegan')
width: $max(3, len(@data.channel_names))
seeded: {_target_: torch.manual_seed, _requires_: "@data", seed: "@seed"}
# Any 2D image-to-image network can stand here, such as {_target_: monai.networks.nets.SegResNet, ...}.
network_def:
  _target_: $@recipe['generator']
  in_channels: "@width"
network:
  _target_: monai_vstain.bundle.adapt_network
  _requires_: "@seeded"
  network: "@network_def"
  role: ecut
  in_channels: "@width"
  patch_size: "@patch_size"
  initial: "@initial"
  device: "@chosen_device"
discriminator: {_target_: "$@recipe['discriminator']", _requires_: "@network"}
networks:
  network: "@network"
  discriminator: "@discriminator"
  heads:
    _target_: monai_vstain.losses.PatchNCELoss
    _disabled_: "@cyclic"
    channels: $@network.tap_channels
    width: $@recipe['nce']['width']
    places: $@recipe['nce']['places']
    temperature: 0.07
    reduction: none
  reverse: {_target_: "$@recipe['generator']", _disabled_: $not @cyclic, out_channels: "@width"}
  reverse_discriminator: {_target_: "$@recipe['discriminator']", _disabled_: $not @cyclic, in_channels: "@width"}
optimizer: {_target_: "$@recipe['optimizer']", params: $@network.parameters(), lr: "@learning_rate"}

losses:
  adversarial: {_target_: monai_vstain.losses.DeviceAdversarialLoss, criterion: least_squares, no_activation_leastsq: true}
  saliency:
    _target_: monai_vstain.losses.SaliencyLoss
    source_threshold: $@data.thresholds[0]
    generated_threshold: $@data.thresholds[1]
    slope: $@recipe['saliency']['slope']
    window: $@recipe['saliency']['window']
  # The same loss at the level where tissue ends.
  glass:
    _target_: monai_vstain.losses.SaliencyLoss
    source_threshold: 230.0
    generated_threshold: $monai_vstain.data.stain_glass_grey(@data.background)
    slope: $@recipe['saliency']['slope']
    window: $@recipe['saliency']['window']
  # The stain keeps its input's detail about as well as a mere change of tones does.
  structure:
    _target_: monai_vstain.losses.StructureFloorLoss
    floor: $min(max(@data.tone_structure, 0.7), 0.96)
    window: 5
    surround: 41
weights: {}  # Entries here replace the preset's.

validate:
  dataset:
    _target_: monai_vstain.engines.list_fields
    pairs: $@data.val
    scalings: $@data.val_scalings
    field_size: 1280
    max_megapixels: 4  # The same on every device, so that a run may resume on another.
  stains:
    _target_: monai_vstain.engines.list_fields
    pairs: $@data.val_stains
    scalings: $[None] * len(@data.val_stains)
    field_size: 1280
    max_megapixels: 8
  evaluator:
    _target_: monai_vstain.engines.UnpairedEvaluator
    fields: "@validate::dataset"
    stains: "@validate::stains"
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
    _target_: monai_vstain.bundle.ecut_facts
    preset: "@preset"
    method: "@method"
    network: "@network"
    discriminator: "@discriminator"
    data: "@data"
    initial: "@initial"
    license: "@license"
norm_pooling: {_target_: monai_vstain.engines.PoolNormStatistics, patches: "@train::dataset", prepare: $@data.prepare, count: 16}
explanations: {_target_: monai_vstain.engines.ExplainTraining, best: "@keep_best"}
checkpointer:
  _target_: monai_vstain.handlers.Checkpointer
  folder: $str(@output_dir) + '/checkpoints'
  fingerprint: $monai_vstain.utils.digest_values(@settings, @data.digest, @initial and @initial.id)
  settings: "@settings"
  parts: {best: "@keep_best", explanations: "@explanations"}
  every_seconds: "@checkpoint_seconds"

train:
  dataset:
    _target_: monai_vstain.data.UnpairedPatches
    inputs: $@data.train
    scalings: $@data.train_scalings
    stains: $@data.train_stains
    patch_size: "@patch_size"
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
    pictures: $@explanations.pictures
  - _target_: monai_vstain.handlers.TrainingProgress
  trainer:
    _target_: monai_vstain.engines.unpaired_trainer
    cyclic: "@cyclic"
    device: "@chosen_device"
    data_loader: "@train::dataloader"
    inferer: "@train::inferer"
    networks: "@networks"
    optimizer: "@optimizer"
    make_optimizer: $@recipe['optimizer']
    learning_rate: "@learning_rate"
    discriminator_rate: $@recipe['discriminator_rate']
    prepare: $@data.prepare
    drift: "@drift"
    losses: "@losses"
    weights: >-
      $@recipe['cyclic' if @cyclic else 'contrastive'] | (@recipe['explainable'] if @method[0] == 'e' else {}) | @weights
    lr_schedule:
      _target_: monai_vstain.engines.LinearDecay
      warm_up: $@recipe['rate_schedule']['warm_up']
      decay_from: $@recipe['rate_schedule']['decay_from']
    average: $@recipe['average']
    max_steps: $@max_steps if @max_steps or @max_minutes else @recipe['steps']
    max_minutes: "@max_minutes"
    max_epochs: $@recipe['validations']
    handlers: $[@norm_pooling, @keep_best, @explanations, @checkpointer, *@train::handlers]

training_run:
  _target_: monai_vstain.bundle.TrainingRun
  trainer: "@train::trainer"
  checkpoints: "@checkpointer"
  best: "@keep_best"
  reporter:
    _target_: monai_vstain.engines.UnpairedEvaluator
    fields: "@validate::dataset"
    stains: "@validate::stains"
    explanations: "@explanations"
    trained_on: [$@data.train, $@data.train_scalings]
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"
  overwrite: "@overwrite"
  init: "@init"
  companions: {discriminator: "@discriminator"}

training: $monai_vstain.bundle.run_component('training_run')
run: "%training"
