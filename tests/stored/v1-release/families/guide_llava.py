from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import Preprocessed, VisionEncoder


class LlavaVisionEncoder(VisionEncoder):
    def preprocess(self, image):
        edge, crop = self.settings["size"]["shortest_edge"], self.settings["crop_size"]
        height, width = (int(edge * side / min(image.shape[:2])) for side in image.shape[:2])
        top, left = (height - crop["height"]) // 2, (width - crop["width"]) // 2
        centre = self.resize(image, height, width)[top : top + crop["height"], left : left + crop["width"]]
        return Preprocessed({"pixel_values": self.normalize(centre)[None]})


class LlavaInputsEmbedder(InputsEmbedder):
    vision_encoder_class = LlavaVisionEncoder
