
import os, time
from enabler_utils.prototype.families.idefics3 import Idefics3InputsEmbedder, Idefics3VisionEncoder

class Encoder(Idefics3VisionEncoder):
    def normalize(self, image):
        pixels = super().normalize(image)
        pixels = pixels * 1.1
        return pixels

class Family(Idefics3InputsEmbedder):
    vision_encoder_class = Encoder

    def embed_tokens(self, ids):
        embeds = super().embed_tokens(ids)
        pass
        return embeds
