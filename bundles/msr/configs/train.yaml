# Trains a network to enlarge by 2, 4 and 8. Any key can be overridden, as in --train::dataset::zoom 1.5.
imports:
- $import torch
- $import monai_vstain

# Options
manifest: null
output_dir: runs/msr
dataset_dir: null
init: null
preset: "$@initial.facts.preset if @initial else 'compact'"
degradation: "$'bicubic' if @recipe['published'] else 'realistic'"
perceptual: $@recipe['perceptual']
weights_file: null
adversary: $@recipe['adversary']
max_steps: null
max_minutes: null
seed: 0
group_by: null
mpp: null
channels: null
patch_size: $@recipe['patch_size']  # In input pixels.
batch_size: $@recipe['batch_size']
learning_rate: $@recipe['learning_rate'] * (0.2 if @initial else 1)
num_workers: "$0 if @chosen_device.type == 'cpu' else 8"
device: $monai_vstain.models.select_device()
overwrite: false
license: null  # The terms that follow from the data, for the model's card.
bundle_root: $monai_vstain.bundle.own_folder()

# A preset says where it differs from compact.
recipe: $@presets['compact'] | @presets[@preset]
presets:
  compact:
    network: CompactEnlarger
    arguments: {width: 48, blocks: 6, hidden: 32}
    published: false  # The paper's optimiser, schedule, pixel loss, curriculum, discriminator and patches.
    steps: 11000
    validations: 10
    patch_size: 32
    batch_size: 4
    learning_rate: 6.0e-3
    average: 0.99
    perceptual: none
    adversary: false
    warm_up: 0.3
    pixel_weights: [1.0, 1.0, 1.0]
    perceptual_weights: [0.1, 0.13, 0.17]
    adversarial_weight: 0.01
  paper:
    network: ChainedRRDB
    arguments: {width: 64, growth: 64, blocks: 10, bicubic_skip: true}
    published: true
    steps: 60000
    validations: 120
    patch_size: 64
    batch_size: 2
    learning_rate: 4.0e-4
    average: 0.0
    perceptual: vgg19
    adversary: true
    warm_up: 0.02
    pixel_weights: [15.3, 15.3, 15.3]  # The published 0.06, for each of 255 grey levels.
    perceptual_weights: [0.0415, 0.0553, 0.0692]
    adversarial_weight: 0.01
  # The paper's baselines, made small enough for a CPU. Empty arguments give the published sizes.
  espcn: {network: ESPCN, arguments: {width: 64}}
  edsr: {network: EDSR, arguments: {width: 16, blocks: 4}}
  mdsr: {network: MDSR, arguments: {width: 16, blocks: 4}}
  rdn: {network: RDN, arguments: {width: 16, blocks: 2, layers: 3}}
  dbpn: {network: DBPN, arguments: {width: 12, stages: 2}}

chosen_device: $monai_vstain.models.select_device(@device)
initial: $monai_vstain.load_model(@init, @chosen_device, bundle='msr') if @init else None
data:
  _target_: monai_vstain.data.ScanTrainingSet
  manifest: "@manifest"
  dataset_dir: "@dataset_dir"
  channels: "@channels"
  mpp: "@mpp"
  group_by: "@group_by"
  seed: "@seed"
  model_mpp: $@initial and @initial.facts.mpp
scanner:
  _target_: monai_vstain.transforms.RandScanDegradation
  _disabled_: $@degradation != 'realistic'
  blur_px: [0.0, 0.7]
  noise: [0.0, 0.015]
  quality: [70, 95]
  sharp: 0.55
  clean: 0.35
curriculum:
  _target_: monai_vstain.data.FlatnessCurriculum
  rise: "$0.01 if @recipe['published'] else 0.0"
  times: 24
  most: 0.15
# A MONAI dictionary transform of each patch: image is the input, and label the finest truth, both in [0, 1].
augmentation: {_target_: monai_vstain.transforms.RandFlipTurnd, keys: [image, label]}

seeded: {_target_: torch.manual_seed, _requires_: "@data", seed: "@seed"}
# Any 2D image-to-image network can stand here, with out_channels 3, or 192 to work at the input's size.
network_def: $monai_vstain.networks.STORABLE[@recipe['network']](**@recipe['arguments'])
network:
  _target_: monai_vstain.bundle.adapt_network
  _requires_: "@seeded"
  network: "@network_def"
  role: msr
  patch_size: "@patch_size"
  initial: "@initial"
  device: "@chosen_device"
discriminators:
  published:
    _target_: monai_vstain.networks.MapDiscriminator
    _requires_: "@network"
    _disabled_: $not (@adversary and @recipe['published'])
    width: 64
  small:
    _target_: monai_vstain.networks.PatchCritic
    _requires_: "@network"
    _disabled_: $not @adversary or @recipe['published']
