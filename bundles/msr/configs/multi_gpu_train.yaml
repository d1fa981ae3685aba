# torchrun --nproc_per_node 2 -m monai.bundle run training --config_file "['train.yaml','multi_gpu_train.yaml']" ...
# Inside a process group, the trainer wraps each network in DistributedDataParallel and shares out the batches.
+imports:
- $import os
initialize:
- $torch.cuda.is_available() and torch.cuda.set_device(int(os.environ['LOCAL_RANK']))
- $torch.distributed.init_process_group()
finalize:
- $torch.distributed.destroy_process_group()
