model_id: model
images: [picture.png]
max_new_tokens: 2