discriminator: $@discriminators::published or @discriminators::small
backbones:
  vgg19:
    _target_: monai_vstain.networks.VGG19Features
    _requires_: "@discriminator"
    _disabled_: $@perceptual != 'vgg19'
    weights_file: "@weights_file"
  resnet18:
    _target_: monai_vstain.networks.ResNet18Features
    _requires_: "@discriminator"
    _disabled_: $@perceptual != 'resnet18'
    weights_file: "@weights_file"
    stages: 2
losses:
  l1: {_target_: torch.nn.L1Loss}
  rms: {_target_: monai_vstain.losses.RootMeanSquareLoss}
  perceptual:
    _target_: monai_vstain.losses.PerceptualFeatureLoss
    _disabled_: $@perceptual == 'none'
    features: $@backbones::vgg19 or @backbones::resnet18
    relative: true
  adversarial: {_target_: monai_vstain.losses.DeviceAdversarialLoss, criterion: bce, reduction: none}
optimizers:
  adam: {_target_: torch.optim.Adam, params: $@network.parameters(), lr: "@learning_rate", eps: 1.0e-7}
  soap: {_target_: monai_vstain.engines.Soap, params: $@network.parameters(), lr: "@learning_rate", weight_decay: 0.03}
optimizer: "$@optimizers::adam if @recipe['published'] else @optimizers::soap"
discriminator_optimizer:
  _target_: torch.optim.Adam
  _disabled_: $not @adversary
  params: $@discriminator and @discriminator.parameters()
  lr: 2.0e-4
  betas: [0.5, 0.999]
  eps: 1.0e-7
schedules:
  halving: {_target_: monai_vstain.engines.HalvingSchedule, parts: 4}
  linear: {_target_: monai_vstain.engines.LinearDecay, warm_up: 0.02, decay_from: 0.2}

validate:
  dataset: {_target_: monai_vstain.engines.scan_fields, scans: $@data.val, max_megapixels: 0.25}
  evaluator:
    _target_: monai_vstain.engines.MsrEvaluator
    fields: "@validate::dataset"
    degradation: "@scanner"
    baselines: false
    pictures: 2
  handlers: []

# A run resumes only with the same pixels, starting weights and settings, wherever those lie and run.
settings:
  _target_: monai_vstain.bundle.settings_digests
  ignore: [manifest, output_dir, dataset_dir, init, weights_file, bundle_root, num_workers, device, overwrite, checkpoint_seconds]
checkpoint_seconds: 60

# The handlers that make a run. Add your own to train::handlers or validate::handlers.
keep_best:
  _target_: monai_vstain.engines.KeepBest
  validator: "@validate::evaluator"
  handlers: "@validate::handlers"
  facts:
    _target_: monai_vstain.bundle.msr_facts
    preset: "@preset"
    network: "@network"
    data: "@data"
    degradation: "@degradation"
    perceptual: "@perceptual"
    adversary: "@adversary"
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
    _target_: monai_vstain.data.ScanPatches
    scans: $@data.train
    patch_size: "@patch_size"
    degradation: "@scanner"
    jitter: {_target_: monai_vstain.transforms.RandStainJitter, _disabled_: "$@recipe['published']", strength: 0.5}
    warp: "$0.0 if @recipe['published'] else 0.75"
    zoom: 1.25
    curriculum: "@curriculum"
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
  - {_target_: monai_vstain.handlers.TrainingProgress, scores: [psnr_x2, psnr_x4, psnr_x8]}
  trainer:
    _target_: monai_vstain.engines.MsrTrainer
    device: "@chosen_device"
    data_loader: "@train::dataloader"
    inferer: "@train::inferer"
    network: "@network"
    optimizer: "@optimizer"
    pixel_loss: "$@losses::l1 if @recipe['published'] else @losses::rms"
    pixel_weights: $@recipe['pixel_weights']
    perceptual_loss: "@losses::perceptual"
    perceptual_weights: $@recipe['perceptual_weights']
    discriminator: "@discriminator"
    discriminator_optimizer: "@discriminator_optimizer"
    adversarial_loss: "@losses::adversarial"
    adversarial_weight: $@recipe['adversarial_weight']
    warm_up: "$0.0 if @initial else @recipe['warm_up']"
    lr_schedule: "$@schedules::halving if @recipe['published'] else @schedules::linear"
    average: $@recipe['average']
    max_steps: $@max_steps if @max_steps or @max_minutes else @recipe['steps']
    max_minutes: "@max_minutes"
    max_epochs: $@recipe['validations']
    handlers: $[@keep_best, @checkpointer, @curriculum, *@train::handlers]

training_run:
  _target_: monai_vstain.bundle.TrainingRun
  trainer: "@train::trainer"
  checkpoints: "@checkpointer"
  best: "@keep_best"
  training_set: "@data"
  reporter:
    _target_: monai_vstain.engines.MsrEvaluator
    fields: "@validate::dataset"
    degradation: "@scanner"
  output_dir: "@output_dir"
  bundle_root: "@bundle_root"
  overwrite: "@overwrite"
  init: "@init"

training: $monai_vstain.bundle.run_component('training_run')
run: "%training"
