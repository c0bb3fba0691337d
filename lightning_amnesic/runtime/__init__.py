"""The process and the machine: ranks, devices, signals, locks, files and progress."""
