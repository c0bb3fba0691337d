# Two machines with four GPUs each, started by torchrun or by slurm.sh beside this file.
format_version: 1
trainer: {accelerator: gpu, devices: 4, num_nodes: 2, strategy: ddp}
data: {batch_size: 16384}
