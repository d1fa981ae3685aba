imports: [$import monai_vstain, $import refocus]

bundle_root: $monai_vstain.bundle.own_folder()
input: null
output_dir: refocused

network_def: {_target_: monai_vstain.models.build_network, path: "@bundle_root"}
evaluator:
  _target_: monai_vstain.engines.cohort.CohortRunner
  model: {_target_: monai_vstain.load_model, path: "@bundle_root", network: "@network_def"}
  dataset: {_target_: monai_vstain.data.list_inputs, source: "@input", column: image}
  output_dir: "@output_dir"
  ending: .sharp.ome.tif
  table: "{}.sharp.csv"

inference: $monai_vstain.bundle.run_component('evaluator')
