"""`amnesic check`: whether studies give the same figures on these devices as in one CPU process."""
