"""Everything that knows PyTorch Lightning: the modules, the data modules, the callbacks and the Trainers."""
