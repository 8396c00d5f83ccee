"""Results to TensorBoard, figures, tables and HTML. Computes no risk."""
