"""The linear probes that INLP and the audit train."""
