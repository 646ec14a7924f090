# Gated: accept the licence on the model's Hub page, then run `hf auth login`. The real weights are untested.
# transformers is the reference, and runs in float32: allow about 45 GB of memory, and as much disk for the export.
# To check the structure first, with no weights downloaded, add: -p twin true
model_id: meta-llama/Llama-3.2-11B-Vision-Instruct
weight_format: fp32
max_new_tokens: 16
probe_timeout: 7200
