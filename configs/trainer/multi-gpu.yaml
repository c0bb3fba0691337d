# Every GPU of one machine.
format_version: 1
trainer: {accelerator: gpu, devices: -1, strategy: ddp}
data: {batch_size: 16384}
