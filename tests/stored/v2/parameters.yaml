model_id: model
family_file: family.py
images: [picture.png]
image_prompts: [Describe this image.]
max_new_tokens: 2
accepted_differences: {image-1: some reason}
