# One GPU.
format_version: 1
trainer: {accelerator: gpu, devices: 1}
data: {batch_size: 16384}
