"""An algorithm's mathematics, as plain data. It knows no tensors and no samples."""
