"""The LightningModules and the LightningDataModule, with the frozen projection, the concat head and metrics."""
