"""Export of a model as an ONNX graph and a BioImage.IO package."""
