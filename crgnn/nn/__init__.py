"""PyTorch modules: the encoder, the regulariser and the paper's three models."""

from crgnn.nn.contrast_reg import ContrastReg
from crgnn.nn.gcn import GCN
from crgnn.nn.models import CO, LC, ML, ContrastModel, Pairs

__all__ = ["CO", "GCN", "LC", "ML", "ContrastModel", "ContrastReg", "Pairs"]
