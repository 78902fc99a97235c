"""The run folder: JSON, Parquet and safetensors, so that opening one executes no code."""
