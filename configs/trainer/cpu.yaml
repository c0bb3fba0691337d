# One process on the CPU. Add it to any study: amnesic run --config demo --config trainer/cpu
format_version: 1
trainer: {accelerator: cpu, devices: 1}
