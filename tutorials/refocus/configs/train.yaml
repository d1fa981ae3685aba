imports: [$import monai_vstain, $import refocus]

manifest: null
output_dir: runs/refocus
max_steps: 300
seed: 0
device: $monai_vstain.models.select_device()

data: {_target_: refocus.SharpScans, manifest: "@manifest", patch_size: 32, seed: "@seed"}
network: {_target_: refocus.Sharpener, _requires_: {_target_: torch.manual_seed, seed: "@seed"}}
optimizer: {_target_: torch.optim.Adam, params: $@network.parameters(), lr: 5.0e-3}
evaluator: {_target_: refocus.RefocusEvaluator, fields: $@data.val}
keep_best:
  _target_: monai_vstain.engines.KeepBest
  validator: "@evaluator"
  facts: {_target_: refocus.refocus_facts, network: "@network", data: "@data"}
settings: {_target_: monai_vstain.bundle.settings_digests, ignore: [manifest, output_dir, device]}
checkpointer:
  _target_: monai_vstain.handlers.Checkpointer
  folder: $@output_dir + '/checkpoints'
  fingerprint: $monai_vstain.utils.digest_values(@settings, @data.digest)
  settings: "@settings"
  parts: {best: "@keep_best"}
trainer:
  _target_: refocus.RefocusTrainer
  device: "@device"
  data_loader: {_target_: monai_vstain.data.StepLoader, dataset: "@data", batch_size: 8}
  networks: {network: "@network"}
  optimizers: {network: "@optimizer"}
  max_steps: "@max_steps"
  max_epochs: 2
  lr_schedule: {_target_: monai_vstain.engines.LinearDecay}
  handlers: ["@keep_best", "@checkpointer"]
training_run:
  _target_: monai_vstain.bundle.TrainingRun
  trainer: "@trainer"
  checkpoints: "@checkpointer"
  best: "@keep_best"
  reporter: "@evaluator"
  output_dir: "@output_dir"
  bundle_root: $monai_vstain.bundle.own_folder()

training: $monai_vstain.bundle.run_component('training_run')
