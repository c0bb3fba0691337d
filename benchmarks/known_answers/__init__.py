"""How often the verdict is right on fine-tuned models, whose truth is measured by changing the input."""
