# The table of docs/families.md: the real GenAI against optimum-intel, on tiny checkpoints.
#   python -m benchmarks.checkpoints && enabler matrix benchmarks/families.yaml
candidate: [genai, genai-sdpa]
probes: survey
model_id:
  - ../build/tiny/gemma3
  - ../build/tiny/gemma3n
  - ../build/tiny/gemma4
  - ../build/tiny/gemma4_unified
  - ../build/tiny/llava
  - ../build/tiny/llava_next
  - ../build/tiny/llava_next_video
  - ../build/tiny/muse_glimmer
  - ../build/tiny/qwen2_5_vl
  - ../build/tiny/qwen2_vl
  - ../build/tiny/qwen3_5
  - ../build/tiny/qwen3_5_moe
  - ../build/tiny/qwen3_omni_moe
  - ../build/tiny/qwen3_vl
