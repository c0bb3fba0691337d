"""The `amnesic` command: its flags, its help, and the commands that run no study."""
