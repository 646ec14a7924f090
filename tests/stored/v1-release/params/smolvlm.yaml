# Real weights that GenAI refuses today. `make report` runs this file.
model_id: HuggingFaceTB/SmolVLM-256M-Instruct
max_new_tokens: 24
