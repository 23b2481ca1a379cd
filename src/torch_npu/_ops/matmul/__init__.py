"""Matrix products, plain and quantized."""
