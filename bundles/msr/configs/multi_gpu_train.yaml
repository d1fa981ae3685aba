# torchrun --nproc_per_node 2 -m monai.bundle run training --config_file "['train.yaml','multi_gpu_train.yaml']" ...
# Inside a process group, the trainer wraps each network in DistributedDataParallel and shares out the batches.
initialize:
- $monai_vstain.utils.join_ranks(patience_hours=2)
finalize:
- $monai_vstain.utils.leave_ranks()
