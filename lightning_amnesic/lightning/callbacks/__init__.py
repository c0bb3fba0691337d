"""Lightning callbacks: fitting the eraser before the first step, progress, and writing and logging results."""
