# A real fault in GenAI 2026.4, shown with no download. 350 / 28 is 12.5, which GenAI rounds up and transformers
# rounds to even, so the image becomes 169 tokens against 144. Step 3 fails at `processor`.
model_id: "example:qwen2_vl"
images: [card-350x350.png]
max_new_tokens: 8
