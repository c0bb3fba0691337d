"""From scores to intervals and a verdict. Nothing here imports torch."""
